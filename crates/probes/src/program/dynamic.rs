//! What the dynamic loader does with a file: its global offset table and thread-local storage.

use object::read::elf::ProgramHeader;
use object::{Object, ObjectSymbol, ObjectSymbolTable, RelocationFlags, RelocationTarget, elf};

use super::{Elf, Symbol};

/// A slot of the global offset table, in which the loader puts the address of a symbol.
struct GotSlot<'a> {
    address: u64,
    /// Its address and size are 0 if another file defines it.
    symbol: Symbol<'a>,
}

impl<'a> Elf<'a> {
    fn got_slots(&self) -> impl Iterator<Item = GotSlot<'a>> {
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
            let (start, size) =
                if symbol.is_undefined() { (0, 0) } else { (symbol.address(), symbol.size()) };
            let name = symbol.name().ok()?;
            Some(GotSlot {
                address,
                symbol: Symbol { name, address: start, size, is_indirect: false },
            })
        })
    }

    /// The address of the slot that holds the address of the symbol with this name.
    pub fn got_slot_of(&self, name: &str) -> Option<u64> {
        self.got_slots().find(|slot| slot.symbol.name == name).map(|slot| slot.address)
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
