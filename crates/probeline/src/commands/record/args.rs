//! `record`'s command line, and what it means.

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::Result;
use probeline_engine::{Config, Mode, OutputOptions};
use probeline_perf_data::write::Compressor;
use probeline_syntax::number;

use super::flight_args::FlightArgs;
use super::sample_args::SampleArgs;
use crate::options::{BuildIdArgs, CompileArgs, FilterArgs, TargetArgs};

pub const DEFAULT_EVENT: &str = "cycles:P";

const HELP: &str = "\
Events:
  prog.c  prog.o  prog.c/TERMS/   a BPF program; terms include var:NAME=VALUE
  slow-calls/func=vfs_read/       a built-in program: also latency, off-cpu, lock-waits, leaks,
                                  runqueue-latency, slow-syscalls, syscall-counts, opens and execs
  cycles  cpu-clock  page-faults  hardware and software events
  L1-dcache-load-misses  r003c    cache and raw events
  cpu/event=0x3c,umask=0/         an event of a PMU
  sched:sched_switch  'sched:*'   tracepoints
  'vfs_read count'                a probe, with its arguments
  mem:0x601040/8:w                a breakpoint
  '{cycles,instructions}:u'       a group, with a modifier

Examples:
  probeline record -g -e large_writes.c -- ./workload
  probeline record -a -e bpf-output/name=evt/ -e prog.c/map:channel.event=evt/ sleep 10
  probeline record -ag --overwrite -e sched:sched_switch --trigger slow-syscalls/min=1s/
  probeline record -F99 --call-graph dwarf -p 1234
  probeline record -o- -e cycles:u ./workload | probeline script -i-";

/// Record events, BPF programs among them, into a perf.data file
#[derive(clap::Args)]
#[command(args_override_self = true, after_help = HELP)]
pub struct Args {
    // This must come first, since it reads the positions of events before they are taken away.
    #[command(flatten)]
    pub filters: FilterArgs,

    #[command(flatten)]
    pub flight: FlightArgs,

    /// As root, let every user filter in the kernel, or undo that; then exit
    #[arg(long, value_name = "ACTION", help_heading = "Filters")]
    #[arg(conflicts_with_all = ["event", "filter", "exclude-perf", "command", "dry_run"])]
    pub setup_filter: Option<Setup>,

    /// The events to record, separated by commas; may be repeated [default: cycles]
    #[arg(short, long, value_name = "EVENTS")]
    pub event: Vec<String>,

    /// Also record where threads wait, and for how long: the same as -e off-cpu
    #[arg(long)]
    off_cpu: bool,

    /// Also record what the command `explain` needs to say why calls were slow
    #[arg(long)]
    explain: bool,

    /// Have Node and Java name the code that they compile, if the command starts them
    #[arg(long, requires = "command", conflicts_with_all = ["pid", "tid"])]
    jit: bool,

    /// The file to write, or - for stdout [default: perf.data]
    #[arg(short, long, value_name = "FILE")]
    pub output: Option<PathBuf>,

    /// The size of each CPU's ring: pages, or bytes with B, K, M or G [default: 512K, less if that may not be locked, or as root up to 2M]
    #[arg(short, long, value_name = "PAGES", value_parser = parse_pages)]
    pub mmap_pages: Option<u64>,

    #[command(flatten)]
    pub build_ids: BuildIdArgs,

    /// Compress with zstd, at a level from 1 to 22 such as -z3 [default: 1]
    #[arg(short = 'z', long, value_name = "LEVEL", num_args = 0..=1, require_equals = true, default_missing_value = "1")]
    #[arg(value_parser = clap::value_parser!(i32).range(0..=i64::from(Compressor::BEST)))]
    compression_level: Option<i32>,

    /// Write on another thread, so that a slow disk or pipe holds up no ring until N writes wait [default: 16]
    #[arg(long, value_name = "N", num_args = 0..=1, require_equals = true, default_missing_value = "16")]
    #[arg(value_parser = clap::value_parser!(u16).range(1..=1024))]
    aio: Option<u16>,

    /// Check the options and compile the programs, but record nothing
    #[arg(long)]
    pub dry_run: bool,

    /// Print only errors and losses
    #[arg(short, long)]
    pub quiet: bool,

    /// Show commands, attrs and the verifier's whole log
    #[arg(short, long, action = clap::ArgAction::Count)]
    pub verbose: u8,

    /// The command to run. With another target, it only sets how long to record
    #[arg(trailing_var_arg = true)]
    pub command: Vec<OsString>,

    #[command(flatten)]
    pub target: TargetArgs,

    /// Leave out the threads and processes that the target starts
    #[arg(short = 'i', long, help_heading = "Target")]
    pub no_inherit: bool,

    #[command(flatten)]
    pub samples: SampleArgs,

    #[command(flatten)]
    pub compile: CompileArgs,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Setup {
    Pin,
    Unpin,
}

impl Args {
    pub fn config(&self) -> Result<Config> {
        let default = [DEFAULT_EVENT.into()];
        self.config_for(if self.event.is_empty() && !self.explain { &default } else { &self.event })
    }

    /// Makes the configuration with these events in place of those of `-e`.
    pub fn config_for(&self, events: &[String]) -> Result<Config> {
        self.flight.check()?;
        let mut samples = self.samples.options();
        samples.defaults.overwrite = Some(self.flight.overwrite);
        samples.build_ids_in_mappings = self.build_ids.buildid_mmap;
        Ok(Config {
            mode: Mode::Record(self.output_options()),
            events: events.iter().cloned().chain(self.off_cpu.then(|| "off-cpu".into())).collect(),
            triggers: self.flight.switch_output_event.clone(),
            explains: self.explain,
            filters: self.filters.0.clone(),
            target: self.target.options(self.no_inherit),
            command: self.command.clone(),
            describes_jit: self.jit,
            samples,
            ring_pages: self.mmap_pages,
            compile: self.compile.options(),
            schedule: self.flight.schedule(),
            control: self.flight.control.clone(),
            is_dry_run: self.dry_run,
            ..Config::default()
        })
    }

    pub fn output_options(&self) -> OutputOptions {
        OutputOptions {
            compression: self.compression_level.filter(|&level| level > 0),
            waiting_writes: self.aio.map(usize::from),
            build_ids: self.build_ids.choice(),
            ..self.flight.output_options()
        }
    }
}

pub fn parse_pages(text: &str) -> Result<u64, String> {
    const LARGEST_RING: u64 = 1 << 40;
    let page = rustix::param::page_size() as u64;
    let pages = number::size(text).map(|bytes| bytes.div_ceil(page)).or_else(|| text.parse().ok());
    (pages.filter(|pages| (1..=LARGEST_RING / page).contains(pages)))
        .ok_or_else(|| "expected a number of pages, or a size such as 8M".into())
}
