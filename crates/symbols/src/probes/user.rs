//! Probes in programs and libraries.

use std::path::Path;

use probeline_syntax::probe::{ArgumentSource, Base, Probe};

use crate::go::GoTable;
use crate::image::Image;
use crate::probes::dwarf::{DebugInfo, Sections};
use crate::probes::elf::{Elf, Symbol};
use crate::probes::error::Unreadable;
use crate::probes::fetch::{Fetch, Memory};
use crate::probes::kernel::comm_offset;
use crate::probes::pattern::Pattern;
use crate::probes::program::{ElfResolver, Host, Listing};
use crate::probes::{Architecture, Error, Function, Kernel, ProbeAddress, Resolved, names};
use crate::{Bytes, Files, debug_file};

/// Finds a probe's sites in the file at `path`, which should have no symbolic links in it.
/// The kernel is asked only for its BTF, and only for `$comm`.
pub fn resolve_user(
    probe: &Probe,
    path: &Path,
    files: &dyn Files,
    kernel: &dyn Kernel,
    architecture: &Architecture,
) -> Result<Resolved, Error> {
    Process { probe, kernel, architecture, is_named: false }.resolve(path, files)
}

/// Resolves several functions while reading the file once. Each is a symbol's exact name, with whether
/// its returns are wanted. The result is `None` for one that is absent, or is an alias of an earlier one.
pub fn resolve_symbols(
    functions: &[(&str, bool)],
    path: &Path,
    files: &dyn Files,
    kernel: &dyn Kernel,
    architecture: &Architecture,
) -> Result<Vec<Option<Result<Resolved, Error>>>, Error> {
    with_elf(path, files, architecture, |elf| {
        let mut seen = std::collections::HashSet::new();
        let resolve = |&(name, is_return): &(&str, bool)| {
            let symbol = elf.functions.iter().find(|symbol| symbol.name == name)?;
            let probe = &Probe { inlines: false, ..Probe::function(name, is_return) };
            let process = Process { probe, kernel, architecture, is_named: false };
            seen.insert(symbol.address)
                .then(|| ElfResolver::resolve(elf, probe, architecture, &process))
        };
        Ok(functions.iter().map(resolve).collect())
    })
}

/// The same as [`resolve_user`] for a probe that is defined in tracefs, where a breakpoint can have no guard.
pub fn resolve_named(
    probe: &Probe,
    path: &Path,
    files: &dyn Files,
    kernel: &dyn Kernel,
    architecture: &Architecture,
) -> Result<Resolved, Error> {
    Process { probe, kernel, architecture, is_named: true }.resolve(path, files)
}

/// The source of the functions that a probe names in that file.
pub fn user_lines(
    probe: &Probe,
    path: &Path,
    files: &dyn Files,
    kernel: &dyn Kernel,
    architecture: &Architecture,
) -> Result<Vec<Listing>, Error> {
    with_elf(path, files, architecture, |elf| {
        let process = Process { probe, kernel, architecture, is_named: false };
        Listing::of(elf, probe, architecture, &process)
    })
}

/// The functions of a program or library that match a pattern and can be probed, by name.
pub fn user_functions(
    pattern: &str,
    path: &Path,
    files: &dyn Files,
    architecture: &Architecture,
) -> Result<Vec<Function>, Error> {
    let pattern = Pattern::new(pattern)?;
    with_elf(path, files, architecture, |elf| {
        let sections = Sections::load(elf)?;
        let debug = DebugInfo::new(&sections);
        let symbols = elf.functions.iter().filter(|symbol| !symbol.is_indirect);
        let describe = |symbol: &Symbol| Function {
            name: names::readable(symbol.name),
            module: None,
            prototype: debug.function_at(symbol.address).and_then(|it| debug.prototype(it)),
        };
        let mut found: Vec<_> =
            symbols.filter(|symbol| names::matches(&pattern, symbol.name)).map(describe).collect();
        found.sort_by(|a, b| a.name.cmp(&b.name));
        found.dedup();
        Ok(found)
    })
}

/// The function at an offset in a file, and how far into it that is.
pub fn user_function_at(
    offset: u64,
    path: &Path,
    files: &dyn Files,
    architecture: &Architecture,
) -> Option<(String, u64)> {
    let find = |elf: &Elf| {
        let address = elf.address_of(offset)?;
        elf.function_at(address).map(|it| (names::readable(it.name), address - it.address))
    };
    with_elf(path, files, architecture, |elf| Ok(find(elf))).ok()?
}

/// Runs `work` on a program or library, with its debug files.
pub(crate) fn with_elf<T>(
    path: &Path,
    files: &dyn Files,
    architecture: &Architecture,
    work: impl FnOnce(&Elf) -> Result<T, Error>,
) -> Result<T, Error> {
    fn contents(file: &Bytes) -> &[u8] {
        (**file).as_ref()
    }
    let name = path.to_string_lossy();
    let file = files
        .read(path)
        .map_err(|error| Error::File { file: name.to_string(), cause: error.to_string() })?;
    let debug = debug_file::of(files, path, &file);
    let supplement = debug_file::supplement_of(files, path, debug.as_ref().unwrap_or(&file));
    let debug = debug.or_else(|| debug_file::mini_debug_info(&file));
    let [debug, supplement] = [&debug, &supplement].map(|file| file.as_ref().map(contents));
    let go = Image::parse(&file).ok().and_then(|image| GoTable::find(&image));
    let mut elf = Elf::parse(&name, contents(&file), debug, supplement, architecture)?;
    elf.origin = Some((path, files));
    if let Some(table) = &go {
        elf.add_go(table);
    }
    if elf.is_relocatable() {
        return Err(Error::File { file: name.into(), cause: "it is not linked".into() });
    }
    work(&elf)
}

fn check_go(probe: &Probe) -> Result<(), Error> {
    if probe.arguments.iter().any(|a| matches!(a.value, ArgumentSource::Raw(Base::Argument(_), _)))
    {
        return Err(Error::place(
            "$argN follows C's calling convention, and Go has its own",
            "Use the parameter's name, or a register.",
        ));
    }
    Ok(())
}

struct Process<'a> {
    probe: &'a Probe,
    kernel: &'a dyn Kernel,
    architecture: &'a Architecture,
    is_named: bool,
}

impl Process<'_> {
    fn resolve(&self, path: &Path, files: &dyn Files) -> Result<Resolved, Error> {
        with_elf(path, files, self.architecture, |elf| {
            if elf.is_go() {
                check_go(self.probe)?;
            }
            ElfResolver::resolve(elf, self.probe, self.architecture, self)
        })
    }
}

impl Host for Process<'_> {
    fn memory(&self) -> Memory {
        Memory::User
    }

    fn place(&self, elf: &Elf, function: &Symbol, address: u64) -> Result<ProbeAddress, Error> {
        let Symbol { name, .. } = function;
        let offset = address - function.address;
        let located = elf.code(function.address).filter(|(_, code)| offset < code.len() as u64);
        let (start, code) = located.ok_or_else(|| {
            Error::place(
                format!("{name} is not in the file's code"),
                "Check that the file is intact.",
            )
        })?;
        // The kernel would write its breakpoint into the middle of an instruction.
        match instruction_start(code, offset, self.architecture) {
            Some(found) if found == offset => Ok(ProbeAddress::FileOffset(start + offset)),
            found => Err(Error::place(
                format!("{name}+{offset} is not known to be the start of an instruction"),
                found.map_or(
                    "The code before it cannot be decoded; use a smaller offset.".into(),
                    |found| format!("The instruction there starts at {name}+{found}."),
                ),
            )),
        }
    }

    fn locate(&self, elf: &Elf, address: u64, probed: u64) -> Result<Fetch, Unreadable> {
        Ok(elf.running_address(address, probed))
    }

    fn is_named(&self) -> bool {
        self.is_named
    }

    fn comm_offset(&self) -> Option<u32> {
        comm_offset(self.kernel)
    }
}

/// Where the instruction starts that holds the byte at `offset` of a function's code.
fn instruction_start(code: &[u8], offset: u64, architecture: &Architecture) -> Option<u64> {
    if let Some(size) = architecture.instruction_size {
        return Some(offset - offset % size);
    }
    if offset == 0 {
        return Some(0);
    }
    let instructions = iced_x86::Decoder::new(64, code, iced_x86::DecoderOptions::NONE).into_iter();
    let mut valid = instructions.take_while(|instruction| !instruction.is_invalid());
    valid.find(|instruction| instruction.next_ip() > offset).map(|instruction| instruction.ip())
}
