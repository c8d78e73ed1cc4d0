//! The graphs of two sets of recordings, in which each frame knows how it has changed.

use std::collections::BTreeMap;
use std::io::{self, Write};

use probeline_analysis::diff::{Measurement, Recorded, SharedEvent};
use probeline_perf_data::Metadata;
use serde_json::{Value, json};

use super::graph::{Flames, MixError, Node, Options};
use super::{folded, page};
use crate::diff::noise_note;
use crate::json::write_array;
use crate::{IndexMap, IndexSet};

/// The stacks of each event on both sides.
pub struct Difference<'a> {
    /// The first of the nodes that are the same but for their objects.
    nodes: Vec<Node>,
    trees: Vec<Tree<'a>>,
}

struct Tree<'a> {
    event: &'a SharedEvent<'a>,
    /// In preorder.
    branches: Vec<Branch>,
}

struct Branch {
    node: u32,
    depth: usize,
    /// Of the stacks that pass through it.
    all: Vec<Measurement>,
    /// Of the stacks that end at it, if any do.
    own: Option<Vec<Measurement>>,
}

impl<'a> Difference<'a> {
    /// The profiles must have been made with [`profile_options`](super::profile_options).
    pub fn new(
        recordings: &[Recorded],
        events: &'a [SharedEvent<'a>],
        reverse: bool,
    ) -> Result<Self, MixError> {
        let options = Options { combine: false, reverse };
        let flames = recordings.iter().map(|it| Flames::new(&it.profile, options));
        let flames = flames.collect::<Result<Vec<_>, _>>()?;
        // A program that is built again can have another path.
        let mut nodes = IndexMap::default();
        let mut number = |node: &Node| {
            let entry = nodes.entry(Node { object: None, ..node.clone() });
            let number = entry.index() as u32;
            entry.or_insert_with(|| node.clone());
            number
        };
        let numbers: Vec<Vec<_>> =
            flames.iter().map(|it| it.nodes.iter().map(&mut number).collect()).collect();
        let nodes: Vec<_> = nodes.into_values().collect();

        let tree = |event: &'a SharedEvent<'a>| {
            // Each branch is its parent and its node. The root is the first.
            let (mut branches, mut path) = (IndexSet::from_iter([(usize::MAX, 0)]), Vec::new());
            let measured = event.measure(|recording, stack, groups| {
                flames[recording].find_path(stack, &mut path);
                let mut branch = 0;
                for &node in &path {
                    groups.push((branch, false));
                    branch = branches.insert_full((branch, numbers[recording][node as usize])).0;
                }
                groups.extend([(branch, false), (branch, true)]);
            });
            Tree { event, branches: preorder(&branches, measured, &nodes) }
        };
        let trees = events.iter().map(tree).collect();
        Ok(Self { nodes, trees })
    }

    /// Fails if there are several events, since folded stacks can hold only one.
    pub fn check_foldable(&self) -> Result<(), MixError> {
        let names: Vec<_> = self.trees.iter().map(|tree| tree.event.name).collect();
        if names.len() > 1 { Err(MixError::SeveralDifferences(names.join(", "))) } else { Ok(()) }
    }

    /// Writes a line for each stack, with its mean weight in the base and on the new side.
    pub fn write_folded(&self, out: &mut dyn Write) -> io::Result<()> {
        let mut path = Vec::new();
        for Tree { event, branches } in &self.trees {
            for branch in branches.iter().skip(1) {
                path.truncate(branch.depth - 1);
                path.push(folded::name(&self.nodes[branch.node as usize]));
                if let Some(own) = branch.own.as_ref().map(|own| event.change(own)) {
                    writeln!(out, "{} {:.0} {:.0}", path.join(";"), own.base(), own.now())?;
                }
            }
        }
        Ok(())
    }

    /// Writes the page. Each event has a graph of each side, since a frame can be on only one.
    pub fn write_page(
        &self,
        metadata: &Metadata,
        title: &str,
        warnings: &[String],
        out: &mut dyn Write,
    ) -> io::Result<()> {
        let graphs = self.trees.iter().flat_map(|tree| [(tree, NEW), (tree, BASE)]);
        let graphs = graphs.map(|(tree, side)| (tree.names(side), (tree, side)));
        let opening = page::opening(metadata, title, warnings, &self.nodes);
        page::write(&opening, graphs, |(tree, side), out| tree.write(side, out), out)
    }
}

const BASE: usize = 0;
const NEW: usize = 1;

impl Tree<'_> {
    fn names(&self, side: usize) -> Value {
        let SharedEvent { name, weight, .. } = self.event;
        json!({
            "event": format!("{name} ({})", ["base", "new"][side]),
            "measure": weight.name(),
            "unit": weight.unit.name(),
            "note": noise_note(self.event),
        })
    }

    fn write(&self, side: usize, out: &mut dyn Write) -> io::Result<()> {
        let branches = || self.branches.iter();
        let own = || branches().map(|it| it.own.as_ref().map(|own| self.event.change(own)));
        write_array(out, "frames", branches().map(|it| it.node))?;
        write_array(out, "depths", branches().map(|it| it.depth))?;
        let weights = own().map(|own| own.map_or(0.0, |it| [it.base(), it.now()][side]));
        write_array(out, "weights", weights)?;
        write_array(out, "samples", own().map(|own| own.map_or(0, |it| it.samples()[side])))?;
        let changes = branches().map(|it| self.event.change(&it.all));
        write_array(out, "changes", changes.map(|it| json!([it.base(), it.now(), it.interval()])))
    }
}

/// Siblings come in the order of their nodes. Nothing recurses, since stacks can be deep.
fn preorder(
    branches: &IndexSet<(usize, u32)>,
    mut measured: BTreeMap<(usize, bool), Vec<Measurement>>,
    nodes: &[Node],
) -> Vec<Branch> {
    let mut children = vec![Vec::new(); branches.len()];
    for (branch, &(parent, _)) in branches.iter().enumerate().skip(1) {
        children[parent].push(branch);
    }
    let (mut ordered, mut waiting) = (Vec::new(), vec![(0, 0)]);
    while let Some((branch, depth)) = waiting.pop() {
        let Some(all) = measured.remove(&(branch, false)) else { continue };
        let own = measured.remove(&(branch, true));
        ordered.push(Branch { node: branches[branch].1, depth, all, own });
        children[branch].sort_unstable_by_key(|&child| &nodes[branches[child].1 as usize]);
        waiting.extend(children[branch].iter().rev().map(|&child| (child, depth + 1)));
    }
    ordered
}
