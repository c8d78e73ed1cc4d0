//! A row's call graph, one level at a time.

use std::cmp::Reverse;

use probeline_analysis::profile::{KeyValue, Total};

/// The remaining nodes of one stack. There is at least one.
#[derive(Clone, Copy)]
pub(super) struct Path<'a> {
    pub nodes: &'a [u32],
    pub total: &'a Total,
}

/// The stacks that pass through one place in a call graph, from there on.
#[derive(Clone)]
pub struct CallTree<'a> {
    pub(super) labels: &'a [KeyValue],
    pub(super) paths: Vec<Path<'a>>,
}

/// A stretch of a call graph in which no stack ends or takes another way.
#[derive(Clone)]
pub struct CallSegment<'a> {
    /// Its functions, escaped. There is at least one.
    pub names: Vec<&'a str>,
    /// The stacks that enter it.
    pub total: Total,
    /// Those of them that end with it.
    pub ending: Total,
    /// The stacks that continue beyond it.
    pub further: CallTree<'a>,
}

impl<'a> CallTree<'a> {
    /// Whether no stack continues from here.
    pub fn is_empty(&self) -> bool {
        self.paths.is_empty()
    }

    /// Splits the stacks into the branches that have at least this weight, heaviest first.
    pub fn split(mut self, least: u128) -> Vec<CallSegment<'a>> {
        self.paths.sort_unstable_by_key(|path| path.nodes[0]);
        let mut ways: Vec<_> = (self.paths.chunk_by(|a, b| a.nodes[0] == b.nodes[0]))
            .map(|paths| (sum(paths.iter()), paths))
            .filter(|(total, _)| total.weight >= least)
            .collect();
        let label = |node: u32| &self.labels[node as usize];
        ways.sort_by_key(|(total, paths)| (Reverse(total.weight), label(paths[0].nodes[0])));
        let call = |(total, paths): (Total, &[Path<'a>])| {
            let shared = paths.iter().fold(paths[0].nodes, |shared, path| {
                &shared[..shared.iter().zip(path.nodes).take_while(|(a, b)| a == b).count()]
            });
            let rest =
                paths.iter().map(|path| Path { nodes: &path.nodes[shared.len()..], ..*path });
            let further = rest.filter(|path| !path.nodes.is_empty()).collect();
            CallSegment {
                names: shared.iter().map(|&node| &*label(node).text).collect(),
                total,
                ending: sum(paths.iter().filter(|path| path.nodes.len() == shared.len())),
                further: CallTree { labels: self.labels, paths: further },
            }
        };
        ways.into_iter().map(call).collect()
    }

    /// Each distinct whole stack that has at least this weight, heaviest first.
    pub(super) fn whole_paths(mut self, least: u128) -> Vec<(Total, Vec<&'a str>)> {
        self.paths.sort_unstable_by_key(|path| path.nodes);
        let names =
            |nodes: &[u32]| nodes.iter().map(|&it| &*self.labels[it as usize].text).collect();
        let mut paths: Vec<(Total, Vec<&str>)> = (self.paths.chunk_by(|a, b| a.nodes == b.nodes))
            .map(|paths| (sum(paths.iter()), paths[0].nodes))
            .filter(|(total, _)| total.weight >= least)
            .map(|(total, nodes)| (total, names(nodes)))
            .collect();
        paths.sort_by(|a, b| b.0.weight.cmp(&a.0.weight).then_with(|| a.1.cmp(&b.1)));
        paths
    }
}

fn sum<'p, 'a: 'p>(paths: impl Iterator<Item = &'p Path<'a>>) -> Total {
    paths.map(|path| *path.total).sum()
}
