//! The layouts: perf's lines, JSON Lines, and the summary in either.

pub mod json;
pub mod summary;
pub mod text;

use probeline_perf_data::Origin;

use crate::trace::Call;
use crate::trace::decode::{Decoder, RawCall};

/// A call that is ready to be shown.
pub struct CallLine<'a> {
    pub origin: Origin,
    /// The thread's name, escaped.
    pub thread_name: &'a str,
    pub call: &'a Call,
    pub copied: RawCall<'a>,
    pub decoder: &'a Decoder,
    /// Whether its arguments are known.
    pub has_entry: bool,
    /// Whether its arguments were already shown on an earlier line.
    pub is_continued: bool,
    pub outcome: Outcome,
    /// Its frames, already laid out as text or JSON.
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
