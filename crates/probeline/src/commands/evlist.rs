//! `probeline evlist`: lists the events of a recording.

use anyhow::Result;
use probeline_output::evlist::{self, Options};

use crate::input::RecordingArgs;
use crate::messages::print_with;

/// List the events of a recording
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  probeline evlist                               # Name the events in perf.data
  probeline evlist -v                            # Show how each was opened
  probeline evlist -i old.data --trace-fields    # Show the fields of tracepoints")]
pub struct Args {
    #[command(flatten)]
    recording: RecordingArgs,

    /// Show every attribute that is set
    #[arg(short, long)]
    verbose: bool,

    /// Show the sampling frequency or period
    #[arg(short = 'F', long)]
    freq: bool,

    /// Show each group of events on one line
    #[arg(short, long, conflicts_with_all = ["verbose", "freq", "trace_fields"])]
    group: bool,

    /// Show the fields of tracepoints and of typed BPF output
    #[arg(long)]
    trace_fields: bool,
}

pub fn run(args: &Args) -> Result<()> {
    let recording = args.recording.open()?;
    let mut reader = recording.reader()?;
    let options = Options {
        verbose: args.verbose,
        frequency: args.freq,
        trace_fields: args.trace_fields,
        groups: args.group,
    };
    print_with(|out| evlist::write(reader.metadata(), options, out))?;
    recording.check(&mut reader)
}
