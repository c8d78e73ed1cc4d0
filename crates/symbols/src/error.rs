//! Why a file cannot be used for symbols.

use std::io;

use probeline_ctypes::payload::text::to_hex;

/// Why a binary cannot be used. The messages read well after the file's path.
#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    /// The file is missing or unreadable.
    #[error(transparent)]
    Read(#[from] io::Error),
    /// The file is of some other format.
    #[error("not an ELF file")]
    NotElf,
    /// The file's headers or tables are broken.
    #[error("truncated or damaged ELF file: {0}")]
    Malformed(#[from] object::Error),
    /// The file is not the one that was recorded.
    #[error(
        "its build id is {}, but the recording has {}",
        found.as_deref().map_or_else(|| "missing".into(), to_hex),
        to_hex(expected)
    )]
    BuildIdMismatch {
        /// The id in the recording.
        expected: Vec<u8>,
        /// The id in the file.
        found: Option<Vec<u8>>,
    },
    /// The recorder found another file at the path.
    #[error("it had been replaced or deleted, or was out of reach, when the recording ended")]
    Replaced,
    /// The recording has no build id for the file, and the one at the path may be another.
    #[error("the file at that path is not known to be the one that ran")]
    Changed,
}
