//! The newest samples of an overwritten event that do not come through a ring of the kernel's.

use std::collections::VecDeque;

use probeline_host::cpus;

use super::Snapshot;

#[derive(Default)]
pub struct OverwriteBuffer {
    batches: VecDeque<Vec<u8>>,
    size: usize,
    limit: usize,
    has_gap: bool,
}

impl OverwriteBuffer {
    /// It keeps about as much as a ring of this many pages on each CPU.
    pub fn like_rings(pages: usize) -> Self {
        Self { limit: pages * rustix::param::page_size() * cpus::online_count(), ..Self::default() }
    }

    /// Moves all that it has to a snapshot.
    pub fn take_into(&mut self, snapshot: &mut Snapshot) {
        let empty = Self { limit: self.limit, ..Self::default() };
        let Self { batches, has_gap, .. } = std::mem::replace(self, empty);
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
