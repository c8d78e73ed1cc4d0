//! An object in the kernel.

mod attach;
mod gate;
mod load;
mod maps;
pub(super) mod rejection;
mod ring_buffer;
mod semaphore;
mod summary;

use std::collections::BTreeSet;

use probeline_bpf::code::Context;
use probeline_payload::Payload;
use probeline_sys::bpf::{Link, LoadedObject, Map, Program};
use probeline_sys::perf_event::PerfEvent;

use self::gate::Gate;
use self::maps::Maps;
pub use self::ring_buffer::RingBufferEvent;
use super::plan::ProgramPlan;
use crate::events::Place;

/// Its programs do nothing until it is connected and started.
pub struct RunningObject {
    // Dropped first, so that the programs are detached before what they use goes.
    programs: Vec<RunningProgram>,
    _object: LoadedObject,
    place: Place,
    gate: Gate,
    maps: Maps,
    /// The event for the text of `bpf_printk`, and the map in which programs note that they run.
    printk: Option<(usize, Map)>,
    /// What must live as long as the programs: arrays lose their descriptors when they are closed.
    held_maps: Vec<Map>,
    held_links: Vec<Link>,
    /// The index of each emitter's event, with the array that leads to it.
    outputs: Vec<(usize, Map)>,
    every_cpu: bool,
    /// Whether a CPU has come online during the run.
    has_late_cpu: bool,
}

struct RunningProgram {
    links: Vec<Link>,
    hooks: Vec<PerfEvent>,
    repairs: Vec<semaphore::RunningRepair>,
    program: Program,
    plan: ProgramPlan,
    /// The index in `held_maps` of the array for its emitters, and its first route's slot there.
    emitters: Option<usize>,
    first_slot: u32,
    /// The index of the event whose samples it keeps or drops.
    judged: Option<usize>,
}

impl RunningObject {
    pub fn set_running(&self, running: bool) {
        self.gate.set_open(running);
    }

    /// Its kernel probes, whose last close is slow.
    pub fn kernel_probes(&self) -> impl Iterator<Item = &PerfEvent> {
        let on_kprobes = self.programs.iter().filter(|it| it.plan.hooks.context == Context::Kprobe);
        on_kprobes.flat_map(|running| &running.hooks)
    }

    /// The indices of the events that it writes to.
    pub fn events(&self) -> BTreeSet<usize> {
        let sent = self.maps.plan.connections.iter().filter(|it| it.is_output).map(|it| it.event);
        self.outputs.iter().map(|(event, _)| *event).chain(sent).collect()
    }

    /// Whether one of its programs keeps or drops the samples of this event.
    pub fn judges(&self, event: usize) -> bool {
        self.programs.iter().any(|running| running.judged == Some(event))
    }

    /// The encoded types of the kernel's that its system calls are shown through.
    pub fn kernel_types(&self) -> Option<&[u8]> {
        self.maps.plan.kernel_types.as_deref()
    }

    /// The index of each event that a map leads to, with the types that are sent there.
    pub fn payloads(&self) -> impl Iterator<Item = (usize, Option<&Payload>)> {
        let plan = &self.maps.plan;
        plan.connections
            .iter()
            .map(|connection| (connection.event, plan.payloads.get(&connection.map)))
    }
}
