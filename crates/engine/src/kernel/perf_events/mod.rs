//! The open events of a run, and their rings.

mod callers;
mod errors;
mod inheritance;
mod losses;
mod opening;
mod rings;

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::io;
use std::os::fd::BorrowedFd;
use std::time::Duration;

use anyhow::{Result, ensure};
use probeline_host::cpus;
use probeline_host::diagnostics::verbose;
use probeline_perf_data::attr::{Attr, Flags, ReadFormat};
use probeline_sys::bpf::{Link, Program};
use probeline_sys::perf_event::{CounterValues, PerfEvent};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;

use self::errors::{NoLostCounts, OverLockLimit};
use self::inheritance::OpenedThreads;
use self::opening::{Descriptors, Opener};
use self::rings::{RingGroup, Rings};
use crate::event::{Event, EventId, Events, Evlist, PerEvent, RingKind};
use crate::plan::{BySize, RingSizing};
use crate::target::{RunningTasks, Target};

/// An event on one CPU, for one thread or for all.
pub struct Descriptor {
    pub event: PerfEvent,
    /// The id that its records have in the recording.
    pub id: u64,
    pub tid: Option<u32>,
    pub cpu: u32,
    /// The counts of those that it has replaced, whose CPU went offline or whose tasks exited.
    earlier: CounterValues,
    /// The programs that were attached to it, if it was opened late.
    links: Vec<Link>,
}

impl Descriptor {
    /// Its counts since the start. `attr` is its event's.
    pub fn counts(&self, attr: &Attr) -> io::Result<CounterValues> {
        let mut counts = self.event.counts(attr.read_format)?;
        counts += self.earlier;
        Ok(counts)
    }
}

/// Which of the descriptors is meant.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct DescriptorId {
    pub event: EventId,
    position: usize,
}

/// One of the run's events, on all of its CPUs and threads.
#[derive(Default)]
struct OpenEvent {
    descriptors: Vec<Descriptor>,
    /// The ids that the recording lists.
    ids: Vec<u64>,
    is_enabled: bool,
    /// Whether it is a counter that this machine does not have.
    is_absent: bool,
    /// Whether no other event writes to its rings.
    has_rings_alone: bool,
}

pub struct PerfEvents {
    events: PerEvent<OpenEvent>,
    lifeline: EventId,
    pub rings: Rings,
    /// The rings of each event.
    groups: PerEvent<RingGroup>,
    /// For each group of rings that is drained, the events whose descriptors wake us.
    wakers: Vec<EventId>,
    /// The descriptors of the wakers, for as long as their tasks live.
    watched: Vec<DescriptorId>,
    anchors: Vec<(u32, PerfEvent)>,
    /// False if some of the target's threads may lack the events.
    pub has_every_thread: bool,
    /// The result of [`Self::shared_losses`] that the user has been told of.
    pub known_shared_losses: u64,
}

impl PerfEvents {
    /// Opens the events, changing any that needs a fallback, and maps their rings.
    pub fn open(evlist: &mut Evlist, target: &Target, mut sizing: RingSizing) -> Result<Self> {
        loop {
            let groups = RingGroup::assign(&evlist.events);
            let rings = RingGroup::count(&groups);
            let pages = sizing.pages(rings);
            let error = match Self::open_with(evlist, target, groups, pages) {
                Ok(opened) => {
                    sizing.explain(pages.samples);
                    return Ok(opened);
                }
                Err(error) => error,
            };
            verbose(&error);
            if error.is::<NoLostCounts>() {
                evlist.events.iter_mut().for_each(|it| it.attr.read_format -= ReadFormat::LOST);
            } else {
                let smaller = sizing.smaller(rings).filter(|_| error.is::<OverLockLimit>());
                sizing = smaller.ok_or(error)?;
            }
        }
    }

    fn open_with(
        evlist: &mut Evlist,
        target: &Target,
        groups: PerEvent<RingGroup>,
        pages: BySize,
    ) -> Result<Self> {
        let (events, lifeline) = (&mut evlist.events, evlist.lifeline);
        let rings = Rings::new(pages, events, &groups);
        let wakers = wakers(events, &groups, lifeline);
        let ids = events.indices();
        let writers: Vec<_> =
            events.indices().filter(|&id| rings::writes_to_ring(&events[id])).collect();
        let mut opener = Opener::new(events, target, &rings, &groups)?;
        let mut descriptors = opener.open(None)?;
        let (mut anchors, mut has_every_thread) = (Vec::new(), true);
        match target {
            Target::Cpus(_) => {}
            &Target::Command(pid) => descriptors.extend(opener.open(Some(pid))?),
            Target::Running(tasks) => {
                let covered = inheritance::cover(tasks, |tid| opener.open(Some(tid)))?;
                descriptors.extend(covered.descriptors);
                (anchors, has_every_thread) = (covered.anchors, covered.is_complete);
            }
        }
        let opened = |event_id| OpenEvent {
            is_absent: opener.is_absent(event_id),
            has_rings_alone: writers
                .iter()
                .filter(|&&it| groups[it] == groups[event_id])
                .eq([&event_id]),
            ..OpenEvent::default()
        };
        let opened = ids.map(opened).collect();
        let mut perf_events = Self {
            events: opened,
            lifeline,
            rings,
            groups,
            wakers,
            watched: Vec::new(),
            anchors,
            has_every_thread,
            known_shared_losses: 0,
        };

        for (event_id, descriptor) in perf_events.connect(descriptors)? {
            perf_events.events[event_id].ids.push(descriptor.id);
            perf_events.keep(event_id, descriptor);
        }
        for (opened, event) in perf_events.events.iter_mut().zip(events) {
            ensure!(
                !opened.descriptors.is_empty() || event.ring_kind == RingKind::Counted,
                "the target exited before {} could be opened",
                event.name
            );
            if let Some(caller) = event.caller {
                perf_events
                    .rings
                    .callers
                    .0
                    .extend(opened.ids.iter().map(|&id| (id, (event.attr, caller))));
            }
            let flags = opening::kernel_attr(event).flags;
            opened.is_enabled =
                !flags.contains(Flags::DISABLED) || flags.contains(Flags::ENABLE_ON_EXEC);
        }
        Ok(perf_events)
    }

    /// Leads descriptors to their rings, and returns those that have one or need none.
    fn connect(&mut self, mut descriptors: Descriptors) -> Result<Descriptors> {
        // The CPUs that run come first, in case locked memory runs out. The lifeline maps the rings.
        let offline = cpus::offline()?;
        descriptors.sort_by_key(|(event_id, it)| {
            (offline.contains(&it.cpu), *event_id != self.lifeline, Reverse(*event_id))
        });
        let mut connected = Descriptors::new();
        for (event_id, descriptor) in descriptors {
            match self.rings.connect(&descriptor, self.groups[event_id]) {
                Ok(()) => connected.push((event_id, descriptor)),
                Err(_) if offline.contains(&descriptor.cpu) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(connected)
    }

    fn keep(&mut self, event: EventId, descriptor: Descriptor) -> DescriptorId {
        let id = DescriptorId { event, position: self.events[event].descriptors.len() };
        self.events[event].descriptors.push(descriptor);
        if self.wakers.contains(&event) {
            self.watched.push(id);
        }
        id
    }

    fn opener<'a>(&self, events: &'a mut Events, target: &'a Target) -> Result<Opener<'a>> {
        let opener = Opener::new(events, target, &self.rings, &self.groups)?;
        Ok(opener.again(|event| self.is_absent(event)))
    }

    /// Opens the events of a CPU that has come online. They wait for [`Self::resume`].
    ///
    /// A task's events outlive their CPU's absence, so those are left as they are.
    pub fn add_cpu(
        &mut self,
        events: &mut Events,
        target: &Target,
        cpu: u32,
    ) -> Result<Vec<DescriptorId>> {
        let descriptors = self.opener(events, target)?.open_on(cpu)?;
        self.add(events, descriptors)
    }

    /// Opens the events in tasks that the kernel has taken them from. They wait for [`Self::resume`].
    pub fn add_tasks(
        &mut self,
        events: &mut Events,
        target: &Target,
        tasks: &RunningTasks,
    ) -> Result<Vec<DescriptorId>> {
        let mut opener = self.opener(events, target)?;
        let OpenedThreads { descriptors, anchors, .. } =
            inheritance::cover(tasks, |tid| opener.open(Some(tid)))?;
        let exited = self.exited_threads();
        self.anchors.retain(|(tid, _)| !exited.contains(tid));
        self.anchors.extend(anchors);
        self.add(events, descriptors)
    }

    /// The threads whose events no task has any more.
    pub fn exited_threads(&self) -> BTreeSet<u32> {
        let mut exited: BTreeSet<_> =
            self.descriptors(self.lifeline).iter().filter_map(|it| it.tid).collect();
        for &id in self.watched.iter().filter(|id| id.event == self.lifeline) {
            if let Some(tid) = self.descriptor(id).tid {
                exited.remove(&tid);
            }
        }
        exited
    }

    /// Runs a program on an event's samples, for as long as the returned links live.
    pub fn attach(&self, event: EventId, program: &Program) -> io::Result<Vec<Link>> {
        self.descriptors(event).iter().map(|it| program.attach(&it.event, 0)).collect()
    }

    /// Does the same for the event's added descriptors, for as long as those are open.
    pub fn attach_added(
        &mut self,
        event: EventId,
        program: &Program,
        added: &[DescriptorId],
    ) -> io::Result<()> {
        for &id in added.iter().filter(|id| id.event == event) {
            self.hold(id, [program.attach(&self.descriptor(id).event, 0)?]);
        }
        Ok(())
    }

    /// Keeps a program attached to an added descriptor for as long as that is open.
    pub fn hold(&mut self, id: DescriptorId, links: impl IntoIterator<Item = Link>) {
        self.events[id.event].descriptors[id.position].links.extend(links);
    }

    /// No id can be added to a recording, so these descriptors' records get one that it lists.
    fn add(&mut self, events: &Events, descriptors: Descriptors) -> Result<Vec<DescriptorId>> {
        let (mut added, exited) = (Vec::new(), self.exited_threads());
        for (event, mut new) in self.connect(descriptors)? {
            let opened = &mut self.events[event];
            let on_cpu = opened.descriptors.iter().position(|old| old.cpu == new.cpu);
            if let Some(listed) = opened.descriptors.get(on_cpu.unwrap_or(0)) {
                self.rings.alias(self.groups[event], &new, listed.id);
                new.id = listed.id;
            }
            // It takes the place of one that has ended, so that a long run does not pile those up.
            let has_ended = |&position: &usize| {
                let old = &opened.descriptors[position];
                old.cpu == new.cpu
                    && old.tid.is_none_or(|tid| exited.contains(&tid))
                    && !added.contains(&DescriptorId { event, position })
            };
            match (0..opened.descriptors.len()).find(has_ended) {
                Some(position) => {
                    new.earlier = opened.descriptors[position].counts(&events[event].attr)?;
                    opened.descriptors[position] = new;
                    let id = DescriptorId { event, position };
                    if self.wakers.contains(&event) && !self.watched.contains(&id) {
                        self.watched.push(id);
                    }
                    added.push(id);
                }
                None => added.push(self.keep(event, new)),
            }
        }
        Ok(added)
    }

    /// Starts those of the added descriptors whose events are running.
    pub fn resume(&self, added: &[DescriptorId]) -> io::Result<()> {
        let mut running = added.iter().filter(|id| self.events[id.event].is_enabled);
        running.try_for_each(|&id| self.descriptor(id).event.set_enabled(true))
    }

    pub fn ids(&self, event: EventId) -> Vec<u64> {
        self.events[event].ids.clone()
    }

    pub fn is_absent(&self, event: EventId) -> bool {
        self.events[event].is_absent
    }

    pub fn descriptor(&self, id: DescriptorId) -> &Descriptor {
        &self.events[id.event].descriptors[id.position]
    }

    pub fn descriptors(&self, event: EventId) -> &[Descriptor] {
        &self.events[event].descriptors
    }

    /// Whether an event has missed what happened on a CPU since that came online.
    pub fn lacks_cpu(&self, event_id: EventId, event: &Event, target: &Target, cpu: u32) -> bool {
        let goes_with_task = target.is_per_task(event)
            && (event.ring_kind == RingKind::Counted
                || self.descriptors(event_id).iter().any(|descriptor| descriptor.cpu == cpu));
        opening::belongs_on(event, target, cpu) && !goes_with_task && !self.is_absent(event_id)
    }

    pub fn set_enabled(&mut self, event: EventId, enabled: bool) -> io::Result<()> {
        self.events[event].is_enabled = enabled;
        // A child that is forked during the first pass can still get the old state.
        let per_task = self.descriptors(event).iter().filter(|descriptor| descriptor.tid.is_some());
        let mut passes = self.descriptors(event).iter().chain(per_task);
        passes.try_for_each(|descriptor| descriptor.event.set_enabled(enabled))
    }

    /// An event's counts since the start.
    pub fn counts(&self, event: EventId, attr: &Attr) -> io::Result<CounterValues> {
        let mut counts =
            CounterValues { lost: self.reported_losses(event, None), ..<_>::default() };
        for descriptor in self.descriptors(event) {
            counts += descriptor.counts(attr)?;
        }
        Ok(counts)
    }

    /// The losses of an event, on one CPU or on all, that its descriptors do not count.
    pub fn reported_losses(&self, event: EventId, cpu: Option<u32>) -> u64 {
        let own =
            self.rings.losses(self.groups[event]).filter(|_| self.events[event].has_rings_alone);
        own.filter(|&(own, _)| cpu.is_none_or(|cpu| cpu == own)).map(|(_, it)| it.reported).sum()
    }

    /// How many records were lost of which it is not known whose they were.
    pub fn shared_losses(&self) -> u64 {
        let mut shared = BTreeSet::from_iter(&self.groups);
        for (_, group) in self.events.iter().zip(&self.groups).filter(|it| it.0.has_rings_alone) {
            shared.remove(group);
        }
        shared.into_iter().flat_map(|&it| self.rings.losses(it)).map(|(_, it)| it.reported).sum()
    }

    /// Whether an event may have lost more than its counts say.
    pub fn has_uncounted_losses(&self, event_id: EventId, event: &Event) -> bool {
        let is_shared = !self.events[event_id].has_rings_alone;
        let mut rings = self.rings.losses(self.groups[event_id]);
        rings::writes_to_ring(event)
            && rings.any(|(_, it)| it.is_in_doubt() || (is_shared && it.reported > 0))
    }

    /// Sleeps until there may be something to do. Returns whether each of `others` is ready.
    pub fn wait(
        &mut self,
        others: &[BorrowedFd],
        limit: Option<Duration>,
    ) -> io::Result<Vec<bool>> {
        let own =
            self.watched.iter().map(|&id| PollFd::new(&self.descriptor(id).event, PollFlags::IN));
        let mut fds: Vec<_> =
            own.chain(others.iter().map(|fd| PollFd::new(fd, PollFlags::IN))).collect();
        match poll(&mut fds, limit.and_then(|limit| Timespec::try_from(limit).ok()).as_ref()) {
            Ok(_) | Err(Errno::INTR) => {}
            Err(error) => return Err(error.into()),
        }
        let mut events = fds.iter().map(PollFd::revents).collect::<Vec<_>>().into_iter();
        let has_hung_up = |events: PollFlags| events.intersects(PollFlags::HUP | PollFlags::ERR);
        self.watched.retain(|_| !events.next().is_some_and(has_hung_up));
        Ok(events.map(|events| !events.is_empty()).collect())
    }

    /// False once no task has the events any more.
    pub fn has_tasks(&self) -> bool {
        self.watched.iter().any(|id| id.event == self.lifeline)
    }
}

/// In each group of rings that is drained, the event that will be there longest. Events that are
/// confined to different CPUs, as on different kinds of core, cannot stand in for each other.
fn wakers(events: &Events, groups: &PerEvent<RingGroup>, lifeline: EventId) -> Vec<EventId> {
    let place = |event_id: EventId| (groups[event_id], &events[event_id].cpus);
    let is_drained = |&event_id: &EventId| {
        groups[event_id].ring_kind != RingKind::Counted && !groups[event_id].is_overwritten
    };
    let places: BTreeSet<_> = events.indices().filter(is_drained).map(place).collect();
    let waker = |own| {
        let lasts = |&event_id: &EventId| {
            let Event { every_task, attr, .. } = &events[event_id];
            (event_id == lifeline, *every_task, attr.flags.contains(Flags::INHERIT))
        };
        events.indices().filter(|&event_id| place(event_id) == own).max_by_key(lasts)
    };
    places.into_iter().filter_map(waker).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_trigger_wakes_us_on_each_kind_of_core() {
        let event = |ring_kind, cpus| Event { ring_kind, cpus, ..Event::default() };
        let events = PerEvent::from_vec(vec![
            event(RingKind::Trigger, Some(vec![0, 1])),
            event(RingKind::Trigger, Some(vec![2, 3])),
            event(RingKind::Ordinary, None),
            event(RingKind::Ordinary, None),
        ]);
        let wakers = wakers(&events, &RingGroup::assign(&events), EventId::new(2));
        assert_eq!(wakers, [2, 0, 1].map(EventId::new));
    }
}
