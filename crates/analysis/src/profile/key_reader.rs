//! Reads the values of keys from a sample or a branch.
//!
//! For each sample, only the bytes that decide its values are written. The values themselves are
//! made once for each distinct run of those bytes.

use probeline_ctypes::payload::text::escape_into;
use probeline_ctypes::payload::{PayloadPrinter, Value};
use probeline_perf_data::Branch;
use probeline_perf_data::kind::misc;
use probeline_perf_data::tracepoint::Printer;

use super::key_value::{KeyValue, ValueKind};
use super::keys::{BranchKey, Key, SampleKey};
use super::stack::{FrameDetail, StackFrame};
use crate::walk::ResolvedSample;
use crate::{FAULT_TEXT, ResolvedField, escaped};

/// The step of perf's `time` key, in nanoseconds.
const TIME_STEP: u64 = 100_000_000;
const NOT_AVAILABLE: &str = "N/A";
const NEGATIVE_SLOT: i32 = -1;
const MISSING_SLOT: i32 = -2;

/// How the samples of one event give their values.
#[derive(Default)]
pub(super) struct KeyReader {
    /// Each key of the profile, with its field if it names one that this event has.
    pub keys: Vec<(Key, Option<ResolvedField>)>,
    /// For each key that is an argument of calls, and no field of this event, where those have it.
    pub arguments: Vec<Vec<(usize, ResolvedField)>>,
    pub tracepoint: Option<Printer>,
    pub payload: Option<PayloadPrinter>,
    /// One for each measured field.
    pub measured: Vec<ValueSource>,
}

/// Where the samples of one event have a measured value.
pub(super) enum ValueSource {
    Field(ResolvedField),
    Period,
    Absent,
}

impl ValueSource {
    pub fn read(&self, sample: &ResolvedSample<'_>) -> Option<i128> {
        match self {
            Self::Field(field) => field.integer(sample.raw),
            Self::Period => Some(sample.effective_period().into()),
            Self::Absent => None,
        }
    }
}

impl KeyReader {
    /// The field of the key at this index and the data that has it, which may be those of the call
    /// that the sample was taken in.
    #[inline]
    fn field<'a>(
        &'a self,
        key: usize,
        sample: &ResolvedSample<'a>,
    ) -> Option<(&'a ResolvedField, &'a [u8])> {
        match (&self.keys[key].1, &self.arguments[key][..]) {
            (Some(own), _) => Some((own, sample.raw)),
            (None, []) => None,
            (None, fields @ [(_, any), ..]) => {
                let of_call =
                    |(event, raw)| Some((&fields.iter().find(|it| it.0 == event)?.1, raw));
                Some(sample.enclosing_calls().find_map(of_call).unwrap_or((any, &[])))
            }
        }
    }

    /// Appends bytes that differ whenever [`Self::values`] would.
    #[inline]
    pub fn identify(
        &self,
        out: &mut Vec<u8>,
        sample: &ResolvedSample<'_>,
        branch: Option<&Branch>,
    ) {
        let origin = &sample.origin;
        out.extend_from_slice(&(sample.event as u32).to_ne_bytes());
        for (index, (key, _)) in self.keys.iter().enumerate() {
            let Key::Sample(key) = key else { continue };
            let (field, raw) = self.field(index, sample).unzip();
            let raw = raw.unwrap_or_default();
            let start = out.len();
            let word = match (key, field) {
                (SampleKey::Comm, _) if let Some(name) = sample.thread_name => {
                    out.extend_from_slice(name.as_bytes());
                    u64::MAX
                }
                (SampleKey::Comm | SampleKey::Thread, _) => origin.tid.cast_unsigned().into(),
                (SampleKey::Process, _) => origin.pid as u64,
                (SampleKey::Cpu, _) => origin.cpu as u64,
                (SampleKey::Time, _) => origin.time / TIME_STEP,
                (SampleKey::Cgroup, _) => sample.cgroup,
                (SampleKey::Trace, _) => {
                    self.write_trace(out, sample);
                    (out.len() - start) as u64
                }
                (SampleKey::Function, field) => {
                    out.extend_from_slice(function(field, sample).unwrap_or("").as_bytes());
                    (out.len() - start) as u64
                }
                (SampleKey::Log2(_), Some(field)) => log2_slot(field.integer(sample.raw)) as u64,
                (SampleKey::Field(_), Some(field)) if field.is_fault(raw) => u64::MAX,
                (SampleKey::Field(_), Some(field)) => {
                    if let Some(value) = field.read(raw) {
                        value.write(out);
                    }
                    (out.len() - start) as u64
                }
                (SampleKey::Field(_) | SampleKey::Log2(_), None) => continue,
            };
            out.extend_from_slice(&word.to_ne_bytes());
        }
        if let Some(Branch { from, to, cycles, mispredicted, predicted, .. }) = branch {
            let flags =
                u64::from(*cycles) << 2 | u64::from(*mispredicted) << 1 | u64::from(*predicted);
            for word in [sample.thread_version(), *from, *to, flags] {
                out.extend_from_slice(&word.to_ne_bytes());
            }
        }
    }

    /// A value for each key. It is blank for the keys of frames, and for fields that the event lacks.
    pub fn values(&self, sample: &ResolvedSample<'_>, branch: Option<&Branch>) -> Vec<KeyValue> {
        let values =
            self.keys.iter().enumerate().map(|(index, (key, field))| match (key, branch) {
                (Key::Sample(SampleKey::Field(_)), _) => self
                    .field(index, sample)
                    .map(|(it, raw)| field_value(it, raw))
                    .unwrap_or_default(),
                (Key::Sample(key), _) => self.sample_value(key, field.as_ref(), sample),
                (Key::Branch(key), Some(branch)) => branch_value(*key, branch, sample),
                _ => KeyValue::default(),
            });
        values.collect()
    }

    fn sample_value(
        &self,
        key: &SampleKey,
        field: Option<&ResolvedField>,
        sample: &ResolvedSample<'_>,
    ) -> KeyValue {
        let origin = &sample.origin;
        match (key, field) {
            (SampleKey::Comm, _) => KeyValue::new(0, sample.shown_thread_name()),
            // A snapshot adds the thread's latest name.
            (SampleKey::Thread, _) => KeyValue::new(origin.tid, ""),
            (SampleKey::Process, _) => KeyValue::new(origin.pid, format!("{:7}", origin.pid)),
            (SampleKey::Cpu, _) if origin.cpu < 0 => KeyValue::missing(-1, "-001"),
            (SampleKey::Cpu, _) => KeyValue::new(origin.cpu, format!("{:03}", origin.cpu)),
            (SampleKey::Time, _) => {
                let steps = origin.time / TIME_STEP;
                KeyValue::new(steps, format!("{}.{}00000", steps / 10, steps % 10))
            }
            (SampleKey::Cgroup, _) => match sample.cgroup() {
                Some(path) => KeyValue::new(0, path),
                None => KeyValue::missing(0, NOT_AVAILABLE),
            },
            (SampleKey::Trace, _) => KeyValue::new(0, text(|out| self.write_trace(out, sample))),
            (SampleKey::Function, field) => match function(field, sample) {
                Some(name) => KeyValue::new(0, escaped(name)),
                None => KeyValue::missing(0, NOT_AVAILABLE),
            },
            (SampleKey::Log2(_), Some(field)) => {
                KeyValue::new(log2_slot(field.integer(sample.raw)), "")
            }
            (SampleKey::Field(_) | SampleKey::Log2(_), _) => KeyValue::default(),
        }
    }

    fn write_trace(&self, out: &mut Vec<u8>, sample: &ResolvedSample<'_>) {
        match (&self.tracepoint, &self.payload) {
            (Some(printer), _) => sample.print_tracepoint(out, printer),
            (_, Some(payload)) if payload.knows(sample.raw) => payload.print(out, sample.raw),
            _ => out.extend_from_slice(NOT_AVAILABLE.as_bytes()),
        }
    }
}

fn text(write: impl FnOnce(&mut Vec<u8>)) -> String {
    let mut out = Vec::new();
    write(&mut out);
    String::from_utf8_lossy(&out).into()
}

fn field_value(field: &ResolvedField, raw: &[u8]) -> KeyValue {
    match field.read(raw) {
        _ if field.is_fault(raw) => KeyValue::new(0, FAULT_TEXT),
        None => KeyValue::missing(0, NOT_AVAILABLE),
        Some(value) => KeyValue::of_field(&value),
    }
}

impl KeyValue {
    /// The value of a field.
    pub fn of_field(value: &Value<'_>) -> Self {
        let written = text(|out| value.clone().write(out));
        let Value::Text(string) = value else {
            return Self::new(value.as_integer().unwrap_or(0), written);
        };
        let mut key_value = Self::new(0, text(|out| escape_into(out, string)));
        key_value.kind = ValueKind::Quoted(written.into());
        key_value
    }
}

/// The function whose address is in a probe's `field`, or else the one that was sampled.
fn function<'a>(field: Option<&ResolvedField>, sample: &ResolvedSample<'a>) -> Option<&'a str> {
    let address = match field {
        Some(field) => field.integer(sample.raw)? as u64,
        None => sample.ip,
    };
    sample.resolver.function_at(address)
}

/// The slot of a histogram that a value falls in: the number of its highest bit that is set.
fn log2_slot(value: Option<i128>) -> i32 {
    match value {
        None => MISSING_SLOT,
        Some(..0) => NEGATIVE_SLOT,
        Some(value) => value.checked_ilog2().unwrap_or(0) as i32,
    }
}

/// One end of a branch as a frame. perf puts an address that nothing maps in the hypervisor.
pub(super) fn branch_end(
    sample: &ResolvedSample<'_>,
    address: u64,
    detail: FrameDetail,
) -> StackFrame {
    let mut frame = sample.resolver.frame(sample.resolver.cpumode_of(address), address);
    if frame.location.object.is_none() {
        frame.cpumode = misc::HYPERVISOR;
    }
    StackFrame::new(&frame, detail, sample.resolver)
}

fn branch_value(key: BranchKey, branch: &Branch, sample: &ResolvedSample<'_>) -> KeyValue {
    let end = |address| branch_end(sample, address, FrameDetail::Address);
    match key {
        BranchKey::From(key) => KeyValue::of_frame(key, &end(branch.from)),
        BranchKey::To(key) => KeyValue::of_frame(key, &end(branch.to)),
        BranchKey::Cycles if branch.cycles == 0 => KeyValue::missing(0, "-"),
        BranchKey::Cycles => KeyValue::new(branch.cycles, branch.cycles.to_string()),
        BranchKey::Mispredicted if branch.predicted => KeyValue::new(0, "N"),
        BranchKey::Mispredicted if branch.mispredicted => KeyValue::new(0, "Y"),
        BranchKey::Mispredicted => KeyValue::missing(0, NOT_AVAILABLE),
    }
}
