//! The open events of a run, and their rings.

mod refusal;
mod signals;
mod target;

use std::collections::BTreeMap;
use std::io;

use anyhow::{Context, Result, ensure};
use probeline_format::attr::{Attr, Flags};
use probeline_format::write::FINISHED_ROUND;
use probeline_sys::perf_event::PerfEvent;
use probeline_sys::ring::Ring;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;

pub use self::signals::Signals;
pub use self::target::{RunningTasks, Target};
use crate::events::{Event, Writer, attr};
use crate::host::cpus;

/// Rings wake us when they are half full. This bounds how long a sparse event waits.
const LONGEST_WAIT: Timespec = Timespec { tv_sec: 0, tv_nsec: 500_000_000 };

/// An event on one CPU, for one thread or for all.
struct Descriptor {
    event: PerfEvent,
    id: u64,
    tid: Option<u32>,
    cpu: u32,
}

pub struct Session {
    /// For each event. The last one, the tracking event, owns the rings.
    descriptors: Vec<Vec<Descriptor>>,
    /// One for each CPU, shared by all events.
    rings: Vec<Ring>,
    /// The positions among the tracking event's descriptors of those whose tasks still live.
    watched: Vec<usize>,
    every_cpu: bool,
}

impl Session {
    /// Opens `events`, changing any that needs a fallback, and maps rings of `pages` pages.
    pub fn open(events: &mut [Event], target: &Target, pages: usize) -> Result<Self> {
        let online = cpus::online()?;
        let (tids, chosen) = match target {
            Target::Cpus(chosen) => (vec![None], chosen.as_ref().unwrap_or(&online)),
            Target::Command(pid) => (vec![Some(*pid)], &online),
            Target::Running(running) => {
                (running.threads().iter().map(|t| Some(t.tid)).collect(), &online)
            }
        };
        let mut session = Self {
            descriptors: Vec::new(),
            rings: Vec::new(),
            watched: Vec::new(),
            every_cpu: *chosen == online,
        };
        let tracking = events.len() - 1;
        for (index, event) in events.iter_mut().enumerate() {
            // A task may be named or mapped on one CPU and sampled on another.
            let mut cpus = if index == tracking { &online } else { chosen }.clone();
            cpus.retain(|cpu| event.cpus.as_ref().is_none_or(|own| own.contains(cpu)));
            ensure!(
                !cpus.is_empty(),
                "{} exists on none of the CPUs that are recorded",
                event.name
            );
            let tids = if event.writer == Writer::Program { &[None][..] } else { &tids };
            let descriptors =
                session.open_event(event, tids, &cpus, matches!(target, Target::Command(_)))?;
            ensure!(
                !descriptors.is_empty(),
                "the target exited before {} could be opened",
                event.name
            );
            session.descriptors.push(descriptors);
        }
        session.watched = (0..session.descriptors[tracking].len()).collect();
        session.map_rings(pages, online.len())?;
        Ok(session)
    }

    fn open_event(
        &self,
        event: &mut Event,
        tids: &[Option<u32>],
        cpus: &[u32],
        from_exec: bool,
    ) -> Result<Vec<Descriptor>> {
        let mut descriptors = Vec::new();
        for (&tid, &cpu) in tids.iter().flat_map(|tid| cpus.iter().map(move |cpu| (tid, cpu))) {
            let opened = loop {
                let mut attr = kernel_attr(event);
                // An event that has had to leave its group must start by itself.
                attr.flags
                    .set(Flags::ENABLE_ON_EXEC, from_exec && attr.flags.contains(Flags::DISABLED));
                let leaders = event.leader.map(|leader| &self.descriptors[leader]);
                let leader =
                    match leaders.map(|all| all.iter().find(|d| (d.tid, d.cpu) == (tid, cpu))) {
                        Some(None) => break None, // The thread had gone when the leader was opened.
                        leader => leader.flatten().map(|leader| &leader.event),
                    };
                match PerfEvent::open(&attr, tid, cpu, leader) {
                    Ok(opened) => break Some(opened),
                    Err(error) if Errno::from_io_error(&error) == Some(Errno::SRCH) => break None,
                    Err(error)
                        if descriptors.is_empty()
                            && refusal::fall_back(event, &error, tid.is_some()) => {}
                    Err(error) => return Err(refusal::of_event(event, &error, tid.is_some())),
                }
            };
            if let Some(opened) = opened {
                descriptors.push(Descriptor { id: opened.id()?, event: opened, tid, cpu });
            }
        }
        Ok(descriptors)
    }

    fn map_rings(&mut self, pages: usize, count: usize) -> Result<()> {
        let mut owners = BTreeMap::<u32, &PerfEvent>::new();
        for Descriptor { event, cpu, .. } in self.descriptors.iter().rev().flatten() {
            match owners.get(cpu) {
                Some(owner) => {
                    event.share_ring(owner).context("cannot share a ring between events")?
                }
                None => {
                    self.rings.push(
                        Ring::map(event, pages)
                            .map_err(|error| refusal::of_ring(&error, pages, count))?,
                    );
                    owners.insert(*cpu, event);
                }
            }
        }
        Ok(())
    }

    pub fn ids(&self, event: usize) -> Vec<u64> {
        self.descriptors[event].iter().map(|descriptor| descriptor.id).collect()
    }

    /// An event's descriptor on each CPU, if it is open for all tasks.
    pub fn by_cpu(&self, event: usize) -> Option<Vec<(u32, &PerfEvent)>> {
        self.descriptors[event]
            .iter()
            .map(|d| d.tid.is_none().then_some((d.cpu, &d.event)))
            .collect()
    }

    pub fn has_every_cpu(&self) -> bool {
        self.every_cpu
    }

    pub fn set_enabled(&self, event: usize, enabled: bool) -> io::Result<()> {
        self.descriptors[event]
            .iter()
            .try_for_each(|descriptor| descriptor.event.set_enabled(enabled))
    }

    /// For each of an event's descriptors, its id and how many records it has lost.
    pub fn losses(&self, event: usize, attr: &Attr) -> io::Result<Vec<(u64, u64)>> {
        self.descriptors[event]
            .iter()
            .map(|d| Ok((d.id, d.event.lost(attr.read_format)?)))
            .collect()
    }

    /// Sleeps until there may be something to do. False once all of the target's tasks have exited.
    pub fn wait(&mut self, signals: &Signals) -> io::Result<bool> {
        let tracking = self.descriptors.last().map_or(&[][..], Vec::as_slice);
        let mut fds: Vec<_> = self
            .watched
            .iter()
            .map(|&at| PollFd::new(&tracking[at].event, PollFlags::IN))
            .collect();
        fds.push(PollFd::new(signals, PollFlags::IN));
        match poll(&mut fds, Some(&LONGEST_WAIT)) {
            Ok(_) | Err(Errno::INTR) => {}
            Err(error) => return Err(error.into()),
        }
        let mut alive = fds.iter().map(|fd| !fd.revents().contains(PollFlags::HUP));
        self.watched.retain(|_| alive.next() == Some(true));
        Ok(!self.watched.is_empty())
    }

    /// Gives `write` the contents of every ring, straight from the mapping. False if there were none.
    pub fn drain(&mut self, mut write: impl FnMut(&[u8]) -> io::Result<()>) -> io::Result<bool> {
        let mut found = false;
        for ring in &mut self.rings {
            found |= ring.drain(|pieces| pieces.into_iter().try_for_each(&mut write))?;
        }
        if found {
            write(&FINISHED_ROUND)?;
        }
        Ok(found)
    }
}

fn kernel_attr(event: &Event) -> Attr {
    match event.writer {
        Writer::Kernel => event.attr,
        Writer::Program => attr::program_output(&event.attr),
    }
}
