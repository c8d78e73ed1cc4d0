//! Every pair of recording options is held to the same rules.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use probeline_host::capabilities::Capabilities;
use probeline_host::destination::Destination;
use probeline_perf_data::attachment::Gap;
use probeline_perf_data::attr::{Flags, SampleType};
use probeline_perf_data::{Reader, Sample, SideBand, kind};
use probeline_syntax::event::terms::CallGraph;

use super::Simulation;
use crate::event::{EventId, PerEvent, RingKind, Role};
use crate::plan::{Config, Filter, FilterCondition, FilterSubject, Mode, OutputOptions, Plan};
use crate::run::{CaughtSignals, Interrupts, Run};
use crate::schedule::Action;
use crate::sink::recording::{RecordingSink, Summary};
use crate::source::Source;

/// The options of one run.
#[derive(Default)]
struct Case {
    config: Config,
    output: OutputOptions,
    is_pipe: bool,
    has_switch_signals: bool,
}

const fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

type Apply = fn(&mut Case);

const OPTIONS: &[(&str, Apply)] = &[
    ("-p", |case| case.config.target.pid = vec![std::process::id()]),
    ("-m 1", |case| case.config.ring_pages = Some(1)),
    ("-g", |case| case.config.samples.defaults.call_graph = Some(CallGraph::FramePointer)),
    ("-z", |case| case.output.compression = Some(1)),
    ("-o -", |case| case.is_pipe = true),
    ("--aio", |case| case.output.waiting_writes = Some(2)),
    ("--overwrite", |case| case.config.samples.defaults.overwrite = Some(true)),
    ("/overwrite/", |case| case.config.events.push("minor-faults/period=1,overwrite/".into())),
    ("--switch-events", |case| case.config.samples.tracks_switches = true),
    ("--tail-synthesize", |case| case.output.tail_synthesize = true),
    ("--timestamp-filename", |case| case.output.timestamp_filename = true),
    ("--max-size", |case| case.output.stop_size = Some(12_000)),
    ("--filter", |case| {
        let condition = FilterCondition::Expression("ip > 0".into());
        case.config.filters.push(Filter { subject: FilterSubject::Event(0), condition });
    }),
    ("-D 50", |case| {
        case.config.schedule.starts_disabled = true;
        case.config.schedule.fixed.insert(0, (ms(50), Action::Enable));
    }),
    ("-D 0-100,150-250", |case| {
        let windows = [(100, Action::Disable), (150, Action::Enable), (250, Action::Stop)];
        case.config.schedule.fixed.extend(windows.map(|(time, action)| (ms(time), action)));
    }),
    ("--switch-output", |case| (case.output.switches, case.has_switch_signals) = (true, true)),
    ("--switch-output=70ms", |case| {
        (case.output.switches, case.config.schedule.period) = (true, Some(ms(70)));
    }),
    ("--switch-output=8K", |case| {
        (case.output.switches, case.output.switch_size) = (true, Some(8192))
    }),
    ("--switch-max-files 2", |case| {
        (case.output.switches, case.config.schedule.period) = (true, Some(ms(60)));
        case.output.most_files = Some(2);
    }),
    ("--max-total-size 40K", |case| {
        (case.output.switches, case.output.switch_size) = (true, Some(10_000));
        case.output.most_bytes = Some(40_000);
    }),
    ("--trigger", |case| {
        case.output.switches = true;
        case.config.triggers.push("major-faults".into());
        case.config.schedule.trigger_delay = ms(20);
    }),
];

/// Sends SIGUSR2 at every eleventh wake-up, if it is to.
struct Signals {
    descriptor: File,
    wakeups: Option<u32>,
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.descriptor.as_fd()
    }
}

impl Interrupts for Signals {
    fn take(&mut self) -> CaughtSignals {
        self.wakeups = self.wakeups.map(|count| count + 1);
        CaughtSignals { stop: None, switch: self.wakeups.is_some_and(|count| count % 11 == 0) }
    }

    fn set_command(&self, _pid: u32) {}
}

fn record(mut case: Case, folder: &Path) -> Result<(Summary, Simulation)> {
    case.config.mode = Mode::Record(case.output);
    let plan = Plan::new(&case.config, Capabilities { mlock_kib: Some(36), ..<_>::default() })?;
    let mut run = Run::with_source(&case.config, Simulation::new(plan));
    let path = folder.join("perf.data");
    let destination = if case.is_pipe {
        Destination::stream("a pipe", File::create(path)?)?
    } else {
        Destination::open(Some(&path))?
    };
    let mut sink = RecordingSink::new(case.output, destination, &run.source)?;
    let wakeups = case.has_switch_signals.then_some(0);
    run.execute(&mut sink, &mut Signals { descriptor: File::open("/dev/null")?, wakeups })?;
    Ok((sink.finish(&mut run.source)?, run.source))
}

/// What the files say of one event.
#[derive(Clone, Default)]
struct Stored {
    recorded: u64,
    lost: u64,
    filtered: u64,
    has_overwritten: bool,
}

fn read(files: &[Vec<u8>], events: usize) -> PerEvent<Stored> {
    let (mut stored, mut times) =
        (PerEvent::from_vec(vec![Stored::default(); events]), BTreeSet::new());
    for file in files {
        let (mut reader, mut has_name) = (Reader::from_slice(file).unwrap(), false);
        while let Some(batch) = reader.next_batch().unwrap() {
            for entry in batch.entries() {
                let (own, attr) =
                    (&mut stored[entry.event], &batch.metadata.events[entry.event].attr);
                let time = match (entry.record.kind, SideBand::parse(entry.record)) {
                    (kind::SAMPLE, _) => Sample::parse(entry.record, attr).unwrap().origin.time,
                    (kind::SWITCH, _) => {
                        u64::from_le_bytes(*entry.record.body[8..].first_chunk().unwrap())
                    }
                    (_, Ok(SideBand::LostSamples { count, filtered })) => {
                        *(if filtered { &mut own.filtered } else { &mut own.lost }) += count;
                        continue;
                    }
                    (other, _) => {
                        has_name |= other == kind::COMM;
                        continue;
                    }
                };
                own.recorded += 1;
                assert!(times.insert(time), "record {time} is repeated");
            }
        }
        assert!(has_name, "a file does not name its thread");
        for (&event, account) in &reader.metadata().attachments.accounts {
            stored[event].has_overwritten |= account.gap == Gap::Overwritten;
        }
    }
    stored
}

fn check(options: [Apply; 2]) {
    let mut case = Case::default();
    case.config.events = vec!["page-faults/period=1/".into(), "cs/period=1/".into()];
    case.config.samples.fields = SampleType::RAW;
    case.config.is_dry_run = true;
    options.iter().for_each(|apply| apply(&mut case));
    let (output, is_pipe, tracks_switches) =
        (case.output, case.is_pipe, case.config.samples.tracks_switches);
    let folder = tempfile::tempdir().unwrap();
    let outcome = record(case, folder.path());
    if is_pipe && output.stamps_names() {
        return assert!(outcome.err().unwrap().to_string().contains("is not a file"));
    }
    let (summary, kernel) = outcome.unwrap();

    let files =
        fs::read_dir(folder.path()).unwrap().map(|it| fs::read(it.unwrap().path()).unwrap());
    let files: Vec<_> = files.collect();
    assert!(files.len() <= output.most_files.unwrap_or(usize::MAX));
    assert!(files.concat().len() as u64 <= output.most_bytes.unwrap_or(u64::MAX));
    let has_all_files = files.concat().len() as u64 == summary.written.bytes;
    assert!(has_all_files || output.most_files.is_some() || output.most_bytes.is_some());
    let stored = read(&files, kernel.events.len());

    let (mut accounts, mut switches) = (summary.events.iter(), 0);
    for (id, event) in kernel.evlist().events.iter_enumerated() {
        let (truth, stored): (_, &Stored) = (&kernel.events[id], &stored[id]);
        let (lost, filtered) = (truth.counts.lost(), truth.counts.filtered);
        let delivered = truth.produced - lost - filtered - truth.overwritten;
        if has_all_files {
            assert_eq!(
                (stored.recorded, stored.lost, stored.filtered),
                (delivered, lost, filtered)
            );
            assert!(stored.has_overwritten || truth.overwritten == 0);
        }
        if event.role == Role::SideBand {
            switches += delivered;
            continue;
        }
        let (_, account) = accounts.next().unwrap();
        assert_eq!((account.lost, account.filtered), (lost, filtered));
        assert_eq!(account.recorded, (!is_pipe).then_some(delivered));
        assert!(account.gap == Gap::Overwritten || truth.overwritten == 0);
        assert!(delivered > 0 || event.ring_kind == RingKind::Trigger, "{} never ran", event.name);
        let warning = format!("lost {lost} samples of {}", event.name);
        assert_eq!(summary.warnings.iter().any(|it| it.starts_with(&warning)), lost > 0);
    }
    assert_eq!(switches > 0, tracks_switches);
}

#[test]
fn every_pair_accounts_for_each_record_once() {
    for (position, (first, one)) in OPTIONS.iter().enumerate() {
        for (second, other) in &OPTIONS[..position] {
            // The test runner shows this if the pair fails.
            println!("{first} {second}");
            check([*other, *one]);
        }
    }
}

#[test]
fn the_plan_follows_the_kernels_capabilities() {
    let mut config =
        Config { events: vec!["cpu-clock".into()], is_dry_run: true, ..Config::default() };
    config.mode = Mode::Record(OutputOptions::default());
    config.samples.defaults.call_graph = Some(CallGraph::Dwarf);
    let page_kib = rustix::param::page_size() >> 10;
    let user = Capabilities {
        max_sample_rate: Some(1000),
        mlock_kib: Some(512 + page_kib as u64),
        memory_per_cpu_kib: 4 << 20,
        ..Capabilities::default()
    };
    let root = Capabilities { may_lock_memory: true, max_sample_rate: None, ..user };
    let small = Capabilities { memory_per_cpu_kib: 256 << 10, ..root };
    for (capabilities, frequency, ring_kib) in
        [(user, 1000, 512), (root, 4000, 2048), (small, 4000, 1024)]
    {
        let plan = Plan::new(&config, capabilities).unwrap();
        let attr = plan.evlist.events[EventId::new(0)].attr;
        assert!(attr.flags.contains(Flags::FREQ));
        let pages = Simulation::new(plan).ring_pages;
        assert_eq!((attr.sample_period, pages * page_kib), (frequency, ring_kib));
    }
}
