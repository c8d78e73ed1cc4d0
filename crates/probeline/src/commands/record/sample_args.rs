//! The options that say how often samples are taken, and what they hold.

use probeline_engine::SampleOptions;
use probeline_host::capabilities::Capabilities;
use probeline_perf_data::attr::{Flags, SampleType};
use probeline_syntax::event::terms::{self, CallGraph, Rate, Settings};
use probeline_sys::clock::CLOCKS;

/// How often `record` and `top` take samples.
#[derive(clap::Args)]
pub struct RateArgs {
    /// Take a sample once in this many events
    #[arg(short, long, value_name = "PERIOD", conflicts_with = "freq")]
    #[arg(value_parser = clap::value_parser!(u64).range(1..=i64::MAX as u64))]
    count: Option<u64>,

    /// Take this many samples a second, or "max" [default: 4000]
    #[arg(short = 'F', long, value_name = "HZ", value_parser = parse_frequency)]
    freq: Option<u64>,
}

impl RateArgs {
    /// What events have unless their own terms differ: this rate, and `--call-graph` or `-g`.
    pub fn settings(&self, call_graph: Option<&Settings>, wants_chains: bool) -> Settings {
        let mut settings = call_graph.cloned().unwrap_or_default();
        settings.call_graph = settings.call_graph.or(wants_chains.then_some(CallGraph::Auto));
        settings.rate = self.count.map(Rate::Period).or(self.freq.map(Rate::Frequency));
        settings
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Samples")]
pub struct SampleArgs {
    #[command(flatten)]
    rate: RateArgs,

    /// Record call chains, with or without frame pointers. The same as --call-graph auto
    #[arg(short = 'g')]
    call_chains: bool,

    /// Record call chains: full[,STACK_BYTES], auto, fp[,DEPTH], dwarf[,STACK_BYTES] or lbr
    #[arg(long, value_name = "MODE", value_parser = parse_call_graph)]
    pub call_graph: Option<Settings>,

    /// Record the branches that led to each sample of a hardware event
    #[arg(short, long, conflicts_with = "branch_filter")]
    branch_any: bool,

    /// Record only such branches as any_call,u
    #[arg(short = 'j', long, value_name = "TYPES", value_parser = terms::branch_type)]
    branch_filter: Option<u64>,

    /// Record the address of the data that each sample touched
    #[arg(short, long)]
    data: bool,

    /// Record its physical address
    #[arg(long)]
    phys_data: bool,

    /// Record the size of its page
    #[arg(long)]
    data_page_size: bool,

    /// Record the size of the page that holds the sampled code
    #[arg(long)]
    code_page_size: bool,

    /// Record the cost that the hardware gives each sample, such as a load's latency
    #[arg(short = 'W', long)]
    weight: bool,

    /// Record each sample's CPU
    #[arg(long)]
    sample_cpu: bool,

    /// Record each sample's cgroup, and the paths of all cgroups
    #[arg(long)]
    all_cgroups: bool,

    /// Record each sample's raw data and CPU, as is always done for tracepoints
    #[arg(short = 'R', long)]
    raw_samples: bool,

    /// Record each sample's time [default]
    #[arg(short = 'T', long)]
    timestamp: bool,

    /// Record each sample's event in a fixed place [default]
    #[arg(long)]
    sample_identifier: bool,

    /// Take times from this clock: monotonic, monotonic_raw, realtime, boottime or tai
    #[arg(short = 'k', long, value_name = "CLOCK", value_parser = parse_clock)]
    pub clockid: Option<i32>,

    /// Sample only user space, in events that have no u or k modifier
    #[arg(long, conflicts_with = "all_kernel")]
    all_user: bool,

    /// Sample only the kernel, in those events
    #[arg(long)]
    all_kernel: bool,

    /// Also record each context switch
    #[arg(long)]
    switch_events: bool,

    /// Record no loading of BPF programs [default]; their functions still get names
    #[arg(long)]
    no_bpf_event: bool,
}

impl SampleArgs {
    pub fn options(&self) -> SampleOptions {
        let mut defaults = self.rate.settings(self.call_graph.as_ref(), self.call_chains);
        defaults.branch_type = self.branch_filter.or(self.branch_any.then_some(terms::ANY_BRANCH));
        let fields = [
            (self.data, SampleType::ADDR | SampleType::DATA_SRC),
            (self.phys_data, SampleType::PHYS_ADDR),
            (self.data_page_size, SampleType::DATA_PAGE_SIZE),
            (self.code_page_size, SampleType::CODE_PAGE_SIZE),
            (self.weight, SampleType::WEIGHT_STRUCT),
            (self.sample_cpu, SampleType::CPU),
            (self.all_cgroups, SampleType::CGROUP),
            (self.raw_samples, SampleType::RAW | SampleType::CPU),
        ];
        let mut excluded = Flags::empty();
        excluded.set(Flags::EXCLUDE_KERNEL, self.all_user);
        excluded.set(Flags::EXCLUDE_USER, self.all_kernel);
        SampleOptions {
            defaults,
            fields: fields
                .into_iter()
                .filter_map(|(asked, field)| asked.then_some(field))
                .collect(),
            excluded,
            clock: self.clockid,
            tracks_switches: self.switch_events,
            ..SampleOptions::default()
        }
    }
}

fn parse_frequency(text: &str) -> Result<u64, String> {
    let frequency = if text.eq_ignore_ascii_case("max") {
        Capabilities::detect().max_sample_rate
    } else {
        text.parse().ok()
    };
    frequency
        .filter(|&frequency| frequency > 0)
        .ok_or_else(|| "expected a number above 0, or max".into())
}

pub fn parse_call_graph(text: &str) -> Result<Settings, String> {
    let (mode, size) = text.split_once(',').map_or((text, None), |(mode, size)| (mode, Some(size)));
    let mut settings =
        Settings { call_graph: Some(CallGraph::parse(mode)?), ..Settings::default() };
    match (settings.call_graph, size) {
        (Some(CallGraph::Dwarf | CallGraph::Full | CallGraph::Auto), Some(size)) => {
            settings.stack_size = Some(terms::stack_size(size)?)
        }
        (Some(CallGraph::Branches), Some(_)) => return Err("lbr accepts no size".into()),
        (_, Some(depth)) => {
            settings.max_stack =
                Some(depth.parse().map_err(|_| "the depth must be a number up to 65535")?)
        }
        (_, None) => {}
    }
    Ok(settings)
}

fn parse_clock(text: &str) -> Result<i32, String> {
    let text = text.to_ascii_lowercase();
    let name = text.trim_start_matches("clock_");
    let found = CLOCKS.iter().find(|(id, names)| names.contains(&name) || text.parse() == Ok(*id));
    found
        .map(|(id, _)| *id)
        .ok_or_else(|| format!("expected one of {}", CLOCKS.map(|(_, names)| names[0]).join(", ")))
}
