//! Puts the frames of Python code among the native frames of a sample.
//!
//! They are on the heap, so a BPF program reads them at the same moment, and sends them by itself.
//! A sample finds its own by its thread and its time.

mod names;
mod program;

use std::collections::VecDeque;
use std::mem::take;

use anyhow::Result;
use probeline_host::clocks::ahead_of_monotonic;
use probeline_host::tasks;
use probeline_perf_data::stacks::ScriptFrame;
use probeline_perf_data::{Mmap, Sample, SideBand};
use probeline_symbols::python::Interpreter;
use probeline_symbols::unwind::Caller;
use probeline_sys::bpf::Program;
use rustc_hash::{FxHashMap, FxHashSet};
use zerocopy::FromBytes;

use self::names::Names;
use self::program::{CODE, CodeHeader, Frame, Process, SAMPLED, SWITCHED, StackHeader, Walker};
use crate::code_map::{Code, CodeMap};
use crate::event::Event;

/// A sample's time is taken just before or after its walk, within this many nanoseconds.
const LONGEST_GAP: u64 = 400_000;

#[derive(Default)]
pub struct Python {
    /// Whether any event can have its frames, and whether one is of waits.
    is_wanted: bool,
    has_waits: bool,
    clock: i32,
    /// Present once an interpreter has been seen.
    walker: Option<Result<Walker, String>>,
    program_for_samples: Option<Program>,
    /// Each process that has an interpreter, or why its frames cannot be read.
    processes: FxHashMap<i32, Result<Process, String>>,
    last_serial: u64,
    /// By kind and thread, the stacks that samples may still need, oldest first.
    stacks: FxHashMap<(u32, i32), VecDeque<Stack>>,
    /// The threads that have exited, with the times.
    exited: VecDeque<(u64, i32)>,
    /// How many of each kind were lost.
    lost: [u64; 2],
    names: Names,
}

struct Stack {
    serial: u64,
    /// When it was walked, on the samples' clock.
    begin: u64,
    end: u64,
    frames: Box<[Frame]>,
}

fn has_frames(event: &Event) -> bool {
    event.is_profile()
        || (event.is_off_cpu && event.unwinding.is_some() && !event.is_overwritten_in_kernel())
}

impl Python {
    pub fn new(events: &[Event], clock: i32) -> Self {
        let has_waits = events.iter().any(|event| event.is_off_cpu && has_frames(event));
        Self { is_wanted: events.iter().any(has_frames), has_waits, clock, ..Self::default() }
    }

    /// Follows interpreters as they are mapped and forked. `code` already has the change.
    pub fn watch(&mut self, code: &CodeMap, change: &SideBand, time: u64) {
        let (pid, found) = match *change {
            SideBand::Mmap(mmap) if self.is_wanted && !self.processes.contains_key(&mmap.pid) => {
                (mmap.pid, interpreter_in(code, &mmap, time))
            }
            SideBand::Fork(task)
                if task.pid == task.tid && task.pid != task.ppid && !task.already_running =>
            {
                (task.pid, self.processes.get(&task.ppid).cloned())
            }
            SideBand::Comm { pid, exec: true, .. } => (pid, None),
            SideBand::Exit(task) => return self.exited.push_back((time, task.tid)),
            _ => return,
        };
        match found {
            Some(process) => {
                let added = process.and_then(|process| self.add(pid, process));
                self.processes.insert(pid, added);
            }
            None => self.forget_process(pid),
        }
    }

    fn add(&mut self, pid: i32, process: Process) -> Result<Process, String> {
        let walker = self.walker.get_or_insert_with(|| {
            let (walker, program) =
                Walker::load(self.has_waits).map_err(|error| format!("{error:#}"))?;
            self.program_for_samples = Some(program);
            Ok(walker)
        });
        let walker = walker.as_ref().map_err(Clone::clone)?;
        // A process that has ended is still remembered for its children, as a daemon has them.
        let Ok(tasks::PidNamespace { device, inode }) = tasks::pid_namespace_of(pid) else {
            return Ok(Process { serial: 0, ..process });
        };
        self.last_serial += 1;
        let process = Process { device, inode, serial: self.last_serial, ..process };
        walker.add(pid, &process).map(|()| process).map_err(|error| error.to_string())
    }

    pub fn forget_process(&mut self, pid: i32) {
        if let (Some(_), Some(Ok(walker))) = (self.processes.remove(&pid), &self.walker) {
            walker.remove(pid);
        }
    }

    /// Takes in what the program has sent.
    pub fn read_stacks(&mut self) {
        let Some(Ok(walker)) = &mut self.walker else { return };
        let ahead = ahead_of_monotonic(self.clock).unwrap_or(0);
        walker.records.drain(|record| {
            if let Ok((header @ CodeHeader { kind: CODE, .. }, lines)) =
                CodeHeader::read_from_prefix(record)
            {
                self.names.learn(&header, lines);
            } else if let Ok((header, frames)) = StackHeader::read_from_prefix(record)
                && let Ok(frames) = <[Frame]>::ref_from_bytes(frames)
            {
                let [begin, end] = [header.begin, header.end].map(|time| time.wrapping_add(ahead));
                let stack = Stack { serial: header.serial, begin, end, frames: frames.into() };
                self.stacks.entry((header.kind, header.tid)).or_default().push_back(stack);
            }
        });
        let lost = [SAMPLED, SWITCHED].map(|kind| walker.lost(kind));
        // A wait must not get the frames of an earlier one.
        if lost[1] != std::mem::replace(&mut self.lost, lost)[1] {
            self.stacks.retain(|&(kind, _), _| kind != SWITCHED);
        }
    }

    /// Drops the stacks from before this time, but for the last of each thread that may be waiting.
    pub fn forget_before(&mut self, time: u64) {
        while let Some((_, tid)) = self.exited.pop_front_if(|(own, _)| *own < time) {
            self.stacks.remove(&(SWITCHED, tid));
        }
        let living: FxHashSet<_> = self.processes.values().flatten().map(|it| it.serial).collect();
        self.stacks.retain(|&(kind, _), stacks| {
            let old = stacks.partition_point(|stack| stack.end < time);
            let is_alive = |last: &Stack| living.contains(&last.serial);
            let may_wait = kind == SWITCHED && stacks.back().is_some_and(is_alive);
            stacks.drain(..old.saturating_sub(may_wait.into()));
            !stacks.is_empty()
        });
        let waiting: FxHashSet<_> =
            self.stacks.values().filter_map(VecDeque::front).map(|it| it.serial).collect();
        self.names.keep_only(|serial| living.contains(&serial) || waiting.contains(&serial));
    }

    /// The frames that have got numbers, and the program for samples if that has just been loaded.
    pub fn take_news(&mut self) -> (Vec<ScriptFrame>, Option<Program>) {
        (take(&mut self.names.new), self.program_for_samples.take())
    }

    /// Appends a sample's `native` frames to its chain, with its Python frames in their places. False
    /// if it has too many, so that the chain ends early. The error says why they are missing.
    pub fn add_frames(
        &mut self,
        event: &Event,
        sample: &Sample<'_>,
        native: &[Caller],
        chain: &mut Vec<u64>,
    ) -> Result<bool, String> {
        let (tid, time) = (sample.origin.tid, sample.origin.time);
        let kind = if event.is_off_cpu { SWITCHED } else { SAMPLED };
        let stacks = self.stacks.get(&(kind, tid)).filter(|_| has_frames(event));
        let stack = stacks.and_then(|stacks| {
            let after = stacks.partition_point(|stack| stack.begin <= time);
            let before = after.checked_sub(1).and_then(|at| stacks.get(at));
            let gap =
                |stack: &&Stack| stack.begin.saturating_sub(time) + time.saturating_sub(stack.end);
            let nearest = || before.into_iter().chain(stacks.get(after)).min_by_key(gap);
            if kind == SWITCHED { before } else { nearest().filter(|it| gap(it) < LONGEST_GAP) }
        });
        let (serial, frames) = stack.map_or((0, &[][..]), |stack| (stack.serial, &stack.frames));
        let is_whole = frames.len() < Frame::MOST;
        let placed = frames.iter().rposition(|frame| frame.offset == Frame::ENTRY_FROM_C);
        let frames = if is_whole { frames } else { &frames[..placed.map_or(0, |last| last + 1)] };
        interleave(native, frames, chain, |frame| self.names.address(serial, frame));
        if !is_whole {
            let last = chain.iter().rposition(|&address| ScriptFrame::number(address).is_some());
            chain.truncate(last.map_or(chain.len(), |last| last + 1));
            return Ok(false);
        }
        if self.names.is_full() && !frames.is_empty() {
            return Err("the run has met too many lines to name them all".into());
        }
        match self
            .processes
            .get(&sample.origin.pid)
            .filter(|_| stack.is_none() && has_frames(event))
        {
            Some(Err(why)) => Err(why.clone()),
            Some(_) if self.lost != [0; 2] => {
                Err("some came faster than they could be read".into())
            }
            _ => Ok(true),
        }
    }
}

/// The interpreter in a file that has just been mapped, if its name says that it may have one.
fn interpreter_in(code: &CodeMap, mmap: &Mmap<'_>, time: u64) -> Option<Result<Process, String>> {
    let name = mmap.path.rsplit(|&byte| byte == b'/').next()?;
    let name = name.strip_prefix(b"lib").or(name.strip_prefix(b"platform-")).unwrap_or(name);
    let space =
        code.at(mmap.pid, time).filter(|_| name.starts_with(b"python") && mmap.executable)?;
    let (Code::File(file), _) = space.find(mmap.start)? else { return None };
    let binary = &file.loaded(mmap.pid)?.binary;
    let (offset, address) = binary.first_code(mmap.pgoff..mmap.pgoff.saturating_add(mmap.len))?;
    let shift = mmap.start.wrapping_add(offset - mmap.pgoff).wrapping_sub(address);
    let process = |Interpreter { main, layout }| Process {
        main: main.wrapping_add(shift),
        device: 0,
        inode: 0,
        serial: 0,
        layout,
    };
    Some(Interpreter::find(binary)?.map(process).map_err(|why| why.to_string()))
}

/// Each run of Python frames goes before the native frame that holds its entry's address.
fn interleave(
    native: &[Caller],
    python: &[Frame],
    chain: &mut Vec<u64>,
    mut address_of: impl FnMut(Frame) -> u64,
) {
    let is_entry = |frame: &Frame| frame.offset == Frame::ENTRY_FROM_C;
    let mut runs = python.split_inclusive(is_entry).peekable();
    let mut add_runs_below = |end: u64, chain: &mut Vec<u64>| {
        let place =
            |run: &[Frame]| run.last().filter(|it| is_entry(it)).map_or(u64::MAX, |it| it.address);
        while let Some(run) = runs.next_if(|run| place(run) < end || end == u64::MAX) {
            chain.extend(run.iter().filter(|it| !is_entry(it)).map(|&frame| address_of(frame)));
        }
    };
    for (index, frame) in native.iter().enumerate() {
        match (frame.sp, native.get(index + 1).and_then(|caller| caller.sp)) {
            (Some(_), Some(end)) => add_runs_below(end, chain),
            (Some(_), None) => {}
            (None, _) => add_runs_below(u64::MAX, chain),
        }
        chain.push(frame.address);
    }
    add_runs_below(u64::MAX, chain);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn python_frames_follow_the_native_frames_that_they_called() {
        let code = |address| Frame { address, stamp: 0, offset: 0 };
        let entry = |address| Frame { offset: Frame::ENTRY_FROM_C, ..code(address) };
        let python = [code(1), code(2), entry(0x250), code(3), entry(0x450), code(4)];
        let chain = |count: u64| {
            let native: Vec<_> =
                (1..=count).map(|it| Caller { address: 10 * it, sp: Some(0x100 * it) }).collect();
            let mut chain = Vec::new();
            interleave(&native, &python, &mut chain, |frame| frame.address);
            chain
        };
        assert_eq!(chain(5), [10, 1, 2, 20, 30, 3, 40, 50, 4]);
        assert_eq!(chain(1), [10, 1, 2, 3, 4]);
    }
}
