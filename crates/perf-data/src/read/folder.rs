//! The folders of `perf record --threads`. The file `data` describes the recording, and each *part*,
//! `data.N`, has the records of one ring, with no rounds.
//!
//! Offsets count as if the parts followed that file.

use std::io::BufReader;
use std::mem;

use super::layout::Sections;
use super::queue::{Intake, Queue};
use super::source::Input;
use super::stream::RecordStream;
use crate::Error;
use crate::attr::Flags;

/// How many bytes of records are read from a part before another has its turn. A ring's records are
/// out of order only where one interrupted another, which is far less than this.
const TURN: usize = 256 << 10;

/// The records of each part, if the file that has these `sections` heads a folder.
pub(super) fn open_parts<'a>(
    file: &[u8],
    sections: &Sections,
    parts: &[&'a [u8]],
) -> Result<Vec<RecordStream<'a>>, Error> {
    if !sections.has_parts {
        return Ok(Vec::new());
    } else if parts.is_empty() {
        return Err(Error::NoParts);
    }
    let mut end = file.len() as u64;
    let open = |&part: &&'a [u8]| {
        end += part.len() as u64;
        let (input, offset) = (BufReader::new(Box::new(part) as _), end - part.len() as u64);
        RecordStream::new(Input::Stream { input, offset, buffer: Vec::new() })
    };
    Ok(parts.iter().map(open).collect())
}

/// Reads the parts in turns, so that they are put in time order without being held in memory.
pub(super) struct Turns<'a> {
    /// The parts that have records left, except for the one whose turn it is.
    resting: Vec<(RecordStream<'a>, Progress)>,
    /// That one's progress. The file `data` has none, since it is read in one go.
    current: Option<Progress>,
    turns_since_release: usize,
    /// The bytes that were read before this turn, and the offset at which it began.
    read_before: u64,
    start: u64,
}

/// The times that a part had reached at the end of its last two turns.
#[derive(Clone, Copy, Default)]
struct Progress {
    /// None of its further records is older than this.
    settled: u64,
    reached: u64,
}

impl<'a> Turns<'a> {
    pub fn new(parts: Vec<RecordStream<'a>>) -> Self {
        let resting = parts.into_iter().map(|part| (part, Progress::default())).collect();
        Self { resting, current: None, turns_since_release: 0, read_before: 0, start: 0 }
    }

    /// How many bytes of all files have been read.
    pub fn bytes_read(&self, records: &RecordStream<'_>) -> u64 {
        self.read_before + (records.source.offset() - self.start)
    }

    pub fn is_in_part(&self) -> bool {
        self.current.is_some()
    }

    /// Replaces `records` with another part's if its turn is over.
    pub fn rotate(&mut self, records: &mut RecordStream<'a>, queue: &mut Queue) {
        let Some(Progress { reached, .. }) = self.current else { return };
        if queue.intake.bytes < TURN {
            return;
        }
        let progress = Progress { settled: reached, reached: reached.max(queue.intake.last_time) };
        let previous = self.switch(records, queue, Some(progress));
        self.resting.extend(previous.map(|previous| (previous, progress)));
    }

    /// Replaces `records`, which have ended, with another part's. False if there is none.
    pub fn go_on(&mut self, records: &mut RecordStream<'a>, queue: &mut Queue) -> bool {
        self.switch(records, queue, None).is_some()
    }

    /// Starts a turn of the part that is furthest behind. If that is not the present one, whose
    /// progress is `own`, it returns the records that it has replaced.
    fn switch(
        &mut self,
        records: &mut RecordStream<'a>,
        queue: &mut Queue,
        own: Option<Progress>,
    ) -> Option<RecordStream<'a>> {
        let others = self.resting.iter().enumerate().map(|(at, (_, it))| (Some(at), *it));
        let all = own.map(|own| (None, own)).into_iter().chain(others);
        let (position, progress) = all.min_by_key(|(_, progress)| progress.settled)?;
        (self.current, queue.intake) = (Some(progress), Intake::default());

        // Releasing sorts all that waits, so it is done once for as many turns as there are parts.
        self.turns_since_release += 1;
        // perf stores an overwritten ring newest first.
        let is_backward = || queue.metadata.events.any_has(Flags::WRITE_BACKWARD);
        if self.turns_since_release > self.resting.len() && !is_backward() {
            self.turns_since_release = 0;
            queue.release_until(progress.settled);
        }
        let (next, _) = self.resting.swap_remove(position?);
        (self.read_before, self.start) = (self.bytes_read(records), next.source.offset());
        Some(mem::replace(records, next))
    }
}
