//! A row's call graph as text, in perf's four layouts.

use std::io::{self, Write};

use super::graph_style::{GraphStyle, Shape, Value};
use super::keys::{Key, PlaceKey};
use super::table::percent;
use super::{Call, Row, Table, Tally};

const DEFAULT_THRESHOLD: f64 = 0.5;
const MARGIN: &str = "            ";
const BAR: &str = "|          ";
const GAP: &str = "           ";

pub(super) fn write(out: &mut dyn Write, table: &Table, row: &Row) -> io::Result<()> {
    let options = &table.common.options;
    let limit = Some(options.percent_limit).filter(|&limit| limit > 0.0);
    let threshold = options.graph.threshold.or(limit).unwrap_or(DEFAULT_THRESHOLD);
    let total = table.totals[0].weight;
    let mut graph = Graph { out, style: options.graph, threshold, total, lines: 0 };
    let weight = row.with_children[0].weight;
    if graph.style.shape != Shape::Fractal && weight < graph.least(total) {
        return Ok(());
    }
    match graph.style.shape {
        Shape::None => Ok(()),
        Shape::Flat | Shape::Folded => graph.write_paths(table, row),
        Shape::Graph | Shape::Fractal => graph.write_tree(table, row),
    }
}

struct Graph<'a> {
    out: &'a mut dyn Write,
    style: GraphStyle,
    threshold: f64,
    total: u64,
    lines: usize,
}

/// The branches at one place of a tree that are still to be written.
struct Level<'a> {
    calls: std::vec::IntoIter<Call<'a>>,
    /// What their percentages are of.
    whole: u64,
    /// In a fractal, what the threshold has cut here.
    hidden: Option<u64>,
    /// The length of the indentation at this level.
    indent: usize,
}

impl Graph<'_> {
    fn least(&self, whole: u64) -> u64 {
        (whole as f64 * self.threshold / 100.0) as u64
    }

    /// What the percentages are of, below a place that has this weight.
    fn whole(&self, parent: u64) -> u64 {
        if self.style.shape == Shape::Fractal { parent } else { self.total }
    }

    fn value(&self, tally: Tally, whole: u64) -> String {
        match self.style.value {
            Value::Percent => format!("{:.2}%", percent(tally.weight, whole)),
            Value::Period => tally.weight.to_string(),
            Value::Count => tally.samples.to_string(),
        }
    }

    fn line(&mut self, parts: &[&str]) -> io::Result<()> {
        self.lines += 1;
        parts.iter().chain(&["\n"]).try_for_each(|part| self.out.write_all(part.as_bytes()))
    }

    fn write_paths(&mut self, table: &Table, row: &Row) -> io::Result<()> {
        let paths = table.calls(row).whole_paths(self.least(self.total));
        for (tally, names) in paths.into_iter().take(self.style.limit.unwrap_or(usize::MAX)) {
            let value = self.value(tally, self.total);
            if self.style.shape == Shape::Folded {
                self.line(&[&value, " ", &names.join(";")])?;
                continue;
            }
            self.line(&[GAP, &value])?;
            names.iter().try_for_each(|name| self.line(&[MARGIN, "    ", name]))?;
            self.line(&[])?;
        }
        Ok(())
    }

    fn write_tree(&mut self, table: &Table, row: &Row) -> io::Result<()> {
        let weight = row.with_children[0].weight;
        let mut calls = table.calls(row).split(self.least(self.whole(weight)));
        let mut indent = MARGIN.to_owned();
        // A trunk that holds the whole row needs no percentage.
        if calls.len() == 1
            && let Some(trunk) = calls.pop_if(|call| call.tally.weight == weight)
        {
            let repeats_row =
                matches!(table.columns.first(), Some((_, Key::Place(PlaceKey::Symbol))));
            for (index, name) in trunk.names.iter().skip(repeats_row.into()).enumerate() {
                if index == 0 {
                    self.line(&[MARGIN, "|"])?;
                    indent += "   ";
                }
                self.line(&[MARGIN, if index == 0 { "---" } else { "   " }, name])?;
            }
            calls = trunk.further.split(self.least(self.whole(weight - trunk.ending.weight)));
        }
        self.write_branches(calls, weight, indent)?;
        if self.lines > 0 { self.line(&[]) } else { Ok(()) }
    }

    fn level<'a>(&self, mut calls: Vec<Call<'a>>, parent: u64, indent: usize) -> Level<'a> {
        calls.truncate(self.style.limit.unwrap_or(usize::MAX));
        let hidden = calls.iter().fold(parent, |rest, call| rest.saturating_sub(call.tally.weight));
        let shows_rest = self.style.shape == Shape::Fractal && hidden > 0 && !calls.is_empty();
        let (calls, whole) = (calls.into_iter(), self.whole(parent));
        Level { calls, whole, hidden: shows_rest.then_some(hidden), indent }
    }

    /// A stack can be too deep for recursion.
    fn write_branches(
        &mut self,
        calls: Vec<Call<'_>>,
        parent: u64,
        mut indent: String,
    ) -> io::Result<()> {
        let mut levels = vec![self.level(calls, parent, indent.len())];
        while let Some(level) = levels.last_mut() {
            indent.truncate(level.indent);
            let Some(call) = level.calls.next() else {
                if let Some(weight) = level.hidden {
                    let value = self.value(Tally { weight, samples: 0 }, level.whole);
                    self.line(&[&indent, " --", &value, "--[...]"])?;
                }
                levels.pop();
                continue;
            };
            let bar = if level.calls.len() > 0 || level.hidden.is_some() { BAR } else { GAP };
            let value = self.value(call.tally, level.whole);
            self.line(&[&indent, BAR])?;
            self.line(&[&indent, &bar[..1], "--", &value, "--", call.names[0]])?;
            indent += bar;
            call.names[1..].iter().try_for_each(|name| self.line(&[&indent, name]))?;
            let further = call.tally.weight.saturating_sub(call.ending.weight);
            let calls = call.further.split(self.least(self.whole(further)));
            levels.push(self.level(calls, further, indent.len()));
        }
        Ok(())
    }
}
