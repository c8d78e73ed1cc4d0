//! Totals by key as a table for people, as separated values or as JSON Lines.

mod json;
mod separated;
mod text;

use std::io;
use std::time::Duration;

use probeline_analysis::distribution::Distribution;
use probeline_analysis::totals::{Column, Row, Statistic, Table};

use crate::stat::{Layout, Style};
use crate::text::exact_seconds;

/// Writes the tables of one interval after another.
pub struct TotalsWriter {
    layout: Layout,
    /// Whether separated values have got their line of headings.
    has_headings: bool,
}

impl TotalsWriter {
    /// Fails if the layout's separator is not one that CSV can have.
    pub fn new(layout: Layout) -> Result<Self, &'static str> {
        match &layout.style {
            Style::Separated(separator) if separator.len() != 1 => {
                Err("totals are CSV, so their separator must be one ASCII character")
            }
            _ => Ok(Self { layout, has_headings: false }),
        }
    }

    /// The text of one table for each event. `end` is the time at which their interval ended.
    pub fn write(&mut self, tables: &[Table], end: Option<Duration>) -> io::Result<Vec<u8>> {
        let end = end.map(exact_seconds);
        let end = end.as_deref();
        Ok(match &self.layout.style {
            Style::Text => text::write(tables, end, self.layout.groups_digits),
            Style::Json => json::write(tables, end).into(),
            Style::Separated(separator) => {
                let needs_headings = !std::mem::replace(&mut self.has_headings, true);
                separated::write(tables, end, separator.as_bytes()[0], needs_headings)?
            }
        })
    }
}

/// Why a line has no key.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Keyless {
    /// The kernel's table was full.
    Other,
    Lost,
    Skipped,
}

impl Keyless {
    fn name(self) -> &'static str {
        match self {
            Self::Other => "other",
            Self::Lost => "lost",
            Self::Skipped => "skipped",
        }
    }
}

/// One line of a table.
struct Line<'a> {
    row: Option<&'a Row>,
    count: u64,
    keyless: Option<Keyless>,
}

/// The rows, and then all that they lack.
fn lines(table: &Table) -> impl Iterator<Item = Line<'_>> {
    fn of_row(row: &Row, keyless: Option<Keyless>) -> Line<'_> {
        Line { row: Some(row), count: row.count, keyless }
    }
    let missing = [(table.lost, Keyless::Lost), (table.skipped, Keyless::Skipped)];
    let missing = missing.into_iter().filter(|&(count, _)| count > 0);
    (table.rows.iter().map(|row| of_row(row, None)))
        .chain(table.rest.iter().map(|row| of_row(row, Some(Keyless::Other))))
        .chain(missing.map(|(count, why)| Line { row: None, count, keyless: Some(why) }))
}

/// One number that a column gives.
#[derive(Clone, Copy)]
enum Figure {
    Whole(i128),
    Mean(f64),
}

impl std::fmt::Display for Figure {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Whole(number) => write!(f, "{number}"),
            Self::Mean(mean) => write!(f, "{mean:.2}"),
        }
    }
}

const PERCENTILES: [(&str, u8); 3] = [("p50", 50), ("p90", 90), ("p99", 99)];

/// The names of the figures that a statistic gives.
fn figure_names(statistic: Statistic) -> Vec<&'static str> {
    match statistic {
        Statistic::Sum => vec!["sum"],
        Statistic::Min => vec!["min"],
        Statistic::Max => vec!["max"],
        Statistic::Avg => vec!["avg"],
        Statistic::Hist => PERCENTILES.map(|(name, _)| name).into(),
    }
}

impl Line<'_> {
    /// The values behind a column. The rest of a full table has no histogram.
    fn values(&self, column: &Column) -> Option<&Distribution> {
        let is_known = self.keyless.is_none() || column.measure.statistic != Statistic::Hist;
        self.row?.values.get(column.value).filter(|_| is_known)
    }

    /// One for each of the column's [`figure_names`].
    fn figures(&self, column: &Column) -> Vec<Option<Figure>> {
        let values = self.values(column);
        let summary = values.and_then(Distribution::summary);
        match column.measure.statistic {
            Statistic::Sum => vec![summary.map(|it| Figure::Whole(it.sum))],
            Statistic::Min => vec![summary.map(|it| Figure::Whole(it.least))],
            Statistic::Max => vec![summary.map(|it| Figure::Whole(it.most))],
            Statistic::Avg => vec![summary.map(|it| Figure::Mean(it.mean()))],
            Statistic::Hist => PERCENTILES
                .map(|(_, percent)| values?.percentile(percent).map(Figure::Whole))
                .into(),
        }
    }

    /// The counts by powers of two, if the table has a histogram and this line has values.
    fn histogram(&self, table: &Table) -> Option<Vec<(Option<u32>, u64)>> {
        let column = table.column(Statistic::Hist)?;
        Some(self.values(column)?.by_powers_of_two()).filter(|bars| !bars.is_empty())
    }
}

/// The least value that a bar of a histogram counts.
fn lower_bound(exponent: u32) -> u128 {
    (1 << exponent) & !1
}
