//! The programs that filter samples.
//!
//! With privilege, a filter's steps are [`compiled`] to instructions. Ordinary users cannot load
//! any, so root pins two programs for them: the [`keeper`] stores a user's steps in a map that
//! nobody can open, and the [`pinned`] filter follows them.

pub mod compiled;
pub mod keeper;
pub mod pinned;
mod words;

pub use words::{Kernel, MissingMember};
