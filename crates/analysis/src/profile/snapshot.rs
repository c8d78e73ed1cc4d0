//! A profile at one moment.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::key_value::KeyValue;
use super::keys::Key;
use super::mappings::Mappings;
use super::plan::ProfileEvent;
use super::spots::Spot;
use super::stack::{Stack, StackFrame, Total};
use super::weight::Weight;
use crate::Warning;
use crate::distribution::Distribution;

/// The totals of all samples that a walk had passed when the snapshot was taken.
#[derive(Default)]
pub struct Profile {
    /// The keys that the samples are grouped by.
    pub keys: Vec<Key>,
    /// Every event of the recording, whether or not it is counted.
    pub events: Vec<ProfileEvent>,
    /// What became of the samples of each event.
    pub totals: Vec<EventTotals>,
    /// Whether each branch counts as a sample.
    pub counts_branches: bool,
    /// Each distinct stack with its total, in the order in which they first occurred.
    pub stacks: Vec<(Stack, Total)>,
    /// For each stack, the sum of the squares of its samples' weights. A combined profile has none.
    pub squares: Vec<f64>,
    /// The values of the measured fields in each stack's samples, if any are measured.
    pub measured: FxHashMap<Stack, Vec<Distribution>>,
    /// The frames that stacks refer to. Their order differs from run to run.
    pub frames: Vec<StackFrame>,
    /// The values that stacks refer to. A pipe can add keys after the first samples, so a list can
    /// be shorter than [`Self::keys`].
    pub values: Vec<Arc<[KeyValue]>>,
    /// Every sample in order, if a timeline was asked for.
    pub timeline: Vec<TimedSample>,
    /// Where in their functions the samples lie, if that was asked for.
    pub spots: Vec<Spot>,
    /// The mapped files, if the frames' detail includes them.
    pub mappings: Mappings,
    /// The times of the first and the last sample.
    pub times: Option<RangeInclusive<u64>>,
    /// Which of the selected samples are left out, and why.
    pub warnings: Vec<Warning>,
}

/// What became of the samples of one event.
#[derive(Clone, Copy, Default)]
pub struct EventTotals {
    /// The samples that are in the profile.
    pub counted: Total,
    /// The samples that are left out only because their threads were not selected.
    pub other_threads: Total,
    /// The number of selected samples that have no weight.
    pub unweighed: u64,
    /// Whether any counted sample has a call chain.
    pub has_chains: bool,
}

/// One sample of a timeline.
#[derive(Clone)]
pub struct TimedSample {
    /// The sample's event, values and frames.
    pub stack: Stack,
    /// When the sample was taken.
    pub time: u64,
    /// What the sample weighs.
    pub weight: u64,
    /// The raw data that its fields are read from, if it has any.
    pub raw: Option<Arc<[u8]>>,
    pub(super) sequence: u64,
}

/// An event that has samples in a profile.
pub struct SampledEvent<'a> {
    /// The event's index in the recording.
    pub index: usize,
    /// The event's name, with `#INDEX` added if an earlier event has the same one.
    pub name: String,
    /// What its samples weigh.
    pub weight: &'a Weight,
    /// The total of its samples.
    pub total: Total,
}

impl Profile {
    /// How many samples the profile holds.
    pub fn samples(&self) -> u64 {
        self.totals.iter().map(|totals| totals.counted.samples).sum()
    }

    /// The events that have samples, in order.
    pub fn sampled_events(&self) -> Vec<SampledEvent<'_>> {
        let (mut sampled, mut names) = (Vec::new(), BTreeSet::new());
        for (index, (event, totals)) in self.events.iter().zip(&self.totals).enumerate() {
            if let Some(weight) = &event.weight
                && totals.counted.samples > 0
            {
                let name = &event.name;
                let name =
                    if names.insert(name) { name.clone() } else { format!("{name}#{index}") };
                sampled.push(SampledEvent { index, name, weight, total: totals.counted });
            }
        }
        sampled
    }

    /// The frame that has this index.
    pub fn frame(&self, index: u32) -> &StackFrame {
        &self.frames[index as usize]
    }

    /// The value that a stack has for the key at this index. It is blank for the key of a frame.
    pub fn value(&self, stack: &Stack, key: usize) -> &KeyValue {
        self.values[stack.values() as usize].get(key).unwrap_or(KeyValue::BLANK)
    }
}
