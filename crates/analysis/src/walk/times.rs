//! `--time`: ranges in seconds, or in percent of the recording.

use std::ops::RangeInclusive;
use std::str::FromStr;

/// `START,STOP` in seconds, with spaces between ranges; or `10%/2` and `0%-10%`, with commas.
#[derive(Clone, Debug, PartialEq)]
pub struct TimeRanges(Ranges);

#[derive(Clone, Debug, PartialEq)]
enum Ranges {
    Nanoseconds(Vec<RangeInclusive<u64>>),
    /// The start and end of each range, as fractions of the recording from 0 to 1.
    Fractions(Vec<(f64, f64)>),
}

impl FromStr for TimeRanges {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let ranges = if text.contains('%') {
            text.split(',').map(fraction_range).collect::<Option<_>>().map(Ranges::Fractions)
        } else if text.trim().is_empty() {
            None
        } else {
            text.split_whitespace().map(span).collect::<Option<_>>().map(Ranges::Nanoseconds)
        };
        ranges.map(Self).ok_or(
            "expected START,STOP in seconds, with START first and either left out, \
             or a part of the recording such as 10%/2 or 0%-10%",
        )
    }
}

fn span(text: &str) -> Option<RangeInclusive<u64>> {
    let (start, stop) = text.split_once(',').unwrap_or((text, ""));
    let or = |text: &str, open| if text.is_empty() { Some(open) } else { nanoseconds(text) };
    Some(or(start, 0)?..=or(stop, u64::MAX)?).filter(|range| !range.is_empty())
}

fn nanoseconds(seconds: &str) -> Option<u64> {
    let (whole, fraction) = seconds.split_once('.').unwrap_or((seconds, ""));
    format!("{whole}{fraction:0<9}").parse().ok().filter(|_| fraction.len() <= 9)
}

fn fraction_range(text: &str) -> Option<(f64, f64)> {
    let part = |text: &str| Some(text.trim().strip_suffix('%')?.parse::<f64>().ok()? / 100.0);
    let (start, end) = match (text.split_once('/'), text.split_once('-')) {
        (Some((size, number)), _) => {
            let (size, number) = (part(size)?, f64::from(number.parse::<u32>().ok()?));
            (size * (number - 1.0), size * number)
        }
        (_, Some((start, end))) => (part(start)?, part(end)?),
        _ => (0.0, part(text)?),
    };
    (0.0 <= start && start < end && end <= 1.0 + f64::EPSILON).then_some((start, end))
}

impl TimeRanges {
    /// The ranges in nanoseconds. Those in percent need the times of the first and last samples.
    pub(super) fn within(
        &self,
        span: Option<&RangeInclusive<u64>>,
    ) -> Option<Vec<RangeInclusive<u64>>> {
        let fractions = match &self.0 {
            Ranges::Nanoseconds(ranges) => return Some(ranges.clone()),
            Ranges::Fractions(fractions) => fractions,
        };
        let (first, last) = span?.clone().into_inner();
        let at =
            |fraction: f64| first.saturating_add(((last - first) as f64 * fraction).round() as u64);
        // Neighbouring parts share no sample.
        let end = |end| if at(end) >= last { last } else { at(end).saturating_sub(1) };
        Some(fractions.iter().map(|&(start, stop)| at(start)..=end(stop)).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ranges(text: &str) -> Option<Vec<(u64, u64)>> {
        let ranges = text.parse::<TimeRanges>().ok()?.within(Some(&(1000..=2000)))?;
        Some(ranges.into_iter().map(RangeInclusive::into_inner).collect())
    }

    #[test]
    fn seconds_and_percentages() {
        assert_eq!(ranges("1.5,2"), Some(vec![(1_500_000_000, 2_000_000_000)]));
        assert_eq!(ranges(",0.000000007 3,"), Some(vec![(0, 7), (3_000_000_000, u64::MAX)]));
        assert_eq!(ranges("10%/2,90%-100%"), Some(vec![(1100, 1199), (1900, 2000)]));
        assert_eq!(ranges("10%/10"), Some(vec![(1900, 2000)]));
        for bad in ["", "2,1", "a,b", "1.0000000001,", "10%/0", "10%/11", "5%-1%", "NaN%", "1e30,"]
        {
            assert_eq!(ranges(bad), None, "{bad}");
        }
    }
}
