//! The files and folders that are made from a recording. Each gets its name only when it is whole.

mod file;
mod folder;
mod interrupt;

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::Result;
use probeline_analysis::walk::Consumer;
pub use probeline_host::destination::STDOUT_NAME;

pub use self::file::ExportFile;
pub use self::folder::ExportFolder;
use crate::input::FinishedWalk;
use crate::messages;

/// Output that waits for its name.
pub trait Export {
    /// The path that it is meant for, unless it is a stream.
    fn path(&self) -> Option<&Path>;

    /// Completes it and moves it to `path`. Returns its size.
    fn publish(self, path: Option<&Path>) -> Result<u64>;
}

/// Where output went.
pub struct Published {
    /// `None` for a stream.
    pub path: Option<PathBuf>,
    pub size: u64,
}

/// Publishes `export`, reports on the walk, and fails if the recording is damaged.
/// What could be read of such a recording never replaces earlier output.
pub fn publish<C: Consumer>(export: impl Export, walked: FinishedWalk<'_, C>) -> Result<Published> {
    let mut path = export.path().map(Path::to_owned);
    if let Some(path) = path.as_mut().filter(|path| walked.is_damaged() && path.exists()) {
        let mut name = OsString::from("partial-");
        name.extend(path.file_name());
        path.set_file_name(name);
    }
    let size = export.publish(path.as_deref())?;
    if let Some(path) = path.as_ref().filter(|_| walked.is_damaged()) {
        messages::warn(format_args!("'{}' has only what could be read", path.display()));
    }
    walked.finish().map(|()| Published { path, size })
}
