//! GNU build ids, which tie a recording to the exact files it sampled.

use object::elf::{self, FileHeader32, FileHeader64};
use object::read::elf::{FileHeader, NoteIterator, ProgramHeader, SectionHeader};
use object::{Endianness, FileKind};
pub use probeline_ctypes::payload::text::to_hex;

use crate::LoadError;

/// The most bytes of a build id that perf.data holds.
const RECORDED_LEN: usize = 20;

/// The build id of an ELF file. Reads only its headers and notes.
pub fn of_elf(bytes: &[u8]) -> Option<&[u8]> {
    match FileKind::parse(bytes).ok()? {
        FileKind::Elf32 => in_file::<FileHeader32<Endianness>>(bytes),
        FileKind::Elf64 => in_file::<FileHeader64<Endianness>>(bytes),
        _ => None,
    }
}

/// The build id among bare notes in this machine's byte order, as in `/sys/kernel/notes`.
pub fn of_notes(bytes: &[u8]) -> Option<&[u8]> {
    let endian = Endianness::default();
    in_notes(NoteIterator::<FileHeader64<Endianness>>::new(endian, 4, bytes).ok()?, endian)
}

/// Whether `recorded` names the file whose id is `actual`. Recordings cut long ids to 20 bytes,
/// and old ones pad short ids with zeros.
pub fn matches(recorded: &[u8], actual: &[u8]) -> bool {
    match recorded.strip_prefix(actual) {
        Some(padding) => !actual.is_empty() && padding.iter().all(|&byte| byte == 0),
        None => recorded.len() == RECORDED_LEN && actual.starts_with(recorded),
    }
}

/// Fails unless the ELF file has the build id that was recorded.
pub(crate) fn check(file: &[u8], recorded: &[u8]) -> Result<(), LoadError> {
    match of_elf(file) {
        Some(found) if matches(recorded, found) => Ok(()),
        found => {
            let (expected, found) = (recorded.to_vec(), found.map(<[u8]>::to_vec));
            Err(LoadError::BuildIdMismatch { expected, found })
        }
    }
}

fn in_file<Elf: FileHeader<Endian = Endianness>>(bytes: &[u8]) -> Option<&[u8]> {
    let header = Elf::parse(bytes).ok()?;
    let endian = header.endian().ok()?;
    let segments = header.program_headers(endian, bytes).unwrap_or_default();
    segments
        .iter()
        .find_map(|segment| in_notes(segment.notes(endian, bytes).ok()??, endian))
        .or_else(|| {
            // Kernel modules have no segments.
            let sections = header.section_headers(endian, bytes).ok()?;
            sections
                .iter()
                .find_map(|section| in_notes(section.notes(endian, bytes).ok()??, endian))
        })
}

fn in_notes<'a, Elf: FileHeader>(
    mut notes: NoteIterator<'a, Elf>,
    endian: Elf::Endian,
) -> Option<&'a [u8]> {
    while let Some(note) = notes.next().ok()? {
        if note.n_type(endian) == elf::NT_GNU_BUILD_ID && note.name() == elf::ELF_NOTE_GNU {
            return Some(note.desc()).filter(|id| !id.is_empty());
        }
    }
    None
}
