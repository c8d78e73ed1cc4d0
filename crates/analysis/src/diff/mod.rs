//! Compares the profiles of several recordings.
//!
//! [`shared_events`] finds the events that all of them have. The stacks of each are added up in
//! [`Row`]s, which have a [`Measurement`] for each recording. A [`Change`] says how those of the new
//! side differ from those of the base, and how much of that may be noise.

mod events;
mod names;
mod noise;
mod rows;
mod shortfall;

pub use self::events::{Mismatch, Recorded, SharedEvent, shared_events};
pub use self::names::{forget_builds, original_name, same_builds};
pub use self::noise::{Change, Direction, Measurement};
pub use self::rows::{Grouping, Row, Rows};
pub use self::shortfall::shortfall;
