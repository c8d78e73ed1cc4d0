//! What a file imports from other files.

use object::read::elf::{Dyn, Rela, Sym};
use object::{Endianness, Object, ObjectSegment, SymbolIndex, elf};

use super::Elf;

/// What the loader puts in a slot of the global offset table.
pub(crate) enum Binding<'a> {
    /// The function with this name. It has an address if the file has such a function itself.
    Named { name: &'a str, address: Option<u64> },
    /// The result of the function at this address, as for an IFUNC.
    Chosen { resolver: u64 },
    /// This address in the file.
    Fixed(u64),
}

impl<'a> Elf<'a> {
    /// `None` if no relocation has an addend for the slot, so that it holds its own address.
    pub fn binding_of(&self, slot: u64) -> Option<Binding<'a>> {
        let endian = self.file.endian();
        let tables = [".rela.plt", ".rela.dyn", ".rela.iplt"].map(|name| self.section(name));
        let entries = tables.into_iter().flatten().flat_map(|(bytes, _)| {
            object::pod::slice_from_all_bytes::<elf::Rela64<Endianness>>(bytes).unwrap_or_default()
        });
        let entry = entries.into_iter().find(|entry| entry.r_offset(endian) == slot)?;
        let addend = entry.r_addend(endian) as u64;
        if [elf::R_X86_64_IRELATIVE, elf::R_AARCH64_IRELATIVE]
            .contains(&entry.r_type(endian, false))
        {
            return Some(Binding::Chosen { resolver: addend });
        }
        let index = entry.r_sym(endian, false) as usize;
        if index == 0 {
            return Some(Binding::Fixed(addend));
        }
        let symbols = self.file.elf_dynamic_symbol_table();
        let symbol = symbols.symbol(SymbolIndex(index)).ok();
        let name = symbol.and_then(|it| str::from_utf8(symbols.symbol_name(endian, it).ok()?).ok());
        let own = symbol.filter(|it| !it.is_undefined(endian) && it.st_type() == elf::STT_FUNC);
        Some(Binding::Named {
            name: name.unwrap_or_default(),
            address: own.map(|it| it.st_value(endian)),
        })
    }

    /// The 8 bytes that the file has at an address.
    pub fn word_at(&self, address: u64) -> Option<u64> {
        let bytes =
            self.file.segments().find_map(|segment| segment.data_range(address, 8).ok()?)?;
        Some(u64::from_le_bytes(*bytes.first_chunk()?))
    }

    /// The name of each symbol that it needs, with that of its library if the symbol has a version.
    pub fn imports(&self) -> Vec<(&'a [u8], &'a [u8])> {
        let endian = self.file.endian();
        let symbols = self.file.elf_dynamic_symbol_table();
        let versions =
            self.file.elf_section_table().versions(endian, self.file.data()).ok().flatten();
        let undefined = symbols.enumerate().filter(|(_, symbol)| symbol.is_undefined(endian));
        let import = |(index, symbol)| {
            let library = versions.as_ref().and_then(|table| {
                table.version(table.version_index(endian, index).index()).ok()??.file()
            });
            Some((symbols.symbol_name(endian, symbol).ok()?, library.unwrap_or_default()))
        };
        undefined.filter_map(import).collect()
    }

    /// The libraries that it is linked to.
    pub fn needed_libraries(&self) -> Vec<&'a [u8]> {
        let endian = self.file.endian();
        let strings = self.file.elf_dynamic_symbol_table().strings();
        let entries = self.section(".dynamic").map(|(bytes, _)| {
            object::pod::slice_from_all_bytes::<elf::Dyn64<Endianness>>(bytes).unwrap_or_default()
        });
        let needed =
            entries.unwrap_or_default().iter().filter(|it| it.d_tag(endian) == elf::DT_NEEDED);
        needed.filter_map(|entry| entry.string(endian, strings).ok()).collect()
    }

    /// Whether it is a program that the loader starts, and not a library or a static program.
    pub fn is_dynamic_program(&self) -> bool {
        self.imports().iter().any(|(name, _)| *name == b"__libc_start_main")
    }
}
