//! `probeline script`: prints the samples of a recording.

use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::os::fd::AsFd;
use std::path::PathBuf;

use anyhow::{Context, Result};
use probeline_analysis::Warning;
use probeline_analysis::script::{Error, FieldChoice, Options, Script};

use crate::input::{RecordingArgs, ThisMachine};

/// Print the samples of a recording in time order
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  probeline script                             Print perf.data
  probeline script -F +pid --ns                Add process ids and nanoseconds
  probeline script -F trace:time,event,trace   Choose the fields of tracepoints
  probeline record -o- ./workload | probeline script -i-")]
pub struct Args {
    #[command(flatten)]
    recording: RecordingArgs,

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

    /// Take kernel symbols from this copy of the recorded machine's /proc/kallsyms
    #[arg(long, value_name = "FILE")]
    kallsyms: Option<PathBuf>,
}

pub fn run(args: Args) -> Result<()> {
    let machine = ThisMachine::new(args.kallsyms.as_deref())?;
    let recording = args.recording.open()?;
    let mut reader = recording.reader()?;
    let options = Options {
        fields: args.fields,
        nanoseconds: args.ns,
        hide_call_graph: args.hide_call_graph,
        show_lost_events: args.show_lost_events,
        untyped: args.untyped,
    };
    // The text comes in large pieces, which `Stdout` would search for newlines and split.
    let out = io::stdout().as_fd().try_clone_to_owned().context("cannot use standard output")?;
    let mut script = Script::new(options, &machine);
    let outcome = match script.run(&mut reader, &mut File::from(out)) {
        Err(Error::Output(error)) if error.kind() == ErrorKind::BrokenPipe => return Ok(()),
        Err(Error::Recording(error)) => Err(recording.explain(error)),
        other => other.map_err(Into::into),
    };
    for warning in reader.warnings().map(Warning::from).chain(script.warnings()) {
        // With standard error gone there is nobody left to warn.
        let _ = writeln!(io::stderr(), "warning: {warning}{}", advice(&warning));
    }
    outcome
}

fn advice(warning: &Warning) -> &'static str {
    match warning {
        Warning::LostRecords(_) | Warning::LostOfEvent { .. } => {
            "; record with larger buffers (-m) or fewer samples"
        }
        Warning::Throttled { .. } => "; see kernel.perf_event_max_sample_rate",
        Warning::OtherKernel => "; pass a copy of its /proc/kallsyms with --kallsyms",
        Warning::HiddenKernelAddresses => "; run as root, or see kernel.kptr_restrict",
        Warning::KernelNotPlaced => "; record as root, or see kernel.kptr_restrict",
        _ => "",
    }
}
