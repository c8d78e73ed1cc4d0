//! One run, from opening its events to finishing its file.

use std::io;
use std::os::fd::AsFd;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use probeline_format::attr::{Flags, software};
use probeline_output::evlist;
use probeline_sys::workload::{HeldWorkload, Workload};

use super::Args;
use super::accounts::Accounts;
use super::control::{Command, Control};
use super::files::Files;
use super::live;
use super::schedule::{Action, Schedule};
use super::summary;
use crate::events::{Event, Lane, Role, Selection};
use crate::filters::Rules;
use crate::host::cpus;
use crate::messages::{always, note, say, warn};
use crate::output::Destination;
use crate::programs;
use crate::session::{Signals, Target};
use crate::sources::{LONGEST_WAIT, Sources};

pub struct Recorder<'a> {
    args: &'a Args,
    sources: Sources,
    files: Files,
    accounts: Accounts,
    schedule: Schedule,
    control: Option<Control>,
    /// Since the last switch.
    wakeups: u64,
    is_done: bool,
}

impl<'a> Recorder<'a> {
    /// Does everything that can fail before the command runs or the previous recording is touched.
    pub fn prepare(args: &'a Args) -> Result<Option<(Self, Option<HeldWorkload>)>> {
        args.check()?;
        let target = args.target.resolve(!args.command.is_empty(), args.no_inherit)?;
        let reader =
            programs::Reader::new(&args.compile, !args.dry_run).with_calls(args.calls.clone());
        let sampling = args.sampling(target.as_ref());
        let mut selection =
            Selection::new(&args.events(), &args.flight.switch_output_event, &sampling, reader)?;
        selection.confine(&args.target.cgroup)?;
        let rules = Rules::new(&args.filters, &mut selection)?;
        if args.dry_run {
            return Ok(None);
        }
        let control = args.flight.control.as_deref().map(Control::open).transpose()?;
        let destination = match &args.live {
            Some(live) => Destination::stream("the trace", &live.pipe)?,
            None => Destination::open(args.output.as_deref())?,
        };
        let takes_stdout =
            destination.takes_stdout() || args.live.as_ref().is_some_and(|live| live.takes_stdout);
        let fork = || HeldWorkload::fork(&args.command, takes_stdout);
        let held = (!args.command.is_empty()).then(fork).transpose().context("cannot fork")?;
        let target = target
            .or(held.as_ref().map(|held| Target::Command(held.pid())))
            .context("no target")?;

        let ring_pages = args.ring_pages(&selection.events);
        let sources = Sources::open(selection, rules, target, ring_pages)?;
        let files = Files::new(args, destination, &sources)?;
        let accounts = Accounts::new(&sources, ring_pages);
        let schedule = args.flight.schedule();
        let recorder =
            Self { args, sources, files, accounts, schedule, control, wakeups: 1, is_done: false };
        Ok(Some((recorder, held)))
    }

    /// Describes what is already running, and turns the events on.
    pub fn start(&mut self) -> Result<()> {
        let waits_for_exec =
            |event: &Event| event.attr.flags.contains(Flags::ENABLE_ON_EXEC) && !event.every_task;
        let waiting: Vec<_> = self.sources.selection.events.iter().map(waits_for_exec).collect();
        // Tracking starts before /proc is read, so that no change falls between the two.
        let events = self.sources.selection.events.iter();
        let is_side_band: Vec<_> = events.map(|event| event.role == Role::SideBand).collect();
        self.sources.set_enabled(true, |event| {
            event.is_some_and(|event| is_side_band[event] && !waiting[event])
        })?;
        self.files.begin(&mut self.sources)?;
        if self.args.flight.starts_disabled() {
            say("Events disabled");
        } else {
            self.sources.set_enabled(true, |event| event.is_none_or(|event| !waiting[event]))?;
        }
        Ok(())
    }

    /// Records until the command or the target ends, or until the signal that is returned.
    pub fn record(
        mut self,
        workload: &mut Option<Workload>,
        signals: &mut Signals,
    ) -> Result<Option<i32>> {
        self.files.publish()?;
        if workload.is_none() {
            let activity = if self.args.live.is_some() { "Tracing" } else { "Recording" };
            say(format_args!("{activity}. Press Ctrl-C to stop."));
        }
        let (start, is_of_command) =
            (Instant::now(), matches!(self.sources.target, Target::Command(_)));
        let (stop, has_ended) = loop {
            let has_commands = self.wait(signals, start.elapsed())?;
            let caught = signals.take();
            if !self.sources.session.has_tasks() {
                // The kernel may only have taken the events from a task that goes on.
                self.files.drain_tasks(&mut self.sources)?;
            }
            let target_lives = self.sources.session.has_tasks();
            let has_ended = match workload {
                // Its events hang up a moment before its status is ready.
                Some(workload) if is_of_command => workload.status()?.is_some(),
                Some(workload) => workload.status()?.is_some() || !target_lives,
                None => !target_lives,
            };
            if !has_ended && caught.stop.is_none() {
                self.step(start.elapsed(), caught.switch, has_commands)?;
            }
            if has_ended || caught.stop.is_some() || self.is_done {
                break (caught.stop, has_ended);
            }
        };
        self.sources.set_enabled(false, |_| true)?;
        if !(self.sources.objects.is_empty() || has_ended && is_of_command) {
            cpus::wait_for_writers(); // Some programs may be past their gates.
        }
        self.finish().map(|()| stop)
    }

    /// Returns whether there are control commands.
    fn wait(&mut self, signals: &Signals, now: Duration) -> io::Result<bool> {
        let must_flush = self.sources.has_lane(Lane::Ordinary) || self.files.output.needs_commit();
        let limits = [
            self.schedule.next().map(|next| next.saturating_sub(now)),
            must_flush.then_some(LONGEST_WAIT),
            self.args.live.as_ref().map(|_| live::ROUND),
        ];
        let control = self.control.as_ref().and_then(Control::descriptor);
        let others: Vec<_> = control.into_iter().chain([signals.as_fd()]).collect();
        let ready = self.sources.wait(&others, limits.into_iter().flatten().min())?;
        Ok(control.is_some() && ready[0])
    }

    /// Does what is due. A dump comes first, since its rings are being overwritten meanwhile.
    fn step(&mut self, now: Duration, is_signalled: bool, has_commands: bool) -> Result<()> {
        let flight = &self.args.flight;
        if self.files.drain_triggers(&mut self.sources)? {
            self.schedule.trigger.pull(now);
        }
        if is_signalled && flight.switches() {
            self.dump()?;
        } else if is_signalled && self.sources.has_lane(Lane::Overwritten) {
            warn("SIGUSR2 takes a snapshot only with --switch-output");
        }
        while let Some(action) = self.schedule.take(now) {
            match action {
                Action::Enable | Action::Disable => {
                    self.set_enabled(action == Action::Enable, None)?
                }
                Action::Stop => self.is_done = true,
                Action::Dump => self.dump()?,
            }
        }
        let commands = self.control.as_mut().filter(|_| has_commands).map(Control::receive);
        for command in commands.unwrap_or_default() {
            self.obey(command)?;
            self.control.iter_mut().for_each(Control::acknowledge);
        }
        self.sources.follow_cpus();

        self.wakeups += u64::from(self.files.drain(&mut self.sources)?);
        self.is_done |= self.args.live.as_ref().is_some_and(|live| live.has_enough.load(Relaxed));
        let total = self.files.total_size();
        if flight.max_size.is_some_and(|most| total >= most) {
            always(format_args!(
                "[ perf record: perf size limit reached ({} KB), stopping session ]",
                total >> 10
            ));
            self.is_done = true;
        } else if flight.switch_size().is_some_and(|most| self.files.output.has_outgrown(most)) {
            self.dump()?;
        }
        Ok(())
    }

    fn obey(&mut self, command: Command) -> Result<()> {
        match command {
            Command::SetEnabled(enabled, name) => self.set_enabled(enabled, name.as_deref())?,
            Command::Snapshot => self.dump()?,
            Command::Stop => self.is_done = true,
            Command::Ping => {}
            Command::List(option) => {
                for Event { name, attr, leader, .. } in &self.sources.selection.events {
                    let rate = if attr.flags.contains(Flags::FREQ) { "freq" } else { "period" };
                    always(match (option, leader) {
                        (Some('v'), _) => {
                            format!("{name}: {}", evlist::describe(attr, None, Some(name)))
                        }
                        (Some('F'), _) => format!("{name}: sample_{rate}={}", attr.sample_period),
                        (Some('g'), &Some(leader)) => format!(
                            "{name}: in the group of {}",
                            self.sources.selection.events[leader].name
                        ),
                        _ => name.clone(),
                    });
                }
            }
        }
        Ok(())
    }

    /// Tasks and mappings are always followed, or later samples would have no names.
    fn set_enabled(&mut self, enabled: bool, name: Option<&str>) -> io::Result<()> {
        let events = self.sources.selection.events.iter().enumerate();
        let is_meant = |event: &Event| {
            !event.attr.is_software(software::DUMMY) && name.is_none_or(|name| event.name == name)
        };
        let chosen: Vec<_> = events
            .filter(|(_, event)| is_meant(event))
            .map(|(index, event)| event.leader.unwrap_or(index))
            .collect();
        self.sources.set_enabled(enabled, |event| {
            event.map_or(name.is_none(), |event| chosen.contains(&event))
        })?;
        let state = if enabled { "enabled" } else { "disabled" };
        match name {
            Some(name) if chosen.is_empty() => {
                warn(format_args!("no event is named '{name}'; evlist lists them"))
            }
            Some(name) => say(format_args!("Event {name} {state}")),
            None => say(format_args!("Events {state}")),
        }
        Ok(())
    }

    fn dump(&mut self) -> Result<()> {
        let has_gap = self.files.dump(&mut self.sources)?;
        self.accounts.note_snapshot(&self.sources, has_gap);
        if !self.args.flight.switches() {
            return Ok(self.files.output.commit()?);
        }
        self.files.output.write(self.accounts.close_file(&mut self.sources, false)?.as_bytes())?;
        let wakeups = std::mem::take(&mut self.wakeups);
        say(format_args!("[ perf record: dump data: Woken up {wakeups} times ]"));
        self.files.switch()
    }

    fn finish(mut self) -> Result<()> {
        self.sources.follow_cpus();
        self.files.drain_triggers(&mut self.sources)?;
        self.files.drain_tasks(&mut self.sources)?;
        let has_gap = self.files.dump(&mut self.sources)?;
        self.accounts.note_snapshot(&self.sources, has_gap);
        self.files.output.write(self.accounts.close_file(&mut self.sources, true)?.as_bytes())?;

        if self.args.live.is_some() {
            self.files.finish()?;
            return summary::print_warnings(&self.accounts, &self.sources);
        }
        // Scripts look for these two lines, so they are perf's to the letter.
        say(format_args!("[ perf record: Woken up {} times to write data ]", self.wakeups));
        let written = self.files.finish()?;
        summary::print(&self.accounts, &self.sources, written.samples.as_deref())?;
        if self.schedule.trigger.was_held_back {
            note(
                "the trigger was also pulled within --trigger-interval; those samples are in the next file",
            );
        }
        say(format_args!("[ perf record: Captured and wrote {written} ]"));
        Ok(())
    }
}
