//! What probeline adds to a recording, in `EVENT_UPDATE` records that perf passes over.

use zerocopy::{FromBytes, Immutable, IntoBytes};

/// perf's `PERF_EVENT_UPDATE__NAME`.
pub(crate) const UPDATE_NAME: u64 = 2;
/// The kind of update that marks the records as ours.
pub(crate) const UPDATE_KIND: u64 = u64::from_le_bytes(*b"probelin");
pub(crate) const VERSION: u16 = 1;

pub(crate) const PAYLOAD_TYPES: u16 = 1;
pub(crate) const SAVED_MAP: u16 = 2;
pub(crate) const PROGRAM_SUMMARY: u16 = 3;
pub(crate) const NAMES: u16 = 4;
/// The last record of a finished file. It holds the distance back to the start of the names.
pub(crate) const SIGNPOST: u16 = 5;
pub(crate) const EVENT_ACCOUNT: u16 = 6;
pub(crate) const KERNEL_TYPES: u16 = 7;
pub(crate) const OBSERVATIONS: u16 = 8;
pub(crate) const MAP_EXCERPTS: u16 = 9;
/// Marks a file that a later run with `--max-total-size` may delete.
pub(crate) const CAPPED_SERIES: u16 = 10;
pub(crate) const FILE_EXCERPTS: u16 = 11;
pub(crate) const DUMP_EXCERPTS: u16 = 12;
pub(crate) const SCRIPT_FRAMES: u16 = 13;
pub(crate) const TIMED_CALL: u16 = 14;
/// The topics that [`crate::Names`] holds.
pub(crate) const OF_NAMES: [u16; 5] =
    [NAMES, OBSERVATIONS, MAP_EXCERPTS, FILE_EXCERPTS, DUMP_EXCERPTS];
/// The size of a signpost's record: a header, the update's kind and id, a part and the distance.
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

/// What the samples of an event that times calls are of.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TimedCall {
    /// The function, or the event at which a span begins. It is not yet escaped. System calls have none.
    pub name: String,
    /// How its calls relate to their threads.
    pub kind: CallKind,
    /// Whether only the calls above some length were recorded.
    pub has_threshold: bool,
}

/// How a call relates to its thread.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum CallKind {
    /// It lasts from one event on a thread to another.
    #[default]
    Span = 0,
    /// It is a function's, and its sample's stack starts at the caller.
    Function = 1,
    /// It is a goroutine's, which shares its threads with others.
    Goroutine = 2,
}

/// Facts about one event's samples that the file's records do not show.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct EventAccount {
    /// How many samples the event produced, as counted independently of the rings.
    pub produced: Option<u64>,
    /// Why some may be neither recorded nor counted as lost.
    pub gap: Gap,
}

/// A reason for missing samples. Later variants leave more in doubt.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Gap {
    /// There is none.
    #[default]
    None = 0,
    /// Newer samples overwrote them in a ring.
    Overwritten = 1,
    /// A CPU ran for a moment before the event was opened on it.
    LateCpu = 2,
    /// The event is pinned, and the kernel stopped it for want of a counter.
    Evicted = 3,
    /// The recorder did not store its last losses.
    Uncounted = 4,
    /// The kernel closed the event in a task that started a set-uid program.
    SetUidExec = 5,
    /// The target started threads faster than the event could be opened in them.
    NewThreads = 6,
    /// A user probe may not have been armed in a new process for a moment.
    NewProcess = 7,
    /// The event happens in an exiting task, after the kernel has closed that task's events.
    AfterExit = 8,
}

impl Gap {
    /// The gap that is stored as this number. One from a later release leaves the count unknown.
    pub(crate) fn from_number(number: u64) -> Self {
        use Gap::*;
        let known =
            [None, Overwritten, LateCpu, Evicted, SetUidExec, NewThreads, NewProcess, AfterExit];
        known.into_iter().find(|&gap| gap as u64 == number).unwrap_or(Uncounted)
    }

    /// When or why samples were missed, if the kernel never produced them.
    pub fn circumstance(self) -> Option<&'static str> {
        Some(match self {
            Self::None | Self::Overwritten | Self::Uncounted => return None,
            Self::LateCpu => "as a CPU came online",
            Self::Evicted => "for want of a counter",
            Self::SetUidExec => "after a set-uid exec",
            Self::NewThreads => "in threads that started while it was being opened",
            Self::NewProcess => "in a new process, before its probes were armed again",
            Self::AfterExit => "in exiting tasks",
        })
    }
}
