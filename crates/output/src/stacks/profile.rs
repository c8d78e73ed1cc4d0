//! The sums of all samples, by thread and stack.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{AddAssign, RangeInclusive};

use super::mappings::Mappings;
use super::{Measure, Place, Run};
use crate::{IndexMap, IndexSet};

/// What a walk's pieces add up to.
#[derive(Default)]
pub struct Tally {
    /// Numbers of places, root first.
    pub(crate) stacks: IndexSet<Box<[u32]>>,
    pub(crate) totals: IndexMap<Key, Total>,
    pub(crate) timeline: Vec<Moment>,
    pub(crate) mappings: Mappings,
    /// Those of the first and the last sample.
    pub(crate) times: Option<RangeInclusive<u64>>,
    by_event: BTreeMap<usize, Total>,
    unweighed: BTreeMap<usize, u64>,
    with_chains: BTreeSet<usize>,
}

/// A [`Tally`] with the names of its events and frames.
pub struct Profile {
    pub(crate) events: Vec<Event>,
    pub(crate) places: Vec<Place>,
    pub(crate) tally: Tally,
}

#[derive(Clone, Debug)]
pub(crate) struct Event {
    /// Escaped.
    pub name: String,
    /// `None` if it lacks what was asked for.
    pub measure: Option<Measure>,
    /// Whether `--weight` chose that.
    pub is_measure_chosen: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Key {
    pub event: usize,
    pub pid: i32,
    pub tid: i32,
    /// The place that has the thread's name.
    pub thread: u32,
    pub stack: u32,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Total {
    pub samples: u64,
    pub weight: u128,
}

/// One sample.
pub(crate) struct Moment {
    pub key: Key,
    pub time: u64,
    pub weight: u64,
    pub fields: Box<str>,
}

/// An event that has samples in a profile.
pub(crate) struct Sampled<'a> {
    pub index: usize,
    /// No other has it.
    pub name: String,
    pub measure: &'a Measure,
    pub is_measure_chosen: bool,
    pub total: Total,
}

impl AddAssign for Total {
    fn add_assign(&mut self, other: Self) {
        self.samples += other.samples;
        self.weight += other.weight;
    }
}

impl Tally {
    /// Takes a run's samples, and leaves it empty.
    pub fn add(&mut self, run: &mut Run) {
        let mut start = 0;
        for taken in run.samples.drain(..) {
            let stack = &run.places[start..taken.places_end];
            start = taken.places_end;
            let known = self.stacks.get_index_of(stack);
            let stack = known.unwrap_or_else(|| self.stacks.insert_full(stack.into()).0);
            let (key, weight) = (Key { stack: stack as u32, ..taken.key }, taken.weight);
            let one = Total { samples: 1, weight: weight.into() };
            *self.totals.entry(key).or_default() += one;
            *self.by_event.entry(key.event).or_default() += one;
            self.with_chains.extend(taken.has_chain.then_some(key.event));
            let time = taken.time;
            let (first, last) = self.times.take().map_or((time, time), RangeInclusive::into_inner);
            self.times = Some(first.min(time)..=last.max(time));
            if let Some(fields) = taken.fields {
                self.timeline.push(Moment { key, time, weight, fields });
            }
        }
        run.changes.drain(..).for_each(|change| self.mappings.apply(change));
        run.places.clear();
        for event in run.unweighed.drain(..) {
            *self.unweighed.entry(event).or_default() += 1;
        }
    }
}

impl Profile {
    /// How many samples it holds.
    pub fn samples(&self) -> u64 {
        self.tally.by_event.values().map(|total| total.samples).sum()
    }

    /// Says which of the selected samples it does not hold.
    pub fn omissions(&self) -> impl Iterator<Item = String> {
        self.tally.unweighed.iter().map(|(&event, count)| {
            let Event { name, measure, .. } = &self.events[event];
            let reason = match measure {
                Some(measure) => format!("their {} is missing or negative", measure.name()),
                None => "it lacks what --weight names".into(),
            };
            format!("left out {count} samples of '{name}': {reason}")
        })
    }

    /// The names of the events whose samples have one frame each.
    pub fn without_chains(&self) -> impl Iterator<Item = String> {
        let sampled = self.sampled().into_iter();
        sampled.filter(|it| !self.tally.with_chains.contains(&it.index)).map(|it| it.name)
    }

    pub(crate) fn sampled(&self) -> Vec<Sampled<'_>> {
        let mut names = BTreeSet::new();
        let sampled = self.tally.by_event.iter().filter_map(|(&index, &total)| {
            let &Event { ref name, ref measure, is_measure_chosen } = &self.events[index];
            let name = if names.insert(name) { name.clone() } else { format!("{name}#{index}") };
            Some(Sampled { index, name, measure: measure.as_ref()?, is_measure_chosen, total })
        });
        sampled.collect()
    }

    /// The numbers of its places, root first.
    pub(crate) fn stack(&self, key: &Key) -> &[u32] {
        &self.tally.stacks[key.stack as usize]
    }

    pub(crate) fn place(&self, number: u32) -> &Place {
        &self.places[number as usize]
    }
}
