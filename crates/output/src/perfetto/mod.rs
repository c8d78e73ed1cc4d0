//! A timeline for Perfetto: processes, threads with their states, CPUs, calls, waits and stacks.
//!
//! All cores turn records into [`Entries`]. The [`Timeline`] takes those in time order, and writes
//! packets. A slice is known only at its end, so packets are not in time order: Perfetto sorts them.

mod annotations;
mod entries;
mod lanes;
mod messages;
mod packets;
mod roles;
mod scheduling;
mod stacks;
mod tasks;
mod timeline;

pub use self::entries::{Entries, EntryReader};
pub use self::timeline::Timeline;
