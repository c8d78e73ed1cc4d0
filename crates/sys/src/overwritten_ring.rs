//! A ring that the kernel writes backwards and overwrites, since we map it read-only.

use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::sync::atomic::{AtomicU64, Ordering, fence};

use memmap2::{MmapOptions, MmapRaw};

use crate::perf_event::PerfEvent;
use crate::ring::HEAD;

/// One page with the head, which only ever falls, and then the records.
pub struct OverwrittenRing {
    memory: MmapRaw,
    data_offset: usize,
    /// Where the head was at the last copy.
    copied_from: u64,
}

impl OverwrittenRing {
    /// Gives `event`, which must write backwards, a ring of `pages` pages, a power of two.
    pub fn map(event: &PerfEvent, pages: usize) -> io::Result<Self> {
        let page = rustix::param::page_size();
        let size = (pages + 1).checked_mul(page).ok_or(io::ErrorKind::OutOfMemory)?;
        let memory = MmapOptions::new().len(size).map_raw_read_only(event.as_fd().as_raw_fd())?;
        Ok(Self { memory, data_offset: page, copied_from: 0 })
    }

    /// Copies what was written since the last copy and is still there, newest first. Returns
    /// whether more than that was written.
    ///
    /// The records are intact only if the ring is paused and no write is in progress. Even then,
    /// the last may be cut short.
    pub fn copy_new(&mut self, copy: &mut Vec<u8>) -> bool {
        let base = self.memory.as_mut_ptr();
        // SAFETY: it is aligned and mapped. Read-only memory allows only a relaxed load.
        let head =
            unsafe { AtomicU64::from_ptr(base.add(HEAD as usize).cast()) }.load(Ordering::Relaxed);
        fence(Ordering::Acquire);
        let size = self.memory.len() - self.data_offset;
        let written = std::mem::replace(&mut self.copied_from, head).wrapping_sub(head);
        let (start, length) = (head as usize % size, written.min(size as u64) as usize);
        let before_wrap = length.min(size - start);
        copy.clear();
        copy.resize(length, 0);
        // SAFETY: both ranges lie in the mapping, and together fill `copy`. No reference to the
        // mapping is made, so a write to a ring that is not paused only spoils the bytes.
        unsafe {
            let (data, to) = (base.add(self.data_offset), copy.as_mut_ptr());
            data.add(start).copy_to_nonoverlapping(to, before_wrap);
            data.copy_to_nonoverlapping(to.add(before_wrap), length - before_wrap);
        }
        written > size as u64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SIZE: usize = 4096;

    #[test]
    fn each_copy_has_the_newest_bytes_and_none_of_the_last() {
        let memory: MmapRaw = MmapOptions::new().len(2 * SIZE).map_anon().unwrap().into();
        let base = memory.as_mut_ptr();
        let mut ring = OverwrittenRing { memory, data_offset: SIZE, copied_from: 0 };
        let (mut random, mut head, mut copy) = (fastrand::Rng::with_seed(9), 0_u64, Vec::new());
        for _ in 0..300 {
            let length = *random.choice(&[0, 8, 1000, SIZE, SIZE + 8, 3 * SIZE + 40]).unwrap();
            let mut written: Vec<u8> = (0..length).map(|_| random.u8(..)).collect();
            for &byte in written.iter().rev() {
                head = head.wrapping_sub(1);
                // SAFETY: it lies in the mapping, which nothing borrows.
                unsafe { base.add(SIZE + head as usize % SIZE).write(byte) };
            }
            // SAFETY: as above, and it is aligned.
            unsafe { base.add(HEAD as usize).cast::<u64>().write(head) };
            assert_eq!(ring.copy_new(&mut copy), length > SIZE);
            written.truncate(SIZE);
            assert!(copy == written);
        }
    }
}
