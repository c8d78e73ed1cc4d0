//! Counts what a recording says is missing from it.

use std::collections::BTreeMap;

use probeline_perf_data::Metadata;
use probeline_perf_data::attr::{Flags, ReadFormat};

use crate::Warning;

/// The counts of lost, filtered and throttled samples.
#[derive(Default)]
pub struct Losses {
    /// The sum of the `LOST` records, which do not say which event's records a ring dropped.
    in_rings: u64,
    /// A recorder writes `LOST_SAMPLES` records for the same drops as `in_rings`, so the two are
    /// never added together.
    by_event: BTreeMap<usize, EventLosses>,
    /// Whether each event's count is complete, as in a finished probeline file. `in_rings` is then
    /// ignored: a ring reports a loss only with its next record, which can be in the next file.
    are_all_attributed: bool,
    /// For each event, whether its ring is overwritten. Such a ring loses records only while it is
    /// paused.
    is_overwritten: Vec<bool>,
}

/// What is missing from one event.
#[derive(Clone, Copy, Default)]
pub struct EventLosses {
    /// The number of samples that were lost.
    pub lost: u64,
    /// The number of samples that a filter dropped on purpose, which is no loss.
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
        let has_counts =
            metadata.events.iter().all(|it| it.attr.read_format.contains(ReadFormat::LOST));
        self.are_all_attributed = is_ours(metadata)
            && has_counts
            && metadata.header.data.is_some()
            && !metadata.is_checkpoint;
        let flags = metadata.events.iter().map(|event| event.attr.flags);
        self.is_overwritten = flags.map(|it| it.contains(Flags::WRITE_BACKWARD)).collect();
    }

    pub(crate) fn add_ring_loss(&mut self, count: u64) {
        self.in_rings = self.in_rings.saturating_add(count);
    }

    /// Counts a `LOST_SAMPLES` record.
    pub(crate) fn add_missing_samples(&mut self, event: usize, count: u64, filtered: bool) {
        let losses = self.by_event.entry(event).or_default();
        let total = if filtered { &mut losses.filtered } else { &mut losses.lost };
        *total = total.saturating_add(count);
    }

    pub(crate) fn add_throttle(&mut self, event: usize) {
        self.by_event.entry(event).or_default().throttles += 1;
    }

    /// The records that full rings dropped, whichever event's they were.
    pub fn in_rings(&self) -> u64 {
        self.in_rings
    }

    /// The samples that are known to be lost from some event.
    pub fn attributed(&self) -> u64 {
        self.by_event.values().fold(0, |sum, losses| losses.lost.saturating_add(sum))
    }

    /// The number of lost samples. A lost record whose event is unknown counts as a sample.
    pub fn total(&self) -> u64 {
        self.attributed().max(if self.are_all_attributed { 0 } else { self.in_rings })
    }

    /// Whether larger rings would have lost less.
    pub fn has_full_rings(&self) -> bool {
        let mut lost = self.nonzero(|losses| losses.lost);
        self.total() > self.attributed() || lost.any(|(event, _)| !self.is_overwritten[event])
    }

    /// What is missing from one event.
    pub fn of_event(&self, event: usize) -> EventLosses {
        self.by_event.get(&event).copied().unwrap_or_default()
    }

    /// The events for which `count` is not zero, each with that count.
    fn nonzero(&self, count: fn(&EventLosses) -> u64) -> impl Iterator<Item = (usize, u64)> {
        let counts = self.by_event.iter().map(move |(&event, losses)| (event, count(losses)));
        counts.filter(|&(_, count)| count > 0)
    }

    pub(crate) fn warnings(&self, names: &[String]) -> Vec<Warning> {
        let mut warnings = Vec::new();
        if self.total() > self.attributed() {
            warnings.push(Warning::LostRecords(self.in_rings));
        }
        for (index, count) in self.nonzero(|losses| losses.lost) {
            let event = names[index].clone();
            warnings.push(if self.is_overwritten[index] {
                Warning::LostWhilePaused { event, count }
            } else {
                Warning::LostOfEvent { event, count }
            });
        }
        for (index, count) in self.nonzero(|losses| losses.throttles) {
            warnings.push(Warning::Throttled { event: names[index].clone(), count });
        }
        for (index, count) in self.nonzero(|losses| losses.filtered) {
            warnings.push(Warning::Filtered { event: names[index].clone(), count });
        }
        warnings
    }
}
