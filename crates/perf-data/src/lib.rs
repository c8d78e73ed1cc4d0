//! The perf.data format: attributes, records, reading and writing.

pub mod attachment;
pub mod attr;
mod branch;
mod cursor;
mod error;
mod events;
pub mod feature;
pub mod kind;
mod limit;
mod names;
mod observations;
mod order;
mod put;
mod read;
mod record;
pub mod rings;
mod sample;
mod side_band;
pub mod stacks;
pub mod tracepoint;
pub mod write;

pub use branch::Branch;
pub use cursor::Word;
pub use error::{Corruption, Error};
pub use events::{Event, Events};
pub use limit::Limit;
pub use names::{FileExcerpt, Identity, MapExcerpt, NamedFile, Names};
pub use observations::{FileVersion, MapSize, ModuleChange, Observations};
pub use read::{
    Attachments, Batch, Capabilities, ClockReference, Entry, Group, Header, KERNEL_PATH, Metadata,
    RawRecording, Reader, Unpacker, Warning,
};
pub use record::{Record, Records};
pub use sample::{Count, Origin, ReadValues, Registers, Sample, context};
pub use side_band::{BpfVariable, Inode, Mmap, SideBand, Task};

/// The size of a file's header, which a recorder rewrites at each checkpoint.
pub const FILE_HEADER_SIZE: u64 = 104;
/// A pipe's header has only the magic number and this size.
const PIPE_HEADER_SIZE: usize = 16;
const MAGIC: u64 = u64::from_le_bytes(*b"PERFILE2");
