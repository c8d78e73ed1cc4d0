//! A format string, with each conversion joined to its argument.

use probeline_ctypes::payload::text::escape_tail;

use super::{Integer, KernelSymbols, MAX_OUTPUT, Sample, Text};
use crate::tracepoint::render::bytes::FixedText;
use crate::tracepoint::render::number;
use crate::tracepoint::render::number::{Layout, Radix};

/// The greatest width, and the greatest precision of a number.
pub const MAX_WIDTH: usize = 4096;

#[derive(Debug)]
pub struct Template {
    pub segments: Vec<Segment>,
    /// The text after the last conversion.
    pub end: FixedText,
}

#[derive(Debug)]
pub struct Segment {
    /// The text since the previous conversion.
    pub before: FixedText,
    pub conversion: Conversion,
}

#[derive(Debug)]
pub enum Conversion {
    /// `%d`, `%u` and `%0Nx` need none of printf's layout, and are most of what formats hold.
    Signed(Integer),
    Unsigned(Integer),
    Hex(Integer, usize),
    Number(Integer, Radix, Box<Spec>),
    Character(Integer, Box<Spec>),
    Pointer(Integer, Box<Spec>),
    Symbol {
        address: Integer,
        with_offset: bool,
        spec: Box<Spec>,
    },
    Text(Box<Text>, Box<Spec>),
}

/// A layout, with the arguments for its `*`s.
#[derive(Debug, Default)]
pub struct Spec {
    pub layout: Layout,
    pub width: Option<Integer>,
    pub precision: Option<Integer>,
}

impl Template {
    pub fn print(
        &self,
        out: &mut Vec<u8>,
        sample: &Sample<'_>,
        symbols: &mut KernelSymbols<'_>,
    ) -> Option<()> {
        let limit = out.len() + MAX_OUTPUT;
        for segment in &self.segments {
            segment.before.write(out);
            segment.conversion.write(out, sample, symbols)?;
            if out.len() > limit {
                return None;
            }
        }
        self.end.write(out);
        Some(())
    }

    /// Appends the first conversion of the field at `offset`, with any `0x` in front of it.
    pub fn print_number(
        &self,
        out: &mut Vec<u8>,
        offset: usize,
        sample: &Sample<'_>,
    ) -> Option<()> {
        use Conversion::{Hex, Number, Signed, Unsigned};
        let segment = self.segments.iter().find(|segment| match &segment.conversion {
            Signed(it) | Unsigned(it) | Hex(it, _) | Number(it, ..) => it.is_field_at(offset),
            _ => false,
        })?;
        let start = out.len();
        segment.before.write(out);
        let prefix = if out[start..].ends_with(b"0x") { 2 } else { 0 };
        out.drain(start..out.len() - prefix);
        let written = segment.conversion.write(out, sample, &mut |_, _| None);
        if written.is_none() {
            out.truncate(start);
        }
        written
    }
}

impl Conversion {
    #[inline]
    fn write(
        &self,
        out: &mut Vec<u8>,
        sample: &Sample<'_>,
        symbols: &mut KernelSymbols<'_>,
    ) -> Option<()> {
        let start = out.len();
        match self {
            Self::Signed(value) => number::decimal(out, value.evaluate(sample)?.cast_signed()),
            Self::Unsigned(value) => number::decimal(out, value.evaluate(sample)?),
            Self::Hex(value, digits) => number::hex(out, value.evaluate(sample)?, *digits),
            Self::Number(value, radix, spec) => {
                let layout = spec.resolve(sample)?;
                if layout.precision > Some(MAX_WIDTH) {
                    return None;
                }
                number::formatted(out, value.evaluate(sample)?, *radix, &layout);
            }
            Self::Character(value, spec) => {
                out.push(value.evaluate(sample)? as u8);
                escape_tail(out, start);
                spec.resolve(sample)?.pad(out, start);
            }
            Self::Pointer(address, spec) => {
                match address.evaluate(sample)? {
                    0 => out.extend_from_slice(b"(nil)"),
                    address => number::prefixed_hex(out, address),
                }
                spec.resolve(sample)?.pad(out, start);
            }
            Self::Symbol { address, with_offset, spec } => {
                let address = address.evaluate(sample)?;
                match symbols(address, out) {
                    Some(offset) if *with_offset => {
                        out.push(b'+');
                        number::prefixed_hex(out, offset);
                    }
                    Some(_) => {}
                    None => number::prefixed_hex(out, address),
                }
                escape_tail(out, start);
                spec.resolve(sample)?.pad(out, start);
            }
            Self::Text(text, spec) => {
                let layout = spec.resolve(sample)?;
                text.write(out, sample)?;
                if let Some(precision) = layout.precision {
                    out.truncate(start.saturating_add(precision));
                }
                escape_tail(out, start);
                layout.pad(out, start);
            }
        }
        Some(())
    }
}

impl Spec {
    #[inline]
    fn resolve(&self, sample: &Sample<'_>) -> Option<Layout> {
        let int = |argument: &Integer| Some(argument.evaluate(sample)? as i32);
        let mut layout = self.layout;
        if let Some(width) = &self.width {
            let width = int(width)?;
            layout.left |= width < 0;
            layout.width =
                Some(width.unsigned_abs() as usize).filter(|&width| width <= MAX_WIDTH)?;
        }
        if let Some(precision) = &self.precision {
            layout.precision = int(precision)?.try_into().ok();
        }
        Some(layout)
    }
}
