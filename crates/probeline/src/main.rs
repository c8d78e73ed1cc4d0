//! The `probeline` command.

mod browser;
mod cli;
mod commands;
mod export;
mod input;
mod messages;
mod options;
mod signals;

use std::io::{self, ErrorKind};
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use clap::CommandFactory;
use probeline_engine::EventError;

use crate::cli::{Cli, Command};
use crate::commands::Ending;
use crate::input::unless_pipe_closed;
use crate::messages::UsageError;

// perf's exit statuses, which a recorded command's own are unlikely to be mistaken for.
const BAD_USAGE: u8 = 129;
const FAILED: u8 = 255;

fn main() -> ExitCode {
    // SIGUSR2 asks a recorder for a file, and must not kill one that has only just started.
    let _ =
        signal_hook::flag::register(signal_hook::consts::SIGUSR2, Arc::new(AtomicBool::new(false)));
    if let Some(has_succeeded) = probeline_host::private_probes::serve_as_janitor() {
        return if has_succeeded { ExitCode::SUCCESS } else { FAILED.into() };
    }
    probeline_host::diagnostics::subscribe(&messages::Terminal);
    let command = match cli::parse() {
        Ok(command) => command,
        Err(error) => {
            let _ = error.print();
            return if error.use_stderr() { BAD_USAGE.into() } else { ExitCode::SUCCESS };
        }
    };
    match run(command).unwrap_or_else(report) {
        Ending::Status(status) => status.into(),
        Ending::Signal(signal) => {
            let _ = signal_hook::low_level::emulate_default_handler(signal);
            (128 + signal as u8).into()
        }
    }
}

fn run(command: Command) -> anyhow::Result<Ending> {
    match command {
        Command::Record(args) => return commands::record::run(&args),
        Command::Trace(args) => return commands::trace::run(*args),
        Command::Stat(args) => return commands::stat::run(&args),
        Command::Top(args) => return commands::top::run(&args),
        Command::Test(args) => return commands::test::run(&args),
        Command::Diff(args) => return commands::diff::run(&args),
        Command::Explain(args) => unless_pipe_closed(commands::explain::run(&args)),
        Command::Script(args) => unless_pipe_closed(commands::script::run(args)),
        Command::Report(args) => unless_pipe_closed(commands::report::run(&args)),
        Command::Annotate(args) => unless_pipe_closed(commands::annotate::run(&args)),
        Command::Flamegraph(args) => unless_pipe_closed(commands::flamegraph::run(args)),
        Command::Data(args) => unless_pipe_closed(commands::data::run(args)),
        Command::Evlist(args) => unless_pipe_closed(commands::evlist::run(&args)),
        Command::BuildidList(args) => unless_pipe_closed(commands::buildid_list::run(&args)),
        Command::List(args) => commands::list::run(&args),
        Command::Probe(args) => commands::probe::run(&args),
        Command::Config(args) => commands::config::run(&args),
        Command::Inject(args) => commands::inject::run(args),
        Command::Version(args) => commands::version::run(&args),
        Command::Generate(args) => commands::generate::run(&args, Cli::command()),
    }?;
    Ok(Ending::Status(0))
}

fn report(error: anyhow::Error) -> Ending {
    if error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == ErrorKind::BrokenPipe)
    {
        Ending::Signal(signal_hook::consts::SIGPIPE)
    } else if error.is::<EventError>() {
        messages::always(error);
        Ending::Status(BAD_USAGE)
    } else {
        messages::always(format_args!("error: {error:#}"));
        Ending::Status(if error.is::<UsageError>() { BAD_USAGE } else { FAILED })
    }
}
