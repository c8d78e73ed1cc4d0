//! From a [`Config`] to the events, programs and filters of a run.

mod attachments;
mod cgroups;
mod config;
mod events;
mod explaining;
mod filters;
mod groups;
#[cfg(test)]
mod mock_machines;
mod names;
pub mod programs;
mod ring_sizes;
mod runtimes;
mod side_band;
mod static_probes;
mod tallies;
mod totals;

use anyhow::Result;
use probeline_host::capabilities::Capabilities;
use probeline_host::diagnostics::UsageError;
use probeline_perf_data::attr::SampleType;
use probeline_sys::clock;

pub use self::config::{
    BuildIds, Config, Filter, FilterCondition, FilterSubject, Mode, OutputOptions, SampleOptions,
};
pub use self::filters::Rules;
use self::programs::{ObjectPlan, ProgramPlanner};
use self::ring_sizes::RingDemand;
pub use self::ring_sizes::{BySize, RingSizing};
pub use self::runtimes::Runtime;
use self::static_probes::TargetFiles;
pub use self::tallies::TableSize;
pub use self::totals::RecordedTotals;
use crate::event::attr::Sampling;
use crate::event::pmus::Pmus;
use crate::event::{Event, Evlist, Writer};
use crate::target::Target;

/// All that a run will put into the kernel.
pub struct Plan {
    pub(crate) evlist: Evlist,
    pub(crate) objects: Vec<ObjectPlan>,
    pub(crate) rules: Rules,
    /// `None` if it is the command, which has no pid yet.
    pub(crate) target: Option<Target>,
    pub(crate) ring_sizing: RingSizing,
    pub(crate) capabilities: Capabilities,
    pub(crate) table_size: TableSize,
    /// Present if totals are wanted, and the kernel cannot make them.
    pub recorded_totals: Option<RecordedTotals>,
}

impl Plan {
    /// Resolves the target and the events, and compiles the programs.
    pub fn new(config: &Config, capabilities: Capabilities) -> Result<Self> {
        let config = Config { target: config.target.without_unit()?, ..config.clone() };
        match config.totals {
            Some(_) => totals::plan(config, |config| Self::build(config, capabilities)),
            None => Self::build(&config, capabilities),
        }
    }

    fn build(config: &Config, capabilities: Capabilities) -> Result<Self> {
        let target = config.target.resolve(!config.command.is_empty())?;
        let sampling = sampling(config, target.as_ref(), capabilities);
        anyhow::ensure!(
            !config.explains || config.target.cpu.is_none(),
            UsageError(
                "--explain follows threads on every CPU, so it cannot be used with -C".into()
            )
        );
        let pmus = pmus(config, target.as_ref(), &sampling);
        let files = TargetFiles {
            target: target.as_ref(),
            cgroups: &config.target.cgroup,
            command: config.command.first(),
        };
        let planner = ProgramPlanner::new(&config.compile, capabilities, !config.is_dry_run)
            .for_run(config.system_calls.clone(), files);
        let (mut evlist, mut objects) = events::resolve(config, &sampling, pmus, planner, files)?;
        evlist.confine(&config.target.cgroup, &mut objects)?;
        let mut rules = Rules::new(&config.filters, &mut evlist, &objects)?;
        if let Some(query) = &config.totals {
            totals::check(query, &evlist.events, &objects)?;
        }
        if let Mode::Count = config.mode {
            let query = config.totals.as_ref();
            tallies::plan(query, &mut evlist.events, &mut objects, &mut rules, capabilities)?;
        }
        if !config.is_dry_run {
            attachments::choose(&mut objects, &evlist.events, sampling.follows_tasks, capabilities);
        }
        let is_bulky = |event: &Event| {
            event.attr.sample_type.intersects(SampleType::RAW | SampleType::STACK_USER)
        };
        let demand = match (config.mode, config.ring_pages) {
            (Mode::Record(_), Some(pages)) => RingDemand::Pages(pages),
            (Mode::Record(_), None) => RingDemand::Recording {
                has_bursts: evlist.events.iter().any(is_bulky),
                unwinds: evlist.events.iter().any(|it| it.unwinding.is_some()),
            },
            (Mode::Count, _) => {
                rules.check_for_counting(&evlist.events)?;
                let has_samples = |it: &Event| it.writer != Writer::Kernel && it.tally.is_none();
                RingDemand::Counting { has_programs: evlist.events.iter().any(has_samples) }
            }
        };
        let page_kib = rustix::param::page_size() as u64 >> 10;
        if let RingDemand::Pages(pages) = demand {
            let ring_size = pages.next_power_of_two().saturating_mul(page_kib << 10);
            evlist.events.iter_mut().for_each(|event| ring_sizes::fit_copies(event, ring_size));
        }
        let ring_sizing = RingSizing::new(demand, page_kib, capabilities);
        let has_intervals = config.schedule.period.is_some();
        Ok(Self {
            evlist,
            objects,
            rules,
            target,
            ring_sizing,
            capabilities,
            table_size: TableSize { rows: config.table_rows, has_intervals },
            recorded_totals: None,
        })
    }
}

fn pmus(config: &Config, target: Option<&Target>, sampling: &Sampling) -> Pmus {
    Pmus {
        chosen: if let Some(Target::Cpus(chosen)) = target { chosen.clone() } else { None },
        counts_only: sampling.counts_only,
        follows_tasks: sampling.follows_tasks,
        ..Pmus::of_this_machine(!config.is_dry_run)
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
        follows_tasks: target.is_none_or(Target::follows_tasks),
        from_exec: target.is_none(),
        starts_disabled: config.schedule.starts_disabled,
        keeps_tasks: false,
        build_ids_in_mappings: samples.build_ids_in_mappings,
        counts_only: matches!(config.mode, Mode::Count),
        is_for_totals: config.totals.is_some(),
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
