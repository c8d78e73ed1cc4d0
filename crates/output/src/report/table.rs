//! Adds the counted stacks to the rows of each table.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::ops::AddAssign;
use std::sync::Arc;

use probeline_analysis::{Warning, escaped};
use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::calls::{Calls, Path};
use super::cells::Cell;
use super::gather::{Counted, Spot};
use super::keys::{Key, PlaceKey, SampleKey};
use super::threads::LastNames;
use super::{Options, Order, Report};

/// An amount of samples.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Tally {
    /// The sum of their periods, or of the field that weighs them.
    pub weight: u64,
    /// Their number.
    pub samples: u64,
}

impl AddAssign for Tally {
    #[inline]
    fn add_assign(&mut self, more: Self) {
        self.weight = self.weight.saturating_add(more.weight);
        self.samples += more.samples;
    }
}

/// The rows of one event, or of a group. Lists of tallies have one for each of its events.
pub struct Table {
    /// `event 'NAME'`, or the same for a group.
    pub title: String,
    /// What percentages are of.
    pub totals: Vec<Tally>,
    /// Heaviest first, those below the limit included.
    pub rows: Vec<Row>,
    /// The columns that are shown, with their places among a row's cells.
    pub(super) columns: Vec<(usize, Key)>,
    pub(super) children: bool,
    pub(super) common: Arc<Common>,
    /// The nodes of each distinct stack in the order of the graphs, one stack after another.
    nodes: Vec<u32>,
}

/// What the tables of a report share.
pub(super) struct Common {
    pub options: Options,
    cells: Vec<Box<[Cell]>>,
    pub nodes: Vec<Cell>,
    /// For each column, whether its cell is the frame's.
    of_place: Vec<bool>,
}

/// The samples that have the same cells.
pub struct Row {
    /// The samples that were taken here.
    pub own: Box<[Tally]>,
    /// Those, and with `--children` the samples that passed through here.
    pub with_children: Box<[Tally]>,
    /// The numbers of the sample's cells and of the frame's.
    cells: [u32; 2],
    /// The first event's stacks: where in [`Table::nodes`] this row's part of each lies.
    paths: Vec<(usize, u32, Tally)>,
    /// The longest of them.
    depth: u32,
    /// The stack that was last added, since recursion must not count one twice.
    last_stack: usize,
}

impl Report {
    /// The tables that have samples, and what had to be left out of them.
    pub fn tables(&self, counted: Vec<Counted>) -> (Vec<Table>, Vec<Warning>) {
        let (plan, mut cells) = (&self.plan, self.cells.take());
        for (key, cell) in cells.iter_mut().flat_map(|row| plan.columns.iter().zip(row)) {
            if *key == Key::Sample(SampleKey::Thread) {
                LastNames::label(counted.iter().map(|core| &core.names), cell);
            }
        }
        let common = Arc::new(Common {
            options: self.options.clone(),
            cells,
            nodes: self.nodes.take(),
            of_place: plan.columns.iter().map(|key| matches!(key, Key::Place(_))).collect(),
        });
        let mut builders: Vec<_> =
            (0..plan.tables.len()).map(|it| self.builder(it, &common)).collect();
        let (spots, mut weightless) = (self.spots.take(), BTreeMap::<usize, u64>::new());
        for counted in &counted {
            for (stack, &tally) in &counted.stacks {
                if let [event, cells, sampled, ref chain @ ..] = **stack
                    && let Some((table, member)) = plan.events[event as usize].place
                {
                    let sampled = spots[sampled as usize];
                    builders[table].add(&Stack { member, cells, sampled, chain, tally }, &spots);
                }
            }
            for (&event, &tally) in counted.others.iter().filter(|_| !self.options.relative) {
                if let Some((table, member)) = plan.events[event].place {
                    builders[table].table.totals[member] += tally;
                }
            }
            for (&event, &count) in &counted.weightless {
                *weightless.entry(event).or_default() += count;
            }
        }
        let weightless = weightless.into_iter().map(|(event, count)| Warning::Weightless {
            event: plan.events[event].name.clone(),
            field: plan.events[event].weight.as_ref().map(escaped).unwrap_or_default(),
            count,
        });
        let tables = builders.into_iter().map(Builder::finish);
        let tables = tables.filter(|table| table.totals.iter().any(|total| total.samples > 0));
        (tables.collect(), plan.warnings.iter().cloned().chain(weightless).collect())
    }

    fn builder(&self, index: usize, common: &Arc<Common>) -> Builder {
        let (plan, options) = (&self.plan, &self.options);
        let events = &plan.tables[index].events;
        let is_filled =
            |column: usize| events.iter().any(|&it| plan.events[it].filling.keys[column].is_some());
        let is_constant = |key: &Key| match key {
            Key::Sample(SampleKey::Comm) => options.only_thread.is_some(),
            Key::Place(PlaceKey::Object) => options.objects.len() == 1,
            Key::Place(PlaceKey::Symbol) => options.symbols.len() == 1,
            _ => false,
        };
        let mut columns: Vec<_> = plan.columns.iter().cloned().enumerate().collect();
        columns.retain(|&(column, _)| is_filled(column));
        if !columns.iter().all(|(_, key)| is_constant(key)) {
            columns.retain(|(_, key)| !is_constant(key));
        }
        let table = Table {
            title: plan.tables[index].title.clone(),
            totals: vec![Tally::default(); events.len()],
            rows: Vec::new(),
            columns,
            children: plan.children,
            common: Arc::clone(common),
            nodes: Vec::new(),
        };
        Builder { table, order: plan.order, by_cells: FxHashMap::default(), stacks: 0 }
    }
}

struct Stack<'a> {
    /// Its event's place in the table.
    member: usize,
    cells: u32,
    sampled: Spot,
    /// Numbers of spots, leaf first.
    chain: &'a [u32],
    tally: Tally,
}

struct Builder {
    table: Table,
    order: Option<Order>,
    by_cells: FxHashMap<[u32; 2], usize>,
    stacks: usize,
}

impl Builder {
    fn add(&mut self, stack: &Stack<'_>, spots: &[Spot]) {
        let Self { table, order, by_cells, .. } = self;
        let Stack { member, chain, tally, .. } = *stack;
        self.stacks += 1;
        if stack.sampled.cells.is_some() || !table.common.options.relative {
            table.totals[member] += tally;
        }
        let spot_at = |depth: usize| match order {
            Some(Order::Caller) => spots[chain[chain.len() - 1 - depth] as usize],
            _ => spots[chain[depth] as usize],
        };
        let (start, has_path) =
            (table.nodes.len(), order.is_some() && member == 0 && !chain.is_empty());
        if has_path {
            table.nodes.extend((0..chain.len()).map(|depth| spot_at(depth).node));
        }
        let mut add_to = |spot: Spot, depth: usize, is_own: bool| {
            let Some(cells) = spot.cells.map(|of_place| [stack.cells, of_place]) else { return };
            let index = *by_cells.entry(cells).or_insert_with(|| {
                let own: Box<[Tally]> = vec![Tally::default(); table.totals.len()].into();
                let (with_children, paths) = (own.clone(), Vec::new());
                table.rows.push(Row { own, with_children, cells, paths, depth: 0, last_stack: 0 });
                table.rows.len() - 1
            });
            let row = &mut table.rows[index];
            if std::mem::replace(&mut row.last_stack, self.stacks) == self.stacks {
                return;
            }
            row.with_children[member] += tally;
            if is_own {
                row.own[member] += tally;
            }
            if has_path {
                let len = (chain.len() - depth) as u32;
                row.paths.push((start + depth, len, tally));
                row.depth = row.depth.max(len);
            }
        };
        add_to(stack.sampled, 0, true);
        if table.children {
            (0..chain.len()).for_each(|depth| add_to(spot_at(depth), depth, false));
        }
    }

    fn finish(self) -> Table {
        let Self { mut table, order, .. } = self;
        let mut rows = std::mem::take(&mut table.rows);
        let heavier = |a: &[Tally], b: &[Tally]| {
            b.iter().map(|it| it.weight).cmp(a.iter().map(|it| it.weight))
        };
        // Among equals, a caller comes before what it calls.
        let callers_first = |a: &Row, b: &Row| match order.filter(|_| table.children) {
            Some(Order::Caller) => b.depth.cmp(&a.depth),
            Some(Order::Callee) => a.depth.cmp(&b.depth),
            None => Ordering::Equal,
        };
        rows.par_sort_unstable_by(|a, b| {
            heavier(&a.with_children, &b.with_children)
                .then_with(|| callers_first(a, b))
                .then_with(|| heavier(&a.own, &b.own))
                .then_with(|| table.cells(a).cmp(table.cells(b)))
        });
        Table { rows, ..table }
    }
}

impl Table {
    /// A row's cell in each column that is shown.
    pub(super) fn cells(&self, row: &Row) -> impl Iterator<Item = &Cell> {
        static BLANK: Cell = Cell { number: 0, text: String::new(), home: (String::new(), 0) };
        let (common, cells) = (&*self.common, row.cells);
        // A pipe can add columns after the first samples.
        self.columns.iter().map(move |&(column, _)| {
            let cells = &common.cells[cells[usize::from(common.of_place[column])] as usize];
            cells.get(column).unwrap_or(&BLANK)
        })
    }

    /// A weight as a percentage of the first event's total.
    pub fn percent(&self, weight: u64) -> f64 {
        percent(weight, self.totals[0].weight)
    }

    /// The rows that reach `--percent-limit`.
    pub fn shown_rows(&self) -> &[Row] {
        let limit = self.common.options.percent_limit;
        &self.rows
            [..self.rows.partition_point(|row| self.percent(row.with_children[0].weight) >= limit)]
    }

    /// The stacks of one of its rows.
    pub fn calls(&self, row: &Row) -> Calls<'_> {
        let path = |&(start, len, tally): &(usize, u32, Tally)| Path {
            nodes: &self.nodes[start..][..len as usize],
            tally,
        };
        Calls { labels: &self.common.nodes, paths: row.paths.iter().map(path).collect() }
    }
}

impl Row {
    /// Whether it has a call graph.
    pub fn has_calls(&self) -> bool {
        !self.paths.is_empty()
    }
}

pub(super) fn percent(part: u64, whole: u64) -> f64 {
    if whole == 0 { 0.0 } else { 100.0 * part as f64 / whole as f64 }
}
