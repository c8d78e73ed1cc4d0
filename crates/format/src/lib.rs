//! The perf.data format: attributes, records, reading and writing.

pub mod attachment;
pub mod attr;
mod cursor;
mod error;
mod events;
pub mod feature;
pub mod kind;
mod order;
mod read;
mod record;
mod sample;
mod side_band;
pub mod write;

pub use cursor::Word;
pub use error::{Damage, Error};
pub use events::{Event, Events};
pub use read::{Attachments, Batch, Entry, Group, KERNEL_PATH, Metadata, Reader, Warning};
pub use record::{Record, Records};
pub use sample::{Count, Counts, Origin, Registers, Sample, context};
pub use side_band::{Mmap, SideBand, Task};
