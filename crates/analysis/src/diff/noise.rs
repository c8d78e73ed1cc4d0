//! How far a change in weight can be trusted.

use statrs::distribution::{ContinuousCDF, StudentsT};

/// The upper end of an interval that holds the true change 95 times in 100.
const QUANTILE: f64 = 0.975;
/// A table has hundreds of rows, so the sampling noise gets a wider margin than that.
const SAMPLING_DEVIATIONS: f64 = 3.0;
/// Zero has no logarithm, so a run counts as at least this share of the heavier side.
const LEAST_SHARE: f64 = 0.01;
/// A part matters if its growth is at least this share of the base's total.
const SHARE_THAT_MATTERS: f64 = 0.01;

/// What one recording has of something.
#[derive(Clone, Copy, Debug, Default)]
pub struct Measurement {
    /// The number of samples.
    pub samples: u64,
    /// The sum of their weights.
    pub weight: u128,
    /// How much that sum would vary if the same run were sampled again.
    pub variance: f64,
}

/// Which way a weight has moved, beyond the noise.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the type's own comment describes them")]
pub enum Direction {
    More,
    Less,
    WithinNoise,
}

/// The measurements of one thing on both sides. Each side has at least one.
#[derive(Clone, Copy)]
pub struct Change<'a> {
    pub(super) base: &'a [Measurement],
    pub(super) new: &'a [Measurement],
    /// The result of [`deviations`] for these sides.
    pub(super) deviations: f64,
}

/// The geometric means of the sides, and the factor by which their ratio may be off.
struct Runs {
    base: f64,
    new: f64,
    factor: f64,
}

/// How many standard errors an interval reaches, for sides of so many recordings. The smaller side
/// sets the degrees of freedom, unless it has no spread of its own.
pub(super) fn deviations(bases: usize, new: usize) -> f64 {
    let freedom = match bases.min(new) {
        0 | 1 => (bases + new).saturating_sub(2),
        fewer => 2 * (fewer - 1),
    } as f64;
    StudentsT::new(0.0, 1.0, freedom).map_or(0.0, |student| student.inverse_cdf(QUANTILE))
}

fn mean(side: &[Measurement], of: impl Fn(&Measurement) -> f64) -> f64 {
    side.iter().map(of).sum::<f64>() / side.len() as f64
}

impl Change<'_> {
    /// The mean weight in a recording of the base.
    pub fn base(&self) -> f64 {
        mean(self.base, |it| it.weight as f64)
    }

    /// The mean weight in a new recording.
    pub fn now(&self) -> f64 {
        mean(self.new, |it| it.weight as f64)
    }

    /// The samples in all recordings of the base, and in all new ones.
    pub fn samples(&self) -> [u64; 2] {
        [self.base, self.new].map(|side| side.iter().map(|it| it.samples).sum())
    }

    /// How much the weight has grown.
    pub fn growth(&self) -> f64 {
        self.now() - self.base()
    }

    /// The same as a percentage of the base, unless that is zero.
    pub fn percent(&self) -> Option<f64> {
        (self.base() > 0.0).then(|| 100.0 * self.growth() / self.base())
    }

    /// The least and the greatest growth that the noise leaves likely.
    pub fn interval(&self) -> [f64; 2] {
        // The spread of runs includes the sampling noise, but a few runs can agree by luck.
        let (growth, margin) = (self.growth(), self.sampling_margin(1.0));
        let [low, high] = match self.between_runs() {
            None => [growth; 2],
            Some(Runs { base, new, factor }) if new >= base => {
                [new / factor - base, new * factor - base]
            }
            Some(Runs { base, new, factor }) => [new - base * factor, new - base / factor],
        };
        [low.min(growth - margin), high.max(growth + margin)]
    }

    /// How far sampling may have moved the new weight less `scale` times the base's.
    fn sampling_margin(&self, scale: f64) -> f64 {
        let variance = |side: &[Measurement]| mean(side, |it| it.variance) / side.len() as f64;
        SAMPLING_DEVIATIONS * (scale * scale * variance(self.base) + variance(self.new)).sqrt()
    }

    /// A busy machine multiplies times, so this is Student's interval for the logarithms. On a
    /// linear scale, one very slow run would hide that all of them were slower.
    fn between_runs(&self) -> Option<Runs> {
        let freedom = self.base.len() + self.new.len() - 2;
        let least = LEAST_SHARE * self.base().max(self.now());
        if freedom == 0 || least == 0.0 {
            return None;
        }
        let logarithm = |it: &Measurement| (it.weight as f64).max(least).ln();
        let sides = [self.base, self.new].map(|side| {
            let centre = mean(side, logarithm);
            let squares = side.iter().map(|it| (logarithm(it) - centre).powi(2)).sum::<f64>();
            (centre.exp(), squares, side.len() as f64)
        });
        // Each side has its own spread, so that many steady runs cannot vouch for a few noisy ones.
        let pooled = (sides[0].1 + sides[1].1) / freedom as f64;
        let variances = sides.map(|(_, squares, runs)| {
            (if runs > 1.0 { squares / (runs - 1.0) } else { pooled }) / runs
        });
        let ([(base, ..), (new, ..)], error) = (sides, (variances[0] + variances[1]).sqrt());
        Some(Runs { base, new, factor: (self.deviations * error).exp() })
    }

    /// Which way it has moved.
    pub fn direction(&self) -> Direction {
        match self.interval() {
            [low, _] if low > 0.0 => Direction::More,
            [_, high] if high < 0.0 => Direction::Less,
            _ => Direction::WithinNoise,
        }
    }

    /// Whether it has grown by more than `percent` beyond the noise.
    pub fn exceeds(&self, percent: f64) -> bool {
        let scale = 1.0 + percent / 100.0;
        self.now() - scale * self.base() > self.sampling_margin(scale)
            && self.between_runs().is_none_or(|it| it.new / it.factor > scale * it.base)
    }

    /// Whether its growth matters to a `total` that it is a part of.
    pub fn matters_to(&self, total: &Self) -> bool {
        self.growth() >= SHARE_THAT_MATTERS * total.base()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with<T>(base: &[u64], new: &[u64], variance: f64, ask: impl Fn(Change<'_>) -> T) -> T {
        let measured = |&weight: &u64| Measurement { samples: 1, weight: weight.into(), variance };
        let [base, new] = [base, new].map(|side| Vec::from_iter(side.iter().map(measured)));
        ask(Change { deviations: deviations(base.len(), new.len()), base: &base, new: &new })
    }

    #[test]
    fn the_noise_between_runs_is_students_interval() {
        // The logarithms deviate by ln 2, and tables give 2.776 for four degrees of freedom.
        let factor = 2.0_f64.powf(2.776 * (2.0_f64 / 3.0).sqrt());
        let [low, high] = with(&[50, 100, 200], &[400, 800, 1600], 0.0, |it| it.interval());
        assert!((low - (800.0 / factor - 100.0)).abs() < 1.0, "{low}");
        assert!((high - (800.0 * factor - 100.0)).abs() < 2.0, "{high}");
        assert_eq!(
            with(&[400, 800, 1600], &[50, 100, 200], 0.0, |it| it.interval()),
            [-high, -low]
        );
    }

    #[test]
    fn one_very_slow_run_does_not_hide_that_all_were_slower() {
        assert!(with(&[333, 310, 296], &[991, 4600, 1331], 0.0, |it| it.exceeds(20.0)));
        assert!(!with(&[333, 310, 296], &[320, 4600, 301], 0.0, |it| it.exceeds(20.0)));
        assert!(with(&[0, 0, 0], &[991, 4600, 1331], 0.0, |it| it.exceeds(20.0)));
    }

    #[test]
    fn many_steady_runs_do_not_vouch_for_a_few_noisy_ones() {
        let interval = |base: &[u64]| with(base, &[110, 130, 160], 0.0, |it| it.interval());
        let [few, many] = [interval(&[100; 3]), interval(&[100; 30])];
        assert!(few[0] < 0.0 && (few[0] - many[0]).abs() < 0.01, "{few:?} {many:?}");
    }

    #[test]
    fn runs_that_agree_by_luck_still_have_the_sampling_noise() {
        assert_eq!(with(&[100], &[120], 50.0, |it| it.interval()), [-10.0, 50.0]);
        assert_eq!(with(&[100, 100], &[120, 120], 100.0, |it| it.interval()), [-10.0, 50.0]);
    }

    #[test]
    fn a_limit_is_exceeded_only_beyond_the_noise() {
        let exceeds = |variance, limit| with(&[100], &[150], variance, |it| it.exceeds(limit));
        assert!(exceeds(0.0, 49.0) && !exceeds(0.0, 50.0));
        assert!(exceeds(25.0, 20.0) && !exceeds(25.0, 30.0));
    }
}
