//! `probeline data`: works on whole recordings.

mod convert;

use anyhow::Result;

/// Convert a recording to CTF, JSON, Parquet, pprof, or the format of Perfetto or the Firefox Profiler
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  probeline data convert --to-json samples.json")]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    Convert(convert::Args),
}

pub fn run(args: Args) -> Result<()> {
    let Command::Convert(args) = args.command;
    convert::run(args)
}
