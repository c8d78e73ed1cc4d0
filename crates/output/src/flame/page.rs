//! The self-contained page. Names reach it only as JSON, which its script shows as text.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::iter;

use probeline_analysis::escaped;
use probeline_analysis::profile::Total;
use probeline_perf_data::Metadata;
use serde_json::{Value, json};

use super::graph::{Flames, Node, NodeKind};
use crate::json::{open_object, write_array};
use crate::{command_line, rank};

const PAGE: &str = include_str!("../../page/flamegraph.html");
const STYLE: &str = include_str!("../../page/flamegraph.css");
const SCRIPT: &str = include_str!("../../page/flamegraph.js");

impl Flames<'_> {
    /// Writes the page, with `warnings` above the graph.
    pub fn write_page(
        &self,
        metadata: &Metadata,
        title: &str,
        warnings: &[String],
        out: &mut dyn Write,
    ) -> io::Result<()> {
        let (nodes, ranks) = rank(&self.nodes);
        let renumber = |path: &mut [u32]| {
            for node in path {
                *node = ranks[*node as usize];
            }
        };
        let graphs = self.graphs.iter().map(|it| {
            (json!({ "event": it.event, "measure": it.weight, "unit": it.unit.name() }), it)
        });
        let opening = opening(metadata, title, warnings, nodes);
        write(&opening, graphs, |graph, out| write_tree(&self.merge(graph, renumber), out), out)
    }
}

/// All that the page's script is told but the graphs.
pub(super) fn opening<'a>(
    metadata: &Metadata,
    title: &str,
    warnings: &[String],
    nodes: impl IntoIterator<Item = &'a Node>,
) -> Value {
    let frames = nodes.into_iter().map(|node| {
        let kind = match node.kind {
            NodeKind::Label => "label",
            _ if node.inlined => "inlined",
            NodeKind::Kernel => "kernel",
            NodeKind::User => "user",
        };
        json!([node.name, node.object, kind])
    });
    json!({
        "title": escaped(title),
        "command": command_line(metadata),
        "warnings": warnings,
        "frames": Value::from_iter(frames),
    })
}

/// Each graph comes with its members that are text. `write_arrays` adds those that are numbers.
pub(super) fn write<G>(
    opening: &Value,
    graphs: impl Iterator<Item = (Value, G)>,
    write_arrays: impl Fn(G, &mut dyn Write) -> io::Result<()>,
    out: &mut dyn Write,
) -> io::Result<()> {
    // Only `<` can end a script element, and in JSON it occurs only inside strings.
    let open = |object: &Value| open_object(object).replace('<', "\\u003c");
    let page = PAGE.replacen("<!-- style -->", &format!("<style>\n{STYLE}</style>"), 1);
    let (start, end) = page.split_once("<!-- scripts -->").unwrap_or((&page, ""));
    write!(out, "{start}<script type=\"application/json\" id=\"profile\">")?;
    write!(out, "{},\"graphs\":[", open(opening))?;
    for (index, (names, graph)) in graphs.enumerate() {
        write!(out, "{}{}", if index > 0 { "," } else { "" }, open(&names))?;
        write_arrays(graph, out)?;
        out.write_all(b"}")?;
    }
    write!(out, "]}}</script>\n<script type=\"module\">\n{SCRIPT}</script>{end}")
}

#[derive(Default)]
struct TreeNode {
    frame: u32,
    depth: usize,
    /// The total of the stacks that end at this node.
    own: Total,
}

fn write_tree(stacks: &BTreeMap<Box<[u32]>, Total>, out: &mut dyn Write) -> io::Result<()> {
    let weight = |node: TreeNode| match u64::try_from(node.own.weight) {
        Ok(weight) => Value::from(weight),
        Err(_) => Value::from(node.own.weight as f64),
    };
    write_array(out, "frames", preorder(stacks).map(|node| node.frame))?;
    write_array(out, "depths", preorder(stacks).map(|node| node.depth))?;
    write_array(out, "weights", preorder(stacks).map(weight))?;
    write_array(out, "samples", preorder(stacks).map(|node| node.own.samples))
}

/// The root, and then the nodes that each stack does not share with the one before it.
fn preorder(stacks: &BTreeMap<Box<[u32]>, Total>) -> impl Iterator<Item = TreeNode> {
    let mut previous: &[u32] = &[];
    let nodes = stacks.iter().flat_map(move |(stack, &total)| {
        let shared = stack.iter().zip(previous).take_while(|(a, b)| a == b).count();
        previous = stack;
        (shared + 1..=stack.len()).map(move |depth| {
            let own = if depth == stack.len() { total } else { Total::default() };
            TreeNode { frame: stack[depth - 1], depth, own }
        })
    });
    iter::once(TreeNode::default()).chain(nodes)
}
