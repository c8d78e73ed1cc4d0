//! The start of a recording, and the sections of one in file form.

use std::ops::Range;

use super::metadata::Metadata;
use crate::cursor::Cursor;
use crate::error::{Corruption, Error};
use crate::{FILE_HEADER_SIZE, MAGIC, PIPE_HEADER_SIZE, feature};

const FEATURELESS_HEADER_SIZE: u64 = 72;

/// Whether the recording that starts with `start` is in pipe form.
pub(super) fn is_pipe(start: &[u8]) -> Result<bool, Error> {
    let mut start = Cursor(start);
    match start.read::<u64>() {
        Some(MAGIC) => {}
        Some(magic) if magic.swap_bytes() == MAGIC => return Err(Error::OppositeByteOrder),
        None if start.0.is_empty() => return Err(Error::Empty),
        _ => return Err(Error::NotARecording),
    }
    match start.read::<u64>().ok_or(Error::Truncated { part: "the header", offset: 8 })? {
        FILE_HEADER_SIZE | FEATURELESS_HEADER_SIZE => Ok(false),
        size if size == PIPE_HEADER_SIZE as u64 => Ok(true),
        _ => Err(Corruption::Header("size").at(8)),
    }
}

/// Where the parts of a stored recording are.
#[derive(Default)]
pub(super) struct Sections {
    pub is_pipe: bool,
    /// Whether it heads a folder, whose other files have the kernel's records.
    pub has_parts: bool,
    pub records: Range<usize>,
    /// Each feature's number and section. A pipe has its features among its records instead.
    pub features: Vec<(u8, Range<usize>)>,
    /// The first error that leaves the records readable.
    pub error: Option<Error>,
}

/// Finds the records of a recording. For the file form, it also reads the events and features.
pub(super) fn read_sections(file: &[u8], metadata: &mut Metadata) -> Result<Sections, Error> {
    let mut sections = Sections { is_pipe: is_pipe(file)?, ..Sections::default() };
    if sections.is_pipe {
        return Ok(Sections { records: PIPE_HEADER_SIZE..file.len(), ..sections });
    }
    let cut_header = || Error::Truncated { part: "the header", offset: file.len() as u64 };
    let mut header = Cursor(file);
    let [_magic, size, entry_size, attrs_at, attrs_len, data_at, data_len, _, _]: [u64; 9] =
        header.read().ok_or_else(cut_header)?;
    let features: [u8; 32] = header.read_if(size == FILE_HEADER_SIZE).ok_or_else(cut_header)?;
    let features = (0..=u8::MAX).filter(|n| features[usize::from(n / 8)] >> (n % 8) & 1 == 1);
    sections.has_parts = features.clone().any(|number| number == feature::DIR_FORMAT);
    read_events(file, [attrs_at, attrs_len], entry_size, metadata)?;

    let end_of_file = file.len() as u64;
    let data_end = data_at.saturating_add(data_len);
    metadata.header.data = Some(data_at..data_end);
    let cut_records = Error::Truncated { part: "the records", offset: end_of_file };
    if data_at > end_of_file {
        return Err(cut_records);
    }
    sections.records = data_at as usize..file.len();
    if data_len == 0 {
        sections.error = Some(Error::Unfinished { offset: end_of_file });
    } else if data_end > end_of_file {
        sections.error = Some(cut_records);
    } else {
        sections.records.end = data_end as usize;
        read_features(file, features, metadata, &mut sections);
    }
    Ok(sections)
}

fn section(file: &[u8], [offset, len]: [u64; 2]) -> Option<&[u8]> {
    let mut file = Cursor(file);
    file.bytes(offset)?;
    file.bytes(len)
}

fn read_events(
    file: &[u8],
    [start, len]: [u64; 2],
    entry_size: u64,
    metadata: &mut Metadata,
) -> Result<(), Error> {
    let entries = section(file, [start, len])
        .ok_or(Error::Truncated { part: "the list of events", offset: file.len() as u64 })?;
    if entry_size == 0 || entry_size > len {
        return Err(Corruption::Header("size of event").at(16));
    }
    // Lists of ids that overlap could otherwise take quadratic time.
    let mut room = file.len();
    for (index, entry) in (0..).zip(entries.chunks_exact(entry_size as usize)) {
        let added = metadata.add_event(entry, |mut rest| {
            let ids = section(file, rest.read()?)?;
            room = room.checked_sub(ids.len())?;
            Cursor(ids).words(ids.len() as u64 / 8)
        });
        let added = added.unwrap_or(Err(Corruption::Header("event")));
        added.map_err(|damage| damage.at(start + index * entry_size))?;
    }
    Ok(())
}

/// Reads every feature that is complete. Their table follows the records.
fn read_features(
    file: &[u8],
    numbers: impl Iterator<Item = u8>,
    metadata: &mut Metadata,
    sections: &mut Sections,
) {
    let cut = || Error::Truncated { part: "the feature sections", offset: file.len() as u64 };
    let mut table = Cursor(&file[sections.records.end..]);
    for number in numbers {
        let entry = table.read::<[u64; 2]>();
        // perf reserves this one, and its entry describes no section.
        if entry.is_some() && number == feature::CHECKPOINT {
            metadata.is_checkpoint = true;
            continue;
        }
        let Some(([start, _], body)) = entry.zip(entry.and_then(|it| section(file, it))) else {
            sections.error.get_or_insert_with(cut);
            continue;
        };
        sections.features.push((number, start as usize..start as usize + body.len()));
        if let Err(damage) = metadata.add_feature(number, body) {
            sections.error.get_or_insert(damage.at(start));
        }
    }
}
