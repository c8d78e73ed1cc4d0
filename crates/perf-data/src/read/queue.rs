//! Accepts records in stored order, and holds them until they can be handed out in time order.

use std::mem;

use super::metadata::Metadata;
use crate::error::{Corruption, Error};
use crate::limit::Limit;
use crate::order::Sorter;
use crate::record::Record;
use crate::{kind, limit, sample};

/// The memory that a waiting record uses in addition to its bytes.
const SLOT_SIZE: usize = size_of::<(u64, Slot)>();
/// How many records that need no sorting make a batch.
const FULL_BATCH: usize = 16 << 10;
/// The most records that may be ready at once. A real recording has fewer before its first sample,
/// so its description is read in one go.
const MOST_READY: usize = 2 << 20;

/// A kernel record with its place in the recording.
#[derive(Clone, Copy, Debug)]
pub struct Entry<'a> {
    /// The record itself.
    pub record: Record<'a>,
    /// The index of its event in [`Metadata::events`].
    pub event: usize,
    /// Its offset, or that of the compressed record that completed it.
    pub offset: u64,
}

/// Records in time order. Batches are cheap to copy, and threads can share one.
#[derive(Clone, Copy)]
pub struct Batch<'a> {
    /// The recording's description, as far as it has been read.
    pub metadata: &'a Metadata,
    slots: &'a [Slot],
    file: &'a [u8],
    copies: &'a [u8],
}

impl<'a> Batch<'a> {
    /// The records, oldest first.
    pub fn entries(self) -> impl ExactSizeIterator<Item = Entry<'a>> {
        self.slots.iter().map(move |slot| {
            let bytes = if slot.copied { self.copies } else { self.file };
            let body = &bytes[slot.body_at..][..slot.body_len.into()];
            let record = Record { kind: slot.kind.into(), misc: slot.misc, body };
            Entry { record, event: slot.event as usize, offset: slot.offset }
        })
    }
}

/// An [`Entry`] that borrows nothing.
#[derive(Clone, Copy, Debug, Default)]
struct Slot {
    offset: u64,
    body_at: usize,
    event: u32,
    body_len: u16,
    misc: u16,
    kind: u8,
    /// Whether the body is among the copies and not in the file.
    copied: bool,
}

/// By type of record.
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

#[derive(Default)]
pub(super) struct Queue {
    pub counts: RecordCounts,
    pub metadata: Metadata,
    /// The first error that was found.
    pub fault: Option<Error>,
    /// Whether a limit is passed, or so much is damaged that reading on has no use.
    pub gave_up: bool,
    damaged: u64,
    /// Records of types newer than this reader.
    pub unknown: u64,
    pub has_aux_trace: bool,
    pub keep_stored_order: bool,
    shows_rounds: bool,
    sorter: Sorter<Slot>,
    ready: Vec<Slot>,
    released: bool,
    copies: Vec<u8>,
    spare: Vec<u8>,
    is_out_of_room: bool,
}

impl Queue {
    /// Queues a record. `body_at` is the offset of its body in the file; without one, the body is
    /// copied.
    #[inline]
    pub fn push(&mut self, record: Record<'_>, offset: u64, body_at: Option<usize>) {
        self.counts.add(record.kind);
        let taken = match record.kind {
            kind::MMAP..=kind::AUX_OUTPUT_HW_ID => self.enqueue(record, offset, body_at),
            kind::FINISHED_ROUND => {
                self.sorter.end_round(&mut self.ready);
                self.pass_round(offset);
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
        if let Err(damage) = taken {
            self.damaged += 1;
            let is_hopeless = self.damaged > limit::DAMAGED_RECORDS;
            let damage = if is_hopeless { Limit::DamagedRecords.into() } else { damage };
            self.note(damage.at(offset));
        }
    }

    #[inline]
    fn enqueue(
        &mut self,
        record: Record<'_>,
        offset: u64,
        body_at: Option<usize>,
    ) -> Result<(), Corruption> {
        let event = self.metadata.events.index_of(record)?;
        let time = sample::time_of(record, &self.metadata.events[event].attr)
            .ok_or(Corruption::ShortRecord(record.kind))?;
        let slot = Slot {
            offset,
            body_at: body_at.unwrap_or(self.copies.len()),
            event: event as u32,
            body_len: record.body.len() as u16,
            misc: record.misc,
            kind: record.kind as u8,
            copied: body_at.is_none(),
        };
        if slot.copied {
            self.copies.extend_from_slice(record.body);
        }
        if time == 0 || time == u64::MAX || self.keep_stored_order {
            self.ready.push(slot);
        } else {
            self.sorter.push(time, slot);
        }
        // Without room, records are released though their round has not ended.
        if slot.copied && !self.reserve_for_next_copy(offset) {
            self.is_out_of_room = true;
            self.flush();
        }
        Ok(())
    }

    /// Returns false at the limit for a recording that has been read to `offset`, or without memory.
    #[inline]
    fn reserve_for_next_copy(&mut self, offset: u64) -> bool {
        let waiting = self.copies.len() + self.sorter.len() * SLOT_SIZE;
        waiting <= limit::waiting_bytes(offset) && self.copies.try_reserve(u16::MAX.into()).is_ok()
    }

    /// Hands out `FINISHED_ROUND` records from now on, including one that was already read.
    pub fn show_rounds(&mut self) {
        self.shows_rounds = true;
        if self.counts.0[kind::FINISHED_ROUND as usize] > 0 {
            self.pass_round(0);
        }
    }

    fn pass_round(&mut self, offset: u64) {
        if self.shows_rounds && !self.metadata.events.is_empty() {
            let kind = kind::FINISHED_ROUND as u8;
            self.ready.push(Slot { offset, kind, ..Slot::default() });
        }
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
    pub fn note(&mut self, fault: Error) {
        if matches!(fault, Error::Damaged { damage: Corruption::PastLimit(_), .. }) {
            (self.fault, self.gave_up) = (Some(fault), true);
        } else {
            self.fault.get_or_insert(fault);
        }
    }

    /// Whether the ready records must be handed out before any more are taken.
    pub fn is_crowded(&self) -> bool {
        self.is_out_of_room || self.ready.len() >= MOST_READY
    }

    pub fn batch<'a>(&'a self, file: &'a [u8]) -> Batch<'a> {
        Batch { metadata: &self.metadata, slots: &self.ready, file, copies: &self.copies }
    }

    /// Forgets the last batch.
    pub fn discard_batch(&mut self) {
        self.ready.clear();
        self.is_out_of_room = false;
        // A record outlasts one release at most, so it is moved once at most.
        if mem::take(&mut self.released) && !self.copies.is_empty() {
            self.spare.clear();
            for slot in self.sorter.waiting_mut().filter(|slot| slot.copied) {
                let body = &self.copies[slot.body_at..][..slot.body_len.into()];
                slot.body_at = self.spare.len();
                self.spare.extend_from_slice(body);
            }
            mem::swap(&mut self.copies, &mut self.spare);
        } else if self.sorter.waiting_mut().next().is_none() {
            self.copies.clear();
        }
    }
}
