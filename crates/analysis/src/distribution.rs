//! What is kept of the values that a field takes: their sum, their extremes and their histogram.

/// The number, the sum and the extremes of some values. There is at least one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the type's own comment describes them")]
pub struct Summary {
    pub count: u64,
    pub sum: i128,
    pub least: i128,
    pub most: i128,
}

impl Summary {
    /// Of one value.
    pub fn of(value: i128) -> Self {
        Self { count: 1, sum: value, least: value, most: value }
    }

    /// Of these values and some more.
    pub fn and(self, more: Self) -> Self {
        Self {
            count: self.count + more.count,
            sum: self.sum + more.sum,
            least: self.least.min(more.least),
            most: self.most.max(more.most),
        }
    }

    /// The arithmetic mean.
    pub fn mean(self) -> f64 {
        self.sum as f64 / self.count as f64
    }
}

/// The slot that a value falls in. Each power of two has four, and the values below 8 one each.
/// The kernel's tallies work it out in the same way.
pub(crate) fn slot_of(value: i128) -> i16 {
    let size = value.unsigned_abs();
    let exponent = (size >> 2).checked_ilog2().unwrap_or(0);
    (4 * exponent as i16 + (size >> exponent) as i16) * value.signum() as i16
}

/// A summary for each slot that has values, in order. Without a histogram, all share one slot.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Distribution(Vec<(i16, Summary)>);

impl Distribution {
    /// Adds values to a slot.
    pub fn add(&mut self, slot: i16, more: Summary) {
        match self.0.binary_search_by_key(&slot, |&(own, _)| own) {
            Ok(at) => self.0[at].1 = self.0[at].1.and(more),
            Err(at) => self.0.insert(at, (slot, more)),
        }
    }

    /// Adds all values of another.
    pub fn merge(&mut self, other: &Self) {
        other.0.iter().for_each(|&(slot, more)| self.add(slot, more));
    }

    /// Adds each of `more` to the distribution at the same index of `all`.
    pub(crate) fn merge_each(all: &mut Vec<Self>, more: &[Self]) {
        all.resize(more.len(), Self::default());
        all.iter_mut().zip(more).for_each(|(own, more)| own.merge(more));
    }

    /// Of all its values, if it has any.
    pub fn summary(&self) -> Option<Summary> {
        self.0.iter().map(|&(_, summary)| summary).reduce(Summary::and)
    }

    /// The value that this many percent of all do not exceed. Within a slot, the values are taken to
    /// be evenly spread from its least to its greatest.
    pub fn percentile(&self, percent: u8) -> Option<i128> {
        let all = u128::from(self.summary()?.count);
        let mut before = ((all * u128::from(percent)).div_ceil(100).max(1) - 1) as u64;
        for &(_, Summary { count, least, most, .. }) in &self.0 {
            if before < count {
                let steps = i128::from(count - 1).max(1);
                return Some(least + (most - least).saturating_mul(before.into()) / steps);
            }
            before -= count;
        }
        None
    }

    /// How many values there are from each power of two to the next, by its exponent. 0 and 1 share
    /// the first. The negative values are under `None`.
    pub fn by_powers_of_two(&self) -> Vec<(Option<u32>, u64)> {
        let exponent = |(_, summary): &(i16, Summary)| {
            u128::try_from(summary.least).ok().map(|least| least.checked_ilog2().unwrap_or(0))
        };
        let groups = self.0.chunk_by(|a, b| exponent(a) == exponent(b));
        groups.map(|it| (exponent(&it[0]), it.iter().map(|(_, own)| own.count).sum())).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(values: &[i128]) -> Distribution {
        let mut distribution = Distribution::default();
        values.iter().for_each(|&value| distribution.add(slot_of(value), Summary::of(value)));
        distribution
    }

    #[test]
    fn percentiles_are_within_a_quarter_of_the_true_value() {
        let mut random = fastrand::Rng::with_seed(16);
        for _ in 0..2000 {
            let (count, bits) = (random.usize(1..200), random.u32(0..64));
            let mut values: Vec<_> =
                (0..count).map(|_| i128::from(random.i64(..) >> random.u32(bits..64))).collect();
            let distribution = of(&values);
            values.sort_unstable();
            for percent in [0, 50, 90, 99, 100] {
                let exact = values[(count * usize::from(percent)).div_ceil(100).max(1) - 1];
                let given = distribution.percentile(percent).unwrap();
                assert!((given - exact).abs() * 4 <= exact.abs(), "{given} for {exact}");
            }
            let Summary { sum, least, most, .. } = distribution.summary().unwrap();
            assert_eq!((sum, least, most), (values.iter().sum(), values[0], values[count - 1]));
        }
    }

    #[test]
    fn a_few_distinct_values_have_exact_percentiles() {
        let distribution = of(&[&[64; 90][..], &[8192; 10], &[-3, 0, 1]].concat());
        let percentiles = [0, 50, 90, 91].map(|percent| distribution.percentile(percent).unwrap());
        assert_eq!(percentiles, [-3, 64, 64, 8192]);
        let powers = [(None, 1), (Some(0), 2), (Some(6), 90), (Some(13), 10)];
        assert_eq!(distribution.by_powers_of_two(), powers);
    }
}
