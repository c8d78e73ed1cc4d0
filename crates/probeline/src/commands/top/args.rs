//! `top`'s command line, and what it means.

use std::ffi::OsString;
use std::time::Duration;

use probeline_analysis::profile::{Key, SampleKey};
use probeline_engine::{Config, Mode, OutputOptions, SampleOptions, Schedule};
use probeline_output::report::{self, SortKeys};
use probeline_perf_data::attr::SampleType;
use probeline_syntax::event::terms::Settings;

use crate::commands::record;
use crate::input::SymbolArgs;
use crate::options::{CompileArgs, FilterArgs, TargetArgs};

/// Show where samples are being taken now, heaviest first
#[derive(clap::Args)]
#[command(
    args_override_self = true,
    after_help = "\
Examples:
  probeline top                                # The functions that use the CPUs
  probeline top -g -p 1234 --tree              # A server and its workers, with call graphs
  probeline top -e off-cpu --sort comm         # Who waits
  probeline top -e syscalls:sys_enter_write --sort comm,fd --weight count"
)]
pub struct Args {
    // This must come before `event`, whose positions it reads before they are taken away.
    #[command(flatten)]
    filters: FilterArgs,

    /// The events to sample, as for record; may be repeated [default: cycles]
    #[arg(short, long, value_name = "EVENTS")]
    event: Vec<String>,

    /// The columns that tell rows apart, as for report [default: dso,sym; with -e, those of report]
    #[arg(short, long, value_name = "KEY,...")]
    sort: Option<SortKeys>,

    /// What a sample weighs: a field of the tracepoint or payload, period, samples or weight
    #[arg(long, value_name = "FIELD")]
    weight: Option<String>,

    /// The seconds between updates
    #[arg(short, long, value_name = "SECONDS", default_value = "2", value_parser = parse_delay)]
    delay: Duration,

    /// Show only the samples since the last update, and not those of the last five
    #[arg(short, long)]
    pub zero: bool,

    /// Print each update as text [default without a terminal, or with a command]
    #[arg(long)]
    pub stdio: bool,

    /// Print at most this many rows of each event [default: 20]
    #[arg(short = 'E', long, value_name = "N")]
    pub entries: Option<usize>,

    /// Add a column with the number of samples
    #[arg(short = 'n', long)]
    show_nr_samples: bool,

    /// Add a column with the sum of the periods, or of --weight
    #[arg(long)]
    show_total_period: bool,

    #[command(flatten)]
    rate: record::RateArgs,

    /// Take call chains, with or without frame pointers. The same as --call-graph auto
    #[arg(short = 'g')]
    call_chains: bool,

    /// Take call chains: full[,STACK_BYTES], auto, fp[,DEPTH], dwarf[,STACK_BYTES] or lbr
    #[arg(long, value_name = "MODE", value_parser = record::parse_call_graph)]
    call_graph: Option<Settings>,

    /// With call chains, count each sample only where it was taken
    #[arg(long)]
    no_children: bool,

    /// The size of each CPU's ring: pages, or bytes with B, K, M or G
    #[arg(short, long, value_name = "PAGES", value_parser = record::parse_pages)]
    mmap_pages: Option<u64>,

    /// Show commands, attrs and the verifier's whole log
    #[arg(short, long, action = clap::ArgAction::Count)]
    pub verbose: u8,

    /// The command to run. With another target, it only sets how long to sample
    #[arg(trailing_var_arg = true)]
    pub command: Vec<OsString>,

    #[command(flatten)]
    target: TargetArgs,

    /// Leave out the threads and processes that the target starts
    #[arg(short = 'i', long, help_heading = "Target")]
    no_inherit: bool,

    #[command(flatten)]
    compile: CompileArgs,

    #[command(flatten)]
    pub symbols: SymbolArgs,
}

impl Args {
    pub fn config(&self) -> Config {
        let defaults = self.rate.settings(self.call_graph.as_ref(), self.call_chains);
        let keys = self.report_options().profile().keys;
        let mut fields = SampleType::empty();
        fields.set(SampleType::CPU, keys.contains(&Key::Sample(SampleKey::Cpu)));
        fields.set(SampleType::CGROUP, keys.contains(&Key::Sample(SampleKey::Cgroup)));
        Config {
            mode: Mode::Record(OutputOptions::default()),
            events: if self.event.is_empty() {
                vec![record::DEFAULT_EVENT.into()]
            } else {
                self.event.clone()
            },
            filters: self.filters.0.clone(),
            target: self.target.options(self.no_inherit),
            command: self.command.clone(),
            samples: SampleOptions { defaults, fields, ..SampleOptions::default() },
            ring_pages: self.mmap_pages,
            compile: self.compile.options(),
            schedule: Schedule { period: Some(self.delay), ..Schedule::default() },
            ..Config::default()
        }
    }

    pub fn report_options(&self) -> report::Options {
        let as_perf = self.event.is_empty().then(|| "dso,sym".parse().ok()).flatten();
        // A built-in program's own stacks are there to be opened, and do not change the ranking.
        let has_chains = self.call_chains || self.call_graph.is_some();
        report::Options {
            sort: self.sort.clone().or(as_perf).unwrap_or_default(),
            children: Some(has_chains && !self.no_children),
            weight: self.weight.clone(),
            show_samples: self.show_nr_samples,
            show_period: self.show_total_period,
            relative: true,
            ..report::Options::default()
        }
    }
}

fn parse_delay(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().filter(|seconds| (0.1..=86_400.0).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or("expected seconds, from 0.1 to 86400")
}
