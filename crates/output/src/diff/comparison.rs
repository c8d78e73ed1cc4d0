//! The changes in one event, and which of them are over a limit.

use probeline_analysis::diff::{Change, Grouping, Row, Rows, SharedEvent};
use probeline_analysis::profile::Key;

/// The changes in one event.
pub struct Comparison<'a> {
    pub(super) event: &'a SharedEvent<'a>,
    pub(super) keys: &'a [Key],
    /// The largest change comes first.
    rows: Rows,
    /// The percentage by which a weight may grow.
    pub(super) limit: Option<f64>,
}

impl<'a> Comparison<'a> {
    /// Compares the two sides of an event.
    pub fn new(event: &'a SharedEvent<'a>, grouping: &'a Grouping, limit: Option<f64>) -> Self {
        let mut rows = grouping.rows(event);
        let size = |row: &Row| event.change(&row.measurements).growth().abs();
        rows.rows.sort_by(|a, b| size(b).total_cmp(&size(a)));
        Self { event, keys: &grouping.keys, rows, limit }
    }

    /// Whether no sample was selected.
    pub fn is_empty(&self) -> bool {
        self.rows.rows.is_empty()
    }

    /// The event's name, if it is sampled and the new side has no selected samples.
    pub fn vanished_event(&self) -> Option<&str> {
        (self.event.is_sampled() && self.total().samples()[1] == 0).then_some(self.event.name)
    }

    pub(super) fn total(&self) -> Change<'_> {
        self.event.change(&self.rows.total)
    }

    pub(super) fn rows(&self) -> impl Iterator<Item = (&Row, Change<'_>)> {
        self.rows.rows.iter().map(|row| (row, self.event.change(&row.measurements)))
    }

    pub(super) fn total_fails(&self) -> bool {
        self.limit.is_some_and(|limit| self.total().exceeds(limit))
    }

    pub(super) fn row_fails(&self, change: &Change<'_>) -> bool {
        self.limit.is_some_and(|limit| change.matters_to(&self.total()) && change.exceeds(limit))
    }

    /// Whether the total or a row is over the limit.
    pub fn fails(&self) -> bool {
        self.total_fails() || self.rows().any(|(_, change)| self.row_fails(&change))
    }
}
