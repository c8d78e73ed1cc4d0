//! Integers, with printf's flags, width and precision.

/// How a conversion writes digits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Radix {
    Signed,
    Unsigned,
    Octal,
    Hex,
    UpperHex,
}

/// What stands between `%` and a conversion's length.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Layout {
    /// `-`
    pub left: bool,
    /// `0`
    pub zeros: bool,
    /// `#`
    pub alternate: bool,
    /// `+` or a space, to put before a signed number that is not negative.
    pub positive_sign: Option<u8>,
    pub width: usize,
    pub precision: Option<usize>,
}

impl Layout {
    /// Widens what `out` holds from `start` on with spaces.
    #[inline]
    pub fn pad(&self, out: &mut Vec<u8>, start: usize) {
        let missing = self.width.saturating_sub(out.len() - start);
        if missing > 0 {
            out.resize(out.len() + missing, b' ');
            if !self.left {
                out[start..].rotate_right(missing);
            }
        }
    }
}

#[inline]
pub fn decimal(out: &mut Vec<u8>, value: impl itoa::Integer) {
    out.extend_from_slice(itoa::Buffer::new().format(value).as_bytes());
}

/// Writes lower-case hexadecimal, with leading zeros up to `least` digits, which is at most 16.
#[inline]
pub fn hex(out: &mut Vec<u8>, value: u64, least: usize) {
    let count = digit_count(value, 4).max(least);
    let value = value << (64 - 4 * count);
    // A copy of a fixed size and a cut are cheaper than a copy of a variable size.
    let end = out.len() + count;
    out.extend_from_slice(&eight_digits((value >> 32) as u32));
    out.extend_from_slice(&eight_digits(value as u32));
    out.truncate(end);
}

#[inline]
pub fn prefixed_hex(out: &mut Vec<u8>, value: u64) {
    out.extend_from_slice(b"0x");
    hex(out, value, 1);
}

/// Spreads the nibbles over the bytes of a word, and makes them all digits at once.
#[inline]
fn eight_digits(value: u32) -> [u8; 8] {
    const EACH: u64 = 0x0101_0101_0101_0101;
    let mut spread = u64::from(value);
    spread = (spread | spread << 16) & 0x0000_ffff_0000_ffff;
    spread = (spread | spread << 8) & 0x00ff_00ff_00ff_00ff;
    spread = (spread | spread << 4) & (15 * EACH);
    let letters = ((spread + 6 * EACH) >> 4) & EACH;
    (spread + u64::from(b'0') * EACH + letters * u64::from(b'a' - b'0' - 10)).to_be_bytes()
}

#[inline]
fn digit_count(value: u64, bits_each: u32) -> usize {
    ((value | 1).ilog2() / bits_each + 1) as usize
}

/// Writes an integer as the C library's printf does.
pub fn formatted(out: &mut Vec<u8>, value: u64, radix: Radix, layout: &Layout) {
    let start = out.len();
    let mut magnitude = value;
    match radix {
        Radix::Signed if value.cast_signed() < 0 => {
            out.push(b'-');
            magnitude = value.wrapping_neg();
        }
        Radix::Signed => out.extend(layout.positive_sign),
        Radix::Hex | Radix::UpperHex if layout.alternate && value != 0 => {
            out.extend_from_slice(b"0x");
        }
        _ => {}
    }

    let digits = out.len();
    match radix {
        _ if value == 0 && layout.precision == Some(0) => {}
        Radix::Signed | Radix::Unsigned => decimal(out, magnitude),
        Radix::Hex | Radix::UpperHex => hex(out, value, 1),
        Radix::Octal => out.extend(
            (0..digit_count(value, 3)).rev().map(|digit| b'0' + (value >> (3 * digit) & 7) as u8),
        ),
    }
    if radix == Radix::UpperHex {
        out[start..].make_ascii_uppercase();
    }

    let mut zeros = match layout.precision {
        Some(precision) => precision.saturating_sub(out.len() - digits),
        None if layout.zeros && !layout.left => layout.width.saturating_sub(out.len() - start),
        None => 0,
    };
    if radix == Radix::Octal && layout.alternate && out.get(digits) != Some(&b'0') {
        zeros = zeros.max(1);
    }
    if zeros > 0 {
        out.resize(out.len() + zeros, b'0');
        out[digits..].rotate_right(zeros);
    }
    layout.pad(out, start);
}
