//! A row's call graph, one level at a time.

use std::cmp::Reverse;

use super::Tally;
use super::cells::Cell;

/// What is left of one stack. It is never empty.
#[derive(Clone, Copy)]
pub(super) struct Path<'a> {
    pub nodes: &'a [u32],
    pub tally: Tally,
}

/// The stacks that pass through one place in a call graph, from there on.
#[derive(Clone)]
pub struct Calls<'a> {
    pub(super) labels: &'a [Cell],
    pub(super) paths: Vec<Path<'a>>,
}

/// A stretch of a call graph in which no stack ends or takes another way.
#[derive(Clone)]
pub struct Call<'a> {
    /// Its functions, escaped. There is at least one.
    pub names: Vec<&'a str>,
    /// The stacks that enter it.
    pub tally: Tally,
    /// Those of them that end with it.
    pub ending: Tally,
    /// The rest.
    pub further: Calls<'a>,
}

impl<'a> Calls<'a> {
    /// Whether no stack goes on.
    pub fn is_empty(&self) -> bool {
        self.paths.is_empty()
    }

    /// The ways on that have at least this weight, heaviest first.
    pub fn split(mut self, least: u64) -> Vec<Call<'a>> {
        self.paths.sort_unstable_by_key(|path| path.nodes[0]);
        let mut ways: Vec<_> = (self.paths.chunk_by(|a, b| a.nodes[0] == b.nodes[0]))
            .map(|paths| (sum(paths.iter()), paths))
            .filter(|(tally, _)| tally.weight >= least)
            .collect();
        let label = |node: u32| &self.labels[node as usize];
        ways.sort_by_key(|(tally, paths)| (Reverse(tally.weight), label(paths[0].nodes[0])));
        let call = |(tally, paths): (Tally, &[Path<'a>])| {
            let shared = paths.iter().fold(paths[0].nodes, |shared, path| {
                &shared[..shared.iter().zip(path.nodes).take_while(|(a, b)| a == b).count()]
            });
            let rest =
                paths.iter().map(|path| Path { nodes: &path.nodes[shared.len()..], ..*path });
            let further = rest.filter(|path| !path.nodes.is_empty()).collect();
            Call {
                names: shared.iter().map(|&node| &*label(node).text).collect(),
                tally,
                ending: sum(paths.iter().filter(|path| path.nodes.len() == shared.len())),
                further: Calls { labels: self.labels, paths: further },
            }
        };
        ways.into_iter().map(call).collect()
    }

    /// Each distinct whole stack that has at least this weight, heaviest first.
    pub(super) fn whole_paths(mut self, least: u64) -> Vec<(Tally, Vec<&'a str>)> {
        self.paths.sort_unstable_by_key(|path| path.nodes);
        let names =
            |nodes: &[u32]| nodes.iter().map(|&it| &*self.labels[it as usize].text).collect();
        let mut paths: Vec<(Tally, Vec<&str>)> = (self.paths.chunk_by(|a, b| a.nodes == b.nodes))
            .map(|paths| (sum(paths.iter()), paths[0].nodes))
            .filter(|(tally, _)| tally.weight >= least)
            .map(|(tally, nodes)| (tally, names(nodes)))
            .collect();
        paths.sort_by(|a, b| b.0.weight.cmp(&a.0.weight).then_with(|| a.1.cmp(&b.1)));
        paths
    }
}

fn sum<'p, 'a: 'p>(paths: impl Iterator<Item = &'p Path<'a>>) -> Tally {
    let mut total = Tally::default();
    paths.for_each(|path| total += path.tally);
    total
}
