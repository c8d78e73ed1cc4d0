//! Keeps the programs on `syscalls` tracepoints from being preempted, by running them from
//! `raw_syscalls`. The kernel would skip a preempted program for all other tasks on its CPU.

use std::os::fd::{AsFd, AsRawFd};

use anyhow::{Context as _, Result};
use probeline_bpf::code::relay;
use probeline_host::capabilities::Capabilities;
use probeline_host::diagnostics::verbose;
use probeline_host::features::Feature;
use probeline_host::kernel;
use probeline_host::tracefs::Tracefs;
use probeline_output::trace::Calls;
use probeline_syntax::event::TracepointPattern;
use probeline_sys::bpf::{Map, Program, ProgramType, map_type};
use probeline_sys::perf_event::PerfEvent;

use super::opener::Hook;
use super::{RunningObject, RunningProgram};
use crate::plan::programs::point::{Point, any_cpu};

/// The most relays for one object. Each runs for every system call, and the kernel allows only 64
/// programs on a tracepoint of `raw_syscalls`.
const MOST_RELAYS: usize = 16;

impl RunningObject {
    /// Attaches the relays, and takes the points that they serve out of the programs' routes.
    pub(super) fn attach_relays(&mut self) {
        let mut left = MOST_RELAYS;
        for running in &mut self.programs {
            let routes = running.plan.hooks.routes.len();
            if routes > left {
                continue;
            }
            for route in 0..routes {
                match running.attach_relay(route, self.fallbacks.capabilities) {
                    Ok(None) => {}
                    Ok(Some(array)) => {
                        self._held_maps.push(array);
                        left -= 1;
                    }
                    // It is attached directly instead, and what it then misses is counted.
                    Err(error) => verbose(format_args!(
                        "program '{}' can be preempted: {error:#}",
                        running.plan.name
                    )),
                }
            }
        }
    }
}

impl RunningProgram {
    /// Returns the array that leads from the relay to the program, unless the route needs none.
    fn attach_relay(&mut self, index: usize, capabilities: Capabilities) -> Result<Option<Map>> {
        let route = &mut self.plan.hooks.routes[index];
        let [Point::Tracepoint(_, name)] = &route.points[..] else { return Ok(None) };
        let Some((half, function)) =
            name.strip_prefix("syscalls:sys_").and_then(|it| it.split_once('_'))
        else {
            return Ok(None);
        };
        // Only a direct attachment has the kernel refuse a program that reads too far.
        if route.reads_past_end || !capabilities.has(Feature::SleepableTracepoints) {
            return Ok(None);
        }
        let call = Calls::native().of_function(function).context("its call has no known number")?;
        let array = Map::array("probeline_relay", map_type::PROG_ARRAY, 4, 1)?;
        let mark = kernel::offset_of("thread_info", relay::MARK_OF_32_BITS.0)?;
        let code = relay::assemble(call.number, array.as_raw_fd(), mark);
        let relay = Program::load("probeline_relay", ProgramType::Tracepoint, &code)?;
        array.set_descriptor(0, self.program.as_fd())?;

        let pattern =
            TracepointPattern { system: "raw_syscalls".into(), name: format!("sys_{half}") };
        let raw = Tracefs::find()?.matching(&pattern)?.pop().context("raw_syscalls is absent")?;
        let event = PerfEvent::tracepoint_hook(raw.format.id, any_cpu())?;
        let slot = u64::from(self.first_slot) + index as u64;
        self.attached.links.push(relay.attach(&event, slot)?);
        self.attached.hooks.push(Hook { event, kretprobe: None });
        self.attached.copies.push(relay);
        route.points.clear();
        Ok(Some(array))
    }
}
