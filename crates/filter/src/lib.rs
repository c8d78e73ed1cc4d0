//! The language of `--filter`, and its evaluation in user space.
//!
//! One grammar gives an [`Expression`] of comparisons. Their names are either the terms of a
//! [`sample`], or the [`fields`] of a tracepoint. A sample's filter is divided into [`steps`] for
//! the kernel and a rest, which a [`Sieve`] applies to the records that come out of the rings.

mod expression;
pub mod fields;
mod names;
mod parser;
pub mod sample;
mod sieve;
pub mod steps;
mod swapped;
mod value;

pub use expression::Expression;
pub use sieve::{Rule, Sieve, Verdicts};
