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

    /// Whether the file at `path` is the one that was mapped, and has not changed since. Without a
    /// build id, nothing else ties a file to a recording.
    fn is_unchanged(&self, _path: &Path, _mapped: MappedAs) -> io::Result<bool> {
        Ok(true)
    }
}

/// What a recording says of a mapped file, besides its path.
#[derive(Clone, Copy, Debug)]
pub struct MappedAs {
    /// Its inode's number.
    pub inode: Option<u64>,
    /// When it was first mapped, in nanoseconds since 1970.
    pub time: Option<u64>,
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
