//! `probeline trace`: a recorder and a reader, joined by a pipe or by a file.

mod args;

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use probeline_analysis::walk::SampleFilter;
use probeline_analysis::{EventList, Warning};
use probeline_engine::{Config, Plan, Run};
use probeline_host::capabilities::Capabilities;
use probeline_host::destination::Destination;
use probeline_host::tasks::Thread;
use probeline_host::{tasks, text_file};
use probeline_output::json::{Lines, Text};
use probeline_output::script::Script;
use probeline_output::trace::{CALL_EVENTS, Calls, Options, Trace};
use probeline_perf_data::Reader;
use probeline_syntax::number;

pub use self::args::Args;
use self::args::{Action, RecordArgs, TraceEvents};
use super::live::{self, Stream};
use super::{Ending, record};
use crate::input::{self, Reading, Recording};
use crate::messages::{self, UsageError, note, warn};
use crate::signals::{Signals, write_patiently};

pub fn run(mut args: Args) -> Result<Ending> {
    if let Some(Action::Record(args)) = args.action.take() {
        return save(*args);
    }
    messages::set_verbosity(false, args.verbose);
    match &args.input {
        Some(path) => input::unless_pipe_closed(replay(&args, path)).map(|()| Ending::Status(0)),
        None => watch(args),
    }
}

fn save(RecordArgs { calls, record }: RecordArgs) -> Result<Ending> {
    let wanted = TraceEvents::parse(&record.event, &Calls::native())?;
    ensure!(
        record.filters.0.is_empty() || wanted.events.len() == record.event.len().max(1),
        UsageError("--filter does not apply to system calls\nName them in the same -e as another event, or give them none.".into())
    );
    let mut config = record.config_for(&wanted.events)?;
    config.system_calls = calls.request(&wanted);
    config.ring_pages = config.ring_pages.or(live::ring_pages()?);
    if !calls.filter_pids.is_empty() && !wanted.events.is_empty() {
        warn("--filter-pids keeps only system calls out of a file; give it to trace -i too");
    }
    if Destination::path_of(record.output.as_deref()) == "-" {
        let stdout = Destination::stream("stdout", io::stdout())?;
        let readers = readers_in_target(&config, &stdout.file)?;
        config.system_calls.ignored.extend(readers);
    }
    record::run_with(&record, config)
}

fn replay(args: &Args, path: &Path) -> Result<()> {
    let recording = Recording::open(Some(path), args.force)?;
    let target = args.target.options(false);
    ensure!(
        target.programs.is_empty(),
        UsageError("in a recording, -p accepts only the ids of processes".into())
    );
    let cpus = target.cpu.as_deref().map_or(Some(Vec::new()), number::ranges);
    let selection = SampleFilter {
        pids: target.pid.iter().map(|&pid| pid as i32).collect(),
        tids: target.tid.iter().map(|&tid| tid as i32).collect(),
        cpus: cpus.context("-C requires CPUs such as 0,2-3")?,
        expressions: args.filter.clone(),
        max_stack: args.max_stack,
        ..SampleFilter::default()
    };
    let mut reading = Reading::new(recording, selection, args.symbols.open()?);
    reading.progress = false;
    let reader = reading.recording.reader()?;
    let metadata = reader.metadata();
    let architecture = metadata.arch.as_deref().map(String::from_utf8_lossy);
    let calls = architecture.map_or_else(Calls::native, |name| Calls::of(&name));
    let wanted = TraceEvents::parse(&args.event, &calls)?;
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
    let wanted = TraceEvents::parse(&args.event, &Calls::native())?;
    let output = open_output(&args)?;
    let mut config = args.config(&wanted);
    config.ring_pages = config.ring_pages.or(live::ring_pages()?);
    let readers = readers_in_target(&config, &output.file)?;
    config.system_calls.ignored.extend(readers);
    let options = args.options(wanted.calls, config.system_calls.ignored.clone());
    let has_enough = options.has_enough.clone();

    let takes_stdout = args.json && output.takes_stdout();
    let record = |stream: &Stream| {
        let open = || {
            let run =
                Run::open(&config, Plan::new(&config, Capabilities::detect())?, takes_stdout)?;
            Ok(Some((stream.sink(&run.source)?, run)))
        };
        record::execute(&mut Signals::catch()?, open, |sink, session, _| {
            sink.finish(session).map(|it| record::print_warnings(&it))
        })
    };
    let selection = SampleFilter { max_stack: args.max_stack, ..SampleFilter::default() };
    live::record_and_read((selection, &args.symbols), has_enough, record, |reading, reader| {
        let is_shown = |warning: &Warning| !live::is_told_by_recorder(warning);
        input::unless_pipe_closed(show(reading, reader, options, output, is_shown))
    })
}

/// Finds the traced processes that read the output, and so would keep the trace going for ever.
fn readers_in_target(Config { target, command, .. }: &Config, output: &File) -> Result<Vec<u32>> {
    let named = target.pid.iter().chain(&target.tid).filter_map(|&id| tasks::process_of(id));
    let named: Vec<_> = named.collect();
    let is_broad = target.user.is_some() || target.has_descendants || !target.programs.is_empty();
    if named.is_empty() && !is_broad && !target.is_system_wide(!command.is_empty()) {
        return Ok(Vec::new());
    }
    let readers = probeline_host::downstream::readers_of(output);
    if let Some(pid) = named.iter().find(|pid| readers.contains(pid)) {
        anyhow::bail!(
            "process {pid} passes this output on, so its trace would never end\nName a file with -o."
        );
    }
    let readers: Vec<_> = readers.into_iter().filter(|_| named.is_empty() || is_broad).collect();
    let label = |&pid: &u32| {
        let name = Thread { pid, tid: pid }.name().unwrap_or_default();
        format!("{}/{pid}", String::from_utf8_lossy(&name))
    };
    if !readers.is_empty() {
        let labels: Vec<_> = readers.iter().map(label).collect();
        note(format_args!("not tracing the readers of this output: {}", labels.join(", ")));
    }
    Ok(readers)
}

/// As in perf, a live trace keeps off the command's stdout.
fn open_output(args: &Args) -> Result<Destination> {
    let path = match &args.output {
        Some(path) => path,
        None if args.json || args.input.is_some() => Path::new("-"),
        None => return Ok(Destination::stream("stderr", io::stderr())?),
    };
    let failure = || format!("cannot write to '{}'", path.display());
    ensure!(!text_file::is_recording(path), "{}: it is a recording; name another file", failure());
    Destination::at(path).with_context(failure)
}

/// The one path of live and stored events.
fn show<'a>(
    reading: &'a Reading,
    reader: Reader<'a>,
    options: Options,
    mut output: Destination,
    is_shown: impl Fn(&Warning) -> bool,
) -> Result<()> {
    let is_json = options.json;
    output.publish()?;
    let out = &mut output.file;
    let mut write =
        |text: &mut Text| write_patiently(out, &text.bytes).map(|()| text.bytes.clear());
    let mut walked = reading.walk_on(reader, Trace::new(options), &mut write)?;
    let timeline = walked.walk.take_workers().into_iter().next().unwrap_or_default();
    out.write_all(&walked.walk.consumer().finish(timeline)).context("cannot write the output")?;
    let metadata = walked.reader.metadata();
    if !is_json {
        Script::new(Default::default()).write_maps(metadata, out)?;
    } else if let Some(damage) = Lines::write_maps(metadata, out)? {
        walked.add_fault(anyhow::Error::new(damage).context("cannot read a saved map"));
    }
    walked.finish_with(is_shown)
}
