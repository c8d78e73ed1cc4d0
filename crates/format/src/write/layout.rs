//! What surrounds the records, in a file and in a pipe.

use super::{EventEntry, Features, Put};
use crate::attr::Attr;
use crate::{feature, kind};

const MAGIC: u64 = u64::from_le_bytes(*b"PERFILE2");
const FILE_HEADER_SIZE: u64 = 104;
const PIPE_HEADER_SIZE: u64 = 16;
/// An offset and a size.
const SECTION_SIZE: u64 = 16;
const ATTR_ENTRY_SIZE: u64 = Attr::PORTABLE_SIZE as u64 + SECTION_SIZE;

/// Where the parts of a seekable file are: header, ids, attrs, records, features.
#[derive(Clone, Copy, Debug)]
pub struct FileLayout {
    attrs_offset: u64,
    /// Where the records start.
    pub data_offset: u64,
}

impl FileLayout {
    /// The layout, and all that comes before the records.
    pub fn start(events: &[EventEntry]) -> (Self, Vec<u8>) {
        let (mut ids, mut attrs) = (Vec::new(), Vec::new());
        for event in events {
            let section = [FILE_HEADER_SIZE + ids.len() as u64, size_of_val(event.ids) as u64];
            attrs.put_attr(event.attr).put(&section);
            ids.put(event.ids);
        }
        let attrs_offset = FILE_HEADER_SIZE + ids.len() as u64;
        let layout = Self { attrs_offset, data_offset: attrs_offset + attrs.len() as u64 };
        (layout, [layout.header(0, &Features::default()), ids, attrs].concat())
    }

    /// The header of a file that has `data_size` bytes of records and then [`Self::end`].
    pub fn header(self, data_size: u64, features: &Features) -> Vec<u8> {
        let mut bitmap = [0_u64; 4];
        for &number in features.0.keys() {
            bitmap[usize::from(number / 64)] |= 1 << (number % 64);
        }
        let mut header = Vec::new();
        header.put(&[MAGIC, FILE_HEADER_SIZE, ATTR_ENTRY_SIZE]);
        header.put(&[self.attrs_offset, self.data_offset - self.attrs_offset]);
        header.put(&[self.data_offset, data_size]).put(&[0_u64; 2]).put(&bitmap);
        header
    }

    /// What follows the records.
    pub fn end(self, data_size: u64, features: &Features) -> Vec<u8> {
        let mut bytes = Vec::new();
        let mut offset = self.data_offset + data_size + features.0.len() as u64 * SECTION_SIZE;
        for body in features.0.values() {
            bytes.put(&[offset, body.len() as u64]);
            offset += body.len() as u64;
        }
        bytes.extend(features.0.values().flatten());
        bytes
    }
}

/// In a pipe, all of an event's ids must fit in one record.
#[derive(Debug, thiserror::Error)]
#[error("an event is open {0} times (threads × CPUs), more than a pipe can describe")]
pub struct TooManyDescriptors(usize);

/// All that comes before the records in a pipe.
pub fn pipe_start(
    events: &[EventEntry],
    features: &Features,
) -> Result<Vec<u8>, TooManyDescriptors> {
    const UPDATE_NAME: u64 = 2;
    let mut bytes = Vec::new();
    bytes.put(&[MAGIC, PIPE_HEADER_SIZE]);
    for event in events {
        (bytes.put_record(kind::HEADER_ATTR, 0, Vec::new().put_attr(event.attr).put(event.ids)))
            .ok_or(TooManyDescriptors(event.ids.len()))?;
    }

    // A feature too long for a record is left out. Of those only the names matter, and they follow.
    let in_records =
        |(number, _): &(&u8, _)| ![feature::TRACING_DATA, feature::BUILD_ID].contains(number);
    for (&number, body) in
        features.0.iter().filter(in_records).chain([(&feature::LAST, &Vec::new())])
    {
        bytes.put_record(kind::HEADER_FEATURE, 0, Vec::new().put(&u64::from(number)).put(&**body));
    }
    for event in events {
        let id = event.ids.first().copied().unwrap_or_default();
        let mut body = Vec::new();
        body.put(&[UPDATE_NAME, id]).put_text(event.name.as_bytes());
        bytes.put_record(kind::EVENT_UPDATE, 0, &body);
    }

    if let Some(tracing_data) = features.0.get(&feature::TRACING_DATA) {
        let padded = tracing_data.len().next_multiple_of(8);
        bytes.put_record(kind::HEADER_TRACING_DATA, 0, &(padded as u32).to_ne_bytes());
        bytes.put(&**tracing_data).put(&[0_u8; 8][..padded - tracing_data.len()]);
    }
    Ok(bytes)
}
