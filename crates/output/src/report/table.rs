//! The rows of one event, or of a group of events.

use std::ops::Range;
use std::sync::Arc;

use probeline_analysis::profile::{Key, KeyValue, Total};

use super::calls::{CallTree, Path};
use super::options::Options;
use crate::text::percent;

/// The rows of one event, or of a group. Each list of totals has one for each of its events.
pub struct Table {
    /// `event 'NAME'`, or the same for a group.
    pub title: String,
    /// The index of its first event in the profile.
    pub event: usize,
    /// The totals that percentages are of.
    pub totals: Vec<Total>,
    /// The rows, heaviest first, including those below the limit.
    pub rows: Vec<Row>,
    /// The keys that are shown, each with its index in the profile.
    pub(super) columns: Vec<(usize, Key)>,
    /// Whether a row includes what it calls.
    pub children: bool,
    pub(super) shared: Arc<Shared>,
    /// The nodes of the first event's stacks in the order of the graphs, one stack after another.
    pub(super) nodes: Vec<u32>,
    /// Where each of those stacks lies in `nodes`, and its total.
    pub(super) stacks: Vec<(Range<usize>, Total)>,
}

/// What the tables of a report share.
pub(super) struct Shared {
    pub options: Options,
    pub sample_values: Vec<Arc<[KeyValue]>>,
    pub frame_values: Vec<Box<[KeyValue]>>,
    /// The nodes of the call graphs.
    pub nodes: Vec<KeyValue>,
}

/// The samples that have the same value in every column.
pub struct Row {
    /// The samples that were taken here.
    pub own: Box<[Total]>,
    /// Those, and with `--children` the samples that passed through here.
    pub with_children: Box<[Total]>,
    pub(super) values: RowValues,
    pub(super) paths: Vec<PathStart>,
    /// The length of the longest path.
    pub(super) depth: usize,
    /// The stack that was last added, since recursion must not count a stack twice.
    pub(super) last_stack: usize,
}

/// Indices into [`Shared::sample_values`] and [`Shared::frame_values`].
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct RowValues {
    pub sample: u32,
    pub frame: u32,
}

/// Where a row's part of a stack starts. There is one for each frame of each stack, so it is small.
#[derive(Clone, Copy)]
pub(super) struct PathStart {
    pub stack: u32,
    pub depth: u32,
}

impl Table {
    /// A row's value in each column that is shown.
    pub(super) fn values(&self, row: &Row) -> impl Iterator<Item = &KeyValue> {
        let of_sample = &*self.shared.sample_values[row.values.sample as usize];
        let of_frame = &*self.shared.frame_values[row.values.frame as usize];
        self.columns.iter().map(move |(index, key)| {
            let values = if matches!(key, Key::Frame(_)) { of_frame } else { of_sample };
            // A pipe can add columns after the first samples.
            values.get(*index).unwrap_or(KeyValue::BLANK)
        })
    }

    /// The same with their keys. Rows of two reports that have the same are about the same thing.
    pub fn cells(&self, row: &Row) -> Vec<(Key, KeyValue)> {
        self.columns.iter().map(|(_, key)| key.clone()).zip(self.values(row).cloned()).collect()
    }

    /// A weight as a percentage of the first event's total.
    pub fn percent(&self, weight: u128) -> f64 {
        percent(weight, self.totals[0].weight)
    }

    /// The rows that reach `--percent-limit`.
    pub fn shown_rows(&self) -> &[Row] {
        let limit = self.shared.options.percent_limit;
        let is_shown = |row: &Row| self.percent(row.with_children[0].weight) >= limit;
        &self.rows[..self.rows.partition_point(is_shown)]
    }

    /// The stacks of one of the table's rows.
    pub fn calls(&self, row: &Row) -> CallTree<'_> {
        let path = |start: &PathStart| {
            let (nodes, total) = &self.stacks[start.stack as usize];
            Path { nodes: &self.nodes[nodes.start + start.depth as usize..nodes.end], total }
        };
        CallTree { labels: &self.shared.nodes, paths: row.paths.iter().map(path).collect() }
    }
}

impl Row {
    /// Whether the row has a call graph.
    pub fn has_calls(&self) -> bool {
        !self.paths.is_empty()
    }
}
