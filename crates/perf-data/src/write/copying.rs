//! Records for a copy of a recording that another program may have made.

use super::{BuildId, Put};
use crate::Record;
use crate::attr::{Attr, Flags, SampleType};
use crate::kind::{self, misc};

/// Appends a record from a [`crate::RawRecording`], in the form in which it was stored.
pub fn put_stored(bytes: &mut Vec<u8>, record: Record<'_>) {
    if record.kind == kind::HEADER_TRACING_DATA {
        bytes.put_record(record.kind, record.misc, &(record.body.len() as u32).to_ne_bytes());
        bytes.put(record.body);
    } else {
        record.put(bytes);
    }
}

/// A mapping of a file's code into a process, which applies from a given time on.
#[derive(Clone, Debug)]
#[expect(missing_docs, reason = "perf_event_open(2) describes each field of MMAP2")]
pub struct TimedMapping {
    pub pid: i32,
    pub time: u64,
    pub start: u64,
    pub len: u64,
    pub pgoff: u64,
    pub file: BuildId,
}

impl TimedMapping {
    /// Appends its record, for a recording whose first event has this attr.
    pub fn put(&self, bytes: &mut Vec<u8>, first_event: &Attr) {
        use SampleType as S;
        const READ_AND_EXECUTE: u32 = 5;
        const PRIVATE: u32 = 2;

        let (id, length) = self.file.padded_id();
        let task = [self.pid, self.pid];
        let mut body = Vec::new();
        body.put(&task).put(&[self.start, self.len, self.pgoff]).put(&u32::from(length)).put(&id);
        body.put(&[READ_AND_EXECUTE, PRIVATE]).put_text(&self.file.path);
        if first_event.flags.contains(Flags::SAMPLE_ID_ALL) {
            let known = [(S::TID, zerocopy::transmute!(task)), (S::TIME, self.time)];
            let zeros = [S::ID, S::STREAM_ID, S::CPU, S::IDENTIFIER].map(|field| (field, 0));
            body.put_sampled(first_event, &known).put_sampled(first_event, &zeros);
        }
        bytes.put_record(kind::MMAP2, misc::USER | misc::MMAP_BUILD_ID, &body);
    }
}
