//! perf's columns, which compare each recording's shares with those of the first.

use std::io::{self, Write};
use std::str::FromStr;

use probeline_analysis::diff::{Grouping, Recorded, Row, Rows, SharedEvent};
use probeline_analysis::escaped;
use probeline_analysis::profile::{FrameKey, Key};

use crate::text::{lined_up, percent};

/// What is worked out from a row's weight in the first recording and in another.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Computation {
    /// The difference of the shares, with the greatest first.
    Delta,
    /// The same, with the largest in either direction first.
    #[default]
    DeltaAbs,
    /// The other weight divided by the first.
    Ratio,
    /// The difference of the weights, when the first and the other are multiplied by these.
    Weighted(u32, u32),
}

impl FromStr for Computation {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let weighted = || {
            let (first, other) = text.strip_prefix("wdiff:")?.split_once(',')?;
            Some(Self::Weighted(first.parse().ok()?, other.parse().ok()?))
        };
        match text {
            "delta" => Ok(Self::Delta),
            "delta-abs" => Ok(Self::DeltaAbs),
            "ratio" => Ok(Self::Ratio),
            _ => weighted().ok_or("expected delta, delta-abs, ratio or wdiff:N,M"),
        }
    }
}

/// The options of perf's table.
pub struct Shares<'a> {
    /// What the column of each later recording has.
    pub computation: Computation,
    /// Whether there are columns with the weights.
    pub shows_periods: bool,
    /// Whether there are columns that spell out the computation.
    pub shows_formulas: bool,
    /// Whether a row must be in the first recording and in another.
    pub baseline_only: bool,
    /// The index of the recording whose column orders the rows.
    pub order: usize,
    /// Whether shares are of the selected threads and functions, and not of all.
    pub relative: bool,
    /// What comes between cells, which are then not padded.
    pub separator: Option<&'a str>,
    /// Whether the comment lines are left out.
    pub quiet: bool,
}

/// A row's weight in one recording, and that recording's total.
#[derive(Clone, Copy)]
struct Share {
    weight: u128,
    total: u128,
    has_samples: bool,
}

impl Share {
    fn percent(self) -> f64 {
        percent(self.weight, self.total)
    }
}

impl Computation {
    fn heading(self) -> (&'static str, usize) {
        match self {
            Self::Delta => ("Delta", 7),
            Self::DeltaAbs => ("Delta Abs", 9),
            Self::Ratio => ("Ratio", 14),
            Self::Weighted(..) => ("Weighted diff", 14),
        }
    }

    /// The result, which is `None` if it requires a row that the first recording lacks.
    fn value(self, first: Share, other: Share) -> Option<f64> {
        let (base, new) = (first.weight as f64, other.weight as f64);
        match self {
            Self::Delta | Self::DeltaAbs => Some(other.percent() - first.percent()),
            _ if first.weight == 0 => None,
            Self::Ratio => Some(new / base),
            Self::Weighted(a, b) => Some(new * f64::from(b) - base * f64::from(a)),
        }
    }

    fn text(self, first: Share, other: Share) -> String {
        match (self, self.value(first, other)) {
            (_, None) => "N/A".into(),
            (Self::Ratio, Some(value)) => format!("{value:.6}"),
            (Self::Weighted(..), Some(value)) => format!("{value:.0}"),
            (_, Some(value)) => format!("{value:+.2}%"),
        }
    }

    fn formula(self, first: Share, other: Share) -> String {
        let (base, new) = (first.weight, other.weight);
        match self {
            Self::Ratio => format!("{new} / {base}"),
            Self::Weighted(a, b) => format!("({new} * {b}) - ({base} * {a})"),
            _ => format!("({new} * 100 / {}) - ({base} * 100 / {})", other.total, first.total),
        }
    }
}

impl Shares<'_> {
    /// Writes a table for each event.
    pub fn write(
        &self,
        out: &mut dyn Write,
        recordings: &[Recorded],
        events: &[SharedEvent<'_>],
        grouping: &Grouping,
    ) -> io::Result<()> {
        for (index, event) in events.iter().enumerate() {
            if !self.quiet {
                writeln!(out, "{}# Event '{}'\n#", if index > 0 { "\n" } else { "" }, event.name)?;
            }
            if !self.quiet && recordings.len() > 2 {
                writeln!(out, "# Data files:")?;
                for (index, Recorded { name, .. }) in recordings.iter().enumerate() {
                    writeln!(
                        out,
                        "#  [{index}] {name} {}",
                        if index == 0 { "(Baseline)" } else { "" }
                    )?;
                }
                writeln!(out, "#")?;
            }
            self.write_table(out, grouping.rows(event), grouping)?;
        }
        Ok(())
    }

    /// The heading and the width of each column of figures.
    fn columns(&self, recordings: usize) -> Vec<(String, usize)> {
        let of_first = [Some(("Baseline", 8)), self.shows_periods.then_some(("Base period", 14))];
        let of_other = [
            Some(self.computation.heading()),
            self.shows_formulas.then_some(("Formula", 70)),
            self.shows_periods.then_some(("Period", 14)),
        ];
        let mut columns = Vec::new();
        for index in 0..recordings {
            for (name, width) in if index == 0 { &of_first[..] } else { &of_other }.iter().flatten()
            {
                let heading =
                    if recordings > 2 { format!("{name}/{index}") } else { (*name).into() };
                let width = heading.len().max(*width);
                columns.push((heading, width));
            }
        }
        columns
    }

    fn figures(&self, shares: &[Share]) -> Vec<String> {
        let (first, sign) = (shares[0], if self.separator.is_some() { "" } else { "%" });
        let mut cells = vec![first.has_samples.then(|| format!("{:.2}{sign}", first.percent()))];
        cells.extend(self.shows_periods.then(|| Some(first.weight.to_string())));
        for &other in &shares[1..] {
            let texts = [
                Some(self.computation.text(first, other)),
                self.shows_formulas.then(|| self.computation.formula(first, other)),
                self.shows_periods.then(|| other.weight.to_string()),
            ];
            cells.extend(texts.into_iter().flatten().map(|it| other.has_samples.then_some(it)));
        }
        cells.into_iter().map(Option::unwrap_or_default).collect()
    }

    /// Rows that have more of this come first.
    fn rank(&self, shares: &[Share]) -> f64 {
        let (first, chosen) = (shares[0], shares[self.order]);
        let value = self.computation.value(first, chosen);
        match (self.computation, value) {
            _ if !chosen.has_samples => f64::NEG_INFINITY,
            _ if self.order == 0 => first.percent(),
            (_, None) => f64::MIN,
            (Computation::DeltaAbs, Some(value)) => value.abs(),
            (_, Some(value)) => value,
        }
    }

    fn write_table(&self, out: &mut dyn Write, rows: Rows, grouping: &Grouping) -> io::Result<()> {
        let Rows { rows, total, unfiltered } = rows;
        let totals =
            if self.relative { total.iter().map(|it| it.weight).collect() } else { unfiltered };
        let with_shares = |row: Row| {
            let shares = row.measurements.iter().zip(&totals).map(|(own, &total)| Share {
                weight: own.weight,
                total,
                has_samples: own.samples > 0,
            });
            (shares.collect::<Vec<_>>(), row.cells)
        };
        let mut rows: Vec<_> = rows.into_iter().map(with_shares).collect();
        let is_matched =
            |it: &[Share]| it[0].has_samples && it[1..].iter().any(|other| other.has_samples);
        rows.retain(|(shares, _)| !self.baseline_only || is_matched(shares));
        rows.sort_by(|(a, _), (b, _)| {
            self.rank(b).total_cmp(&self.rank(a)).then(b[0].weight.cmp(&a[0].weight))
        });

        let is_shown = |&index: &usize| match grouping.keys[index] {
            _ if grouping.keys.len() == 1 => true,
            Key::Frame(FrameKey::Object) => grouping.objects.len() != 1,
            Key::Frame(FrameKey::Symbol) => grouping.symbols.len() != 1,
            _ => true,
        };
        let keys: Vec<_> = (0..grouping.keys.len()).filter(is_shown).collect();
        let mut columns = self.columns(totals.len());
        let figures = columns.len();
        for &key in &keys {
            let heading = escaped(grouping.keys[key].heading());
            let texts = rows.iter().map(|(_, cells)| &cells[key]).chain([&heading]);
            let width = texts.map(|text| text.chars().count()).max().unwrap_or(0);
            columns.push((heading, width));
        }
        let widths = Vec::from_iter(columns.iter().map(|(_, width)| *width));
        let line = |cells: Vec<String>| match self.separator {
            // A separator inside a name would start another cell.
            Some(it) => Vec::from_iter(cells.iter().map(|cell| cell.replace(it, "."))).join(it),
            None => lined_up(&cells, &widths, figures),
        };
        if !self.quiet {
            writeln!(out, "# {}", line(columns.iter().map(|it| it.0.clone()).collect()))?;
        }
        if !self.quiet && self.separator.is_none() {
            writeln!(out, "# {}\n#", line(columns.iter().map(|it| ".".repeat(it.1)).collect()))?;
        }
        let indent = if self.separator.is_some() { "" } else { "  " };
        for (shares, cells) in &rows {
            let mut all = self.figures(shares);
            all.extend(keys.iter().map(|&key| cells[key].clone()));
            writeln!(out, "{indent}{}", line(all))?;
        }
        Ok(())
    }
}
