//! How file contents reach this crate.

use std::io;
use std::path::Path;
use std::sync::Arc;

/// The shared contents of a file, usually a mapping of it.
pub type Bytes = Arc<dyn AsRef<[u8]> + Send + Sync>;

/// A source of files.
pub trait Files: Send + Sync {
    /// Returns the whole file. Paths come from recordings, so an implementation should refuse
    /// anything but a regular file.
    fn read(&self, path: &Path) -> io::Result<Bytes>;
}
