//! What became of the samples of one event.

use std::fmt::{self, Display};

use probeline_perf_data::attachment::Gap;

/// The loss accounting of one event. It prints as a sum: `1000 produced = 36 recorded + 964 lost`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Account {
    /// The number of samples that the event produced, if that could be counted independently of the
    /// rings.
    pub produced: Option<u64>,
    /// The number of samples in the recording. A recorder that writes to a pipe does not know it.
    pub recorded: Option<u64>,
    /// The number of samples that a ring or a program had to drop.
    pub lost: u64,
    /// The number of samples that a filter dropped.
    pub filtered: u64,
    /// Why more may be missing.
    pub gap: Gap,
}

impl Account {
    /// The number of samples, if all that were produced are recorded.
    pub fn whole(&self) -> Option<u64> {
        let lacks_none = (self.lost, self.filtered, self.gap) == (0, 0, Gap::None);
        let count = self.recorded.or(self.produced)?;
        (lacks_none && self.produced.is_none_or(|produced| produced <= count)).then_some(count)
    }
}

impl Display for Account {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const UNKNOWN: &str = "an unknown number";
        let Self { lost, filtered, gap, .. } = *self;
        let text = |count: Option<u64>| count.map_or(UNKNOWN.into(), |count| count.to_string());
        let dropped = lost.saturating_add(filtered);
        let counted = self.produced.filter(|_| gap <= Gap::Overwritten);
        let implied = counted.filter(|_| gap == Gap::None).map(|all| all.saturating_sub(dropped));
        let recorded = self.recorded.or(implied);
        let explained = recorded.map(|recorded| recorded.saturating_add(dropped));
        let produced = if gap == Gap::None { counted.max(explained) } else { counted };
        let rest = produced.zip(explained).map(|(all, explained)| all.saturating_sub(explained));

        if let Some(produced) = produced {
            write!(f, "{produced} produced = ")?;
        }
        write!(f, "{} recorded", text(recorded))?;
        // Beside a gap, "0 lost" would read as if nothing were missing.
        if lost > 0 || gap.circumstance().is_none() {
            write!(f, " + {lost} lost")?;
        }
        if filtered > 0 {
            write!(f, " + {filtered} filtered out")?;
        }
        match (gap, rest) {
            (Gap::None, None | Some(0)) => Ok(()),
            (Gap::None, Some(rest)) => {
                write!(f, " + {rest} that the kernel counted but did not sample")
            }
            (Gap::Overwritten, _) => write!(f, " + {} overwritten", text(rest)),
            _ => match gap.circumstance() {
                Some(circumstance) => write!(f, " + {UNKNOWN} missed {circumstance}"),
                None => write!(f, " + {UNKNOWN} whose loss was not stored"),
            },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gap_never_reads_as_no_loss() {
        let account = Account { recorded: Some(10), gap: Gap::SetUidExec, ..Account::default() };
        assert_eq!(
            account.to_string(),
            "10 recorded + an unknown number missed after a set-uid exec"
        );
    }

    #[test]
    fn each_sum_adds_up_or_says_what_is_unknown() {
        for (produced, recorded, gap, expected) in [
            (None, Some(5), Gap::None, "7 produced = 5 recorded + 2 lost"),
            (Some(7), None, Gap::None, "7 produced = 5 recorded + 2 lost"),
            (
                Some(9),
                Some(5),
                Gap::Evicted,
                "5 recorded + 2 lost + an unknown number missed for want of a counter",
            ),
            (None, None, Gap::None, "an unknown number recorded + 2 lost"),
            (
                Some(8),
                Some(5),
                Gap::None,
                "8 produced = 5 recorded + 2 lost + 1 that the kernel counted but did not sample",
            ),
            (
                Some(9),
                Some(5),
                Gap::Overwritten,
                "9 produced = 5 recorded + 2 lost + 2 overwritten",
            ),
            (
                None,
                Some(5),
                Gap::Overwritten,
                "5 recorded + 2 lost + an unknown number overwritten",
            ),
            (
                Some(7),
                Some(5),
                Gap::LateCpu,
                "5 recorded + 2 lost + an unknown number missed as a CPU came online",
            ),
        ] {
            assert_eq!(
                Account { produced, recorded, lost: 2, filtered: 0, gap }.to_string(),
                expected
            );
        }
    }
}
