//! Numbers, sizes and lists of numbers.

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

/// A number of bytes that ends in `B`, `K`, `M` or `G`.
pub fn size(text: &str) -> Option<u64> {
    let (digits, unit) = text.split_at_checked(text.len().checked_sub(1)?)?;
    let shift = 10 * "BKMG".find(&unit.to_ascii_uppercase())?;
    digits.parse::<u64>().ok()?.checked_mul(1 << shift)
}

/// A time of at most a year that ends in `ms`, `s`, `m`, `h` or `d`.
pub fn time(text: &str) -> Option<Duration> {
    const DAY: u64 = 86_400_000;
    let units = [("ms", 1), ("s", 1000), ("m", 60_000), ("h", 3_600_000), ("d", DAY)];
    let (digits, unit) =
        units.iter().find_map(|(name, unit)| Some((text.strip_suffix(name)?, unit)))?;
    let milliseconds = digits.parse::<u64>().ok()?.checked_mul(*unit)?;
    (milliseconds <= 366 * DAY).then(|| Duration::from_millis(milliseconds))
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
    fn ranges_rise() {
        assert_eq!(ranges("0,2-5"), Some(vec![0..=0, 2..=5]));
        for bad in ["", "1,", "5-2", "1-2-3"] {
            assert_eq!(ranges(bad), None, "{bad}");
        }
    }
}
