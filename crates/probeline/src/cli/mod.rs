//! The command line as a whole.

mod absent;

use std::ffi::OsString;

use clap::error::{Error, ErrorKind};
use clap::{Parser, Subcommand};

use crate::commands;

/// Record BPF programs as perf events, and read the result
#[derive(Parser)]
#[command(
    name = "probeline",
    version,
    after_help = "\
Examples:
  probeline test                                       # Check this machine
  probeline record -g -e large_writes.c ./workload     # Record what a program selects, with stacks
  probeline script                                     # Print it
  probeline flamegraph                                 # Draw it"
)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    Record(Box<commands::record::Args>),
    Trace(Box<commands::trace::Args>),
    Explain(commands::explain::Args),
    Top(Box<commands::top::Args>),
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
    Version(commands::version::Args),
    Generate(commands::generate::Args),
}

pub fn parse() -> Result<Command, Error> {
    let mut words: Vec<_> = std::env::args_os().collect();
    spell_out_gecko(&mut words);
    let parsed = Cli::try_parse_from(&words).or_else(|error| {
        let is_rewritten =
            error.kind() == ErrorKind::UnknownArgument && spell_out_level(&mut words);
        if is_rewritten { Cli::try_parse_from(&words) } else { Err(error) }
    });
    let words = words.get(1..).unwrap_or_default();
    let command = parsed.map_err(|error| absent::explain(&error, words).unwrap_or(error))?.command;
    let mistaken = match &command {
        Command::Stat(args) => absent::check_workload("stat", &args.command, words),
        _ => None,
    };
    mistaken.map_or(Ok(command), Err)
}

/// clap cannot read perf's `-z3` if `-z` may also stand alone, so that becomes `-z=3`.
fn spell_out_level(words: &mut [OsString]) -> bool {
    let spell_out = |word: &mut OsString| {
        let (flags, level) = word.to_str()?.strip_prefix('-')?.split_once('z')?;
        *word = format!("-{flags}z={}", level.parse::<u8>().ok()?).into();
        Some(())
    };
    words.iter_mut().find_map(spell_out).is_some()
}

/// perf exports to the Firefox Profiler through a script, and we do through `data convert`.
fn spell_out_gecko(words: &mut Vec<OsString>) {
    if words.get(1..4).is_some_and(|named| named == ["script", "report", "gecko"]) {
        let ours = ["data", "convert", "--to-firefox", "gecko_profile.json"];
        words.splice(1..4, ours.map(OsString::from));
        if let Some(at) = words.iter().position(|word| word == "--save-only") {
            words[at] = ours[2].into();
            words.drain(3..5);
        }
    }
}
