//! The open events of a run, and their rings.

mod refusal;
mod signals;
mod target;

use std::collections::BTreeMap;
use std::io;
use std::os::fd::BorrowedFd;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use probeline_format::attr::{Attr, Flags, software};
use probeline_sys::perf_event::PerfEvent;
use probeline_sys::ring::Ring;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;

pub use self::signals::Signals;
pub use self::target::{RunningTasks, Target};
use crate::events::{Event, Writer, attr};
use crate::host::cpus;

/// An event on one CPU, for one thread or for all.
pub struct Descriptor {
    pub event: PerfEvent,
    pub id: u64,
    pub tid: Option<u32>,
    pub cpu: u32,
}

pub struct Session {
    /// For each event. The last one follows the target, and owns the rings.
    descriptors: Vec<Vec<Descriptor>>,
    /// One for each CPU, shared by all events.
    rings: Vec<Ring>,
    /// The positions among the last event's descriptors of those whose tasks still live.
    watched: Vec<usize>,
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
        let mut session = Self { descriptors: Vec::new(), rings: Vec::new(), watched: Vec::new() };
        for event in events {
            // A task may be named or mapped on one CPU and sampled on another.
            let mut cpus =
                if event.attr.is_software(software::DUMMY) { &online } else { chosen }.clone();
            cpus.retain(|cpu| event.cpus.as_ref().is_none_or(|own| own.contains(cpu)));
            ensure!(
                !cpus.is_empty(),
                "{} exists on none of the CPUs that are recorded",
                event.name
            );
            let tids = if event.every_task { &[None][..] } else { &tids };
            let from_exec = matches!(target, Target::Command(_)) && !event.every_task;
            let descriptors = session.open_event(event, tids, &cpus, from_exec)?;
            ensure!(
                !descriptors.is_empty(),
                "the target exited before {} could be opened",
                event.name
            );
            session.descriptors.push(descriptors);
        }
        session.watched = (0..session.last_descriptors().len()).collect();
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

    pub fn descriptors(&self, event: usize) -> &[Descriptor] {
        &self.descriptors[event]
    }

    fn last_descriptors(&self) -> &[Descriptor] {
        self.descriptors.last().map_or(&[], Vec::as_slice)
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
    pub fn wait(&mut self, others: &[BorrowedFd], limit: Duration) -> io::Result<bool> {
        let tracking = self.last_descriptors();
        let mut fds: Vec<_> = self
            .watched
            .iter()
            .map(|&at| PollFd::new(&tracking[at].event, PollFlags::IN))
            .collect();
        fds.extend(others.iter().map(|fd| PollFd::new(fd, PollFlags::IN)));
        match poll(&mut fds, Timespec::try_from(limit).ok().as_ref()) {
            Ok(_) | Err(Errno::INTR) => {}
            Err(error) => return Err(error.into()),
        }
        let alive: Vec<_> = fds.iter().map(|fd| !fd.revents().contains(PollFlags::HUP)).collect();
        let mut alive = alive.into_iter();
        self.watched.retain(|_| alive.next() == Some(true));
        Ok(!self.watched.is_empty())
    }

    /// Gives `write` the contents of every ring, straight from the mapping. False if there were none.
    pub fn drain(&mut self, mut write: impl FnMut(&[u8]) -> io::Result<()>) -> io::Result<bool> {
        let mut found = false;
        for ring in &mut self.rings {
            found |= ring.drain(|pieces| pieces.into_iter().try_for_each(&mut write))?;
        }
        Ok(found)
    }

    /// Shows `look` the contents of every ring, and leaves them there.
    pub fn peek(&mut self, mut look: impl FnMut(&[u8])) {
        for ring in &mut self.rings {
            let _unconsumed = ring.drain(|pieces| {
                pieces.into_iter().for_each(&mut look);
                Err(())
            });
        }
    }
}

fn kernel_attr(event: &Event) -> Attr {
    match event.writer {
        Writer::Kernel => event.attr,
        Writer::Program | Writer::Recorder => attr::program_output(&event.attr),
    }
}
