//! Hands a window's runs of jobs to all cores, and merges their chunks in order.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::{io, thread};

use probeline_perf_data::attr::Flags;
use probeline_perf_data::{Corruption, Metadata, Origin, Sample, SideBand, kind};
use rustc_hash::FxHashMap;

use super::chain::Unwinding;
use super::selection::ResolvedFilter;
use super::window::{Job, Window};
use super::{Consumer, Error, Merge, ResolvedSample, SampleFilter, SideBandRecord, Walk, sample};
use crate::state::State;
use crate::{EventList, Host, Resolver};

/// How many finished chunks each core may leave waiting for an earlier one.
const WAITING_PER_CORE: usize = 8;

/// The state that belongs to one core.
#[derive(Default)]
#[repr(align(128))]
pub(super) struct CoreState<W> {
    pub worker: W,
    stacks: Unwinding,
    /// The first damaged record, by offset.
    damage: Option<(u64, Corruption)>,
}

/// What all cores read during one window.
pub(super) struct Context<'a> {
    pub metadata: &'a Metadata,
    pub events: &'a EventList,
    pub selection: &'a SampleFilter,
    pub window: &'a Window,
    pub cgroups: &'a FxHashMap<u64, String>,
    pub with_lines: bool,
    filter: &'a ResolvedFilter,
    state: &'a State,
    host: &'a dyn Host,
}

/// A panic reaches the caller through the pool, so a poisoned lock adds nothing.
pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl<C: Consumer> Walk<'_, C> {
    /// Does the waiting jobs, and merges their results.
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
        let Self { consumer, events, selection, window, filter, state, cores, cgroups, .. } = self;
        let (host, with_lines) = (self.host, consumer.wants_lines());
        let context = Context {
            metadata,
            events,
            selection,
            window,
            cgroups,
            with_lines,
            filter,
            state,
            host,
        };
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
                    if let Err(damage) = context.take(consumer, job, &mut core, &mut chunk) {
                        core.damage.get_or_insert((job.entry.offset, damage));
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
        let damage = cores.iter().filter_map(|core| {
            let mut core = lock(core);
            self.stack_counts.take_from(&core.stacks);
            core.damage.take()
        });
        if let Some((offset, damage)) = damage.min_by_key(|&(offset, _)| offset) {
            self.damage.get_or_insert(damage.at(offset));
        }
        jobs.clear();
        self.window.clear();
        Ok(outcome?)
    }
}

impl Context<'_> {
    #[inline]
    fn take<C: Consumer>(
        &self,
        consumer: &C,
        job: &Job<'_>,
        core: &mut CoreState<C::Worker>,
        chunk: &mut C::Chunk,
    ) -> Result<(), Corruption> {
        let (record, thread) = (job.entry.record, &self.window.threads[job.thread]);
        let attr = &self.metadata.events[job.entry.event].attr;
        let (thread_name, offset) = (thread.view.name.as_deref(), job.entry.offset);
        let resolver = |origin: &Origin| {
            Resolver::new(self.state, &thread.view, origin, self.metadata, self.host)
        };
        if record.kind != kind::SAMPLE {
            let (decoded, mut origin) =
                (SideBand::parse(record)?, Origin::from_trailer(record, attr)?);
            let subject = sample::subject(&decoded, origin);
            if !attr.flags.contains(Flags::SAMPLE_ID_ALL) {
                [origin.pid, origin.tid] = subject;
            }
            if self.selection.keeps_cpu(origin.cpu) {
                let (event, thread_name) =
                    (job.entry.event, &sample::shown(thread_name, subject[1]));
                let resolver = resolver(&origin);
                consumer.side_band(
                    chunk,
                    &SideBandRecord {
                        event,
                        record,
                        offset,
                        sequence: job.sequence,
                        decoded,
                        origin,
                        thread_name,
                        resolver,
                    },
                );
            }
            return Ok(());
        }
        let sample = Sample::parse(record, attr)?;
        if self.filter.keeps_time_and_cpu(self.selection, &sample.origin) {
            let (event, period) = job.share.unwrap_or((job.entry.event, sample.period));
            let resolver = resolver(&sample.origin);
            let resolved = ResolvedSample {
                event,
                period,
                decoded: &sample,
                record,
                offset,
                sequence: job.sequence,
                thread_name,
                resolver,
                context: self,
                // No recording has 2^34 changes of mappings, or a dump 2^25 functions.
                space_version: thread.space_version + (resolver.generation << 34),
                stacks: &core.stacks,
            };
            if self.filter.keeps_thread(self.selection, &sample.origin, thread_name) {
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
    most_waiting: usize,
}

struct Queue<'a, P> {
    next: usize,
    waiting: BTreeMap<usize, P>,
    spare: &'a mut Vec<P>,
    failure: Option<io::Error>,
}

impl<'a, 'm, P: Default> ReorderBuffer<'a, 'm, P> {
    fn new(merge: &'a mut Merge<'m, P>, spare: &'a mut Vec<P>, most_waiting: usize) -> Self {
        let queue = Queue { next: 0, waiting: BTreeMap::new(), spare, failure: None };
        Self { queue: queue.into(), merge: merge.into(), moved: Condvar::new(), most_waiting }
    }

    /// Waits until there is room, and returns an empty chunk. Returns `None` after a failure.
    fn take_chunk(&self) -> Option<P> {
        let is_crowded = |queue: &mut Queue<'a, P>| {
            queue.waiting.len() >= self.most_waiting && queue.failure.is_none()
        };
        let mut queue = self.moved.wait_while(lock(&self.queue), is_crowded).ok()?;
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
            if queue.waiting.len() + 1 >= self.most_waiting || queue.failure.is_some() {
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
