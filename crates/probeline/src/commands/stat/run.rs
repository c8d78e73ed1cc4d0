//! One run, from opening its counters to reading them for the last time.

use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use probeline_format::attr::Flags;
use probeline_output::stat::{Counter, Reading, Table};
use probeline_sys::workload::{HeldWorkload, Workload, children_times};

use super::counters::Counters;
use super::{Args, Report};
use crate::events::{Event, Role, Selection};
use crate::filters::Rules;
use crate::host::cpus;
use crate::messages::{UsageError, warn};
use crate::programs;
use crate::session::{Signals, Target};
use crate::sources::LONGEST_WAIT;

pub struct Run<'a> {
    args: &'a Args,
    counters: Counters,
    held: Option<HeldWorkload>,
    pub workload: Option<Workload>,
    /// When counting started.
    start: Instant,
    /// The user and system time of our earlier children.
    earlier_times: [Duration; 2],
    /// The state at the end of the last interval, and when that was.
    printed: (Vec<Vec<Reading>>, Duration),
    intervals: u64,
}

/// What a whole run counted.
pub struct Totals {
    pub lines: Vec<(Counter, Reading)>,
    pub elapsed: Duration,
    /// The command's user and system time, if it was the target and has ended.
    pub times: Option<[Duration; 2]>,
    /// The signal that stopped the run.
    pub stop: Option<i32>,
}

impl<'a> Run<'a> {
    /// Does everything that can fail before the command runs.
    pub fn prepare(args: &'a Args) -> Result<Self> {
        let target = args.target.resolve(!args.command.is_empty(), args.no_inherit)?;
        ensure!(
            !args.no_aggr || matches!(target, Some(Target::Cpus(_))),
            UsageError("-A needs -a or -C".into())
        );
        let (events, sampling) = (args.events(target.as_ref()), args.sampling(target.as_ref()));
        let reader = programs::Reader::new(&args.compile, true);
        let mut selection = Selection::new(&events, &[], &sampling, reader)?;
        selection.confine(&args.target.cgroup)?;
        let rules = Rules::new(&args.filters, &mut selection)?;
        rules.check_for_counting(&selection.events)?;

        let fork = || HeldWorkload::fork(&args.command, false);
        let held = (!args.command.is_empty()).then(fork).transpose().context("cannot fork")?;
        let target = target.or(held.as_ref().map(|held| Target::Command(held.pid())));
        let target = target.context("no target")?;
        let counters = Counters::open(args, selection, rules, target)?;
        Ok(Self {
            args,
            counters,
            held,
            workload: None,
            start: Instant::now(),
            earlier_times: children_times(),
            printed: Default::default(),
            intervals: 0,
        })
    }

    /// Counts until the command or the target ends, or until a limit or a signal.
    pub fn count(&mut self, signals: &mut Signals, report: &mut Report) -> Result<Totals> {
        let args = self.args;
        self.held.iter().for_each(|held| signals.set_command(held.pid()));
        let mut delay =
            Some(Duration::from_millis(args.delay.into())).filter(|delay| !delay.is_zero());
        self.start = Instant::now();
        self.enable(|event| event.role == Role::SideBand)?;
        if delay.is_none() {
            self.enable(|_| true)?;
        }
        let failure = || crate::commands::cannot_run(&args.command[0]);
        self.workload =
            self.held.take().map(HeldWorkload::start).transpose().with_context(failure)?;

        let mut next_interval = args.interval_print;
        let stop = loop {
            let due = delay.or([next_interval, args.timeout].into_iter().flatten().min());
            let has_ended = self.wait(signals, due)?;
            let (stop, now) = (signals.take().stop, self.start.elapsed());
            if has_ended || stop.is_some() || self.command_has_ended()? {
                break stop;
            }
            self.counters.drain()?;
            if delay.take_if(|delay| *delay <= now).is_some() {
                self.enable(|_| true)?;
            } else if delay.is_none() {
                let is_due = |time: Option<Duration>| time.is_some_and(|time| time <= now);
                let is_last = args.interval_count == Some(self.intervals + 1);
                if is_due(args.timeout) || (is_due(next_interval) && is_last) {
                    break None;
                }
                if let Some(period) = args.interval_print.filter(|_| is_due(next_interval)) {
                    self.print_interval(&[now], report)?;
                    // Intervals keep their beat, and those that were missed are not made up for.
                    next_interval = Some(
                        now + period
                            - Duration::from_nanos((now.as_nanos() % period.as_nanos()) as u64),
                    );
                }
            }
        };
        if delay.is_some() {
            warn("the run ended before --delay had passed");
        }
        self.finish(stop, delay.is_none(), report)
    }

    /// Starts the chosen events and their programs, but not those that the command's exec starts.
    fn enable(&mut self, is_chosen: impl Fn(&Event) -> bool) -> Result<()> {
        let sources = &mut self.counters.sources;
        let starts_now =
            |event: &Event| is_chosen(event) && !event.attr.flags.contains(Flags::ENABLE_ON_EXEC);
        let starting: Vec<_> = sources.selection.events.iter().map(starts_now).collect();
        let has_programs = sources.selection.events.iter().all(&is_chosen);
        self.start = Instant::now();
        Ok(sources
            .set_enabled(true, |event| event.map_or(has_programs, |event| starting[event]))?)
    }

    fn command_has_ended(&mut self) -> Result<bool> {
        Ok(self.workload.as_mut().map(Workload::status).transpose()?.flatten().is_some())
    }

    /// Sleeps until something happens or is `due`. True if a target other than the command has gone.
    fn wait(&mut self, signals: &Signals, due: Option<Duration>) -> Result<bool> {
        let is_per_task = !matches!(self.counters.sources.target, Target::Cpus(_));
        let limits = [
            due.map(|due| due.saturating_sub(self.start.elapsed())),
            is_per_task.then_some(LONGEST_WAIT),
        ];
        self.counters.sources.wait(&[signals.as_fd()], limits.into_iter().flatten().min())?;
        if !self.counters.sources.session.has_tasks() {
            // The kernel may only have taken the counters from a task that goes on.
            self.counters.drain()?;
        }
        let sources = &self.counters.sources;
        Ok(!sources.session.has_tasks() && !matches!(sources.target, Target::Command(_)))
    }

    fn print_interval(&mut self, clocks: &[Duration], report: &mut Report) -> Result<()> {
        let (state, now) = (self.counters.read(clocks)?, clocks[0]);
        let mut table = Table::default();
        table.add(
            self.counters.between(&self.printed.0, &state),
            now.saturating_sub(self.printed.1),
        );
        report.write(&report.layout.interval(&table, self.intervals, now))?;
        (self.printed, self.intervals) = ((state, now), self.intervals + 1);
        Ok(())
    }

    fn finish(
        &mut self,
        stop: Option<i32>,
        has_started: bool,
        report: &mut Report,
    ) -> Result<Totals> {
        self.counters.sources.set_enabled(false, |_| true)?;
        let elapsed = if has_started { self.start.elapsed() } else { Duration::ZERO };
        let is_whole =
            self.command_has_ended()? && matches!(self.counters.sources.target, Target::Command(_));
        if !is_whole && !self.counters.sources.objects.is_empty() {
            cpus::wait_for_writers(); // Some programs may be past their gates.
        }
        let now = children_times();
        let times =
            is_whole.then(|| [0, 1].map(|at| now[at].saturating_sub(self.earlier_times[at])));
        let clocks: Vec<_> = [elapsed].into_iter().chain(times.into_iter().flatten()).collect();
        if self.args.interval_print.is_some() {
            self.print_interval(&clocks, report)?;
        }
        let state = self.counters.read(&clocks)?;
        self.counters.warn_of_gaps(self.args.no_aggr)?;
        Ok(Totals { lines: self.counters.between(&[], &state), elapsed, times, stop })
    }
}
