//! The open events of a run, and their rings.

mod hotplug;
mod refusal;
mod rings;
mod signals;
mod target;

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use anyhow::{Result, ensure};
use probeline_format::attr::{Attr, Flags, software};
use probeline_sys::perf_event::{ANY_CPU, Counts, PerfEvent};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;

pub use self::hotplug::Hotplug;
pub use self::refusal::NEEDS_ADMIN;
use self::rings::Rings;
pub use self::rings::Snapshot;
pub use self::signals::Signals;
pub use self::target::{Target, TargetArgs};
use crate::events::{Event, Lane, Writer, attr, times};
use crate::host::cpus;

/// Larger writes are no cheaper.
const LARGEST_BATCH: usize = 1 << 20;

/// An event on one CPU, for one thread or for all.
pub struct Descriptor {
    pub event: PerfEvent,
    /// The id that its records have in the recording.
    pub id: u64,
    pub tid: Option<u32>,
    pub cpu: u32,
}

/// One of the run's events, on all of its CPUs and threads.
#[derive(Default)]
struct Opened {
    descriptors: Vec<Descriptor>,
    /// The ids that the recording lists.
    ids: Vec<u64>,
    /// Those of the descriptors that ended with their CPU.
    retired: Counts,
    is_enabled: bool,
    /// Whether it is a counter that this machine does not have.
    is_absent: bool,
}

pub struct Session {
    /// The last one follows the target.
    events: Vec<Opened>,
    pub rings: Rings,
    /// For each lane that is drained, the event whose descriptors wake us.
    wakers: Vec<usize>,
    /// Those descriptors, by event and position, as long as their tasks live.
    watched: Vec<(usize, usize)>,
}

/// What ended a wait.
pub struct Woken {
    hung_up: Vec<bool>,
    /// Whether each of the caller's own descriptors is ready.
    pub others: Vec<bool>,
}

impl Session {
    /// Opens `events`, changing any that needs a fallback, and maps rings of `pages` pages.
    pub fn open(events: &mut [Event], target: &Target, pages: usize) -> Result<Self> {
        let online = cpus::online()?;
        let tids = match target {
            Target::Cpus(_) => vec![None],
            Target::Command(pid) => vec![Some(*pid)],
            Target::Running(running) => running.threads().iter().map(|t| Some(t.tid)).collect(),
        };
        let mut session = Self {
            events: Vec::new(),
            rings: Rings::new(pages),
            wakers: wakers(events),
            watched: Vec::new(),
        };
        for index in 0..events.len() {
            let first = &events[events[index].leader.unwrap_or(index)];
            let from_exec = first.attr.flags.contains(Flags::ENABLE_ON_EXEC) && !first.every_task;
            let event = &mut events[index];
            let cpus: Vec<_> =
                online.iter().copied().filter(|&cpu| belongs_on(event, target, cpu)).collect();
            ensure!(
                !cpus.is_empty(),
                "{} exists on none of the CPUs that are recorded",
                event.name
            );
            let tids = if event.every_task { &[None][..] } else { &tids };
            let is_counted = event.lane == Lane::Counted;
            // Spread over CPUs, a task's counter would seem to be multiplexed whenever the task moves.
            let cpus = if is_counted && tids != [None] { vec![ANY_CPU] } else { cpus };
            let Some(descriptors) = session.open_event(event, tids, &cpus, from_exec)? else {
                session.events.push(Opened { is_absent: true, ..Opened::default() });
                continue;
            };
            ensure!(
                !descriptors.is_empty() || is_counted,
                "the target exited before {} could be opened",
                event.name
            );
            let ids = descriptors.iter().map(|descriptor| descriptor.id).collect();
            let is_enabled = !kernel_attr(event, &session.rings).flags.contains(Flags::DISABLED);
            session.events.push(Opened { descriptors, ids, is_enabled, ..Opened::default() });
        }
        for (opened, event) in
            session.events.iter().zip(&*events).rev().filter(|it| it.1.lane != Lane::Counted)
        {
            opened
                .descriptors
                .iter()
                .try_for_each(|it| session.rings.connect(&it.event, event.lane, it.cpu))?;
        }
        let of_waker = |&waker: &usize| {
            (0..session.events[waker].descriptors.len()).map(move |at| (waker, at))
        };
        session.watched = session.wakers.iter().flat_map(of_waker).collect();
        Ok(session)
    }

    /// `None` for a counter that this machine does not have.
    fn open_event(
        &self,
        event: &mut Event,
        tids: &[Option<u32>],
        cpus: &[u32],
        from_exec: bool,
    ) -> Result<Option<Vec<Descriptor>>> {
        if event.attr.pmu == times::PMU {
            return Ok(None);
        }
        let mut descriptors = Vec::new();
        for (&tid, &cpu) in tids.iter().flat_map(|tid| cpus.iter().map(move |cpu| (tid, cpu))) {
            let opened = loop {
                match self.open_descriptor(event, tid, cpu, from_exec) {
                    Ok(opened) => break Some(opened),
                    Err(error) if Errno::from_io_error(&error) == Some(Errno::SRCH) => break None,
                    Err(error)
                        if descriptors.is_empty()
                            && refusal::fall_back(event, &error, tid.is_some()) => {}
                    Err(error)
                        if descriptors.is_empty() && refusal::is_absent_counter(event, &error) =>
                    {
                        return Ok(None);
                    }
                    Err(error) => return Err(refusal::of_event(event, &error, tid.is_some())),
                }
            };
            descriptors.extend(opened);
        }
        Ok(Some(descriptors))
    }

    fn open_descriptor(
        &self,
        event: &Event,
        tid: Option<u32>,
        cpu: u32,
        from_exec: bool,
    ) -> io::Result<Descriptor> {
        let mut attr = kernel_attr(event, &self.rings);
        // An event that has had to leave its group must start by itself.
        attr.flags.set(Flags::ENABLE_ON_EXEC, from_exec && attr.flags.contains(Flags::DISABLED));
        // Without its leader, the thread had gone when that was opened.
        let own = |leader: usize| {
            self.descriptors(leader)
                .iter()
                .find(|it| (it.tid, it.cpu) == (tid, cpu))
                .ok_or(Errno::SRCH)
        };
        let leader = event.leader.map(own).transpose()?;
        let leader = leader.map(|leader| &leader.event);
        // A program's own events must always run, so its gate confines them.
        let event = match event.cgroup.as_ref().filter(|_| event.writer == Writer::Kernel) {
            Some(cgroup) => PerfEvent::open_in_cgroup(&attr, cgroup.folder.as_fd(), cpu, leader),
            None => PerfEvent::open(&attr, tid, cpu, leader),
        }?;
        Ok(Descriptor { id: event.id()?, event, tid, cpu })
    }

    /// Opens the events of a CPU that has come online, and returns their indices. They wait for [`Self::resume`].
    pub fn reopen(&mut self, events: &[Event], target: &Target, cpu: u32) -> Result<Vec<usize>> {
        let mut reopened = Vec::new();
        for (index, event) in
            events.iter().enumerate().filter(|(_, event)| belongs_on(event, target, cpu))
        {
            let position = self.descriptors(index).iter().position(|old| old.cpu == cpu);
            if self.descriptors(index)[0].tid.is_some() {
                // A task's events outlive their CPU's absence, but its children cannot be found again.
                ensure!(position.is_some(), "it was offline when the target's events were opened");
                continue;
            }
            let new = self
                .open_descriptor(event, None, cpu, false)
                .map_err(|error| refusal::of_event(event, &error, false))?;
            let opened = &mut self.events[index];
            let id = position.map_or(opened.ids[0], |at| opened.descriptors[at].id);
            self.rings.connect(&new.event, event.lane, cpu)?;
            self.rings.alias(event.lane, cpu, new.id, id);
            if let Some(at) = position {
                let old = std::mem::replace(&mut opened.descriptors[at], Descriptor { id, ..new });
                opened.retired += old.event.counts(event.attr.read_format)?;
            } else {
                self.watched.extend(
                    self.wakers.contains(&index).then_some((index, opened.descriptors.len())),
                );
                opened.descriptors.push(Descriptor { id, ..new });
            }
            reopened.push(index);
        }
        Ok(reopened)
    }

    /// Starts those of the reopened events that run on the other CPUs.
    pub fn resume(&self, reopened: &[usize], cpu: u32) -> io::Result<()> {
        let enabled = reopened.iter().filter(|&&event| self.events[event].is_enabled);
        enabled
            .flat_map(|&event| self.descriptors_on(event, cpu))
            .try_for_each(|it| it.event.set_enabled(true))
    }

    pub fn ids(&self, event: usize) -> Vec<u64> {
        self.events[event].ids.clone()
    }

    pub fn is_absent(&self, event: usize) -> bool {
        self.events[event].is_absent
    }

    pub fn descriptors(&self, event: usize) -> &[Descriptor] {
        &self.events[event].descriptors
    }

    pub fn descriptors_on(&self, event: usize, cpu: u32) -> impl Iterator<Item = &Descriptor> {
        self.descriptors(event).iter().filter(move |descriptor| descriptor.cpu == cpu)
    }

    pub fn set_enabled(&mut self, event: usize, enabled: bool) -> io::Result<()> {
        self.events[event].is_enabled = enabled;
        self.descriptors(event)
            .iter()
            .try_for_each(|descriptor| descriptor.event.set_enabled(enabled))
    }

    /// An event's counts since the start.
    pub fn counts(&self, event: usize, attr: &Attr) -> io::Result<Counts> {
        let mut counts = self.events[event].retired;
        for descriptor in self.descriptors(event) {
            counts += descriptor.event.counts(attr.read_format)?;
        }
        Ok(counts)
    }

    /// Sleeps until there may be something to do.
    pub fn wait(&self, others: &[BorrowedFd], limit: Option<Duration>) -> io::Result<Woken> {
        let own = self
            .watched
            .iter()
            .map(|&(event, at)| PollFd::new(&self.descriptors(event)[at].event, PollFlags::IN));
        let mut fds: Vec<_> =
            own.chain(others.iter().map(|fd| PollFd::new(fd, PollFlags::IN))).collect();
        match poll(&mut fds, limit.and_then(|limit| Timespec::try_from(limit).ok()).as_ref()) {
            Ok(_) | Err(Errno::INTR) => {}
            Err(error) => return Err(error.into()),
        }
        let (own, others) = fds.split_at(self.watched.len());
        Ok(Woken {
            hung_up: own
                .iter()
                .map(|fd| fd.revents().intersects(PollFlags::HUP | PollFlags::ERR))
                .collect(),
            others: others.iter().map(|fd| !fd.revents().is_empty()).collect(),
        })
    }

    /// Stops watching what has hung up. False once all of the target's tasks have exited.
    pub fn forget(&mut self, woken: &Woken) -> bool {
        let mut hung_up = woken.hung_up.iter();
        self.watched.retain(|_| hung_up.next() == Some(&false));
        self.watched.iter().any(|&(event, _)| event + 1 == self.events.len())
    }
}

/// In each lane that is drained, the event that will be there longest.
fn wakers(events: &[Event]) -> Vec<usize> {
    let waker = |lane| {
        let lasts = |&index: &usize| {
            let Event { every_task, attr, .. } = &events[index];
            (index + 1 == events.len(), *every_task, attr.flags.contains(Flags::INHERIT))
        };
        (0..events.len()).filter(|&index| events[index].lane == lane).max_by_key(lasts)
    };
    [Lane::Ordinary, Lane::Tasks, Lane::Trigger].into_iter().filter_map(waker).collect()
}

fn belongs_on(event: &Event, target: &Target, cpu: u32) -> bool {
    // A task may be named or mapped on one CPU and sampled on another.
    (target.has_cpu(cpu) || event.attr.is_software(software::DUMMY))
        && event.cpus.as_ref().is_none_or(|own| own.contains(&cpu))
}

fn kernel_attr(event: &Event, rings: &Rings) -> Attr {
    let mut attr = match event.writer {
        Writer::Kernel => event.attr,
        Writer::Program | Writer::Recorder => attr::program_output(&event.attr),
    };
    // A ring wakes its reader each time that so many bytes have come. Waking early leaves most of it
    // for the time that the reader takes to arrive.
    attr.flags |= Flags::WATERMARK;
    attr.wakeup_events = match event.lane {
        Lane::Trigger => 1,
        Lane::Overwritten => u32::MAX >> 1,
        lane => (rings.size(lane) / 4).min(LARGEST_BATCH) as u32,
    };
    attr
}
