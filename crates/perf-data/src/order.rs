//! Puts records that were stored ring by ring back into time order.
//!
//! A round is one pass of the recorder over all rings. No record after the end of a round is older
//! than the newest record of the round before it. So at the end of each round, the records up to
//! that time can be released.

use std::mem;

/// A queue of items, released oldest first. Items of equal time keep their order.
#[derive(Debug, Default)]
pub struct Sorter<T> {
    waiting: Vec<(u64, T)>,
    /// When this round ends, the items up to this time are released.
    limit: u64,
    released_until: u64,
    late: u64,
}

impl<T> Sorter<T> {
    /// Queues an item.
    #[inline]
    pub fn push(&mut self, time: u64, item: T) {
        self.late += u64::from(time < self.released_until);
        self.waiting.push((time, item));
    }

    /// Ends a round, and appends to `ready` the items that nothing can precede any more.
    pub fn end_round(&mut self, ready: &mut Vec<T>) {
        let newest = self.waiting.iter().map(|&(time, _)| time).max().unwrap_or(self.limit);
        let limit = mem::replace(&mut self.limit, newest);
        self.release_until(limit, ready);
    }

    /// Appends to `ready` the items up to the time `limit`.
    pub(crate) fn release_until(&mut self, limit: u64, ready: &mut Vec<T>) {
        // Each ring is a sorted run, which the stable sort finds and merges.
        self.waiting.sort_by_key(|&(time, _)| time);
        let due = self.waiting.partition_point(|&(time, _)| time <= limit);
        if let Some(&(time, _)) = self.waiting[..due].last() {
            self.released_until = time;
        }
        ready.extend(self.waiting.drain(..due).map(|(_, item)| item));
    }

    /// Appends every queued item to `ready`.
    pub fn flush(&mut self, ready: &mut Vec<T>) {
        self.release_until(u64::MAX, ready);
        self.limit = self.released_until;
    }

    /// How many items came after a newer one had been released.
    pub fn late(&self) -> u64 {
        self.late
    }

    pub(crate) fn len(&self) -> usize {
        self.waiting.len()
    }

    pub(crate) fn waiting_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.waiting.iter_mut().map(|(_, item)| item)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rings_drained_in_rounds_come_out_sorted_and_stable() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let (mut sorter, mut stored, mut ready) = (Sorter::default(), Vec::new(), Vec::new());
            let mut rings = vec![Vec::new(); rng.usize(1..5)];
            let mut now = 1;
            for _round in 0..rng.usize(1..8) {
                for drained in 0..rings.len() {
                    for _ in 0..rng.usize(..10) {
                        now += rng.u64(..3);
                        let ring = rng.usize(..rings.len());
                        rings[ring].push(now);
                    }
                    for time in rings[drained].drain(..) {
                        sorter.push(time, (time, stored.len()));
                        stored.push((time, stored.len()));
                    }
                }
                sorter.end_round(&mut ready);
            }
            sorter.flush(&mut ready);
            stored.sort_unstable();
            assert_eq!(ready, stored);
            assert_eq!(sorter.late(), 0);
        }
    }

    #[test]
    fn a_round_releases_the_one_before_and_stragglers_are_counted() {
        let (mut sorter, mut ready) = (Sorter::default(), Vec::new());
        for (round, expected) in [([20, 10], &[][..]), ([30, 15], &[10, 15, 20])] {
            for time in round {
                sorter.push(time, time);
            }
            sorter.end_round(&mut ready);
            assert_eq!(ready, expected);
        }
        sorter.push(5, 5);
        sorter.flush(&mut ready);
        assert_eq!((ready, sorter.late()), (vec![10, 15, 20, 5, 30], 1));
    }
}
