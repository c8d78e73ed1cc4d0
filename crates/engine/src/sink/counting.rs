//! The sink that only counts.
//!
//! The kernel does not count a program's events. Their count is that of their tally or, if they can
//! have none, that of their samples, lost ones included.

use std::collections::{BTreeSet, HashMap};
use std::io::{self, Write};
use std::ops::ControlFlow;
use std::time::Duration;

use anyhow::{Result, ensure};
use probeline_host::cpus;
use probeline_host::diagnostics::UsageError;
use probeline_host::pmu::Unit;
use probeline_output::stat::{Counter, Reading, Table};
use probeline_perf_data::attachment::ProgramSummary;
use probeline_perf_data::attr::{Flags, pmu, software};
use probeline_perf_data::{Records, kind};
use probeline_sys::perf_event::CounterValues;
use probeline_sys::workload::children_times;

use super::{Sink, Stopped};
use crate::event::{Event, EventId, RingKind, Role, times};
use crate::kernel::Session;
use crate::source::{LONGEST_WAIT, Source, gap_warnings};

/// How counts are divided and adjusted.
#[derive(Clone, Copy)]
pub struct CountOptions {
    /// Whether each CPU gets a line of its own.
    pub is_per_cpu: bool,
    /// Whether lines name their cgroups.
    pub shows_cgroups: bool,
    /// Whether a multiplexed count is scaled up to the whole time.
    pub scales: bool,
    /// Whether counts are reported for each interval.
    pub has_intervals: bool,
    /// The number of intervals after which the run ends.
    pub most_intervals: Option<u64>,
}

/// What a whole run counted.
pub struct Totals {
    /// Each line's event and count.
    pub lines: Vec<(Counter, Reading)>,
    /// How long it counted.
    pub elapsed: Duration,
    /// The command's user and system time, if it was the target and has ended.
    pub times: Option<[Duration; 2]>,
    /// What the counts leave out.
    pub warnings: Vec<String>,
}

/// Is given each interval's counts, its number, and the time at which it ended.
type IntervalHandler<'a> = &'a dyn Fn(&Table, u64, Duration) -> Result<()>;

/// For each line, the reading of each of its descriptors.
type Readings = Vec<Vec<Reading>>;

/// Reads a run's counters, at its end and at the end of each interval.
pub struct CountingSink<'a> {
    options: CountOptions,
    /// Each line, with the events whose counts it adds up.
    lines: Vec<(Vec<EventId>, Counter)>,
    /// How many samples have come with each id.
    samples: HashMap<u64, u64>,
    records: Vec<u8>,
    /// The user and system time of our earlier children.
    earlier_times: [Duration; 2],
    on_interval: IntervalHandler<'a>,
    intervals: u64,
    /// The readings at the end of the last interval, and when that was.
    last_interval: (Readings, Duration),
}

impl<'a> CountingSink<'a> {
    /// Fails if one of the events cannot be counted.
    pub fn new(
        options: CountOptions,
        session: &Session,
        on_interval: IntervalHandler<'a>,
    ) -> Result<Self> {
        let mut lines: Vec<(Vec<EventId>, Counter)> = Vec::new();
        let events = session.evlist.events.iter_enumerated();
        for (id, event) in events.filter(|(_, event)| event.role == Role::Requested) {
            let (name, attr) = (&event.name, &event.attr);
            ensure!(
                attr.sample_period > 0 || !session.is_filtered_by_program(id),
                UsageError(format!(
                    "a program runs on the samples of {name}, which takes none while it is counted\n\
                     Give it a rate, with the term freq= or period=."
                ))
            );
            let is_supported = !session.perf_events.is_absent(id) || event.is_never_opened();
            let sum_name = event.sum_name.as_ref().filter(|_| !options.is_per_cpu && is_supported);
            let has_copy = |(ids, line): &&mut (Vec<EventId>, Counter)| {
                session.evlist.events[ids[0]].place == event.place && Some(&line.name) == sum_name
            };
            if let Some((ids, _)) = lines.iter_mut().find(has_copy) {
                ids.push(id);
                continue;
            }
            let (scale, unit) = unit(event);
            let excluded = Flags::EXCLUDE_USER
                | Flags::EXCLUDE_KERNEL
                | Flags::EXCLUDE_HV
                | Flags::EXCLUDE_IDLE;
            let cgroup = event.cgroup.as_ref().map(|it| it.name.clone()).unwrap_or_default();
            let counter = Counter {
                name: sum_name.unwrap_or(name).clone(),
                cpu: None,
                cgroup: options.shows_cgroups.then_some(cgroup),
                event: (attr.pmu, attr.config),
                excluded: (attr.flags & excluded).bits(),
                is_supported,
                scale,
                unit,
            };
            let mut cpus: Vec<_> =
                session.perf_events.descriptors(id).iter().map(|it| Some(it.cpu)).collect();
            if event.tally.is_some() {
                cpus = cpus::online()?
                    .into_iter()
                    .filter(|&it| session.target.has_cpu(it))
                    .map(Some)
                    .collect();
            }
            if !options.is_per_cpu || cpus.is_empty() {
                cpus = vec![None];
            }
            lines
                .extend(cpus.into_iter().map(|cpu| (vec![id], Counter { cpu, ..counter.clone() })));
        }
        Ok(Self {
            options,
            lines,
            samples: HashMap::new(),
            records: Vec::new(),
            earlier_times: children_times(),
            on_interval,
            intervals: 0,
            last_interval: Default::default(),
        })
    }

    /// Ends the last interval, and reads the counters for the last time.
    pub fn finish(mut self, session: &mut Session, stopped: &Stopped) -> Result<Totals> {
        let (elapsed, now) = (stopped.elapsed.unwrap_or_default(), children_times());
        let times = stopped
            .has_target_exited
            .then(|| [0, 1].map(|at| now[at].saturating_sub(self.earlier_times[at])));
        let clocks: Vec<_> = [elapsed].into_iter().chain(times.into_iter().flatten()).collect();
        if self.options.has_intervals {
            self.end_interval(session, &clocks)?;
        }
        let readings = self.read(session, &clocks)?;
        let (lines, warnings) =
            (self.between(&[], &readings), warnings(session, self.options.is_per_cpu)?);
        Ok(Totals { lines, elapsed, times, warnings })
    }

    fn end_interval(&mut self, session: &mut Session, clocks: &[Duration]) -> Result<()> {
        let (readings, now) = (self.read(session, clocks)?, clocks[0]);
        let (earlier, start) = &self.last_interval;
        let mut table = Table::default();
        table.add(self.between(earlier, &readings), now.saturating_sub(*start));
        (self.on_interval)(&table, self.intervals, now)?;
        self.last_interval = (readings, now);
        self.intervals += 1;
        Ok(())
    }

    /// Counts the samples that wait in the rings.
    fn count_samples(&mut self, session: &mut Session) -> io::Result<()> {
        self.records.clear();
        drain(session, |records| self.records.write_all(records))?;
        let samples =
            Records::new(&self.records).map_while(Result::ok).filter(|it| it.kind == kind::SAMPLE);
        for id in samples.filter_map(|sample| sample.body.first_chunk().copied()) {
            *self.samples.entry(u64::from_ne_bytes(id)).or_default() += 1;
        }
        Ok(())
    }

    /// `clocks` are the times so far, as far as they are known, in the order of [`times::NAMES`].
    fn read(&mut self, session: &mut Session, clocks: &[Duration]) -> io::Result<Readings> {
        self.count_samples(session)?;
        let nanoseconds =
            |clock: u64| clocks.get(clock as usize).map(|time| time.as_nanos() as u64);
        let elapsed = nanoseconds(0).unwrap_or(0);
        let throughout = |count| Reading { count, enabled: elapsed, running: elapsed };
        let of_event = |id: EventId, cpu: Option<u32>| -> io::Result<Vec<Reading>> {
            let Event { attr, ring_kind, tally, .. } = &session.evlist.events[id];
            if let Some((planned, tallies)) = tally.as_ref().zip(session.tallies.as_ref()) {
                let counts = (0..).zip(tallies.counts(planned)?);
                let own = counts.filter(|&(own, _)| cpu.is_none_or(|cpu| cpu == own));
                return Ok(vec![throughout(own.map(|(_, count)| count).sum())]);
            }
            if attr.pmu == times::PMU {
                return Ok(Vec::from_iter(nanoseconds(attr.config).map(throughout)));
            }
            let own = session
                .perf_events
                .descriptors(id)
                .iter()
                .filter(|it| cpu.is_none_or(|cpu| it.cpu == cpu));
            let own =
                own.map(|it| Ok((it.id, it.counts(attr)?))).collect::<io::Result<Vec<_>>>()?;
            if *ring_kind == RingKind::Counted {
                let reading = |(_, CounterValues { hits, enabled, running, .. })| Reading {
                    count: hits,
                    enabled,
                    running,
                };
                return Ok(own.into_iter().map(reading).collect());
            }
            // A descriptor that was opened late shares the id of another.
            let ids: BTreeSet<_> = own.iter().map(|(id, _)| id).collect();
            let mut count = ids.into_iter().filter_map(|id| self.samples.get(id)).sum();
            // With a filter, a lost sample may not have counted.
            if !session.filters.applies_to(id) {
                count += own.iter().map(|(_, counts)| counts.lost).sum::<u64>();
                count += session.perf_events.reported_losses(id, cpu);
                if cpu.is_none() {
                    count += session.unsent(id) + session.oversized(id);
                }
            }
            Ok(vec![throughout(count)])
        };
        let line = |(ids, Counter { cpu, .. }): &(Vec<EventId>, Counter)| {
            let each = ids.iter().map(|&id| of_event(id, *cpu)).collect::<io::Result<Vec<_>>>()?;
            Ok(each.concat())
        };
        self.lines.iter().map(line).collect()
    }

    /// What each line has counted between two results of [`Self::read`], or up to one.
    fn between(&self, earlier: &[Vec<Reading>], later: &[Vec<Reading>]) -> Vec<(Counter, Reading)> {
        let lines =
            self.lines.iter().zip(later).enumerate().map(|(line, ((_, counter), parts))| {
                let mut sum = Reading::default();
                for (part, now) in parts.iter().enumerate() {
                    let before = earlier.get(line).and_then(|parts| parts.get(part));
                    let change = now.since(before.copied().unwrap_or_default());
                    // Each CPU or thread is scaled by itself, since their rates differ.
                    sum += if self.options.scales { change.scaled() } else { change };
                }
                (counter.clone(), sum)
            });
        lines.collect()
    }
}

/// Empties the rings, and gives `write` what may hold samples.
pub(super) fn drain(
    session: &mut Session,
    mut write: impl FnMut(&[u8]) -> io::Result<()>,
) -> io::Result<()> {
    session.follow_cpus();
    for _ in 0..2 {
        session.drain(RingKind::Ordinary, &mut write)?;
        session.drain(RingKind::Tasks, |_| Ok(()))?;
        if !session.needs_another_round() {
            break;
        }
    }
    Ok(())
}

/// A task can lose its counters, and only the records of tasks show that.
pub(super) fn longest_wait(session: &Session) -> Option<Duration> {
    session.target.follows_tasks().then_some(LONGEST_WAIT)
}

/// What the counts leave out.
pub(super) fn warnings(session: &mut Session, is_per_cpu: bool) -> Result<Vec<String>> {
    let (mut warnings, gaps) = (Vec::new(), session.take_gaps());
    let is_absent = |event| session.perf_events.is_absent(event);
    for (id, counts) in session.counts()?.into_iter_enumerated() {
        let Event { name, ring_kind, leader, .. } = &session.evlist.events[id];
        if leader.is_some_and(is_absent) && !is_absent(id) {
            warnings.push(format!(
                "{name} is not counted, since the leader of its group is not supported"
            ));
        }
        if counts.is_evicted {
            warnings.push(format!("{name} is pinned and found no counter, so its count is short"));
        }
        let left_out = match ring_kind {
            RingKind::Ordinary if session.filters.applies_to(id) => counts.lost(),
            RingKind::Ordinary if is_per_cpu => counts.unsent + counts.oversized,
            _ => 0,
        };
        if left_out > 0 {
            warnings
                .push(format!("{left_out} samples of {name} were lost, and are not in its count"));
        }
    }
    warnings.extend(gap_warnings(&session.evlist, gaps.into_iter()));
    for object in session.object_reports() {
        for ProgramSummary { name, missed, .. } in object.programs {
            if let Some(count @ 1..) = missed {
                warnings.push(format!(
                    "the kernel skipped program '{name}' {count} times, in any task"
                ));
            }
        }
        warnings.extend(object.failures);
    }
    if !session.saved_maps().is_empty() {
        warnings.push(
            "stat shows no maps; record saves them, and stat --by comm shows a latency".into(),
        );
    }
    Ok(warnings)
}

impl Sink<Session> for CountingSink<'_> {
    fn longest_wait(&self, session: &Session) -> Option<Duration> {
        longest_wait(session)
    }

    fn drain(&mut self, session: &mut Session) -> Result<ControlFlow<()>> {
        Ok(self.count_samples(session).map(ControlFlow::Continue)?)
    }

    fn drain_tasks(&mut self, session: &mut Session) -> Result<()> {
        Ok(self.count_samples(session)?)
    }

    fn flush(&mut self, session: &mut Session, elapsed: Duration) -> Result<ControlFlow<()>> {
        // The last interval is ended by `finish`, when the counters have stopped.
        if self.options.most_intervals == Some(self.intervals + 1) {
            return Ok(ControlFlow::Break(()));
        }
        self.end_interval(session, &[elapsed]).map(ControlFlow::Continue)
    }
}

fn unit(Event { attr, unit, .. }: &Event) -> (f64, String) {
    match (unit, attr.pmu, attr.config) {
        (Some(Unit { scale, name }), ..) => (*scale, name.clone()),
        (_, pmu::SOFTWARE, software::CPU_CLOCK | software::TASK_CLOCK) => (1e-6, "msec".into()),
        (_, times::PMU, _) => (1.0, "ns".into()),
        _ => (1.0, String::new()),
    }
}
