//! A module's functions, from its `.ko` file.

use object::{Object, ObjectSection, ObjectSymbol, SectionKind};
use rustc_hash::FxHashMap;

use super::{KernelSymbol, KernelTable};
use crate::{Bytes, LoadError, build_id, packed};

impl KernelTable {
    /// The functions in a module's file, which may be compressed, by their offsets in its code.
    pub fn of_module(file: Bytes, expected_build_id: &[u8]) -> Result<Self, LoadError> {
        let file = packed::unpack((*file).as_ref()).unwrap_or(file);
        let bytes = (*file).as_ref();
        let elf = object::File::parse(bytes)?;
        build_id::check(bytes, expected_build_id)?;

        // The kernel lays out the code that it keeps in the order of the sections.
        let (mut places, mut end) = (FxHashMap::default(), 0_u64);
        for section in elf.sections().filter(|section| section.kind() == SectionKind::Text) {
            if !section.name()?.starts_with(".init") {
                let start = end.checked_next_multiple_of(section.align()).unwrap_or(end);
                end = start.saturating_add(section.size());
                places.insert(section.index(), start..end);
            }
        }
        let symbols = elf.symbols().filter_map(|symbol| {
            let section = places.get(&symbol.section_index()?)?;
            let name = symbol.name().ok().filter(|name| !name.is_empty())?;
            let addresses = section.start.checked_add(symbol.address())?..section.end;
            let is_marker = name.starts_with('$') || name.starts_with(".L");
            (!is_marker && !addresses.is_empty()).then_some(KernelSymbol {
                name,
                addresses,
                module: None,
            })
        });
        let mut symbols: Vec<_> = symbols.collect();
        // As in the kernel's list, a symbol reaches to the next, and the last of aliases is shown.
        symbols.sort_by_key(|symbol| symbol.addresses.start);
        Ok(Self::new(symbols, []))
    }
}
