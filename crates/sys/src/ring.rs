//! The ring through which an event's records reach us.

use std::io;
use std::os::fd::AsFd;
use std::sync::atomic::Ordering;

use perf_event_open_sys::bindings::perf_event_mmap_page;

use crate::shared_memory::SharedMemory;

/// The offset in the first page of the position that the kernel has written up to.
pub const HEAD: u32 = std::mem::offset_of!(perf_event_mmap_page, data_head) as u32;
/// The offset of the position that we have read up to. Both positions only ever rise.
const TAIL: u32 = std::mem::offset_of!(perf_event_mmap_page, data_tail) as u32;

/// A mapped ring: one page of positions, then the records.
pub struct Ring {
    memory: SharedMemory,
    data_offset: usize,
    data_size: usize,
}

impl Ring {
    /// Gives `event` a ring of `pages` pages, which must be a power of two.
    pub fn map(event: &impl AsFd, pages: usize) -> io::Result<Self> {
        let page = rustix::param::page_size();
        let size = (pages + 1).checked_mul(page).ok_or(io::ErrorKind::OutOfMemory)?;
        let memory = SharedMemory::map(event.as_fd(), size)?;
        Ok(Self { memory, data_offset: page, data_size: size - page })
    }

    /// How many bytes of records wait to be drained.
    pub fn waiting(&self) -> usize {
        let [head, tail] =
            [HEAD, TAIL].map(|at| self.memory.double_word(at).load(Ordering::Acquire));
        head.wrapping_sub(tail) as usize
    }

    /// Passes the waiting records to `take`, in two pieces if they wrap around, and then frees
    /// their space.
    ///
    /// Returns whether there were any.
    pub fn drain<E>(&mut self, take: impl FnOnce([&[u8]; 2]) -> Result<(), E>) -> Result<bool, E> {
        let head = self.memory.double_word(HEAD).load(Ordering::Acquire);
        let tail = self.memory.double_word(TAIL).load(Ordering::Relaxed);
        if head == tail {
            return Ok(false);
        }
        let length = head.wrapping_sub(tail) as usize;
        let start = tail as usize % self.data_size;
        let before_wrap = length.min(self.data_size - start);
        take([(start, before_wrap), (0, length - before_wrap)].map(|(start, length)| {
            let address = self.memory.address(self.data_offset + start, length);
            // SAFETY: the range is mapped. The kernel finished it before it moved the head, and
            // does not touch it again until the tail moves, which is after the borrow has ended.
            unsafe { std::slice::from_raw_parts(address, length) }
        }))?;
        self.memory.double_word(TAIL).store(head, Ordering::Release);
        Ok(true)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SIZE: usize = 4096;

    /// Does the kernel's part: appends `bytes` if they fit.
    fn produce(ring: &Ring, bytes: &[u8]) -> bool {
        let [head, tail] =
            [HEAD, TAIL].map(|at| ring.memory.double_word(at).load(Ordering::Acquire));
        if head.wrapping_sub(tail) as usize + bytes.len() > SIZE {
            return false;
        }
        for (index, &byte) in bytes.iter().enumerate() {
            let at = SIZE + (head as usize).wrapping_add(index) % SIZE;
            // SAFETY: `address` checks the range, and nothing borrows it.
            unsafe { ring.memory.address(at, 1).write(byte) };
        }
        ring.memory
            .double_word(HEAD)
            .store(head.wrapping_add(bytes.len() as u64), Ordering::Release);
        true
    }

    #[test]
    fn what_goes_in_comes_out_once_and_in_order() {
        let memory = SharedMemory::anonymous(2 * SIZE);
        for position in [HEAD, TAIL] {
            memory.double_word(position).store(u64::MAX - 99_999, Ordering::Relaxed);
        }
        let mut ring = Ring { memory, data_offset: SIZE, data_size: SIZE };
        let mut random = fastrand::Rng::with_seed(5);
        let (mut produced, mut drained) = (Vec::new(), Vec::new());
        for _ in 0..1000 {
            for _ in 0..random.usize(..20) {
                let record: Vec<_> = (0..8 * random.usize(1..80)).map(|_| random.u8(..)).collect();
                if produce(&ring, &record) {
                    produced.extend(record);
                }
            }
            let waiting = produced.len() > drained.len();
            assert_eq!(ring.drain(|_| Err(())).is_err(), waiting, "a failed write frees nothing");
            let found = ring.drain(|pieces| {
                drained.extend(pieces.concat());
                Ok::<_, ()>(())
            });
            assert_eq!(found, Ok(waiting));
        }
        assert!(produced == drained);
    }
}
