//! What the commands share that record and read at once.

use std::collections::BTreeSet;
use std::fs::File;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, Receiver};
use std::{io, panic, thread};

use anyhow::Result;
use probeline_analysis::Warning;
use probeline_analysis::profile::{self, Profile, Profiler};
use probeline_analysis::walk::{SampleFilter, Walk};
use probeline_engine::{
    Config, IntervalEnd, IntervalOptions, LiveSink, OutputOptions, Plan, RecordingSink, Run,
    Session,
};
use probeline_host::capabilities::Capabilities;
use probeline_host::cpus;
use probeline_host::destination::Destination;
use probeline_perf_data::Reader;

use super::{Ending, record};
use crate::input::{Reading, Recording, SymbolArgs};
use crate::messages::warn;
use crate::signals::Signals;

/// Hits come in bursts, so rings are larger than `record`'s: each up to one size, all up to another.
const LARGEST_RING: u64 = 8 << 20;
const ALL_RINGS: u64 = 128 << 20;
const PIPE_SIZE: usize = 1 << 20;

/// The pages of a ring for frequent events. `None` for a user who may not lock so much.
pub fn ring_pages() -> Result<Option<u64>> {
    let share = ALL_RINGS / cpus::online()?.len().max(1) as u64;
    let bytes = 1 << share.clamp(512 << 10, LARGEST_RING).ilog2();
    Ok(Capabilities::detect().may_lock_memory.then_some(bytes / rustix::param::page_size() as u64))
}

/// A pipe from a recorder on this thread to a reader on another.
pub struct Stream {
    pipe: File,
    has_enough: Arc<AtomicBool>,
}

impl Stream {
    /// The sink that writes to it until the reader has enough.
    pub fn sink(&self, session: &Session) -> Result<RecordingSink> {
        let destination = Destination::stream("the live recording", &self.pipe)?;
        let sink = RecordingSink::new(OutputOptions::default(), destination, session)?;
        Ok(sink.live(self.has_enough.clone()))
    }
}

/// Has `read` read what `record` records. `has_enough` ends the run, and is set when `read` returns.
pub fn record_and_read(
    (selection, symbols): (SampleFilter, &SymbolArgs),
    has_enough: Arc<AtomicBool>,
    record: impl FnOnce(&Stream) -> Result<Ending>,
    read: impl for<'a> FnOnce(&'a Reading, Reader<'a>) -> Result<()> + Send,
) -> Result<Ending> {
    let (from, to) = io::pipe()?;
    // An ordinary user may be refused, and then has only less room for bursts.
    let _ = rustix::pipe::fcntl_setpipe_size(&to, PIPE_SIZE);
    let (mut from, pipe) = (File::from(OwnedFd::from(from)), File::from(OwnedFd::from(to)));
    let recording = Recording::new("the live recording".into(), from.try_clone()?)?;
    let reading = Reading::new(recording, selection, symbols.open()?);
    let stream = Stream { pipe, has_enough: has_enough.clone() };
    thread::scope(|scope| {
        let reader = scope.spawn(move || {
            let shown = reading.recording.reader().map(|reader| read(&reading, reader));
            has_enough.store(true, Relaxed);
            io::copy(&mut from, &mut io::sink())?;
            shown
        });
        let ending = record(&stream);
        drop(stream);
        let shown = reader.join().unwrap_or_else(|cause| panic::resume_unwind(cause));
        match (ending?, shown) {
            // A run that a signal ends before it begins leaves nothing to read.
            (ending @ Ending::Signal(_), Err(_)) => Ok(ending),
            (ending, shown) => shown?.map(|()| ending),
        }
    })
}

/// The recorder's summary has these, with their causes.
pub fn is_told_by_recorder(warning: &Warning) -> bool {
    matches!(
        warning,
        Warning::LostRecords(_)
            | Warning::LostOfEvent { .. }
            | Warning::LostWhilePaused { .. }
            | Warning::Missed { .. }
            | Warning::Evicted(_)
    )
}

/// The samples of one interval.
pub struct Interval {
    pub profile: Profile,
    pub end: IntervalEnd,
}

/// A run whose samples are added up as they come. Each of its intervals has a profile of its own.
pub struct LiveProfile<'a> {
    pub options: profile::Options,
    pub symbols: &'a SymbolArgs,
    pub intervals: IntervalOptions,
    /// Ends the run when it is set.
    pub has_enough: Arc<AtomicBool>,
}

impl LiveProfile<'_> {
    /// Calls `opened` when the events are open, and `each` on another thread with every interval.
    pub fn run(
        self,
        config: &Config,
        plan: Plan,
        signals: &mut Signals,
        opened: impl FnOnce() -> Result<()>,
        each: impl FnMut(Interval) -> Result<()> + Send,
    ) -> Result<Ending> {
        let (sender, ends) = mpsc::channel();
        let record = |stream: &Stream| {
            let open = || {
                let run = Run::open(config, plan, false)?;
                opened()?;
                Ok(Some((LiveSink::new(stream.sink(&run.source)?, self.intervals, sender), run)))
            };
            record::execute(signals, open, |sink, session, stopped| {
                sink.finish(session, stopped).map(|summary| record::print_warnings(&summary))
            })
        };
        let mut divider = Divider {
            ends,
            next: None,
            warned: BTreeSet::new(),
            each,
            outcome: Ok(()),
            has_enough: self.has_enough.clone(),
        };
        record_and_read(
            (SampleFilter::default(), self.symbols),
            self.has_enough,
            record,
            move |reading, reader| {
                let mut after_step = |walk: &mut Walk<'_, _>, offset| divider.reach(walk, offset);
                let profiler = Profiler::new(self.options);
                let mut walked =
                    reading.follow(reader, profiler, &mut |()| Ok(()), &mut after_step)?;
                divider.reach(&mut walked.walk, u64::MAX);
                divider.outcome?;
                walked.finish_with(|it| {
                    !is_told_by_recorder(it) && !matches!(it, Warning::Filtered { .. })
                })
            },
        )
    }
}

/// Hands on a walk's profile whenever the walk passes the end of an interval.
struct Divider<F> {
    ends: Receiver<IntervalEnd>,
    next: Option<IntervalEnd>,
    /// The events of which some samples have been left out, which is said only once.
    warned: BTreeSet<String>,
    each: F,
    outcome: Result<()>,
    has_enough: Arc<AtomicBool>,
}

impl<F: FnMut(Interval) -> Result<()>> Divider<F> {
    fn reach(&mut self, walk: &mut Walk<'_, Profiler>, offset: u64) {
        loop {
            self.next = self.next.take().or_else(|| self.ends.try_recv().ok());
            let Some(end) = self.next.take_if(|end| end.offset <= offset) else { return };
            let profile = Profiler::take(walk);
            for warning in &profile.warnings {
                let subject = match warning {
                    Warning::EventLacksField { event, .. }
                    | Warning::SampleLacksWeight { event, .. } => event.clone(),
                    other => other.to_string(),
                };
                if self.warned.insert(subject) {
                    warn(warning);
                }
            }
            walk.forget_unused();
            if self.outcome.is_ok() {
                self.outcome = (self.each)(Interval { profile, end });
                self.has_enough.fetch_or(self.outcome.is_err(), Relaxed);
            }
        }
    }
}
