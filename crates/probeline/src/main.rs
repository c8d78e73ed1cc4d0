//! The `probeline` command.

mod commands;
mod compile;
mod events;
mod filters;
mod host;
mod input;
mod messages;
mod output;
mod programs;
mod session;
mod sources;

use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::process::ExitCode;

use clap::{Parser, Subcommand};

use crate::commands::Ending;
use crate::events::EventError;

// perf's exit statuses, which a recorded command's own are unlikely to be mistaken for.
const BAD_USAGE: u8 = 129;
const FAILED: u8 = 255;

/// Record BPF programs as perf events, and read the result
#[derive(Parser)]
#[command(version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Record(Box<commands::record::Args>),
    Trace(Box<commands::trace::Args>),
    Script(commands::script::Args),
    Report(Box<commands::report::Args>),
    Flamegraph(commands::flamegraph::Args),
    Data(commands::data::Args),
    Evlist(commands::evlist::Args),
    Stat(Box<commands::stat::Args>),
    List(commands::list::Args),
    Probe(commands::probe::Args),
    Config(commands::config::Args),
    Test(commands::test::Args),
    BuildidList(commands::buildid_list::Args),
    Inject(commands::inject::Args),
}

fn main() -> ExitCode {
    let command = match parse() {
        Ok(cli) => cli.command,
        Err(error) => {
            let _ = error.print();
            return if error.use_stderr() { BAD_USAGE.into() } else { ExitCode::SUCCESS };
        }
    };
    let outcome = match command {
        Command::Record(args) => commands::record::run(&args),
        Command::Trace(args) => commands::trace::run(*args),
        Command::Script(args) => commands::script::run(args).map(|()| Ending::Status(0)),
        Command::BuildidList(args) => commands::buildid_list::run(args).map(|()| Ending::Status(0)),
        Command::Inject(args) => commands::inject::run(args).map(|()| Ending::Status(0)),
        Command::Report(args) => commands::report::run(&args).map(|()| Ending::Status(0)),
        Command::Flamegraph(args) => commands::flamegraph::run(args).map(|()| Ending::Status(0)),
        Command::Data(args) => commands::data::run(args).map(|()| Ending::Status(0)),
        Command::Evlist(args) => commands::evlist::run(args).map(|()| Ending::Status(0)),
        Command::Stat(args) => commands::stat::run(&args),
        Command::List(args) => commands::list::run(&args).map(|()| Ending::Status(0)),
        Command::Probe(args) => commands::probe::run(&args).map(|()| Ending::Status(0)),
        Command::Config(args) => commands::config::run(&args).map(|()| Ending::Status(0)),
        Command::Test(args) => commands::test::run(&args),
    };
    match outcome.unwrap_or_else(report) {
        Ending::Status(status) => status.into(),
        Ending::Signal(signal) => {
            let _ = signal_hook::low_level::emulate_default_handler(signal);
            (128 + signal as u8).into()
        }
    }
}

/// clap cannot read perf's `-z3` if `-z` may also stand alone, so that is tried again as `-z=3`.
fn parse() -> Result<Cli, clap::Error> {
    Cli::try_parse().or_else(|error| {
        let mut words: Vec<_> = std::env::args_os().collect();
        let spelled_out = |word: &OsString| {
            let (flags, level) = word.to_str()?.strip_prefix('-')?.split_once('z')?;
            level.parse::<u8>().ok().map(|level| format!("-{flags}z={level}"))
        };
        match words.iter().enumerate().find_map(|(at, word)| Some((at, spelled_out(word)?))) {
            Some((at, word)) if error.kind() == clap::error::ErrorKind::UnknownArgument => {
                words[at] = word.into()
            }
            _ => return Err(error),
        }
        Cli::try_parse_from(words)
    })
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
        Ending::Status(FAILED)
    }
}
