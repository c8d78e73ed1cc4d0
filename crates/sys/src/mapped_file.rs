//! Whole files as byte slices.

use std::fs::File;
use std::io;
use std::ops::Deref;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

/// A read-only mapping of a file.
pub struct MappedFile(memmap2::Mmap);

impl MappedFile {
    /// Maps an open file.
    pub fn new(file: &File) -> io::Result<Self> {
        // SAFETY: the bytes are only parsed, with checked accesses, so another writer can spoil
        // the result but not memory. Truncation raises SIGBUS, as it does for any mapped file.
        unsafe { memmap2::Mmap::map(file) }.map(Self)
    }
}

/// Opens a path that a recording or another process named, and that may lead anywhere.
///
/// Only a regular file is opened: a FIFO would block, and opening a device can act on it.
pub fn open_regular(path: &Path) -> io::Result<File> {
    let handle = File::options().read(true).custom_flags(libc::O_PATH).open(path)?;
    if !handle.metadata()?.is_file() {
        return Err(io::Error::new(io::ErrorKind::InvalidInput, "not a regular file"));
    }
    File::open(format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(&handle)))
}

impl Deref for MappedFile {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl AsRef<[u8]> for MappedFile {
    fn as_ref(&self) -> &[u8] {
        self
    }
}
