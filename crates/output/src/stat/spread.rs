//! The mean of repeated measurements, and how far to trust it.

/// Updated by Welford's method, so that endless repeats take no memory.
#[derive(Clone, Copy, Debug, Default)]
pub struct RunningMean {
    pub(super) count: u64,
    pub(super) mean: f64,
    squares: f64,
}

impl RunningMean {
    pub(super) fn add(&mut self, value: f64) {
        self.count += 1;
        let distance = value - self.mean;
        self.mean += distance / self.count as f64;
        self.squares += distance * (value - self.mean);
    }

    /// The standard error of the mean.
    pub(super) fn error(&self) -> f64 {
        let count = self.count as f64;
        if self.count < 2 { 0.0 } else { (self.squares / (count - 1.0) / count).sqrt() }
    }

    /// The same as a percentage of the mean.
    pub(super) fn percent(&self) -> f64 {
        if self.mean == 0.0 { 0.0 } else { 100.0 * self.error() / self.mean }
    }
}
