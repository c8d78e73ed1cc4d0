//! What a consumer is handed.

use probeline_format::{Origin, Record, Sample, SideBand};
use probeline_payload::Value;

use super::frames::Unwinding;
use super::parallel::Scene;
use crate::Resolver;

/// A selected sample. Its [frames](Self::frames) and [fields](Self::fields) are worked out on request.
pub struct Hit<'a> {
    /// The index of its event.
    pub event: usize,
    /// How much of that event it accounts for. Use this in place of the sample's own period.
    pub period: u64,
    /// All that was recorded.
    pub sample: &'a Sample<'a>,
    /// The same, undecoded.
    pub record: Record<'a>,
    /// Escaped. perf shows a thread that has none as `:TID`.
    pub thread_name: Option<&'a str>,
    /// Names any address of its process or the kernel.
    pub resolver: Resolver<'a>,
    pub(super) scene: &'a Scene<'a>,
    pub(super) space_version: u64,
    pub(super) unwinding: &'a Unwinding,
}

impl<'a> Hit<'a> {
    /// The escaped name of its event.
    pub fn event_name(&self) -> &'a str {
        &self.scene.events.names[self.event]
    }

    /// The names, not yet escaped, and values of its tracepoint's or typed payload's own fields.
    pub fn fields(&self) -> impl Iterator<Item = (&'a str, Value<'a>)> + use<'a> {
        self.scene.events.fields[self.event].values(self.sample.raw)
    }

    /// One field, such as `bytes` or `peer.port`, if this sample has it.
    pub fn field(&self, path: &str) -> Option<Value<'a>> {
        self.scene.events.fields[self.event].value(path, self.sample.raw)
    }
}

/// A record that is not a sample.
pub struct Notice<'a> {
    /// The index of the event that carried it.
    pub event: usize,
    /// The record.
    pub record: Record<'a>,
    /// Its fields.
    pub decoded: SideBand<'a>,
    /// The thread that it is about, and where and when it was written.
    pub origin: Origin,
    /// That thread's name, escaped.
    pub thread_name: Option<&'a str>,
}

/// The pid and tid that a record is about.
pub(super) fn subject(record: &SideBand<'_>, origin: Origin) -> [i32; 2] {
    match *record {
        SideBand::Mmap(mmap) => [mmap.pid, mmap.tid],
        SideBand::Comm { pid, tid, .. } => [pid, tid],
        SideBand::Fork(task) | SideBand::Exit(task) => [task.pid, task.tid],
        _ => [origin.pid, origin.tid],
    }
}
