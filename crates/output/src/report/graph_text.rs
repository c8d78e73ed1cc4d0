//! A row's call graph as text, in perf's four layouts.

use std::io::{self, Write};

use probeline_analysis::profile::{FrameKey, Key, Total};

use super::graph_style::{BranchValue, GraphStyle, Shape};
use super::{CallSegment, Row, Table};
use crate::text::percent;

const DEFAULT_THRESHOLD: f64 = 0.5;
const MARGIN: &str = "            ";
const BAR: &str = "|          ";
const GAP: &str = "           ";

pub(super) fn write(out: &mut dyn Write, table: &Table, row: &Row) -> io::Result<()> {
    let options = &table.shared.options;
    let default =
        if options.percent_limit > 0.0 { options.percent_limit } else { DEFAULT_THRESHOLD };
    let threshold = options.graph.threshold.unwrap_or(default);
    let table_weight = table.totals[0].weight;
    let mut graph = GraphWriter { out, style: options.graph, threshold, table_weight, lines: 0 };
    let weight = row.with_children[0].weight;
    if graph.style.shape != Shape::Fractal && weight < graph.least(table_weight) {
        return Ok(());
    }
    match graph.style.shape {
        Shape::None => Ok(()),
        Shape::Flat | Shape::Folded => graph.write_paths(table, row),
        Shape::Graph | Shape::Fractal => graph.write_tree(table, row),
    }
}

struct GraphWriter<'a> {
    out: &'a mut dyn Write,
    style: GraphStyle,
    threshold: f64,
    table_weight: u128,
    lines: usize,
}

/// The branches at one place of a tree that are still to be written.
struct Level<'a> {
    calls: std::vec::IntoIter<CallSegment<'a>>,
    /// What their percentages are of.
    whole: u128,
    /// In a fractal, what the threshold has cut here.
    hidden: Option<u128>,
    /// The length of the indentation at this level.
    indent: usize,
}

impl GraphWriter<'_> {
    fn least(&self, whole: u128) -> u128 {
        (whole as f64 * self.threshold / 100.0) as u128
    }

    /// What the percentages are of, below a place that has this weight.
    fn whole(&self, parent: u128) -> u128 {
        if self.style.shape == Shape::Fractal { parent } else { self.table_weight }
    }

    fn value(&self, total: Total, whole: u128) -> String {
        match self.style.value {
            BranchValue::Percent => format!("{:.2}%", percent(total.weight, whole)),
            BranchValue::Period => total.weight.to_string(),
            BranchValue::Count => total.samples.to_string(),
        }
    }

    fn line(&mut self, parts: &[&str]) -> io::Result<()> {
        self.lines += 1;
        parts.iter().chain(&["\n"]).try_for_each(|part| self.out.write_all(part.as_bytes()))
    }

    fn write_paths(&mut self, table: &Table, row: &Row) -> io::Result<()> {
        let paths = table.calls(row).whole_paths(self.least(self.table_weight));
        for (total, names) in paths.into_iter().take(self.style.limit.unwrap_or(usize::MAX)) {
            let value = self.value(total, self.table_weight);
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
            && let Some(trunk) = calls.pop_if(|call| call.total.weight == weight)
        {
            let repeats_row =
                matches!(table.columns.first(), Some((_, Key::Frame(FrameKey::Symbol))));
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

    fn level<'a>(&self, mut calls: Vec<CallSegment<'a>>, parent: u128, indent: usize) -> Level<'a> {
        calls.truncate(self.style.limit.unwrap_or(usize::MAX));
        let hidden = calls.iter().fold(parent, |rest, call| rest.saturating_sub(call.total.weight));
        let shows_rest = self.style.shape == Shape::Fractal && hidden > 0 && !calls.is_empty();
        let (calls, whole) = (calls.into_iter(), self.whole(parent));
        Level { calls, whole, hidden: shows_rest.then_some(hidden), indent }
    }

    /// A stack can be too deep for recursion.
    fn write_branches(
        &mut self,
        calls: Vec<CallSegment<'_>>,
        parent: u128,
        mut indent: String,
    ) -> io::Result<()> {
        let mut levels = vec![self.level(calls, parent, indent.len())];
        while let Some(level) = levels.last_mut() {
            indent.truncate(level.indent);
            let Some(call) = level.calls.next() else {
                if let Some(weight) = level.hidden {
                    let value = self.value(Total { weight, samples: 0 }, level.whole);
                    self.line(&[&indent, " --", &value, "--[...]"])?;
                }
                levels.pop();
                continue;
            };
            let bar = if level.calls.len() > 0 || level.hidden.is_some() { BAR } else { GAP };
            let value = self.value(call.total, level.whole);
            self.line(&[&indent, BAR])?;
            self.line(&[&indent, &bar[..1], "--", &value, "--", call.names[0]])?;
            indent += bar;
            call.names[1..].iter().try_for_each(|name| self.line(&[&indent, name]))?;
            let further = call.total.weight.saturating_sub(call.ending.weight);
            let calls = call.further.split(self.least(self.whole(further)));
            levels.push(self.level(calls, further, indent.len()));
        }
        Ok(())
    }
}
