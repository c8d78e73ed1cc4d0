//! Numbers, times and tables as text, for all the layouts.

use std::time::Duration;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use probeline_analysis::profile::Unit;
use probeline_analysis::{FAULT_TEXT, escaped};
use probeline_ctypes::payload::Value;

/// A buffer that text is appended to, without the cost of `fmt`.
pub trait Text {
    /// Appends it as it is.
    fn put(&mut self, text: impl AsRef<[u8]>);
    /// Appends a number in decimal.
    #[inline]
    fn number(&mut self, value: impl itoa::Integer) {
        self.put(itoa::Buffer::new().format(value));
    }
    /// Right-aligns `text` in `width` bytes.
    fn padded(&mut self, text: impl AsRef<[u8]>, width: usize, fill: u8);
    /// The same for a number.
    fn decimal(&mut self, value: impl itoa::Integer, width: usize, fill: u8);
    /// The same in lower-case hexadecimal.
    fn hex(&mut self, value: u64, width: usize, fill: u8);
}

impl Text for Vec<u8> {
    #[inline]
    fn put(&mut self, text: impl AsRef<[u8]>) {
        self.extend_from_slice(text.as_ref());
    }

    #[inline]
    fn padded(&mut self, text: impl AsRef<[u8]>, width: usize, fill: u8) {
        self.resize(self.len() + width.saturating_sub(text.as_ref().len()), fill);
        self.put(text);
    }

    #[inline]
    fn decimal(&mut self, value: impl itoa::Integer, width: usize, fill: u8) {
        self.padded(itoa::Buffer::new().format(value), width, fill);
    }

    #[inline]
    fn hex(&mut self, value: u64, width: usize, fill: u8) {
        let digits: [u8; 16] =
            std::array::from_fn(|at| b"0123456789abcdef"[(value >> (60 - 4 * at)) as usize & 15]);
        self.padded(&digits[(value | 1).leading_zeros() as usize / 4..], width, fill);
    }
}

/// Appends ` name=value`. A probe's argument that could not be read has no value.
pub(crate) fn write_field(out: &mut Vec<u8>, name: &str, value: Option<Value<'_>>) {
    out.put(format!(" {}=", escaped(name)));
    match value {
        Some(value) => value.write(out),
        None => out.put(FAULT_TEXT),
    }
}

/// Nanoseconds as seconds with six decimals.
pub(crate) fn seconds(time: u64) -> String {
    format!("{}.{:06}", time / 1_000_000_000, time / 1000 % 1_000_000)
}

/// Seconds with nine decimals.
pub(crate) fn exact_seconds(time: Duration) -> String {
    format!("{}.{:09}", time.as_secs(), time.subsec_nanos())
}

/// Nanoseconds since 1970 as `2025-11-08 12:23:01.453541`, or with three more digits.
pub(crate) fn date_and_time(time: u64, zone: &TimeZone, nanoseconds: bool) -> String {
    let time = Timestamp::from_nanosecond(time.into()).unwrap_or_default();
    let format = if nanoseconds { "%F %T.%9f" } else { "%F %T.%6f" };
    zone.to_datetime(time).strftime(format).to_string()
}

/// A weight with its unit. A time is in the largest unit that it has one of.
pub(crate) fn amount(weight: f64, unit: Unit) -> String {
    let Some(each) = unit.nanoseconds() else {
        let decimals = usize::from(weight.fract() != 0.0 && weight.abs() < 100.0);
        return format!("{weight:.decimals$}{}", if unit == Unit::Bytes { " B" } else { "" });
    };
    let time = f64::from(each) * weight;
    match [(1e9, "s"), (1e6, "ms"), (1e3, "us")].into_iter().find(|it| time.abs() >= it.0) {
        Some((scale, name)) => format!("{:.2} {name}", time / scale),
        None => format!("{time:.0} ns"),
    }
}

/// A part as a percentage of a whole, which can be zero.
pub(crate) fn percent(part: impl Into<u128>, whole: impl Into<u128>) -> f64 {
    match whole.into() {
        0 => 0.0,
        whole => 100.0 * part.into() as f64 / whole as f64,
    }
}

/// Puts commas between the thousands of a number.
pub(crate) fn group_digits(mut number: String) -> String {
    let (first, end) =
        (usize::from(number.starts_with('-')), number.find('.').unwrap_or(number.len()));
    for at in (first + 1..end).rev().skip(2).step_by(3) {
        number.insert(at, ',');
    }
    number
}

/// `1 sample`, or `2 samples`.
pub(crate) fn counted(count: impl TryInto<u64>, noun: &str) -> String {
    let count = count.try_into().unwrap_or(u64::MAX);
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// `format!` cannot pad to more than 65,535.
pub(crate) fn padded(text: &str, width: usize, is_right_aligned: bool) -> String {
    let padding = " ".repeat(width.saturating_sub(text.chars().count()));
    if is_right_aligned { padding + text } else { text.to_owned() + &padding }
}

/// The width of each column of a table. A line may lack its last cells.
pub(crate) fn column_widths<'a>(lines: impl IntoIterator<Item = &'a Vec<String>>) -> Vec<usize> {
    let mut widths = Vec::new();
    for line in lines {
        widths.resize(widths.len().max(line.len()), 0);
        for (width, cell) in widths.iter_mut().zip(line) {
            *width = cell.chars().count().max(*width);
        }
    }
    widths
}

/// A line of a table, whose first columns have `figures` and are aligned to the right.
pub(crate) fn lined_up(cells: &[String], widths: &[usize], figures: usize) -> String {
    let cells = cells.iter().zip(widths).enumerate();
    let cells = cells.map(|(at, (cell, &width))| padded(cell, width, at < figures));
    Vec::from_iter(cells).join("  ").trim_end().into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_print_as_fmt_prints_them() {
        let mut rng = fastrand::Rng::with_seed(2);
        for _ in 0..2000 {
            let value = rng.u64(..).checked_shr(rng.u32(..=64)).unwrap_or(0);
            let (width, signed) = (rng.usize(..20), value as i32);
            let mut text = Vec::new();
            text.hex(value, width, b' ');
            text.decimal(value, width, b'0');
            text.decimal(signed, width, b' ');
            assert_eq!(text, format!("{value:width$x}{value:0width$}{signed:width$}").as_bytes());
        }
    }
}
