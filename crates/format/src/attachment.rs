//! What probeline adds to a recording, in `EVENT_UPDATE` records that perf passes over.

use zerocopy::{FromBytes, Immutable, IntoBytes};

/// The kind of update that marks the records as ours.
pub(crate) const UPDATE_KIND: u64 = u64::from_le_bytes(*b"probelin");
pub(crate) const VERSION: u16 = 1;

pub(crate) const PAYLOAD_TYPES: u16 = 1;
pub(crate) const SAVED_MAP: u16 = 2;
pub(crate) const PROGRAM_SUMMARY: u16 = 3;
pub(crate) const NAMES: u16 = 4;
/// Ends a file's records, and says how far before it the names begin.
pub(crate) const SIGNPOST: u16 = 5;
pub(crate) const EVENT_ACCOUNT: u16 = 6;
pub(crate) const KERNEL_TYPES: u16 = 7;
/// Marks a file that a later run with `--max-total-size` may delete.
pub(crate) const CAPPED_SERIES: u16 = 10;
/// That of a signpost's record: a header, the update's kind and id, a part and the distance.
pub(crate) const SIGNPOST_SIZE: usize = 24 + size_of::<Part>() + 8;

/// The most bytes in one set of payload types or one saved map.
pub const SIZE_LIMIT: usize = 256 << 20;
/// How a count that is not known is stored.
pub(crate) const UNKNOWN: u64 = u64::MAX;

/// What precedes each part of an attachment, after the update's kind and id.
#[repr(C)]
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable)]
pub(crate) struct Part {
    pub version: u16,
    pub topic: u16,
    pub total: u32,
    pub offset: u32,
    pub length: u32,
}

/// What a BPF program did during a recording. A count is `None` where it is not known.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ProgramSummary {
    /// Its name, not yet escaped.
    pub name: String,
    /// How often it ran.
    pub runs: Option<u64>,
    /// The events that it sent.
    pub emitted: Option<u64>,
    /// The events that it could not send.
    pub lost: Option<u64>,
    /// How often its hook was hit and it did not run.
    pub missed: Option<u64>,
}

/// What a file's records cannot tell of one event's samples.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct EventAccount {
    /// How many there were, as counted apart from the rings.
    pub produced: Option<u64>,
    /// Why some may be neither recorded nor counted as lost.
    pub gap: Gap,
}

/// A reason for missing samples. A later one leaves less known.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Gap {
    /// There is none.
    #[default]
    None = 0,
    /// Newer ones took their place in a ring.
    Overwritten = 1,
    /// A CPU ran for a moment before the event was opened on it.
    LateCpu = 2,
    /// The event is pinned, and the kernel stopped it for want of a counter.
    Evicted = 3,
    /// The recorder did not store its last losses.
    Uncounted = 4,
}
