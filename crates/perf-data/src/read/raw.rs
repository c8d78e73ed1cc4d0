//! Reads every record of a recording in stored order, in order to complete or rewrite it.

use std::ops::Range;

use super::layout::{self, PIPE_HEADER_SIZE};
use super::source::Input;
use super::stream::{RecordStream, Step};
use crate::write::{EventEntry, Features, FileLayout};
use crate::{Error, Metadata, Record, feature};

/// A whole recording in either form.
pub struct RawRecording<'a> {
    file: &'a [u8],
    records: Range<usize>,
    /// Where each feature section is, unless this is a pipe.
    features: Option<Vec<(u8, Range<usize>)>>,
    /// Its description. That of a pipe is complete only after [`Self::for_each`].
    pub metadata: Metadata,
}

impl<'a> RawRecording<'a> {
    /// Opens a recording whose header and features are whole.
    pub fn open(file: &'a [u8]) -> Result<Self, Error> {
        let (recording, fault) = Self::new(file)?;
        fault.map_or(Ok(recording), Err)
    }

    /// Opens a file that is being written: its records reach to its end, whatever its header says.
    pub fn unfinished(file: &'a [u8]) -> Result<Self, Error> {
        let (recording, _) = Self::new(file)?;
        Ok(Self { records: recording.records.start..file.len(), ..recording })
    }

    fn new(file: &'a [u8]) -> Result<(Self, Option<Error>), Error> {
        let mut metadata = Metadata::default();
        let (records, features, fault) = if layout::is_pipe(file)? {
            (PIPE_HEADER_SIZE..file.len(), None, None)
        } else {
            let data = layout::read_sections(file, &mut metadata)?;
            (data.range, Some(data.features), data.fault)
        };
        Ok((Self { file, records, features, metadata }, fault))
    }

    /// Whether the recording is in pipe form.
    pub fn is_pipe(&self) -> bool {
        self.features.is_none()
    }

    /// Prepares a copy of the recording with its records unpacked. Returns the bytes that precede
    /// the records and, for the file form, the layout and features that finish the file.
    pub fn frame(&self) -> (Vec<u8>, Option<(FileLayout, Features)>) {
        let Some(sections) = &self.features else {
            return (self.file[..PIPE_HEADER_SIZE].to_vec(), None);
        };
        let mut features = Features::default();
        for (number, place) in sections.iter().filter(|(it, _)| *it != feature::COMPRESSED) {
            features.add(*number, &self.file[place.clone()]);
        }
        let (events, ids) = (&self.metadata.events, self.metadata.events.ids());
        let entries = events.iter().zip(&ids);
        let entries = entries.map(|(event, ids)| EventEntry { attr: &event.attr, name: "", ids });
        let (layout, start) = FileLayout::start(&entries.collect::<Vec<_>>());
        (start, Some((layout, features)))
    }

    /// Passes on each record, unpacked, with the offset at which it or its container is stored.
    /// Tracing data stands in for its record's body, and a hardware trace is left out.
    pub fn for_each<E: From<Error>>(
        &mut self,
        mut each: impl FnMut(&Metadata, Record<'_>, u64) -> Result<(), E>,
    ) -> Result<(), E> {
        let is_pipe = self.is_pipe();
        let source = Input::Slice { file: self.file, rest: self.records.clone(), is_pipe };
        let mut records = RecordStream::new(source);
        loop {
            let offset = records.offset();
            let record = match records.next()? {
                Step::Record(record) => record,
                Step::Compressed(_) | Step::EndOfCompressed => continue,
                Step::End { .. } => return Ok(()),
            };
            if is_pipe && !record.is_from_kernel() {
                self.metadata.add_record(record).map_err(|damage| damage.at(offset))?;
            }
            each(&self.metadata, record, offset)?;
        }
    }
}
