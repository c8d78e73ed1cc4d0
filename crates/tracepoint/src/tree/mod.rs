//! A compiled `print fmt`.
//!
//! Evaluation gives `None` when a payload cannot be printed this way: it is too short, say, or a
//! divisor is zero.

mod integer;
mod template;
mod text;

pub use integer::{Integer, Memory, Operator};
pub use template::{Conversion, MAX_WIDTH, Piece, Spec, Template};
pub use text::{Dump, Name, Text};

use crate::{ConstantStrings, Machine};

/// A payload, with what it takes to read it.
pub struct Sample<'a> {
    pub payload: &'a [u8],
    pub machine: Machine,
    pub strings: &'a ConstantStrings,
}
