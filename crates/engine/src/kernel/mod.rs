//! All that a run has in the kernel, and the records that come out of it.

mod arming;
mod counts;
pub mod filters;
mod following;
mod hangs;
mod hotplug;
mod perf_events;
mod programs;
mod sample_hook;
mod synthesizer;
mod tallies;
mod task_watch;

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use probeline_ctypes::payload::SavedMap;
use probeline_host::diagnostics::{note, verbose};
use probeline_host::features::Feature;
use probeline_host::tracefs::Tracefs;
use probeline_host::{cpus, kernel};
use probeline_output::evlist;
use probeline_perf_data::attachment::Gap;
use probeline_perf_data::attr::Flags;
use probeline_perf_data::write::SyntheticRecords;
use probeline_sys::bpf::Program;
use probeline_sys::deferred_close::DeferredClose;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use self::arming::UprobeArming;
use self::hangs::Hangs;
use self::sample_hook::SampleHook;
use self::synthesizer::Synthesizer;
use self::tallies::Tallies;
use self::task_watch::TaskWatch;
use crate::event::{Event, EventId, Evlist, PerEvent, RingKind, Writer};
use crate::kernel::filters::Filters;
use crate::kernel::hotplug::Hotplug;
use crate::kernel::perf_events::PerfEvents;
use crate::kernel::programs::{ProbeOpener, RingBufferEvent, RunningObject};
use crate::plan::Plan;
use crate::plan::programs::{ObjectPlan, any_cpu};
use crate::source::{
    EventCounts, FilterOutcome, ObjectReport, OverwriteBuffer, RingSizes, Scope, Snapshot, Source,
    Synthesized,
};
use crate::target::Target;

/// How long BPF ring buffers that hold little are left alone.
const RING_BUFFER_REST: Duration = Duration::from_millis(1);

/// The [`Source`] that is the kernel. Dropping it takes everything out of the kernel again.
pub struct Session {
    pub(crate) objects: Vec<RunningObject>,
    pub(crate) ring_buffers: Vec<RingBufferEvent>,
    pub(crate) filters: Filters,
    sample_hook: Option<SampleHook>,
    /// Present if the kernel totals any event.
    pub(crate) tallies: Option<Tallies>,
    pub(crate) evlist: Evlist,
    pub(crate) target: Target,
    pub(crate) perf_events: PerfEvents,
    /// The events that have missed an unknown number of samples, since [`Source::take_gaps`].
    pub(crate) gaps: Vec<(EventId, Gap)>,
    /// The gaps that stay open, so that every later file has them too.
    lasting_gaps: Vec<(EventId, Gap)>,
    /// Room for the ring buffers' samples.
    samples: SyntheticRecords,
    /// A ring buffer wakes us for every record, so while they hold little they are left for a moment.
    ring_buffers_rest: bool,
    /// The kernel cannot overwrite a ring buffer, so we do.
    recent: OverwriteBuffer,
    hotplug: Hotplug,
    task_watch: Option<TaskWatch>,
    arming: UprobeArming,
    hangs: Hangs,
    // Its probes can be removed only when their events have been closed.
    _opener: ProbeOpener,
    // Dropped after those, so that the slow closes are the kernel's.
    deferred: Vec<DeferredClose>,
    _descriptor_limit: RaisedLimit,
}

impl Session {
    /// Loads the programs and opens the events, all of them stopped.
    pub(crate) fn open(plan: Plan, target: Target) -> Result<Self> {
        let Plan { mut evlist, objects, rules, ring_sizing, capabilities, table_size, .. } = plan;
        let descriptor_limit = RaisedLimit::new()?;
        let deferred = Vec::from_iter(hold_tracepoints(&evlist, &objects));
        let hotplug = Hotplug::listen();
        let mut opener = ProbeOpener::default();
        let named_uprobes = || evlist.events.iter().filter(|event| event.is_named_uprobe());
        let inherit = objects.iter().any(|it| it.inherit && it.probes_target())
            || named_uprobes().any(|event| event.attr.flags.contains(Flags::INHERIT));
        let mut uprobes: Vec<_> = named_uprobes().map(|event| event.attr.config).collect();

        let mut tallies = Tallies::create(&evlist.events, table_size)?;
        let maps = tallies.as_ref().map(Tallies::maps);
        let load = |plan| RunningObject::load(plan, &evlist.events, &target, capabilities, maps);
        let mut objects = objects.into_iter().map(load).collect::<Result<Vec<_>, _>>()?;
        let perf_events = PerfEvents::open(&mut evlist, &target, ring_sizing)?;
        for Event { name, attr, .. } in &evlist.events {
            verbose(format_args!("{name}: {}", evlist::describe(attr, None, Some(name))));
        }
        let mut ring_buffers = Vec::new();
        for object in &mut objects {
            object.connect(&evlist.events, &perf_events, &target, &mut opener)?;
            ring_buffers.extend(object.map_ring_buffers(&evlist.events, &perf_events)?);
        }
        uprobes.append(&mut opener.unarmed);
        let can_prevent_swaps = !uprobes.is_empty() && capabilities.has(Feature::InheritedReads);
        let mut arming = UprobeArming::new(uprobes, inherit, can_prevent_swaps);
        arming.add(|| target.threads().unwrap_or_default())?;
        let mut sample_hook = SampleHook::new(&evlist.events, capabilities);
        let filters = Filters::attach(
            rules,
            &evlist.events,
            &perf_events,
            &target,
            capabilities,
            sample_hook.as_ref(),
        )?;
        // A task that has inherited an event never gets a program that is attached later.
        if let (Some(hook), Target::Command(_) | Target::Running(_)) = (&mut sample_hook, &target)
            && !objects.iter().any(RunningObject::hides_samples)
        {
            hook.attach(&evlist.events, &perf_events, |event| filters.is_compiled(event));
        }
        if let Some(tallies) = &mut tallies {
            tallies.attach_to_samples(&evlist.events, &perf_events, capabilities)?;
        }
        let mut session = Self {
            samples: SyntheticRecords::new(evlist.first_attr()),
            recent: OverwriteBuffer::like_rings(perf_events.rings.pages.samples),
            task_watch: following::task_watch(&evlist, &target),
            gaps: Vec::new(),
            lasting_gaps: Vec::new(),
            ring_buffers_rest: false,
            objects,
            ring_buffers,
            filters,
            sample_hook,
            tallies,
            evlist,
            target,
            perf_events,
            hotplug,
            arming,
            hangs: Hangs::default(),
            _opener: opener,
            deferred,
            _descriptor_limit: descriptor_limit,
        };
        session.note_gap(Gap::NewThreads, |session, _, event| {
            !session.perf_events.has_every_thread && session.target.is_per_task(event)
        });
        session.note_gap(Gap::AfterExit, |session, _, event| {
            event.fires_after_exit() && session.target.is_per_task(event)
        });
        session.lasting_gaps.clone_from(&session.gaps);
        Ok(session)
    }

    /// Gives each wait that is under way a sample for its time so far, and times the rest anew.
    pub(crate) fn split_waits(&mut self) {
        for object in 0..self.objects.len() {
            if self.objects[object].is_timing_waits() {
                self.set_running(object, false);
                self.set_running(object, true);
            }
        }
    }

    /// How often the kernel has skipped the programs that serve only this event.
    pub(crate) fn skipped(&self, event: EventId) -> u64 {
        let own = self.objects.iter().filter(|object| object.only_event() == Some(event));
        own.flat_map(RunningObject::summaries).filter_map(|program| program.missed).sum()
    }

    /// Gives `write` the samples of a kind of ring that we have made. False if there are none.
    fn drain_made(
        &mut self,
        ring_kind: RingKind,
        write: &mut impl FnMut(&[u8]) -> io::Result<()>,
    ) -> io::Result<bool> {
        let mut found = false;
        for (_, records) in self.hangs.samples.extract_if(.., |(own, _)| *own == ring_kind) {
            match self.filters.apply(&records)? {
                [] => {}
                kept if ring_kind == RingKind::Overwritten => self.recent.add(kept),
                kept => {
                    write(kept)?;
                    found = true;
                }
            }
        }
        Ok(found)
    }
}

impl Source for Session {
    fn evlist(&self) -> &Evlist {
        &self.evlist
    }

    fn ids(&self, event: EventId) -> Vec<u64> {
        self.perf_events.ids(event)
    }

    fn ring_sizes(&self) -> RingSizes {
        let rings = &self.perf_events.rings;
        RingSizes { pages: rings.pages.samples, total_bytes: rings.capacity() }
    }

    fn now(&self) -> Instant {
        Instant::now()
    }

    fn set_enabled(&mut self, enabled: bool, scope: &Scope) -> io::Result<()> {
        for &id in &scope.events {
            // Members follow their leaders, and a program's events are always on.
            let Event { writer, leader, .. } = self.evlist.events[id];
            if writer == Writer::Kernel && leader.is_none() {
                self.perf_events.set_enabled(id, enabled)?;
            }
        }
        for object in 0..self.objects.len() {
            if scope.has_all_programs || !self.objects[object].events().is_disjoint(&scope.events) {
                self.set_running(object, enabled);
            }
        }
        Ok(())
    }

    fn wait_for_programs(&self) {
        if !self.objects.is_empty() {
            cpus::wait_for_writers();
        }
    }

    fn has_tasks(&self) -> bool {
        self.perf_events.has_tasks()
    }

    fn follow_cpus(&mut self) {
        self.add_new_cpus();
    }

    fn wait(&mut self, others: &[BorrowedFd], limit: Option<Duration>) -> io::Result<Vec<bool>> {
        let is_watched = |ring: &&RingBufferEvent| {
            !self.ring_buffers_rest || self.evlist.events[ring.event].ring_kind == RingKind::Trigger
        };
        let mut all = others.to_vec();
        all.extend(self.ring_buffers.iter().filter(is_watched).map(AsFd::as_fd));
        all.extend(self.hotplug.descriptor());
        let limits = [
            limit,
            self.time_to_search(),
            self.ring_buffers_rest.then_some(RING_BUFFER_REST),
            self.needs_another_round().then_some(Duration::ZERO),
        ];
        self.ring_buffers_rest = false;
        let mut ready = self.perf_events.wait(&all, limits.into_iter().flatten().min())?;
        ready.truncate(others.len());
        Ok(ready)
    }

    fn needs_another_round(&self) -> bool {
        self.task_watch.as_ref().is_some_and(TaskWatch::has_suspect)
            || self.arming.needs_another_round()
    }

    fn drain_triggers(
        &mut self,
        mut write: impl FnMut(&[u8]) -> io::Result<()>,
    ) -> io::Result<bool> {
        if !self.evlist.has_ring(RingKind::Trigger) {
            return Ok(false);
        }
        let mut records = Vec::new();
        self.drain(RingKind::Trigger, |piece| io::Write::write_all(&mut records, piece))?;
        write(&records)?;
        // What a pause has cut short pulls nothing.
        self.drain_made(RingKind::Trigger, &mut write)?;
        let is_pulled = self.pulls_trigger(&records);
        Ok(self.search_for_hangs(write)? || is_pulled)
    }

    fn drain(
        &mut self,
        ring_kind: RingKind,
        mut write: impl FnMut(&[u8]) -> io::Result<()>,
    ) -> io::Result<bool> {
        let task_watch = &mut self.task_watch;
        let mut watch_and_write = |records: &[u8]| {
            if let Some(watch) = task_watch {
                watch.read(records);
            }
            write(records)
        };
        let mut found =
            self.filters.drain(&mut self.perf_events, ring_kind, &mut watch_and_write)?;
        let events = &self.evlist.events;
        for ring in
            self.ring_buffers.iter_mut().filter(|ring| events[ring.event].ring_kind == ring_kind)
        {
            let share = ring.drain(&mut self.samples)?;
            self.ring_buffers_rest |= share > 0.0 && share < 0.1;
            let kept = self.filters.apply(self.samples.as_bytes())?;
            match ring_kind {
                _ if kept.is_empty() => {}
                RingKind::Overwritten => self.recent.add(kept),
                _ => {
                    watch_and_write(kept)?;
                    found = true;
                }
            }
            self.samples.clear();
        }
        if ring_kind != RingKind::Trigger {
            found |= self.drain_made(ring_kind, &mut write)?;
        }
        if ring_kind == self.evlist.events[self.evlist.tracking].ring_kind {
            let descriptions = self.follow_tasks()?;
            if !descriptions.is_empty() {
                write(&descriptions)?;
                found = true;
            }
        }
        Ok(found)
    }

    fn snapshot(&mut self) -> io::Result<Snapshot> {
        let mut snapshot = self.perf_events.rings.snapshot()?;
        self.sample_open_waits();
        for object in &self.objects {
            snapshot.live_sites.extend(object.live_sites().map_err(io::Error::other)?);
        }
        // This also teaches the filters the names of the threads.
        let mut drained = Vec::new();
        self.drain(RingKind::Overwritten, |piece| io::Write::write_all(&mut drained, piece))?;
        self.filters.apply_in_place(&mut snapshot.records)?;
        snapshot.records.append(&mut drained);
        self.recent.take_into(&mut snapshot);
        if let Some(watch) = &mut self.task_watch {
            watch.read(&snapshot.records);
        }
        Ok(snapshot)
    }

    fn run_on_samples(&mut self, program: &Program) -> io::Result<Vec<EventId>> {
        let Some(hook) = &mut self.sample_hook else { return Ok(Vec::new()) };
        hook.fill(program)?;
        Ok(hook.attach(&self.evlist.events, &self.perf_events, |event| {
            self.filters.is_compiled(event)
        }))
    }

    /// An event that several maps lead to has types only if theirs are the same.
    fn describe_payloads(&self) -> Result<Vec<u8>> {
        let mut records = SyntheticRecords::new(self.evlist.first_attr());
        for (event, call) in self.objects.iter().filter_map(RunningObject::timed_call) {
            records.timed_call(self.perf_events.ids(event)[0], call)?;
        }
        let mut by_event = BTreeMap::new();
        for (event, payload) in self.objects.iter().flat_map(RunningObject::payloads) {
            let agreed = by_event.entry(event).or_insert(payload);
            if *agreed != payload && agreed.take().or(payload).is_some() {
                let name = &self.evlist.events[event].name;
                note(format_args!(
                    "{name} gets payloads of different maps, so its fields are not shown"
                ));
            }
        }
        for (event, payload) in by_event {
            if let Some(payload) = payload {
                records.payload_types(self.perf_events.ids(event)[0], &payload.encode())?;
            }
        }
        if let Some(types) = self.objects.iter().find_map(RunningObject::kernel_types) {
            records.kernel_types(self.perf_events.ids(EventId::new(0))[0], types)?;
        }
        Ok(records.as_bytes().to_vec())
    }

    fn synthesize(&mut self) -> io::Result<Synthesized> {
        let synthesizer = Synthesizer::new(&self.evlist, &self.target);
        let records = synthesizer.first();
        self.filters.learn_names(&records)?;
        Ok(Synthesized { records, again: Arc::new(move || synthesizer.later()) })
    }

    fn counts(&self) -> Result<PerEvent<EventCounts>> {
        let filters = self.filters.outcomes()?;
        self.evlist.events.indices().map(|event| Ok(self.counts_of(event, &filters)?)).collect()
    }

    fn take_gaps(&mut self) -> Vec<(EventId, Gap)> {
        self.note_uncounted_losses();
        std::mem::replace(&mut self.gaps, self.lasting_gaps.clone())
    }

    fn filter_outcomes(&self) -> Result<Vec<FilterOutcome>> {
        self.filters.outcomes()
    }

    fn object_reports(&self) -> Vec<ObjectReport> {
        let report = |object: &RunningObject| ObjectReport {
            programs: object.summaries(),
            unfinished_calls: object.unfinished_calls(),
            unrecorded: object.unrecorded(),
            failures: object.failures(),
        };
        self.objects.iter().map(report).collect()
    }

    fn saved_maps(&self) -> Vec<Result<SavedMap>> {
        self.objects.iter().flat_map(RunningObject::saved_maps).collect()
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        let probes: Vec<_> = self.objects.iter().flat_map(RunningObject::kernel_probes).collect();
        // Without it, closing only takes longer.
        self.deferred.extend(DeferredClose::holding(&probes));
    }
}

/// Allows as many descriptors as events × threads × CPUs can come to, until it is dropped. A command
/// that is already forked keeps its limit, and so does one that a later run forks.
struct RaisedLimit(Rlimit);

impl RaisedLimit {
    fn new() -> io::Result<Self> {
        let raise = |limit| setrlimit(Resource::Nofile, Rlimit { current: limit, maximum: limit });
        let earlier = getrlimit(Resource::Nofile);
        // Only root may go beyond its hard limit.
        raise(kernel::most_descriptors().max(earlier.maximum))
            .or_else(|_| raise(earlier.maximum))?;
        Ok(Self(earlier))
    }
}

impl Drop for RaisedLimit {
    fn drop(&mut self) {
        // Lowering a limit cannot fail.
        let _ = setrlimit(Resource::Nofile, self.0);
    }
}

/// Leaves the last close of the run's tracepoints to the kernel, where we may.
fn hold_tracepoints(evlist: &Evlist, objects: &[ObjectPlan]) -> Option<DeferredClose> {
    let of_kernel = evlist.events.iter().filter(|event| event.writer == Writer::Kernel);
    let own = of_kernel.filter_map(|event| event.tracepoint.as_ref());
    let mut tracepoints: Vec<_> = own.map(|it| (it.format.id, it.name())).collect();
    let of_programs = objects.iter().flat_map(ObjectPlan::tracepoints);
    tracepoints.extend(of_programs.map(|(id, name)| (id, name.into())));
    if tracepoints.is_empty() {
        return None;
    }
    // A named probe holds its file, and cannot be deleted while it is open. Opened for every task,
    // it would also be armed in all of them.
    let named = Tracefs::find().ok()?.dynamic_events();
    tracepoints.retain(|(_, name)| !named.contains(name));
    let ids: Vec<_> = tracepoints.into_iter().map(|(id, _)| id).collect();
    DeferredClose::of_tracepoints(&ids, any_cpu()).ok()
}
