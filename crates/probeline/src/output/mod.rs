//! Writes recordings, to files or down a pipe.

pub mod backlog;
mod destination;
mod disk;
pub mod existing;
mod features;
pub mod names;
mod recording;
mod series;
mod stamps;

pub use self::destination::Destination;
pub use self::recording::{Output, Written};
pub use self::series::{Keeping, Series};
