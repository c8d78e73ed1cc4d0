//! The newest samples of an overwritten event that do not come through a ring of the kernel's.

use std::collections::VecDeque;

use super::Snapshot;

#[derive(Default)]
pub struct OverwriteBuffer {
    batches: VecDeque<Vec<u8>>,
    size: usize,
    limit: usize,
    has_gap: bool,
}

impl OverwriteBuffer {
    /// It keeps about `limit` bytes.
    pub fn new(limit: usize) -> Self {
        Self { limit, ..Self::default() }
    }

    /// Moves all that it has to a snapshot.
    pub fn take_into(&mut self, snapshot: &mut Snapshot) {
        let Self { batches, has_gap, .. } = std::mem::replace(self, Self::new(self.limit));
        snapshot.records.extend(batches.into_iter().flatten());
        snapshot.has_gap |= has_gap;
    }

    pub fn add(&mut self, samples: &[u8]) {
        match self.batches.back_mut().filter(|last| last.len() < self.limit / 16) {
            Some(last) => last.extend_from_slice(samples),
            None => self.batches.push_back(samples.to_vec()),
        }
        self.size += samples.len();
        while let Some(oldest) =
            self.batches.pop_front_if(|oldest| self.size - oldest.len() >= self.limit)
        {
            self.size -= oldest.len();
            self.has_gap = true;
        }
    }
}
