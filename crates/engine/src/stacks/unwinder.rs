//! Unwinds batches of samples.

use std::collections::BTreeSet;
use std::mem::take;

use probeline_ctypes::arch::Architecture;
use probeline_perf_data::attr::Attr;
use probeline_perf_data::kind::CutMark;
use probeline_perf_data::stacks::{ScriptFrame, StackSample};
use probeline_perf_data::{Record, Records, Sample, context};
use probeline_symbols::unwind::{self, Cache, Caller, Cut, Registers, Snapshot};
use probeline_syntax::event::terms::LARGEST_STACK;
use probeline_sys::bpf::Program;

use super::counts::StackCounts;
use super::python::Python;
use crate::code_map::{Code, CodeMap, Purpose};
use crate::event::{Event, RingKind};
use crate::source::EventIndex;

/// What the kernel calls the registers of a 64-bit task.
const ABI_64: u64 = 2;
/// A sample can reach its ring this many nanoseconds after its time, on a machine that is short of CPUs.
const LATEST_ARRIVAL: u64 = 1_000_000_000;

/// What one round has drained.
#[derive(Default)]
pub struct Batch {
    pub samples: Vec<u8>,
    /// The records of tasks and mappings.
    pub tasks: Vec<u8>,
    /// All such records up to this time have been drained. Later samples wait for the next batch.
    pub horizon: u64,
}

#[derive(Default)]
pub struct Unwound {
    pub samples: Vec<u8>,
    /// The samples that are kept for a snapshot.
    pub overwritten: Vec<u8>,
    /// The samples of allocation sites.
    pub sites: Vec<u8>,
    /// The bytes that all of them had before.
    pub input_size: usize,
    /// The frames of interpreted code that have the next numbers.
    pub script_frames: Vec<ScriptFrame>,
    pub counts: StackCounts,
    /// The events for which `counts` already advises a larger copy.
    advised_events: BTreeSet<usize>,
    /// A program that has been loaded, and is to run on samples from now on.
    pub program_for_samples: Option<Program>,
}

pub struct Unwinder {
    events: Vec<Event>,
    index: EventIndex,
    code: CodeMap,
    python: Python,
    rules: Cache,
    own_pid: i32,
    /// The samples that were past the last horizon.
    held: Vec<u8>,
    /// Room for the parts of one sample's chain.
    by_frame_pointers: Vec<u64>,
    frames: Vec<Caller>,
    chain: Vec<u64>,
}

impl Unwinder {
    pub fn new(events: Vec<Event>, index: EventIndex) -> Self {
        let (clock, has_snapshots) =
            (index.first().clockid, events.iter().any(Event::is_overwritten_in_kernel));
        let (rules, held, by_frame_pointers, frames, chain) = Default::default();
        let code = CodeMap::new(Purpose::Unwinding, clock, has_snapshots);
        Self {
            python: Python::new(&events, clock),
            own_pid: std::process::id().cast_signed(),
            events,
            index,
            code,
            rules,
            held,
            by_frame_pointers,
            frames,
            chain,
        }
    }

    pub fn unwind(&mut self, batch: Batch) -> Unwound {
        Records::new(&batch.tasks).map_while(Result::ok).for_each(|record| self.code.take(record));
        self.code.advance(batch.horizon, &self.index, |code, change, time| {
            self.python.watch(code, change, time)
        });
        self.python.read_stacks();
        let (mut unwound, held) = (Unwound::default(), take(&mut self.held));
        for record in [&held, &batch.samples]
            .into_iter()
            .flat_map(|it| Records::new(it).map_while(Result::ok))
        {
            if self.index.time_of(record) > batch.horizon {
                record.put(&mut self.held);
            } else {
                unwound.input_size += record.size();
                self.unwind_sample(record, &mut unwound);
            }
        }
        let oldest = batch.horizon.saturating_sub(LATEST_ARRIVAL);
        self.code.forget_before(oldest, |pid| self.python.forget_process(pid));
        self.python.forget_before(oldest);
        (unwound.script_frames, unwound.program_for_samples) = self.python.take_news();
        unwound
    }

    fn unwind_sample(&mut self, record: Record<'_>, unwound: &mut Unwound) {
        let (event, &attr) = self.index.of(record);
        let Some(sample) = StackSample::parse(record, &attr) else { return };
        let fields = &sample.fields;
        self.chain.clear();
        self.chain.extend(fields.callchain.iter().map(|word| word.get()));
        let user_part = self.chain.iter().position(|&entry| entry == context::USER);
        let most_frames = self.events[event].unwinding.and_then(|it| it.most_frames);
        let mut mark = None;
        // A kernel thread has no part in user space, and a 32-bit task keeps the kernel's.
        if let Some(start) = user_part.filter(|_| fields.user_regs.abi == ABI_64) {
            self.by_frame_pointers.clear();
            self.by_frame_pointers.extend(self.chain.drain(start + 1..).skip(1));
            let in_kernel = start.saturating_sub(1);
            let wanted =
                most_frames.map_or(usize::MAX, |most| usize::from(most).saturating_sub(in_kernel));
            let limit = sample.room_for_chain().saturating_sub(start + 1).min(wanted);
            mark = self.walk(fields, &attr, limit).err();
            let python =
                self.python.add_frames(&self.events[event], fields, &self.frames, &mut self.chain);
            if let Err(why) = &python {
                unwound.counts.remarks.insert(format!("Python's frames are missing: {why}"));
            }
            if self.chain.len() > start + 1 + limit || python == Ok(false) {
                self.chain.truncate(start + 1 + limit);
                mark = Some(CutMark::FrameLimit);
            }
        }
        let (index, event) = (event, &self.events[event]);
        unwound.counts.count(mark);
        // The recorder's own stacks are no reason to copy more.
        if mark == Some(CutMark::EndOfCopy)
            && attr.sample_stack_user < LARGEST_STACK
            && fields.origin.pid != self.own_pid
            && unwound.advised_events.insert(index)
        {
            let size =
                if event.has_whole_stacks() { format!(",{LARGEST_STACK}") } else { String::new() };
            unwound.counts.remarks.insert(format!("some stacks go on past the part that was copied; --call-graph full{size} copies more"));
        }
        let is_kept = event.ring_kind == RingKind::Overwritten && event.has_whole_stacks();
        let out = match is_kept {
            true if event.is_leaks => &mut unwound.sites,
            true => &mut unwound.overwritten,
            false => &mut unwound.samples,
        };
        sample.put_unwound(&self.chain, mark, out);
    }

    /// Finds the sample's frames in user space.
    fn walk(&mut self, sample: &Sample<'_>, attr: &Attr, limit: usize) -> Result<(), CutMark> {
        self.frames.clear();
        let values = sample.user_regs.values.iter().map(|word| word.get());
        let registers = Registers::from_sample(Architecture::NATIVE, sample.user_regs.mask, values);
        let snapshot = Snapshot {
            registers: registers.ok_or(CutMark::Unreadable)?,
            stack: sample.user_stack,
            by_frame_pointers: &self.by_frame_pointers,
        };
        let (pid, time) = (sample.origin.pid, Some(sample.origin.time).filter(|&time| time != 0));
        let space = self.code.at(pid, time.unwrap_or(u64::MAX));
        let locate = |address| match space?.find(address)? {
            (Code::File(file), offset) => {
                Some(unwind::Code::InFile(&file.loaded(pid)?.binary, offset))
            }
            (Code::Generated(_), _) => Some(unwind::Code::Generated),
        };
        // The kernel takes a little off the largest copies, to fit them in a record.
        let is_short = sample.user_stack.len() < (attr.sample_stack_user as usize).min(60 << 10);
        snapshot.walk(limit, &mut self.rules, locate, &mut self.frames).map_err(|cut| match cut {
            Cut::Limit => CutMark::FrameLimit,
            _ if sample.user_stack.is_empty() => CutMark::Unreadable,
            Cut::EndOfCopy if is_short => CutMark::Unreadable,
            Cut::EndOfCopy => CutMark::EndOfCopy,
            Cut::NoWayOn => CutMark::NoWayOn,
        })
    }
}
