//! Merges the stacks of a profile by the names of their frames.

use std::collections::BTreeMap;
use std::ops::Range;

use probeline_analysis::escaped;
use probeline_analysis::profile::{
    self, Key, KeyValue, Profile, SampleKey, SampledEvent, Stack, StackFrame, Total, Unit,
    ValueKind,
};
use probeline_perf_data::kind::misc;
use rustc_hash::FxHashMap;

use crate::IndexSet;

/// The options of the profile that [`Flames`] are made from. The values of the keys that `group_by`
/// names become the outermost frames.
pub fn profile_options(weight: Option<String>, group_by: &[String]) -> profile::Options {
    profile::Options {
        keys: group_by.iter().map(|name| Key::named(name)).collect(),
        requires_keys: true,
        weight,
        branches: Some(false),
        chains: true,
        ..Default::default()
    }
}

/// How a profile becomes graphs.
#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    /// Whether all events share one graph, each under a frame that has its name.
    pub combine: bool,
    /// Whether stacks are merged from their leaves.
    pub reverse: bool,
}

/// Why events cannot share a graph.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[expect(missing_docs, reason = "each message documents its variant")]
pub enum MixError {
    #[error(
        "folded stacks hold one event, and there are samples of {0}; \
         choose one with -e, or add them up with --combine"
    )]
    SeveralEvents(String),
    #[error("folded stacks hold one event, and there are samples of {0}; choose one with -e")]
    SeveralDifferences(String),
    #[error(
        "cannot combine different units: {0}; choose events with -e, or count with --weight samples"
    )]
    Units(String),
}

/// The graphs of one profile.
pub struct Flames<'a> {
    profile: &'a Profile,
    reverse: bool,
    pub(super) graphs: Vec<Graph>,
    /// In no particular order.
    pub(super) nodes: IndexSet<Node>,
    /// The node of each of the profile's frames that a stack has.
    frame_nodes: Vec<Option<u32>>,
    /// The nodes that come before a stack's frames.
    roots: FxHashMap<RootKey, Vec<u32>>,
}

/// What a box of a graph shows. Siblings are drawn in this order.
#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) struct Node {
    pub name: String,
    pub object: Option<String>,
    pub kind: NodeKind,
    pub inlined: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) enum NodeKind {
    User,
    Kernel,
    /// An event's name, or a value that samples are grouped by.
    Label,
}

/// All that decides the nodes before a stack's frames.
#[derive(PartialEq, Eq, Hash)]
struct RootKey {
    event: usize,
    values: u32,
    sampled_frame: u32,
}

pub(super) struct Graph {
    pub event: String,
    pub weight: String,
    pub unit: Unit,
    pub samples: u64,
    /// The indices of the events that it adds up.
    events: Range<usize>,
}

impl Node {
    fn of_frame(frame: &StackFrame) -> Self {
        let kind = if frame.cpumode == misc::USER { NodeKind::User } else { NodeKind::Kernel };
        Self { name: frame.label(), object: frame.object.clone(), kind, inlined: frame.inlined }
    }

    fn label(name: String) -> Self {
        Self { name, object: None, kind: NodeKind::Label, inlined: false }
    }

    /// `KEY=VALUE`, or a thread's name alone. A sample that has no value gets no node.
    fn of_value(key: &Key, value: &KeyValue) -> Option<Self> {
        let text = match (key, &value.kind) {
            (_, ValueKind::Missing) => return None,
            (Key::Sample(SampleKey::Comm), _) => return Some(Self::label(value.text.clone())),
            (Key::Sample(SampleKey::Thread | SampleKey::Process | SampleKey::Cpu), _) => {
                if value.number == -1 {
                    return None;
                }
                &value.number.to_string()
            }
            (_, ValueKind::Quoted(text)) => &**text,
            (_, ValueKind::Plain) => &*value.text,
        };
        Some(Self::label(format!("{}={text}", escaped(key.name()))))
    }
}

impl RootKey {
    fn of(stack: &Stack) -> Self {
        Self { event: stack.event(), values: stack.values(), sampled_frame: stack.sampled_frame() }
    }
}

impl Graph {
    fn of(events: &[SampledEvent<'_>]) -> Result<Self, MixError> {
        let unit = events[0].weight.unit;
        if events.iter().any(|event| event.weight.unit != unit) {
            let units = events.iter().map(|it| format!("{} ({})", it.name, it.weight.unit.name()));
            return Err(MixError::Units(units.collect::<Vec<_>>().join(", ")));
        }
        let mut weights: Vec<_> = events.iter().map(|event| event.weight.name()).collect();
        weights.dedup();
        Ok(Self {
            event: events.iter().map(|event| &*event.name).collect::<Vec<_>>().join(" + "),
            weight: weights.join(" + "),
            unit,
            samples: events.iter().map(|event| event.total.samples).sum(),
            events: events[0].index..events[events.len() - 1].index + 1,
        })
    }
}

impl<'a> Flames<'a> {
    /// The profile must have been made with [`profile_options`].
    pub fn new(profile: &'a Profile, options: Options) -> Result<Self, MixError> {
        let events = profile.sampled_events();
        let per_graph = if options.combine { events.len().max(1) } else { 1 };
        let graphs = events.chunks(per_graph).map(Graph::of).collect::<Result<_, _>>()?;
        let (mut nodes, mut roots) = (IndexSet::default(), FxHashMap::default());
        let mut frame_nodes = vec![None; profile.frames.len()];
        let mut intern = |node| nodes.insert_full(node).0 as u32;
        for (stack, _) in &profile.stacks {
            for &frame in stack.frames() {
                frame_nodes[frame as usize]
                    .get_or_insert_with(|| intern(Node::of_frame(profile.frame(frame))));
            }
            roots.entry(RootKey::of(stack)).or_insert_with(|| {
                let mut root = Vec::new();
                if options.combine
                    && let Some(event) = events.iter().find(|it| it.index == stack.event())
                {
                    root.push(intern(Node::label(event.name.clone())));
                }
                for (index, key) in profile.keys.iter().enumerate() {
                    let value = match key {
                        Key::Frame(key) => {
                            &KeyValue::of_frame(*key, profile.frame(stack.sampled_frame()))
                        }
                        _ => profile.value(stack, index),
                    };
                    if let Some(node) = Node::of_value(key, value) {
                        root.push(intern(node));
                    }
                }
                root
            });
        }
        Ok(Self { profile, reverse: options.reverse, graphs, nodes, frame_nodes, roots })
    }

    /// Sets `path` to the indices of a stack's nodes, root first.
    pub(super) fn find_path(&self, stack: &Stack, path: &mut Vec<u32>) {
        path.clone_from(&self.roots[&RootKey::of(stack)]);
        let labels = path.len();
        path.extend(stack.frames().iter().filter_map(|&it| self.frame_nodes[it as usize]));
        if !self.reverse {
            path[labels..].reverse();
        }
    }

    /// The totals of a graph's stacks, root first. `renumber` replaces the indices of each stack's
    /// nodes with the numbers by which the stacks are merged and ordered.
    pub(super) fn merge(
        &self,
        graph: &Graph,
        renumber: impl Fn(&mut [u32]),
    ) -> BTreeMap<Box<[u32]>, Total> {
        let (mut merged, mut path) = (BTreeMap::<_, Total>::new(), Vec::new());
        let stacks = self.profile.stacks.iter();
        for (stack, total) in stacks.filter(|(stack, _)| graph.events.contains(&stack.event())) {
            self.find_path(stack, &mut path);
            renumber(&mut path);
            *merged.entry(path[..].into()).or_default() += *total;
        }
        merged
    }

    /// A line about each graph.
    pub fn summaries(&self) -> impl Iterator<Item = String> {
        self.graphs.iter().map(|Graph { event, weight, samples, .. }| {
            format!("{event}: {samples} samples, weighted by {weight}")
        })
    }
}
