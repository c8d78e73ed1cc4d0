//! A compiled `print fmt`.
//!
//! Evaluation gives `None` when a payload cannot be printed this way: it is too short, say, or a
//! divisor is zero.

mod integer;
mod template;
mod text;

pub use integer::{Integer, Memory, Operator};
pub use template::{Conversion, MAX_WIDTH, Segment, Spec, Template};
pub use text::{Dump, Name, Text};

use crate::tracepoint::{ConstantStrings, Machine};

/// The length at which a sample's text gets no further values.
pub(crate) const MAX_OUTPUT: usize = 1 << 20;

/// Names kernel addresses for `%ps` and `%pS`.
///
/// Given an address, it appends the name of the symbol that holds it and returns the offset into
/// that symbol. For an unknown address it appends nothing and returns `None`.
pub type KernelSymbols<'a> = dyn FnMut(u64, &mut Vec<u8>) -> Option<u64> + 'a;

/// A payload, with what is required to read it.
pub struct Sample<'a> {
    pub payload: &'a [u8],
    pub machine: Machine,
    pub strings: &'a ConstantStrings,
}
