//! The language of `--filter`, and its evaluation in user space.
//!
//! One grammar gives an [`Expression`] of comparisons. Their names are either the terms of a
//! [`sample`], the [`fields`] of a tracepoint, or those of a program's [`payload`]. A sample's filter
//! is divided into [`steps`] for the kernel and a rest, which a [`UserSpaceFilter`] applies to the
//! records that come out of the rings.

mod expression;
pub mod fields;
mod names;
mod parser;
pub mod payload;
pub mod sample;
pub mod steps;
mod swapped;
mod user_space;
mod value;

pub use expression::Expression;
pub use parser::Operator;
pub use user_space::{Rule, UserSpaceFilter, Verdicts};
pub use value::TextTest;
