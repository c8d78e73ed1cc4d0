//! Whole files as byte slices.

use std::fs::File;
use std::io;
use std::ops::Deref;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use crate::cut_files::Guard;

/// A read-only mapping of a file. If the file is cut short, all of the mapping turns to zeros as
/// soon as a part that is gone is read.
pub struct MappedFile {
    /// This is dropped before the mapping.
    _guard: Guard,
    mapping: memmap2::MmapRaw,
    /// How many bytes at the start are private copies, which cannot be read from the file again.
    private_length: usize,
}

impl MappedFile {
    /// Maps an open file.
    pub fn new(file: &File) -> io::Result<Self> {
        let mapping = memmap2::MmapOptions::new().map_raw_read_only(file)?;
        Ok(Self { _guard: Guard::new(&mapping), mapping, private_length: 0 })
    }

    /// Maps a file as the loader maps code, so that the kernel can put breakpoints into our copy.
    pub fn private(file: &File) -> io::Result<Self> {
        // SAFETY: the reference that this could give is never taken; see `deref` for ours.
        let mapping = unsafe { memmap2::MmapOptions::new().map_copy_read_only(file) }?;
        let mapping = memmap2::MmapRaw::from(mapping);
        Ok(Self { _guard: Guard::new(&mapping), mapping, private_length: 0 })
    }

    /// Maps a file at its present length, with `header` in the place of its first bytes, whatever
    /// is written there later.
    pub fn with_header(file: &File, header: &[u8]) -> io::Result<Self> {
        let mut mapped = Self::private(file)?;
        let mapping = &mapped.mapping;
        let length = header.len().min(mapping.len());
        // Only the header's page is made writable, since Linux counts such pages as memory in use.
        // SAFETY: the mapping starts on a page and holds `length` bytes. It is private, so the file
        // does not change, and nothing refers to it yet.
        unsafe {
            let start = mapping.as_mut_ptr();
            if libc::mprotect(start.cast(), length, libc::PROT_READ | libc::PROT_WRITE) != 0 {
                return Err(io::Error::last_os_error());
            }
            start.copy_from_nonoverlapping(header.as_ptr(), length);
        }
        mapped.private_length = length.next_multiple_of(rustix::param::page_size());
        Ok(mapped)
    }

    /// Releases the resident memory of a part that has been read. It can still be read again.
    pub fn release(&self, part: std::ops::Range<usize>) {
        let start = part.start.max(self.private_length);
        let length = part.end.min(self.len()).saturating_sub(start);
        if length > 0 {
            // SAFETY: we never wrote to these pages, so they come back from the file unchanged.
            let _ = unsafe {
                self.mapping.unchecked_advise_range(
                    memmap2::UncheckedAdvice::DontNeed,
                    start,
                    length,
                )
            };
        }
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
        // SAFETY: the bytes stay mapped as long as `self` lives. They are only parsed, with checked
        // accesses, so another writer can spoil the result but not memory.
        unsafe { std::slice::from_raw_parts(self.mapping.as_ptr(), self.mapping.len()) }
    }
}

impl AsRef<[u8]> for MappedFile {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

#[cfg(test)]
mod tests {
    use std::fs::File;
    use std::os::unix::fs::FileExt;

    use rustix::fs::{MemfdFlags, memfd_create};

    use super::MappedFile;

    #[test]
    fn a_file_that_is_cut_short_reads_as_zeros() {
        let [kept, cut] =
            [(); 2].map(|()| File::from(memfd_create("", MemfdFlags::CLOEXEC).unwrap()));
        let [whole, damaged] = [&kept, &cut].map(|file| {
            file.write_all_at(&vec![7; 1 << 20], 0).unwrap();
            MappedFile::new(file).unwrap()
        });
        cut.set_len(10).unwrap();
        let byte = |mapping: &MappedFile, at: usize| std::hint::black_box(&mapping[..])[at];
        assert_eq!(byte(&damaged, 1 << 19), 0);
        assert_eq!([byte(&damaged, 0), byte(&whole, 1 << 19)], [0, 7]);
    }
}
