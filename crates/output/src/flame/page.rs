//! The self-contained page. Names reach it only as JSON, which its script shows as text.

use probeline_analysis::escaped;
use probeline_format::Metadata;
use serde_json::{Value, json};

use super::{Flames, Graph};
use crate::command_line;
use crate::stacks::{Kind, Total};

const PAGE: &str = include_str!("../../page/flamegraph.html");
const STYLE: &str = include_str!("../../page/flamegraph.css");
const SCRIPT: &str = include_str!("../../page/flamegraph.js");

impl Flames {
    /// The page, with `warnings` above the graph.
    pub fn page(&self, metadata: &Metadata, title: &str, warnings: &[String]) -> String {
        let frames = self.frames.iter().map(|frame| {
            let kind = match frame.kind {
                Kind::Label => "label",
                _ if frame.inlined => "inlined",
                Kind::Kernel => "kernel",
                Kind::User => "user",
            };
            json!([frame.name, frame.object, kind])
        });
        let data = json!({
            "title": escaped(title),
            "command": command_line(metadata),
            "warnings": warnings,
            "frames": Value::from_iter(frames),
            "graphs": Value::from_iter(self.graphs.iter().map(graph)),
        });
        // Only `<` can end a script element, and in JSON it occurs only inside strings.
        let data = data.to_string().replace('<', "\\u003c");
        let scripts = format!(
            "<script type=\"application/json\" id=\"profile\">{data}</script>\n\
             <script type=\"module\">\n{SCRIPT}</script>"
        );
        let styled = PAGE.replacen("<!-- style -->", &format!("<style>\n{STYLE}</style>"), 1);
        styled.replacen("<!-- scripts -->", &scripts, 1)
    }
}

/// The tree's nodes in preorder. Each total is of the stacks that end at its node.
fn graph(graph: &Graph) -> Value {
    let (mut frames, mut depths, mut totals) = (vec![0], vec![0], vec![Total::default()]);
    let mut previous: &[u32] = &[];
    for (stack, &total) in &graph.stacks {
        let shared = stack.iter().zip(previous).take_while(|(a, b)| a == b).count();
        frames.extend_from_slice(&stack[shared..]);
        depths.extend(shared + 1..=stack.len());
        totals.resize(frames.len(), Total::default());
        totals[frames.len() - 1] = total;
        previous = stack;
    }
    let weight = |total: &Total| {
        u64::try_from(total.weight).map_or_else(|_| (total.weight as f64).into(), Value::from)
    };
    json!({
        "event": graph.event,
        "measure": graph.measure,
        "unit": graph.unit.name(),
        "frames": frames,
        "depths": depths,
        "weights": Value::from_iter(totals.iter().map(weight)),
        "samples": Value::from_iter(totals.iter().map(|total| total.samples)),
    })
}
