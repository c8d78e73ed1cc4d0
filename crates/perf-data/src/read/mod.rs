//! Reads a recording, in file or pipe form, as batches of records in time order.

mod attachments;
mod batch;
mod deferred;
mod folder;
mod header;
mod layout;
mod metadata;
mod queue;
mod raw;
mod source;
mod stream;
mod unpack;

use std::io::{BufReader, Read};
use std::mem;

pub use self::attachments::Attachments;
pub use self::batch::{Batch, Entry};
use self::deferred::DeferredChains;
use self::folder::Turns;
pub use self::header::{Capabilities, ClockReference, Header};
pub use self::metadata::{Group, KERNEL_PATH, Metadata};
use self::queue::Queue;
pub use self::raw::RawRecording;
use self::source::{Input, Step};
use self::stream::RecordStream;
pub use self::unpack::Unpacker;
use crate::attr::Flags;
use crate::error::Error;
use crate::record::HEADER_SIZE;
use crate::{PIPE_HEADER_SIZE, kind};

const STREAM_BUFFER: usize = 256 << 10;

/// Something that the user should know about a recording that is otherwise sound.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[expect(missing_docs, reason = "each message documents its variant")]
pub enum Warning {
    #[error("ignored the text that follows the last record, at offset {0:#x}")]
    StrayText(u64),
    #[error("{0} records were stored too late to be put in time order")]
    OutOfOrder(u64),
    #[error("skipped {0} records of unknown types")]
    UnknownRecords(u64),
    #[error("the recording holds a hardware trace (AUX data), which is not decoded")]
    AuxTrace,
    #[error("skipped {0} records of types, maps or summaries that need a newer probeline")]
    NewerAttachments(u64),
    #[error(
        "the recorder was killed or is still running: this is all up to its last flush, without its last losses, saved maps and newest names"
    )]
    Checkpoint,
}

/// A recording being read.
///
/// ```
/// # fn count(file: &[u8]) -> Result<usize, probeline_perf_data::Error> {
/// use probeline_perf_data::{Reader, kind};
///
/// let mut reader = Reader::from_slice(file)?;
/// let mut samples = 0;
/// while let Some(batch) = reader.next_batch()? {
///     samples += batch.entries().filter(|entry| entry.record.kind == kind::SAMPLE).count();
/// }
/// # Ok(samples) }
/// ```
pub struct Reader<'a> {
    records: RecordStream<'a>,
    /// What records are borrowed from. A stream has nothing.
    file: &'a [u8],
    is_pipe: bool,
    /// Present for a folder.
    turns: Option<Turns<'a>>,
    queue: Queue,
    deferred: DeferredChains,
    stray_text_at: Option<u64>,
    batch_lent: bool,
    ended: bool,
}

impl<'a> Reader<'a> {
    /// Opens a whole recording in either form. Records are borrowed from it unless compressed.
    pub fn from_slice(file: &'a [u8]) -> Result<Self, Error> {
        Self::from_folder(file, &[])
    }

    /// The same, for a file that may head a folder of `perf record --threads`. The `parts` are the
    /// contents of the other files. Offsets count as if they followed it.
    pub fn from_folder(file: &'a [u8], parts: &[&'a [u8]]) -> Result<Self, Error> {
        let mut queue = Queue::default();
        let sections = layout::read_sections(file, &mut queue.metadata)?;
        let parts = folder::open_parts(file, &sections, parts)?;
        let turns = sections.has_parts.then(|| Turns::new(parts));
        let layout::Sections { is_pipe, records: rest, error, .. } = sections;
        queue.error = error;
        let metadata = &mut queue.metadata;
        metadata.attachments.read_names_ahead(&file[rest.clone()], metadata.is_checkpoint);
        Ok(Self::start(Input::Slice { file, rest, is_pipe }, turns, queue))
    }

    /// Opens a recording in pipe form, and waits for the description of its events.
    pub fn from_stream(input: impl Read + 'a) -> Result<Self, Error> {
        let mut input = BufReader::with_capacity(STREAM_BUFFER, Box::new(input) as Box<dyn Read>);
        let (offset, mut buffer) = (PIPE_HEADER_SIZE as u64, Vec::new());
        source::append(&mut input, offset, &mut buffer)
            .map_err(|source| Error::Io { source, offset: 0 })?;
        if !layout::is_pipe(&buffer)? {
            return Err(Error::NotAStream);
        }
        Ok(Self::start(Input::Stream { input, offset, buffer }, None, Queue::default()))
    }

    /// Reads the records that come before the first sample, since they describe the events.
    fn start(source: Input<'a>, turns: Option<Turns<'a>>, queue: Queue) -> Self {
        use kind::{COMPRESSED, FINISHED_INIT, FINISHED_ROUND, SAMPLE};
        let mut reader = Self {
            file: source.file().unwrap_or_default(),
            is_pipe: !matches!(source, Input::Slice { is_pipe: false, .. }),
            records: RecordStream::new(source),
            turns,
            queue,
            deferred: DeferredChains::default(),
            stray_text_at: None,
            batch_lent: false,
            ended: false,
        };
        while let Some(kind) = reader.advance() {
            if matches!(kind, SAMPLE | FINISHED_ROUND | FINISHED_INIT | COMPRESSED)
                || reader.queue.is_full()
            {
                break;
            }
        }
        reader
    }

    /// Stops sorting, which is quicker and takes less memory when order does not matter.
    pub fn unordered(mut self) -> Self {
        self.queue.flush();
        self.queue.keep_stored_order = true;
        self
    }

    /// Stops sorting, and hands out `FINISHED_ROUND` records too, as entries of the first event.
    pub fn with_rounds(self) -> Self {
        let mut reader = self.unordered();
        reader.queue.show_rounds();
        reader
    }

    /// How many records of each type have been read, the recorder's own included.
    pub fn counts(&self) -> impl Iterator<Item = (u32, u64)> {
        (0..).zip(self.queue.counts.0).filter(|&(_, count)| count > 0)
    }

    /// The recording's description, as far as it has been read.
    pub fn metadata(&self) -> &Metadata {
        &self.queue.metadata
    }

    /// Whether the recording is in pipe form.
    pub fn is_pipe(&self) -> bool {
        self.is_pipe
    }

    /// How far into the recording it has read.
    pub fn offset(&self) -> u64 {
        match &self.turns {
            Some(turns) => turns.bytes_read(&self.records),
            None => self.records.source.offset(),
        }
    }

    /// Whether the file's recorder never completed its header, so that it has no features.
    pub fn is_unfinished(&self) -> bool {
        matches!(self.queue.error, Some(Error::Unfinished { .. }))
    }

    /// Supplies the tracepoint formats that an unfinished file lacks.
    pub fn supply_tracing_data(&mut self, data: Vec<u8>) {
        self.queue.metadata.tracing_data = Some(data);
        self.queue.metadata.revision += 1;
    }

    /// Returns the first error so far, for callers that will not read to the end.
    pub fn take_fault(&mut self) -> Option<Error> {
        self.queue.error.take()
    }

    /// The next of the kernel's records, or `None` at the end.
    ///
    /// An error comes last, after every record that could be read in spite of it.
    pub fn next_batch(&mut self) -> Result<Option<Batch<'_>>, Error> {
        if mem::take(&mut self.batch_lent) {
            self.queue.discard_batch();
        }
        while !self.ended && !self.queue.has_full_batch() {
            // Records that are ready are not held back to wait for a recorder.
            if self.is_pipe && self.queue.has_ready() && self.records.may_block() {
                break;
            }
            self.advance();
        }
        if !self.queue.has_ready() && !self.deferred.has_waiting() {
            return self.take_fault().map_or(Ok(None), Err);
        }
        self.batch_lent = true;
        let batch = self.queue.batch(self.file);
        let has_deferred = batch.metadata.events.any_has(Flags::DEFER_CALLCHAIN);
        Ok(Some(if has_deferred { self.deferred.join(batch, self.ended) } else { batch }))
    }

    /// Waits for a stream's next batch. Returns true if a round ends first and releases nothing.
    pub fn is_idle(&mut self) -> bool {
        if mem::take(&mut self.batch_lent) {
            self.queue.discard_batch();
        }
        while !self.ended && !self.queue.has_ready() && self.file.is_empty() {
            if self.advance() == Some(kind::FINISHED_ROUND) && !self.queue.has_ready() {
                return true;
            }
        }
        false
    }

    /// What was odd about the records read so far.
    pub fn warnings(&self) -> impl Iterator<Item = Warning> + use<> {
        // Overwrite rings are dumped long after they were written.
        let backward = self.queue.metadata.events.any_has(Flags::WRITE_BACKWARD);
        let (late, unknown) = (self.queue.late(), self.queue.unknown);
        let newer = self.queue.metadata.attachments.unknown;
        let warnings = [
            self.stray_text_at.map(Warning::StrayText),
            (late > 0 && !backward).then_some(Warning::OutOfOrder(late)),
            (unknown > 0).then_some(Warning::UnknownRecords(unknown)),
            self.queue.has_aux_trace.then_some(Warning::AuxTrace),
            self.queue.metadata.is_checkpoint.then_some(Warning::Checkpoint),
            (newer > 0).then_some(Warning::NewerAttachments(newer)),
        ];
        warnings.into_iter().flatten()
    }

    /// Queues one stored record and returns its type, or `None` at the end of a file. Of a compressed
    /// record, it queues as much as there is room for.
    #[inline]
    fn advance(&mut self) -> Option<u32> {
        if let Some(turns) = &mut self.turns {
            turns.rotate(&mut self.records, &mut self.queue);
        }
        loop {
            let (offset, is_unpacking) = (self.records.offset(), self.records.is_unpacking());
            let is_in_file = !is_unpacking && self.records.source.file().is_some();
            match self.records.next() {
                Ok(Step::Record(record)) => {
                    let kind = record.kind;
                    let body_at = is_in_file.then_some(offset as usize + HEADER_SIZE);
                    self.queue.push(record, offset, body_at);
                    if self.queue.must_stop {
                        return self.end(None, offset);
                    } else if !is_unpacking {
                        return Some(kind);
                    } else if self.queue.is_full() {
                        return Some(kind::COMPRESSED);
                    }
                }
                Ok(Step::Compressed(kind)) => self.queue.counts.add(kind),
                Ok(Step::EndOfCompressed) => return Some(kind::COMPRESSED),
                Ok(Step::End { has_stray_text }) => {
                    self.stray_text_at = self.stray_text_at.or(has_stray_text.then_some(offset));
                    let is_cut = self.queue.metadata.attachments.has_partial();
                    let error = Error::Truncated { part: "a saved map or type", offset };
                    return self.end(is_cut.then_some(error), offset);
                }
                Err(error) => return self.end(Some(error), offset),
            }
        }
    }

    /// Ends the reading, unless a folder has more to read.
    fn end(&mut self, error: Option<Error>, offset: u64) -> Option<u32> {
        if let Some(Error::Unfinished { offset: end }) = &mut self.queue.error
            && !self.turns.as_ref().is_some_and(Turns::is_in_part)
        {
            *end = offset;
        }
        if let Some(error) = error {
            self.queue.note_error(error);
        }
        if let Some(turns) = &mut self.turns
            && !self.queue.must_stop
            && turns.go_on(&mut self.records, &mut self.queue)
        {
            return None;
        }
        self.queue.flush();
        self.ended = true;
        None
    }
}
