//! Counts what a recording says is missing from it.

use std::collections::BTreeMap;

use probeline_perf_data::Metadata;
use probeline_perf_data::attr::Flags;

use crate::Warning;

/// The counts of lost, filtered and throttled samples.
#[derive(Default)]
pub struct Losses {
    /// The sum of the `LOST` records, which do not say which event's records a ring dropped.
    in_rings: u64,
    /// The sums of the `LOST_SAMPLES` records. A recorder writes these for the same drops as
    /// `in_rings`, so the two are never added together.
    by_event: BTreeMap<usize, u64>,
    /// What filters dropped on purpose, which is no loss.
    filtered: BTreeMap<usize, u64>,
    throttles: BTreeMap<usize, u64>,
    /// Whether each event's count is whole, as in a finished file of ours. A ring tells of a loss
    /// only with its next record, so its own count can be of the file before.
    are_all_attributed: bool,
    /// For each event, whether its ring is overwritten. Such a ring loses records only while it is
    /// paused.
    is_overwritten: Vec<bool>,
}

/// What is missing from one event.
pub struct EventLosses {
    /// The number of samples that were lost.
    pub lost: u64,
    /// The number of samples that a filter dropped.
    pub filtered: u64,
    /// How often the kernel throttled the event.
    pub throttles: u64,
}

/// Whether probeline made the recording.
pub fn is_ours(metadata: &Metadata) -> bool {
    metadata.header.version.as_ref().is_some_and(|it| it.starts_with(b"probeline"))
}

impl Losses {
    pub(crate) fn describe(&mut self, metadata: &Metadata) {
        self.are_all_attributed =
            is_ours(metadata) && metadata.header.data.is_some() && !metadata.is_checkpoint;
        let flags = metadata.events.iter().map(|event| event.attr.flags);
        self.is_overwritten = flags.map(|it| it.contains(Flags::WRITE_BACKWARD)).collect();
    }

    pub(crate) fn add_ring_loss(&mut self, count: u64) {
        self.in_rings = self.in_rings.saturating_add(count);
    }

    /// Counts a `LOST_SAMPLES` record.
    pub(crate) fn add_missing_samples(&mut self, event: usize, count: u64, filtered: bool) {
        let totals = if filtered { &mut self.filtered } else { &mut self.by_event };
        let total = totals.entry(event).or_default();
        *total = total.saturating_add(count);
    }

    pub(crate) fn add_throttle(&mut self, event: usize) {
        *self.throttles.entry(event).or_default() += 1;
    }

    /// The records that full rings dropped, whichever event's they were.
    pub fn in_rings(&self) -> u64 {
        self.in_rings
    }

    /// The samples that are known to be lost from some event.
    pub fn attributed(&self) -> u64 {
        self.by_event.values().fold(0, |sum, &count| count.saturating_add(sum))
    }

    /// What is missing from this recording. A record of no known event counts as a sample.
    pub fn total(&self) -> u64 {
        self.attributed().max(if self.are_all_attributed { 0 } else { self.in_rings })
    }

    /// Whether larger rings would have lost less.
    pub fn has_full_rings(&self) -> bool {
        let overflowed =
            |(&event, &count): (&usize, &u64)| count > 0 && !self.is_overwritten[event];
        self.total() > self.attributed() || self.by_event.iter().any(overflowed)
    }

    /// What is missing from one event.
    pub fn of_event(&self, event: usize) -> EventLosses {
        let count = |counts: &BTreeMap<usize, u64>| counts.get(&event).copied().unwrap_or(0);
        EventLosses {
            lost: count(&self.by_event),
            filtered: count(&self.filtered),
            throttles: count(&self.throttles),
        }
    }

    pub(crate) fn warnings(&self, names: &[String]) -> Vec<Warning> {
        let in_all =
            (self.total() > self.attributed()).then_some(Warning::LostRecords(self.in_rings));
        let lost = self.by_event.iter().filter(|&(_, &count)| count > 0);
        let lost = lost.map(|(&event, &count)| {
            if self.is_overwritten[event] {
                Warning::LostWhilePaused { event: names[event].clone(), count }
            } else {
                Warning::LostOfEvent { event: names[event].clone(), count }
            }
        });
        let throttled = (self.throttles.iter())
            .map(|(&event, &count)| Warning::Throttled { event: names[event].clone(), count });
        let filtered = (self.filtered.iter())
            .map(|(&event, &count)| Warning::Filtered { event: names[event].clone(), count });
        in_all.into_iter().chain(lost).chain(throttled).chain(filtered).collect()
    }
}
