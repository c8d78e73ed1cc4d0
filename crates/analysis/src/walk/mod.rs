//! Turns records into resolved samples, for every command that reads a recording.
//!
//! One thread goes through the records in time order and keeps the machine's [`State`]. It queues
//! each sample with a snapshot of its thread. All cores then hand runs of queued samples to a
//! [`Consumer`], and the results of the runs are merged in order.

mod chain;
mod counters;
mod expression;
mod frames;
mod parallel;
mod sample;
mod selection;
mod surroundings;
mod times;
mod window;

use std::collections::VecDeque;
use std::io;
use std::sync::Mutex;

use probeline_perf_data::attr::SampleType;
use probeline_perf_data::{
    Corruption, Entry, Metadata, Origin, Reader, Sample, SideBand, Task, kind,
};
use rustc_hash::FxHashMap;

pub use self::chain::DEFAULT_MAX_STACK;
use self::counters::Counters;
pub use self::frames::FrameCache;
use self::parallel::CoreState;
pub use self::sample::{ResolvedSample, SideBandRecord};
use self::selection::ResolvedFilter;
pub use self::selection::{Inline, SampleFilter, SampleFilterError};
pub use self::times::TimeRanges;
use self::window::{CounterDelta, Job, Window};
use crate::loss::Losses;
use crate::state::State;
use crate::{EventList, Host, Warning, escaped, lock};

/// How many `EXIT` records are held back. A thread is sampled for only a moment after its own, and
/// few other threads can end in that time.
const REMEMBERED_THREADS: usize = 1024;
/// The most records that are queued before the cores process them.
const MAX_JOBS: usize = 64 << 10;

/// What a command does with samples. Its methods run on all cores at once.
pub trait Consumer: Sync {
    /// What one core keeps from sample to sample, such as a [`FrameCache`] or totals.
    type Worker: Default + Send;
    /// The result of a run of consecutive samples, such as their text.
    type Chunk: Default + Send;

    /// Runs before the first sample, and again whenever a pipe describes its events further.
    /// The flags say which events are selected, in the order of [`Metadata::events`].
    fn prepare(&mut self, _: &Metadata, _: &EventList, _selected: &[bool]) -> Result<(), Error> {
        Ok(())
    }

    /// Receives one selected sample.
    fn sample(
        &self,
        worker: &mut Self::Worker,
        chunk: &mut Self::Chunk,
        sample: &ResolvedSample<'_>,
    );

    /// Receives a sample that is left out only because its thread is not selected. Percentages of
    /// all threads require these.
    fn sample_of_other_thread(&self, _worker: &mut Self::Worker, _sample: &ResolvedSample<'_>) {}

    /// Whether frames are to have their source lines, which takes time.
    fn wants_lines(&self) -> bool {
        false
    }

    /// Whether the samples that follow a thread's `EXIT` still get its name, as in `perf report`.
    fn remembers_ended_threads(&self) -> bool {
        false
    }

    /// Whether a sample that holds a group's counts becomes a sample of each event that advanced.
    fn splits_groups(&self) -> bool {
        true
    }

    /// Whether one worker must see every sample, in order.
    fn needs_one_core(&self) -> bool {
        false
    }

    /// Whether [`Self::side_band`] takes the records of this [`kind`].
    fn wants(&self, _kind: u32) -> bool {
        false
    }

    /// Receives a record that is not a sample, in time order with the samples.
    fn side_band(&self, _chunk: &mut Self::Chunk, _record: &SideBandRecord<'_>) {}

    /// Runs with the first worker whenever a round of a live stream brings no records.
    fn idle(&self, _worker: &mut Self::Worker) -> Option<Self::Chunk> {
        None
    }
}

/// Takes each [`Consumer::Chunk`] in time order. It must leave the chunk empty, to be used again.
pub type Merge<'a, Chunk> = dyn FnMut(&mut Chunk) -> io::Result<()> + Send + 'a;

/// Why a walk gave no complete answer.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// Part of the recording is unreadable. The rest was walked.
    #[error(transparent)]
    Recording(#[from] probeline_perf_data::Error),
    /// The selection does not suit the recording.
    #[error(transparent)]
    Selection(#[from] SampleFilterError),
    /// The consumer's options do not suit the recording.
    #[error(transparent)]
    Unsuitable(#[from] Box<dyn std::error::Error + Send + Sync>),
    /// A chunk could not be merged.
    #[error("cannot write the output")]
    Output(#[from] io::Error),
}

impl Error {
    /// The error of a consumer whose options do not suit the recording.
    pub fn unsuitable(reason: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Self {
        Self::Unsuitable(reason.into())
    }
}

/// A pass over the records of one recording, stored or live.
pub struct Walk<'a, C: Consumer> {
    consumer: C,
    host: &'a dyn Host,
    /// The [`Metadata::revision`] that `events` and `filter` were made for.
    revision: Option<u64>,
    events: EventList,
    filter: ResolvedFilter,
    state: State,
    /// The `EXIT` records that are not yet applied, oldest first.
    ended: VecDeque<Task>,
    counters: Counters,
    losses: Losses,
    /// The escaped path of each cgroup, by its id.
    cgroups: FxHashMap<u64, String>,
    window: Window,
    cores: Vec<Mutex<CoreState<C::Worker>>>,
    spare_chunks: Vec<C::Chunk>,
    corruption: Option<probeline_perf_data::Error>,
}

impl<'a, C: Consumer> Walk<'a, C> {
    /// Prepares to hand the selected samples to `consumer`, taking symbols from `host`.
    pub fn new(consumer: C, selection: SampleFilter, host: &'a dyn Host) -> Self {
        Self {
            consumer,
            host,
            revision: None,
            events: EventList::default(),
            filter: ResolvedFilter::new(selection),
            state: State::default(),
            ended: VecDeque::new(),
            counters: Counters::default(),
            losses: Losses::default(),
            cgroups: FxHashMap::default(),
            window: Window::default(),
            cores: (0..rayon::current_num_threads()).map(|_| Mutex::default()).collect(),
            spare_chunks: Vec::new(),
            corruption: None,
        }
    }

    /// Walks all that `reader` has left.
    ///
    /// An [`Error::Recording`] comes last, after everything that could be read in spite of it.
    pub fn read(
        &mut self,
        reader: &mut Reader<'_>,
        merge: &mut Merge<'_, C::Chunk>,
    ) -> Result<(), Error> {
        self.follow(reader, merge, &mut |_, _| {})
    }

    /// The same, for a caller that uses the walk between its steps, as that of a live stream may.
    pub fn follow(
        &mut self,
        reader: &mut Reader<'_>,
        merge: &mut Merge<'_, C::Chunk>,
        after_step: &mut dyn FnMut(&mut Self, u64),
    ) -> Result<(), Error> {
        self.prepare(reader.metadata())?;
        let fault = loop {
            while reader.is_idle() {
                let chunk = self.consumer.idle(&mut lock(&self.cores[0]).worker);
                if let Some(mut chunk) = chunk {
                    merge(&mut chunk)?;
                }
                self.prepare(reader.metadata())?;
                after_step(self, reader.offset());
            }
            match reader.next_batch() {
                Ok(Some(batch)) => self.feed(batch.metadata, batch.entries(), merge)?,
                end => break end.err(),
            }
            after_step(self, reader.offset());
        };
        self.prepare(reader.metadata())?;
        fault.or(self.corruption.take()).map_or(Ok(()), |error| Err(error.into()))
    }

    /// Frees the files that no living process maps, so that a walk that goes on for days stays small.
    pub fn forget_unused(&mut self) {
        self.window.forget_versions();
        self.state.forget_unused();
    }

    /// Walks more records, in time order. All of them are merged when it returns.
    /// A corrupt record is skipped. [`Self::read`] reports the first one when it ends.
    pub fn feed<'r>(
        &mut self,
        metadata: &Metadata,
        entries: impl IntoIterator<Item = Entry<'r>>,
        merge: &mut Merge<'_, C::Chunk>,
    ) -> Result<(), Error> {
        self.prepare(metadata)?;
        let mut jobs = Vec::new();
        for entry in entries {
            let outcome = if entry.record.kind == kind::SAMPLE {
                if self.state.kernel.next_module_change(u64::MAX, metadata).is_some() {
                    self.change_modules(time_of(entry, metadata), metadata, &mut jobs, merge)?;
                }
                self.queue_sample(entry, metadata, &mut jobs)
            } else {
                let record = SideBand::parse(entry.record);
                if record.as_ref().is_ok_and(|it| self.window.must_end_before(it, &self.state)) {
                    self.run(metadata, &mut jobs, merge)?;
                }
                record.and_then(|record| self.take_side_band(entry, &record, metadata, &mut jobs))
            };
            if let Err(corruption) = outcome {
                self.corruption.get_or_insert(corruption.at(entry.offset));
            }
            if jobs.len() >= MAX_JOBS {
                self.run(metadata, &mut jobs, merge)?;
            }
        }
        self.run(metadata, &mut jobs, merge)
    }

    /// Checks the selection and the consumer against the recording's events. Walking does so too.
    pub fn prepare(&mut self, metadata: &Metadata) -> Result<(), Error> {
        if self.revision != Some(metadata.revision) {
            self.events = EventList::new(metadata);
            self.losses.describe(metadata);
            self.filter.resolve(metadata, &self.events)?;
            self.consumer.prepare(metadata, &self.events, &self.filter.events)?;
            self.revision = Some(metadata.revision);
        }
        Ok(())
    }

    /// The recording's events, as far as they have been described.
    pub fn events(&self) -> &EventList {
        &self.events
    }

    /// The consumer that the walk was made with.
    pub fn consumer(&self) -> &C {
        &self.consumer
    }

    /// Calls `each` with what each core has kept so far.
    pub(crate) fn for_each_worker(&self, mut each: impl FnMut(&C::Worker)) {
        for core in &self.cores {
            each(&lock(core).worker);
        }
    }

    /// Takes what each core has kept.
    pub fn take_workers(&mut self) -> Vec<C::Worker> {
        self.cores.iter().map(|core| std::mem::take(&mut lock(core).worker)).collect()
    }

    /// How many samples the recording says were lost. Where it does not say whose records a ring
    /// dropped, all count as samples.
    pub fn lost_samples(&self) -> u64 {
        self.losses.total()
    }

    /// What the records so far say is missing.
    pub fn losses(&self) -> &Losses {
        &self.losses
    }

    /// What was lost, or could not be named, in the records so far.
    pub fn warnings(&self) -> Vec<Warning> {
        (self.events.warning.clone().into_iter())
            .chain(self.events.bad_payloads.iter().cloned().map(Warning::BadPayloadTypes))
            .chain(self.state.warnings())
            .chain(chain::warnings(
                self.cores.iter().map(|core| *lock(core).unwinding.counts.get_mut()),
            ))
            .chain(self.losses.warnings(&self.events.names))
            .collect()
    }

    /// Makes the changes to the kernel's modules that had happened by this time.
    fn change_modules(
        &mut self,
        time: u64,
        metadata: &Metadata,
        jobs: &mut Vec<Job<'_>>,
        merge: &mut Merge<'_, C::Chunk>,
    ) -> Result<(), Error> {
        while let Some(change) = self.state.kernel.next_module_change(time, metadata) {
            self.run(metadata, jobs, merge)?;
            self.window.kernel_version += 1;
            self.state.kernel.change_module(change);
        }
        Ok(())
    }

    #[inline]
    fn queue_sample<'r>(
        &mut self,
        entry: Entry<'r>,
        metadata: &Metadata,
        jobs: &mut Vec<Job<'r>>,
    ) -> Result<(), Corruption> {
        let attr = &metadata.events[entry.event].attr;
        let task = Sample::task_of(entry.record, attr)?;
        let mut queue = |event: usize, delta| {
            if self.filter.events[event] {
                self.window.queue(jobs, entry, delta, task, &self.state);
            }
        };
        if !attr.sample_type.contains(SampleType::READ) || !self.consumer.splits_groups() {
            queue(entry.event, None);
            return Ok(());
        }
        let sample = Sample::parse(entry.record, attr)?;
        self.counters.split(&metadata.events, entry.event, &sample, |event, period| {
            queue(event, Some(CounterDelta { event, period }));
        })
    }

    fn take_side_band<'r>(
        &mut self,
        entry: Entry<'r>,
        record: &SideBand<'_>,
        metadata: &Metadata,
        jobs: &mut Vec<Job<'r>>,
    ) -> Result<(), Corruption> {
        // A record is shown with the thread's name after it, so it is applied first. An `EXIT` is
        // applied last, because it removes the name.
        let ends_thread = matches!(record, SideBand::Exit(_));
        if !ends_thread {
            self.apply(entry, record, metadata);
        }
        let mut outcome = Ok(());
        if self.consumer.wants(entry.record.kind) {
            let origin = Origin::from_trailer(entry.record, &metadata.events[entry.event].attr);
            outcome = origin.map(|origin| {
                self.window.queue(jobs, entry, None, sample::subject(record, origin), &self.state);
            });
        }
        if ends_thread {
            self.apply(entry, record, metadata);
        }
        outcome
    }

    fn apply(&mut self, entry: Entry<'_>, record: &SideBand<'_>, metadata: &Metadata) {
        let time = time_of(entry, metadata);
        match *record {
            SideBand::Lost { count, .. } => self.losses.add_ring_loss(count),
            SideBand::LostSamples { count, filtered } => {
                self.losses.add_missing_samples(entry.event, count, filtered);
            }
            SideBand::Cgroup { id, path } => drop(self.cgroups.insert(id, escaped(path))),
            _ if entry.record.kind == kind::THROTTLE => self.losses.add_throttle(entry.event),
            SideBand::Exit(task) if self.consumer.remembers_ended_threads() => {
                self.ended.push_back(task);
                if self.ended.len() > REMEMBERED_THREADS
                    && let Some(oldest) = self.ended.pop_front()
                {
                    self.change_state(&SideBand::Exit(oldest), time, metadata);
                }
            }
            SideBand::Fork(Task { tid, .. }) | SideBand::Comm { tid, exec: true, .. } => {
                self.ended.retain(|task| task.tid != tid);
                self.change_state(record, time, metadata);
            }
            _ => self.change_state(record, time, metadata),
        }
    }

    fn change_state(&mut self, record: &SideBand<'_>, time: u64, metadata: &Metadata) {
        if let SideBand::Mmap(mmap) = record
            && self.host.is_live()
        {
            // We map each file that we load, and to follow that mapping would keep it for ever.
            let mut fields = metadata.events.iter().map(|event| event.attr.sample_type);
            if !mmap.executable && !fields.any(|it| it.contains(SampleType::ADDR)) {
                return;
            }
            self.state.check_again(mmap);
        }
        self.window.invalidate(record);
        self.state.apply(record, time, metadata);
    }
}

/// A record's time, or 0 if it has none.
fn time_of(entry: Entry<'_>, metadata: &Metadata) -> u64 {
    let event = metadata.events.get(entry.event);
    event.and_then(|event| entry.record.time(&event.attr)).unwrap_or(0)
}
