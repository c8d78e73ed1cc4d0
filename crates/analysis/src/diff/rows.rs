//! Adds up the stacks of several recordings by the text of their keys.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;

use super::events::SharedEvent;
use super::noise::Measurement;
use crate::profile::{self, FrameKey, Key, KeyValue, Profile, Stack, StackFrame};

/// What tells rows apart, and which samples they have.
#[derive(Clone, Default)]
pub struct Grouping {
    /// The columns.
    pub keys: Vec<Key>,
    /// Whether a sample also counts for its callers.
    pub children: bool,
    /// The file names of the only objects that count.
    pub objects: Vec<String>,
    /// The only functions that count.
    pub symbols: Vec<String>,
    /// Whether a function's cell is as in a report, and not its label.
    pub spells_as_perf: bool,
}

/// The samples that have the same text in every column.
pub struct Row {
    /// The text for each key.
    pub cells: Vec<String>,
    /// The names of the objects that the samples were taken in.
    pub objects: BTreeSet<String>,
    /// One for each recording.
    pub measurements: Vec<Measurement>,
}

/// The rows of one event.
pub struct Rows {
    /// In the order of their cells.
    pub rows: Vec<Row>,
    /// For each recording, the samples that are in any row.
    pub total: Vec<Measurement>,
    /// For each recording, the weight of all samples, whatever their threads and functions.
    pub unfiltered: Vec<u128>,
}

impl Grouping {
    /// The options of the profiles that are compared.
    pub fn profile(&self, weight: Option<String>) -> profile::Options {
        profile::Options {
            keys: self.keys.clone(),
            requires_keys: true,
            weight,
            branches: Some(false),
            chains: self.children,
            requires_chains: self.children,
            ..Default::default()
        }
    }

    fn cells(&self, profile: &Profile, stack: &Stack, frame: &StackFrame) -> Vec<String> {
        let cell = |key: &Key| match key {
            Key::Frame(FrameKey::Symbol) if !self.spells_as_perf => frame.label(),
            Key::Frame(key) => KeyValue::of_frame(*key, frame).text,
            _ => {
                let index = profile.keys.iter().position(|own| own == key);
                index.map(|index| profile.value(stack, index).text.clone()).unwrap_or_default()
            }
        };
        self.keys.iter().map(cell).collect()
    }

    /// The rows of an event whose profiles were made with [`Self::profile`].
    pub fn rows(&self, event: &SharedEvent<'_>) -> Rows {
        // By its cells, each row's number and objects.
        let mut found = BTreeMap::<Vec<String>, (usize, BTreeSet<String>)>::new();
        let mut known = FxHashMap::default();
        // The group `None` is the total.
        let mut measured = event.measure(|recording, stack, groups| {
            let (profile, _) = event.parts[recording];
            for &index in [stack.sampled_frame()].iter().chain(stack.chain()) {
                let number = known.entry((recording, stack.values(), index)).or_insert_with(|| {
                    let frame = Some(profile.frame(index))
                        .filter(|it| it.is_among(&self.objects, &self.symbols))?;
                    let (cells, next) = (self.cells(profile, stack, frame), found.len());
                    let (number, objects) = found.entry(cells).or_insert((next, BTreeSet::new()));
                    objects.insert(frame.object_name());
                    Some(*number)
                });
                if number.is_some() {
                    groups.extend([*number, None]);
                }
            }
        });
        let mut take = |group| measured.remove(&group).unwrap_or_else(|| event.nothing());
        let total = take(None);
        let row =
            |(cells, (number, objects))| Row { cells, objects, measurements: take(Some(number)) };
        let unfiltered = event.parts.iter().map(|&(profile, event)| {
            profile.totals[event].counted.weight + profile.totals[event].other_threads.weight
        });
        Rows { rows: found.into_iter().map(row).collect(), total, unfiltered: unfiltered.collect() }
    }
}
