//! Writes recordings, to files or down a pipe, and what is exported from them.

pub mod backlog;
mod destination;
mod disk;
pub mod existing;
pub mod export;
mod features;
pub mod names;
mod recording;
mod series;
mod stamps;

pub use self::destination::Destination;
pub use self::recording::{Output, Written};
pub use self::series::{Keeping, Series};
