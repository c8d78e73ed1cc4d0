//! The symbols, code and debug sections of one program, library, kernel or module.

mod definitions;
mod dynamic;
mod linking;

use std::borrow::Cow;
use std::cell::OnceCell;
use std::ops::Range;
use std::path::Path;

use object::read::elf::ElfFile64;
use object::{
    Endianness, Object, ObjectKind, ObjectSection, ObjectSegment, ObjectSymbol, RelocationKind,
    RelocationTarget, SectionIndex, SectionKind, elf,
};

pub(crate) use self::definitions::Definitions;
use self::dynamic::GotSlot;
pub(crate) use self::dynamic::Version;
pub(crate) use self::linking::Binding;
use crate::Files;
use crate::go::{GoFunction, GoTable};
use crate::probes::fetch::{Fetch, Start};
use crate::probes::{Architecture, Error, Language};

type File<'a> = ElfFile64<'a, Endianness>;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Symbol<'a> {
    /// Without a version.
    pub name: &'a str,
    pub address: u64,
    pub size: u64,
    /// Whether the code only chooses the real function, as an IFUNC does.
    pub is_indirect: bool,
}

impl Symbol<'_> {
    pub fn addresses(&self) -> Range<u64> {
        self.address..self.address.saturating_add(self.size.max(1))
    }
}

pub(crate) struct Elf<'a> {
    pub name: &'a str,
    /// Sorted by address.
    pub functions: Vec<Symbol<'a>>,
    pub variables: Vec<Symbol<'a>>,
    /// The path that it was read from, and the way to the files around it. The kernel has none.
    pub origin: Option<(&'a Path, &'a dyn Files)>,
    go: Option<&'a GoTable>,
    file: File<'a>,
    debug: Option<File<'a>>,
    supplement: Option<File<'a>>,
    got_slots: OnceCell<Vec<GotSlot>>,
}

impl<'a> Elf<'a> {
    pub fn parse(
        name: &'a str,
        file: &'a [u8],
        debug: Option<&'a [u8]>,
        supplement: Option<&'a [u8]>,
        architecture: &Architecture,
    ) -> Result<Self, Error> {
        let unusable = |cause: String| Error::File { file: name.into(), cause };
        let file = File::parse(file)
            .map_err(|error| unusable(format!("it is no 64-bit ELF file ({error})")))?;
        let machine = file.elf_header().e_machine.get(file.endian());
        if machine.0 != architecture.elf_machine || !file.is_little_endian() {
            return Err(unusable("it is built for another processor".into()));
        }
        let [debug, supplement] = [debug, supplement].map(|bytes| File::parse(bytes?).ok());
        let (mut functions, mut variables) = (Vec::new(), Vec::new());
        let symbols = file
            .dynamic_symbols()
            .chain(file.symbols())
            .chain(debug.iter().flat_map(|debug| debug.symbols()));
        for symbol in symbols {
            let (Some(section), Ok(name)) = (symbol.section_index(), symbol.name()) else {
                continue;
            };
            let kind = symbol.elf_symbol().st_type();
            let found = Symbol {
                name: name.split('@').next().unwrap_or(name),
                address: symbol.address().wrapping_add(section_base(&file, section)),
                size: symbol.size(),
                is_indirect: kind == elf::STT_GNU_IFUNC,
            };
            match kind {
                elf::STT_FUNC | elf::STT_GNU_IFUNC => functions.push(found),
                elf::STT_OBJECT => variables.push(found),
                _ => {}
            }
        }
        for symbols in [&mut functions, &mut variables] {
            // Of several names for one thing, the shortest is usually the public one.
            symbols.sort_by_key(|symbol| (symbol.address, symbol.name.len(), symbol.name));
            symbols.dedup_by_key(|symbol| (symbol.address, symbol.name));
        }
        let (origin, go, got_slots) = (None, None, OnceCell::new());
        Ok(Self { name, functions, variables, origin, go, file, debug, supplement, got_slots })
    }

    /// Adds the functions that only Go's own table names.
    pub fn add_go(&mut self, table: &'a GoTable) {
        let is_new = |it: &GoFunction| {
            self.functions.binary_search_by_key(&it.addresses.start, |it| it.address).is_err()
        };
        let symbol = |it: GoFunction<'a>| {
            let (name, address, size) = (it.name(), it.addresses.start, it.size());
            Symbol { name, address, size, is_indirect: false }
        };
        let new: Vec<_> = table.functions().filter(is_new).map(symbol).collect();
        self.functions.extend(new);
        self.functions.sort_by_key(|symbol| symbol.address);
        self.go = Some(table);
    }

    /// What made the function at an address.
    pub fn language_at(&self, address: u64) -> Language {
        match self.go.map(|table| table.function_at(address)) {
            Some(Some(function)) if !function.is_assembly() => Language::Go,
            Some(None) => Language::Other,
            _ if self.is_go() => Language::UnknownInGo,
            _ => Language::Other,
        }
    }

    pub fn is_relocatable(&self) -> bool {
        self.file.kind() == ObjectKind::Relocatable
    }

    /// Where what is linked at `address` lies in a process, while the code at `probed` runs.
    pub fn running_address(&self, address: u64, probed: u64) -> Fetch {
        if self.file.kind() == ObjectKind::Executable {
            Fetch::constant(address)
        } else {
            Fetch::new(Start::ProbedAddress).plus(address.wrapping_sub(probed) as i64)
        }
    }

    pub fn is_go(&self) -> bool {
        [".go.buildinfo", ".gopclntab", ".note.go.buildid"]
            .iter()
            .any(|name| self.file.section_by_name(name).is_some())
    }

    pub fn entry(&self) -> u64 {
        self.file.entry()
    }

    pub fn function_at(&self, address: u64) -> Option<Symbol<'a>> {
        let below = &self.functions[..self.functions.partition_point(|f| f.address <= address)];
        let start = below.iter().rfind(|function| function.addresses().contains(&address))?.address;
        let aliases = &below[below.partition_point(|f| f.address < start)..];
        aliases.iter().find(|function| function.addresses().contains(&address)).copied()
    }

    /// The file offset of an address in code, and the bytes from there on.
    pub fn code(&self, address: u64) -> Option<(u64, &'a [u8])> {
        let mut executable =
            self.file.segments().filter(|segment| segment.permissions().executable());
        executable.find_map(|segment| {
            let within = address.checked_sub(segment.address())?;
            let code = segment.data().ok()?.get(usize::try_from(within).ok()?..)?;
            (!code.is_empty()).then(|| (segment.file_range().0 + within, code))
        })
    }

    pub fn address_of(&self, file_offset: u64) -> Option<u64> {
        self.file.segments().find_map(|segment| {
            let (start, size) = segment.file_range();
            segment.address().checked_add(file_offset.checked_sub(start).filter(|&at| at < size)?)
        })
    }

    /// The file offset of an address in code or data.
    pub fn offset_of(&self, address: u64) -> Option<u64> {
        self.file.segments().find_map(|segment| {
            let (start, size) = segment.file_range();
            start.checked_add(address.checked_sub(segment.address()).filter(|&at| at < size)?)
        })
    }

    /// The contents and the address of a section of a linked file.
    pub fn section(&self, name: &str) -> Option<(&'a [u8], u64)> {
        let section = self.file.section_by_name(name).filter(|_| !self.is_relocatable())?;
        Some((section.data().ok()?, section.address()))
    }

    /// Whether an address is in the section of this name, whose contents a debug file may lack.
    pub fn section_holds(&self, name: &str, address: u64) -> bool {
        self.file.section_by_name(name).is_some_and(|section| {
            let start = section.address().wrapping_add(section_base(&self.file, section.index()));
            address.checked_sub(start).is_some_and(|offset| offset < section.size())
        })
    }

    /// A DWARF section, which is empty if there is none.
    pub fn debug_section(&self, name: &str) -> Result<Cow<'a, [u8]>, Error> {
        let debug = self.debug.as_ref().filter(|debug| debug.has_debug_symbols());
        self.dwarf_section(Some(debug.unwrap_or(&self.file)), name)
    }

    /// A DWARF section of the file that `dwz` shares among programs.
    pub fn supplement_section(&self, name: &str) -> Result<Cow<'a, [u8]>, Error> {
        self.dwarf_section(self.supplement.as_ref(), name)
    }

    fn dwarf_section(&self, file: Option<&File<'a>>, name: &str) -> Result<Cow<'a, [u8]>, Error> {
        let found = file.and_then(|file| Some((file, file.section_by_name(name)?)));
        let Some((file, section)) = found else { return Ok(Cow::default()) };
        let damaged =
            || Error::File { file: self.name.into(), cause: format!("its {name} is damaged") };
        let packed = section.compressed_data().ok();
        let mut data = packed.and_then(crate::packed::unpack_section).ok_or_else(damaged)?;
        if !self.is_relocatable() {
            return Ok(data);
        }
        for (at, relocation) in section.relocations() {
            let (RelocationKind::Absolute, RelocationTarget::Symbol(index)) =
                (relocation.kind(), relocation.target())
            else {
                continue;
            };
            let symbol = file.symbol_by_index(index).map_err(|_| damaged())?;
            let base = symbol.section_index().map_or(0, |section| section_base(file, section));
            let value =
                base.wrapping_add(symbol.address()).wrapping_add_signed(relocation.addend());
            let size = usize::from(relocation.size() / 8).min(8);
            let slot = data.to_mut().get_mut(at as usize..).and_then(|rest| rest.get_mut(..size));
            slot.ok_or_else(damaged)?.copy_from_slice(&value.to_le_bytes()[..size]);
        }
        Ok(data)
    }
}

/// A module's sections all start at 0, so each is given addresses of its own.
fn section_base(file: &File, index: SectionIndex) -> u64 {
    let is_debug = |kind| {
        matches!(
            kind,
            SectionKind::Debug
                | SectionKind::DebugString
                | SectionKind::Other
                | SectionKind::OtherString
        )
    };
    let is_placed = file.kind() == ObjectKind::Relocatable
        && file.section_by_index(index).is_ok_and(|section| !is_debug(section.kind()));
    if is_placed { (index.0 as u64) << 32 } else { 0 }
}
