//! Probes in the kernel and its modules.

mod btf;
mod function;
mod renamed;
mod source;
mod symbols;

use function::Target;
use probeline_ctypes::btf::Btf;
use probeline_syntax::probe::{ArgumentSource, Point, Position, Probe};
use symbols::Symbols;

use crate::Bytes;
use crate::probes::pattern::Pattern;
use crate::probes::{
    Architecture, Error, Function, Listing, ProbeAddress, Resolved, pattern, site,
};

/// What is known of the running kernel. Each part is asked for only when a probe needs it, and
/// may be asked for again, so read it on first use and keep it.
pub trait Kernel {
    /// `/sys/kernel/btf/vmlinux`.
    fn btf(&self) -> Option<&[u8]>;
    /// `/sys/kernel/btf/MODULE`.
    fn module_btf(&self, module: &str) -> Option<Vec<u8>>;
    /// `/proc/kallsyms`.
    fn kallsyms(&self) -> &str;
    /// `available_filter_functions` in tracefs.
    fn traceable_functions(&self) -> Option<&str>;
    /// The name and C type of each field after `__syscall_nr` in `syscalls:sys_enter_CALL`.
    fn syscall_parameters(&self, call: &str) -> Option<Vec<(String, String)>>;
    /// The ELF file with DWARF of a module, or of the kernel itself. It must be of the running
    /// build: compare build ids.
    fn debug_file(&self, module: Option<&str>) -> Option<Bytes>;
}

/// The offset of `comm` in `task_struct`.
pub(crate) fn comm_offset(kernel: &dyn Kernel) -> Option<u32> {
    Btf::parse(kernel.btf()?).ok()?.offset_of("task_struct", "comm")
}

/// How far to go in finding a function by its name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lookup {
    /// Assume that a function in BTF is the only symbol of that name.
    Quick,
    /// Read the symbol list, which takes a while.
    Thorough,
}

/// One probe's view of the kernel.
struct Resolver<'a> {
    probe: &'a Probe,
    kernel: &'a dyn Kernel,
    architecture: &'a Architecture,
    module: Option<&'a str>,
    symbols: Symbols<'a>,
}

/// Finds a probe's sites in the kernel.
pub fn resolve_kernel(
    probe: &Probe,
    kernel: &dyn Kernel,
    architecture: &Architecture,
    lookup: Lookup,
) -> Result<Resolved, Error> {
    let module = probe.module.as_deref().map(module_name);
    let resolver = Resolver::new(probe, module.as_deref(), kernel, architecture);
    let from_btf = match &probe.point {
        Point::Function { name, file: None, position: Position::Offset(offset) } => {
            resolver.by_name(name, *offset, lookup)
        }
        Point::Static { .. } => return Err(site::not_a_function(probe)),
        Point::Address(address) => return resolver.by_address(*address),
        _ => return resolver.by_source().unwrap_or_else(|| Err(no_dwarf(probe))),
    };
    // DWARF knows more: locals, the types of globals, and functions that are always inlined.
    let wants_locals =
        probe.arguments.iter().any(|argument| argument.value == ArgumentSource::Variables);
    match from_btf {
        Ok(mut resolved) if wants_locals => {
            resolver.by_source().filter(Result::is_ok).unwrap_or_else(|| {
                resolved
                    .notes
                    .push("$vars holds only parameters: locals require the kernel's DWARF".into());
                Ok(resolved)
            })
        }
        Err(Error::Argument { ref function, .. })
            if function.starts_with(architecture.syscall_prefix) =>
        {
            from_btf
        }
        Err(Error::Argument { .. } | Error::NotFound { .. }) => resolver
            .by_source()
            .filter(|result| !matches!(result, Err(Error::NotFound { .. })))
            .unwrap_or(from_btf),
        _ => from_btf,
    }
}

fn no_dwarf(probe: &Probe) -> Error {
    Error::place(
        format!("'{}' requires the kernel's DWARF, which is not installed", probe.point),
        "Install the kernel's debug package, or probe a function by its name alone.",
    )
}

/// The source of the kernel's functions that a probe names.
pub fn kernel_lines(
    probe: &Probe,
    kernel: &dyn Kernel,
    architecture: &Architecture,
) -> Result<Vec<Listing>, Error> {
    let module = probe.module.as_deref().map(module_name);
    let resolver = Resolver::new(probe, module.as_deref(), kernel, architecture);
    let listed = resolver.with_debug_file(|elf| Listing::of(elf, probe, architecture, &resolver));
    listed.unwrap_or_else(|| Err(no_dwarf(probe)))
}

/// The functions of the kernel, or of one module, that match a pattern and can be probed.
pub fn kernel_functions(
    pattern: &str,
    module: Option<&str>,
    kernel: &dyn Kernel,
    architecture: &Architecture,
) -> Result<Vec<Function>, Error> {
    let (probe, module) = (&Probe::function(pattern, false), module.map(module_name));
    let resolver = Resolver::new(probe, module.as_deref(), kernel, architecture);
    Ok(resolver.describe(&Pattern::new(pattern)?))
}

/// The kernel's name for a module that is given as `nf-nat` or `/path/nf-nat.ko`.
fn module_name(text: &str) -> String {
    let file = text.rsplit('/').next().unwrap_or(text);
    file.split('.').next().unwrap_or(file).replace('-', "_")
}

impl<'a> Resolver<'a> {
    fn new(
        probe: &'a Probe,
        module: Option<&'a str>,
        kernel: &'a dyn Kernel,
        architecture: &'a Architecture,
    ) -> Self {
        Self { probe, kernel, architecture, module, symbols: Symbols::new(kernel, module) }
    }

    fn by_name(&self, name: &str, offset: u64, lookup: Lookup) -> Result<Resolved, Error> {
        let names = renamed::later_names(name, self.architecture);
        let is_wild = Pattern::new(name)?.is_wild();
        let renaming = |found: &str| {
            let note = format!("this kernel has no {name}; probing {found}, which took its place");
            Vec::from_iter((found != name && !name.starts_with("sys_")).then_some(note))
        };
        if lookup == Lookup::Quick
            && offset == 0
            && !is_wild
            && let Some(found) = self.first_in_btf(&names)
        {
            let place = ProbeAddress::KernelSymbol {
                module: self.module.map(Into::into),
                name: found.into(),
                offset,
            };
            let target = Target {
                symbol: found,
                module: self.module,
                offset,
                address: None,
                is_renamed: found != name,
                place: Ok(place),
            };
            return Ok(Resolved {
                is_unchecked: true,
                ..self.sites(vec![target], renaming(found))?
            });
        }

        for candidate in &names {
            let (functions, untraceable) = self.symbols.matching(&Pattern::new(candidate)?);
            if functions.is_empty() {
                continue;
            }
            site::check_count(functions.len())?;
            let mut notes = renaming(candidate);
            if untraceable > 0 {
                let all = functions.len() + untraceable;
                notes.push(format!(
                    "the kernel allows no probe on {untraceable} of the {all} functions that match {name}"
                ));
            }
            let copies = functions.iter().filter(|line| !is_wild && line.name != candidate);
            notes.extend(
                copies.map(|copy| {
                    format!("probing {}, the compiler's copy of {candidate}", copy.name)
                }),
            );
            let namesakes = functions.iter().filter(|line| line.name == candidate).count();
            if namesakes > 1 {
                notes
                    .push(format!("{namesakes} functions are named {candidate}; probing them all"));
            }
            let targets = functions.iter().map(|line| {
                let place = match (offset > 0).then(|| self.symbols.size(line)).flatten() {
                    Some(size) if offset >= size => Err(site::outside(line.name, offset, size)),
                    _ => self.symbols.place(line, offset),
                };
                Target {
                    symbol: line.name,
                    module: line.module,
                    offset,
                    address: line.address.checked_add(offset).filter(|_| line.address != 0),
                    is_renamed: candidate != name,
                    place,
                }
            });
            return self.sites(targets.collect(), notes);
        }
        Err(self.symbols.not_found(&names))
    }

    fn by_address(&self, address: u64) -> Result<Resolved, Error> {
        let line = self.symbols.holding(address).ok_or_else(|| {
            Error::place(
                format!("no kernel function is at {address:#x}"),
                "Take the address from /proc/kallsyms, as root.",
            )
        })?;
        let offset = address - line.address;
        if self.probe.is_return && (offset != 0 || !pattern::is_entry(line.name)) {
            return Err(site::not_an_entry(line.name));
        }
        let place = Ok(ProbeAddress::KernelAddress(address));
        self.sites(
            vec![Target {
                symbol: line.name,
                module: line.module,
                offset,
                address: Some(address),
                is_renamed: false,
                place,
            }],
            Vec::new(),
        )
    }
}
