//! Writes recordings, to files or down a pipe, and what is exported from them.

pub mod backlog;
pub mod build_ids;
mod capped;
mod destination;
mod disk;
pub mod existing;
pub mod export;
mod features;
mod kernel_addresses;
pub mod log;
mod names;
mod recording;
mod series;
mod stamps;
mod writer;

pub use self::destination::Destination;
pub use self::recording::{Output, Written};
pub use self::series::{Keeping, Series};
pub use self::writer::bytes_written;
