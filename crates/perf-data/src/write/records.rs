//! Records that the recorder makes itself, for what happened before it started or went unrecorded.

use super::{BuildId, MAX_RECORD, Put};
use crate::attachment::{self, EventAccount, Part, ProgramSummary};
use crate::attr::{Attr, SampleType};
use crate::kind::{self, misc};
use crate::sample::size_of_fields;
use crate::stacks::ScriptFrame;
use crate::{Names, Origin, Sample};

/// Follows each pass over the rings, and lets a reader release the records of earlier passes.
pub const FINISHED_ROUND: [u8; 8] =
    zerocopy::transmute!([kind::FINISHED_ROUND, zerocopy::transmute!([0_u16, 8])]);

/// Ends the description of what was already there.
pub const FINISHED_INIT: [u8; 8] =
    zerocopy::transmute!([kind::FINISHED_INIT, zerocopy::transmute!([0_u16, 8])]);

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
        self.prot & crate::side_band::PROT_EXEC != 0
    }
}

/// A payload that did not come through a perf ring, with its origin.
#[derive(Clone, Copy, Debug)]
#[expect(missing_docs, reason = "perf_event_open(2) describes each field of a sample")]
pub struct OutputSample<'a> {
    pub id: u64,
    pub pid: u32,
    pub tid: u32,
    pub time: u64,
    pub cpu: u32,
    pub payload: &'a [u8],
}

/// The data is too long for a recording, so none of it was written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("it has {size} bytes, and a recording can hold {limit}")]
#[expect(missing_docs, reason = "the message says it")]
pub struct TooLong {
    pub size: usize,
    pub limit: usize,
}

/// The id that stands for a recording's first event.
const FIRST_EVENT: u64 = 0;

/// A buffer of synthesized records. A reader applies a record that has no time at once, unsorted.
pub struct SyntheticRecords {
    bytes: Vec<u8>,
    /// The trailer of each record. Its id is 0, which means the first event, so it has the size of
    /// that event's trailers.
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
    /// Starts a buffer for a recording whose first event has this attr.
    pub fn new(first_event: &Attr) -> Self {
        Self { bytes: Vec::new(), trailer: trailer(first_event, 0) }
    }

    /// Starts a buffer whose records a reader applies at this time, as those of the event with this
    /// attr and id.
    pub fn at_time(attr: &Attr, id: u64, time: u64) -> Self {
        let mut trailer = trailer(attr, id);
        if attr.sample_type.contains(SampleType::TIME) {
            trailer[size_of_fields(attr, SampleType::TID)..][..8]
                .copy_from_slice(&time.to_ne_bytes());
        }
        Self { bytes: Vec::new(), trailer }
    }

    /// The records so far.
    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// Forgets the records, and keeps their memory for the next ones.
    pub fn clear(&mut self) {
        self.bytes.clear();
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

    /// A thread that is already running. For a main thread, `parent` is the parent process.
    pub fn thread(&mut self, pid: u32, tid: u32, parent: u32) {
        let mut body = Vec::new();
        body.put(&[pid, parent, tid, parent]).put(&0_u64);
        self.push(kind::FORK, misc::FORK_EXEC, &mut body);
    }

    /// A thread's name.
    pub fn name(&mut self, pid: u32, tid: u32, name: &[u8]) {
        self.push(kind::COMM, 0, Vec::new().put(&[pid, tid]).put_text(name));
    }

    /// A cgroup that exists, by its path below the root of its hierarchy.
    pub fn cgroup(&mut self, id: u64, path: &[u8]) {
        self.push(kind::CGROUP, 0, Vec::new().put(&id).put_text(path));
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
        build_id.put(&mut self.bytes, kind::HEADER_BUILD_ID);
    }

    /// Ends the description of what was already there.
    pub fn finished_init(&mut self) {
        self.bytes.put(&FINISHED_INIT);
    }

    /// Samples that the event with this attr and id could not write.
    pub fn lost_samples(&mut self, attr: &Attr, id: u64, count: u64) {
        self.missing_samples(0, attr, id, count);
    }

    /// Reports samples that a filter dropped on purpose.
    pub fn filtered_samples(&mut self, attr: &Attr, id: u64, count: u64) {
        self.missing_samples(misc::LOST_SAMPLES_BPF, attr, id, count);
    }

    fn missing_samples(&mut self, misc: u16, attr: &Attr, id: u64, count: u64) {
        let mut body = Vec::new();
        body.put(&count).put(&*trailer(attr, id));
        self.bytes.put_record(kind::LOST_SAMPLES, misc, &body);
    }

    /// A sample of the `bpf-output` event with this attr, in user mode, at address 0, of period 1.
    /// It has no stack.
    pub fn output_sample(&mut self, attr: &Attr, sample: &OutputSample) -> Result<(), TooLong> {
        let OutputSample { id, pid, tid, time, cpu, payload } = *sample;
        let [pid, tid, cpu] = [pid, tid, cpu].map(u32::cast_signed);
        let origin = Origin { pid, tid, time, id, stream_id: id, cpu };
        let sample =
            Sample { cpumode: misc::USER, origin, period: 1, raw: payload, ..Sample::default() };
        sample.write(attr, &mut self.bytes)
    }

    /// The encoded types of the payloads of the event that has this id. They belong before
    /// [`Self::finished_init`] and any sample, where a reader looks for the events' description.
    pub fn payload_types(&mut self, id: u64, encoded: &[u8]) -> Result<(), TooLong> {
        self.attach(id, attachment::PAYLOAD_TYPES, encoded)
    }

    /// What the event with this id times. It belongs before the types of its payloads.
    pub fn timed_call(&mut self, id: u64, call: &attachment::TimedCall) -> Result<(), TooLong> {
        let mut body = Vec::new();
        body.put(&[call.kind as u32, call.has_threshold.into()]).put_string(call.name.as_bytes());
        self.attach(id, attachment::TIMED_CALL, &body)
    }

    /// Encoded types of the kernel's, which belong in the same place. `id` is that of any event.
    pub fn kernel_types(&mut self, id: u64, encoded: &[u8]) -> Result<(), TooLong> {
        self.attach(id, attachment::KERNEL_TYPES, encoded)
    }

    /// An encoded map. `id` is that of any event in the recording.
    pub fn saved_map(&mut self, id: u64, encoded: &[u8]) -> Result<(), TooLong> {
        self.attach(id, attachment::SAVED_MAP, encoded)
    }

    /// What a program did. `id` is that of any event in the recording.
    pub fn program_summary(&mut self, id: u64, summary: &ProgramSummary) -> Result<(), TooLong> {
        let counts = [summary.runs, summary.emitted, summary.lost, summary.missed];
        let mut body = Vec::new();
        body.put(&counts.map(|count| count.unwrap_or(attachment::UNKNOWN)));
        self.attach(id, attachment::PROGRAM_SUMMARY, body.put_string(summary.name.as_bytes()))
    }

    /// Stores the [`EventAccount`] of the event with this id.
    pub fn event_account(&mut self, id: u64, account: EventAccount) -> Result<(), TooLong> {
        let body = [account.produced.unwrap_or(attachment::UNKNOWN), account.gap as u64];
        self.attach(id, attachment::EVENT_ACCOUNT, Vec::new().put(&body))
    }

    /// Marks a file as one of those that share `name` and a cap on their total size.
    pub fn capped_series(&mut self, name: &[u8]) -> Result<(), TooLong> {
        self.attach(FIRST_EVENT, attachment::CAPPED_SERIES, name)
    }

    /// Stores what the recorder has observed since the last call.
    pub fn observations(&mut self, new: &crate::Observations) -> Result<(), TooLong> {
        self.attach(FIRST_EVENT, attachment::OBSERVATIONS, &new.encode())
    }

    /// Stores symbols and build ids from this machine. These must be the last records of a file.
    pub fn names(&mut self, names: &Names) -> Result<(), TooLong> {
        let start = self.bytes.len();
        self.more_names(names)?;
        let distance = (self.bytes.len() - start) as u64;
        self.attach(FIRST_EVENT, attachment::SIGNPOST, &distance.to_le_bytes())
    }

    /// Stores some names among the samples, for a file that may never be finished.
    pub fn more_names(&mut self, names: &Names) -> Result<(), TooLong> {
        names.encode().iter().try_for_each(|(topic, bytes)| self.attach(FIRST_EVENT, *topic, bytes))
    }

    /// Stores the frames of interpreted code that have the next numbers.
    pub fn script_frames(&mut self, frames: &[ScriptFrame]) -> Result<(), TooLong> {
        let mut bytes = (frames.len() as u32).to_le_bytes().to_vec();
        frames.iter().for_each(|frame| frame.encode(&mut bytes));
        self.attach(FIRST_EVENT, attachment::SCRIPT_FRAMES, &bytes)
    }

    fn attach(&mut self, id: u64, topic: u16, bytes: &[u8]) -> Result<(), TooLong> {
        const PART_SIZE: usize = MAX_RECORD - 24 - size_of::<Part>();
        if bytes.len() > attachment::SIZE_LIMIT {
            return Err(TooLong { size: bytes.len(), limit: attachment::SIZE_LIMIT });
        }
        for offset in (0..bytes.len().max(1)).step_by(PART_SIZE) {
            let chunk = &bytes[offset..bytes.len().min(offset + PART_SIZE)];
            let [total, offset, length] = [bytes.len(), offset, chunk.len()].map(|n| n as u32);
            let part = Part { version: attachment::VERSION, topic, total, offset, length };
            let mut body = Vec::new();
            body.put(&[attachment::UPDATE_KIND, id]).put(&part).put(chunk);
            self.bytes.put_record(kind::EVENT_UPDATE, 0, &body);
        }
        Ok(())
    }
}
