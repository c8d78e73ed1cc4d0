//! The text and the JSON of `explain`.

mod json;
mod text;
mod words;

use std::cmp::Reverse;

use probeline_analysis::explain::{Explained, Explanation};

pub use self::json::write as write_json;
pub use self::text::write as write_text;
use crate::IndexMap;

/// The slow calls of one name that have one cause, slowest first.
struct Group<'a> {
    cause: String,
    calls: Vec<&'a Explained>,
}

impl Group<'_> {
    fn total_ns(&self) -> u64 {
        self.calls.iter().fold(0, |sum, it| it.call.duration().saturating_add(sum))
    }
}

/// The group that took the most time comes first.
fn groups(calls: &[Explained]) -> Vec<Group<'_>> {
    let mut by_cause = IndexMap::<_, Vec<_>>::default();
    for explained in calls {
        by_cause
            .entry((&explained.call.name, words::cause(explained)))
            .or_default()
            .push(explained);
    }
    let mut groups =
        Vec::from_iter(by_cause.into_iter().map(|((_, cause), calls)| Group { cause, calls }));
    groups.sort_by_cached_key(|group| Reverse(group.total_ns()));
    groups
}

/// How the slow calls of one name differ from its typical ones.
struct Comparison<'a> {
    name: &'a str,
    typical_calls: usize,
    /// The median of their durations.
    typical_ns: u64,
    /// What the slow ones did more of, with its mean time in a slow call and in a typical one.
    differences: Vec<(String, [u64; 2])>,
}

fn comparisons(explanation: &Explanation) -> Vec<Comparison<'_>> {
    const MOST_DIFFERENCES: usize = 3;
    /// A difference is left out if it is less than one part in this many of the largest.
    const LEAST_SHARE: u64 = 20;
    let mut by_name = IndexMap::<&str, [Vec<_>; 2]>::default();
    for (side, calls) in [&explanation.slow, &explanation.typical].into_iter().enumerate() {
        calls.iter().for_each(|it| by_name.entry(&it.call.name).or_default()[side].push(it));
    }
    let compare = |(name, sides): (_, [Vec<&Explained>; 2])| {
        let mut totals = IndexMap::<_, [u64; 2]>::default();
        for (side, calls) in sides.iter().enumerate() {
            for (activity, ns) in
                calls.iter().flat_map(|it| &it.story).flat_map(|it| it.activities())
            {
                let total = &mut totals.entry(words::activity(activity, false)).or_default()[side];
                *total = total.saturating_add(ns);
            }
        }
        let means =
            |totals: [u64; 2]| [0, 1].map(|side| totals[side] / sides[side].len().max(1) as u64);
        let mut differences =
            Vec::from_iter(totals.into_iter().map(|(text, totals)| (text, means(totals))));
        let excess = |(_, [slow, typical]): &(String, [u64; 2])| slow.saturating_sub(*typical);
        differences.sort_by_key(|it| Reverse(excess(it)));
        let least = differences.first().map_or(0, excess) / LEAST_SHARE;
        differences
            .truncate(differences.partition_point(|it| excess(it) > least).min(MOST_DIFFERENCES));
        let typical_ns = sides[1].get(sides[1].len() / 2)?.call.duration();
        Some(Comparison { name, typical_calls: sides[1].len(), typical_ns, differences })
    };
    by_name.into_iter().filter_map(compare).collect()
}
