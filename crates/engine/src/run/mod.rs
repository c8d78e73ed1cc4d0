//! The run loop: from forking the command to the moment when the events stop.

mod control;

use std::ffi::OsStr;
use std::io;
use std::ops::ControlFlow;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use probeline_host::diagnostics::{note, reply, say, warn};
use probeline_output::evlist::describe;
use probeline_perf_data::attr::Flags;
use probeline_sys::workload::{HeldWorkload, Workload};

use self::control::{Command, Control};
use crate::event::{Event, Role};
use crate::kernel::Session;
use crate::plan::programs::Program;
use crate::plan::{Config, Mode, Plan, Runtime};
use crate::schedule::{Action, Timers};
use crate::sink::{Sink, Stopped};
use crate::source::{Scope, Source};
use crate::target::Target;

/// The signals that a run heeds, as a descriptor that is ready when one has come. It must also be
/// ready when the command exits.
pub trait Interrupts: AsFd {
    /// What has come since the last call.
    fn take(&mut self) -> CaughtSignals;

    /// Names the command, which must not outlive a run that has to be given up.
    fn set_command(&self, pid: u32);
}

/// The signals that have come.
#[derive(Default)]
pub struct CaughtSignals {
    /// One that ends the run.
    pub stop: Option<i32>,
    /// Whether SIGUSR2 has asked for a new file.
    pub switch: bool,
}

/// One run of a plan.
pub struct Run<'a, S = Session> {
    /// Where its records come from.
    pub source: S,
    config: &'a Config,
    held: Option<HeldWorkload>,
    workload: Option<Workload>,
    is_command_the_target: bool,
    control: Option<Control>,
    timers: Timers,
    /// The time from which the schedule counts.
    origin: Instant,
    first_enabled: Option<Instant>,
}

impl<'a> Run<'a> {
    /// Forks the command, loads the programs and opens the events, all of them stopped.
    ///
    /// If the sink `takes_stdout`, the command's own output goes to stderr.
    pub fn open(config: &'a Config, mut plan: Plan, takes_stdout: bool) -> Result<Self> {
        let control = config.control.as_deref().map(Control::open).transpose()?;
        let mut held = None;
        if !config.command.is_empty() {
            let variables = if config.describes_jit { Runtime::environment() } else { Vec::new() };
            held = Some(
                HeldWorkload::fork(&config.command, &variables, takes_stdout)
                    .context("cannot fork")?,
            );
        }
        let is_command_the_target = plan.target.is_none();
        let command = held.as_ref().map(|held| Target::Command(held.pid()));
        let target = plan.target.take().or(command).context("no target")?;
        let run = Self::with_source(config, Session::open(plan, target)?);
        Ok(Self { held, is_command_the_target, control, ..run })
    }
}

impl<'a, S: Source> Run<'a, S> {
    /// A run with no command and no control channel.
    pub(crate) fn with_source(config: &'a Config, source: S) -> Self {
        Self {
            origin: source.now(),
            source,
            config,
            held: None,
            workload: None,
            is_command_the_target: false,
            control: None,
            timers: Timers::new(&config.schedule),
            first_enabled: None,
        }
    }

    /// Runs until the command or the target ends, or until a signal, a limit or the sink stops it.
    pub fn execute(
        &mut self,
        sink: &mut impl Sink<S>,
        interrupts: &mut impl Interrupts,
    ) -> Result<Stopped> {
        if let Some(held) = &self.held {
            interrupts.set_command(held.pid());
        }
        self.start(sink)?;
        let signal = loop {
            let has_commands = self.wait(sink, interrupts)?;
            let caught = interrupts.take();
            if self.has_ended(sink)? || caught.stop.is_some() {
                break caught.stop;
            }
            if self.step(sink, caught.switch, has_commands)?.is_break() {
                break None;
            }
        };
        self.source.set_enabled(false, &self.scope(|_| true, true))?;
        let elapsed = self.elapsed();
        let has_target_exited = self.is_command_the_target && self.has_command_exited()?;
        if !has_target_exited {
            self.source.wait_for_programs();
        }
        let has_held_back_trigger = self.timers.has_held_back_trigger;
        Ok(Stopped { signal, elapsed, has_target_exited, has_held_back_trigger })
    }

    /// The command, if it was started, for a caller that ends it before closing the run.
    pub fn take_command(&mut self) -> Option<Workload> {
        self.workload.take()
    }

    /// Takes everything out of the kernel. Returns the command, if it was started.
    pub fn close(self) -> Option<Workload> {
        self.workload
    }

    fn start(&mut self, sink: &mut impl Sink<S>) -> Result<()> {
        // Tracking starts before /proc is read, so that no change falls between the two.
        let tracking =
            self.scope(|event| event.role == Role::SideBand && !event.starts_at_exec(), false);
        self.source.set_enabled(true, &tracking)?;
        sink.begin(&mut self.source)?;
        if self.config.schedule.starts_disabled {
            self.announce("Events disabled");
        } else {
            self.first_enabled = Some(self.source.now());
            let starts_now = |event: &Event| event.leader.is_none() && !event.starts_at_exec();
            self.source.set_enabled(true, &self.scope(starts_now, true))?;
        }
        if let Some(held) = self.held.take() {
            self.workload =
                Some(held.start().with_context(|| cannot_run(&self.config.command[0]))?);
        }
        sink.started(self.workload.is_some())?;
        self.origin = match self.first_enabled {
            Some(enabled) if self.config.schedule.counts_from_enabling => enabled,
            _ => self.source.now(),
        };
        Ok(())
    }

    fn scope(&self, is_chosen: impl Fn(&Event) -> bool, has_all_programs: bool) -> Scope {
        let events = self.source.evlist().events.iter_enumerated();
        let chosen = events.filter(|(_, event)| is_chosen(event));
        // A group's members start and stop with its leader.
        Scope {
            events: chosen.map(|(id, event)| event.leader.unwrap_or(id)).collect(),
            has_all_programs,
        }
    }

    fn elapsed(&self) -> Option<Duration> {
        Some(self.source.now() - self.first_enabled?)
    }

    /// Returns whether there are control commands.
    fn wait(&mut self, sink: &impl Sink<S>, interrupts: &impl Interrupts) -> io::Result<bool> {
        let now = self.source.now() - self.origin;
        let until_action = self.timers.next().map(|next| next.saturating_sub(now));
        let limit = until_action.into_iter().chain(sink.longest_wait(&self.source)).min();
        let control = self.control.as_ref().and_then(Control::descriptor);
        let others: Vec<_> = control.into_iter().chain([interrupts.as_fd()]).collect();
        let ready = self.source.wait(&others, limit)?;
        Ok(control.is_some() && ready[0])
    }

    fn has_command_exited(&mut self) -> Result<bool> {
        Ok(self.workload.as_mut().map(Workload::status).transpose()?.flatten().is_some())
    }

    fn has_ended(&mut self, sink: &mut impl Sink<S>) -> Result<bool> {
        if !self.source.has_tasks() {
            // The kernel may only have taken the events from a task that goes on.
            sink.drain_tasks(&mut self.source)?;
        }
        // A command's events hang up a moment before its status is ready.
        let has_target_gone = !self.is_command_the_target && !self.source.has_tasks();
        let has_command_exited = self.has_command_exited()?;
        if has_target_gone && !has_command_exited && self.workload.is_some() {
            note("every process of the target has exited, so the run ends before its command");
        }
        Ok(has_command_exited || has_target_gone)
    }

    /// Does what is due. A flush comes first, since its rings are being overwritten meanwhile.
    fn step(
        &mut self,
        sink: &mut impl Sink<S>,
        has_switch_signal: bool,
        has_commands: bool,
    ) -> Result<ControlFlow<()>> {
        let woken = self.source.now();
        if sink.drain_triggers(&mut self.source)? {
            self.timers.pull_trigger(woken - self.origin);
        }
        if has_switch_signal {
            sink.handle_switch_signal(&mut self.source)?;
        }
        let mut must_stop = false;
        while !must_stop && let Some(action) = self.timers.take(woken - self.origin) {
            if action == Action::Enable {
                self.first_enabled.get_or_insert(woken);
            }
            must_stop = self.perform(sink, action)?.is_break();
        }
        let control = self.control.as_mut().filter(|_| has_commands);
        for command in control.map(Control::receive).unwrap_or_default() {
            must_stop |= self.handle_command(sink, command)?.is_break();
            if let Some(control) = &mut self.control {
                control.acknowledge();
            }
        }
        self.source.follow_cpus();
        let flow = sink.drain(&mut self.source)?;
        Ok(if must_stop { ControlFlow::Break(()) } else { flow })
    }

    fn perform(&mut self, sink: &mut impl Sink<S>, action: Action) -> Result<ControlFlow<()>> {
        match action {
            Action::Enable | Action::Disable => self.set_enabled(action == Action::Enable, None)?,
            Action::Stop => return Ok(ControlFlow::Break(())),
            Action::Flush => {
                let elapsed = self.elapsed().unwrap_or_default();
                return sink.flush(&mut self.source, elapsed);
            }
        }
        Ok(ControlFlow::Continue(()))
    }

    fn handle_command(
        &mut self,
        sink: &mut impl Sink<S>,
        command: Command,
    ) -> Result<ControlFlow<()>> {
        match command {
            Command::SetEnabled(enabled, name) => self.set_enabled(enabled, name.as_deref())?,
            Command::Snapshot => return self.perform(sink, Action::Flush),
            Command::Stop => return self.perform(sink, Action::Stop),
            Command::Ping => {}
            Command::List(option) => self.list_events(option),
        }
        Ok(ControlFlow::Continue(()))
    }

    /// `option` is that of `evlist`.
    fn list_events(&self, option: Option<char>) {
        let events = &self.source.evlist().events;
        for Event { name, attr, leader, .. } in events {
            let rate = if attr.flags.contains(Flags::FREQ) { "freq" } else { "period" };
            reply(match (option, leader) {
                (Some('v'), _) => format!("{name}: {}", describe(attr, None, Some(name))),
                (Some('F'), _) => format!("{name}: sample_{rate}={}", attr.sample_period),
                (Some('g'), &Some(leader)) => {
                    format!("{name}: in the group of {}", events[leader].name)
                }
                _ => name.clone(),
            });
        }
    }

    /// Tasks and mappings are always followed, or later samples would have no names.
    fn set_enabled(&mut self, enabled: bool, name: Option<&str>) -> io::Result<()> {
        let is_meant = |event: &Event| {
            event.role == Role::Requested && name.is_none_or(|name| event.name == name)
        };
        let scope = self.scope(is_meant, name.is_none());
        if enabled {
            self.first_enabled.get_or_insert(self.source.now());
        }
        self.source.set_enabled(enabled, &scope)?;
        let state = if enabled { "enabled" } else { "disabled" };
        match name {
            Some(name) if scope.events.is_empty() => {
                warn(format_args!("no event is named '{name}'; evlist lists them"));
            }
            Some(name) => self.announce(&format!("Event {name} {state}")),
            None => self.announce(&format!("Events {state}")),
        }
        Ok(())
    }

    /// Counts often go to stderr too, where scripts read them, so counting announces nothing.
    fn announce(&self, text: &str) {
        if let Mode::Record(_) = self.config.mode {
            say(text);
        }
    }
}

/// The start of the error for a command that did not start.
fn cannot_run(program: &OsStr) -> String {
    let name = program.to_string_lossy();
    match Program::in_file(&name) {
        Some(_) => format!("cannot run '{name}' (a BPF program goes after -e)"),
        None => format!("cannot run '{name}'"),
    }
}
