//! The rings of a run: for each CPU, one in each lane that has events.

use std::collections::{BTreeMap, HashMap};
use std::io;

use anyhow::{Context, Result};
use probeline_format::rings;
use probeline_sys::overwritten_ring::OverwrittenRing;
use probeline_sys::perf_event::PerfEvent;
use probeline_sys::ring::Ring;

use super::refusal;
use crate::events::Lane;
use crate::host::cpus;

/// However small the rings for samples are, triggers and tasks get this many pages.
const FEWEST_SIDE_PAGES: usize = 32;

pub struct Rings {
    /// The size of a ring for samples.
    pages: usize,
    mapped: BTreeMap<(Lane, u32), Mapped>,
    /// For each descriptor that was opened late, the id by which the recording knows its event.
    aliases: HashMap<u64, u64>,
    scratch: Vec<u8>,
}

struct Mapped {
    owner: PerfEvent,
    memory: Memory,
    has_aliases: bool,
}

enum Memory {
    Drained(Ring),
    Overwritten(OverwrittenRing),
}

/// What the overwritten rings held.
#[derive(Default)]
pub struct Snapshot {
    pub records: Vec<u8>,
    /// Whether any ring has overwritten a record since the last one.
    pub has_gap: bool,
}

impl Rings {
    pub fn new(pages: usize) -> Self {
        Self { pages, mapped: BTreeMap::new(), aliases: HashMap::new(), scratch: Vec::new() }
    }

    fn pages(&self, lane: Lane) -> usize {
        match lane {
            Lane::Ordinary | Lane::Overwritten => self.pages,
            Lane::Counted => 0,
            Lane::Tasks | Lane::Trigger => (self.pages / 2).max(FEWEST_SIDE_PAGES),
        }
    }

    /// The bytes that one ring can hold.
    pub fn size(&self, lane: Lane) -> usize {
        self.pages(lane) * rustix::param::page_size()
    }

    /// The bytes that all rings together can hold.
    pub fn capacity(&self) -> u64 {
        self.mapped.keys().map(|&(lane, _)| self.size(lane) as u64).sum()
    }

    /// Leads an event's records to its lane's ring on `cpu`, which it maps if it is the first.
    pub fn connect(&mut self, event: &PerfEvent, lane: Lane, cpu: u32) -> Result<()> {
        if let Some(Mapped { owner, .. }) = self.mapped.get(&(lane, cpu)) {
            return event.share_ring(owner).context("cannot share a ring between events");
        }
        let pages = self.pages(lane);
        let memory = match lane {
            Lane::Overwritten => OverwrittenRing::map(event, pages).map(Memory::Overwritten),
            _ => Ring::map(event, pages).map(Memory::Drained),
        };
        let count = || cpus::online().map_or(1, |online| online.len());
        let memory = memory.map_err(|error| refusal::of_ring(&error, pages, count()))?;
        self.mapped
            .insert((lane, cpu), Mapped { owner: event.try_clone()?, memory, has_aliases: false });
        Ok(())
    }

    /// Makes the records with the id `new` bear `listed`, since no id can be added to a recording.
    pub fn alias(&mut self, lane: Lane, cpu: u32, new: u64, listed: u64) {
        self.aliases.insert(new, listed);
        self.mapped.entry((lane, cpu)).and_modify(|ring| ring.has_aliases = true);
    }

    /// Gives `write` the contents of a lane's rings, straight from the mapping. False if there were none.
    pub fn drain(
        &mut self,
        lane: Lane,
        mut write: impl FnMut(&[u8]) -> io::Result<()>,
    ) -> io::Result<bool> {
        let mut found = false;
        for (_, ring) in self.mapped.range_mut((lane, 0)..=(lane, u32::MAX)) {
            let Memory::Drained(memory) = &mut ring.memory else { continue };
            found |= memory.drain(|pieces| {
                if !ring.has_aliases {
                    return pieces.into_iter().try_for_each(&mut write);
                }
                self.scratch.clear();
                pieces.into_iter().for_each(|piece| self.scratch.extend_from_slice(piece));
                apply_aliases(&self.aliases, &mut self.scratch);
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
                    apply_aliases(&self.aliases, &mut self.scratch);
                    look(&self.scratch);
                    Err(())
                });
            }
        }
    }

    /// Copies the overwritten rings as they are at one moment. What comes meanwhile counts as lost.
    pub fn snapshot(&mut self) -> io::Result<Snapshot> {
        let mut snapshot = Snapshot::default();
        let lane = (Lane::Overwritten, 0)..=(Lane::Overwritten, u32::MAX);
        if self.mapped.range(lane.clone()).next().is_none() {
            return Ok(snapshot);
        }
        self.mapped.range(lane.clone()).try_for_each(|(_, ring)| ring.owner.pause_ring(true))?;
        // A write that began before the pause would tear the oldest record.
        cpus::wait_for_writers();
        for (_, ring) in self.mapped.range_mut(lane) {
            let Memory::Overwritten(memory) = &mut ring.memory else { continue };
            snapshot.has_gap |= memory.copy_new(&mut self.scratch);
            ring.owner.pause_ring(false)?;
            rings::put_in_order(&self.scratch, &mut snapshot.records);
        }
        apply_aliases(&self.aliases, &mut snapshot.records);
        Ok(snapshot)
    }
}

fn apply_aliases(aliases: &HashMap<u64, u64>, records: &mut [u8]) {
    if !aliases.is_empty() {
        rings::replace_ids(records, |id| aliases.get(&id).copied().unwrap_or(id));
    }
}
