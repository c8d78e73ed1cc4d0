//! `record`'s command line, and what it means.

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use probeline_format::attr::SampleType;
use probeline_format::write::Compressor;
use probeline_syntax::number;

use super::Live;
use super::flight_args::FlightArgs;
use super::sample_args::SampleArgs;
use crate::compile::CompileArgs;
use crate::events::Event;
use crate::events::attr::Sampling;
use crate::filters::{FilterArgs, Setup};
use crate::host::{cpus, kernel};
use crate::messages::{UsageError, Verbosity, note};
use crate::output::Keeping;
use crate::programs::CallRequest;
use crate::session::{Target, TargetArgs};

const DEFAULT_EVENT: &str = "cycles:P";
const DEFAULT_RING_KIB: u64 = 512;
/// For events that come in bursts, if we may lock so much and all rings take under 1/256 of memory.
const BURST_RING_KIB: u64 = 2048;

const HELP: &str = "\
Events:
  prog.c  prog.o  prog.c/TERMS/   a BPF program; terms include var:NAME=VALUE
  slow-calls/func=vfs_read/       a built-in program: also latency, off-cpu, runqueue-latency,
                                  slow-syscalls, syscall-counts, opens and execs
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

    /// The file to write, or - for stdout [default: perf.data]
    #[arg(short, long, value_name = "FILE")]
    pub output: Option<PathBuf>,

    /// The size of each CPU's ring: pages, or bytes with B, K, M or G [default: 512K, or as root up to 2M]
    #[arg(short, long, value_name = "PAGES", value_parser = parse_pages)]
    pub mmap_pages: Option<u64>,

    #[command(flatten)]
    pub build_ids: crate::output::build_ids::BuildIdArgs,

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
    quiet: bool,

    /// Show commands, attrs and the verifier's whole log
    #[arg(short, long, action = clap::ArgAction::Count)]
    verbose: u8,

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

    #[arg(skip)]
    pub calls: CallRequest,

    /// In place of `output`.
    #[arg(skip)]
    pub live: Option<Live>,
}

impl Args {
    /// Those of an empty command line.
    pub fn plain() -> Result<Self> {
        let command = <Self as clap::Args>::augment_args(clap::Command::new("record"));
        Ok(clap::FromArgMatches::from_arg_matches(&command.try_get_matches_from(["record"])?)?)
    }

    pub fn verbosity(&self) -> Verbosity {
        match (self.quiet, self.verbose) {
            (true, _) => Verbosity::Quiet,
            (false, 0) => Verbosity::Normal,
            (false, _) => Verbosity::Verbose,
        }
    }

    /// Refuses the options that could have no effect.
    pub fn check(&self) -> Result<()> {
        let flight = &self.flight;
        ensure!(
            flight.switch_max_files.is_none() || flight.switches(),
            UsageError("--switch-max-files needs --switch-output or a trigger".into())
        );
        ensure!(
            !flight.waits_for_control() || flight.control.is_some(),
            UsageError("with -D -1 only --control can start the events; add it".into())
        );
        Ok(())
    }

    pub fn keeping(&self) -> Keeping {
        Keeping {
            compression: self.compression_level.filter(|&level| level > 0),
            waiting_writes: self.aio.map(usize::from),
            build_ids: self.build_ids.choice(self.live.is_some()),
            stamped: self.flight.stamps_names(),
            leaves_earlier_file: self.flight.timestamp_filename,
            most_files: self.flight.switch_max_files.map(|count| count as usize),
            most_bytes: self.flight.max_total_size,
        }
    }

    pub fn events(&self) -> Vec<String> {
        let needs_default = self.event.is_empty() && !self.calls.is_implied;
        let named = if needs_default { vec![DEFAULT_EVENT.into()] } else { self.event.clone() };
        named.into_iter().chain(self.off_cpu.then(|| "off-cpu".into())).collect()
    }

    /// `target` is what [`TargetArgs::resolve`] returned.
    pub fn sampling(&self, target: Option<&Target>) -> Sampling {
        let mut asked = self.samples.sampling();
        asked.defaults.inherit = Some(!self.no_inherit && self.target.inherits());
        asked.defaults.overwrite = Some(self.flight.overwrite);
        if let Some(Target::Cpus(_)) = target {
            asked.fields |= SampleType::CPU;
        }
        Sampling {
            follows_tasks: !matches!(target, Some(Target::Cpus(_))),
            from_exec: target.is_none(),
            starts_disabled: self.flight.starts_disabled(),
            keeps_tasks: self.flight.switches() || self.flight.tail_synthesize,
            build_ids_in_mappings: self.build_ids.buildid_mmap,
            ..asked
        }
    }

    /// The pages in each ring, which the kernel wants to be a power of two.
    pub fn ring_pages(&self, events: &[Event]) -> usize {
        let page_kib = rustix::param::page_size() as u64 >> 10;
        let Some(asked) = self.mmap_pages else {
            // The most that an ordinary user may lock, less the ring's page of positions.
            let allowed =
                kernel::setting("perf_event_mlock_kb").and_then(|kib| u64::try_from(kib).ok());
            let pages = allowed
                .map_or(DEFAULT_RING_KIB / page_kib, |kib| (kib / page_kib).saturating_sub(1));
            let is_bulky = |event: &Event| {
                event.attr.sample_type.intersects(SampleType::RAW | SampleType::STACK_USER)
            };
            let share =
                kernel::memory_kib() / 256 / cpus::online().map_or(1, |all| all.len() as u64);
            let for_bursts = (events.iter().any(is_bulky) && kernel::may_lock_memory())
                .then(|| share.min(BURST_RING_KIB) / page_kib);
            return 1 << pages.max(for_bursts.unwrap_or(0)).max(1).ilog2();
        };
        let pages = asked.next_power_of_two();
        if pages != asked {
            note(format_args!(
                "rings have {pages} pages ({} KiB), the next power of two",
                pages * page_kib
            ));
        }
        pages as usize
    }
}

pub fn parse_pages(text: &str) -> Result<u64, String> {
    const LARGEST_RING: u64 = 1 << 40;
    let page = rustix::param::page_size() as u64;
    let pages = number::size(text).map(|bytes| bytes.div_ceil(page)).or_else(|| text.parse().ok());
    (pages.filter(|pages| (1..=LARGEST_RING / page).contains(pages)))
        .ok_or_else(|| "expected a number of pages, or a size such as 8M".into())
}
