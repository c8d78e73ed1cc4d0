//! One view of ELF files of either class and byte order.

use std::ops::{Deref, Range};
use std::sync::Arc;

use object::elf::{self, FileHeader32, FileHeader64};
use object::read::elf::{Crel, FileHeader, ProgramHeader, SectionHeader, Sym};
use object::{Endianness, FileKind, Object, ObjectSection, SectionIndex};

use crate::{Bytes, LoadError};

type Elf32 = FileHeader32<Endianness>;
type Elf64 = FileHeader64<Endianness>;

/// Longer names are cut here, so that a table without terminators stays cheap to read.
const MAX_NAME_LEN: usize = 16 << 10;
/// Linkers write a handful of loadable segments, and every lookup searches them.
const MAX_SEGMENTS: usize = 256;

/// Part of a file, which keeps the file alive.
#[derive(Clone)]
pub(crate) struct Slice {
    file: Bytes,
    range: Range<usize>,
}

impl Slice {
    /// Empty if the range is not inside the file.
    fn new(file: &Bytes, (offset, size): (u64, u64)) -> Self {
        let index = |value| usize::try_from(value).unwrap_or(usize::MAX);
        Self { file: file.clone(), range: index(offset)..index(offset.saturating_add(size)) }
    }

    /// The rest of it, from an offset on.
    pub fn skip(&self, offset: usize) -> Self {
        Self { file: self.file.clone(), range: self.range.start + offset..self.range.end }
    }
}

impl From<Vec<u8>> for Slice {
    fn from(bytes: Vec<u8>) -> Self {
        Self { range: 0..bytes.len(), file: Arc::new(bytes) }
    }
}

impl Default for Slice {
    fn default() -> Self {
        Vec::new().into()
    }
}

impl Deref for Slice {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        (*self.file).as_ref().get(self.range.clone()).unwrap_or_default()
    }
}

impl AsRef<[u8]> for Slice {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

/// The string at `offset` in a string table.
pub(crate) fn string_at(strings: &[u8], offset: u32) -> &[u8] {
    let tail = strings.get(offset as usize..).unwrap_or_default();
    let tail = tail.get(..MAX_NAME_LEN).unwrap_or(tail);
    probeline_ctypes::payload::text::until_nul(tail)
}

pub(crate) struct Segment {
    pub offset: u64,
    size: u64,
    address: u64,
    pub is_code: bool,
}

impl Segment {
    pub fn address_of(&self, file_offset: u64) -> Option<u64> {
        let within = file_offset.checked_sub(self.offset).filter(|&within| within < self.size)?;
        self.address.checked_add(within)
    }

    pub fn offset_of(&self, address: u64) -> Option<u64> {
        let within = address.checked_sub(self.address).filter(|&within| within < self.size)?;
        self.offset.checked_add(within)
    }
}

pub(crate) struct Section<'a> {
    name: &'a [u8],
    flags: elf::SectionFlags,
    pub address: u64,
    pub align: u64,
    pub entry_size: u64,
    pub data: Slice,
}

impl Section<'_> {
    pub fn addresses(&self) -> Range<u64> {
        self.address..self.address.saturating_add(self.data.len() as u64)
    }

    /// GNU's older way to compress `.debug_info` renames it `.zdebug_info`.
    fn is_debug_section(&self, name: &str) -> bool {
        let is_renamed = self.name.strip_prefix(b".z") == name.as_bytes().get(1..);
        (self.name == name.as_bytes() || is_renamed) && !self.data.is_empty()
    }

    fn holds_text_or_data(&self) -> bool {
        self.name.windows(4).take(64).any(|word| word == b"text" || word == b"data")
    }
}

/// The symbols of one table that can name an address.
pub(crate) struct Symbols {
    pub strings: Slice,
    pub defined: Vec<Definition>,
}

pub(crate) struct Definition {
    pub address: u64,
    pub size: u64,
    pub name: u32,
    pub binding: elf::SymbolBind,
}

/// A relocation that fills a slot of the global offset table.
pub(crate) struct Relocation {
    pub slot: u64,
    pub target: Target,
}

#[derive(Clone, Copy)]
pub(crate) enum Target {
    /// A symbol, by the offset of its name among the dynamic strings.
    Import(u32),
    /// An address in this file. For an indirect function, it is that of the resolver.
    Local(u64),
}

pub(crate) struct Image<'a> {
    file: &'a Bytes,
    is_64: bool,
    pub endian: Endianness,
    pub machine: elf::Machine,
    pub entry_point: u64,
    /// Whether it can be run, and is not only a library.
    pub is_program: bool,
    pub(crate) segments: Vec<Segment>,
    sections: Vec<Section<'a>>,
}

impl<'a> Image<'a> {
    pub fn parse(file: &'a Bytes) -> Result<Self, LoadError> {
        match FileKind::parse((**file).as_ref()) {
            Ok(FileKind::Elf32) => Ok(Self::parse_as::<Elf32>(file)?),
            Ok(FileKind::Elf64) => Ok(Self::parse_as::<Elf64>(file)?),
            _ => Err(LoadError::NotElf),
        }
    }

    fn parse_as<Elf: FileHeader<Endian = Endianness>>(file: &'a Bytes) -> object::Result<Self> {
        let bytes = (**file).as_ref();
        let header = Elf::parse(bytes)?;
        let endian = header.endian()?;
        let segments = header
            .program_headers(endian, bytes)?
            .iter()
            .filter(|segment| segment.p_type(endian) == elf::PT_LOAD)
            .take(MAX_SEGMENTS)
            .map(|segment| {
                let (offset, size) = segment.file_range(endian);
                let is_code = segment.p_flags(endian).contains(elf::PF_X);
                Segment { offset, size, address: segment.p_vaddr(endian).into(), is_code }
            })
            .collect();
        let table = header.sections(endian, bytes)?;
        let sections = table
            .iter()
            .map(|section| Section {
                name: table.section_name(endian, section).unwrap_or_default(),
                flags: section.sh_flags(endian),
                address: section.sh_addr(endian).into(),
                align: section.sh_addralign(endian).into(),
                entry_size: section.sh_entsize(endian).into(),
                data: Slice::new(file, section.file_range(endian).unwrap_or_default()),
            })
            .collect();
        let (is_64, machine) = (header.is_type_64(), header.e_machine(endian));
        let entry_point = header.e_entry(endian).into();
        let mut kinds = header.program_headers(endian, bytes)?.iter().map(|it| it.p_type(endian));
        let is_program =
            header.e_type(endian) == elf::ET_EXEC || kinds.any(|it| it == elf::PT_INTERP);
        Ok(Self { file, is_64, endian, machine, entry_point, is_program, segments, sections })
    }

    pub fn bytes(&self) -> &'a [u8] {
        (**self.file).as_ref()
    }

    /// The section of that name, if its contents are in the file.
    pub fn section(&self, name: &str) -> Option<&Section<'a>> {
        self.sections
            .iter()
            .find(|section| section.name == name.as_bytes() && !section.data.is_empty())
    }

    /// Whether it has this debug section, in any form.
    pub fn has_debug_section(&self, name: &str) -> bool {
        self.sections.iter().any(|section| section.is_debug_section(name))
    }

    /// The contents of a debug section, which may be compressed. Sections that share the name are
    /// joined, since gcc gives each type unit in a `.dwo` file a section of its own.
    pub fn unpacked(&self, name: &str) -> Option<Slice> {
        let mut parts = Vec::new();
        let mut size = 0;
        for (index, section) in self.sections.iter().enumerate() {
            if section.is_debug_section(name) {
                let part = self.unpack(index, section)?;
                size += part.len();
                // Forged headers could name one part any number of times.
                if !parts.is_empty() && size as u64 > crate::packed::size_limit(self.bytes()) {
                    return None;
                }
                parts.push(part);
            }
        }
        if parts.len() <= 1 {
            return parts.pop();
        }
        Some(parts.iter().map(|part| &**part).collect::<Vec<_>>().concat().into())
    }

    fn unpack(&self, index: usize, section: &Section) -> Option<Slice> {
        if !section.flags.contains(elf::SHF_COMPRESSED) && !section.name.starts_with(b".zdebug_") {
            return Some(section.data.clone());
        }
        let file = object::File::parse(self.bytes()).ok()?;
        let packed = file.section_by_index(SectionIndex(index)).ok()?.compressed_data().ok()?;
        Some(crate::packed::unpack_section(packed)?.into_owned().into())
    }

    pub(crate) fn symtab(&self) -> object::Result<Symbols> {
        self.symbols(elf::SHT_SYMTAB)
    }

    pub(crate) fn dynsym(&self) -> object::Result<Symbols> {
        self.symbols(elf::SHT_DYNSYM)
    }

    fn symbols(&self, kind: elf::SectionType) -> object::Result<Symbols> {
        if self.is_64 { self.symbols_as::<Elf64>(kind) } else { self.symbols_as::<Elf32>(kind) }
    }

    fn symbols_as<Elf: FileHeader<Endian = Endianness>>(
        &self,
        kind: elf::SectionType,
    ) -> object::Result<Symbols> {
        let (bytes, endian) = (self.bytes(), self.endian);
        let table = Elf::parse(bytes)?.sections(endian, bytes)?.symbols(endian, bytes, kind)?;
        let strings = match self.sections.get(table.string_section().0) {
            Some(section) => section.data.clone(),
            None => Slice::default(),
        };
        let defined = table.enumerate().filter_map(|(index, symbol)| {
            let section =
                self.sections.get(table.symbol_section(endian, symbol, index).ok()??.0)?;
            let name = symbol.st_name(endian);
            let initial = *strings.get(name as usize).filter(|&&initial| initial != 0)?;
            let names_addresses = match symbol.st_type() {
                elf::STT_FUNC | elf::STT_GNU_IFUNC | elf::STT_OBJECT => true,
                // Assembly labels count, but not Arm's `$x` and `$d` markers.
                elf::STT_NOTYPE => {
                    let is_hidden =
                        matches!(symbol.st_visibility(), elf::STV_HIDDEN | elf::STV_INTERNAL);
                    initial != b'$' && !is_hidden && section.holds_text_or_data()
                }
                _ => false,
            };
            let is_thumb = self.machine == elf::EM_ARM && symbol.st_type() == elf::STT_FUNC;
            (names_addresses && section.flags.contains(elf::SHF_ALLOC)).then(|| Definition {
                address: symbol.st_value(endian).into() & !u64::from(is_thumb),
                size: symbol.st_size(endian).into(),
                name,
                binding: symbol.st_bind(),
            })
        });
        Ok(Symbols { defined: defined.collect(), strings })
    }

    /// The relocations in the named section.
    pub(crate) fn relocations(&self, section: &str) -> object::Result<Vec<Relocation>> {
        if self.is_64 {
            self.relocations_as::<Elf64>(section)
        } else {
            self.relocations_as::<Elf32>(section)
        }
    }

    fn relocations_as<Elf: FileHeader<Endian = Endianness>>(
        &self,
        section: &str,
    ) -> object::Result<Vec<Relocation>> {
        let (bytes, endian) = (self.bytes(), self.endian);
        let sections = Elf::parse(bytes)?.sections(endian, bytes)?;
        let Some((_, section)) = sections.section_by_name(endian, section.as_bytes()) else {
            return Ok(Vec::new());
        };
        let symbols = sections.symbols(endian, bytes, elf::SHT_DYNSYM)?;
        let rela = section.rela(endian, bytes)?.map(|(entries, _)| entries).unwrap_or_default();
        let rel = section.rel(endian, bytes)?.map(|(entries, _)| entries).unwrap_or_default();
        let rela = rela.iter().map(|entry| Crel::from_rela(entry, endian, false));
        let entries = rela.chain(rel.iter().map(|entry| Crel::from_rel(entry, endian)));
        let relocations = entries.map(|entry| {
            let target = match entry.symbol().and_then(|index| symbols.symbol(index).ok()) {
                Some(symbol) => Target::Import(symbol.st_name(endian)),
                None => Target::Local(entry.r_addend as u64),
            };
            Relocation { slot: entry.r_offset, target }
        });
        Ok(relocations.collect())
    }
}
