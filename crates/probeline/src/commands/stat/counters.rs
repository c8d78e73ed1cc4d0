//! The events of one run, and what they have counted.
//!
//! The kernel does not count a program's events. Their count is that of their samples, lost ones included.

use std::collections::{BTreeSet, HashMap};
use std::io;
use std::time::Duration;

use anyhow::{Result, ensure};
use probeline_format::Records;
use probeline_format::attachment::ProgramSummary;
use probeline_format::attr::{Attr, Flags, pmu, software};
use probeline_format::kind;
use probeline_output::stat::{Counter, Reading};
use probeline_sys::perf_event::Counts;

use super::Args;
use crate::events::{Event, Lane, Selection, times};
use crate::filters::Rules;
use crate::host::pmu::Pmu;
use crate::messages::{UsageError, warn};
use crate::session::Target;
use crate::sources::Sources;

/// The size of a ring for programs' samples, and of one that has only the records of tasks.
const RING_PAGES: usize = 128;
const TASK_RING_PAGES: usize = 16;

pub struct Counters {
    pub sources: Sources,
    /// Each with its event's index.
    lines: Vec<(usize, Counter)>,
    /// How many samples have come with each id.
    samples: HashMap<u64, u64>,
    /// Whether each event has a filter, so that a lost sample may not have counted.
    is_filtered: Vec<bool>,
    records: Vec<u8>,
    scales: bool,
}

impl Counters {
    pub fn open(args: &Args, selection: Selection, rules: Rules, target: Target) -> Result<Self> {
        let is_filtered =
            (0..selection.events.len()).map(|event| rules.applies_to(event)).collect();
        let pages = if selection.objects.is_empty() { TASK_RING_PAGES } else { RING_PAGES };
        let sources = Sources::open(selection, rules, target, pages)?;
        let Sources { selection, session, objects, .. } = &sources;
        let mut lines = Vec::new();
        for (index, event) in selection.events[..selection.tracking].iter().enumerate() {
            let (name, attr) = (&event.name, &event.attr);
            ensure!(
                attr.sample_period > 0 || !objects.iter().any(|object| object.judges(index)),
                UsageError(format!(
                    "a program runs on the samples of {name}, which takes none while it is counted\n\
                 Give it a rate, with the term freq= or period=."
                ))
            );
            let (scale, unit) = unit(attr);
            let excluded = Flags::EXCLUDE_USER
                | Flags::EXCLUDE_KERNEL
                | Flags::EXCLUDE_HV
                | Flags::EXCLUDE_IDLE;
            let counter = Counter {
                name: name.clone(),
                cpu: None,
                cgroup: (!args.target.cgroup.is_empty())
                    .then(|| event.cgroup.as_ref().map(|it| it.name.clone()).unwrap_or_default()),
                event: (attr.pmu, attr.config),
                excluded: (attr.flags & excluded).bits(),
                is_supported: !session.is_absent(index) || attr.pmu == times::PMU,
                scale,
                unit,
            };
            let mut cpus: Vec<_> =
                session.descriptors(index).iter().map(|it| Some(it.cpu)).collect();
            if !args.no_aggr || cpus.is_empty() {
                cpus = vec![None];
            }
            lines.extend(cpus.into_iter().map(|cpu| (index, Counter { cpu, ..counter.clone() })));
        }
        let (samples, records, scales) = (HashMap::new(), Vec::new(), !args.no_scale);
        Ok(Self { sources, lines, samples, is_filtered, records, scales })
    }

    /// Counts the samples that wait in the rings.
    pub fn drain(&mut self) -> io::Result<()> {
        self.sources.follow_cpus();
        self.records.clear();
        let mut keep = |piece: &[u8]| io::Write::write_all(&mut self.records, piece);
        self.sources.drain(Lane::Ordinary, &mut keep)?;
        self.sources.drain(Lane::Tasks, |_| Ok(()))?;
        if self.sources.needs_another_round() {
            self.sources.drain(Lane::Ordinary, &mut keep)?;
            self.sources.drain(Lane::Tasks, |_| Ok(()))?;
        }
        let samples =
            Records::new(&self.records).map_while(Result::ok).filter(|it| it.kind == kind::SAMPLE);
        for id in samples.filter_map(|sample| sample.body.first_chunk().copied()) {
            *self.samples.entry(u64::from_ne_bytes(id)).or_default() += 1;
        }
        Ok(())
    }

    /// Each line's state. `clocks` are the times so far, as far as they are known, in the order of [`times::NAMES`].
    pub fn read(&mut self, clocks: &[Duration]) -> io::Result<Vec<Vec<Reading>>> {
        self.drain()?;
        let nanoseconds =
            |clock: u64| clocks.get(clock as usize).map_or(0, |time| time.as_nanos() as u64);
        let throughout =
            |count| Reading { count, enabled: nanoseconds(0), running: nanoseconds(0) };
        let line = |(index, Counter { cpu, .. }): &(usize, Counter)| {
            let Event { attr, lane, .. } = &self.sources.selection.events[*index];
            if attr.pmu == times::PMU {
                let is_known = attr.config < clocks.len() as u64;
                return Ok(Vec::from_iter(is_known.then(|| throughout(nanoseconds(attr.config)))));
            }
            let counts_lost = u64::from(!self.is_filtered[*index]);
            let own = self
                .sources
                .session
                .descriptors(*index)
                .iter()
                .filter(|it| cpu.is_none_or(|cpu| it.cpu == cpu));
            let own =
                own.map(|it| Ok((it.id, it.counts(attr)?))).collect::<io::Result<Vec<_>>>()?;
            if *lane == Lane::Counted {
                let reading = |(_, Counts { hits, enabled, running, .. })| Reading {
                    count: hits,
                    enabled,
                    running,
                };
                return Ok(own.into_iter().map(reading).collect());
            }
            // A descriptor that was opened late shares the id of another.
            let ids: BTreeSet<_> = own.iter().map(|(id, _)| id).collect();
            let kept: u64 = ids.into_iter().filter_map(|id| self.samples.get(id)).sum();
            let lost: u64 = own.iter().map(|(_, counts)| counts.lost).sum();
            let unsent = if cpu.is_none() { self.unsent(*index) } else { 0 };
            Ok(vec![throughout(kept + counts_lost * (lost + unsent))])
        };
        self.lines.iter().map(line).collect()
    }

    /// What each line has counted between two results of [`Self::read`], or up to one.
    pub fn between(
        &self,
        earlier: &[Vec<Reading>],
        later: &[Vec<Reading>],
    ) -> Vec<(Counter, Reading)> {
        let lines =
            self.lines.iter().zip(later).enumerate().map(|(line, ((_, counter), parts))| {
                let mut sum = Reading::default();
                for (part, now) in parts.iter().enumerate() {
                    let change = now.since(
                        earlier.get(line).and_then(|it| it.get(part).copied()).unwrap_or_default(),
                    );
                    // Each CPU or thread is scaled by itself, since their rates differ.
                    sum += if self.scales { change.scaled() } else { change };
                }
                (counter.clone(), sum)
            });
        lines.collect()
    }

    /// The samples that reached no CPU's ring.
    fn unsent(&self, event: usize) -> u64 {
        let Sources { objects, ring_buffers, .. } = &self.sources;
        let oversized =
            ring_buffers.iter().filter(|ring| ring.event == event).map(|ring| ring.oversized);
        objects
            .iter()
            .map(|object| object.unsent(event) + object.oversized(event))
            .chain(oversized)
            .sum()
    }

    /// Says what the counts leave out.
    pub fn warn_of_gaps(&self, is_per_cpu: bool) -> io::Result<()> {
        let Sources { selection, session, objects, .. } = &self.sources;
        for (index, Event { name, attr, lane, leader, .. }) in selection.events.iter().enumerate() {
            if leader.is_some_and(|leader| session.is_absent(leader)) && !session.is_absent(index) {
                warn(format_args!(
                    "{name} is not counted, since the leader of its group is not supported"
                ));
            }
            if session.counts(index, attr)?.is_evicted {
                warn(format_args!("{name} is pinned and found no counter, so its count is short"));
            }
            let left_out = match (*lane, self.is_filtered[index]) {
                (Lane::Ordinary, true) => session.counts(index, attr)?.lost + self.unsent(index),
                (Lane::Ordinary, false) if is_per_cpu => self.unsent(index),
                _ => 0,
            };
            if left_out > 0 {
                warn(format_args!(
                    "{left_out} samples of {name} were lost, and are not in its count"
                ));
            }
        }
        self.sources.gap_warnings(self.sources.gaps.iter().copied()).iter().for_each(warn);
        for object in objects {
            for ProgramSummary { name, missed, .. } in object.summaries() {
                if let Some(count @ 1..) = missed {
                    warn(format_args!(
                        "the kernel skipped program '{name}' {count} times, in any task"
                    ));
                }
            }
            object.failures().iter().for_each(warn);
            if object.saved_maps().next().is_some() {
                warn("stat shows no maps; record saves them");
            }
        }
        Ok(())
    }
}

fn unit(attr: &Attr) -> (f64, String) {
    match (attr.pmu, attr.config) {
        (pmu::SOFTWARE, software::CPU_CLOCK | software::TASK_CLOCK) => (1e-6, "msec".into()),
        (times::PMU, _) => (1.0, "ns".into()),
        (..=pmu::BREAKPOINT, _) => (1.0, String::new()),
        (number, _) => {
            let pmu = Pmu::all().into_iter().find(|pmu| pmu.number == number);
            pmu.and_then(|pmu| pmu.unit(attr)).unwrap_or((1.0, String::new()))
        }
    }
}
