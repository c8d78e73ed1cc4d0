//! Accepts records in stored order, and holds them until they can be handed out in time order.

use std::mem;

use super::batch::{Batch, QueuedRecord};
use super::metadata::Metadata;
use crate::error::{Corruption, Error};
use crate::limit::Limit;
use crate::order::Sorter;
use crate::record::Record;
use crate::{kind, limit};

/// The memory that a waiting record uses in addition to its bytes.
const QUEUED_SIZE: usize = size_of::<(u64, QueuedRecord)>();
/// How many records that need no sorting make a batch.
const FULL_BATCH: usize = 16 << 10;
/// The most records that may be ready at once. A real recording has fewer before its first sample,
/// so its description is read in one go.
const MOST_READY: usize = 2 << 20;

/// How many records of each type have been read.
pub(super) struct RecordCounts(pub [u64; 256]);

impl Default for RecordCounts {
    fn default() -> Self {
        Self([0; _])
    }
}

impl RecordCounts {
    #[inline]
    pub fn add(&mut self, kind: u32) {
        self.0[usize::from(kind as u8)] += 1;
    }
}

/// What has been queued since this was last reset.
#[derive(Default)]
pub(super) struct Intake {
    /// The size of the records that were copied.
    pub bytes: usize,
    pub last_time: u64,
}

#[derive(Default)]
pub(super) struct Queue {
    pub intake: Intake,
    pub counts: RecordCounts,
    pub metadata: Metadata,
    /// The first error that was found.
    pub error: Option<Error>,
    /// Whether the recording is past a [`Limit`], which ends the reading.
    pub must_stop: bool,
    damaged: u64,
    /// Records of types newer than this reader.
    pub unknown: u64,
    pub has_aux_trace: bool,
    pub keep_stored_order: bool,
    shows_rounds: bool,
    sorter: Sorter<QueuedRecord>,
    ready: Vec<QueuedRecord>,
    /// Whether the sorter has released records since the last batch.
    released: bool,
    /// The bodies of the records that cannot be borrowed from a file.
    copies: Vec<u8>,
    /// The buffer that the copies which still wait are moved to after a batch.
    spare: Vec<u8>,
    is_out_of_room: bool,
}

impl Queue {
    /// Queues a record. `body_at` is the offset of its body in the file; without one, the body is
    /// copied.
    #[inline]
    pub fn push(&mut self, record: Record<'_>, offset: u64, body_at: Option<usize>) {
        self.counts.add(record.kind);
        let result = match record.kind {
            kind::MMAP..=kind::CALLCHAIN_DEFERRED | kind::BPF_METADATA => {
                self.enqueue(record, offset, body_at)
            }
            kind::FINISHED_ROUND => {
                self.sorter.end_round(&mut self.ready);
                self.hand_out_round(offset);
                self.released = !self.ready.is_empty();
                Ok(())
            }
            kind::HEADER_TRACING_DATA => {
                self.metadata.add_feature(crate::feature::TRACING_DATA, record.body)
            }
            // These are unpacked before they get here, and never nest.
            kind::COMPRESSED | kind::COMPRESSED2 => Err(Corruption::Compression),
            kind::HEADER_ATTR..=kind::FINISHED_INIT => {
                self.has_aux_trace |= record.kind == kind::AUXTRACE;
                self.metadata.add_record(record)
            }
            _ => {
                self.unknown += 1;
                Ok(())
            }
        };
        if let Err(damage) = result {
            self.damaged += 1;
            let is_past_limit = self.damaged > limit::DAMAGED_RECORDS;
            let damage = if is_past_limit { Limit::DamagedRecords.into() } else { damage };
            self.note_error(damage.at(offset));
        }
    }

    #[inline]
    fn enqueue(
        &mut self,
        record: Record<'_>,
        offset: u64,
        body_at: Option<usize>,
    ) -> Result<(), Corruption> {
        let events = &self.metadata.events;
        let (event, time) = if record.is_from_kernel() {
            let event = events.index_of(record)?;
            (event, record.time(&events[event].attr).ok_or(Corruption::ShortRecord(record.kind))?)
        } else {
            (events.index_of_id(0)?, 0)
        };
        let queued = QueuedRecord {
            offset,
            body_at: body_at.unwrap_or(self.copies.len()),
            event: event as u32,
            body_len: record.body.len() as u16,
            misc: record.misc,
            kind: record.kind as u8,
            copied: body_at.is_none(),
        };
        if queued.copied {
            self.copies.extend_from_slice(record.body);
            self.intake.bytes += record.size();
        }
        if time == 0 || time == u64::MAX || self.keep_stored_order {
            self.ready.push(queued);
        } else {
            self.sorter.push(time, queued);
            self.intake.last_time = time;
        }
        // When memory runs short, records are released before their round has ended.
        if queued.copied && !self.reserve_for_next_copy(offset) {
            self.is_out_of_room = true;
            self.flush();
        }
        Ok(())
    }

    /// Returns false if memory is exhausted, or the waiting records use more than is allowed after
    /// reading `offset` bytes.
    #[inline]
    fn reserve_for_next_copy(&mut self, offset: u64) -> bool {
        let waiting = self.copies.len() + self.sorter.len() * QUEUED_SIZE;
        waiting <= limit::waiting_bytes(offset) && self.copies.try_reserve(u16::MAX.into()).is_ok()
    }

    /// Hands out `FINISHED_ROUND` records from now on, including one that was already read.
    pub fn show_rounds(&mut self) {
        self.shows_rounds = true;
        if self.counts.0[kind::FINISHED_ROUND as usize] > 0 {
            self.hand_out_round(0);
        }
    }

    fn hand_out_round(&mut self, offset: u64) {
        if self.shows_rounds && !self.metadata.events.is_empty() {
            let kind = kind::FINISHED_ROUND as u8;
            self.ready.push(QueuedRecord { offset, kind, ..QueuedRecord::default() });
        }
    }

    /// Releases the records up to this time.
    pub fn release_until(&mut self, time: u64) {
        self.sorter.release_until(time, &mut self.ready);
        self.released = !self.ready.is_empty();
    }

    /// Releases every record.
    pub fn flush(&mut self) {
        self.sorter.flush(&mut self.ready);
        self.released = true;
    }

    pub fn late(&self) -> u64 {
        self.sorter.late()
    }

    pub fn has_ready(&self) -> bool {
        !self.ready.is_empty()
    }

    pub fn has_full_batch(&self) -> bool {
        self.has_ready() && (self.released || self.ready.len() >= FULL_BATCH)
    }

    /// Keeps the first error. A passed limit replaces it, since that explains why the rest is not
    /// read.
    pub fn note_error(&mut self, error: Error) {
        if matches!(error, Error::Damaged { damage: Corruption::PastLimit(_), .. }) {
            (self.error, self.must_stop) = (Some(error), true);
        } else {
            self.error.get_or_insert(error);
        }
    }

    /// Whether the ready records must be handed out before any more are taken.
    pub fn is_full(&self) -> bool {
        self.is_out_of_room || self.ready.len() >= MOST_READY
    }

    pub fn batch<'a>(&'a self, file: &'a [u8]) -> Batch<'a> {
        let Self { metadata, ready: records, copies, .. } = self;
        Batch { metadata, records, file, copies, chains: &[], frames: &[] }
    }

    /// Forgets the last batch.
    pub fn discard_batch(&mut self) {
        self.ready.clear();
        self.is_out_of_room = false;
        // A record waits through at most one release, so it is moved at most once.
        if mem::take(&mut self.released) && !self.copies.is_empty() {
            self.spare.clear();
            for queued in self.sorter.waiting_mut().filter(|queued| queued.copied) {
                let body = &self.copies[queued.body_at..][..queued.body_len.into()];
                queued.body_at = self.spare.len();
                self.spare.extend_from_slice(body);
            }
            mem::swap(&mut self.copies, &mut self.spare);
        } else if self.sorter.len() == 0 {
            self.copies.clear();
        }
    }
}
