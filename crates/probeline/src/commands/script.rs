//! `probeline script`: prints the samples of a recording.

use std::io::Write;

use anyhow::{Context, Result};
use jiff::tz::TimeZone;
use probeline_output::script::{Dump, FieldChoice, Options, Script, ShownRecords};

use crate::input::{self, ReadingArgs};

/// Print the samples of a recording in time order
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  probeline script                             # Print perf.data
  probeline script -F +pid --ns                # Add process ids and nanoseconds
  probeline script -F trace:time,event,trace   # Choose the fields of tracepoints
  probeline record -o- ./workload | probeline script -i-")]
pub struct Args {
    /// The fields to print, or +FIELD and -FIELD to adjust the defaults
    ///
    /// Fields: comm, pid, tid, cpu, misc, tod, time, period, event, trace, addr, data_src, weight,
    /// ins_lat, retire_lat, cgroup, ip, sym, symoff, dso, dsoff, srcline, iregs, uregs, brstack,
    /// brstacksym, brstackoff, bpf-output, phys_addr, data_page_size, code_page_size.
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

    /// Describe the recording before its samples
    #[arg(long)]
    header: bool,

    /// Only describe the recording
    #[arg(long)]
    header_only: bool,

    /// Print each of the kernel's records as it is stored: its offset, its bytes and its fields
    #[arg(short = 'D', long, conflicts_with_all = ["fields", "ns", "hide_call_graph", "header", "header_only", "ShowArgs"])]
    dump_raw_trace: bool,

    /// Accepted for scripts written for perf: hardware traces are never decoded
    #[arg(long, hide = true)]
    no_itrace: bool,

    /// Print BPF output as bytes and leave out saved maps, as perf does
    #[arg(long)]
    untyped: bool,

    #[command(flatten)]
    reading: ReadingArgs,

    #[command(flatten)]
    show: ShowArgs,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Other records")]
struct ShowArgs {
    /// Print each thread's start, change of name and end
    #[arg(long)]
    show_task_events: bool,

    /// Print each new mapping
    #[arg(long)]
    show_mmap_events: bool,

    /// Print each context switch
    #[arg(long)]
    show_switch_events: bool,

    /// Print threads' namespaces
    #[arg(long)]
    show_namespace_events: bool,

    /// Print each new cgroup
    #[arg(long)]
    show_cgroup_events: bool,

    /// Print a line wherever a full ring buffer dropped records
    #[arg(long)]
    show_lost_events: bool,

    /// Print the end of each pass over the ring buffers, and leave records in stored order
    #[arg(long)]
    show_round_events: bool,

    /// Print the loading and unloading of BPF programs
    #[arg(long)]
    show_bpf_events: bool,

    /// Print each change to the kernel's code
    #[arg(long)]
    show_text_poke_events: bool,
}

impl ShowArgs {
    fn shown(&self) -> ShownRecords {
        let choices = [
            (self.show_task_events, ShownRecords::TASK),
            (self.show_mmap_events, ShownRecords::MMAP),
            (self.show_switch_events, ShownRecords::SWITCH),
            (self.show_namespace_events, ShownRecords::NAMESPACE),
            (self.show_cgroup_events, ShownRecords::CGROUP),
            (self.show_lost_events, ShownRecords::LOST),
            (self.show_round_events, ShownRecords::ROUND),
            (self.show_bpf_events, ShownRecords::BPF),
            (self.show_text_poke_events, ShownRecords::TEXT_POKE),
        ];
        choices.into_iter().filter_map(|(chosen, kind)| chosen.then_some(kind)).collect()
    }
}

/// `-D`, of `report` too.
pub fn dump(args: &ReadingArgs) -> Result<()> {
    let mut reading = args.open()?;
    let mut out = reading.streaming_output()?;
    let mut write = |text: &mut Vec<u8>| out.write_all(text).map(|()| text.clear());
    reading.walk(Dump, &mut write)?.finish()
}

pub fn run(args: Args) -> Result<()> {
    if args.dump_raw_trace {
        return dump(&args.reading);
    }
    let mut reading = args.reading.open()?;
    let mut out = reading.streaming_output()?;
    let mut reader = reading.recording.reader()?;
    if args.header || args.header_only {
        let header = reading.recording.header(&reader);
        out.write_all(header.as_bytes()).context("cannot write the output")?;
    }
    if args.header_only {
        return reading.recording.check(&mut reader);
    }
    if args.show.show_round_events {
        reader = reader.with_rounds();
    }
    let script = Script::new(Options {
        zone: (!args.fields.is_empty()).then(TimeZone::system),
        fields: args.fields,
        nanoseconds: args.ns,
        hide_call_graph: args.hide_call_graph,
        shown: args.show.shown(),
        untyped: args.untyped,
    });
    let mut write = |text: &mut Vec<u8>| out.write_all(text).map(|()| text.clear());
    let walked = reading.walk_on(reader, script, &mut write)?;
    let script = walked.walk.consumer();
    let maps = script.write_maps(walked.reader.metadata(), &mut out);
    script.warnings().for_each(input::warn);
    walked.finish()?;
    Ok(maps?)
}
