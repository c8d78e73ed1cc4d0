//! Flame graphs: one for each event, as a page or as folded stacks.

mod difference;
mod folded;
mod graph;
mod page;

pub use self::difference::Difference;
pub use self::graph::{Flames, MixError, Options, profile_options};
