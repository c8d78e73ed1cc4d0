//! What can be wrong with a recording.

use std::io;

use crate::Limit;

/// Why a recording, or a part of it, cannot be read. Offsets count bytes from its start.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each message documents its variant")]
pub enum Error {
    #[error("it ended before a recording began")]
    Empty,
    #[error("not a perf.data recording: it does not start with PERFILE2")]
    NotARecording,
    #[error("recorded on a machine of the opposite byte order, which is not supported")]
    OppositeByteOrder,
    #[error("the recording is in file form, which cannot be read from a pipe")]
    NotAStream,
    #[error(
        "its samples are in the other files of a folder, as `perf record --threads` writes them"
    )]
    NoParts,
    #[error("the recorder did not finish the file; its records end at offset {offset:#x}")]
    Unfinished { offset: u64 },
    #[error("the recording is cut short in {part} at offset {offset:#x}")]
    Truncated { part: &'static str, offset: u64 },
    #[error("the recording is damaged at offset {offset:#x}: {damage}")]
    Damaged { damage: Corruption, offset: u64 },
    #[error("cannot read at offset {offset:#x}")]
    Io { source: io::Error, offset: u64 },
}

impl Error {
    /// The offset at which the recording is unreadable, if it has one.
    pub fn offset_mut(&mut self) -> Option<&mut u64> {
        match self {
            Self::Truncated { offset, .. } | Self::Damaged { offset, .. } => Some(offset),
            _ => None,
        }
    }
}

/// The ways in which the bytes at one offset of a recording can be invalid.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[expect(missing_docs, reason = "each message documents its variant")]
pub enum Corruption {
    #[error("the header has an impossible {0}")]
    Header(&'static str),
    #[error("feature section {0} is malformed")]
    Feature(u8),
    #[error("no record starts here (type {kind}, size {size})")]
    NotARecord { kind: u32, size: u16 },
    #[error("a record of type {0} is too short for its fields")]
    ShortRecord(u32),
    #[error("a record comes before any event is described")]
    NoEvents,
    #[error("a record has id {0}, which belongs to no event")]
    UnknownId(u64),
    #[error("there are several events, and their records do not carry ids in one place")]
    AmbiguousEvents,
    #[error("the compressed data is not valid")]
    Compression,
    #[error("a part of a payload type, saved map or program summary is missing or malformed")]
    Attachment,
    #[error(transparent)]
    PastLimit(#[from] Limit),
}

impl Corruption {
    /// Makes an [`Error`] of this, at an offset in the recording.
    pub fn at(self, offset: u64) -> Error {
        Error::Damaged { damage: self, offset }
    }
}
