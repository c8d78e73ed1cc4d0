//! From a [`Config`] to the events, programs and filters of a run.

mod cgroups;
mod config;
mod events;
mod filters;
mod names;
pub mod programs;
mod side_band;

use anyhow::Result;
use probeline_host::capabilities::Capabilities;
use probeline_host::diagnostics::note;
use probeline_perf_data::attr::SampleType;
use probeline_sys::clock;

pub use self::config::{
    BuildIds, Config, Filter, FilterCondition, FilterSubject, Mode, OutputOptions, SampleOptions,
};
pub use self::filters::Rules;
use self::programs::{ObjectPlan, ProgramPlanner};
use crate::event::attr::Sampling;
use crate::event::{Event, Events, Evlist};
use crate::target::Target;

const DEFAULT_RING_KIB: u64 = 512;
/// For events that come in bursts, if we may lock so much and all rings take under 1/256 of memory.
const BURST_RING_KIB: u64 = 2048;
/// While counting, a ring holds the samples of programs, or else only the records of tasks.
const COUNTING_RING_PAGES: usize = 128;
const TASK_RING_PAGES: usize = 16;

/// All that a run will put into the kernel.
pub struct Plan {
    pub(crate) evlist: Evlist,
    pub(crate) objects: Vec<ObjectPlan>,
    pub(crate) rules: Rules,
    /// `None` if it is the command, which has no pid yet.
    pub(crate) target: Option<Target>,
    pub(crate) ring_pages: usize,
    pub(crate) capabilities: Capabilities,
}

impl Plan {
    /// Resolves the target and the events, and compiles the programs.
    pub fn new(config: &Config, capabilities: Capabilities) -> Result<Self> {
        let target = config.target.resolve(!config.command.is_empty())?;
        let sampling = sampling(config, target.as_ref(), capabilities);
        let planner = ProgramPlanner::new(&config.compile, capabilities, !config.is_dry_run)
            .with_calls(config.system_calls.clone());
        let (mut evlist, mut objects) =
            events::resolve(&config.events, &config.triggers, &sampling, planner)?;
        evlist.confine(&config.target.cgroup, &mut objects)?;
        let rules = Rules::new(&config.filters, &mut evlist)?;
        let ring_pages = match config.mode {
            Mode::Record(_) => ring_pages(config.ring_pages, &evlist.events, capabilities),
            Mode::Count => {
                rules.check_for_counting(&evlist.events)?;
                if objects.is_empty() { TASK_RING_PAGES } else { COUNTING_RING_PAGES }
            }
        };
        Ok(Self { evlist, objects, rules, target, ring_pages, capabilities })
    }
}

fn sampling(config: &Config, target: Option<&Target>, capabilities: Capabilities) -> Sampling {
    let samples = &config.samples;
    let mut sampling = Sampling {
        defaults: samples.defaults.clone(),
        fields: samples.fields,
        excluded: samples.excluded,
        clock: None,
        tracks_switches: samples.tracks_switches,
        follows_tasks: !matches!(target, Some(Target::Cpus(_))),
        from_exec: target.is_none(),
        starts_disabled: config.schedule.starts_disabled,
        keeps_tasks: false,
        build_ids_in_mappings: samples.build_ids_in_mappings,
        counts_only: matches!(config.mode, Mode::Count),
        capabilities,
    };
    sampling.defaults.inherit = Some(config.target.inherits());
    if let Mode::Record(output) = config.mode {
        // JIT compilers, and the recorder itself, can read this clock and not the kernel's default.
        sampling.clock = Some(samples.clock.unwrap_or(clock::MONOTONIC));
        sampling.keeps_tasks = output.switches || output.tail_synthesize;
        if !sampling.follows_tasks {
            sampling.fields |= SampleType::CPU;
        }
    }
    sampling
}

/// The pages in each ring of a recording. The kernel requires a power of two.
fn ring_pages(requested: Option<u64>, events: &Events, capabilities: Capabilities) -> usize {
    let page_kib = rustix::param::page_size() as u64 >> 10;
    if let Some(requested) = requested {
        let pages = requested.next_power_of_two();
        if pages != requested {
            let kib = pages * page_kib;
            note(format_args!("rings have {pages} pages ({kib} KiB), the next power of two"));
        }
        return pages as usize;
    }
    // The most that an ordinary user may lock, less the ring's page of positions.
    let mut pages = match capabilities.mlock_kib {
        Some(kib) => (kib / page_kib).saturating_sub(1),
        None => DEFAULT_RING_KIB / page_kib,
    };
    let is_bulky =
        |event: &Event| event.attr.sample_type.intersects(SampleType::RAW | SampleType::STACK_USER);
    if capabilities.may_lock_memory && events.iter().any(is_bulky) {
        pages = pages.max((capabilities.memory_per_cpu_kib / 256).min(BURST_RING_KIB) / page_kib);
    }
    1 << pages.max(1).ilog2()
}
