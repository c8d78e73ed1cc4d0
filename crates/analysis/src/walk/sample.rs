//! The samples and side-band records that a consumer receives.

use std::borrow::Cow;
use std::ops::Deref;

use probeline_ctypes::payload::Value;
use probeline_ctypes::payload::text::escape_into;
use probeline_perf_data::attr::{Attr, SampleType, software};
use probeline_perf_data::kind::misc;
use probeline_perf_data::tracepoint::Printer;
use probeline_perf_data::{Origin, Record, Sample, SideBand, Word};

use super::chain::Unwinding;
use super::parallel::Context;
use crate::{EventFields, Resolver};

/// A selected sample. Its [frames](Self::frames) and [fields](Self::fields) are worked out on request.
pub struct ResolvedSample<'a> {
    /// The index of its event.
    pub event: usize,
    /// How much of that event it accounts for. This differs from the recorded period if the sample
    /// read a group's counters.
    pub period: u64,
    /// The recorded fields, which can also be reached through `Deref`.
    pub decoded: &'a Sample<'a>,
    /// The record that they were decoded from.
    pub record: Record<'a>,
    /// The offset of the record in the recording, or of the compressed record that holds it.
    pub offset: u64,
    /// A number that rises from record to record, in the order of the walk.
    pub sequence: u64,
    /// The name of its thread, escaped.
    pub thread_name: Option<&'a str>,
    /// Names any address of its process or the kernel.
    pub resolver: Resolver<'a>,
    pub(super) deferred_frames: Option<&'a [Word]>,
    pub(super) context: &'a Context<'a>,
    pub(super) space_version: u64,
    pub(super) unwinding: &'a Unwinding,
}

impl<'a> Deref for ResolvedSample<'a> {
    type Target = Sample<'a>;

    #[inline]
    fn deref(&self) -> &Sample<'a> {
        self.decoded
    }
}

impl<'a> ResolvedSample<'a> {
    #[inline]
    pub(super) fn attr(&self) -> &'a Attr {
        &self.context.metadata.events[self.event].attr
    }

    /// The sample's period. A sample that a BPF program sent has a period of zero, and counts as
    /// one.
    #[inline]
    pub(crate) fn effective_period(&self) -> u64 {
        let is_from_bpf = || self.attr().is_software(software::BPF_OUTPUT);
        if self.period == 0 && is_from_bpf() { 1 } else { self.period }
    }

    /// The cost that the hardware gave the sample. `PERF_SAMPLE_WEIGHT_STRUCT` has it in its low
    /// 32 bits, and other latencies above.
    #[inline]
    pub fn hardware_weight(&self) -> u64 {
        let is_struct = self.attr().sample_type.contains(SampleType::WEIGHT_STRUCT);
        if is_struct { (self.weight as u32).into() } else { self.weight }
    }

    /// The escaped name of its event.
    pub fn event_name(&self) -> &'a str {
        &self.context.events.names[self.event]
    }

    /// Its thread's name or, as in perf, `:TID` for a thread that has none.
    pub fn shown_thread_name(&self) -> Cow<'a, str> {
        shown(self.thread_name, self.origin.tid)
    }

    /// Two samples with the same version and tid have the same pid, name and mappings.
    #[inline]
    pub fn thread_version(&self) -> u64 {
        self.space_version
    }

    /// The escaped path of its cgroup, if that was recorded.
    pub fn cgroup(&self) -> Option<&'a str> {
        self.context.cgroups.get(&self.cgroup).map(String::as_str)
    }

    /// Appends its raw data through its tracepoint's format.
    #[inline]
    pub fn print_tracepoint(&self, out: &mut Vec<u8>, printer: &Printer) {
        printer.print(out, self.raw, &mut |address, out| {
            let (name, offset) = self.resolver.locate(misc::KERNEL, address).symbol?;
            escape_into(out, name.as_bytes());
            Some(offset)
        });
    }

    /// The names, not yet escaped, and values of its tracepoint's or typed payload's own fields.
    pub fn fields(&self) -> impl Iterator<Item = (&'a str, Value<'a>)> + use<'a> {
        self.context.events.fields[self.event].values(self.raw)
    }

    /// The function that its probe is in, if its event is a pattern and so does not tell.
    pub fn function_of_pattern(&self) -> Option<&'a str> {
        probeline_syntax::probe::is_pattern(self.event_name()).then_some(())?;
        let (_, address) = self.fields().find(|(name, _)| EventFields::describes_probe(name))?;
        let (Value::Unsigned(address) | Value::Pointer(address)) = address else { return None };
        self.resolver.function_at(address)
    }

    /// The same as [`Self::fields`], but a probe's argument that could not be read has no value.
    pub fn checked_fields(&self) -> impl Iterator<Item = (&'a str, Option<Value<'a>>)> + use<'a> {
        self.context.events.fields[self.event].checked_values(self.raw)
    }
}

/// A record that is not a sample.
pub struct SideBandRecord<'a> {
    /// The index of the event that carried it.
    pub event: usize,
    /// The record.
    pub record: Record<'a>,
    /// The offset of the record in the recording, or of the compressed record that holds it.
    pub offset: u64,
    /// A number that rises from record to record, in the order of the walk.
    pub sequence: u64,
    /// Its fields.
    pub decoded: SideBand<'a>,
    /// The task, CPU and time at which it was written. They are zero in a record that a recorder
    /// synthesized.
    pub origin: Origin,
    /// The escaped name of the thread that it is about.
    pub thread_name: &'a str,
    /// Names any address of that thread's process or the kernel.
    pub resolver: Resolver<'a>,
}

impl SideBandRecord<'_> {
    /// The pid and tid that the record is about, which need not be those that wrote it.
    pub fn subject(&self) -> [i32; 2] {
        subject(&self.decoded, self.origin)
    }
}

pub(super) fn shown(thread_name: Option<&str>, tid: i32) -> Cow<'_, str> {
    thread_name.map_or_else(|| format!(":{tid}").into(), Cow::from)
}

/// The pid and tid that a record is about.
pub(super) fn subject(record: &SideBand<'_>, origin: Origin) -> [i32; 2] {
    match *record {
        SideBand::Mmap(mmap) => [mmap.pid, mmap.tid],
        SideBand::Comm { pid, tid, .. } | SideBand::Namespaces { pid, tid, .. } => [pid, tid],
        SideBand::Fork(task) | SideBand::Exit(task) => [task.pid, task.tid],
        _ => [origin.pid, origin.tid],
    }
}
