//! Hands a window's runs of jobs to all cores, and merges their chunks in order.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Condvar, Mutex};
use std::{io, thread};

use probeline_perf_data::attr::Flags;
use probeline_perf_data::{Corruption, Entry, Metadata, Origin, Sample, SideBand, kind};
use rustc_hash::FxHashMap;

use super::chain::Unwinding;
use super::selection::ResolvedFilter;
use super::window::{CounterDelta, Job, Window};
use super::{Consumer, Error, Merge, ResolvedSample, SideBandRecord, Walk, expression, sample};
use crate::state::State;
use crate::{EventList, Host, Resolver, lock};

/// How many finished chunks each core may leave waiting for an earlier one.
const WAITING_PER_CORE: usize = 8;

/// The state that belongs to one core.
#[derive(Default)]
#[repr(align(128))]
pub(super) struct CoreState<W> {
    pub worker: W,
    pub unwinding: Unwinding,
    /// The first corrupt record that this core met, with its offset.
    corruption: Option<(u64, Corruption)>,
}

/// What all cores read during one window.
pub(super) struct Context<'a> {
    pub metadata: &'a Metadata,
    pub events: &'a EventList,
    pub window: &'a Window,
    pub cgroups: &'a FxHashMap<u64, String>,
    pub with_lines: bool,
    pub filter: &'a ResolvedFilter,
    state: &'a State,
    host: &'a dyn Host,
}

impl<C: Consumer> Walk<'_, C> {
    /// Processes the queued jobs on all cores, and merges their results.
    pub(super) fn run(
        &mut self,
        metadata: &Metadata,
        jobs: &mut Vec<Job<'_>>,
        merge: &mut Merge<'_, C::Chunk>,
    ) -> Result<(), Error> {
        if jobs.is_empty() {
            return Ok(());
        }
        if self.host.is_live() {
            let spaces = self.window.threads.iter().filter_map(|it| it.view.space.as_deref());
            self.state.refresh(spaces, metadata);
        }
        let Self { consumer, events, window, filter, state, cores, cgroups, .. } = self;
        let (host, with_lines) = (self.host, consumer.wants_lines());
        let context =
            Context { metadata, events, window, cgroups, with_lines, filter, state, host };
        let reorder =
            ReorderBuffer::new(merge, &mut self.spare_chunks, WAITING_PER_CORE * cores.len());
        let (next_run, ends) = (AtomicUsize::new(0), &window.run_ends);
        let work = |core: usize| {
            let (mut core, _guard) = (lock(&cores[core % cores.len()]), StopOnPanic(&reorder));
            while let Some(mut chunk) = reorder.take_chunk() {
                let run = next_run.fetch_add(1, Ordering::Relaxed);
                if run > ends.len() {
                    return lock(&reorder.queue).spare.push(chunk);
                }
                let start = run.checked_sub(1).map_or(0, |before| ends[before]);
                for job in &jobs[start..ends.get(run).copied().unwrap_or(jobs.len())] {
                    if let Err(corruption) = context.process(consumer, job, &mut core, &mut chunk) {
                        core.corruption.get_or_insert((job.entry.offset, corruption));
                    }
                }
                reorder.submit(run, chunk);
            }
        };
        if ends.len() < 2 || consumer.needs_one_core() {
            work(0);
        } else {
            rayon::broadcast(|thread| work(thread.index()));
        }
        let outcome = reorder.finish();
        let corruption = cores.iter().filter_map(|core| lock(core).corruption.take());
        if let Some((offset, corruption)) = corruption.min_by_key(|&(offset, _)| offset) {
            self.corruption.get_or_insert(corruption.at(offset));
        }
        jobs.clear();
        self.window.clear();
        Ok(outcome?)
    }
}

impl Context<'_> {
    #[inline]
    fn process<C: Consumer>(
        &self,
        consumer: &C,
        job: &Job<'_>,
        core: &mut CoreState<C::Worker>,
        chunk: &mut C::Chunk,
    ) -> Result<(), Corruption> {
        let Job { entry: Entry { record, event, offset, deferred_frames }, sequence, .. } = *job;
        let (thread, attr) = (&self.window.threads[job.thread], &self.metadata.events[event].attr);
        let thread_name = thread.view.name.as_deref();
        let resolver = |origin: &Origin| {
            Resolver::new(self.state, &thread.view, origin, self.metadata, self.host)
        };
        if record.kind != kind::SAMPLE {
            let decoded = SideBand::parse(record)?;
            let mut origin = Origin::from_trailer(record, attr)?;
            let [pid, tid] = sample::subject(&decoded, origin);
            if !attr.flags.contains(Flags::SAMPLE_ID_ALL) {
                (origin.pid, origin.tid) = (pid, tid);
            }
            if self.filter.options.keeps_cpu(origin.cpu) {
                let (thread_name, resolver) = (&sample::shown(thread_name, tid), resolver(&origin));
                let side_band = SideBandRecord {
                    event,
                    record,
                    offset,
                    sequence,
                    decoded,
                    origin,
                    thread_name,
                    resolver,
                };
                consumer.side_band(chunk, &side_band);
            }
            return Ok(());
        }
        let sample = Sample::parse(record, attr)?;
        if self.filter.keeps_time_and_cpu(&sample.origin) {
            let own = CounterDelta { event, period: sample.period };
            let CounterDelta { event, period } = job.delta.unwrap_or(own);
            let rules = &self.filter.rules[event];
            if !rules.is_empty() {
                let cgroup = self.cgroups.get(&sample.cgroup).map(String::as_str);
                if !expression::keeps(rules, &Sample { period, ..sample }, thread_name, cgroup) {
                    return Ok(());
                }
            }
            let resolver = resolver(&sample.origin);
            let resolved = ResolvedSample {
                event,
                period,
                decoded: &sample,
                record,
                offset,
                sequence,
                thread_name,
                resolver,
                deferred_frames,
                context: self,
                // The two cannot overlap: no recording has 2^34 changes of mappings, and no jitdump
                // file has 2^25 functions.
                space_version: thread.space_version + (resolver.generation << 34),
                unwinding: &core.unwinding,
            };
            if !self.filter.options.keeps_idle_waits {
                if resolved.is_idle_wait() {
                    core.unwinding.counts.borrow_mut().idle_waits += 1;
                    return Ok(());
                } else if resolved.ends_idle_wait() {
                    return Ok(());
                }
            }
            if self.filter.keeps_thread(&sample.origin, thread_name) {
                consumer.sample(&mut core.worker, chunk, &resolved)
            } else {
                consumer.sample_of_other_thread(&mut core.worker, &resolved)
            }
        }
        Ok(())
    }
}

/// Puts chunks back in order. The core that submits the next chunk also merges those that were
/// waiting for it.
struct ReorderBuffer<'a, 'm, P> {
    queue: Mutex<Queue<'a, P>>,
    merge: Mutex<&'a mut Merge<'m, P>>,
    moved: Condvar,
    max_waiting: usize,
}

struct Queue<'a, P> {
    next: usize,
    waiting: BTreeMap<usize, P>,
    spare: &'a mut Vec<P>,
    failure: Option<io::Error>,
}

impl<'a, 'm, P: Default> ReorderBuffer<'a, 'm, P> {
    fn new(merge: &'a mut Merge<'m, P>, spare: &'a mut Vec<P>, max_waiting: usize) -> Self {
        let queue = Queue { next: 0, waiting: BTreeMap::new(), spare, failure: None };
        Self { queue: queue.into(), merge: merge.into(), moved: Condvar::new(), max_waiting }
    }

    /// Waits until there is room, and returns an empty chunk. Returns `None` after a failure.
    fn take_chunk(&self) -> Option<P> {
        let is_full = |queue: &mut Queue<'a, P>| {
            queue.waiting.len() >= self.max_waiting && queue.failure.is_none()
        };
        let mut queue = self.moved.wait_while(lock(&self.queue), is_full).ok()?;
        queue.failure.is_none().then(|| queue.spare.pop().unwrap_or_default())
    }

    fn submit(&self, run: usize, chunk: P) {
        let mut queue = lock(&self.queue);
        queue.waiting.insert(run, chunk);
        while let (next, None) = (queue.next, &queue.failure)
            && let Some(mut chunk) = queue.waiting.remove(&next)
        {
            drop(queue);
            let merged = lock(&self.merge)(&mut chunk);
            queue = lock(&self.queue);
            queue.next += 1;
            match merged {
                Ok(()) => queue.spare.push(chunk),
                Err(error) => queue.failure = Some(error),
            }
            if queue.waiting.len() + 1 >= self.max_waiting || queue.failure.is_some() {
                self.moved.notify_all();
            }
        }
    }

    fn finish(self) -> io::Result<()> {
        lock(&self.queue).failure.take().map_or(Ok(()), Err)
    }
}

/// Releases the cores that would wait for a chunk that a panic has lost.
struct StopOnPanic<'l, 'a, 'm, P>(&'l ReorderBuffer<'a, 'm, P>);

impl<P> Drop for StopOnPanic<'_, '_, '_, P> {
    fn drop(&mut self) {
        if thread::panicking() {
            lock(&self.0.queue).failure = Some(io::ErrorKind::Other.into());
            self.0.moved.notify_all();
        }
    }
}
