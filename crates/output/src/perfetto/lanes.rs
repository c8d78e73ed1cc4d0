//! Finds a track for each slice. Perfetto pairs an end with the latest beginning on its track, so
//! slices that overlap without nesting would get each other's lengths if they shared one.

use std::collections::VecDeque;

/// A slice that fits in none of this many lanes gets a track of its own.
const MAX_LANES: usize = 64;
/// How many outermost slices a lane tells apart. It takes older ones for a single slice.
const MAX_SPANS: usize = 16;

/// The tracks that hold one kind of slice.
#[derive(Default)]
pub struct Lanes(Vec<Lane>);

struct Lane {
    track: u64,
    /// The start and end of each outermost slice, oldest first.
    spans: VecDeque<[u64; 2]>,
}

impl Lanes {
    /// The track for a slice, which may enclose earlier ones there.
    pub fn nesting(&mut self, span: [u64; 2], new_track: impl FnOnce() -> u64) -> u64 {
        // Of two slices that begin together, Perfetto would take the inner one for the outer.
        let fits = |[start, end]: [u64; 2]| end <= span[0] || span[0] < start && end <= span[1];
        self.place(span, fits, new_track)
    }

    /// The track for a slice that must lie beside the earlier ones.
    pub fn flat(&mut self, span: [u64; 2], new_track: impl FnOnce() -> u64) -> u64 {
        self.place(span, |[_, end]| end <= span[0], new_track)
    }

    /// The track for an instant, which fits anywhere.
    pub fn first(&mut self, new_track: impl FnOnce() -> u64) -> u64 {
        if self.0.is_empty() {
            self.0.push(Lane { track: new_track(), spans: VecDeque::new() });
        }
        self.0[0].track
    }

    fn place(
        &mut self,
        span: [u64; 2],
        fits: impl Fn([u64; 2]) -> bool,
        new_track: impl FnOnce() -> u64,
    ) -> u64 {
        let has_room = |lane: &&mut Lane| lane.spans.iter().rev().all(|&earlier| fits(earlier));
        let Some(Lane { track, spans }) = self.0.iter_mut().find(has_room) else {
            let track = new_track();
            if self.0.len() < MAX_LANES {
                self.0.push(Lane { track, spans: [span].into() });
            }
            return track;
        };
        spans.retain(|&[_, end]| end <= span[0]);
        spans.push_back(span);
        if spans.len() > MAX_SPANS
            && let Some([start, _]) = spans.pop_front()
        {
            spans[0][0] = start;
        }
        *track
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slices_on_a_track_never_cross() {
        let (mut rng, mut lanes) = (fastrand::Rng::with_seed(18), Lanes::default());
        let mut placed = Vec::<(u64, [u64; 2])>::new();
        for now in 0..2000 {
            // Some arrive late, as the records of a damaged or snapshot file can.
            let end = 5000 + now - if rng.u8(..20) == 0 { rng.u64(..50) } else { 0 };
            let longest = [2, 20, 2000][rng.usize(..3)];
            let start = end - rng.u64(..longest);
            let track = lanes.nesting([start, end], || now);
            for &(_, [first, last]) in placed.iter().filter(|it| it.0 == track) {
                assert!(last <= start || start < first && last <= end);
            }
            placed.push((track, [start, end]));
        }
    }

    #[test]
    fn a_call_shares_the_track_of_the_many_that_it_made() {
        let mut lanes = Lanes::default();
        for call in 1..100 {
            assert_eq!(lanes.nesting([10 * call, 10 * call + 5], || call), 1);
        }
        assert_eq!(lanes.nesting([5, 1000], || 100), 1);
        assert_eq!(lanes.flat([1, 1001], || 101), 101);
    }
}
