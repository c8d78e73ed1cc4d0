//! What a column shows for a sample or a branch.
//!
//! Each sample writes only the bytes that decide its cells. The cells are made once for each
//! distinct run of those bytes.

use probeline_analysis::Frame;
use probeline_analysis::walk::ResolvedSample;
use probeline_format::Branch;
use probeline_format::kind::misc;
use probeline_payload::{PayloadPrinter, Value};
use probeline_tracepoint::{Printer, escape_into};

use super::cells::Cell;
use super::keys::{BranchKey, Key, SampleKey};

/// perf's default for the `time` key, in nanoseconds.
const TIME_STEP: u64 = 100_000_000;

/// How one event fills the columns.
#[derive(Default)]
pub(super) struct Filling {
    /// For each of the plan's columns, the key with any field's path as this event has it.
    pub keys: Vec<Option<Key>>,
    pub tracepoint: Option<Printer>,
    pub payload: Option<PayloadPrinter>,
}

/// The end of a branch as a frame. perf puts an address that nothing maps in the hypervisor.
pub(super) fn branch_end<'a>(sample: &ResolvedSample<'a>, address: u64) -> Frame<'a> {
    let frame = sample.resolver.frame(sample.resolver.cpumode_of(address), address);
    let cpumode = if frame.location.object.is_some() { frame.cpumode } else { misc::HYPERVISOR };
    Frame { cpumode, ..frame }
}

/// The slot of a histogram: -1 for a negative value, else the highest bit that is set.
fn magnitude(value: Option<Value<'_>>) -> Option<i32> {
    Some(match value?.as_integer()? {
        ..0 => -1,
        value => value.checked_ilog2().unwrap_or(0) as i32,
    })
}

impl Filling {
    /// Appends bytes that differ whenever [`Self::cells`] would.
    #[inline]
    pub fn identify(
        &self,
        out: &mut Vec<u8>,
        sample: &ResolvedSample<'_>,
        branch: Option<&Branch>,
    ) {
        let origin = &sample.origin;
        out.extend_from_slice(&(sample.event as u32).to_ne_bytes());
        for key in self.keys.iter().flatten() {
            let Key::Sample(key) = key else { continue };
            let word = match key {
                SampleKey::Comm if let Some(name) = sample.thread_name => {
                    out.extend_from_slice(name.as_bytes());
                    u64::MAX
                }
                SampleKey::Comm | SampleKey::Thread => origin.tid.cast_unsigned().into(),
                SampleKey::Process => origin.pid as u64,
                SampleKey::Cpu => origin.cpu as u64,
                SampleKey::Time => origin.time / TIME_STEP,
                SampleKey::Cgroup => sample.cgroup,
                SampleKey::Magnitude(path) => magnitude(sample.field(path)).unwrap_or(-2) as u64,
                SampleKey::Trace | SampleKey::Field(_) => {
                    let start = out.len();
                    self.write_text(out, key, sample);
                    (out.len() - start) as u64
                }
            };
            out.extend_from_slice(&word.to_ne_bytes());
        }
        if let Some(Branch { from, to, cycles, mispredicted, predicted, .. }) = branch {
            let flags =
                u64::from(*cycles) << 2 | u64::from(*mispredicted) << 1 | u64::from(*predicted);
            out.extend(
                [sample.thread_version(), *from, *to, flags].iter().flat_map(|it| it.to_ne_bytes()),
            );
        }
    }

    /// A cell for each column. Those of places, and those that the event lacks, are blank.
    pub fn cells(&self, sample: &ResolvedSample<'_>, branch: Option<&Branch>) -> Box<[Cell]> {
        let cell = |key: &Option<Key>| match (key, branch) {
            (Some(Key::Sample(key)), _) => self.sample_cell(key, sample),
            (Some(Key::Branch(key)), Some(branch)) => branch_cell(*key, branch, sample),
            _ => Cell::default(),
        };
        self.keys.iter().map(cell).collect()
    }

    fn sample_cell(&self, key: &SampleKey, sample: &ResolvedSample<'_>) -> Cell {
        let origin = &sample.origin;
        match key {
            SampleKey::Comm => Cell::new(0, sample.shown_thread_name()),
            // A thread's last name is known only at the end.
            SampleKey::Thread => Cell::new(origin.tid, ""),
            SampleKey::Process => Cell::new(origin.pid, format!("{:7}", origin.pid)),
            SampleKey::Cpu if origin.cpu < 0 => Cell::new(-1, "-001"),
            SampleKey::Cpu => Cell::new(origin.cpu, format!("{:03}", origin.cpu)),
            SampleKey::Time => {
                let steps = origin.time / TIME_STEP;
                Cell::new(steps, format!("{}.{}00000", steps / 10, steps % 10))
            }
            SampleKey::Cgroup => Cell::new(0, sample.cgroup().unwrap_or("N/A")),
            SampleKey::Magnitude(path) => {
                Cell::new(magnitude(sample.field(path)).unwrap_or(-2), "")
            }
            SampleKey::Trace | SampleKey::Field(_) => {
                let mut text = Vec::new();
                let number = self.write_text(&mut text, key, sample).unwrap_or(0);
                Cell::new(number, String::from_utf8_lossy(&text))
            }
        }
    }

    /// Appends the text of `trace` or of a field, and returns the field's number if it is one.
    fn write_text(
        &self,
        out: &mut Vec<u8>,
        key: &SampleKey,
        sample: &ResolvedSample<'_>,
    ) -> Option<i128> {
        let payload = self.payload.as_ref().filter(|payload| payload.knows(sample.raw));
        match (key, &self.tracepoint, payload) {
            (SampleKey::Field(path), ..) => match sample.field(path) {
                Some(Value::Text(text)) => escape_into(out, text),
                Some(value) => {
                    let number = value.as_integer();
                    value.write(out);
                    return number;
                }
                None => out.extend_from_slice(b"N/A"),
            },
            (_, Some(printer), _) => sample.print_tracepoint(out, printer),
            (.., Some(payload)) => payload.print(out, sample.raw),
            _ => out.extend_from_slice(b"N/A"),
        }
        None
    }
}

fn branch_cell(key: BranchKey, branch: &Branch, sample: &ResolvedSample<'_>) -> Cell {
    match key {
        BranchKey::From(key) => Cell::of_place(key, &branch_end(sample, branch.from)),
        BranchKey::To(key) => Cell::of_place(key, &branch_end(sample, branch.to)),
        BranchKey::Cycles if branch.cycles == 0 => Cell::new(0, "-"),
        BranchKey::Cycles => Cell::new(branch.cycles, branch.cycles.to_string()),
        BranchKey::Mispredicted => Cell::new(
            0,
            match (branch.predicted, branch.mispredicted) {
                (true, _) => "N",
                (_, true) => "Y",
                _ => "N/A",
            },
        ),
    }
}
