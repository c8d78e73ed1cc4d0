//! An object's DWARF, with the addresses and offsets filled in that a linker would.

use object::{Object, ObjectSection, ObjectSymbol, RelocationFlags, RelocationTarget, elf};

use super::Elf;
use crate::object::ObjectError;
use crate::survey::address;

/// Addresses of code are rewritten as the survey's addresses, which include the section's index.
pub(super) fn debug_sections(elf: &Elf) -> Result<gimli::DwarfSections<Vec<u8>>, ObjectError> {
    gimli::DwarfSections::load(|id| {
        let Some(section) = elf.section_by_name(id.name()) else { return Ok(Vec::new()) };
        let mut bytes = section.data()?.to_vec();
        for (offset, relocation) in section.relocations() {
            let (RelocationTarget::Symbol(symbol), RelocationFlags::Elf { r_type }) =
                (relocation.target(), relocation.flags())
            else {
                continue;
            };
            let symbol = elf.symbol_by_index(symbol)?;
            let Some(home) = symbol.section_index() else { continue };
            let is_debug = elf.section_by_index(home)?.name()?.starts_with(".debug");
            let value = if is_debug { symbol.address() } else { address(home.0, symbol.address()) };
            // LLVM 13 gave data relocation types of its own, 2 and 3.
            let size = match r_type {
                elf::R_BPF_64_64 | elf::RelocationType(2) => 8,
                elf::R_BPF_64_32 | elf::RelocationType(3) => 4,
                _ => continue,
            };
            let place = bytes.get_mut(offset as usize..).and_then(|rest| rest.get_mut(..size));
            if let Some(place) = place {
                let sum =
                    value.wrapping_add(probeline_ctypes::payload::little_endian(place) as u64);
                place.copy_from_slice(&sum.to_le_bytes()[..size]);
            }
        }
        Ok(bytes)
    })
}
