//! Counts a ring's losses from its `LOST` records, on a kernel that keeps no count for each event.
//!
//! The kernel writes such a record only in front of the next record that fits. So until one has
//! come, a ring that was full or paused may have lost more than it has reported.

use probeline_perf_data::attr::SampleType;
use probeline_perf_data::{Records, kind};

use crate::event::{Event, Writer};

#[derive(Default)]
pub struct RingLosses {
    /// The sum of the `LOST` records.
    pub reported: u64,
    /// The size of the largest record that the ring can be given.
    largest_record: usize,
    /// Present while a loss may be unreported. So many of the waiting bytes may be older than that loss.
    older_bytes: Option<usize>,
    has_been_paused: bool,
    /// Whether a `LOST` record may have been overwritten.
    has_lost_reports: bool,
}

impl RingLosses {
    pub fn new(largest_record: usize) -> Self {
        Self { largest_record, ..Self::default() }
    }

    /// Whether more may have been lost than was reported.
    pub fn is_in_doubt(&self) -> bool {
        self.older_bytes.is_some() || self.has_lost_reports
    }

    /// Takes the `records` that were drained from a ring of `size` bytes, and the number of bytes
    /// that were `waiting` in it right after.
    pub fn drained(&mut self, records: &[u8], waiting: usize, size: usize) {
        self.add(records);
        self.older_bytes = if records.len() + waiting + self.largest_record >= size {
            Some(waiting)
        } else {
            self.older_bytes.and_then(|older| older.checked_sub(records.len()))
        };
    }

    /// Takes what an overwritten ring held when it was paused. What this pause drops belongs to the next.
    pub fn paused(&mut self, records: &[u8], has_overwritten: bool) {
        self.add(records);
        self.has_lost_reports |= self.has_been_paused && has_overwritten;
        self.older_bytes = (self.has_been_paused && records.is_empty()).then_some(0);
        self.has_been_paused = true;
    }

    fn add(&mut self, records: &[u8]) {
        let losses = Records::new(records).map_while(Result::ok).filter(|it| it.kind == kind::LOST);
        // The id in front of the count is only that of the event that wrote next.
        let counts = losses.filter_map(|it| it.body.get(8..)?.first_chunk().copied());
        self.reported += counts.map(u64::from_ne_bytes).sum::<u64>();
    }
}

/// A size that none of an event's records can exceed.
pub fn largest_record(Event { attr, writer, .. }: &Event) -> usize {
    const ANY_RECORD: usize = 64 << 10;
    /// A tracepoint's payload has at most 8 KiB, and a mapping's path 4 KiB.
    const WITHOUT_STACKS: usize = 12 << 10;
    if *writer == Writer::Program || attr.sample_type.contains(SampleType::BRANCH_STACK) {
        return ANY_RECORD;
    }
    let stacks = attr.sample_stack_user as usize + 8 * usize::from(attr.sample_max_stack);
    ANY_RECORD.min(WITHOUT_STACKS + stacks)
}

#[cfg(test)]
mod tests {
    use zerocopy::IntoBytes;

    use super::*;

    const SIZE: usize = 1024;
    const LARGEST: usize = 128;

    fn record(kind: u32, words: &[u64]) -> Vec<u8> {
        let size = 8 + size_of_val(words) as u16;
        [kind.as_bytes(), [0, size].as_bytes(), words.as_bytes()].concat()
    }

    /// The kernel's side of a ring.
    #[derive(Default)]
    struct Model {
        bytes: Vec<u8>,
        unreported: u64,
        lost: u64,
    }

    impl Model {
        fn write(&mut self, random: &mut fastrand::Rng, most: usize) {
            for _ in 0..random.usize(..most) {
                let mut next = record(kind::SAMPLE, &vec![7; random.usize(..=(LARGEST - 32) / 8)]);
                if self.unreported > 0 {
                    next = [record(kind::LOST, &[7, self.unreported]), next].concat();
                }
                if self.bytes.len() + next.len() < SIZE {
                    self.bytes.extend(next);
                    self.unreported = 0;
                } else {
                    (self.unreported, self.lost) = (self.unreported + 1, self.lost + 1);
                }
            }
        }
    }

    #[test]
    fn the_count_is_exact_unless_it_is_in_doubt() {
        let mut random = fastrand::Rng::with_seed(10);
        let (mut ring, mut losses, mut exact) = (Model::default(), RingLosses::new(LARGEST), 0);
        for _ in 0..20_000 {
            let [before, meanwhile] = [(); 2].map(|()| random.choice([1, 1, 4, 40]).unwrap());
            ring.write(&mut random, before);
            let length = ring.bytes.len();
            ring.write(&mut random, meanwhile);
            let records: Vec<_> = ring.bytes.drain(..length).collect();
            losses.drained(&records, ring.bytes.len(), SIZE);
            assert!(losses.reported <= ring.lost);
            assert!(losses.is_in_doubt() || losses.reported == ring.lost);
            exact += usize::from(!losses.is_in_doubt());
        }
        assert!(exact > 5000 && ring.lost > 10_000, "{exact} {}", ring.lost);
    }

    #[test]
    fn a_pause_is_in_doubt_until_the_next_record_is_seen() {
        let (mut losses, report) = (RingLosses::new(LARGEST), record(kind::LOST, &[7, 3]));
        for (records, has_overwritten, expected) in [
            (&[][..], true, (0, false)),
            (&[], false, (0, true)),
            (&report, false, (3, false)),
            (&record(kind::SAMPLE, &[7]), true, (3, true)),
            (&report, false, (6, true)),
        ] {
            losses.paused(records, has_overwritten);
            assert_eq!((losses.reported, losses.is_in_doubt()), expected);
        }
    }
}
