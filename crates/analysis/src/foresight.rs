//! What a first pass over a recording has learned, for samples whose meaning depends on later ones.

use std::sync::Arc;

use rustc_hash::FxHashMap;

/// A call's sample comes at its end, and so does that of a wait.
#[derive(Debug, Default)]
pub struct Foresight {
    /// The event and the payload of each call that has arguments.
    pub(crate) calls: ThreadSpans<(usize, Arc<[u8]>)>,
    /// The waits of `lock-waits` that were not for a lock.
    pub(crate) idle_waits: ThreadSpans<()>,
}

/// Stretches of threads' time, which may nest.
#[derive(Debug)]
pub(crate) struct ThreadSpans<T>(FxHashMap<i32, Vec<Span<T>>>);

#[derive(Debug)]
struct Span<T> {
    start: u64,
    end: u64,
    /// The position of the span that was open when this one began.
    outer: Option<usize>,
    value: T,
}

impl<T> Default for ThreadSpans<T> {
    fn default() -> Self {
        Self(FxHashMap::default())
    }
}

/// Each item is a thread, a start and an end, and a value.
impl<T> FromIterator<(i32, [u64; 2], T)> for ThreadSpans<T> {
    fn from_iter<I: IntoIterator<Item = (i32, [u64; 2], T)>>(items: I) -> Self {
        let mut all = Self::default();
        for (tid, [start, end], value) in items {
            all.0.entry(tid).or_default().push(Span { start, end, outer: None, value });
        }
        for spans in all.0.values_mut() {
            spans.sort_by_key(|span| (span.start, std::cmp::Reverse(span.end)));
            for at in 1..spans.len() {
                spans[at].outer = open_at(spans, Some(at - 1), spans[at].start);
            }
        }
        all
    }
}

/// The first span, from this one outwards, that has not ended by this time.
fn open_at<T>(spans: &[Span<T>], first: Option<usize>, time: u64) -> Option<usize> {
    std::iter::successors(first, |&at| spans[at].outer).find(|&at| spans[at].end >= time)
}

impl<T> ThreadSpans<T> {
    /// The values of the spans that a thread was in at this time, innermost first.
    pub fn around(&self, tid: i32, time: u64) -> impl Iterator<Item = &T> {
        let spans = self.0.get(&tid).map_or(&[][..], Vec::as_slice);
        let latest = spans.partition_point(|span| span.start <= time).checked_sub(1);
        let outer = move |&at: &usize| open_at(spans, spans[at].outer, time);
        std::iter::successors(open_at(spans, latest, time), outer).map(|at| &spans[at].value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_span_around_a_time_is_found_latest_first() {
        let mut random = fastrand::Rng::with_seed(18);
        for _ in 0..500 {
            let mut starts = Vec::from_iter(0..random.u64(..20));
            random.shuffle(&mut starts);
            let all = Vec::from_iter(starts.iter().map(|&it| [it, it + random.u64(..8)]));
            let spans = ThreadSpans::from_iter(all.iter().map(|&span| (1, span, span[0])));
            for time in 0..30 {
                let around = all.iter().filter(|[start, end]| (*start..=*end).contains(&time));
                let mut expected = Vec::from_iter(around.map(|[start, _]| *start));
                expected.sort_by(|a, b| b.cmp(a));
                assert_eq!(Vec::from_iter(spans.around(1, time).copied()), expected);
            }
            assert_eq!(spans.around(2, 5).count(), 0);
        }
    }
}
