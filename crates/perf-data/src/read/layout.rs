//! The start of a recording, and the sections of one in file form.

use std::ops::Range;

use super::metadata::Metadata;
use crate::cursor::Cursor;
use crate::error::{Corruption, Error};
use crate::{FILE_HEADER_SIZE, feature};

/// The magic and the header's size: all the header that a pipe has.
pub(super) const PIPE_HEADER_SIZE: usize = 16;
const FEATURELESS_HEADER_SIZE: u64 = 72;
const MAGIC: u64 = 0x3245_4c49_4652_4550;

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

/// Where a file's records are.
pub(super) struct DataSection {
    /// Within the file.
    pub range: Range<usize>,
    /// Where each feature section is.
    pub features: Vec<(u8, Range<usize>)>,
    /// An error that leaves the records readable.
    pub fault: Option<Error>,
}

/// Reads the events and features of a recording in file form.
pub(super) fn read_sections(file: &[u8], metadata: &mut Metadata) -> Result<DataSection, Error> {
    let cut_header = || Error::Truncated { part: "the header", offset: file.len() as u64 };
    let mut header = Cursor(file);
    let [_magic, size, entry_size, attrs_at, attrs_len, data_at, data_len, _, _]: [u64; 9] =
        header.read().ok_or_else(cut_header)?;
    let features: [u8; 32] = header.read_if(size == FILE_HEADER_SIZE).ok_or_else(cut_header)?;
    let features = (0..=u8::MAX).filter(|n| features[usize::from(n / 8)] >> (n % 8) & 1 == 1);
    if features.clone().any(|number| number == feature::DIR_FORMAT) {
        return Err(Error::Directory);
    }
    read_events(file, [attrs_at, attrs_len], entry_size, metadata)?;

    let end_of_file = file.len() as u64;
    let data_end = data_at.saturating_add(data_len);
    metadata.header.data = Some(data_at..data_end);
    let cut_records = Error::Truncated { part: "the records", offset: end_of_file };
    let mut places = Vec::new();
    let (end, fault) = if data_at > end_of_file {
        return Err(cut_records);
    } else if data_len == 0 {
        (end_of_file, Some(Error::Unfinished { offset: end_of_file }))
    } else if data_end > end_of_file {
        (end_of_file, Some(cut_records))
    } else {
        (data_end, read_features(file, data_end, features, metadata, &mut places))
    };
    Ok(DataSection { range: data_at as usize..end as usize, features: places, fault })
}

fn section(file: &[u8], [offset, len]: [u64; 2]) -> Option<&[u8]> {
    let mut file = Cursor(file);
    file.bytes(offset)?;
    file.bytes(len)
}

fn read_events(
    file: &[u8],
    place: [u64; 2],
    entry_size: u64,
    metadata: &mut Metadata,
) -> Result<(), Error> {
    let entries = section(file, place)
        .ok_or(Error::Truncated { part: "the list of events", offset: file.len() as u64 })?;
    if entry_size == 0 || entry_size > place[1] {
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
        added.map_err(|damage| damage.at(place[0] + index * entry_size))?;
    }
    Ok(())
}

/// Reads every feature that is complete, and returns the first error.
fn read_features(
    file: &[u8],
    table_at: u64,
    numbers: impl Iterator<Item = u8>,
    metadata: &mut Metadata,
    places: &mut Vec<(u8, Range<usize>)>,
) -> Option<Error> {
    let cut = || Error::Truncated { part: "the feature sections", offset: file.len() as u64 };
    let mut table = Cursor(&file[table_at as usize..]);
    let mut fault = None;
    for number in numbers {
        let Some(place) = table.read::<[u64; 2]>() else { return fault.or(Some(cut())) };
        // perf reserves this one, and its entry describes no section.
        if number == feature::CHECKPOINT {
            metadata.is_checkpoint = true;
            continue;
        }
        let read = section(file, place).ok_or_else(cut).and_then(|body| {
            places.push((number, place[0] as usize..place[0] as usize + body.len()));
            metadata.add_feature(number, body).map_err(|damage| damage.at(place[0]))
        });
        fault = fault.or(read.err());
    }
    fault
}
