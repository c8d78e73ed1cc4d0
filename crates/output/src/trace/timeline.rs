//! Pairs the entries of calls with their returns, and puts them in order with other samples.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use probeline_analysis::EventList;
use probeline_analysis::walk::{Consumer, Error, FrameCache, ResolvedSample, SideBandRecord};
use probeline_ctypes::payload::{KernelTypes, PayloadPrinter};
use probeline_perf_data::kind::misc;
use probeline_perf_data::{Metadata, Origin, SideBand, kind};
use rustc_hash::FxHashMap;

use crate::json::{self as export, Lines, Text};
use crate::text::Text as _;
use crate::trace::calls::signature::{ArgumentKind, RESULT};
use crate::trace::capture::{EntryOrReturn, PROGRAM};
use crate::trace::decode::{Decoder, RawCall, errno};
use crate::trace::show::summary::Summary;
use crate::trace::show::text::PayloadStyle;
use crate::trace::show::{CallLine, Outcome, json, text};
use crate::trace::{Call, Calls, Choice, augmented};

const ENTRIES: &str = "raw_syscalls:sys_enter";
const RETURNS: &str = "raw_syscalls:sys_exit";
const PRINTED: &str = "__bpf_stdout__";
/// The number that the tracepoint gives a return whose registers were replaced.
const NO_CALL: i32 = -1;
/// How many idle rounds, of 20 ms in a live trace, an entry waits for its result.
const MAX_IDLE_ROUNDS: u32 = 25;
/// The events whose samples can be the entries or returns of calls.
pub const CALL_EVENTS: [&str; 4] = [PROGRAM, augmented::OUTPUT, ENTRIES, RETURNS];

/// What to show.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// Which of the calls in the recording are shown.
    pub calls: Choice,
    /// If set, only the calls that took at least this many nanoseconds are shown.
    pub least_duration: Option<u64>,
    /// Whether only the calls that failed are shown.
    pub only_failures: bool,
    /// The processes whose samples are left out.
    pub ignored: Vec<u32>,
    /// How many calls and events to show.
    pub most_events: Option<u64>,
    /// Whether times count from the clock's start, and not from the first sample.
    pub absolute_times: bool,
    /// Whether the output is JSON Lines in place of text.
    pub json: bool,
    /// Whether the line for each call and event is left out.
    pub no_lines: bool,
    /// Whether a summary follows at the end.
    pub summary: bool,
    /// This is set once `most_events` have been shown.
    pub has_enough: Arc<AtomicBool>,
}

/// What an event's samples are.
enum EventRole {
    Program,
    Entries {
        /// Whether a program has appended arguments to them.
        is_augmented: bool,
    },
    Returns,
    Other(PayloadStyle),
}

/// The [`Consumer`] behind `trace`.
pub struct Trace {
    options: Options,
    calls: Calls,
    decoder: Decoder,
    sources: Vec<EventRole>,
    lines: Lines,
    /// How often records have been lost so far.
    gaps: AtomicU64,
}

/// The state of the trace so far.
#[derive(Default)]
pub struct Timeline {
    epoch: Option<u64>,
    /// By tid, the calls that have not returned.
    entries: FxHashMap<i32, PendingCall>,
    /// The thread whose entry is the newest line, which waits for its result.
    held: Option<i32>,
    /// How many idle rounds have passed since that entry.
    idle_rounds: u32,
    /// Each call number that has occurred, with the call if it is wanted.
    met: FxHashMap<i32, Option<Call>>,
    shown: u64,
    summary: Summary,
    frames: FrameCache<Box<[u8]>>,
    /// The frames of calls, which leave out the kernel's frames.
    user_frames: FrameCache<Box<[u8]>>,
}

struct PendingCall {
    origin: Origin,
    thread_name: String,
    call: Call,
    serial: u64,
    /// How many gaps there had been before the entry.
    gaps: u64,
    /// The arguments, which are unknown if the entry was not seen.
    values: Option<[u64; RESULT]>,
    copies: Vec<u8>,
    stack: Vec<u8>,
    is_shown: bool,
    /// Whether its time is that of the return.
    is_late: bool,
}

impl Consumer for Trace {
    type Worker = Timeline;
    type Chunk = Text;

    fn prepare(
        &mut self,
        metadata: &Metadata,
        events: &EventList,
        all: &[bool],
    ) -> Result<(), Error> {
        let native = probeline_ctypes::arch::Architecture::NATIVE.name;
        let architecture = metadata.arch.as_deref().map_or(native.into(), String::from_utf8_lossy);
        let types = KernelTypes::decode(&metadata.attachments.kernel_types).map_err(|error| {
            Error::unsuitable(format!("cannot read the kernel's types: {error}"))
        })?;
        self.calls = Calls::of(&architecture);
        self.decoder = Decoder { types, is_native: architecture == native };
        // The raw entries and returns are plain tracepoints if the built-in program ran, or if only
        // one of them was recorded.
        let has = |name| events.names.iter().any(|own| own == name);
        let has_raw_calls =
            !has(PROGRAM) && (has(augmented::OUTPUT) || has(ENTRIES) && has(RETURNS));
        let source =
            |(name, fields): (&String, &Arc<probeline_analysis::EventFields>)| match &**name {
                PROGRAM => EventRole::Program,
                augmented::OUTPUT => EventRole::Entries { is_augmented: true },
                ENTRIES if has_raw_calls => EventRole::Entries { is_augmented: false },
                RETURNS if has_raw_calls => EventRole::Returns,
                PRINTED => EventRole::Other(PayloadStyle::Text),
                _ => EventRole::Other(
                    (fields.payload().cloned()).map_or(PayloadStyle::Fields, |types| {
                        PayloadStyle::Typed(PayloadPrinter::new(types))
                    }),
                ),
            };
        self.sources = events.names.iter().zip(&events.fields).map(source).collect();
        self.lines.prepare(metadata, events, all)
    }

    fn sample(&self, timeline: &mut Timeline, out: &mut Text, sample: &ResolvedSample<'_>) {
        let (origin, raw, options) = (sample.origin, sample.raw, &self.options);
        if options.has_enough.load(Relaxed) || options.ignored.contains(&(origin.pid as u32)) {
            return;
        }
        let syscall = match &self.sources[sample.event] {
            EventRole::Program => EntryOrReturn::of_program(raw).map(|syscall| (syscall, &[][..])),
            &EventRole::Entries { is_augmented } => EntryOrReturn::of_tracepoint(raw, false)
                .map(|(syscall, rest)| (syscall, if is_augmented { rest } else { &[] })),
            EventRole::Returns => EntryOrReturn::of_tracepoint(raw, true),
            EventRole::Other(payload) => return self.event(timeline, out, sample, payload),
        };
        match syscall {
            Some((syscall, _)) if syscall.is_return => {
                self.leave(timeline, &mut out.bytes, sample, syscall)
            }
            Some((syscall, appended)) => {
                self.enter(timeline, &mut out.bytes, sample, syscall, appended)
            }
            None => self.event(timeline, out, sample, &PayloadStyle::Fields),
        }
    }

    fn needs_one_core(&self) -> bool {
        true
    }

    fn remembers_ended_threads(&self) -> bool {
        true
    }

    fn wants(&self, record: u32) -> bool {
        if self.options.json { self.lines.wants(record) } else { record == kind::LOST }
    }

    fn side_band(&self, out: &mut Text, side_band: &SideBandRecord<'_>) {
        if matches!(side_band.decoded, SideBand::Lost { .. }) {
            self.gaps.fetch_add(1, Relaxed);
        }
        match side_band.decoded {
            _ if self.options.has_enough.load(Relaxed) => {}
            _ if self.options.json => self.lines.side_band(out, side_band),
            SideBand::Lost { count, .. } => out.bytes.put(format!("LOST {count} events!\n")),
            _ => {}
        }
    }

    fn idle(&self, timeline: &mut Timeline) -> Option<Text> {
        timeline.idle_rounds = timeline.idle_rounds.saturating_add(1);
        if timeline.idle_rounds != MAX_IDLE_ROUNDS || self.options.has_enough.load(Relaxed) {
            return None;
        }
        let mut out = Text::default();
        self.release(timeline, &mut out.bytes);
        Some(out)
    }
}

impl Trace {
    /// Prepares to show a recording.
    pub fn new(options: Options) -> Self {
        let (calls, decoder, sources, gaps) = Default::default();
        let lines = Lines::default().with_only_probe_arguments();
        Self { options, calls, decoder, sources, lines, gaps }
    }

    /// The calls that are still under way, and the summary.
    pub fn finish(&self, mut timeline: Timeline) -> Vec<u8> {
        let mut out = Vec::new();
        self.release(&mut timeline, &mut out);
        let mut entries: Vec<_> = timeline.entries.drain().map(|(_, entry)| entry).collect();
        entries.sort_by_key(|entry| entry.origin.time);
        // These may yet be the slowest calls of all, so `least_duration` does not hide them.
        let Options { no_lines, only_failures, .. } = self.options;
        if !(no_lines || only_failures || self.options.has_enough.load(Relaxed)) {
            for entry in entries.iter().filter(|entry| !entry.is_shown) {
                self.write(&timeline, &mut out, entry, Outcome::Unfinished, &[]);
            }
        }
        match (self.options.summary, self.options.json) {
            (true, true) => timeline.summary.write_json(&mut out),
            (true, false) => timeline.summary.write_text(&mut out),
            (false, _) => {}
        }
        out
    }

    /// Whether a call is shown whatever its result and duration.
    fn shows_every_call(&self) -> bool {
        let Options { no_lines, only_failures, least_duration, .. } = self.options;
        !no_lines && !only_failures && least_duration.is_none()
    }

    fn begin(&self, timeline: &mut Timeline, sample: &ResolvedSample<'_>) {
        let Origin { time, tid, .. } = sample.origin;
        timeline.epoch.get_or_insert(if self.options.absolute_times { 0 } else { time });
        if self.options.summary {
            timeline.summary.count(sample.origin.pid, tid, &sample.shown_thread_name());
        }
    }

    fn count(&self, timeline: &mut Timeline) {
        timeline.shown += 1;
        if Some(timeline.shown) == self.options.most_events {
            self.options.has_enough.store(true, Relaxed);
        }
    }

    fn event(
        &self,
        timeline: &mut Timeline,
        out: &mut Text,
        sample: &ResolvedSample<'_>,
        payload: &PayloadStyle,
    ) {
        self.begin(timeline, sample);
        self.count(timeline);
        if self.options.no_lines {
            return;
        }
        if self.options.json {
            self.lines.sample(&mut timeline.frames, out, sample);
            if let PayloadStyle::Text = payload {
                json::add_text(&mut out.bytes, text::printed(sample.raw));
            }
        } else {
            self.release(timeline, &mut out.bytes);
            text::event(&mut out.bytes, timeline.epoch.unwrap_or(0), sample, payload);
            if sample.has_chain() {
                sample.frames(&mut timeline.frames, text::frame, |frame| out.bytes.put(frame));
            }
        }
    }

    /// Starts an entry without its arguments. Returns `None` for a call that is not wanted.
    fn new_entry(
        &self,
        timeline: &mut Timeline,
        sample: &ResolvedSample<'_>,
        syscall: EntryOrReturn<'_>,
    ) -> Option<PendingCall> {
        let look_up = || {
            Some(self.calls.get(syscall.number)).filter(|it| self.options.calls.includes(&it.name))
        };
        let call = timeline.met.entry(syscall.number).or_insert_with(look_up).clone()?;
        let mut stack = Vec::new();
        if sample.has_chain() && !self.options.no_lines {
            // The kernel's frames would show only the tracing itself.
            let lay_out = |frame: &probeline_analysis::Frame<'_>| match frame.cpumode {
                misc::KERNEL => Box::default(),
                _ if self.options.json => export::frame(frame),
                _ => text::frame(frame),
            };
            sample.frames(&mut timeline.user_frames, lay_out, |frame| stack.put(frame));
        }
        Some(PendingCall {
            origin: sample.origin,
            thread_name: sample.shown_thread_name().into(),
            call,
            serial: syscall.serial,
            gaps: self.gaps.load(Relaxed),
            values: None,
            copies: Vec::new(),
            stack,
            is_shown: false,
            is_late: syscall.is_late,
        })
    }

    fn enter(
        &self,
        timeline: &mut Timeline,
        out: &mut Vec<u8>,
        sample: &ResolvedSample<'_>,
        syscall: EntryOrReturn<'_>,
        appended: &[u8],
    ) {
        let Some(mut entry) = self.new_entry(timeline, sample, syscall) else { return };
        let tid = entry.origin.tid;
        entry.values = Some(syscall.values);
        entry.copies = match appended {
            [] => syscall.copies.to_vec(),
            _ => augmented::copies(&entry.call, &syscall, appended, &self.decoder.types),
        };
        self.begin(timeline, sample);
        self.release(timeline, out);
        if let Some(earlier) = timeline.entries.remove(&tid) {
            self.abandon(timeline, out, &earlier);
        }
        if self.options.summary {
            timeline.summary.thread(tid).totals(&entry.call).calls += 1;
        }
        if entry.call.signature.result != ArgumentKind::Never {
            timeline.held = (self.shows_every_call() && !self.options.json).then_some(tid);
            timeline.idle_rounds = 0;
            timeline.entries.insert(tid, entry);
        } else if self.shows_every_call() {
            self.write(timeline, out, &entry, Outcome::Final, &[]);
            self.count(timeline);
        }
    }

    /// Takes the entry that a return belongs to, if that was seen.
    fn take_entry(
        &self,
        timeline: &mut Timeline,
        origin: Origin,
        syscall: EntryOrReturn<'_>,
    ) -> Option<PendingCall> {
        let has_replaced_program =
            |entry: &PendingCall| syscall.values[0] == 0 && entry.call.is_exec();
        let is_its = |entry: &&PendingCall| {
            entry.serial == syscall.serial
                // Without serials, a return that follows a loss may be another call's.
                && (syscall.serial != 0 || entry.gaps == self.gaps.load(Relaxed))
                // An exec of a 32-bit program changes the tracepoint's number, as sigreturn does.
                && ([entry.call.number, NO_CALL].contains(&syscall.number) || has_replaced_program(entry))
        };
        let mut found = timeline.entries.get(&origin.tid).filter(is_its);
        // A thread that calls exec returns with the id of its process.
        if found.is_none() && syscall.values[0] == 0 && self.calls.get(syscall.number).is_exec() {
            let mut of_process = timeline.entries.values().filter(|it| it.origin.pid == origin.pid);
            found = of_process.find(is_its);
        }
        let tid = found?.origin.tid;
        if timeline.held == Some(tid) {
            timeline.held = None;
        }
        timeline.entries.remove(&tid)
    }

    fn leave(
        &self,
        timeline: &mut Timeline,
        out: &mut Vec<u8>,
        sample: &ResolvedSample<'_>,
        syscall: EntryOrReturn<'_>,
    ) {
        let origin = sample.origin;
        let own = self.take_entry(timeline, origin, syscall);
        if own.is_none() && syscall.number == NO_CALL {
            return;
        }
        let timed = own.as_ref().filter(|entry| !entry.is_late);
        let nanoseconds = timed.map(|entry| origin.time.saturating_sub(entry.origin.time));
        let Some(mut entry) = own.or_else(|| self.new_entry(timeline, sample, syscall)) else {
            return;
        };
        self.begin(timeline, sample);

        let mut result = syscall.values[0] as i64;
        if entry.call.is_32_bit() {
            let signed = i64::from(result as i32);
            result = if errno(signed).is_some() { signed } else { i64::from(result as u32) };
        }
        let has_failed = errno(result).is_some();
        // A new task starts by returning from its parent's call.
        let is_parents = entry.values.is_none() && result == 0 && entry.call.makes_task();
        if self.options.summary && !is_parents {
            // A return with no entry is a call that seccomp refused, or that was under way. But
            // after a loss and without serials, it may be that of an entry that was counted.
            let waiting = timeline.entries.get(&origin.tid).filter(|it| it.serial == 0);
            let is_counted = entry.values.is_some()
                || waiting.is_some_and(|it| it.call.number == syscall.number);
            let totals = timeline.summary.thread(entry.origin.tid).totals(&entry.call);
            totals.calls += u64::from(!is_counted);
            totals.errors += u64::from(has_failed);
            if let Some(time) = nanoseconds {
                totals.add_time(time);
            }
        }
        if self.options.only_failures && !has_failed || nanoseconds < self.options.least_duration {
            return;
        }
        if !self.options.no_lines {
            self.release(timeline, out);
            if entry.is_shown {
                entry.origin = origin;
            }
            self.write(
                timeline,
                out,
                &entry,
                Outcome::Returned { result, nanoseconds },
                syscall.copies,
            );
        }
        self.count(timeline);
    }

    /// Shows the held entry without its result, since another line is to follow it.
    fn release(&self, timeline: &mut Timeline, out: &mut Vec<u8>) {
        let Some(tid) = timeline.held.take() else { return };
        if let Some(entry) = timeline.entries.get(&tid) {
            self.write(timeline, out, entry, Outcome::Unfinished, &[]);
        }
        timeline.entries.entry(tid).and_modify(|entry| entry.is_shown = true);
    }

    /// Shows a call whose return will not be seen.
    fn abandon(&self, timeline: &Timeline, out: &mut Vec<u8>, entry: &PendingCall) {
        if self.shows_every_call() && !entry.is_shown {
            self.write(timeline, out, entry, Outcome::Unfinished, &[]);
        }
    }

    fn write(
        &self,
        timeline: &Timeline,
        out: &mut Vec<u8>,
        entry: &PendingCall,
        outcome: Outcome,
        late: &[u8],
    ) {
        let values = entry.values.as_ref().unwrap_or(&[0; RESULT]);
        let line = CallLine {
            origin: entry.origin,
            thread_name: &entry.thread_name,
            call: &entry.call,
            copied: RawCall {
                signature: entry.call.signature,
                is_32_bit: entry.call.is_32_bit(),
                values,
                early: &entry.copies,
                late,
            },
            decoder: &self.decoder,
            has_entry: entry.values.is_some(),
            is_continued: entry.is_shown || entry.values.is_none(),
            outcome,
            stack: &entry.stack,
        };
        if self.options.json {
            json::call(out, &line)
        } else {
            text::call(out, timeline.epoch.unwrap_or(0), &line)
        }
    }
}
