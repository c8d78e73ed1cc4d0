//! Opens a run's events for one thread, or for every task.

use std::io;
use std::os::fd::AsFd;

use anyhow::{Result, ensure};
use probeline_host::cpus;
use probeline_host::pmu::DEVICES;
use probeline_perf_data::attr::{Attr, Flags, software};
use probeline_sys::perf_event::{ANY_CPU, CounterValues, PerfEvent};
use probeline_sys::perf_features::PerfFeature;
use rustix::io::Errno;

use super::rings::{RingGroup, Rings};
use super::{Descriptor, errors};
use crate::event::{Event, EventId, Events, PerEvent, RingKind, Writer, attr};
use crate::target::Target;

/// Larger writes are no cheaper.
const LARGEST_BATCH: usize = 1 << 20;

/// Descriptors, each with its event.
pub type Descriptors = Vec<(EventId, Descriptor)>;

pub struct Opener<'a> {
    events: &'a mut Events,
    target: &'a Target,
    /// Each event's progress.
    states: PerEvent<State>,
    online: Vec<u32>,
    offline: Vec<u32>,
}

struct State {
    /// How many bytes in its ring wake us.
    watermark: u32,
    starts_at_exec: bool,
    /// Once it has been opened anywhere, its attr must stay as it is.
    is_settled: bool,
    /// Whether it is a counter that this machine does not have.
    is_absent: bool,
}

impl<'a> Opener<'a> {
    /// For the start of a run. An event that the kernel refuses may be changed to its fallback.
    pub fn new(
        events: &'a mut Events,
        target: &'a Target,
        rings: &Rings,
        groups: &PerEvent<RingGroup>,
    ) -> Result<Self> {
        let state = |(event, &group): (&Event, &RingGroup)| {
            let first = event.leader.map_or(event, |leader| &events[leader]);
            // Waking early leaves most of a ring for the time that we take to arrive.
            let watermark = match event.ring_kind {
                RingKind::Trigger => 1,
                _ if group.is_overwritten => u32::MAX >> 1,
                _ if event.wakes_at_once => 1,
                _ => (rings.size(group.ring_kind) / 4).min(LARGEST_BATCH) as u32,
            };
            State {
                watermark,
                starts_at_exec: first.starts_at_exec(),
                is_settled: false,
                is_absent: event.is_never_opened(),
            }
        };
        let states = events.iter().zip(groups).map(state).collect();
        Ok(Self { events, target, states, online: cpus::online()?, offline: cpus::offline()? })
    }

    /// Makes it open the events as they were opened before, but for waiting on an exec.
    pub fn again(mut self, is_absent: impl Fn(EventId) -> bool) -> Self {
        for (event_id, state) in self.states.iter_mut_enumerated() {
            (state.starts_at_exec, state.is_settled, state.is_absent) =
                (false, true, is_absent(event_id));
        }
        self
    }

    pub fn is_absent(&self, event: EventId) -> bool {
        self.states[event].is_absent
    }

    /// Opens the events that follow tasks for one thread, or with no thread all other events.
    pub fn open(&mut self, tid: Option<u32>) -> Result<Descriptors> {
        let mut opened = Descriptors::new();
        for event_id in self.indices(tid) {
            let event = &self.events[event_id];
            let mut cpus = self.online.clone();
            cpus.retain(|&cpu| belongs_on(event, self.target, cpu));
            ensure!(
                !cpus.is_empty(),
                "{} exists on none of the CPUs that are recorded\nIts PMU's file cpumask or cpus, in {DEVICES}, lists its own.",
                event.name
            );
            if tid.is_some() && event.ring_kind == RingKind::Counted {
                // Spread over CPUs, a task's counter would seem multiplexed whenever the task moves.
                cpus = vec![ANY_CPU];
            }
            for cpu in cpus {
                let descriptor = self.open_or_fall_back(event_id, tid, cpu, &opened)?;
                opened.extend(descriptor.map(|descriptor| (event_id, descriptor)));
            }
            let event = &self.events[event_id];
            if tid.is_some() && event.ring_kind != RingKind::Counted {
                // Children inherit only what is open now, and a task's event can wait for its CPU.
                // One that cannot is a gap only if that CPU comes.
                for &cpu in self.offline.iter().filter(|&&cpu| belongs_on(event, self.target, cpu))
                {
                    let descriptor = self.open_one(event_id, tid, cpu, &opened);
                    opened.extend(descriptor.map(|descriptor| (event_id, descriptor)));
                }
            }
        }
        Ok(opened)
    }

    /// Opens the events that are for every task on a CPU that has come online.
    pub fn open_on(&self, cpu: u32) -> Result<Descriptors> {
        let mut opened = Descriptors::new();
        for event_id in self.indices(None) {
            let event = &self.events[event_id];
            if belongs_on(event, self.target, cpu) && !self.is_absent(event_id) {
                match self.open_one(event_id, None, cpu, &opened) {
                    Ok(descriptor) => opened.push((event_id, descriptor)),
                    Err(error) if Errno::from_io_error(&error) == Some(Errno::SRCH) => {}
                    Err(error) if errors::is_other_kind_of_core(event, &error) => {}
                    Err(error) => return Err(errors::of_event(event, &error, false)),
                }
            }
        }
        Ok(opened)
    }

    fn indices(&self, tid: Option<u32>) -> Vec<EventId> {
        let is_meant =
            |&event_id: &EventId| self.target.is_per_task(&self.events[event_id]) == tid.is_some();
        self.events.indices().filter(is_meant).collect()
    }

    /// `None` if the thread has exited, or if the event is a counter that this machine lacks.
    fn open_or_fall_back(
        &mut self,
        event_id: EventId,
        tid: Option<u32>,
        cpu: u32,
        earlier: &Descriptors,
    ) -> Result<Option<Descriptor>> {
        while !self.is_absent(event_id) {
            let error = match self.open_one(event_id, tid, cpu, earlier) {
                Ok(descriptor) => {
                    self.states[event_id].is_settled = true;
                    return Ok(Some(descriptor));
                }
                Err(error) if Errno::from_io_error(&error) == Some(Errno::SRCH) => break,
                Err(error) => error,
            };
            let (event, state) = (&mut self.events[event_id], &mut self.states[event_id]);
            if state.is_settled {
                return Err(errors::of_opened_event(event, &error, tid.is_some(), cpu));
            }
            errors::check_features(&kernel_attr(event), &error, PerfFeature::is_missing)?;
            if errors::fall_back(event, &error, tid.is_some()) {
                continue;
            }
            state.is_absent = errors::is_absent_counter(event, &error);
            if !state.is_absent {
                return Err(errors::of_event(event, &error, tid.is_some()));
            }
        }
        Ok(None)
    }

    /// `earlier` has the descriptors of the same thread, and so those of the event's leader.
    fn open_one(
        &self,
        event_id: EventId,
        tid: Option<u32>,
        cpu: u32,
        earlier: &Descriptors,
    ) -> io::Result<Descriptor> {
        let (event, state) = (&self.events[event_id], &self.states[event_id]);
        let mut attr = kernel_attr(event);
        attr.flags |= Flags::WATERMARK;
        attr.wakeup_events = state.watermark;
        // An event that has had to leave its group must start by itself.
        let waits = state.starts_at_exec && attr.flags.contains(Flags::DISABLED);
        attr.flags.set(Flags::ENABLE_ON_EXEC, waits);
        // Without its leader, the thread had gone when that was opened.
        let of_leader = |leader| {
            let found = earlier.iter().rfind(|(event, it)| (*event, it.cpu) == (leader, cpu));
            found.map(|(_, it)| &it.event).ok_or(Errno::SRCH)
        };
        let leader = event.leader.map(of_leader).transpose()?;
        // A program's own events must always run, so its gate confines them.
        let event = match event.cgroup.as_ref().filter(|_| event.writer == Writer::Kernel) {
            Some(cgroup) => PerfEvent::open_in_cgroup(&attr, cgroup.folder.as_fd(), cpu, leader),
            None => PerfEvent::open(&attr, tid, cpu, leader),
        }?;
        Ok(Descriptor {
            id: event.id()?,
            event,
            tid,
            cpu,
            earlier: CounterValues::default(),
            links: Vec::new(),
        })
    }
}

pub fn belongs_on(event: &Event, target: &Target, cpu: u32) -> bool {
    // A task may be named or mapped on one CPU and sampled on another.
    (target.has_cpu(cpu) || event.attr.is_software(software::DUMMY))
        && event.cpus.as_ref().is_none_or(|own| own.contains(&cpu))
}

/// The attr that the kernel is given, which for a program's event is not the one that is stored.
pub fn kernel_attr(event: &Event) -> Attr {
    match event.writer {
        Writer::Kernel => event.attr,
        Writer::Program | Writer::Recorder => attr::program_output(&event.attr),
    }
}
