//! `stat`'s command line, and what it means.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Write};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::{ArgAction, value_parser};
use probeline_engine::{
    Action, Config, CountOptions, Mode, Schedule, TargetOptions, require_whole_cpus,
};
use probeline_output::stat::Layout;
use probeline_sys::inherited;

use crate::commands::live;
use crate::messages::UsageError;
use crate::options::{self, CompileArgs, FilterArgs, TargetArgs, TotalsArgs};

const DEFAULT_EVENTS: &str =
    "context-switches,cpu-migrations,page-faults,cycles,instructions,branches,branch-misses";
/// What each `-d` adds.
const DETAILS: [&str; 3] = [
    "L1-dcache-loads,L1-dcache-load-misses,LLC-loads,LLC-load-misses",
    "L1-icache-loads,L1-icache-load-misses,dTLB-loads,dTLB-load-misses,iTLB-loads,iTLB-load-misses",
    "L1-dcache-prefetches,L1-dcache-prefetch-misses",
];

/// Count events, or total them by key
#[derive(clap::Args)]
#[command(
    args_override_self = true,
    after_help = "\
Examples:
  probeline stat -d -r 5 ./workload
  probeline stat -e large_writes.c -e syscalls:sys_enter_write -- ./workload
  probeline stat -e 'vfs_read count' --filter 'count > 4096' -a -I 1000
  probeline stat -a -e syscalls:sys_enter_write --by comm --sum count
  probeline stat -e latency/func=vfs_read/ --by comm -p 1234 --tree
  probeline stat -x, -e '{cycles,instructions}:u' -p 1234 sleep 10"
)]
pub struct Args {
    // This must come before `event`, whose positions it reads before they are taken away.
    #[command(flatten)]
    pub filters: FilterArgs,

    /// The events to count, as for record; may be repeated [default: time, faults, cycles and more]
    #[arg(short, long, value_name = "EVENTS")]
    event: Vec<String>,

    /// Also count cache events; twice for TLBs, and three times for prefetches
    #[arg(short, long, action = ArgAction::Count, conflicts_with = "totals")]
    detailed: u8,

    /// Count nothing, and only time the command
    #[arg(short, long, conflicts_with_all = ["event", "detailed", "filter", "exclude-perf", "totals"])]
    null: bool,

    /// Run the command this many times, and print the means; 0 prints each run until Ctrl-C
    #[arg(short, long, value_name = "RUNS", default_value_t = 1, requires = "command")]
    #[arg(conflicts_with = "totals")]
    pub repeat: u32,

    /// Print the counts of each period of this length
    #[arg(short = 'I', long, value_name = "MS", value_parser = parse_period, conflicts_with = "repeat")]
    pub interval_print: Option<Duration>,

    /// Stop after this many intervals
    #[arg(long, value_name = "COUNT", requires = "interval_print", value_parser = value_parser!(u64).range(1..))]
    pub interval_count: Option<u64>,

    /// Stop after counting for this long
    #[arg(long, value_name = "MS", value_parser = parse_period)]
    pub timeout: Option<Duration>,

    /// Start counting this long after the command
    #[arg(short = 'D', long, value_name = "MS", default_value_t = 0)]
    pub delay: u32,

    /// Show commands and attrs
    #[arg(short, long, action = ArgAction::Count)]
    pub verbose: u8,

    /// The command to run. With another target, it only sets how long to count
    #[arg(trailing_var_arg = true)]
    pub command: Vec<OsString>,

    #[command(flatten)]
    totals: TotalsArgs,

    /// Make room for this many rows in the kernel [default: 4096, and more with --hist]
    #[arg(long, value_name = "N", requires = "totals", help_heading = "Totals")]
    #[arg(value_parser = value_parser!(u32).range(1..=1 << 24))]
    rows: Option<u32>,

    #[command(flatten)]
    pub target: TargetArgs,

    /// Leave out the threads and processes that the target starts
    #[arg(short = 'i', long, help_heading = "Target")]
    pub no_inherit: bool,

    /// Give each CPU and each uncore PMU its own line
    #[arg(
        short = 'A',
        long,
        visible_alias = "no-merge",
        conflicts_with = "totals",
        help_heading = "Output"
    )]
    pub no_aggr: bool,

    /// Print values with this between them
    #[arg(short = 'x', long, value_name = "SEPARATOR", help_heading = "Output")]
    field_separator: Option<String>,

    /// Print a JSON object on each line
    #[arg(
        short,
        long,
        alias = "json-output",
        conflicts_with = "field_separator",
        help_heading = "Output"
    )]
    json: bool,

    /// Write the counts to this file, or - for stderr [default: -]
    #[arg(short, long, value_name = "FILE", help_heading = "Output")]
    output: Option<PathBuf>,

    /// Add to that file
    #[arg(long, help_heading = "Output")]
    append: bool,

    /// Write the counts to this open descriptor
    #[arg(long, value_name = "FD", conflicts_with = "output", help_heading = "Output")]
    log_fd: Option<i32>,

    /// Put commas between thousands; the default unless the locale is C
    #[arg(short = 'B', long, conflicts_with_all = ["field_separator", "json"], help_heading = "Output")]
    big_num: bool,

    /// Leave them out
    #[arg(long, overrides_with = "big_num", help_heading = "Output")]
    no_big_num: bool,

    /// Show what a multiplexed counter saw, and no estimate for the whole time
    #[arg(long, conflicts_with = "totals", help_heading = "Output")]
    pub no_scale: bool,

    #[command(flatten)]
    pub compile: CompileArgs,
}

impl Args {
    pub fn config(&self) -> Result<Config> {
        ensure!(!self.no_aggr || self.is_system_wide(), UsageError("-A requires -a or -C".into()));
        let mut events = self.event.clone();
        let totals = self.totals.query()?;
        if events.is_empty() && totals.is_some() {
            events.push("cpu-clock".into());
        } else if events.is_empty() && !self.null {
            let clock = if self.is_system_wide() { "cpu-clock" } else { "task-clock" };
            events.push(format!("{clock},{DEFAULT_EVENTS}"));
        }
        events.extend(DETAILS.into_iter().take(self.detailed.into()).map(Into::into));
        let mut schedule = Schedule {
            period: self.interval_print,
            timeout: self.timeout,
            counts_from_enabling: true,
            ..Schedule::default()
        };
        if self.delay > 0 {
            schedule.starts_disabled = true;
            schedule.fixed.push((Duration::from_millis(self.delay.into()), Action::Enable));
        }
        Ok(Config {
            mode: Mode::Count,
            events,
            filters: self.filters.0.clone(),
            // This matters only if the recorder makes the totals.
            ring_pages: if totals.is_some() { live::ring_pages()? } else { None },
            totals,
            table_rows: self.rows,
            target: self.target_options(),
            command: self.command.clone(),
            compile: self.compile.options(),
            schedule,
            ..Config::default()
        })
    }

    pub fn count_options(&self) -> CountOptions {
        CountOptions {
            is_per_cpu: self.no_aggr,
            shows_cgroups: !self.target.cgroup.is_empty(),
            scales: !self.no_scale,
            has_intervals: self.interval_print.is_some(),
            most_intervals: self.interval_count,
        }
    }

    /// As in perf, a command only sets the time if none of the events can follow it.
    fn target_options(&self) -> TargetOptions {
        let mut target = self.target.options(self.no_inherit);
        target.all_cpus |=
            !target.names_tasks() && self.detailed == 0 && require_whole_cpus(&self.event);
        target
    }

    fn is_system_wide(&self) -> bool {
        self.target_options().is_system_wide(!self.command.is_empty())
    }

    /// What the heading says was counted.
    pub fn subject(&self) -> String {
        let ids = |ids: &[u32]| Vec::from_iter(ids.iter().map(u32::to_string)).join(",");
        match &self.target_options() {
            TargetOptions { programs, .. } if !programs.is_empty() => {
                format!("'{}'", programs.join(","))
            }
            TargetOptions { pid, .. } if !pid.is_empty() => format!("process id '{}'", ids(pid)),
            TargetOptions { tid, .. } if !tid.is_empty() => format!("thread id '{}'", ids(tid)),
            TargetOptions { user: Some(name), .. } => format!("user '{name}'"),
            TargetOptions { unit: Some(name), .. } => format!("unit '{name}'"),
            TargetOptions { cpu: Some(list), .. } => format!("'CPU(s) {list}'"),
            _ if self.is_system_wide() => "'system wide'".into(),
            _ => format!("'{}'", self.command.join(" ".as_ref()).display()),
        }
    }

    pub fn layout(&self) -> Layout {
        let usual = options::layout(self.field_separator.as_deref(), self.json);
        Layout { groups_digits: self.big_num || (usual.groups_digits && !self.no_big_num), ..usual }
    }

    pub fn open_output(&self) -> Result<Box<dyn Write + Send>> {
        if let Some(fd) = self.log_fd {
            let copy =
                inherited::descriptor(fd).with_context(|| format!("--log-fd cannot use {fd}"))?;
            return Ok(Box::new(File::from(copy)));
        }
        let Some(path) = self.output.as_ref().filter(|path| *path != "-") else {
            return Ok(Box::new(io::stderr()));
        };
        let mut file = probeline_host::text_file::open(path, self.append)?;
        // Totals that programs read have no comments.
        let is_data =
            self.json || (self.field_separator.is_some() && self.totals.query()?.is_some());
        if !is_data {
            let now = jiff::tz::TimeZone::system().to_datetime(jiff::Timestamp::now());
            writeln!(file, "# started on {}\n", now.strftime("%a %b %e %T %Y"))?;
        }
        Ok(Box::new(file))
    }
}

fn parse_period(text: &str) -> Result<Duration, &'static str> {
    let milliseconds = text.parse::<u32>().ok().filter(|&count| count > 0);
    milliseconds
        .map(|count| Duration::from_millis(count.into()))
        .ok_or("expected milliseconds, from 1")
}
