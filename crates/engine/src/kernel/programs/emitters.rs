//! Makes the programs that turn an object's selected hits into samples, or add them to totals.

use std::collections::BTreeSet;
use std::os::fd::{AsRawFd, RawFd};

use anyhow::{Context as _, Result};
use probeline_bpf::code::emitter::{Emitter, SCRATCH_BUFFERS, SCRATCH_SIZE};
use probeline_bpf::code::tally::{Fields, Sharing, TallyMaps};
use probeline_bpf::code::{Context, ProgramStats, Sink};
use probeline_host::capabilities::Capabilities;
use probeline_host::features::Feature;
use probeline_host::{cpus, tracefs};
use probeline_perf_data::attr::Flags;
use probeline_symbols::probes::fetch::Argument;
use probeline_sys::bpf::instruction::Instruction;
use probeline_sys::bpf::{Map, map_type};

use crate::event::{Event, EventId};
use crate::plan::programs::{ProgramPlan, Route, Trampolines};

/// The maps that the emitters use.
pub struct Emitters {
    capabilities: Capabilities,
    /// Present if any of the run's events has a tally.
    tally_maps: Option<TallyMaps>,
    /// The events that its tallies add up.
    pub tallied: BTreeSet<EventId>,
    scratch: Option<Map>,
    hit_counts: Vec<Map>,
    /// Each emitter's event, with the array that is to lead to it.
    pub outputs: Vec<(EventId, Map)>,
}

impl Emitters {
    pub fn new(capabilities: Capabilities, tally_maps: Option<TallyMaps>) -> Self {
        let (tallied, scratch, hit_counts, outputs) = Default::default();
        Self { capabilities, tally_maps, tallied, scratch, hit_counts, outputs }
    }

    /// The code for the event of one of a program's routes, as it runs with this context.
    pub fn assemble_for(
        &mut self,
        stats: ProgramStats,
        context: &Context,
        (event_id, event): (EventId, &Event),
        (program, route): (&ProgramPlan, &Route),
    ) -> Result<Vec<Instruction>> {
        let Some((planned, maps)) = event.tally.as_ref().zip(self.tally_maps) else {
            return self.assemble(stats, context, (event_id, event), &route.fields, None);
        };
        if event.attr.flags.contains(Flags::EXCLUDE_USER | Flags::EXCLUDE_KERNEL) {
            return Ok(Vec::new());
        }
        let sharing = match context {
            // The kernel starts no other such program on the CPU meanwhile.
            Context::Tracepoint | Context::Kprobe => Sharing::Exclusive,
            // It does not start the same program again, and the rows are this one's alone.
            Context::Trampoline { .. } if program.trampolines == Trampolines::Alone => {
                Sharing::Exclusive
            }
            _ if self.capabilities.has(Feature::FetchingAtomics) => Sharing::Preemptible,
            _ => Sharing::OnlyAtomicAdd,
        };
        let format = event.tracepoint.as_ref().map(|it| &it.format);
        let fields =
            Fields { context, format, arguments: &route.fields, result: program.result_field };
        self.tallied.insert(event_id);
        let code = planned.tally.assemble(fields, maps, sharing);
        code.with_context(|| format!("cannot total {}", event.name))
    }

    /// The code for an event. It is empty if that event's modifiers exclude all of it.
    pub fn assemble(
        &mut self,
        stats: ProgramStats,
        context: &Context,
        (event_id, event): (EventId, &Event),
        fields: &[Argument],
        nesting_counter: Option<RawFd>,
    ) -> Result<Vec<Instruction>> {
        let Event { name, attr, tracepoint, .. } = event;
        if attr.flags.contains(Flags::EXCLUDE_USER | Flags::EXCLUDE_KERNEL) {
            return Ok(Vec::new());
        }
        let new =
            || Map::array("probeline_build", map_type::PERCPU_ARRAY, SCRATCH_SIZE, SCRATCH_BUFFERS);
        let scratch = self.scratch.take().map_or_else(new, Ok)?;
        let scratch = self.scratch.insert(scratch).as_raw_fd();
        let output = Map::array("probeline_out", map_type::PERF_EVENT_ARRAY, 4, cpus::possible()?)?;
        let mut hits_by_cpu = None;
        if attr.sample_period > 1 && !self.capabilities.has(Feature::FetchingAtomics) {
            let counts = Map::array("probeline_hits", map_type::PERCPU_ARRAY, 8, 1)?;
            hits_by_cpu = Some(counts.as_raw_fd());
            self.hit_counts.push(counts);
        }
        let tracepoint = tracepoint.as_ref().context("a program's event has no format")?;
        let emitter = Emitter {
            stats,
            context,
            format: &tracepoint.format,
            fields,
            call_data_limit: if tracepoint.is_of_call() { tracefs::call_data_limit() } else { 0 },
            period: attr.sample_period,
            hits_by_cpu,
            scratch,
            output: Sink { map: output.as_raw_fd(), event: event_id.raw(), longest: SCRATCH_SIZE },
            nesting_counter,
        };
        let code = emitter.assemble().with_context(|| format!("cannot record {name}"))?;
        self.outputs.push((event_id, output));
        Ok(code)
    }
}
