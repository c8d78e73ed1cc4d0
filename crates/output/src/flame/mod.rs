//! Flame graphs: one for each event, as a page or as folded stacks.

mod folded;
mod graph;
mod page;

pub use self::graph::{Flames, MixError, Options, profile_options};
