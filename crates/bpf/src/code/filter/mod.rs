//! The programs that filter samples.
//!
//! With privilege, a filter's steps are [`compiled`] to instructions. Ordinary users cannot load
//! programs, so root pins two for them. The [`registration`] program stores a user's steps in a map
//! that nobody can open, and the [`pinned`] filter interprets them.

pub mod compiled;
pub mod pinned;
pub mod registration;
mod words;

pub(super) use words::PERIOD;
pub use words::{KernelFacts, MissingMember};
