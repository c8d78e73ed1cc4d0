//! `probeline script`: prints the samples of a recording.

use std::io::Write;

use anyhow::Result;
use probeline_analysis::script::{FieldChoice, Options, Script};

use crate::input::{self, ReadingArgs};

/// Print the samples of a recording in time order
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  probeline script                             Print perf.data
  probeline script -F +pid --ns                Add process ids and nanoseconds
  probeline script -F trace:time,event,trace   Choose the fields of tracepoints
  probeline record -o- ./workload | probeline script -i-")]
pub struct Args {
    /// The fields to print, or +FIELD and -FIELD to adjust the defaults
    ///
    /// Fields: comm, pid, tid, cpu, time, period, event, trace, addr, data_src, weight, ins_lat,
    /// retire_lat, ip, sym, symoff, dso, bpf-output, phys_addr, data_page_size, code_page_size.
    ///
    /// A prefix of hw:, sw:, trace:, raw: or break: limits the list to one type of event.
    #[arg(short = 'F', long, value_name = "[TYPE:]FIELD,...", allow_hyphen_values = true)]
    fields: Vec<FieldChoice>,

    /// Print times in nanoseconds
    #[arg(long)]
    ns: bool,

    /// Print the sampled address in place of the call chain
    #[arg(short = 'G', long)]
    hide_call_graph: bool,

    /// Print a line wherever a full ring buffer dropped records
    #[arg(long)]
    show_lost_events: bool,

    /// Print BPF output as bytes and leave out saved maps, as perf does
    #[arg(long)]
    untyped: bool,

    #[command(flatten)]
    reading: ReadingArgs,
}

pub fn run(args: Args) -> Result<()> {
    input::unless_pipe_closed(print(args))
}

fn print(args: Args) -> Result<()> {
    let mut reading = args.reading.open()?;
    let mut out = reading.streaming_output()?;
    let script = Script::new(Options {
        fields: args.fields,
        nanoseconds: args.ns,
        hide_call_graph: args.hide_call_graph,
        show_lost_events: args.show_lost_events,
        untyped: args.untyped,
    });
    let walked = reading.walk(script, &mut |text| out.write_all(text).map(|()| text.clear()))?;
    let script = walked.walk.consumer();
    let maps = script.write_maps(walked.reader.metadata(), &mut out);
    script.warnings().for_each(input::warn);
    walked.finish()?;
    Ok(maps?)
}
