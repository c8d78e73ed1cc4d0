//! All that a run has in the kernel, and the records that come out of it.

mod arming;
mod following;
mod hangs;
mod recent;
mod task_watch;

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use anyhow::Result;
use probeline_format::attachment::Gap;
use probeline_format::attr::Flags;
use probeline_format::write::SyntheticRecords;
use probeline_output::evlist;
use probeline_sys::deferred_close::DeferredClose;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use self::arming::Arming;
use self::hangs::Hangs;
use self::recent::Recent;
use self::task_watch::TaskWatch;
use crate::events::{Event, Lane, Selection, Writer};
use crate::filters::{Filters, Rules};
use crate::host::tracefs::Tracefs;
use crate::host::{cpus, kernel};
use crate::messages::{note, verbose};
use crate::programs::{self, ObjectPlan, ProbeOpener, RingBufferEvent, RunningObject};
use crate::session::{Hotplug, Session, Snapshot, Target};

/// How long BPF ring buffers that hold little are left alone.
const RING_BUFFER_REST: Duration = Duration::from_millis(1);
/// Rings wake us as they fill. This bounds how long a sparse record waits to be read.
pub const LONGEST_WAIT: Duration = Duration::from_millis(400);

pub struct Sources {
    pub objects: Vec<RunningObject>,
    pub ring_buffers: Vec<RingBufferEvent>,
    pub filters: Filters,
    pub selection: Selection,
    pub target: Target,
    pub session: Session,
    /// The events that have missed an unknown number of samples, by index, since [`Self::take_gaps`].
    pub gaps: Vec<(usize, Gap)>,
    /// Those that go on missing them.
    lasting_gaps: Vec<(usize, Gap)>,
    /// Room for the ring buffers' samples.
    samples: SyntheticRecords,
    /// A ring buffer wakes us for every record, so while they hold little they are left for a moment.
    ring_buffers_rest: bool,
    /// The kernel cannot overwrite a ring buffer, so we do.
    recent: Recent,
    hotplug: Hotplug,
    task_watch: Option<TaskWatch>,
    arming: Arming,
    hangs: Hangs,
    // Its probes can be removed only when their events have been closed.
    _opener: ProbeOpener,
    // Dropped last, so that the slow closes are the kernel's.
    deferred: Vec<DeferredClose>,
}

impl Sources {
    /// Loads the programs and opens the events, all of them stopped.
    pub fn open(
        mut selection: Selection,
        rules: Rules,
        target: Target,
        ring_pages: usize,
    ) -> Result<Self> {
        allow_many_descriptors()?;
        let deferred = Vec::from_iter(hold_tracepoints(&selection));
        let hotplug = Hotplug::listen();
        let mut opener = ProbeOpener::default();
        let named_uprobes = || selection.events.iter().filter(|event| event.is_named_uprobe());
        let inherit = selection.objects.iter().any(|it| it.inherit && it.probes_target())
            || named_uprobes().any(|event| event.attr.flags.contains(Flags::INHERIT));
        let mut uprobes: Vec<_> = named_uprobes().map(|event| event.attr.config).collect();

        let objects = selection
            .objects
            .drain(..)
            .map(|plan| RunningObject::load(plan, &selection.events, &target));
        let mut objects = objects.collect::<Result<Vec<_>, _>>()?;
        let session = Session::open(&mut selection.events, &target, ring_pages)?;
        for Event { name, attr, .. } in &selection.events {
            verbose(format_args!("{name}: {}", evlist::describe(attr, None, Some(name))));
        }
        let mut ring_buffers = Vec::new();
        for object in &mut objects {
            object.connect(&selection.events, &session, &target, &mut opener)?;
            ring_buffers.extend(object.map_ring_buffers(&selection.events, &session)?);
        }
        uprobes.append(&mut opener.unarmed);
        let mut arming = Arming::new(uprobes, inherit);
        arming.add(|| target.threads().unwrap_or_default())?;
        let filters = Filters::attach(rules, &selection.events, &session, &target)?;
        let mut sources = Self {
            samples: SyntheticRecords::new(&selection.events[0].attr),
            recent: Recent::new(ring_pages * rustix::param::page_size() * cpus::online()?.len()),
            task_watch: following::task_watch(&selection, &target),
            gaps: Vec::new(),
            lasting_gaps: Vec::new(),
            ring_buffers_rest: false,
            objects,
            ring_buffers,
            filters,
            selection,
            target,
            session,
            hotplug,
            arming,
            hangs: Hangs::default(),
            _opener: opener,
            deferred,
        };
        sources.note_gap(Gap::NewThreads, |sources, _, event| {
            !sources.session.has_every_thread && sources.target.is_per_task(event)
        });
        sources.note_gap(Gap::AfterExit, |sources, _, event| {
            event.fires_after_exit() && sources.target.is_per_task(event)
        });
        sources.lasting_gaps.clone_from(&sources.gaps);
        Ok(sources)
    }

    pub fn has_lane(&self, lane: Lane) -> bool {
        self.selection.events.iter().any(|event| event.lane == lane)
    }

    /// The types of payloads. An event that several maps lead to has them only if theirs are the same.
    pub fn describe_payloads(&self) -> Result<Vec<u8>> {
        let mut records = SyntheticRecords::new(&self.selection.events[0].attr);
        let mut by_event = BTreeMap::new();
        for (event, payload) in self.objects.iter().flat_map(RunningObject::payloads) {
            let agreed = by_event.entry(event).or_insert(payload);
            if *agreed != payload && agreed.take().or(payload).is_some() {
                let name = &self.selection.events[event].name;
                note(format_args!(
                    "{name} gets payloads of different maps, so its fields are not shown"
                ));
            }
        }
        for (event, payload) in by_event {
            if let Some(payload) = payload {
                records.payload_types(self.session.ids(event)[0], &payload.encode())?;
            }
        }
        if let Some(types) = self.objects.iter().find_map(RunningObject::kernel_types) {
            records.kernel_types(self.session.ids(0)[0], types)?;
        }
        Ok(records.as_bytes().to_vec())
    }

    /// Starts or stops the chosen events, by index. An object's programs go together with any of its events.
    pub fn set_enabled(
        &mut self,
        enabled: bool,
        is_chosen: impl Fn(Option<usize>) -> bool,
    ) -> io::Result<()> {
        for (index, event) in self.selection.events.iter().enumerate() {
            // Members follow their leaders, and a program's events are always on.
            if event.writer == Writer::Kernel && event.leader.is_none() && is_chosen(Some(index)) {
                self.session.set_enabled(index, enabled)?;
            }
        }
        for object in 0..self.objects.len() {
            let events = self.objects[object].events();
            if is_chosen(None) || events.into_iter().any(|event| is_chosen(Some(event))) {
                self.set_running(object, enabled);
            }
        }
        Ok(())
    }

    /// Sleeps until there may be something to do, or for `limit`. Returns whether each of `others` is ready.
    pub fn wait(
        &mut self,
        others: &[BorrowedFd],
        limit: Option<Duration>,
    ) -> io::Result<Vec<bool>> {
        let is_watched = |ring: &&RingBufferEvent| {
            !self.ring_buffers_rest || self.selection.events[ring.event].lane == Lane::Trigger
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
        let mut ready = self.session.wait(&all, limits.into_iter().flatten().min())?;
        ready.truncate(others.len());
        Ok(ready)
    }

    /// Whether what has been drained leaves open what has become of a process.
    pub fn needs_another_round(&self) -> bool {
        self.task_watch.as_ref().is_some_and(TaskWatch::has_suspect)
            || self.arming.needs_another_round()
    }

    /// Gives `write` the samples of triggers. False unless one of them pulls the trigger.
    pub fn drain_triggers(
        &mut self,
        mut write: impl FnMut(&[u8]) -> io::Result<()>,
    ) -> io::Result<bool> {
        if !self.has_lane(Lane::Trigger) {
            return Ok(false);
        }
        let mut records = Vec::new();
        self.drain(Lane::Trigger, |piece| io::Write::write_all(&mut records, piece))?;
        write(&records)?;
        // What a pause has cut short pulls nothing.
        self.drain_made(Lane::Trigger, &mut write)?;
        let is_pulled = self.pulls_trigger(&records);
        self.search_for_hangs();
        Ok(self.drain_made(Lane::Trigger, &mut write)? || is_pulled)
    }

    /// Gives `write` the samples of a lane that we have made. False if there are none.
    fn drain_made(
        &mut self,
        lane: Lane,
        write: &mut impl FnMut(&[u8]) -> io::Result<()>,
    ) -> io::Result<bool> {
        let mut found = false;
        for (_, records) in self.hangs.samples.extract_if(.., |(own, _)| *own == lane) {
            match self.filters.sift(&records)? {
                [] => {}
                kept if lane == Lane::Overwritten => self.recent.add(kept),
                kept => found = write(kept).map(|()| true)?,
            }
        }
        Ok(found)
    }

    /// Gives `write` what waits in a lane. False if that is nothing.
    pub fn drain(
        &mut self,
        lane: Lane,
        mut write: impl FnMut(&[u8]) -> io::Result<()>,
    ) -> io::Result<bool> {
        let task_watch = &mut self.task_watch;
        let mut watch_and_write = |records: &[u8]| {
            task_watch.iter_mut().for_each(|watch| watch.read(records));
            write(records)
        };
        let mut found = self.filters.drain(&mut self.session, lane, &mut watch_and_write)?;
        let events = &self.selection.events;
        for ring in self.ring_buffers.iter_mut().filter(|ring| events[ring.event].lane == lane) {
            let share = ring.drain(&mut self.samples)?;
            self.ring_buffers_rest |= share > 0.0 && share < 0.1;
            let kept = self.filters.sift(self.samples.as_bytes())?;
            match lane {
                _ if kept.is_empty() => {}
                Lane::Overwritten => self.recent.add(kept),
                _ => found = watch_and_write(kept).map(|()| true)?,
            }
            self.samples.clear();
        }
        if lane != Lane::Trigger {
            found |= self.drain_made(lane, &mut write)?;
        }
        if lane == self.selection.events[self.selection.tracking].lane {
            let descriptions = self.follow_tasks()?;
            if !descriptions.is_empty() {
                found = write(&descriptions).map(|()| true)?;
            }
        }
        Ok(found)
    }

    /// What has been kept of the overwritten events since the last snapshot.
    pub fn snapshot(&mut self) -> io::Result<Snapshot> {
        let mut snapshot = self.session.rings.snapshot()?;
        // This also teaches the filters the names of the threads.
        self.drain(Lane::Overwritten, |_| Ok(()))?;
        self.filters.sift_in_place(&mut snapshot.records)?;
        self.recent.take_into(&mut snapshot);
        self.task_watch.iter_mut().for_each(|watch| watch.read(&snapshot.records));
        Ok(snapshot)
    }
}

impl Drop for Sources {
    fn drop(&mut self) {
        let probes: Vec<_> = self.objects.iter().flat_map(RunningObject::kernel_probes).collect();
        // Without it, closing only takes longer.
        self.deferred.extend(DeferredClose::holding(&probes));
    }
}

/// Descriptors number events × threads × CPUs. A command that is already forked keeps its limit.
fn allow_many_descriptors() -> io::Result<()> {
    let raise = |limit| setrlimit(Resource::Nofile, Rlimit { current: limit, maximum: limit });
    let maximum = getrlimit(Resource::Nofile).maximum;
    // Only root may go beyond its hard limit.
    Ok(raise(kernel::most_descriptors().max(maximum)).or_else(|_| raise(maximum))?)
}

/// Leaves the last close of the run's tracepoints to the kernel, where we may.
fn hold_tracepoints(selection: &Selection) -> Option<DeferredClose> {
    let of_kernel = selection.events.iter().filter(|event| event.writer == Writer::Kernel);
    let own = of_kernel.filter_map(|event| event.tracepoint.as_ref());
    let mut tracepoints: Vec<_> = own.map(|it| (it.format.id, it.name())).collect();
    let of_programs = selection.objects.iter().flat_map(ObjectPlan::tracepoints);
    tracepoints.extend(of_programs.map(|(id, name)| (id, name.into())));
    if tracepoints.is_empty() {
        return None;
    }
    // A named probe holds its file, and cannot be deleted while it is open. Opened for every task,
    // it would also be armed in all of them.
    let named = Tracefs::find().ok()?.dynamic_events();
    tracepoints.retain(|(_, name)| !named.contains(name));
    let ids: Vec<_> = tracepoints.into_iter().map(|(id, _)| id).collect();
    DeferredClose::of_tracepoints(&ids, programs::any_cpu()).ok()
}
