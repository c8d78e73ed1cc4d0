//! Reads every record of a recording in stored order, in order to complete or rewrite it.

use super::folder;
use super::layout::{self, Sections};
use super::source::{Input, Step};
use super::stream::RecordStream;
use crate::write::{EventEntry, Features, FileLayout};
use crate::{Error, Metadata, PIPE_HEADER_SIZE, Record, feature};

/// A whole recording in either form.
pub struct RawRecording<'a> {
    file: &'a [u8],
    parts: Vec<&'a [u8]>,
    sections: Sections,
    /// Its description. That of a pipe is complete only after [`Self::for_each`].
    pub metadata: Metadata,
}

impl<'a> RawRecording<'a> {
    /// Opens a recording whose header and features are whole.
    pub fn open(file: &'a [u8]) -> Result<Self, Error> {
        Self::open_folder(file, &[])
    }

    /// The same, with the `parts` of [`crate::Reader::from_folder`].
    pub fn open_folder(file: &'a [u8], parts: &[&'a [u8]]) -> Result<Self, Error> {
        let mut metadata = Metadata::default();
        let mut sections = layout::read_sections(file, &mut metadata)?;
        let parts = parts.to_vec();
        sections.error.take().map_or(Ok(Self { file, parts, sections, metadata }), Err)
    }

    /// Whether the recording is in pipe form.
    pub fn is_pipe(&self) -> bool {
        self.sections.is_pipe
    }

    /// Prepares a copy of the recording as one file with its records unpacked. Returns the bytes
    /// that precede the records and, for the file form, the layout and features that finish it.
    pub fn frame(&self) -> (Vec<u8>, Option<(FileLayout, Features)>) {
        if self.is_pipe() {
            return (self.file[..PIPE_HEADER_SIZE].to_vec(), None);
        }
        let mut features = Features::default();
        let is_kept = |number| !matches!(number, feature::COMPRESSED | feature::DIR_FORMAT);
        for (number, range) in self.sections.features.iter().filter(|it| is_kept(it.0)) {
            features.add(*number, &self.file[range.clone()]);
        }
        let (events, ids) = (&self.metadata.events, self.metadata.events.ids());
        let entries = events.iter().zip(&ids);
        let entries = entries.map(|(event, ids)| EventEntry { attr: &event.attr, name: "", ids });
        let (layout, start) =
            FileLayout::start_with(&Vec::from_iter(entries), &Features::default());
        (start, Some((layout, features)))
    }

    /// Passes on each record, unpacked, with the offset at which it or its container is stored.
    /// A tracing data record has the data as its body. The data of a hardware trace is left out.
    pub fn for_each<E: From<Error>>(
        &mut self,
        mut each: impl FnMut(&Metadata, Record<'_>, u64) -> Result<(), E>,
    ) -> Result<(), E> {
        let is_pipe = self.is_pipe();
        let source = Input::Slice { file: self.file, rest: self.sections.records.clone(), is_pipe };
        let mut records = RecordStream::new(source);
        let mut parts = folder::open_parts(self.file, &self.sections, &self.parts)?.into_iter();
        loop {
            let offset = records.offset();
            let record = match records.next()? {
                Step::Record(record) => record,
                Step::Compressed(_) | Step::EndOfCompressed => continue,
                Step::End { .. } => {
                    let Some(next) = parts.next() else { return Ok(()) };
                    records = next;
                    continue;
                }
            };
            if is_pipe && !record.is_from_kernel() {
                self.metadata.add_record(record).map_err(|damage| damage.at(offset))?;
            }
            each(&self.metadata, record, offset)?;
        }
    }
}
