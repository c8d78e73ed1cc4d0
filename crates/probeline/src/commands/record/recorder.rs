//! One run, from opening its events to finishing its file.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::AsFd;
use std::time::Duration;

use anyhow::{Context, Result};
use probeline_analysis::evlist;
use probeline_format::attr::Flags;
use probeline_format::write::{FINISHED_ROUND, SyntheticRecords};
use probeline_sys::workload::{HeldWorkload, Workload};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::thread::{MembarrierCommand, membarrier};

use super::Args;
use super::results::Results;
use crate::events::{Event, Selection, Writer};
use crate::filters::{Filters, Rules};
use crate::messages::{always, note, say, verbose};
use crate::output::{Destination, Output, existing};
use crate::programs::{self, RingBufferEvent, RunningObject};
use crate::session::{Session, Signals, Target};

/// Rings wake us when they are half full. This bounds how long a sparse event waits.
const LONGEST_WAIT: Duration = Duration::from_millis(500);
/// A ring buffer wakes us for every record. While it holds little, it is not watched for this long.
const RING_BUFFER_REST: Duration = Duration::from_millis(1);

pub struct Recorder {
    objects: Vec<RunningObject>,
    ring_buffers: Vec<RingBufferEvent>,
    filters: Filters,
    selection: Selection,
    target: Target,
    session: Session,
    output: Output,
    ring_pages: usize,
    /// Room for the ring buffers' samples.
    samples: SyntheticRecords,
    ring_buffers_rest: bool,
}

impl Recorder {
    /// Does everything that can fail before the command runs or the previous recording is touched.
    pub fn prepare(args: &Args) -> Result<Option<(Self, Option<HeldWorkload>)>> {
        let target = args.target()?;
        let reader = programs::Reader::new(&args.compile, !args.dry_run);
        let mut selection =
            Selection::new(&args.events(), &args.sampling(target.as_ref()), reader)?;
        let rules = Rules::new(&args.filters, &mut selection)?;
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

        let objects = selection
            .objects
            .drain(..)
            .map(|plan| RunningObject::load(plan, &selection.events, &target));
        let mut objects = objects.collect::<Result<Vec<_>, _>>()?;
        let ring_pages = args.ring_pages();
        let session = Session::open(&mut selection.events, &target, ring_pages)?;
        for Event { name, attr, .. } in &selection.events {
            verbose(format_args!("{name}: {}", evlist::describe(attr, None, Some(name))));
        }
        let mut ring_buffers = Vec::new();
        for object in &mut objects {
            object.connect(&selection.events, &session, &target)?;
            ring_buffers.extend(object.map_ring_buffers(&selection.events, &session)?);
        }
        let filters = Filters::attach(rules, &selection.events, &session, &target)?;
        let samples = SyntheticRecords::new(&selection.events[0].attr);
        let output = Output::start(destination, &selection, &session)?;
        let recorder = Self {
            objects,
            ring_buffers,
            filters,
            selection,
            target,
            session,
            output,
            ring_pages,
            samples,
            ring_buffers_rest: false,
        };
        Ok(Some((recorder, held)))
    }

    /// Describes what is already running, and turns the events on.
    pub fn start(&mut self) -> Result<()> {
        let (events, tracking) = (&self.selection.events, self.selection.tracking);
        let mut records = SyntheticRecords::new(&events[0].attr);
        self.describe_payloads(&mut records)?;
        existing::describe_kernel(&mut records, events);
        // Tracking starts before /proc is read, so that no change falls between the two.
        let from_exec = matches!(self.target, Target::Command(_));
        let every_task = events[tracking].every_task;
        if !from_exec || every_task {
            self.session.set_enabled(tracking, true)?;
        }
        existing::describe_tasks(
            &mut records,
            if every_task { &Target::Cpus(None) } else { &self.target },
            events[tracking].attr.flags.contains(Flags::MMAP_DATA),
        );
        records.finished_init();
        self.filters.learn_names(records.as_bytes())?;
        self.output.write(records.as_bytes())?;

        if !from_exec {
            self.set_enabled(true)?;
        }
        self.objects.iter().for_each(|object| object.set_running(true));
        Ok(())
    }

    /// An event that several maps lead to has types only if theirs are the same.
    fn describe_payloads(&self, records: &mut SyntheticRecords) -> Result<()> {
        let mut by_event = BTreeMap::new();
        for (event, payload) in self.objects.iter().flat_map(RunningObject::payloads) {
            let agreed = by_event.entry(event).or_insert(payload);
            if *agreed != payload && agreed.take().or(payload).is_some() {
                let name = &self.selection.events[event].name;
                note(format_args!(
                    "{name} gets payloads of different maps, so its fields are not shown"
                ));
            }
        }
        for (event, payload) in by_event {
            if let Some(payload) = payload {
                records.payload_types(self.session.ids(event)[0], &payload.encode())?;
            }
        }
        Ok(())
    }

    /// Members follow their leaders, and a program's events are always on.
    fn set_enabled(&self, enabled: bool) -> io::Result<()> {
        let events = self.selection.events.iter().enumerate();
        let mut switched =
            events.filter(|(_, event)| event.writer == Writer::Kernel && event.leader.is_none());
        switched.try_for_each(|(index, _)| self.session.set_enabled(index, enabled))
    }

    /// Records until the command or the target ends, or until the signal that is returned.
    pub fn record(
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
            let target_lives = self.wait(signals)?;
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
            wakeups += u64::from(self.drain()?);
        };
        self.stop(stop.is_none() && matches!(self.target, Target::Command(_)))?;
        self.finish(args, wakeups)?;
        Ok(stop)
    }

    fn wait(&mut self, signals: &Signals) -> io::Result<bool> {
        let watched = self.ring_buffers.iter().filter(|_| !self.ring_buffers_rest).map(AsFd::as_fd);
        let limit = if self.ring_buffers_rest { RING_BUFFER_REST } else { LONGEST_WAIT };
        self.session.wait(&watched.chain([signals.as_fd()]).collect::<Vec<_>>(), limit)
    }

    /// Writes one round. False if there was nothing in it.
    fn drain(&mut self) -> io::Result<bool> {
        let mut found =
            self.filters.drain(&mut self.session, |records| self.output.write(records))?;
        let mut fullest = 0.0_f32;
        for ring in &mut self.ring_buffers {
            fullest = fullest.max(ring.drain(&mut self.samples)?);
            found |= !self.samples.as_bytes().is_empty();
            self.output.write(self.filters.sift(self.samples.as_bytes())?)?;
            self.samples.clear();
        }
        self.ring_buffers_rest = fullest > 0.0 && fullest < 0.1;
        if found {
            self.output.write(&FINISHED_ROUND)?;
        }
        Ok(found)
    }

    fn stop(&mut self, target_has_ended: bool) -> io::Result<()> {
        self.objects.iter().for_each(|object| object.set_running(false));
        self.set_enabled(false)?;
        if !self.objects.is_empty() && !target_has_ended {
            // This waits for the programs that are past their gates. Tickless kernels refuse it.
            let _ = membarrier(MembarrierCommand::Global);
        }
        self.drain().map(drop)
    }

    fn finish(&mut self, args: &Args, wakeups: u64) -> Result<()> {
        let mut results = Results::new(&self.selection, &self.session);
        results.count_ring_losses(self.ring_pages)?;
        results.count_unsent(&self.objects, &self.ring_buffers);
        self.filters.outcomes()?.iter().for_each(|outcome| results.count_filtered(outcome));
        self.objects.iter().try_for_each(|object| results.describe(object))?;
        self.output.write(results.records.as_bytes())?;

        // Scripts look for these two lines, so they are perf's to the letter.
        say(format_args!("[ perf record: Woken up {wakeups} times to write data ]"));
        let written = self.output.finish(args.programs.choice())?;
        results.summary.iter().for_each(say);
        results.warnings.iter().for_each(|line| always(format_args!("warning: {line}")));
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
