//! The layouts: perf's lines, JSON Lines, and the summary in either.

pub mod json;
pub mod summary;
pub mod text;

use probeline_format::Origin;

use crate::trace::Call;
use crate::trace::decode::{Copied, Decoder};

/// A call that is ready to be shown.
pub struct CallLine<'a> {
    pub origin: Origin,
    /// Escaped.
    pub thread_name: &'a str,
    pub call: &'a Call,
    pub copied: Copied<'a>,
    pub decoder: &'a Decoder,
    /// Whether its arguments are known.
    pub has_entry: bool,
    /// Whether they have been shown.
    pub is_continued: bool,
    pub outcome: Outcome,
    /// Its frames, in the layout at hand.
    pub stack: &'a [u8],
}

#[derive(Clone, Copy)]
pub enum Outcome {
    /// Its return is still to come, or was not seen.
    Unfinished,
    /// It is not meant to return.
    Final,
    Returned {
        result: i64,
        nanoseconds: Option<u64>,
    },
}
