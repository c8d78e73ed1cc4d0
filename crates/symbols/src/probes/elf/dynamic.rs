//! What the dynamic loader does with a file: its mappings, its global offset table, its symbols'
//! versions and its thread-local storage.

use std::ops::Range;

use object::read::elf::ProgramHeader;
use object::{
    Object, ObjectSegment, ObjectSymbol, ObjectSymbolTable, RelocationFlags, RelocationTarget, elf,
};

use super::{Elf, Symbol};

/// Linkers write a handful of loadable segments.
const MAX_SEGMENTS: usize = 16;

/// A slot of the global offset table, in which the loader puts the address of a symbol.
pub(super) struct GotSlot {
    address: u64,
    name: String,
    /// Where this file has the symbol. Empty if only another file defines it.
    definition: Range<u64>,
}

/// One version of a symbol that a file exports.
pub(crate) struct Version<'a> {
    pub symbol: Symbol<'a>,
    /// Such as `GLIBC_2.34`.
    pub name: &'a str,
    /// Whether new programs are linked to this one. It is then spelled with `@@`.
    pub is_default: bool,
}

impl std::fmt::Display for Version<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}{}{}", self.symbol.name, if self.is_default { "@@" } else { "@" }, self.name)
    }
}

impl<'a> Elf<'a> {
    /// The versions of the exported functions whose names are wanted.
    pub fn versions(&self, is_wanted: impl Fn(&str) -> bool) -> Vec<Version<'a>> {
        let (endian, bytes) = (self.file.endian(), self.file.data());
        let Ok(Some(table)) = self.file.elf_section_table().versions(endian, bytes) else {
            return Vec::new();
        };
        let versions = self.file.dynamic_symbols().filter_map(|symbol| {
            let (name, kind) = (symbol.name().ok()?, symbol.elf_symbol().st_type());
            let is_indirect = kind == elf::STT_GNU_IFUNC;
            if symbol.is_undefined() || !(kind == elf::STT_FUNC || is_indirect) || !is_wanted(name)
            {
                return None;
            }
            let index = table.version_index(endian, symbol.index());
            Some(Version {
                symbol: Symbol {
                    name,
                    address: symbol.address(),
                    size: symbol.size(),
                    is_indirect,
                },
                name: str::from_utf8(table.version(index.index()).ok()??.name()).ok()?,
                is_default: !index.is_hidden(),
            })
        });
        versions.collect()
    }

    /// For an address in a variable that the file's own code reaches through a slot: the slot's
    /// address, and the offset in the variable. The slot may lead to another file's variable of that
    /// name, or to the program's copy of this one, which is then the only one in use.
    pub fn got_slot_for(&self, address: u64) -> Option<(u64, u64)> {
        let slot = self.got_slots().iter().find(|slot| slot.definition.contains(&address))?;
        Some((slot.address, address - slot.definition.start))
    }

    fn got_slots(&self) -> &[GotSlot] {
        self.got_slots.get_or_init(|| self.read_got_slots().collect())
    }

    fn read_got_slots(&self) -> impl Iterator<Item = GotSlot> {
        let symbols = self.file.dynamic_symbol_table();
        self.file.dynamic_relocations().into_iter().flatten().filter_map(move |(address, entry)| {
            let (RelocationFlags::Elf { r_type }, RelocationTarget::Symbol(index)) =
                (entry.flags(), entry.target())
            else {
                return None;
            };
            if ![elf::R_X86_64_GLOB_DAT, elf::R_AARCH64_GLOB_DAT].contains(&r_type) {
                return None;
            }
            let symbol = symbols.as_ref()?.symbol_by_index(index).ok()?;
            let size = if symbol.is_undefined() { 0 } else { symbol.size().max(1) };
            let definition = symbol.address()..symbol.address().saturating_add(size);
            Some(GotSlot { address, name: symbol.name().ok()?.into(), definition })
        })
    }

    /// The address of the slot that holds the address of the symbol with this name.
    pub fn got_slot_of(&self, name: &str) -> Option<u64> {
        self.got_slots().iter().find(|slot| slot.name == name).map(|slot| slot.address)
    }

    /// The addresses at which the byte at a file offset appears, in the writable segments or in the
    /// others. Whole pages are mapped, so a segment brings along the bytes around it.
    pub fn mappings_of(
        &self,
        offset: u64,
        page_size: u64,
        is_writable: bool,
    ) -> impl Iterator<Item = u64> {
        let segments = self.file.segments().take(MAX_SEGMENTS);
        segments.filter(move |it| it.permissions().writable() == is_writable).filter_map(
            move |it| {
                let (start, size) = it.file_range();
                let end = start.checked_add(size)?.checked_next_multiple_of(page_size)?;
                let is_mapped = size > 0 && (start - start % page_size..end).contains(&offset);
                is_mapped.then(|| it.address().wrapping_add(offset).wrapping_sub(start))
            },
        )
    }

    /// How far below the thread pointer a program's thread-local variables start, on x86-64.
    pub fn thread_local_size(&self) -> Option<u64> {
        let endian = self.file.endian();
        let segments = self.file.elf_program_headers();
        let storage = segments.iter().find(|segment| segment.p_type(endian) == elf::PT_TLS)?;
        let start = storage.p_vaddr(endian);
        let end = start.checked_add(storage.p_memsz(endian))?;
        Some(end.checked_next_multiple_of(storage.p_align(endian).max(1))? - start)
    }
}
