//! Memory that the kernel changes while we look at it.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::sync::atomic::{AtomicU32, AtomicU64};

use memmap2::{MmapOptions, MmapRaw};

/// A writable, shared mapping. Offsets out of range or out of alignment panic.
pub struct SharedMemory(MmapRaw);

impl SharedMemory {
    /// Maps the first `size` bytes of an event or a BPF array.
    pub(crate) fn map(fd: BorrowedFd, size: usize) -> io::Result<Self> {
        MmapOptions::new().len(size).map_raw(fd.as_raw_fd()).map(Self)
    }

    #[cfg(test)]
    pub(crate) fn anonymous(size: usize) -> Self {
        Self(MmapOptions::new().len(size).map_anon().unwrap().into())
    }

    /// The address of `size` bytes at `offset`.
    pub(crate) fn address(&self, offset: usize, size: usize) -> *mut u8 {
        assert!(offset.checked_add(size).is_some_and(|end| end <= self.0.len()));
        self.0.as_mut_ptr().wrapping_add(offset)
    }

    /// The 32 bits at `offset`.
    pub fn word(&self, offset: u32) -> &AtomicU32 {
        let address = self.address(offset as usize, 4).cast::<u32>();
        assert!(address.is_aligned());
        // SAFETY: it is aligned and mapped for as long as `self` lives, and only used atomically.
        unsafe { AtomicU32::from_ptr(address) }
    }

    /// The 64 bits at `offset`.
    pub fn double_word(&self, offset: u32) -> &AtomicU64 {
        let address = self.address(offset as usize, 8).cast::<u64>();
        assert!(address.is_aligned());
        // SAFETY: it is aligned and mapped for as long as `self` lives, and only used atomically.
        unsafe { AtomicU64::from_ptr(address) }
    }
}
