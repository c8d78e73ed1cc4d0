//! `comm;main;work 42`: the input of flamegraph.pl, inferno and speedscope.

use std::io::{self, Write};

use super::graph::{Flames, MixError, Node, NodeKind};
use crate::rank;

impl Flames<'_> {
    /// Fails if there are several graphs, since folded stacks can hold only one.
    pub fn check_foldable(&self) -> Result<(), MixError> {
        if self.graphs.len() > 1 {
            let events = self.graphs.iter().map(|it| format!("{} ({})", it.event, it.samples));
            return Err(MixError::SeveralEvents(events.collect::<Vec<_>>().join(", ")));
        }
        Ok(())
    }

    /// Writes a line for each stack of the first graph, in order of name.
    pub fn write_folded(&self, out: &mut dyn Write) -> io::Result<()> {
        let Some(graph) = self.graphs.first() else { return Ok(()) };
        // Each node has two words: one for the end of a line, and one for anywhere else. Ordering
        // stacks by their words orders the lines, without holding all of their text.
        let words: Vec<_> = self.nodes.iter().flat_map(|it| [name(it), name(it) + ";"]).collect();
        let (words, ranks) = rank(&words);
        let renumber = |path: &mut [u32]| {
            let last = path.len() - 1;
            for (depth, node) in path.iter_mut().enumerate() {
                *node = ranks[2 * *node as usize + usize::from(depth < last)];
            }
        };
        for (path, total) in self.merge(graph, renumber) {
            for word in path {
                out.write_all(words[word as usize].as_bytes())?;
            }
            writeln!(out, " {}", total.weight)?;
        }
        Ok(())
    }
}

/// The format has no escapes, so what its readers would take for syntax is replaced.
pub(super) fn name(node: &Node) -> String {
    let name = node.name.replace(';', ":");
    let is_number = |word: &str| word.chars().all(|it| it.is_ascii_digit() || it == '.');
    match name.rsplit_once(' ') {
        _ if name.is_empty() => "[unnamed]".into(),
        _ if node.kind == NodeKind::Label => name.replace(' ', "_"),
        // Two numbers at the end of a line are a before and an after.
        Some((start, last)) if is_number(last) => format!("{start}_{last}"),
        _ => name,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_name_reads_as_syntax() {
        let cases = [
            (NodeKind::User, "<[u8; 4] as Debug>::fmt", "<[u8: 4] as Debug>::fmt"),
            (NodeKind::User, "JS:run app.js 12", "JS:run app.js_12"),
            (NodeKind::Label, "# GC thread", "#_GC_thread"),
            (NodeKind::Label, "", "[unnamed]"),
        ];
        for (kind, text, expected) in cases {
            let node = Node { name: text.into(), object: None, kind, inlined: false };
            assert_eq!(name(&node), expected);
        }
    }
}
