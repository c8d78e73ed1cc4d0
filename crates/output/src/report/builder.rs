//! Adds the stacks of a profile to the rows of tables.

use std::cmp::Ordering;
use std::sync::Arc;

use probeline_analysis::escaped;
use probeline_analysis::profile::{
    FrameKey, Key, KeyValue, Profile, ProfileEvent, SampleKey, Stack, StackFrame, Total,
};
use probeline_perf_data::Metadata;
use probeline_perf_data::attr::SampleType;
use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::graph_style::{Order, Shape};
use super::options::Options;
use super::table::{PathStart, Row, RowValues, Shared, Table};
use crate::IndexSet;

/// The tables that have samples, of a profile that was made with [`Options::profile`].
pub fn tables(profile: &Profile, metadata: &Metadata, options: &Options) -> Vec<Table> {
    let counted = (0..profile.events.len()).filter(|&it| profile.events[it].weight.is_some());
    let counted: Vec<usize> = counted.collect();
    let has_chains =
        |&it: &usize| profile.events[it].attr.sample_type.contains(SampleType::CALLCHAIN);
    let chains =
        counted.iter().any(has_chains) && !profile.counts_branches && options.histogram.is_none();
    let children = chains && options.children != Some(false);
    let mut order = None;
    if chains && options.graph.shape != Shape::None {
        order = options.graph.order.or(Some(if children { Order::Caller } else { Order::Callee }));
    }
    let (frames, shared) = describe_frames(profile, options, order.is_some());

    let mut builders = Vec::new();
    // For each event, the index of its table and its position among that table's events.
    let mut slots = vec![None; profile.events.len()];
    for events in counted.chunk_by(|&first, &next| share_table(first, next, metadata, options)) {
        let mut totals = vec![Total::default(); events.len()];
        for (member, &event) in events.iter().enumerate() {
            slots[event] = Some((builders.len(), member));
            if !options.relative {
                totals[member] =
                    as_perf_counts(profile, event, profile.totals[event].other_threads);
            }
        }
        let (title, columns) =
            (title(events, profile, metadata), columns(events, profile, options));
        let (shared, (rows, nodes, stacks)) = (Arc::clone(&shared), Default::default());
        let event = events[0];
        let table = Table { title, event, totals, rows, columns, children, shared, nodes, stacks };
        builders.push(Builder {
            table,
            order,
            frames: &frames,
            rows: FxHashMap::default(),
            added: 0,
        });
    }
    for (stack, total) in &profile.stacks {
        if let Some((table, member)) = slots[stack.event()] {
            builders[table].add(stack, member, as_perf_counts(profile, stack.event(), *total));
        }
    }
    let tables = builders.into_iter().map(Builder::finish);
    tables.filter(|table| table.totals.iter().any(|total| total.samples > 0)).collect()
}

/// A sample that was taken by frequency and has no period weighs 1. perf counts the frequency as
/// its period, which changes the sums and not the ranking.
fn as_perf_counts(profile: &Profile, event: usize, mut total: Total) -> Total {
    if let ProfileEvent { attr, weight: Some(weight), .. } = &profile.events[event]
        && !(weight.is_chosen || weight.is_period() || weight.is_field() || profile.counts_branches)
    {
        total.weight *= u128::from(attr.sample_period.max(1));
    }
    total
}

/// How a report shows one frame of the profile.
#[derive(Clone, Copy)]
struct ShownFrame {
    /// The index of its values, or `None` if its object or function is not to be shown.
    values: Option<u32>,
    /// The index of its node in call graphs.
    node: u32,
}

fn describe_frames(
    profile: &Profile,
    options: &Options,
    has_graphs: bool,
) -> (Vec<ShownFrame>, Arc<Shared>) {
    let (mut values, mut nodes) = (IndexSet::default(), IndexSet::default());
    let describe = |frame: &StackFrame| {
        let mut shown = ShownFrame { values: None, node: 0 };
        if frame.is_among(&options.objects, &options.symbols) {
            let of_keys = profile.keys.iter().map(|key| match key {
                Key::Frame(key) => KeyValue::of_frame(*key, frame),
                _ => KeyValue::default(),
            });
            shown.values = Some(values.insert_full(of_keys.collect()).0 as u32);
        }
        if has_graphs {
            shown.node = nodes.insert_full(KeyValue::of_call(options.graph.label, frame)).0 as u32;
        }
        shown
    };
    let frames = profile.frames.iter().map(describe).collect();
    let shared = Shared {
        options: options.clone(),
        sample_values: profile.values.clone(),
        frame_values: values.into_iter().collect(),
        nodes: nodes.into_iter().collect(),
    };
    (frames, shared.into())
}

fn share_table(first: usize, next: usize, metadata: &Metadata, options: &Options) -> bool {
    let group_of = |event| metadata.groups.iter().position(|it| it.members.contains(&event));
    match options.group {
        _ if options.histogram.is_some() => false,
        Some(true) if metadata.groups.is_empty() => true,
        Some(false) => false,
        _ => group_of(first).is_some() && group_of(first) == group_of(next),
    }
}

fn title(events: &[usize], profile: &Profile, metadata: &Metadata) -> String {
    let names: Vec<_> = events.iter().map(|&event| &*profile.events[event].name).collect();
    match (&names[..], metadata.groups.iter().find(|it| it.members.contains(&events[0]))) {
        ([name], _) => format!("event '{name}'"),
        (_, None) => format!("events '{}'", names.join(", ")),
        (_, Some(group)) => {
            let name = group.name.as_ref().map_or("anon group".into(), escaped);
            format!("events '{name} {{ {} }}'", names.join(", "))
        }
    }
}

/// The keys that these events have, without those for which every row would have the same value.
fn columns(events: &[usize], profile: &Profile, options: &Options) -> Vec<(usize, Key)> {
    let is_constant = |key: &Key| match key {
        Key::Sample(SampleKey::Comm) => options.only_thread.is_some(),
        Key::Frame(FrameKey::Object) => options.objects.len() == 1,
        Key::Frame(FrameKey::Symbol) => options.symbols.len() == 1,
        _ => false,
    };
    let mut columns: Vec<_> = profile.keys.iter().cloned().enumerate().collect();
    columns.retain(|&(index, _)| events.iter().any(|&event| profile.events[event].has_key[index]));
    if !columns.iter().all(|(_, key)| is_constant(key)) {
        columns.retain(|(_, key)| !is_constant(key));
    }
    columns
}

struct Builder<'a> {
    table: Table,
    /// It is present if call graphs are shown.
    order: Option<Order>,
    frames: &'a [ShownFrame],
    /// The index of each row.
    rows: FxHashMap<RowValues, usize>,
    /// How many stacks have been added.
    added: usize,
}

impl Builder<'_> {
    /// `member` is the position of the stack's event among those of the table.
    fn add(&mut self, stack: &Stack, member: usize, total: Total) {
        self.added += 1;
        let Self { table, order, frames, rows, added } = self;
        let (chain, sampled) = (stack.chain(), frames[stack.sampled_frame() as usize]);
        if sampled.values.is_some() || !table.shared.options.relative {
            table.totals[member] += total;
        }
        let frame_at = |depth: usize| match order {
            Some(Order::Caller) => frames[chain[chain.len() - 1 - depth] as usize],
            _ => frames[chain[depth] as usize],
        };
        let mut path = None;
        if order.is_some() && member == 0 && !chain.is_empty() {
            let start = table.nodes.len();
            table.nodes.extend((0..chain.len()).map(|depth| frame_at(depth).node));
            path = Some(table.stacks.len() as u32);
            table.stacks.push((start..table.nodes.len(), total));
        }
        let mut add_to_row = |frame: ShownFrame, depth: usize, own: Total| {
            let Some(frame) = frame.values else { return };
            let values = RowValues { sample: stack.values(), frame };
            let index = *rows.entry(values).or_insert_with(|| {
                let own: Box<[Total]> = vec![Total::default(); table.totals.len()].into();
                let (with_children, paths) = (own.clone(), Vec::new());
                table.rows.push(Row { own, with_children, values, paths, depth: 0, last_stack: 0 });
                table.rows.len() - 1
            });
            let row = &mut table.rows[index];
            if row.last_stack == *added {
                return;
            }
            row.last_stack = *added;
            row.with_children[member] += total;
            row.own[member] += own;
            if let Some(stack) = path {
                row.paths.push(PathStart { stack, depth: depth as u32 });
                row.depth = row.depth.max(chain.len() - depth);
            }
        };
        add_to_row(sampled, 0, total);
        if table.children {
            for depth in 0..chain.len() {
                add_to_row(frame_at(depth), depth, Total::default());
            }
        }
    }

    fn finish(self) -> Table {
        let Self { mut table, order, .. } = self;
        let mut rows = std::mem::take(&mut table.rows);
        let heavier = |a: &[Total], b: &[Total]| {
            b.iter().map(|it| it.weight).cmp(a.iter().map(|it| it.weight))
        };
        // Among equals, a caller comes before what it calls.
        let callers_first = |a: &Row, b: &Row| match order {
            Some(Order::Caller) if table.children => b.depth.cmp(&a.depth),
            Some(Order::Callee) if table.children => a.depth.cmp(&b.depth),
            _ => Ordering::Equal,
        };
        rows.par_sort_unstable_by(|a, b| {
            heavier(&a.with_children, &b.with_children)
                .then_with(|| callers_first(a, b))
                .then_with(|| heavier(&a.own, &b.own))
                .then_with(|| table.values(a).cmp(table.values(b)))
        });
        Table { rows, ..table }
    }
}
