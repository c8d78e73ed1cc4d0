//! The languages that users type: events, probes, section names, filters, numbers and configuration.

pub mod config;
pub mod event;
pub mod filter;
pub mod number;
pub mod probe;
pub mod section;
mod suggestion;

use std::ops::Range;

pub use suggestion::suggestion;

/// A range of bytes in the text that was parsed.
pub type Span = Range<usize>;

/// What is wrong with a text, and where.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct SyntaxError {
    /// The byte at which the fault starts.
    pub offset: usize,
    /// The fault, in words.
    pub message: String,
}

impl SyntaxError {
    /// A fault at `offset`.
    pub fn new(offset: usize, message: impl Into<String>) -> Self {
        Self { offset, message: message.into() }
    }
}

#[cfg(test)]
/// Joins randomly chosen pieces, to reach corners of a grammar that random bytes would not.
fn jumble(random: &mut fastrand::Rng, pieces: &[&str]) -> String {
    (0..random.usize(..12)).map(|_| pieces[random.usize(..pieces.len())]).collect()
}
