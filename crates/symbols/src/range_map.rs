//! Values by ranges of addresses that may overlap.

use std::ops::Range;

pub(crate) struct RangeMap<T>(Vec<RangeEntry<T>>);

struct RangeEntry<T> {
    range: Range<u64>,
    /// The furthest end of this range and those before it, which says when a search can stop.
    reach: u64,
    value: T,
}

impl<T> Default for RangeMap<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> FromIterator<(Range<u64>, T)> for RangeMap<T> {
    fn from_iter<I: IntoIterator<Item = (Range<u64>, T)>>(items: I) -> Self {
        let entries = items.into_iter().map(|(range, value)| RangeEntry { range, reach: 0, value });
        let mut entries: Vec<_> = entries.collect();
        entries.sort_by_key(|entry| entry.range.start);
        let mut reach = 0;
        for entry in &mut entries {
            reach = entry.range.end.max(reach);
            entry.reach = reach;
        }
        Self(entries)
    }
}

impl<T> RangeMap<T> {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn ranges(&self) -> impl Iterator<Item = Range<u64>> {
        self.0.iter().map(|entry| entry.range.clone())
    }

    /// The ranges that hold `address`, from the last start to the first, and the offset into each.
    pub fn find(&self, address: u64) -> impl Iterator<Item = (&T, u64)> {
        let before = &self.0[..self.0.partition_point(|entry| entry.range.start <= address)];
        let near = before.iter().rev().take_while(move |entry| entry.reach > address);
        near.filter(move |entry| entry.range.end > address)
            .map(move |entry| (&entry.value, address - entry.range.start))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_what_a_scan_finds() {
        let mut rng = fastrand::Rng::with_seed(4);
        for _ in 0..200 {
            let ranges: Vec<_> =
                (0..rng.usize(..20)).map(|_| rng.u64(..40)..rng.u64(..40)).collect();
            let map: RangeMap<_> = ranges.iter().cloned().zip(0..).collect();
            for address in 0..41 {
                let mut found: Vec<_> = map.find(address).map(|(&index, _)| index).collect();
                found.sort_unstable();
                let holding = (0..ranges.len()).filter(|&index| ranges[index].contains(&address));
                assert_eq!(found, holding.collect::<Vec<_>>());
            }
        }
    }
}
