//! The sink that writes perf.data: one file, a series of files, a pipe or a live stream.

mod capped;
mod disk;
mod features;
mod loss_accounting;
mod names;
mod perf_data;
mod rotation;
mod stamps;
mod summary;
mod task_history;
mod writer;

use std::io::{self, Write};
use std::mem;
use std::ops::ControlFlow;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::Result;
use probeline_host::clocks::event_time;
use probeline_host::destination::Destination;
use probeline_host::diagnostics::{reply, say, warn};
use probeline_perf_data::write::FINISHED_ROUND;

use self::loss_accounting::LossAccounting;
pub use self::perf_data::OutputTotals;
use self::perf_data::PerfData;
use self::rotation::Rotation;
pub use self::summary::Summary;
use self::task_history::{Part, TaskHistory};
pub use self::writer::{PIPE_CHUNK, bytes_written};
use super::Sink;
use crate::event::RingKind;
use crate::plan::OutputOptions;
use crate::source::{LONGEST_WAIT, Source};
use crate::stacks::Stacks;

/// Checkpoints take room, so a busy file gets them no more often than this.
const CHECKPOINT_SPACING: Duration = Duration::from_millis(100);
/// A record reaches a live reader after two rounds at most.
const LIVE_ROUND: Duration = Duration::from_millis(20);
/// While a thread has work for the file, or stacks need the files of new processes, we look this often.
const BUSY_ROUND: Duration = Duration::from_millis(50);

/// Writes a run's records to the present file, and goes on from one file to the next.
pub struct RecordingSink {
    options: OutputOptions,
    rotation: Rotation,
    file: PerfData,
    /// Present if the recorder unwinds any event's stacks.
    stacks: Option<Stacks>,
    accounting: LossAccounting,
    /// What each file starts with.
    opening: Vec<u8>,
    /// Present if the records of tasks are needed again later.
    history: Option<TaskHistory>,
    /// How much of it is kept for the sake of old samples.
    history_limit: usize,
    /// Whether tasks are written only with snapshots, since nothing else is written between those.
    holds_tasks: bool,
    /// With `--tail-synthesize`, the description that the file still lacks.
    tail: Option<Vec<u8>>,
    /// A round lets a reader move on in time, so there is none while older records are to come.
    has_rounds: bool,
    /// Present if a reader in this process shows the records as they come. It sets this to end the run.
    live_reader: Option<Arc<AtomicBool>>,
    changes: Vec<u8>,
    last_checkpoint: Instant,
    wakeups: u64,
}

/// Whether a round waits for its samples to be unwound.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Pace {
    Quick,
    Whole,
}

impl RecordingSink {
    /// Starts the first file, under a temporary name.
    pub fn new(
        options: OutputOptions,
        destination: Destination,
        source: &impl Source,
    ) -> Result<Self> {
        let rotation = Rotation::new(options, &destination, source)?;
        let share_of_cap = options.most_bytes.map_or(usize::MAX, |cap| (cap / 8) as usize);
        let overwrites = source.evlist().has_ring(RingKind::Overwritten);
        Ok(Self {
            options,
            file: rotation.start(destination)?,
            rotation,
            stacks: Stacks::start(source)?,
            accounting: LossAccounting::new(source.evlist()),
            opening: source.describe_payloads()?,
            history: None,
            history_limit: if overwrites { task_history::MOST_KEPT.min(share_of_cap) } else { 0 },
            holds_tasks: overwrites && !source.evlist().has_ring(RingKind::Ordinary),
            tail: options.tail_synthesize.then(Vec::new),
            has_rounds: !overwrites && !options.tail_synthesize,
            live_reader: None,
            changes: Vec::new(),
            last_checkpoint: source.now(),
            wakeups: 1,
        })
    }

    /// Makes it write a round every few milliseconds, until its reader sets `has_enough`.
    pub fn live(self, has_enough: Arc<AtomicBool>) -> Self {
        Self { live_reader: Some(has_enough), ..self }
    }

    /// Has `take` called on another thread with each file that gets a timestamp, once it is finished.
    /// The next file waits for it to return.
    pub fn hand_files_to(&mut self, take: impl FnMut(&Path) + Send + 'static) {
        self.rotation.taker = Some(Box::new(take));
    }

    /// Writes the rounds after which a live reader has every record so far. Returns the stream's size.
    pub(super) fn release(&mut self, source: &mut impl Source) -> io::Result<u64> {
        // The second releases what the first has closed.
        self.write_round(source, Pace::Whole)?;
        self.write_round(source, Pace::Whole)?;
        Ok(self.file.size())
    }

    /// How often it has found records since the last switch.
    pub fn wakeups(&self) -> u64 {
        self.wakeups
    }

    /// Writes what is left, finishes the last file, and sums up all of them.
    pub fn finish(mut self, source: &mut impl Source) -> Result<Summary> {
        source.follow_cpus();
        source.drain_triggers(|records| self.store(records))?;
        self.write_last_rounds(source)?;
        self.write_snapshot(source)?;
        self.write_unwound(source, u64::MAX, Pace::Whole)?;
        self.file.write(self.accounting.close_file(source, true)?.as_bytes())?;
        let written = self.rotation.finish(self.file)?;
        let stacks = self.stacks.map(|it| it.counts.clone()).unwrap_or_default();
        Summary::new(written, &self.accounting, stacks, source)
    }

    fn write_opening(&mut self) -> io::Result<()> {
        self.file.write_opening(&self.opening)?;
        if !self.holds_tasks {
            self.write_tasks()?;
        }
        let frames = self.stacks.as_ref().map_or(&[][..], |stacks| &stacks.script_frames);
        self.file.write_script_frames(frames)?;
        self.file.end_opening()?;
        self.file.commit()
    }

    fn write_tasks(&mut self) -> io::Result<()> {
        let Some(history) = &mut self.history else { return Ok(()) };
        history.write_new(|part| match (part, &mut self.tail) {
            (Part::Description(records), Some(tail)) => tail.write_all(records),
            (Part::Description(records) | Part::Changes(records), _) => {
                self.file.write_events(records)
            }
        })
    }

    /// Writes a source's records, or sets them aside to be unwound.
    fn store(&mut self, records: &[u8]) -> io::Result<()> {
        self.file.write_events(self.stacks.as_mut().map_or(records, |stacks| stacks.sift(records)))
    }

    /// Has the samples up to `horizon` unwound, and writes those that are done. False if none are.
    fn write_unwound(
        &mut self,
        source: &mut impl Source,
        horizon: u64,
        pace: Pace,
    ) -> io::Result<bool> {
        let Some(stacks) = &mut self.stacks else { return Ok(false) };
        stacks.send(horizon);
        let mut found = false;
        while let Some(samples) = stacks.receive(source, pace == Pace::Whole)? {
            found |= !samples.is_empty();
            self.file.write_script_frames(&stacks.script_frames)?;
            self.file.write_events(&samples)?;
        }
        Ok(found)
    }

    /// Writes one round of all that is neither a trigger nor overwritten. False if it was empty.
    fn write_round(&mut self, source: &mut impl Source, pace: Pace) -> io::Result<bool> {
        let clock = source.evlist().first_attr().clockid;
        let horizon = if self.stacks.is_some() { event_time(clock)? } else { 0 };
        let mut found = source.drain(RingKind::Ordinary, |records| self.store(records))?;
        if let Some(history) = &mut self.history {
            source.drain(RingKind::Overwritten, |records| {
                self.stacks.iter_mut().for_each(|stacks| stacks.sift_overwritten(records));
                Ok(())
            })?;
            self.changes.clear();
            source.drain(RingKind::Tasks, |records| self.changes.write_all(records))?;
            history.add(self.stacks.as_mut().map_or(&self.changes, |it| it.sift(&self.changes)));
            if !self.holds_tasks {
                found |= !self.changes.is_empty();
                self.write_tasks()?;
            }
        } else if source.evlist().has_ring(RingKind::Tasks) {
            found |= source.drain(RingKind::Tasks, |records| self.store(records))?;
        }
        found |= self.write_unwound(source, horizon, pace)?;
        if let Some(history) = &mut self.history {
            history.trim(self.history_limit);
        }
        self.file.observe()?;
        // A live reader gets empty rounds too: they release the last records, and tell it the time.
        if (found || self.live_reader.is_some())
            && self.has_rounds
            && self.stacks.as_mut().is_none_or(Stacks::close_round)
        {
            self.file.write(&FINISHED_ROUND)?;
        }
        if source.now() - self.last_checkpoint >= CHECKPOINT_SPACING && self.file.needs_commit() {
            self.file.start_commit()?;
            self.last_checkpoint = source.now();
        }
        Ok(found)
    }

    /// Writes rounds until it is known whether the processes that seem to have exited have.
    fn write_last_rounds(&mut self, source: &mut impl Source) -> io::Result<()> {
        self.write_round(source, Pace::Whole)?;
        if source.needs_another_round() {
            self.write_round(source, Pace::Whole)?;
        }
        Ok(())
    }

    /// Writes all that there is, overwritten events too.
    fn write_snapshot(&mut self, source: &mut impl Source) -> io::Result<()> {
        let enough_from_now = self.history.as_mut().map_or(0, TaskHistory::newest_finished);
        let mut snapshot = source.snapshot()?;
        if let Some(stacks) = &mut self.stacks {
            snapshot.records = stacks.sift(&snapshot.records).to_vec();
        }
        self.write_last_rounds(source)?;
        if let Some(stacks) = &mut self.stacks {
            stacks.recent.take_into(&mut snapshot);
            stacks.sites.write_leaks(&mut snapshot, source)?;
        }
        self.write_tasks()?;
        if let Some(history) = &mut self.history {
            history.forget_before(enough_from_now);
        }
        if let Some(tail) = &mut self.tail {
            self.file.write_events(&mem::take(tail))?;
        }
        self.file.write_events(&snapshot.records)?;
        if !self.has_rounds {
            // The second releases what the first has closed.
            self.file.write(&[FINISHED_ROUND; 2].concat())?;
        }
        if snapshot.has_gap {
            self.accounting.note_overwritten(source.evlist());
        }
        Ok(())
    }

    /// Takes a snapshot. If files are switched, the present one is then finished in the background.
    fn dump(&mut self, source: &mut impl Source) -> Result<()> {
        self.write_snapshot(source)?;
        if !self.options.switches {
            return Ok(self.file.commit()?);
        }
        self.file.write(self.accounting.close_file(source, false)?.as_bytes())?;
        say(format_args!(
            "[ perf record: dump data: Woken up {} times ]",
            mem::take(&mut self.wakeups)
        ));
        self.file.commit()?;
        let next = self.rotation.start(self.file.destination.another()?)?;
        let previous = mem::replace(&mut self.file, next);
        if let Some(history) = &mut self.history {
            history.start_file();
        }
        self.write_opening()?;
        self.rotation.retire(previous)?;
        self.rotation.publish(&mut self.file)
    }
}

impl<S: Source> Sink<S> for RecordingSink {
    fn begin(&mut self, source: &mut S) -> Result<()> {
        let synthesized = source.synthesize()?;
        self.stacks.iter_mut().for_each(|stacks| _ = stacks.sift(&synthesized.records));
        if source.evlist().keeps_tasks {
            self.history = Some(TaskHistory::new(synthesized));
        } else {
            self.opening.extend(synthesized.records);
        }
        self.write_opening()?;
        // An interpreter that is already running then has its frames from the first sample on.
        Ok(self.write_unwound(source, 0, Pace::Whole).map(drop)?)
    }

    /// Only now does the file get its name, so that a failed start changes nothing.
    fn started(&mut self, has_command: bool) -> Result<()> {
        self.rotation.publish(&mut self.file)?;
        if !has_command {
            let activity = if self.live_reader.is_some() { "Tracing" } else { "Recording" };
            say(format_args!("{activity}. Press Ctrl-C to stop."));
        }
        Ok(())
    }

    fn longest_wait(&self, source: &S) -> Option<Duration> {
        if self.live_reader.is_some() {
            return Some(LIVE_ROUND);
        }
        if self.file.is_naming()
            || self.stacks.as_ref().is_some_and(|it| it.has_flow || it.is_busy())
        {
            return Some(BUSY_ROUND);
        }
        (source.evlist().has_ring(RingKind::Ordinary) || self.file.needs_commit())
            .then_some(LONGEST_WAIT)
    }

    fn drain_triggers(&mut self, source: &mut S) -> Result<bool> {
        Ok(source.drain_triggers(|records| self.store(records))?)
    }

    fn drain(&mut self, source: &mut S) -> Result<ControlFlow<()>> {
        self.wakeups += u64::from(self.write_round(source, Pace::Quick)?);
        let total = self.rotation.retired_size() + self.file.size();
        if self.options.stop_size.is_some_and(|most| total >= most) {
            let kib = total >> 10;
            reply(format_args!(
                "[ perf record: perf size limit reached ({kib} KB), stopping session ]"
            ));
            return Ok(ControlFlow::Break(()));
        }
        if self.options.switch_size.is_some_and(|most| self.file.has_outgrown(most)) {
            self.dump(source)?;
        }
        let has_enough = self.live_reader.as_ref().is_some_and(|it| it.load(Ordering::Relaxed));
        Ok(if has_enough { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
    }

    fn drain_tasks(&mut self, source: &mut S) -> Result<()> {
        Ok(self.write_last_rounds(source)?)
    }

    fn flush(&mut self, source: &mut S, _elapsed: Duration) -> Result<ControlFlow<()>> {
        self.dump(source).map(ControlFlow::Continue)
    }

    fn handle_switch_signal(&mut self, source: &mut S) -> Result<()> {
        if self.options.switches {
            self.dump(source)?;
        } else if source.evlist().has_ring(RingKind::Overwritten) {
            warn("SIGUSR2 takes a snapshot only with --switch-output");
        }
        Ok(())
    }
}
