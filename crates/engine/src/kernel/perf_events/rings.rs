//! The rings of a run: for each CPU, one of each kind that has events.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io;

use anyhow::{Context, Result};
use probeline_host::cpus;
use probeline_perf_data::attr::{Flags, ReadFormat};
use probeline_perf_data::rings;
use probeline_sys::overwritten_ring::OverwrittenRing;
use probeline_sys::perf_event::PerfEvent;
use probeline_sys::ring::Ring;

use super::callers::CallerFixups;
use super::losses::{self, RingLosses};
use super::{Descriptor, errors};
use crate::event::{Event, EventId, Events, PerEvent, RingKind, Role, Writer};
use crate::plan::BySize;
use crate::source::Snapshot;

/// Where the kernel counts no event's losses, up to this many events get rings of their own.
const MOST_SEPARATE_EVENTS: usize = 8;

/// The events that share each CPU's ring.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct RingGroup {
    pub ring_kind: RingKind,
    /// Whether it is never drained, and the kernel writes over its oldest records.
    pub is_overwritten: bool,
    /// The event that has it to itself, if any.
    owner: Option<EventId>,
    /// Whether that is a twin of another.
    is_twin: bool,
}

impl RingGroup {
    /// The group of each event.
    ///
    /// Newer kernels prepare one sample for software events that fire together, so all copies bear
    /// the id of the first. Such twins get rings of their own, which tell their samples apart.
    /// Such rings also tell whose samples were lost, where the kernel does not.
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
        let needs_own_count = |event: &Event| {
            event.role == Role::Requested && writes_to_ring(event) && !has_lost_count(event)
        };
        let are_few =
            events.iter().filter(|it| needs_own_count(it)).count() <= MOST_SEPARATE_EVENTS;
        let group = |(event_id, event): (EventId, &Event)| {
            let mut others = events.iter_enumerated().filter(|&(other, _)| other != event_id);
            let is_twin = takes_samples(event) && others.any(|(_, other)| are_twins(event, other));
            let is_alone = is_twin || (are_few && needs_own_count(event));
            Self {
                ring_kind: event.ring_kind,
                is_overwritten: event.is_overwritten_in_kernel(),
                owner: is_alone.then_some(event_id),
                is_twin,
            }
        };
        events.iter_enumerated().map(group).collect()
    }

    /// How many rings these groups have on one CPU.
    pub fn count(groups: &PerEvent<Self>) -> BySize {
        let mut rings = BySize::default();
        for group in BTreeSet::from_iter(groups) {
            match group.ring_kind {
                RingKind::Ordinary | RingKind::Overwritten => rings.samples += 1,
                RingKind::Tasks | RingKind::Trigger => rings.side += 1,
                RingKind::Counted => {}
            }
        }
        rings
    }
}

/// Whether the kernel or a program puts records of this event into a ring.
pub fn writes_to_ring(event: &Event) -> bool {
    event.ring_kind != RingKind::Counted
        && event.writer != Writer::Recorder
        && event.attr.sample_period > 0
}

fn has_lost_count(event: &Event) -> bool {
    event.attr.read_format.contains(ReadFormat::LOST)
}

#[derive(Default)]
pub struct Rings {
    /// The size of each ring.
    pub pages: BySize,
    mapped: BTreeMap<(RingGroup, u32), Mapped>,
    /// For each group whose losses we must count ourselves, its largest record.
    largest_records: BTreeMap<RingGroup, usize>,
    scratch: Vec<u8>,
    pub(super) callers: CallerFixups,
}

struct Mapped {
    owner: PerfEvent,
    memory: Memory,
    ids: Ids,
    losses: Option<RingLosses>,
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
    pub fn new(pages: BySize, events: &Events, groups: &PerEvent<RingGroup>) -> Self {
        let mut rings = Self { pages, ..Self::default() };
        for (event, &group) in events.iter().zip(groups) {
            if writes_to_ring(event) && !has_lost_count(event) {
                let largest = rings.largest_records.entry(group).or_default();
                *largest = losses::largest_record(event).max(*largest);
            }
        }
        rings
    }

    fn pages(&self, ring_kind: RingKind) -> usize {
        match ring_kind {
            RingKind::Ordinary | RingKind::Overwritten => self.pages.samples,
            RingKind::Counted => 0,
            RingKind::Tasks | RingKind::Trigger => self.pages.side,
        }
    }

    /// What a group's ring on each CPU has lost. There are none if the kernel counts that for each event.
    pub fn losses(&self, group: RingGroup) -> impl Iterator<Item = (u32, &RingLosses)> {
        let own = self.mapped.range((group, 0)..=(group, u32::MAX));
        own.filter_map(|(&(_, cpu), ring)| Some((cpu, ring.losses.as_ref()?)))
    }

    /// The bytes that one ring can hold.
    pub fn size(&self, ring_kind: RingKind) -> usize {
        self.pages(ring_kind) * rustix::param::page_size()
    }

    /// The bytes that all rings together can hold.
    pub fn capacity(&self) -> u64 {
        self.mapped.keys().map(|&(group, _)| self.size(group.ring_kind) as u64).sum()
    }

    /// Leads a descriptor's records to its group's ring on its CPU, which it maps if it is the first.
    pub fn connect(&mut self, descriptor: &Descriptor, group: RingGroup) -> Result<()> {
        let Descriptor { event, id, cpu, .. } = descriptor;
        if let Some(Mapped { owner, .. }) = self.mapped.get(&(group, *cpu)) {
            return event.share_ring(owner).context("cannot share a ring between events");
        }
        let pages = self.pages(group.ring_kind);
        let memory = match group.ring_kind {
            RingKind::Counted => return Ok(()),
            _ if group.is_overwritten => {
                OverwrittenRing::map(event, pages).map(Memory::Overwritten)
            }
            _ => Ring::map(event, pages).map(Memory::Drained),
        };
        let memory =
            memory.map_err(|error| errors::of_ring(&error, pages, cpus::online_count()))?;
        let ids =
            if group.is_twin { Ids::Fixed(*id) } else { Ids::Own { aliases: HashMap::new() } };
        let losses = self.largest_records.get(&group).copied().map(RingLosses::new);
        self.mapped
            .insert((group, *cpu), Mapped { owner: event.try_clone()?, memory, ids, losses });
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
        let size = self.size(ring_kind);
        for (_, ring) in
            self.mapped.iter_mut().filter(|((group, _), _)| group.ring_kind == ring_kind)
        {
            let Memory::Drained(memory) = &mut ring.memory else { continue };
            self.scratch.clear();
            found |= memory.drain(|pieces| {
                if ring.ids.change_nothing() && self.callers.0.is_empty() && ring.losses.is_none() {
                    return pieces.into_iter().try_for_each(&mut write);
                }
                pieces.into_iter().for_each(|piece| self.scratch.extend_from_slice(piece));
                Ok(())
            })?;
            if let Some(losses) = &mut ring.losses {
                losses.drained(&self.scratch, memory.waiting(), size);
            }
            if !self.scratch.is_empty() {
                ring.ids.apply(&mut self.scratch);
                self.callers.apply(&mut self.scratch, 0);
                write(&self.scratch)?;
            }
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
            let has_overwritten = memory.copy_new(&mut self.scratch);
            snapshot.has_gap |= has_overwritten;
            ring.owner.pause_ring(false)?;
            let start = snapshot.records.len();
            rings::put_in_order(&self.scratch, &mut snapshot.records);
            if let Some(losses) = &mut ring.losses {
                losses.paused(&snapshot.records[start..], has_overwritten);
            }
            ring.ids.apply(&mut snapshot.records[start..]);
            self.callers.apply(&mut snapshot.records, start);
        }
        Ok(snapshot)
    }
}
