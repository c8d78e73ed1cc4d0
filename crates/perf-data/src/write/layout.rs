//! What surrounds the records, in a file and in a pipe.

use std::collections::BTreeMap;

use super::{EventEntry, Features, Put};
use crate::attr::Attr;
use crate::{FILE_HEADER_SIZE, MAGIC, PIPE_HEADER_SIZE, attachment, feature, kind};

/// An offset and a size.
const SECTION_SIZE: u64 = 16;
const ATTR_ENTRY_SIZE: u64 = Attr::PORTABLE_SIZE as u64 + SECTION_SIZE;

/// Where the parts of a seekable file are: header, ids, attrs, early features, records, and then
/// the table of features with the rest of them.
#[derive(Clone, Debug)]
pub struct FileLayout {
    attrs: [u64; 2],
    /// The features that lie before the records, with their offsets.
    early: BTreeMap<u8, (u64, Vec<u8>)>,
    /// Where the records start.
    pub data_offset: u64,
}

impl FileLayout {
    /// Returns the layout, and the bytes that precede the records. Those include the `features`
    /// that are already known, which [`Self::checkpoint`] will list.
    pub fn start_with(events: &[EventEntry], features: &Features) -> (Self, Vec<u8>) {
        let (mut bytes, mut attrs) = (vec![0; FILE_HEADER_SIZE as usize], Vec::new());
        for event in events {
            attrs.put_attr(event.attr).put(&[bytes.len() as u64, size_of_val(event.ids) as u64]);
            bytes.put(event.ids);
        }
        let attrs_section = [bytes.len() as u64, attrs.len() as u64];
        bytes.extend(attrs);
        let mut early = BTreeMap::new();
        for (&number, body) in &features.0 {
            early.insert(number, (bytes.len() as u64, body.clone()));
            bytes.put(&**body);
        }
        bytes.resize(bytes.len().next_multiple_of(8), 0);
        let layout = Self { attrs: attrs_section, early, data_offset: bytes.len() as u64 };
        let header = layout.header(0, &Features::default());
        bytes[..header.len()].copy_from_slice(&header);
        (layout, bytes)
    }

    /// The header of a file that has `data_size` bytes of records and then [`Self::end`].
    pub fn header(&self, data_size: u64, features: &Features) -> Vec<u8> {
        self.header_listing(data_size, features.0.keys())
    }

    fn header_listing<'a>(
        &self,
        data_size: u64,
        features: impl Iterator<Item = &'a u8>,
    ) -> Vec<u8> {
        let mut bitmap = [0_u64; 4];
        for &number in features {
            bitmap[usize::from(number / 64)] |= 1 << (number % 64);
        }
        let mut header = Vec::new();
        header.put(&[MAGIC, FILE_HEADER_SIZE, ATTR_ENTRY_SIZE]).put(&self.attrs);
        header.put(&[self.data_offset, data_size]).put(&[0_u64; 2]).put(&bitmap);
        header
    }

    /// A table of features to follow `data_size` bytes of records, and the header for it.
    ///
    /// The table is also a valid record that readers skip, so more records can follow it. The
    /// record's header is stored in the entry of a feature that nobody reads.
    pub fn checkpoint(&self, data_size: u64) -> (Vec<u8>, Vec<u8>) {
        let (mut entries, mut table) = (vec![0; 8], Vec::new());
        for (offset, body) in self.early.values() {
            entries.put(&[*offset, body.len() as u64]);
        }
        table.put_record(kind::HEADER_EVENT_TYPE, 0, &entries);
        (table, self.header_listing(data_size, self.early.keys().chain([&feature::CHECKPOINT])))
    }

    /// What follows the records of a finished file.
    pub fn end(&self, data_size: u64, features: &Features) -> Vec<u8> {
        let (mut table, mut bodies) = (Vec::new(), Vec::new());
        let start = self.data_offset + data_size + features.0.len() as u64 * SECTION_SIZE;
        for (number, body) in &features.0 {
            let mut offset = start + bodies.len() as u64;
            match self.early.get(number) {
                Some((early_offset, early)) if early == body => offset = *early_offset,
                _ => bodies.extend(body),
            }
            table.put(&[offset, body.len() as u64]);
        }
        [table, bodies].concat()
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
    let mut bytes = Vec::new();
    bytes.put(&[MAGIC, PIPE_HEADER_SIZE as u64]);
    for event in events {
        (bytes.put_record(kind::HEADER_ATTR, 0, Vec::new().put_attr(event.attr).put(event.ids)))
            .ok_or(TooManyDescriptors(event.ids.len()))?;
    }

    // A feature that is too long for a record is left out. Only the events' names matter among
    // those, and they are sent separately below.
    for (&number, body) in features.0.iter().chain([(&feature::LAST, &Vec::new())]) {
        if !matches!(number, feature::TRACING_DATA | feature::BUILD_ID) {
            let body = [&u64::from(number).to_ne_bytes()[..], body].concat();
            bytes.put_record(kind::HEADER_FEATURE, 0, &body);
        }
    }
    for event in events {
        let id = event.ids.first().copied().unwrap_or_default();
        let mut body = Vec::new();
        body.put(&[attachment::UPDATE_NAME, id]).put_text(event.name.as_bytes());
        bytes.put_record(kind::EVENT_UPDATE, 0, &body);
    }

    if let Some(tracing_data) = features.0.get(&feature::TRACING_DATA) {
        let padded = tracing_data.len().next_multiple_of(8);
        bytes.put_record(kind::HEADER_TRACING_DATA, 0, &(padded as u32).to_ne_bytes());
        bytes.put(&**tracing_data).put(&[0_u8; 8][..padded - tracing_data.len()]);
    }
    Ok(bytes)
}
