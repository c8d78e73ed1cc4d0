//! The rings of a run: for each CPU, one of each kind that has events.

use std::collections::{BTreeMap, HashMap};
use std::io;

use anyhow::{Context, Result};
use probeline_host::cpus;
use probeline_perf_data::attr::Flags;
use probeline_perf_data::rings;
use probeline_sys::overwritten_ring::OverwrittenRing;
use probeline_sys::perf_event::PerfEvent;
use probeline_sys::ring::Ring;

use super::callers::CallerFixups;
use super::{Descriptor, errors};
use crate::event::{Event, EventId, Events, PerEvent, RingKind};
use crate::source::Snapshot;

/// However small the rings for samples are, triggers and tasks get this many pages.
const FEWEST_SIDE_PAGES: usize = 32;

/// The events that share each CPU's ring.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct RingGroup {
    pub ring_kind: RingKind,
    /// The only event in it, if that is a twin of another.
    twin: Option<EventId>,
}

impl RingGroup {
    /// The group of each event.
    ///
    /// Newer kernels prepare one sample for software events that fire together, so all copies bear
    /// the id of the first. Such twins get rings of their own, which tell their samples apart.
    pub fn assign(events: &Events) -> PerEvent<Self> {
        let takes_samples = |event: &Event| {
            event.attr.shares_samples()
                && event.attr.sample_period > 0
                && event.ring_kind != RingKind::Counted
        };
        let are_twins = |one: &Event, other: &Event| {
            let excluded = one.attr.flags | other.attr.flags;
            takes_samples(one)
                && takes_samples(other)
                && one.attr.config == other.attr.config
                && !excluded.contains(Flags::EXCLUDE_USER | Flags::EXCLUDE_KERNEL)
        };
        let group = |(event_id, event): (EventId, &Event)| {
            let mut others = events.iter_enumerated().filter(|&(other, _)| other != event_id);
            let has_twin = takes_samples(event) && others.any(|(_, other)| are_twins(event, other));
            Self { ring_kind: event.ring_kind, twin: has_twin.then_some(event_id) }
        };
        events.iter_enumerated().map(group).collect()
    }
}

#[derive(Default)]
pub struct Rings {
    /// The size of a ring for samples.
    pub pages: usize,
    mapped: BTreeMap<(RingGroup, u32), Mapped>,
    scratch: Vec<u8>,
    pub(super) callers: CallerFixups,
}

struct Mapped {
    owner: PerfEvent,
    memory: Memory,
    ids: Ids,
}

/// The ids that a ring's records are given.
enum Ids {
    /// Records keep their ids, except that a descriptor that was opened late gets one that the file lists.
    Own { aliases: HashMap<u64, u64> },
    /// Every record gets this id, since only one event writes to the ring.
    Fixed(u64),
}

impl Ids {
    fn change_nothing(&self) -> bool {
        matches!(self, Self::Own { aliases } if aliases.is_empty())
    }

    fn apply(&self, records: &mut [u8]) {
        match self {
            _ if self.change_nothing() => {}
            Self::Own { aliases } => {
                rings::replace_ids(records, |id| aliases.get(&id).copied().unwrap_or(id));
            }
            &Self::Fixed(id) => rings::replace_ids(records, |_| id),
        }
    }
}

enum Memory {
    Drained(Ring),
    Overwritten(OverwrittenRing),
}

impl Rings {
    pub fn new(pages: usize) -> Self {
        Self { pages, ..Self::default() }
    }

    fn pages(&self, group: RingGroup) -> usize {
        match group.ring_kind {
            RingKind::Ordinary | RingKind::Overwritten => self.pages,
            RingKind::Counted => 0,
            RingKind::Tasks | RingKind::Trigger => (self.pages / 2).max(FEWEST_SIDE_PAGES),
        }
    }

    /// The bytes that one ring can hold.
    pub fn size(&self, group: RingGroup) -> usize {
        self.pages(group) * rustix::param::page_size()
    }

    /// The bytes that all rings together can hold.
    pub fn capacity(&self) -> u64 {
        self.mapped.keys().map(|&(group, _)| self.size(group) as u64).sum()
    }

    /// Leads a descriptor's records to its group's ring on its CPU, which it maps if it is the first.
    pub fn connect(&mut self, descriptor: &Descriptor, group: RingGroup) -> Result<()> {
        let Descriptor { event, id, cpu, .. } = descriptor;
        if let Some(Mapped { owner, .. }) = self.mapped.get(&(group, *cpu)) {
            return event.share_ring(owner).context("cannot share a ring between events");
        }
        let pages = self.pages(group);
        let memory = match group.ring_kind {
            RingKind::Counted => return Ok(()),
            RingKind::Overwritten => OverwrittenRing::map(event, pages).map(Memory::Overwritten),
            _ => Ring::map(event, pages).map(Memory::Drained),
        };
        let count = || cpus::online().map_or(1, |online| online.len());
        let memory = memory.map_err(|error| errors::of_ring(&error, pages, count()))?;
        let ids = match group.twin {
            Some(_) => Ids::Fixed(*id),
            None => Ids::Own { aliases: HashMap::new() },
        };
        self.mapped.insert((group, *cpu), Mapped { owner: event.try_clone()?, memory, ids });
        Ok(())
    }

    /// Makes the records of a descriptor that is connected bear the id `listed`.
    pub fn alias(&mut self, group: RingGroup, descriptor: &Descriptor, listed: u64) {
        match self.mapped.get_mut(&(group, descriptor.cpu)).map(|ring| &mut ring.ids) {
            Some(Ids::Own { aliases }) => drop(aliases.insert(descriptor.id, listed)),
            Some(Ids::Fixed(id)) => *id = listed,
            None => {}
        }
    }

    /// Gives `write` the contents of the rings of one kind, straight from the mapping. False if there were none.
    pub fn drain(
        &mut self,
        ring_kind: RingKind,
        mut write: impl FnMut(&[u8]) -> io::Result<()>,
    ) -> io::Result<bool> {
        let mut found = false;
        for (_, ring) in
            self.mapped.iter_mut().filter(|((group, _), _)| group.ring_kind == ring_kind)
        {
            let Memory::Drained(memory) = &mut ring.memory else { continue };
            found |= memory.drain(|pieces| {
                if ring.ids.change_nothing() && self.callers.0.is_empty() {
                    return pieces.into_iter().try_for_each(&mut write);
                }
                self.scratch.clear();
                pieces.into_iter().for_each(|piece| self.scratch.extend_from_slice(piece));
                ring.ids.apply(&mut self.scratch);
                self.callers.apply(&mut self.scratch, 0);
                write(&self.scratch)
            })?;
        }
        Ok(found)
    }

    /// Shows `look` the contents of every ring that is drained, and leaves them there.
    pub fn peek(&mut self, mut look: impl FnMut(&[u8])) {
        for ring in self.mapped.values_mut() {
            if let Memory::Drained(memory) = &mut ring.memory {
                let _unconsumed = memory.drain(|pieces| {
                    self.scratch.clear();
                    pieces.into_iter().for_each(|piece| self.scratch.extend_from_slice(piece));
                    ring.ids.apply(&mut self.scratch);
                    look(&self.scratch);
                    Err(())
                });
            }
        }
    }

    /// Copies the overwritten rings as they are at one moment. What comes meanwhile counts as lost.
    pub fn snapshot(&mut self) -> io::Result<Snapshot> {
        let mut snapshot = Snapshot::default();
        let is_overwritten = |ring: &&mut Mapped| matches!(ring.memory, Memory::Overwritten(_));
        let overwritten: Vec<_> = self.mapped.values_mut().filter(is_overwritten).collect();
        if overwritten.is_empty() {
            return Ok(snapshot);
        }
        overwritten.iter().try_for_each(|ring| ring.owner.pause_ring(true))?;
        // A write that began before the pause would tear the oldest record.
        cpus::wait_for_writers();
        for ring in overwritten {
            let Memory::Overwritten(memory) = &mut ring.memory else { continue };
            snapshot.has_gap |= memory.copy_new(&mut self.scratch);
            ring.owner.pause_ring(false)?;
            let start = snapshot.records.len();
            rings::put_in_order(&self.scratch, &mut snapshot.records);
            ring.ids.apply(&mut snapshot.records[start..]);
            self.callers.apply(&mut snapshot.records, start);
        }
        Ok(snapshot)
    }
}
