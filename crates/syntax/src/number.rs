//! Numbers, their units, and lists of numbers.

use std::ops::RangeInclusive;
use std::time::Duration;

/// A decimal or `0x` hexadecimal number.
pub fn unsigned(text: &str) -> Option<u64> {
    let (digits, radix) = match text.strip_prefix("0x").or_else(|| text.strip_prefix("0X")) {
        Some(digits) => (digits, 16),
        None => (text, 10),
    };
    u64::from_str_radix(digits, radix).ok().filter(|_| !digits.starts_with('+'))
}

/// An [`unsigned`] number, or one with a minus sign.
pub fn signed(text: &str) -> Option<i128> {
    match text.strip_prefix('-') {
        Some(magnitude) => unsigned(magnitude).map(|value| -i128::from(value)),
        None => unsigned(text).map(i128::from),
    }
}

/// What a number measures. That decides which units it may have, and what `m` means.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dimension {
    /// Nanoseconds: `ns`, `us`, `ms`, `s`, `m` for minutes, `h` or `d`.
    Time,
    /// Bytes: `B`, or `K`, `M`, `G` or `T` for powers of 1024, in either case.
    Size,
    /// Any other integer. It may hold bytes or nanoseconds, so it accepts the units of a size and
    /// those of a time up to `s`.
    Count,
}

impl Dimension {
    /// What a variable, a field or a term of a filter measures, judging by its name.
    pub fn of_name(name: &str) -> Self {
        if name == "time" || name.ends_with("_ns") { Self::Time } else { Self::Count }
    }

    /// A sentence of examples, for an error message.
    pub fn examples(self) -> &'static str {
        match self {
            Self::Time => "Times look like 500us, 1.5ms, 30s or 5m.",
            Self::Size => "Sizes look like 512K, 100M or 2G.",
            Self::Count => "Numbers look like 4096, 0x1000, 4k or 1.5ms.",
        }
    }

    fn scale(self, unit: &str) -> Option<u64> {
        use Dimension::{Count, Size, Time};
        const SECOND: u64 = 1_000_000_000;
        Some(match (self, &*unit.to_lowercase()) {
            (Time | Count, "ns") => 1,
            (Time | Count, "us" | "µs" | "μs") => 1_000,
            (Time | Count, "ms") => 1_000_000,
            (Time | Count, "s") => SECOND,
            // As in perf's --switch-output, a capital M is never minutes.
            (Time, "m") if unit == "m" => 60 * SECOND,
            (Time, "h") => 3_600 * SECOND,
            (Time, "d") => 86_400 * SECOND,
            (Size | Count, "b") => 1,
            (Size | Count, "k" | "kb" | "kib") => 1 << 10,
            (Size | Count, "m" | "mb" | "mib") => 1 << 20,
            (Size | Count, "g" | "gb" | "gib") => 1 << 30,
            (Size | Count, "t" | "tb" | "tib") => 1 << 40,
            _ => return None,
        })
    }
}

/// An [`unsigned`] number, or a number with a unit. A fraction must come out whole, as `1.5ms` does.
pub fn quantity(text: &str, dimension: Dimension) -> Option<u64> {
    unsigned(text).or_else(|| with_unit(text, dimension))
}

fn with_unit(text: &str, dimension: Dimension) -> Option<u64> {
    let unit = match text.strip_prefix("0x") {
        Some(rest) => rest.trim_start_matches(|c: char| c.is_ascii_hexdigit()),
        None => text.trim_start_matches(|c: char| c.is_ascii_digit() || c == '.'),
    };
    let digits = text.strip_suffix(unit)?;
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    let number = unsigned(&[whole, fraction].concat())?;
    let scaled = u128::from(number) * u128::from(dimension.scale(unit)?);
    let divisor = 10_u128.checked_pow(fraction.len().try_into().ok()?)?;
    if !scaled.is_multiple_of(divisor) {
        return None;
    }
    (scaled / divisor).try_into().ok()
}

/// A number of bytes, for an option that requires a unit.
pub fn size(text: &str) -> Option<u64> {
    with_unit(text, Dimension::Size)
}

/// A time of at most a year, for an option that requires a unit.
pub fn time(text: &str) -> Option<Duration> {
    let time = Duration::from_nanos(with_unit(text, Dimension::Time)?);
    (time <= Duration::from_hours(366 * 24)).then_some(time)
}

/// Numbers and rising ranges, such as `0,2-5`.
pub fn ranges(text: &str) -> Option<Vec<RangeInclusive<u32>>> {
    let bound = |text: &str| u32::try_from(unsigned(text.trim())?).ok();
    text.split(',')
        .map(|item| {
            let (first, last) = item.split_once('-').unwrap_or((item, item));
            Some(bound(first)?..=bound(last)?).filter(|range| !range.is_empty())
        })
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_decimal_or_hexadecimal() {
        assert_eq!(unsigned("010"), Some(10));
        assert_eq!(unsigned("0xfF"), Some(255));
        assert_eq!(signed("-0x10"), Some(-16));
        for bad in ["", "0x", "+1", "-1", "1k", "18446744073709551616"] {
            assert_eq!(unsigned(bad), None, "{bad}");
        }
    }

    #[test]
    fn sizes_need_a_unit() {
        assert_eq!(size("512K"), Some(512 << 10));
        assert_eq!(size("2m"), Some(2 << 20));
        for bad in ["", "K", "512", "1é", "99999999999999G"] {
            assert_eq!(size(bad), None, "{bad}");
        }
    }

    #[test]
    fn the_dimension_decides_what_a_unit_means() {
        let all = [Dimension::Time, Dimension::Size, Dimension::Count];
        for (text, expected) in [
            ("1m", [Some(60_000_000_000), Some(1 << 20), Some(1 << 20)]),
            ("1M", [None, Some(1 << 20), Some(1 << 20)]),
            ("1.5ms", [Some(1_500_000), None, Some(1_500_000)]),
            ("1.5KiB", [None, Some(1536), Some(1536)]),
            ("0x10k", [None, Some(16 << 10), Some(16 << 10)]),
            ("1h", [Some(3_600_000_000_000), None, None]),
            ("0x1d", [Some(29); 3]),
            ("0.5ns", [None; 3]),
            ("1.2.3s", [None; 3]),
        ] {
            assert_eq!(all.map(|dimension| quantity(text, dimension)), expected, "{text}");
        }
        assert_eq!((time("1.5ms"), time("367d")), (Some(Duration::from_micros(1500)), None));
    }

    #[test]
    fn ranges_rise() {
        assert_eq!(ranges("0,2-5"), Some(vec![0..=0, 2..=5]));
        for bad in ["", "1,", "5-2", "1-2-3"] {
            assert_eq!(ranges(bad), None, "{bad}");
        }
    }
}
