//! Checks an ELF file, and rewrites the parts of old objects that libbpf no longer accepts.
//!
//! Every edit is made in place, so no offset in the file changes.

pub mod core_access;
mod legacy_maps;
pub(crate) mod limits;
mod untyped_symbols;

use std::collections::HashSet;

pub use legacy_maps::link_legacy_maps;
use object::elf::{self, FileHeader64, SectionHeader64, Sym64};
use object::read::elf::{FileHeader, SectionHeader, SectionTable, SymbolTable};
use object::{LittleEndian, Pod};
use probeline_sys::bpf::MapDefinition;

/// The largest object that is read.
pub const SIZE_LIMIT: u64 = 256 << 20;

type Header = FileHeader64<LittleEndian>;
type Section = SectionHeader64<LittleEndian>;
type Symbol = Sym64<LittleEndian>;
const LE: LittleEndian = LittleEndian;

/// Why a file cannot be loaded. Each message completes "BPF object file 'NAME' …".
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[expect(missing_docs, reason = "the messages say it")]
pub enum ObjectError {
    #[error("is empty")]
    Empty,
    #[error("is not an ELF file")]
    NotElf,
    #[error("is an ordinary ELF file for {0}, not a BPF object")]
    Native(String),
    #[error("was compiled for a big-endian machine")]
    BigEndian,
    #[error("is truncated: it has {has} bytes and needs at least {needs}")]
    Truncated { has: u64, needs: u64 },
    #[error("is damaged: {0}")]
    Damaged(String),
    #[error("is past the limit of {0}")]
    TooLarge(String),
    #[error("has a 'maps' section that cannot be read: {0}")]
    LegacyMaps(String),
}

impl From<object::Error> for ObjectError {
    fn from(error: object::Error) -> Self {
        Self::Damaged(error.to_string())
    }
}

/// An object that libbpf can open.
pub struct Object {
    /// The ELF file.
    pub image: Vec<u8>,
    /// The maps of its `maps` section, which libbpf does not see. Once they are made,
    /// [`link_legacy_maps`] completes the code that uses them.
    pub legacy_maps: Vec<MapDefinition>,
    /// The programs that its program arrays are declared to hold.
    pub tail_called: Vec<String>,
}

impl Object {
    /// Checks and modernises a file.
    pub fn parse(bytes: &[u8]) -> Result<Self, ObjectError> {
        check_identity(bytes)?;
        let header = Header::parse(bytes)?;
        check_length(header, bytes)?;
        let sections = header.sections(LE, bytes)?;
        let symbols = sections.symbols(LE, bytes, elf::SHT_SYMTAB)?;
        limits::check(bytes, &sections, &symbols)?;
        let mut editor =
            Editor { bytes, sections, symbols, named: by_place(&symbols), image: bytes.to_vec() };
        untyped_symbols::mark_functions(&mut editor)?;
        let legacy_maps = legacy_maps::extract(&mut editor)?;
        Ok(Self { tail_called: named_by_maps(&editor)?, image: editor.image, legacy_maps })
    }
}

/// Whether an object declares a licence and has no code at all, so that it is empty on purpose.
pub fn is_deliberately_empty(bytes: &[u8]) -> bool {
    let Ok(sections) = Header::parse(bytes).and_then(|header| header.sections(LE, bytes)) else {
        return false;
    };
    let has_code = |section: &Section| {
        section.sh_flags(LE).contains(elf::SHF_EXECINSTR) && section.sh_size(LE) > 0
    };
    sections.section_by_name(LE, b"license").is_some() && !sections.iter().any(has_code)
}

fn named_by_maps(editor: &Editor) -> Result<Vec<String>, ObjectError> {
    let Some((_, section)) = editor.sections.section_by_name(LE, b".rel.maps") else {
        return Ok(Vec::new());
    };
    let relocations =
        section.rel(LE, editor.bytes)?.map_or(&[][..], |(relocations, _)| relocations);
    let mut seen = HashSet::new();
    let indexes = relocations.iter().map(|it| it.r_sym(LE)).filter(|&index| seen.insert(index));
    let name = |index| {
        let symbol = editor.symbols.symbol(object::SymbolIndex(index as usize))?;
        Ok(String::from_utf8_lossy(editor.symbols.symbol_name(LE, symbol)?).into_owned())
    };
    indexes.map(name).collect()
}

/// The named symbols with their sections' indexes, by section and address.
fn by_place<'a>(symbols: &SymbolTable<'a, Header>) -> Vec<(usize, &'a Symbol)> {
    let named = symbols.enumerate().filter(|(_, symbol)| symbol.st_type() != elf::STT_SECTION);
    let placed = named.filter_map(|(index, symbol)| {
        Some((symbols.symbol_section(LE, symbol, index).ok()??.0, symbol))
    });
    let mut found: Vec<_> = placed.collect();
    found.sort_by_key(|&(section, symbol)| (section, symbol.st_value.get(LE)));
    found
}

/// The parsed original, and the copy that is being changed.
struct Editor<'a> {
    bytes: &'a [u8],
    sections: SectionTable<'a, Header>,
    symbols: SymbolTable<'a, Header>,
    /// From [`by_place`].
    named: Vec<(usize, &'a Symbol)>,
    image: Vec<u8>,
}

impl<'a> Editor<'a> {
    /// Writes `new` over the copy of `old`, which is a part of the original.
    fn replace<T: Pod>(&mut self, old: &'a T, new: T) {
        let start = std::ptr::from_ref(old).addr() - self.bytes.as_ptr().addr();
        self.image[start..][..size_of::<T>()].copy_from_slice(object::bytes_of(&new));
    }

    /// The named symbols in a section, by address.
    fn symbols_in(&self, section: object::SectionIndex) -> Vec<&'a Symbol> {
        let [start, end] =
            [section.0, section.0 + 1].map(|bound| self.named.partition_point(|it| it.0 < bound));
        self.named[start..end].iter().map(|&(_, symbol)| symbol).collect()
    }
}

/// Reads the fields that are the same in 32-bit and 64-bit files.
fn check_identity(bytes: &[u8]) -> Result<(), ObjectError> {
    const BIG_ENDIAN: u8 = 2;
    if bytes.is_empty() {
        return Err(ObjectError::Empty);
    }
    if !bytes.iter().zip(elf::ELFMAG).all(|(&byte, magic)| byte == magic) {
        return Err(ObjectError::NotElf);
    }
    let Some(start) = bytes.first_chunk::<{ size_of::<Header>() }>() else {
        return Err(ObjectError::Truncated {
            has: bytes.len() as u64,
            needs: size_of::<Header>() as u64,
        });
    };
    let big_endian = start[5] == BIG_ENDIAN;
    let decode = if big_endian { u16::from_be_bytes } else { u16::from_le_bytes };
    let machine = match elf::Machine(decode([start[18], start[19]])) {
        elf::EM_BPF | elf::EM_NONE if big_endian => return Err(ObjectError::BigEndian),
        elf::EM_BPF | elf::EM_NONE => return Ok(()),
        elf::EM_X86_64 => "x86-64".to_owned(),
        elf::EM_AARCH64 => "arm64".to_owned(),
        elf::Machine(number) => format!("machine type {number}"),
    };
    Err(ObjectError::Native(machine))
}

fn check_length(header: &Header, bytes: &[u8]) -> Result<(), ObjectError> {
    let has = bytes.len() as u64;
    let require = |start: u64, size: u64| match start.saturating_add(size) {
        needs if needs > has => Err(ObjectError::Truncated { has, needs }),
        _ => Ok(()),
    };
    require(header.e_shoff(LE), u64::from(header.e_shnum(LE)) * size_of::<Section>() as u64)?;
    let mut ranges = header.section_headers(LE, bytes)?.iter().filter_map(|s| s.file_range(LE));
    ranges.try_for_each(|(start, size)| require(start, size))
}
