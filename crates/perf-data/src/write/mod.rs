//! The bytes of a recording, in the forms that every perf from 6.1 on reads.

mod compress;
mod copying;
mod features;
mod layout;
mod pipe_ids;
mod records;
mod sample;

use crate::attr::{Attr, software};
use crate::events::STORED_OFF_CPU_NAME;
use crate::kind::misc;
use crate::put::Put;
use crate::record::{HEADER_SIZE, MAX_RECORD};
pub use compress::Compressor;
pub use copying::{TimedMapping, put_stored};
pub use features::Features;
pub use layout::{Checkpoint, FileLayout, Patch, pipe_start};
pub use pipe_ids::PipeIds;
pub use records::{
    FINISHED_INIT, FINISHED_ROUND, Mapping, OutputSample, SyntheticRecords, TooLong,
};
pub use sample::longest_payload;

/// A pipe lists all of an event's ids in one record, after its attr.
const MOST_PIPE_IDS: usize = (MAX_RECORD - HEADER_SIZE - Attr::PORTABLE_SIZE) / size_of::<u64>();

/// An event as a recording describes it.
#[derive(Clone, Copy, Debug)]
pub struct EventEntry<'a> {
    /// Its attr, which must sample `IDENTIFIER`.
    pub attr: &'a Attr,
    /// Its name.
    pub name: &'a str,
    /// The id of each of its descriptors.
    pub ids: &'a [u64],
}

impl EventEntry<'_> {
    fn stored_name(&self) -> &[u8] {
        let (name, is_output) = (self.name.as_bytes(), self.attr.is_software(software::BPF_OUTPUT));
        if is_output && name == STORED_OFF_CPU_NAME.trim_ascii() {
            STORED_OFF_CPU_NAME
        } else {
            name
        }
    }
}

/// The identity of a file that samples may fall in.
#[derive(Clone, Debug)]
pub struct BuildId {
    /// The path that the file's mappings have.
    pub path: Vec<u8>,
    /// The GNU build id.
    pub id: Vec<u8>,
    /// Whether the file is the kernel or a module.
    pub is_kernel: bool,
}

impl BuildId {
    /// Appends its entry, which serves both as a record and as part of a feature.
    fn put(&self, out: &mut Vec<u8>, kind: u32) {
        const HOST: i32 = -1;
        let (id, length) = self.padded_id();
        let cpumode = if self.is_kernel { misc::KERNEL } else { misc::USER };
        let mut body = Vec::new();
        body.put(&HOST).put(&id).put(&[length, 0, 0, 0]).put_text(&self.path);
        out.put_record(kind, cpumode | misc::BUILD_ID_SIZE, &body);
    }

    /// The id, cut or padded to the 20 bytes that records hold, and how many of them are used.
    fn padded_id(&self) -> ([u8; 20], u8) {
        let mut id = [0; 20];
        let length = self.id.len().min(id.len());
        id[..length].copy_from_slice(&self.id[..length]);
        (id, length as u8)
    }
}
