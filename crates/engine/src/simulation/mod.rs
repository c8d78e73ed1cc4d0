//! A [`Source`] that stands in for the kernel, so that whole runs can be tested in milliseconds.
//!
//! It produces numbered samples on a clock of its own, and keeps the true count of each fate.

mod option_pairs;

use std::collections::VecDeque;
use std::io;
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use probeline_ctypes::payload::SavedMap;
use probeline_perf_data::attachment::Gap;
use probeline_perf_data::attr::{Attr, Flags, SampleType};
use probeline_perf_data::write::SyntheticRecords;
use probeline_perf_data::{Origin, Sample, kind};
use probeline_sys::bpf::Program;

use crate::event::{Event, EventId, Evlist, PerEvent, RingKind, Role};
use crate::plan::{BySize, Plan};
use crate::source::{
    EventCounts, FilterOutcome, ObjectReport, RingSizes, Scope, Snapshot, Source, Synthesized,
};

/// The target lives for `TICKS` steps of the clock.
const TICK: Duration = Duration::from_millis(10);
const TICKS: u64 = 30;
const SAMPLES_PER_TICK: usize = 10;
const TICKS_PER_TRIGGER: u64 = 9;
const RECORDS_PER_PAGE: usize = 8;
/// No process has this id.
const PID: u32 = 1 << 23;

pub struct Simulation {
    evlist: Evlist,
    pub events: PerEvent<SimulatedEvent>,
    ring_pages: usize,
    start: Instant,
    ticks: u64,
    /// Each record gets the next one as its time, by which a test knows it.
    serial: u64,
    has_overwritten: bool,
}

#[derive(Default)]
pub struct SimulatedEvent {
    is_enabled: bool,
    has_filter: bool,
    ring: VecDeque<Vec<u8>>,
    /// How many samples or context switches it has produced.
    pub produced: u64,
    pub counts: EventCounts,
    pub overwritten: u64,
}

impl Simulation {
    pub fn new(Plan { evlist, rules, ring_sizing, .. }: Plan) -> Self {
        let event =
            |rule: &Option<_>| SimulatedEvent { has_filter: rule.is_some(), ..<_>::default() };
        let events = rules.0.iter().map(event).collect();
        Self {
            evlist,
            events,
            ring_pages: ring_sizing.pages(BySize { samples: 1, side: 0 }).samples,
            start: Instant::now(),
            ticks: 0,
            serial: 0,
            has_overwritten: false,
        }
    }

    fn tick(&mut self) {
        self.ticks += 1;
        for id in self.events.indices() {
            let Event { attr, role, ring_kind, .. } = self.evlist.events[id];
            let count = match (role, ring_kind) {
                _ if !self.events[id].is_enabled => 0,
                (Role::SideBand, _) => usize::from(attr.flags.contains(Flags::CONTEXT_SWITCH)),
                (_, RingKind::Trigger) => usize::from(self.ticks.is_multiple_of(TICKS_PER_TRIGGER)),
                _ => SAMPLES_PER_TICK,
            };
            for _ in 0..count {
                self.produce(id);
            }
        }
    }

    fn produce(&mut self, id: EventId) {
        self.serial += 1;
        let Event { attr, role, ring_kind, .. } = &self.evlist.events[id];
        let (pid, record_id) = (PID as i32, self.ids(id)[0]);
        let origin =
            Origin { pid, tid: pid, time: self.serial, id: record_id, ..Origin::default() };
        let mut record = Vec::new();
        match role {
            Role::Requested => {
                Sample { origin, ..Sample::default() }.write(attr, &mut record).unwrap()
            }
            Role::SideBand => record = context_switch(attr, origin),
        }
        let event = &mut self.events[id];
        event.produced += 1;
        if event.has_filter && event.produced.is_multiple_of(2) {
            event.counts.filtered += 1;
            return;
        }
        if event.ring.len() == self.ring_pages * RECORDS_PER_PAGE {
            if *ring_kind != RingKind::Overwritten {
                event.counts.lost_in_rings += 1;
                return;
            }
            event.ring.pop_front();
            event.overwritten += 1;
            self.has_overwritten = true;
        }
        event.ring.push_back(record);
    }

    fn empty_rings(&mut self, kind: RingKind) -> Vec<u8> {
        let events = self.evlist.events.iter().zip(&mut self.events);
        let own = events.filter(|(event, _)| event.ring_kind == kind);
        own.flat_map(|(_, event)| event.ring.drain(..)).flatten().collect()
    }
}

fn context_switch(attr: &Attr, origin: Origin) -> Vec<u8> {
    let mut words = vec![u64::from(PID) << 32 | u64::from(PID), origin.time];
    if attr.sample_type.contains(SampleType::CPU) {
        words.push(0);
    }
    words.push(origin.id);
    words.insert(0, u64::from(kind::SWITCH) | (8 * (words.len() as u64 + 1)) << 48);
    words.into_iter().flat_map(u64::to_le_bytes).collect()
}

impl Source for Simulation {
    fn evlist(&self) -> &Evlist {
        &self.evlist
    }

    fn ids(&self, event: EventId) -> Vec<u64> {
        vec![100 + u64::from(event.raw())]
    }

    fn run_on_samples(&mut self, _: &Program) -> io::Result<Vec<EventId>> {
        Ok(Vec::new())
    }

    fn ring_sizes(&self) -> RingSizes {
        RingSizes { pages: self.ring_pages, total_bytes: 0 }
    }

    fn now(&self) -> Instant {
        self.start + TICK * self.ticks as u32
    }

    fn set_enabled(&mut self, enabled: bool, scope: &Scope) -> io::Result<()> {
        for &id in &scope.events {
            self.events[id].is_enabled = enabled;
        }
        Ok(())
    }

    fn wait_for_programs(&self) {}

    fn wait(&mut self, others: &[BorrowedFd], _limit: Option<Duration>) -> io::Result<Vec<bool>> {
        self.tick();
        Ok(vec![false; others.len()])
    }

    fn has_tasks(&self) -> bool {
        self.ticks < TICKS
    }

    fn follow_cpus(&mut self) {}

    fn drain(
        &mut self,
        kind: RingKind,
        mut write: impl FnMut(&[u8]) -> io::Result<()>,
    ) -> io::Result<bool> {
        if kind == RingKind::Overwritten {
            return Ok(false);
        }
        let records = self.empty_rings(kind);
        write(&records).map(|()| !records.is_empty())
    }

    fn drain_triggers(&mut self, write: impl FnMut(&[u8]) -> io::Result<()>) -> io::Result<bool> {
        self.drain(RingKind::Trigger, write)
    }

    fn needs_another_round(&self) -> bool {
        false
    }

    fn snapshot(&mut self) -> io::Result<Snapshot> {
        let has_gap = std::mem::take(&mut self.has_overwritten);
        Ok(Snapshot {
            records: self.empty_rings(RingKind::Overwritten),
            has_gap,
            live_sites: Vec::new(),
        })
    }

    fn describe_payloads(&self) -> Result<Vec<u8>> {
        Ok(Vec::new())
    }

    fn synthesize(&mut self) -> io::Result<Synthesized> {
        let mut records = SyntheticRecords::new(self.evlist.first_attr());
        records.name(PID, PID, b"simulated");
        let records = records.as_bytes().to_vec();
        Ok(Synthesized { records: records.clone(), again: Arc::new(move || records.clone()) })
    }

    fn counts(&self) -> Result<PerEvent<EventCounts>> {
        let counts =
            |event: &SimulatedEvent| EventCounts { produced: Some(event.produced), ..event.counts };
        Ok(self.events.iter().map(counts).collect())
    }

    fn take_gaps(&mut self) -> Vec<(EventId, Gap)> {
        Vec::new()
    }

    fn filter_outcomes(&self) -> Result<Vec<FilterOutcome>> {
        Ok(Vec::new())
    }

    fn object_reports(&self) -> Vec<ObjectReport> {
        Vec::new()
    }

    fn saved_maps(&self) -> Vec<Result<SavedMap>> {
        Vec::new()
    }
}
