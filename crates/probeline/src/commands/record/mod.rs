//! `probeline record`.

mod args;
mod flight_args;
mod handover;
mod sample_args;
mod summary;

use anyhow::Result;
use probeline_engine::{
    Config, Interrupts, Plan, RecordingSink, Run, Session, Sink, Stopped, pinned_filter,
};
use probeline_host::capabilities::Capabilities;
use probeline_host::destination::Destination;

use self::args::Setup;
pub use self::args::{Args, DEFAULT_EVENT, parse_pages};
use self::handover::Handover;
pub use self::sample_args::{RateArgs, parse_call_graph};
pub use self::summary::print_warnings;
use super::Ending;
use crate::messages::{self, note, say, warn};
use crate::signals::Signals;

pub fn run(args: &Args) -> Result<Ending> {
    run_with(args, args.config()?)
}

/// Records what `config` asks for, into the output that `args` name.
pub fn run_with(args: &Args, config: Config) -> Result<Ending> {
    messages::set_verbosity(args.quiet, args.verbose);
    match args.setup_filter {
        Some(Setup::Pin) => return pinned_filter::pin().map(|()| Ending::Status(0)),
        Some(Setup::Unpin) => return pinned_filter::unpin().map(|()| Ending::Status(0)),
        None => {}
    }
    let handover = args.flight.switch_command.clone().map(Handover::start).transpose()?;
    let open = || {
        let plan = Plan::new(&config, Capabilities::detect())?;
        if config.is_dry_run {
            return Ok(None);
        }
        let destination = Destination::open(args.output.as_deref())?;
        if destination.is_stream() && args.build_ids.needs_file() {
            warn("the programs in a pipe are not kept in the build-id cache; record to a file");
        }
        let run = Run::open(&config, plan, destination.takes_stdout())?;
        let mut sink = RecordingSink::new(args.output_options(), destination, &run.source)?;
        if let Some(handover) = &handover {
            sink.hand_files_to(handover.taker());
        }
        Ok(Some((sink, run)))
    };
    let mut signals = Signals::catch()?;
    let ending = execute(&mut signals, open, |sink, session, stopped| {
        // Scripts look for the first line and the last, so they are perf's to the letter.
        say(format_args!("[ perf record: Woken up {} times to write data ]", sink.wakeups()));
        let summary = sink.finish(session)?;
        summary::print(&summary);
        if stopped.has_held_back_trigger {
            note(
                "the trigger was also pulled within --trigger-interval; those samples are in the next file",
            );
        }
        say(format_args!("[ perf record: Captured and wrote {} ]", summary.written));
        Ok(())
    });
    handover.into_iter().for_each(Handover::finish);
    ending
}

/// Opens a run, runs it and has `finish` end its output. If `open` returns `None`, there is nothing to run.
pub fn execute<'a, S: Sink<Session>>(
    signals: &mut Signals,
    open: impl FnOnce() -> Result<Option<(S, Run<'a>)>>,
    finish: impl FnOnce(S, &mut Session, &Stopped) -> Result<()>,
) -> Result<Ending> {
    let opened = open();
    // A Ctrl-C also ends clang, whose failure must then not be reported.
    if let Some(signal) = signals.take().stop {
        return Ok(Ending::Signal(signal));
    }
    let Some((mut sink, mut run)) = opened? else { return Ok(Ending::Status(0)) };
    let stopped = run.execute(&mut sink, signals).and_then(|stopped| {
        finish(sink, &mut run.source, &stopped)?;
        Ok(stopped.signal)
    });
    Ending::after(stopped, run.close(), signals)
}
