//! `probeline record`.

mod args;
mod losses;

use std::os::unix::process::ExitStatusExt;

use anyhow::{Context, Result};
use probeline_analysis::evlist;
use probeline_format::attr::Flags;
use probeline_format::write::SyntheticRecords;
use probeline_sys::workload::{HeldWorkload, Workload};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

pub use self::args::Args;
use self::losses::Losses;
use super::Ending;
use crate::events::{Event, Selection, Writer};
use crate::messages::{self, always, say, verbose};
use crate::output::{Destination, Output, existing};
use crate::programs::{self, RunningObject};
use crate::session::{Session, Signals, Target};

pub fn run(args: &Args) -> Result<Ending> {
    messages::set_verbosity(args.verbosity());
    let mut signals = Signals::catch()?;
    let prepared = Recorder::prepare(args);
    // A Ctrl-C also ends clang, whose failure is then no news.
    if let Some(signal) = signals.take_stop() {
        return Ok(Ending::Signal(signal));
    }
    let Some((mut recorder, held)) = prepared? else { return Ok(Ending::Status(0)) };

    recorder.start()?;
    let failure = || format!("cannot run '{}'", args.command[0].display());
    let mut workload = held.map(HeldWorkload::start).transpose().with_context(failure)?;
    let recorded = recorder.record(args, &mut workload, &mut signals);
    let Some(mut workload) = workload else {
        return Ok(recorded?.map_or(Ending::Status(0), Ending::Signal));
    };

    // As in perf: the signal that killed the command, or else the one that stopped us, or its status.
    let outlived_target = workload.status()?.is_none() && matches!(recorded, Ok(None));
    workload.terminate()?;
    let stop = recorded?;
    loop {
        if let Some(status) = workload.status()? {
            return Ok(match status.signal().filter(|_| !outlived_target).or(stop) {
                Some(signal) => Ending::Signal(signal),
                None => Ending::Status(status.code().unwrap_or(0) as u8),
            });
        }
        signals.wait()?;
        if let Some(again) = signals.take_stop() {
            return Ok(Ending::Signal(again));
        }
    }
}

struct Recorder {
    objects: Vec<RunningObject>,
    selection: Selection,
    target: Target,
    session: Session,
    output: Output,
    ring_pages: usize,
}

impl Recorder {
    /// Does everything that can fail before the command runs or the previous recording is touched.
    fn prepare(args: &Args) -> Result<Option<(Self, Option<HeldWorkload>)>> {
        let target = args.target()?;
        let reader = programs::Reader::new(&args.compile, !args.dry_run);
        let mut selection =
            Selection::new(&args.events(), &args.sampling(target.as_ref()), reader)?;
        if args.dry_run {
            return Ok(None);
        }
        let destination = Destination::open(args.output.as_deref())?;
        let fork = || HeldWorkload::fork(&args.command, destination.takes_stdout());
        let held = (!args.command.is_empty()).then(fork).transpose().context("cannot fork")?;
        let target = target
            .or(held.as_ref().map(|held| Target::Command(held.pid())))
            .context("no target")?;

        // Descriptors number events × threads × CPUs. The command keeps the limit that it had.
        let maximum = getrlimit(Resource::Nofile).maximum;
        setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })?;

        let objects = selection.objects.drain(..).map(|plan| RunningObject::load(plan, &target));
        let mut objects = objects.collect::<Result<Vec<_>, _>>()?;
        let ring_pages = args.ring_pages();
        let session = Session::open(&mut selection.events, &target, ring_pages)?;
        for Event { name, attr, .. } in &selection.events {
            verbose(format_args!("{name}: {}", evlist::describe(attr, None, Some(name))));
        }
        objects.iter_mut().try_for_each(|object| object.connect(&selection.events, &session))?;
        let output = Output::start(destination, &selection, &session)?;
        Ok(Some((Self { objects, selection, target, session, output, ring_pages }, held)))
    }

    /// Describes what is already running, and turns the events on.
    fn start(&mut self) -> Result<()> {
        let (events, tracking) = (&self.selection.events, self.selection.tracking());
        let mut records = SyntheticRecords::new(&events[0].attr);
        existing::describe_kernel(&mut records, events);
        // Tracking starts before /proc is read, so that no change falls between the two.
        let from_exec = matches!(self.target, Target::Command(_));
        if !from_exec {
            self.session.set_enabled(tracking, true)?;
        }
        existing::describe_tasks(
            &mut records,
            &self.target,
            events[tracking].attr.flags.contains(Flags::MMAP_DATA),
        );
        records.finished_init();
        self.output.write(records.as_bytes())?;

        if !from_exec {
            self.set_enabled(true)?;
        }
        self.objects.iter().for_each(|object| object.set_running(true));
        Ok(())
    }

    /// Members follow their leaders, and a program's events are always on.
    fn set_enabled(&self, enabled: bool) -> std::io::Result<()> {
        let events = self.selection.events.iter().enumerate();
        let mut switched =
            events.filter(|(_, event)| event.writer == Writer::Kernel && event.leader.is_none());
        switched.try_for_each(|(index, _)| self.session.set_enabled(index, enabled))
    }

    /// Records until the command or the target ends, or until the signal that is returned.
    fn record(
        &mut self,
        args: &Args,
        workload: &mut Option<Workload>,
        signals: &mut Signals,
    ) -> Result<Option<i32>> {
        self.output.destination.publish()?;
        if workload.is_none() {
            say("Recording. Press Ctrl-C to stop.");
        }
        let mut wakeups = 1;
        let stop = loop {
            let target_lives = self.session.wait(signals)?;
            let stop = signals.take_stop();
            let ended = match workload {
                // Its events hang up a moment before its status is ready.
                Some(workload) if matches!(self.target, Target::Command(_)) => {
                    workload.status()?.is_some()
                }
                Some(workload) => workload.status()?.is_some() || !target_lives,
                None => !target_lives,
            };
            if ended || stop.is_some() {
                break stop;
            }
            wakeups += u64::from(self.session.drain(|records| self.output.write(records))?);
        };
        self.finish(args, wakeups)?;
        Ok(stop)
    }

    fn finish(&mut self, args: &Args, wakeups: u64) -> Result<()> {
        self.objects.iter().for_each(|object| object.set_running(false));
        self.set_enabled(false)?;
        self.session.drain(|records| self.output.write(records))?;
        let losses = Losses::count(&self.selection, &self.session, &self.objects, self.ring_pages)?;
        self.output.write(losses.records.as_bytes())?;

        // Scripts look for these two lines, so they are perf's to the letter.
        say(format_args!("[ perf record: Woken up {wakeups} times to write data ]"));
        let written = self.output.finish(!args.no_buildid)?;
        losses.report.iter().for_each(|line| always(format_args!("warning: {line}")));
        let samples =
            written.samples.filter(|&count| count > 0).map(|count| format!(" ({count} samples)"));
        say(format_args!(
            "[ perf record: Captured and wrote {:.3} MB {}{} ]",
            written.bytes as f64 / f64::from(1 << 20),
            self.output.destination.name,
            samples.unwrap_or_default()
        ));
        Ok(())
    }
}
