//! Makes one profile of several, as a display of the last few intervals needs.

use std::sync::Arc;

use super::key_value::KeyValue;
use super::keys::Key;
use super::snapshot::{EventTotals, Profile};
use super::stack::{Stack, StackFrame, Total};
use crate::{IndexMap, IndexSet};

impl Profile {
    /// The stacks that `is_wanted` keeps of some profiles of one walk, told apart only by `keys`. Those
    /// must be among the profiles' own. Timelines and measured fields are left out.
    pub fn combine(
        parts: &[&Self],
        keys: &[Key],
        is_wanted: impl Fn(&Self, &Stack) -> bool,
    ) -> Self {
        let Some(last) = parts.last() else { return Self::default() };
        let mut frames = IndexSet::from_iter([StackFrame::unknown()]);
        let mut values = IndexSet::<Arc<[KeyValue]>>::default();
        let mut stacks = IndexMap::<Stack, Total>::default();
        let mut totals = vec![EventTotals::default(); last.events.len()];
        for part in parts {
            let positions = part.positions(keys);
            let new_frames: Vec<_> =
                part.frames.iter().map(|it| frames.insert_full(it.clone()).0 as u32).collect();
            let chosen = |all: &[KeyValue]| {
                positions.iter().map(|&at| all.get(at).cloned().unwrap_or_default()).collect()
            };
            let new_values: Vec<_> =
                part.values.iter().map(|it| values.insert_full(chosen(it)).0 as u32).collect();
            for (stack, total) in part.stacks.iter().filter(|(stack, _)| is_wanted(part, stack)) {
                *stacks.entry(stack.renumbered(&new_values, &new_frames)).or_default() += *total;
                totals[stack.event()].counted += *total;
            }
        }
        let (mut events, positions) = (last.events.clone(), last.positions(keys));
        for event in &mut events {
            event.has_key =
                positions.iter().map(|&at| event.has_key.get(at) == Some(&true)).collect();
        }
        Self {
            keys: keys.into(),
            events,
            totals,
            counts_branches: last.counts_branches,
            stacks: stacks.into_iter().collect(),
            frames: frames.into_iter().collect(),
            values: values.into_iter().collect(),
            ..Self::default()
        }
    }

    /// The index of each of these keys among its own. That of any other is past the end.
    fn positions(&self, keys: &[Key]) -> Vec<usize> {
        let position = |key| self.keys.iter().position(|own| own == key).unwrap_or(usize::MAX);
        keys.iter().map(position).collect()
    }
}
