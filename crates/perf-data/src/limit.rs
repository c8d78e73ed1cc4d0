//! Limits on what a recording may hold. Without them, a small compressed file could use any amount
//! of memory.

use crate::attachment;

pub(crate) const EVENTS: usize = 16 << 10;
pub(crate) const DESCRIPTORS: usize = 4 << 20;
pub(crate) const TRACING_DATA: usize = 64 << 20;
/// A larger section that only describes the machine or the command is left out.
pub(crate) const DESCRIPTION: usize = 16 << 20;
pub(crate) const BUILD_IDS: usize = 128 << 20;
pub(crate) const ATTACHMENTS: usize = attachment::SIZE_LIMIT * 3 / 2;
/// What keeping a build id or an attachment costs beyond its bytes.
pub(crate) const OVERHEAD: usize = 128;
pub(crate) const UNPACKED_RECORD: usize = 256 << 20;
/// Samples can compress ten-thousandfold. Other records do not, and their contents stay in memory,
/// so their ratio is limited.
pub(crate) const SIDE_BAND_RATIO: u64 = 100;
pub(crate) const SIDE_BAND_ALLOWANCE: u64 = 32 << 20;
/// The memory of the samples that wait for their deferred call chains.
pub(crate) const DEFERRED: usize = 128 << 20;
pub(crate) const DAMAGED_RECORDS: u64 = 1 << 20;

/// How much memory copied records may use while they wait to be sorted. It grows with the bytes
/// that have been read, so that a small compressed file cannot claim much.
#[inline]
pub(crate) fn waiting_bytes(bytes_read: u64) -> usize {
    (bytes_read as usize).saturating_mul(256).clamp(128 << 20, 2 << 30)
}

/// The limit that a recording is past. Reading ends there.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[expect(missing_docs, reason = "each message documents its variant")]
pub enum Limit {
    #[error("it describes more than {EVENTS} events, groups or PMUs")]
    Events,
    #[error("its events have more than {DESCRIPTORS} descriptors")]
    Descriptors,
    #[error("its tracepoint formats take more than {} MiB", TRACING_DATA >> 20)]
    TracingData,
    #[error("its build ids take more than {} MiB", BUILD_IDS >> 20)]
    BuildIds,
    #[error(
        "payload types and saved maps take more than {} MiB for one, or {} MiB in all",
        attachment::SIZE_LIMIT >> 20,
        ATTACHMENTS >> 20
    )]
    Attachments,
    #[error("one compressed record unpacks to more than {} MiB", UNPACKED_RECORD >> 20)]
    UnpackedRecord,
    #[error("records other than samples unpack to over {SIDE_BAND_RATIO} times the stored size")]
    SideBand,
    #[error("more than {DAMAGED_RECORDS} records are damaged, so the rest was not read")]
    DamagedRecords,
}
