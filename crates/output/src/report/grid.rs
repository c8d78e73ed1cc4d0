//! A table's columns, lined up.

use std::fmt::Write;

use probeline_analysis::profile::{FrameKey, Key, SampleKey, Total};

use super::{Row, Table};
use crate::text::{padded, percent};

/// The text of a table's headings and rows. Headings leave two columns for perf's `# `.
pub struct Grid<'a> {
    table: &'a Table,
    amounts: Vec<(&'static str, Amount)>,
    widths: Vec<usize>,
}

#[derive(Clone, Copy)]
enum Amount {
    ChildrenPercent,
    OwnPercent,
    Samples,
    Weight,
}

impl Amount {
    fn width(self) -> usize {
        match self {
            Self::ChildrenPercent | Self::OwnPercent => 8,
            Self::Samples | Self::Weight => 12,
        }
    }
}

impl<'a> Grid<'a> {
    /// Measures the columns.
    pub fn new(table: &'a Table) -> Self {
        let options = &table.shared.options;
        let amounts = [
            table.children.then_some(("Children", Amount::ChildrenPercent)),
            Some((if table.children { "Self" } else { "Overhead" }, Amount::OwnPercent)),
            (options.show_samples || options.sort.shows_samples)
                .then_some(("Samples", Amount::Samples)),
            (options.show_period || options.sort.shows_period).then_some(match options.weight {
                Some(_) => ("Weight", Amount::Weight),
                None => ("Period", Amount::Weight),
            }),
        ];
        let mut widths: Vec<_> =
            table.columns.iter().map(|(_, key)| heading(key).chars().count()).collect();
        for row in &table.rows {
            for (width, cell) in widths.iter_mut().zip(table.values(row)) {
                *width = cell.text.chars().count().max(*width);
            }
        }
        Self { table, amounts: amounts.into_iter().flatten().collect(), widths }
    }

    fn amount_width(&self, amount: Amount) -> usize {
        amount.width() * self.table.totals.len()
    }

    /// The headings.
    pub fn headings(&self) -> String {
        let amounts =
            self.amounts.iter().map(|&(name, it)| format!("{name:>0$}", self.amount_width(it)));
        let keys = self.table.columns.iter().zip(&self.widths);
        let keys = keys.map(|((_, key), &width)| pad(&heading(key), key, width));
        amounts.chain(keys).collect::<Vec<_>>().join("  ")
    }

    /// Dots under each heading.
    pub(super) fn rules(&self) -> String {
        let amounts = self.amounts.iter().map(|&(_, amount)| self.amount_width(amount));
        let rules = amounts.chain(self.widths.iter().copied()).map(|width| ".".repeat(width));
        rules.collect::<Vec<_>>().join("  ")
    }

    /// The text of one row, which starts with two spaces.
    pub fn row(&self, row: &Row) -> String {
        let mut line = String::new();
        for &(_, amount) in &self.amounts {
            line += "  ";
            for (event, total) in self.table.totals.iter().enumerate() {
                let Total { weight, samples } = row.own[event];
                let share = |weight| percent(weight, total.weight);
                // Writing to a string cannot fail.
                let _ = match amount {
                    Amount::ChildrenPercent => {
                        write!(line, " {:6.2}%", share(row.with_children[event].weight))
                    }
                    Amount::OwnPercent => write!(line, " {:6.2}%", share(weight)),
                    Amount::Samples => write!(line, " {samples:11}"),
                    Amount::Weight => write!(line, " {weight:11}"),
                };
            }
        }
        let cells = self.table.values(row).zip(&self.table.columns).zip(&self.widths);
        for (index, ((cell, (_, key)), &width)) in cells.enumerate() {
            let is_ragged = index + 1 == self.widths.len()
                && matches!(
                    key,
                    Key::Frame(FrameKey::Symbol | FrameKey::SourceLine)
                        | Key::Sample(SampleKey::Trace)
                );
            line += "  ";
            line += &pad(&cell.text, key, if is_ragged { 0 } else { width });
        }
        line
    }
}

fn heading(key: &Key) -> String {
    probeline_analysis::escaped(key.heading())
}

fn pad(text: &str, key: &Key, width: usize) -> String {
    padded(text, width, matches!(key, Key::Sample(SampleKey::Field(_))))
}
