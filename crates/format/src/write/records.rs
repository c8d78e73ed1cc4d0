//! Records that the recorder makes itself, for what happened before it started or went unrecorded.

use super::{BuildId, Put};
use crate::attr::{Attr, SampleType};
use crate::kind::{self, misc};
use crate::sample::size_of_fields;

/// Follows each pass over the rings, and lets a reader release the records of earlier passes.
pub const FINISHED_ROUND: [u8; 8] =
    zerocopy::transmute!([kind::FINISHED_ROUND, zerocopy::transmute!([0_u16, 8])]);

/// A line of `/proc/PID/maps`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "perf_event_open(2) describes each field of MMAP2")]
pub struct Mapping<'a> {
    pub start: u64,
    pub len: u64,
    pub pgoff: u64,
    pub device: [u32; 2],
    pub inode: u64,
    pub prot: u32,
    pub flags: u32,
    pub path: &'a [u8],
}

impl Mapping<'_> {
    /// Whether it holds code.
    pub fn is_executable(&self) -> bool {
        const PROT_EXEC: u32 = 4;
        self.prot & PROT_EXEC != 0
    }
}

/// A run of records without times, which a reader applies as soon as it meets them.
pub struct SyntheticRecords {
    bytes: Vec<u8>,
    /// Its id, 0, means the first event, so it has that event's size.
    trailer: Vec<u8>,
}

fn trailer(attr: &Attr, id: u64) -> Vec<u8> {
    use SampleType as S;
    let mut trailer =
        vec![0; size_of_fields(attr, S::TID | S::TIME | S::ID | S::STREAM_ID | S::CPU)];
    trailer.put(&id);
    trailer
}

impl SyntheticRecords {
    /// Starts a run for a recording whose first event has this attr.
    pub fn new(first_event: &Attr) -> Self {
        Self { bytes: Vec::new(), trailer: trailer(first_event, 0) }
    }

    /// The records so far.
    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes
    }

    fn push(&mut self, kind: u32, misc: u16, body: &mut Vec<u8>) {
        self.bytes.put_record(kind, misc, body.put(&*self.trailer));
    }

    /// The kernel's code, or a module's.
    pub fn kernel_mapping(&mut self, path: &[u8], start: u64, len: u64, pgoff: u64) {
        let mut body = Vec::new();
        body.put(&[-1_i32, 0]).put(&[start, len, pgoff]).put_text(path);
        self.push(kind::MMAP, misc::KERNEL, &mut body);
    }

    /// A function of a BPF program.
    pub fn bpf_function(&mut self, address: u64, len: u32, name: &str) {
        const BPF: u16 = 1;
        let mut body = Vec::new();
        body.put(&address).put(&len).put(&[BPF, 0]).put_text(name.as_bytes());
        self.push(kind::KSYMBOL, 0, &mut body);
    }

    /// A thread that is already running. `parent` is a process for a main thread.
    pub fn thread(&mut self, pid: u32, tid: u32, parent: u32) {
        self.push(
            kind::FORK,
            misc::FORK_EXEC,
            Vec::new().put(&[pid, parent, tid, parent]).put(&0_u64),
        );
    }

    /// A thread's name.
    pub fn name(&mut self, pid: u32, tid: u32, name: &[u8]) {
        self.push(kind::COMM, 0, Vec::new().put(&[pid, tid]).put_text(name));
    }

    /// One of a process's mappings.
    pub fn mapping(&mut self, pid: u32, mapping: &Mapping) {
        let mut body = Vec::new();
        body.put(&[pid, pid]).put(&[mapping.start, mapping.len, mapping.pgoff]);
        body.put(&mapping.device).put(&[mapping.inode, 0]);
        body.put(&[mapping.prot, mapping.flags]).put_text(mapping.path);
        let data = if mapping.is_executable() { 0 } else { misc::MMAP_DATA };
        self.push(kind::MMAP2, misc::USER | data, &mut body);
    }

    /// A file's build id, for a pipe, which has no feature to hold it.
    pub fn build_id(&mut self, build_id: &BuildId) {
        self.bytes.put_build_id(kind::HEADER_BUILD_ID, build_id);
    }

    /// Ends the description of what was already there.
    pub fn finished_init(&mut self) {
        self.bytes.put_record(kind::FINISHED_INIT, 0, &[]);
    }

    /// Samples that the event with this attr and id could not write.
    pub fn lost_samples(&mut self, attr: &Attr, id: u64, count: u64) {
        self.bytes.put_record(
            kind::LOST_SAMPLES,
            0,
            Vec::new().put(&count).put(&*trailer(attr, id)),
        );
    }
}
