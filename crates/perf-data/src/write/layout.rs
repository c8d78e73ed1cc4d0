//! What surrounds the records, in a file and in a pipe.

use std::collections::BTreeMap;

use super::{EventEntry, Features, MOST_PIPE_IDS, Put};
use crate::attr::Attr;
use crate::cursor::Cursor;
use crate::record::HEADER_SIZE;
use crate::{FILE_HEADER_SIZE, MAGIC, PIPE_HEADER_SIZE, attachment, feature, kind};

/// An offset and a size.
const SECTION_SIZE: u64 = 16;
const ATTR_ENTRY_SIZE: u64 = Attr::PORTABLE_SIZE as u64 + SECTION_SIZE;
/// perf 7.2 warns of a shorter record of the type that covers a checkpoint.
const SHORTEST_SKIPPED_RECORD: usize = 80;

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

/// What makes a file whole while its records go on.
pub struct Checkpoint {
    /// The table of features, which is to be appended.
    pub table: Vec<u8>,
    /// The file's header once it is.
    pub header: Vec<u8>,
    /// What turns the table into a record that readers skip, so that more records can follow it.
    /// perf 7.2 then refuses the table, so this is written only just before the next header.
    pub cover: Patch,
}

/// A record's header, to be written over bytes that are already in a file.
#[derive(Clone, Copy, Debug)]
pub struct Patch {
    /// Where it goes.
    pub offset: u64,
    /// The header.
    pub bytes: [u8; HEADER_SIZE],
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

    /// A checkpoint to follow `data_size` bytes of records.
    pub fn checkpoint(&self, data_size: u64) -> Checkpoint {
        // The first entry is that of a feature which nobody reads, and leaves room for the cover.
        let mut table = vec![0; SECTION_SIZE as usize];
        for (offset, body) in self.early.values() {
            table.put(&[*offset, body.len() as u64]);
        }
        table.resize(table.len().max(SHORTEST_SKIPPED_RECORD), 0);
        let misc_and_size = [0, table.len() as u16];
        let header = [kind::HEADER_EVENT_TYPE, zerocopy::transmute!(misc_and_size)];
        let cover =
            Patch { offset: self.data_offset + data_size, bytes: zerocopy::transmute!(header) };
        let header =
            self.header_listing(data_size, self.early.keys().chain([&feature::CHECKPOINT]));
        Checkpoint { table, header, cover }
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

/// All that comes before the records in a pipe. If an event has more ids than a pipe can list, the
/// records have to pass through [`super::PipeIds`].
pub fn pipe_start(events: &[EventEntry], features: &Features) -> Vec<u8> {
    let mut bytes = Vec::new();
    bytes.put(&[MAGIC, PIPE_HEADER_SIZE as u64]);
    for event in events {
        let listed = event.ids.get(..MOST_PIPE_IDS).unwrap_or(event.ids);
        bytes.put_record(kind::HEADER_ATTR, 0, Vec::new().put_attr(event.attr).put(listed));
    }

    // A feature that is too long for a record is left out. Only the events' names matter among
    // those, and they are sent separately below.
    for (&number, body) in features.0.iter().chain([(&feature::LAST, &last_feature(features))]) {
        if !matches!(number, feature::TRACING_DATA | feature::BUILD_ID) {
            let body = [&u64::from(number).to_ne_bytes()[..], body].concat();
            bytes.put_record(kind::HEADER_FEATURE, 0, &body);
        }
    }
    for event in events {
        let id = event.ids.first().copied().unwrap_or_default();
        let mut body = Vec::new();
        body.put(&[attachment::UPDATE_NAME, id]).put_text(event.stored_name());
        bytes.put_record(kind::EVENT_UPDATE, 0, &body);
    }

    if let Some(tracing_data) = features.0.get(&feature::TRACING_DATA) {
        let padded = tracing_data.len().next_multiple_of(8);
        bytes.put_record(kind::HEADER_TRACING_DATA, 0, &(padded as u32).to_ne_bytes());
        bytes.put(&**tracing_data).put(&[0_u8; 8][..padded - tracing_data.len()]);
    }
    bytes
}

/// The body of [`feature::LAST`]. perf 7.2 reads it as each online CPU's scheduler domains, and
/// complains if it is empty. So it lists the CPUs, with no domains.
fn last_feature(features: &Features) -> Vec<u8> {
    let cpus = features.0.get(&feature::NRCPUS).and_then(|body| Cursor(body).read());
    let [_available, online]: [u32; 2] = cpus.unwrap_or_default();
    let (mut body, version_and_depth) = (Vec::new(), [0_u32; 2]);
    body.put(&version_and_depth);
    (0..online).for_each(|cpu| _ = body.put(&[cpu, 0]));
    body
}
