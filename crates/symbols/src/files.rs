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

    /// Files that are stored under a build id, the cheapest to get first. The caller checks them.
    fn stored(&self, _id: &[u8], _wanted: Stored) -> Box<dyn Iterator<Item = Bytes> + '_> {
        Box::new(std::iter::empty())
    }

    /// Whether there is a sign that the file at `path` is not the one that had this inode when it
    /// was recorded. This is all that can be known without a build id.
    fn may_differ(&self, _path: &Path, _inode: Option<u64>) -> bool {
        false
    }
}

/// What can be stored under a build id.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stored {
    /// The program, library, module or vDSO itself.
    Program,
    /// Its separate debug file.
    DebugFile,
    /// A kernel's symbol list.
    Kallsyms,
}
