//! The options that choose samples.

use std::ops::RangeInclusive;

use probeline_analysis::walk::{Inline, SampleFilter, TimeRanges};
use probeline_syntax::number;

#[derive(Clone)]
struct Cpus(Vec<RangeInclusive<u32>>);

#[derive(clap::Args)]
#[command(next_help_heading = "Selection")]
pub struct SelectionArgs {
    /// Only these events: names as `evlist` shows them, or patterns such as 'sched:*'
    #[arg(short, long, value_name = "EVENT,...")]
    event: Vec<String>,

    /// Only samples from START to STOP, in seconds; or a part of the recording: 10%/2, 0%-10%
    #[arg(long, value_name = "START,STOP")]
    time: Option<TimeRanges>,

    /// Only threads with these names
    #[arg(short, long, value_name = "NAME,...", value_delimiter = ',')]
    comms: Vec<String>,

    /// Only these processes
    #[arg(long, value_name = "PID,...", value_delimiter = ',')]
    pid: Vec<i32>,

    /// Only these threads
    #[arg(long, value_name = "TID,...", value_delimiter = ',')]
    tid: Vec<i32>,

    /// Only these CPUs, such as 0,2-3
    #[arg(short = 'C', long, value_name = "CPUS", value_parser = cpus)]
    cpu: Option<Cpus>,

    /// Only the samples that pass this, as for record: 'count >= 4k && comm == make'
    #[arg(long, value_name = "EXPRESSION")]
    filter: Vec<String>,

    /// Keep the waits of lock-waits whose stacks show no lock, such as those on a condition variable
    #[arg(long)]
    idle_waits: bool,

    /// Cut call chains after N addresses
    #[arg(long, value_name = "N")]
    max_stack: Option<usize>,

    /// Show inlined functions as frames in every call chain [default: in DWARF stacks only]
    #[arg(long, overrides_with = "no_inline")]
    inline: bool,

    /// Show only the functions that were not inlined
    #[arg(long)]
    no_inline: bool,
}

fn cpus(text: &str) -> Result<Cpus, &'static str> {
    number::ranges(text).map(Cpus).ok_or("expected a list such as 0,2-3")
}

impl SelectionArgs {
    pub fn selection(&self) -> SampleFilter {
        SampleFilter {
            events: self.event.clone(),
            times: self.time.clone(),
            comms: self.comms.clone(),
            pids: self.pid.clone(),
            tids: self.tid.clone(),
            cpus: self.cpu.clone().map_or_else(Vec::new, |cpus| cpus.0),
            expressions: self.filter.clone(),
            keeps_idle_waits: self.idle_waits,
            foresight: None,
            max_stack: self.max_stack,
            inline: match (self.inline, self.no_inline) {
                (true, _) => Inline::Always,
                (_, true) => Inline::Never,
                _ => Inline::Unwound,
            },
        }
    }
}
