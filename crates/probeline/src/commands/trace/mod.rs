//! `probeline trace`: a recorder and a reader, joined by a pipe or by a file.

mod args;
mod audience;

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;
use std::{panic, thread};

use anyhow::{Context, Result, ensure};
use probeline_analysis::walk::SampleFilter;
use probeline_analysis::{EventList, Warning};
use probeline_format::Reader;
use probeline_output::json::{Lines, Text};
use probeline_output::script::Script;
use probeline_output::trace::{CALL_EVENTS, Calls, Options, Trace};
use probeline_syntax::event::terms::{CallGraph, Settings};
use probeline_syntax::number;

pub use self::args::Args;
use self::args::{Action, RecordArgs, Wanted};
use super::{Ending, record};
use crate::host::tasks::{self, Thread};
use crate::host::{cpus, kernel};
use crate::input::{self, Reading, Recording, RecordingArgs, ThisMachine};
use crate::messages::{self, UsageError, Verbosity, note, warn};
use crate::output::{Destination, log};
use crate::session::TargetArgs;

/// Calls come in bursts, so rings are larger than `record`'s: each up to one size, all up to another.
const LARGEST_RING: u64 = 8 << 20;
const ALL_RINGS: u64 = 128 << 20;
const PIPE_SIZE: usize = 1 << 20;

pub fn run(mut args: Args) -> Result<Ending> {
    if let Some(Action::Record(args)) = args.action.take() {
        return save(*args);
    }
    messages::set_verbosity(if args.verbose > 0 { Verbosity::Verbose } else { Verbosity::Normal });
    match &args.input {
        Some(path) => input::unless_pipe_closed(replay(&args, path)).map(|()| Ending::Status(0)),
        None => watch(args),
    }
}

fn save(RecordArgs { calls, mut record }: RecordArgs) -> Result<Ending> {
    let wanted = Wanted::parse(&record.event, &Calls::native())?;
    ensure!(
        record.filters.is_empty() || wanted.events.len() == record.event.len().max(1),
        UsageError("--filter does not apply to system calls\nName them in the same -e as another event, or give them none.".into())
    );
    record.calls = calls.request(&wanted);
    if !calls.filter_pids.is_empty() && !wanted.events.is_empty() {
        warn("--filter-pids keeps only system calls out of a file; give it to trace -i too");
    }
    if Destination::path_of(record.output.as_deref()) == "-" {
        let stdout = Destination::stream("stdout", io::stdout())?;
        let audience = audience_in_target(&record.target, &record.command, &stdout.file)?;
        record.calls.ignored.extend(audience);
    }
    record.event = wanted.events;
    add_defaults(&mut record)?;
    record::run(&record)
}

/// Where tracing's defaults are not those of `record`.
fn add_defaults(record: &mut record::Args) -> Result<()> {
    // Other users may not lock so much.
    if kernel::may_lock_memory() {
        let share = ALL_RINGS / cpus::online()?.len().max(1) as u64;
        let bytes = 1 << share.clamp(512 << 10, LARGEST_RING).ilog2();
        record.mmap_pages.get_or_insert(bytes / rustix::param::page_size() as u64);
    }
    Ok(())
}

fn replay(args: &Args, path: &Path) -> Result<()> {
    let recording = RecordingArgs::named(path, args.force).open()?;
    let target = &args.target;
    let cpus = target.cpu.as_deref().map_or(Some(Vec::new()), number::ranges);
    let selection = SampleFilter {
        pids: target.pid.iter().map(|&pid| pid as i32).collect(),
        tids: target.tid.iter().map(|&tid| tid as i32).collect(),
        cpus: cpus.context("-C takes CPUs such as 0,2-3")?,
        max_stack: args.max_stack,
        ..SampleFilter::default()
    };
    let mut reading = Reading::new(recording, selection, ThisMachine::new(&args.symbols)?);
    reading.progress = false;
    let reader = reading.recording.reader()?;
    let metadata = reader.metadata();
    let architecture = metadata.arch.as_deref().map(String::from_utf8_lossy);
    let calls = architecture.map_or_else(Calls::native, |name| Calls::of(&name));
    let wanted = Wanted::parse(&args.event, &calls)?;
    let mut events = wanted.events.clone();
    if !wanted.calls.is_default() {
        let names = EventList::new(metadata).names.into_iter();
        events.extend(names.filter(|name| CALL_EVENTS.contains(&name.as_str())));
        ensure!(
            events.len() > wanted.events.len(),
            "{} holds no system calls\nSave them with probeline trace record.",
            reading.recording.name
        );
    }
    reading.selection.events = events;
    let options = args.options(wanted.calls, args.calls.filter_pids.clone());
    show(&reading, reader, options, open_output(args)?, |_| true)
}

fn watch(args: Args) -> Result<Ending> {
    let wanted = Wanted::parse(&args.event, &Calls::native())?;
    let output = open_output(&args)?;
    let mut request = args.calls.request(&wanted);
    request.ignored.extend(audience_in_target(&args.target, &args.command, &output.file)?);
    let options = args.options(wanted.calls, request.ignored.clone());
    let has_enough = options.has_enough.clone();

    let (from, to) = io::pipe()?;
    // An ordinary user may be refused, and then has only less room for bursts.
    let _ = rustix::pipe::fcntl_setpipe_size(&to, PIPE_SIZE);
    let (mut from, pipe) = (File::from(OwnedFd::from(from)), File::from(OwnedFd::from(to)));
    let recording = Recording::new("the trace".into(), from.try_clone()?)?;
    let selection = SampleFilter { max_stack: args.max_stack, ..SampleFilter::default() };
    let reading = Reading::new(recording, selection, ThisMachine::new(&args.symbols)?);

    let takes_stdout = args.json && output.takes_stdout();
    let mut record = record::Args::plain()?;
    record.live = Some(record::Live { pipe, takes_stdout, has_enough: has_enough.clone() });
    record.calls = request;
    record.event = wanted.events;
    record.mmap_pages = args.mmap_pages;
    // As in perf, a depth asks for stacks.
    let by_dwarf = || Settings { call_graph: Some(CallGraph::Dwarf), ..Settings::default() };
    record.samples.call_graph = args.call_graph.or(args.max_stack.map(|_| by_dwarf()));
    record.target = args.target;
    record.no_inherit = args.no_inherit;
    record.compile = args.compile;
    record.command = args.command;
    add_defaults(&mut record)?;

    let reader = thread::spawn(move || {
        let is_news = |warning: &Warning| !is_told_by_recorder(warning);
        let reader = reading.recording.reader();
        let shown = reader.map(|reader| show(&reading, reader, options, output, is_news));
        has_enough.store(true, Relaxed);
        io::copy(&mut from, &mut io::sink())?;
        shown.map(input::unless_pipe_closed)
    });
    let ending = record::run(&record);
    drop(record);
    let shown = reader.join().unwrap_or_else(|cause| panic::resume_unwind(cause));
    match (ending?, shown) {
        // A run that a signal ends before it begins leaves nothing to read.
        (ending @ Ending::Signal(_), Err(_)) => Ok(ending),
        (ending, shown) => shown?.map(|()| ending),
    }
}

/// The recorder's summary has these, with their causes.
fn is_told_by_recorder(warning: &Warning) -> bool {
    matches!(
        warning,
        Warning::LostRecords(_)
            | Warning::LostOfEvent { .. }
            | Warning::LostWhilePaused { .. }
            | Warning::Missed { .. }
            | Warning::Evicted(_)
    )
}

/// Those that would keep a trace going with their own reading of it.
fn audience_in_target(
    target: &TargetArgs,
    command: &[OsString],
    output: &File,
) -> Result<Vec<u32>> {
    let named = target.pid.iter().chain(&target.tid).filter_map(|&id| tasks::process_of(id));
    let named: Vec<_> = named.collect();
    let is_system_wide = target.is_system_wide() || command.is_empty();
    if named.is_empty() && !is_system_wide {
        return Ok(Vec::new());
    }
    let audience = audience::of(output);
    if let Some(pid) = named.iter().find(|pid| audience.contains(pid)) {
        anyhow::bail!(
            "process {pid} passes this output on, so its trace would never end\nName a file with -o."
        );
    }
    let audience: Vec<_> = audience.into_iter().filter(|_| named.is_empty()).collect();
    let label = |&pid: &u32| {
        let name = Thread { pid, tid: pid }.name().unwrap_or_default();
        format!("{}/{pid}", String::from_utf8_lossy(&name))
    };
    if !audience.is_empty() {
        let labels: Vec<_> = audience.iter().map(label).collect();
        note(format_args!("not tracing the readers of this output: {}", labels.join(", ")));
    }
    Ok(audience)
}

/// As in perf, a live trace keeps off the command's stdout.
fn open_output(args: &Args) -> Result<Destination> {
    let path = match &args.output {
        Some(path) => path,
        None if args.json || args.input.is_some() => Path::new("-"),
        None => return Ok(Destination::stream("stderr", io::stderr())?),
    };
    let failure = || format!("cannot write to '{}'", path.display());
    ensure!(!log::is_recording(path), "{}: it is a recording; name another file", failure());
    Destination::at(path).with_context(failure)
}

/// The one path of live and stored events.
fn show<'a>(
    reading: &'a Reading,
    reader: Reader<'a>,
    options: Options,
    mut output: Destination,
    is_news: impl Fn(&Warning) -> bool,
) -> Result<()> {
    let is_json = options.json;
    output.publish()?;
    let out = &mut output.file;
    let mut write = |text: &mut Text| out.write_all(&text.bytes).map(|()| text.bytes.clear());
    let mut walked = reading.walk_on(reader, Trace::new(options), &mut write)?;
    let timeline = walked.walk.take_workers().into_iter().next().unwrap_or_default();
    out.write_all(&walked.walk.consumer().finish(timeline)).context("cannot write the output")?;
    let metadata = walked.reader.metadata();
    if !is_json {
        Script::new(Default::default()).write_maps(metadata, out)?;
    } else if let Some(damage) = Lines::write_maps(metadata, out)? {
        walked.add_fault(anyhow::Error::new(damage).context("cannot read a saved map"));
    }
    walked.finish_with(is_news)
}
