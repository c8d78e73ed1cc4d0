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

    /// Takes a part that has been read out of our resident memory. It can still be read again.
    pub fn release(&self, part: std::ops::Range<usize>) {
        let length = part.end.min(self.len()).saturating_sub(part.start);
        // SAFETY: the mapping is shared and read-only, so its pages come back from the file unchanged.
        let _ = unsafe {
            self.0.unchecked_advise_range(memmap2::UncheckedAdvice::DontNeed, part.start, length)
        };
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
