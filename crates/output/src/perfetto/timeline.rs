//! Turns entries into packets, one after another.

use std::io::{self, Write};

use probeline_analysis::escaped;
use probeline_perf_data::{Metadata, Origin};
use rustc_hash::FxHashMap;

use super::annotations::scalar;
use super::entries::{Content, Entries, Entry, SampleMark};
use super::messages::{Data, PerfSample, Scalar, SystemInfo, Utsname};
use super::packets::{Mark, Packets};
use super::scheduling::Scheduler;
use super::stacks::{Form, Interner};
use super::tasks::Tasks;

/// The name of the argument that holds a mark's stack. No field can have it.
const STACK_ARGUMENT: &str = "call stack";
/// Stands for a pid that a field does not tell.
const UNKNOWN: i32 = -1;

/// A trace that is being written. It holds only the living tasks and a limited number of stacks.
#[derive(Default)]
pub struct Timeline {
    packets: Packets,
    tasks: Tasks,
    scheduler: Scheduler,
    stacks: Interner,
    /// The sum of the periods so far, by event and CPU.
    counts: FxHashMap<(usize, i32), u64>,
    warnings_track: Option<u64>,
    samples: u64,
}

impl Timeline {
    /// Writes the packets of the next entries, and leaves `entries` empty.
    pub fn add(&mut self, entries: &mut Entries, out: &mut dyn Write) -> io::Result<()> {
        for (at, entry) in entries.0.drain(..) {
            self.add_entry(at, entry);
        }
        self.flush(out)
    }

    /// How many samples it has been given.
    pub fn samples(&self) -> u64 {
        self.samples
    }

    /// What a reader of the timeline must know about missing switches, if there are any.
    pub fn caveat(&self) -> Option<String> {
        let gaps = Some(self.scheduler.gaps).filter(|&gaps| gaps > 0)?;
        let places = if gaps == 1 { "place" } else { "places" };
        Some(format!(
            "context switches may be missing in {gaps} {places}, where the states of CPUs and threads cannot be trusted; the track 'Missing switches' shows where. To have all, record with -a and larger buffers (-m), and convert every thread"
        ))
    }

    /// Ends what is still open. The `caveats` are shown at the start of the timeline.
    pub fn finish(
        mut self,
        metadata: &Metadata,
        caveats: impl Iterator<Item = String>,
        out: &mut dyn Write,
    ) -> io::Result<()> {
        // Perfetto needs the kernel's release to read the states in switches.
        if let Some(release) = &metadata.os_release {
            let machine = metadata.arch.as_ref().map(escaped).unwrap_or_default();
            let utsname = Utsname { sysname: "Linux".into(), release: escaped(release), machine };
            self.packets.write_plain(None, Data::System(SystemInfo { utsname }));
        }
        self.tasks.finish(&mut self.packets);
        let [start, _] = self.tasks.span.unwrap_or_default();
        for caveat in caveats.chain(self.caveat()) {
            self.warn(start, Mark::named(caveat));
        }
        self.flush(out)
    }

    fn flush(&mut self, out: &mut dyn Write) -> io::Result<()> {
        out.write_all(&self.packets.bytes)?;
        self.packets.bytes.clear();
        Ok(())
    }

    fn add_entry(&mut self, at: Origin, entry: Entry) {
        let (tasks, packets, time) = (&mut self.tasks, &mut self.packets, at.time);
        // What the recorder synthesized has no time.
        if time != 0 {
            let [first, last] = tasks.span.unwrap_or([time; 2]);
            tasks.span = Some([first.min(time), last.max(time)]);
        }
        match entry {
            Entry::Sample { event, event_name, content } => {
                self.add_sample(at, event, &event_name, content);
            }
            Entry::Name { pid, tid, name, is_exec } => {
                tasks.rename([pid, tid], name, time, packets);
                if is_exec && time != 0 {
                    tasks.exec(pid, time);
                }
            }
            Entry::Fork(task, name) => tasks.fork(task, name, time, packets),
            Entry::Exit(task) => tasks.exit(task, time, packets),
            Entry::Lost(count) => {
                self.scheduler.note_loss(at.cpu);
                let mut mark = Mark::named("lost records");
                mark.annotations.push(scalar("count", Scalar::Unsigned(count)));
                let cpu = (at.cpu >= 0).then(|| scalar("cpu", Scalar::Signed(at.cpu.into())));
                mark.annotations.extend(cpu);
                let [_, latest] = tasks.span.unwrap_or_default();
                self.warn(if time == 0 { latest } else { time }, mark);
            }
        }
    }

    fn add_sample(&mut self, at: Origin, event: usize, event_name: &str, content: Content) {
        self.samples += 1;
        let (tasks, packets) = (&mut self.tasks, &mut self.packets);
        match content {
            Content::Profile { stack, cpumode, period } => {
                let count = self.counts.entry((event, at.cpu)).or_default();
                *count = count.saturating_add(period);
                let (callstack, interning) =
                    self.stacks.intern(event, stack, Form::Frames(event_name), packets);
                let [cpu, pid, tid] = [at.cpu, at.pid, at.tid].map(|it| it.try_into().ok());
                let (cpu_mode, timebase_count) = (cpumode.into(), *count);
                let sample = PerfSample { cpu, pid, tid, callstack, cpu_mode, timebase_count };
                packets.write_interning(at.time, interning, Data::Sample(sample));
            }
            Content::Mark(mark) => self.add_mark(at, event, event_name, mark),
            Content::Scheduling(what) => self.scheduler.add(at, what, tasks, packets),
        }
    }

    fn add_mark(&mut self, at: Origin, event: usize, event_name: &str, sample: SampleMark) {
        let SampleMark { name, annotations, stack, length, waiter, waker } = sample;
        let packets = &mut self.packets;
        let mut mark = Mark { annotations, ..Mark::named(name) };
        if let Some(stack) = stack {
            let (id, interning) = self.stacks.intern(event, stack, Form::Text, packets);
            mark.annotations.push(scalar(STACK_ARGUMENT, Scalar::InternedText(id)));
            mark.interning = Some(interning);
        }
        let arrow = waiter.map(|waiter| (waiter, packets.new_id()));
        mark.starts_flow = arrow.map(|(_, flow)| flow);

        let span = [at.time.saturating_sub(length.unwrap_or(0)), at.time];
        let thread = self.tasks.thread(at.pid, at.tid, span[0], packets);
        let lanes = thread.lanes.entry(event).or_default();
        let new_track = || packets.new_track(span[0], event_name, Some(thread.track));
        if length.is_some() {
            let track = lanes.nesting(span, new_track);
            packets.slice(track, span, mark);
        } else {
            let track = lanes.first(new_track);
            packets.instant(track, at.time, mark);
        }

        // A wait names its waker too, which counts where the waker has left no sample.
        let is_in_wait = |time: &u64| (span[0]..=span[1]).contains(time);
        let drawn = thread.last_arrow.filter(|(_, time)| is_in_wait(time)).map(|(tid, _)| tid);
        if let Some(waker) = waker.filter(|&waker| length.is_some() && drawn != Some(waker)) {
            let time = thread.woken_at.filter(is_in_wait).unwrap_or(at.time);
            let (flow, track) =
                (packets.new_id(), self.tasks.thread(UNKNOWN, waker, time, packets).track);
            packets.instant(track, time, Mark { starts_flow: Some(flow), ..Mark::named("wakes") });
            self.end_arrow(flow, [waker, at.tid], time);
        }
        if let Some((waiter, flow)) = arrow {
            self.end_arrow(flow, [at.tid, waiter], at.time);
        }
    }

    /// An arrow points at the start of a slice, so it needs an instant, and cannot use the wait.
    fn end_arrow(&mut self, flow: u64, [waker, waiter]: [i32; 2], time: u64) {
        let thread = self.tasks.thread(UNKNOWN, waiter, time, &mut self.packets);
        thread.last_arrow = Some((waker, time));
        let mark = Mark { ends_flow: Some(flow), ..Mark::named("woken") };
        self.packets.instant(thread.track, time, mark);
    }

    fn warn(&mut self, time: u64, mark: Mark) {
        let new_track = || self.packets.new_track(time, "Losses and warnings", None);
        let track = *self.warnings_track.get_or_insert_with(new_track);
        self.packets.instant(track, time, mark);
    }
}
