//! The reading end of a BPF ring buffer.
//!
//! libbpf's own reader goes on for as long as there are records, which would starve perf's rings.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering, fence};

use memmap2::{MmapOptions, MmapRaw};

use super::{Map, ffi, map_type};
use crate::shared_memory::SharedMemory;

const HEADER_SIZE: usize = ffi::BPF_RINGBUF_HDR_SZ as usize;

/// A mapped ring buffer.
pub struct RingBuffer {
    fd: OwnedFd,
    /// A page that starts with our position.
    consumer: SharedMemory,
    /// A page that starts with the programs' position, and then the records, mapped twice over.
    producer: MmapRaw,
    size: usize,
}

impl RingBuffer {
    /// Maps a ring buffer.
    pub fn map(map: &Map) -> io::Result<Self> {
        if map.definition().map_type != map_type::RINGBUF {
            return Err(io::ErrorKind::InvalidInput.into());
        }
        let (page, size) = (rustix::param::page_size(), map.definition().max_entries as usize);
        let producer = MmapOptions::new()
            .offset(page as u64)
            .len(page + 2 * size)
            .map_raw_read_only(map.as_raw_fd())?;
        let consumer = SharedMemory::map(map.as_fd(), page)?;
        Ok(Self { fd: map.as_fd().try_clone_to_owned()?, consumer, producer, size })
    }

    /// Passes each record that is complete at the time of the call to `take`. Returns the fraction
    /// of the ring that they filled.
    pub fn drain(&mut self, mut take: impl FnMut(&[u8])) -> f32 {
        // Read-only memory allows only relaxed loads, so fences give them their order.
        // SAFETY: the position starts the mapping, which is aligned to a page.
        let end = unsafe { AtomicU64::from_ptr(self.producer.as_mut_ptr().cast()) }
            .load(Ordering::Relaxed);
        fence(Ordering::Acquire);
        let start = self.consumer.double_word(0).load(Ordering::Relaxed);
        let records = self.producer.as_mut_ptr().wrapping_add(self.producer.len() - 2 * self.size);
        let mut position = start;
        while position < end {
            let record = records.wrapping_add(position as usize % self.size);
            // SAFETY: it lies in the first copy of the records, which are aligned to 8 bytes.
            let header = unsafe { AtomicU32::from_ptr(record.cast()) }.load(Ordering::Relaxed);
            fence(Ordering::Acquire);
            if header & ffi::BPF_RINGBUF_BUSY_BIT != 0 {
                break;
            }
            let length =
                ((header & !ffi::BPF_RINGBUF_DISCARD_BIT) as usize).min(self.size - HEADER_SIZE);
            if header & ffi::BPF_RINGBUF_DISCARD_BIT == 0 {
                // SAFETY: it ends within the second copy, and no program touches a finished record
                // until our position has passed it, which is after the borrow has ended.
                take(unsafe { std::slice::from_raw_parts(record.add(HEADER_SIZE), length) });
            }
            position += (HEADER_SIZE + length).next_multiple_of(8) as u64;
            self.consumer.double_word(0).store(position, Ordering::Release);
        }
        (position - start) as f32 / self.size as f32
    }
}

impl AsFd for RingBuffer {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}
