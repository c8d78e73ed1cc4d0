//! Adds up samples on all cores, and merges the cores' totals into a snapshot.

use std::hash::Hash;
use std::ops::RangeInclusive;
use std::sync::{Arc, Mutex};

use probeline_perf_data::{Branch, Metadata, kind};
use rayon::slice::ParallelSliceMut;
use rustc_hash::FxHashMap;

use super::key_reader::branch_end;
use super::key_value::KeyValue;
use super::keys::{Key, SampleKey};
use super::mappings::MappingLog;
use super::plan::{Options, Plan};
use super::snapshot::{EventTotals, Profile, TimedSample};
use super::spots::{SpotTotals, Spots};
use super::stack::{FrameDetail, Stack, StackFrame, Total};
use crate::distribution::{Distribution, Summary, slot_of};
use crate::walk::{Consumer, Error, FrameCache, ResolvedSample, SideBandRecord, Walk};
use crate::{EventList, Frame, IndexMap, IndexSet, Warning, lock};

/// The consumer that adds up the samples of a walk.
pub struct Profiler {
    options: Options,
    plan: Plan,
    // The cores share these tables, so that an index means the same to all of them.
    frames: Mutex<IndexSet<StackFrame>>,
    values: Mutex<IndexSet<Arc<[KeyValue]>>>,
    mappings: Mutex<MappingLog>,
}

/// What one core has added up, and its caches.
#[derive(Default)]
pub struct Worker {
    stacks: IndexMap<Stack, StackTotal>,
    measured: FxHashMap<Stack, Vec<Distribution>>,
    /// By event.
    totals: Vec<EventTotals>,
    timeline: Vec<TimedSample>,
    spots: SpotTotals,
    times: Option<RangeInclusive<u64>>,
    /// By tid, the time of the thread's latest sample and its name at that time.
    thread_names: FxHashMap<i32, (u64, String)>,
    frames: FrameCache<u32>,
    /// By the bytes that decide them, the index of a sample's values and of its branch's target.
    values: FxHashMap<Box<[u8]>, (u32, Option<u32>)>,
    identity: Vec<u8>,
    words: Vec<u32>,
}

#[derive(Clone, Copy)]
struct StackTotal {
    total: Total,
    squares: f64,
    /// The sequence number of the stack's first sample.
    first: u64,
}

impl Consumer for Profiler {
    type Worker = Worker;
    type Chunk = ();

    fn prepare(
        &mut self,
        metadata: &Metadata,
        events: &EventList,
        selected: &[bool],
    ) -> Result<(), Error> {
        self.plan =
            Plan::new(&self.options, metadata, events, selected).map_err(Error::unsuitable)?;
        Ok(())
    }

    fn remembers_ended_threads(&self) -> bool {
        true
    }

    fn wants_lines(&self) -> bool {
        self.plan.detail >= FrameDetail::Line
    }

    fn wants(&self, record: u32) -> bool {
        self.plan.detail == FrameDetail::Mapping
            && matches!(record, kind::MMAP | kind::MMAP2 | kind::COMM | kind::FORK)
    }

    fn side_band(&self, (): &mut (), record: &SideBandRecord<'_>) {
        lock(&self.mappings).add(record.sequence, &record.decoded);
    }

    #[inline]
    fn sample(&self, worker: &mut Worker, (): &mut (), sample: &ResolvedSample<'_>) {
        let Some(total) = self.weigh(sample) else {
            worker.totals_of(sample.event).unweighed += 1;
            return;
        };
        let totals = worker.totals_of(sample.event);
        totals.counted += total;
        totals.has_chains |= sample.has_chain();
        widen(&mut worker.times, sample.origin.time);
        if self.plan.needs_thread_names {
            worker.note_thread_name(sample);
        }
        if self.plan.counts_branches {
            for branch in sample.branches {
                self.count(worker, sample, Some(&branch.into()), Total { samples: 1, weight: 1 });
            }
        } else {
            self.count(worker, sample, None, total);
        }
    }

    fn sample_of_other_thread(&self, worker: &mut Worker, sample: &ResolvedSample<'_>) {
        worker.totals_of(sample.event).other_threads += self.weigh(sample).unwrap_or_default();
    }
}

impl Profiler {
    /// The options are checked when the recording's events become known.
    pub fn new(options: Options) -> Self {
        let (plan, values, mappings) = Default::default();
        let frames = Mutex::new(IndexSet::from_iter([StackFrame::unknown()]));
        Self { options, plan, frames, values, mappings }
    }

    #[inline]
    fn weigh(&self, sample: &ResolvedSample<'_>) -> Option<Total> {
        let weight = self.plan.events[sample.event].weight.as_ref()?;
        if self.plan.counts_branches {
            let branches = sample.branches.len() as u64;
            return Some(Total { samples: branches, weight: branches.into() });
        }
        Some(Total { samples: 1, weight: weight.of(sample)?.into() })
    }

    #[inline]
    fn count(
        &self,
        worker: &mut Worker,
        sample: &ResolvedSample<'_>,
        branch: Option<&Branch>,
        total: Total,
    ) {
        let (values, branch_target) = self.find_values(worker, sample, branch);
        if self.options.spots != Spots::None && branch.is_none() {
            worker.spots.add(self.options.spots, sample, values, total);
        }
        let Worker { stacks, measured, frames, words, timeline, .. } = worker;
        let intern_frame = |frame: &Frame<'_>| {
            intern(&self.frames, StackFrame::new(frame, self.plan.detail, sample.resolver))
        };
        words.resize(Stack::FRAMES, 0);
        words[Stack::EVENT] = sample.event as u32;
        words[Stack::VALUES] = values;
        words[Stack::HAS_CHAIN] = sample.has_chain().into();
        words[Stack::SAMPLED_FRAME] = match branch_target {
            Some(frame) => frame,
            None if self.options.ignores_addresses => Stack::UNKNOWN_FRAME,
            None => sample.frames_at(sample.sampled_address(), frames, intern_frame)[0],
        };
        if self.options.chains && branch.is_none() {
            sample.frames(frames, intern_frame, |&frame| words.push(frame));
        }
        let index = stacks.get_index_of(&words[..]).unwrap_or_else(|| {
            let empty =
                StackTotal { total: Total::default(), squares: 0.0, first: sample.sequence };
            stacks.insert_full(Stack::new(words), empty).0
        });
        let Some((stack, entry)) = stacks.get_index_mut(index) else { return };
        entry.total += total;
        entry.squares += (total.weight as u64 as f64).powi(2);
        if !self.options.measured.is_empty() {
            self.measure(measured.entry(stack.clone()).or_default(), sample);
        }
        if self.options.timeline {
            timeline.push(TimedSample {
                stack: stack.clone(),
                time: sample.origin.time,
                weight: total.weight as u64,
                raw: if sample.raw.is_empty() { None } else { Some(sample.raw.into()) },
                sequence: sample.sequence,
            });
        }
    }

    fn measure(&self, kept: &mut Vec<Distribution>, sample: &ResolvedSample<'_>) {
        let (fields, sources) = (&self.options.measured, &self.plan.readers[sample.event].measured);
        kept.resize(fields.len(), Distribution::default());
        for ((values, field), source) in kept.iter_mut().zip(fields).zip(sources) {
            if let Some(value) = source.read(sample) {
                values.add(if field.has_slots { slot_of(value) } else { 0 }, Summary::of(value));
            }
        }
    }

    /// Returns the index of the sample's values, and that of the frame that its branch leads to.
    #[inline]
    fn find_values(
        &self,
        worker: &mut Worker,
        sample: &ResolvedSample<'_>,
        branch: Option<&Branch>,
    ) -> (u32, Option<u32>) {
        let reader = &self.plan.readers[sample.event];
        worker.identity.clear();
        reader.identify(&mut worker.identity, sample, branch);
        if let Some(&known) = worker.values.get(&worker.identity[..]) {
            return known;
        }
        let values = intern(&self.values, reader.values(sample, branch).into());
        let target =
            branch.map(|it| intern(&self.frames, branch_end(sample, it.to, self.plan.detail)));
        worker.values.insert(worker.identity[..].into(), (values, target));
        (values, target)
    }

    /// The profile of what `walk` has passed since the last call. The walk forgets it.
    pub fn take(walk: &mut Walk<'_, Self>) -> Profile {
        let profile = Self::snapshot(walk);
        walk.take_workers();
        let Self { frames, values, .. } = walk.consumer();
        lock(frames).truncate(Stack::UNKNOWN_FRAME as usize + 1);
        lock(values).clear();
        profile
    }

    /// The profile of all that `walk` has passed so far. The walk can go on afterwards.
    pub fn snapshot(walk: &Walk<'_, Self>) -> Profile {
        let Self { plan, frames, values, mappings, .. } = walk.consumer();
        let mut all = Worker::default();
        walk.for_each_worker(|worker| all.merge(worker));
        let mut spots = Vec::new();
        walk.for_each_worker(|worker| spots.extend(worker.spots.spots()));
        all.totals.resize(plan.events.len(), EventTotals::default());
        all.timeline.par_sort_unstable_by_key(|sample| sample.sequence);
        let mut stacks = Vec::from_iter(std::mem::take(&mut all.stacks));
        stacks.par_sort_unstable_by_key(|(_, entry)| entry.first);
        let mut values = Vec::from_iter(lock(values).iter().cloned());
        if let Some(key) = plan.keys.iter().position(|key| *key == Key::Sample(SampleKey::Thread)) {
            for value in values.iter_mut().filter_map(|list| Arc::make_mut(list).get_mut(key)) {
                if let Some((_, name)) = all.thread_names.get(&(value.number as i32)) {
                    value.text = format!("{:7}:{name}", value.number);
                }
            }
        }
        Profile {
            keys: plan.keys.clone(),
            events: plan.events.clone(),
            counts_branches: plan.counts_branches,
            squares: stacks.iter().map(|(_, entry)| entry.squares).collect(),
            stacks: stacks.into_iter().map(|(stack, entry)| (stack, entry.total)).collect(),
            measured: all.measured,
            frames: lock(frames).iter().cloned().collect(),
            values,
            spots,
            mappings: lock(mappings).replay(),
            warnings: warnings(plan, &all.totals),
            totals: all.totals,
            timeline: all.timeline,
            times: all.times,
        }
    }
}

impl Worker {
    #[inline]
    fn totals_of(&mut self, event: usize) -> &mut EventTotals {
        if event >= self.totals.len() {
            self.totals.resize(event + 1, EventTotals::default());
        }
        &mut self.totals[event]
    }

    #[inline]
    fn note_thread_name(&mut self, sample: &ResolvedSample<'_>) {
        let (time, name) = self.thread_names.entry(sample.origin.tid).or_default();
        if sample.origin.time >= *time {
            *time = sample.origin.time;
            name.clear();
            name.push_str(&sample.shown_thread_name());
        }
    }

    fn merge(&mut self, other: &Self) {
        for (stack, &more) in &other.stacks {
            let add = |entry: &mut StackTotal| {
                entry.total += more.total;
                entry.squares += more.squares;
                entry.first = entry.first.min(more.first);
            };
            self.stacks.entry(stack.clone()).and_modify(add).or_insert(more);
        }
        for (stack, more) in &other.measured {
            Distribution::merge_each(self.measured.entry(stack.clone()).or_default(), more);
        }
        for (event, more) in other.totals.iter().enumerate() {
            let totals = self.totals_of(event);
            totals.counted += more.counted;
            totals.other_threads += more.other_threads;
            totals.unweighed += more.unweighed;
            totals.has_chains |= more.has_chains;
        }
        for (&tid, named) in &other.thread_names {
            let latest = self.thread_names.entry(tid).or_default();
            if named > latest {
                latest.clone_from(named);
            }
        }
        if let Some(times) = &other.times {
            widen(&mut self.times, *times.start());
            widen(&mut self.times, *times.end());
        }
        self.timeline.extend_from_slice(&other.timeline);
    }
}

fn warnings(plan: &Plan, totals: &[EventTotals]) -> Vec<Warning> {
    let mut warnings = plan.warnings.clone();
    for (event, totals) in plan.events.iter().zip(totals).filter(|(_, it)| it.unweighed > 0) {
        let (name, count) = (event.name.clone(), totals.unweighed);
        if let Some(field) = event.missing_field.clone() {
            warnings.push(Warning::EventLacksField { event: name, field, count });
        } else if let Some(weight) = &event.weight {
            warnings.push(Warning::SampleLacksWeight { event: name, field: weight.name(), count });
        }
    }
    warnings
}

#[inline]
fn widen(times: &mut Option<RangeInclusive<u64>>, time: u64) {
    let (first, last) = times.take().map_or((time, time), RangeInclusive::into_inner);
    *times = Some(first.min(time)..=last.max(time));
}

fn intern<T: Hash + Eq>(table: &Mutex<IndexSet<T>>, value: T) -> u32 {
    lock(table).insert_full(value).0 as u32
}
