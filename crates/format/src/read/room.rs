//! How much memory the copies of records may take while they wait to be sorted.

use std::hint::black_box;

/// This much is taken without asking.
const STEP: usize = 32 << 20;
const MOST: usize = 2 << 30;
/// So that a small compressed file cannot take much.
const PER_STORED_BYTE: usize = 256;

#[derive(Default)]
pub(super) struct Room {
    granted: usize,
}

impl Room {
    /// Whether `size` bytes may wait, when `stored` bytes of the recording have been read.
    #[inline]
    pub fn holds(&mut self, size: usize, stored: u64) -> bool {
        size <= self.granted + STEP || self.grow(size, stored)
    }

    #[cold]
    fn grow(&mut self, size: usize, stored: u64) -> bool {
        let fair = (stored as usize).saturating_mul(PER_STORED_BYTE).clamp(4 * STEP, MOST);
        // Under `ulimit`, growing and sorting must still find memory, or the process would abort.
        let fits = size <= fair && black_box(Vec::<u8>::new().try_reserve_exact(3 * size)).is_ok();
        if fits {
            self.granted = size;
        }
        fits
    }
}
