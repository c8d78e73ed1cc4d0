//! The records that a reader hands out.

use std::ops::Range;

use super::metadata::Metadata;
use crate::cursor::Word;
use crate::record::Record;

/// A kernel record with its event and its offset in the recording.
#[derive(Clone, Copy, Debug)]
pub struct Entry<'a> {
    /// The record itself.
    pub record: Record<'a>,
    /// The index of its event in [`Metadata::events`].
    pub event: usize,
    /// Its offset, or that of the compressed record that completed it.
    pub offset: u64,
    /// The user's frames of a sample with a [deferred chain](crate::Sample::deferred_cookie), if
    /// the recording has them.
    pub deferred_frames: Option<&'a [Word]>,
}

/// Records in time order, except that a sample with a deferred chain comes when that does.
/// Batches are cheap to copy, and threads can share one.
#[derive(Clone, Copy)]
pub struct Batch<'a> {
    /// The recording's description, as far as it has been read.
    pub metadata: &'a Metadata,
    pub(super) records: &'a [QueuedRecord],
    pub(super) file: &'a [u8],
    pub(super) copies: &'a [u8],
    /// Where each record's deferred frames are in `frames`. It is empty if no event defers any.
    pub(super) chains: &'a [Option<Range<usize>>],
    pub(super) frames: &'a [Word],
}

impl<'a> Batch<'a> {
    /// The records, oldest first.
    pub fn entries(self) -> impl ExactSizeIterator<Item = Entry<'a>> {
        self.records.iter().enumerate().map(move |(index, queued)| {
            let bytes = if queued.copied { self.copies } else { self.file };
            let body = &bytes[queued.body_at..][..queued.body_len.into()];
            let record = Record { kind: queued.kind.into(), misc: queued.misc, body };
            let chain = self.chains.get(index).cloned().flatten();
            let deferred_frames = chain.map(|chain| &self.frames[chain]);
            Entry { record, event: queued.event as usize, offset: queued.offset, deferred_frames }
        })
    }
}

/// An [`Entry`] that borrows nothing.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct QueuedRecord {
    pub offset: u64,
    pub body_at: usize,
    pub event: u32,
    pub body_len: u16,
    pub misc: u16,
    pub kind: u8,
    /// Whether `body_at` is an offset in the batch's `copies`, and not in the file.
    pub copied: bool,
}
