//! How far a change in weight can be trusted.

use statrs::distribution::{ContinuousCDF, StudentsT};

/// The upper end of an interval that holds the true change 95 times in 100.
const QUANTILE: f64 = 0.975;
/// A table has hundreds of rows, so the sampling noise gets a wider margin than that.
const SAMPLING_DEVIATIONS: f64 = 3.0;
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

/// How many standard errors an interval reaches, when so many recordings give the noise between runs.
pub(super) fn deviations(recordings: usize) -> f64 {
    let freedom = recordings.saturating_sub(2) as f64;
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

    /// How far the true growth may lie from the measured one.
    pub fn noise(&self) -> f64 {
        self.noise_against(1.0)
    }

    /// The noise of the new weight less `scale` times the base's.
    fn noise_against(&self, scale: f64) -> f64 {
        let (mut of_sampling, mut squares, mut shares) = (0.0, 0.0, 0.0);
        for (side, centre, scale) in [(self.base, self.base(), scale), (self.new, self.now(), 1.0)] {
            let count = side.len() as f64;
            of_sampling += scale * scale * mean(side, |it| it.variance) / count;
            squares += count * mean(side, |it| (scale * (it.weight as f64 - centre)).powi(2));
            shares += 1.0 / count;
        }
        let freedom = (self.base.len() + self.new.len() - 2).max(1) as f64;
        let between_runs = self.deviations * (shares * squares / freedom).sqrt();
        // The spread of runs includes the sampling noise, but a few runs can agree by luck.
        between_runs.max(SAMPLING_DEVIATIONS * of_sampling.sqrt())
    }

    /// Which way it has moved.
    pub fn direction(&self) -> Direction {
        match self.growth() {
            growth if growth.abs() <= self.noise() => Direction::WithinNoise,
            0.0.. => Direction::More,
            _ => Direction::Less,
        }
    }

    /// Whether it has grown by more than `percent` beyond the noise.
    pub fn exceeds(&self, percent: f64) -> bool {
        let scale = 1.0 + percent / 100.0;
        self.direction() == Direction::More
            && self.now() - scale * self.base() > self.noise_against(scale)
    }

    /// Whether it has, and is a part of `total` whose growth matters to that.
    pub fn exceeds_within(&self, total: &Self, percent: f64) -> bool {
        self.growth() >= SHARE_THAT_MATTERS * total.base() && self.exceeds(percent)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with<T>(base: &[u64], new: &[u64], variance: f64, ask: impl Fn(Change<'_>) -> T) -> T {
        let measured = |&weight: &u64| Measurement { samples: 1, weight: weight.into(), variance };
        let [base, new] = [base, new].map(|side| Vec::from_iter(side.iter().map(measured)));
        ask(Change { deviations: deviations(base.len() + new.len()), base: &base, new: &new })
    }

    #[test]
    fn the_noise_between_runs_is_students_interval() {
        // Each side deviates by 10, and the table gives 2.776 for four degrees of freedom.
        let noise = with(&[90, 100, 110], &[190, 200, 210], 0.0, |it| it.noise());
        assert!((noise - 2.776 * 10.0 * (2.0_f64 / 3.0).sqrt()).abs() < 0.01, "{noise}");
    }

    #[test]
    fn runs_that_agree_by_luck_still_have_the_sampling_noise() {
        assert_eq!(with(&[100], &[120], 50.0, |it| it.noise()), 30.0);
        assert_eq!(with(&[100, 100], &[120, 120], 100.0, |it| it.noise()), 30.0);
    }

    #[test]
    fn a_limit_is_exceeded_only_beyond_the_noise() {
        let exceeds = |variance, limit| with(&[100], &[150], variance, |it| it.exceeds(limit));
        assert!(exceeds(0.0, 49.0) && !exceeds(0.0, 50.0));
        assert!(exceeds(25.0, 20.0) && !exceeds(25.0, 30.0));
    }
}
