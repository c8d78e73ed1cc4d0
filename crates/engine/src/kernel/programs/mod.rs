//! An object in the kernel.

mod attach;
mod calls;
mod cookies;
mod emitters;
mod fallbacks;
mod gate;
mod leaks;
mod load;
mod locks;
mod maps;
mod multi_link;
mod opener;
mod pagers;
mod rejection;
mod relays;
mod ring_buffer;
mod semaphore;
mod summary;
mod threads;
mod timer;

use std::collections::BTreeSet;

use probeline_bpf::code::Context;
use probeline_bpf::control::PidNamespace;
use probeline_ctypes::payload::Payload;
use probeline_host::tasks;
use probeline_perf_data::attachment::{Gap, TimedCall};
use probeline_sys::bpf::instruction::Instruction;
use probeline_sys::bpf::{Link, LoadedObject, Map, Program};
use probeline_sys::perf_event::PerfEvent;

use self::cookies::CookieSource;
use self::emitters::Emitters;
use self::fallbacks::Fallbacks;
use self::gate::Gate;
use self::maps::Maps;
pub use self::opener::ProbeOpener;
pub use self::ring_buffer::RingBufferEvent;
use self::timer::Timer;
pub use self::timer::Unfinished;
use crate::event::{EventId, Span};
use crate::kernel::programs::opener::Hook;
use crate::plan::programs::ProgramPlan;

/// Its programs do nothing until it is connected and started.
pub struct RunningObject {
    // Dropped first, so that the programs are detached before what they use goes.
    programs: Vec<RunningProgram>,
    timer: Option<Timer>,
    _object: LoadedObject,
    span: Span,
    gate: Gate,
    maps: Maps,
    has_printk_event: bool,
    /// What must live as long as the programs: arrays lose their descriptors when they are closed.
    _held_maps: Vec<Map>,
    _held_links: Vec<Link>,
    emitters: Emitters,
    every_cpu: bool,
    fallbacks: Fallbacks,
    /// Whether a CPU has come online during the run.
    has_late_cpu: bool,
    /// Whether it has user probes that work only in the tasks that they are armed in.
    pub is_armed_by_task: bool,
    /// Why its programs have missed an unknown number of hits.
    pub gaps: BTreeSet<Gap>,
}

struct RunningProgram {
    attached: Attachments,
    program: Program,
    cookie_source: CookieSource,
    plan: ProgramPlan,
    /// The slot of its first route among the emitters.
    first_slot: u32,
    /// For each route, its code as an fentry or fexit program. Empty unless it prefers those.
    trampoline_code: Vec<Vec<Instruction>>,
}

#[derive(Default)]
struct Attachments {
    links: Vec<Link>,
    hooks: Vec<Hook>,
    repairs: Vec<semaphore::RunningRepair>,
    /// What is attached in its place: relays, and a copy for each function of fentry or fexit.
    copies: Vec<Program>,
    /// The event whose samples the program keeps or drops.
    filtered_event: Option<EventId>,
}

impl RunningObject {
    /// Its kernel probes, whose last close is slow, but for those that must be closed to be removed.
    pub fn kernel_probes(&self) -> impl Iterator<Item = &PerfEvent> {
        let on_kprobes = self.programs.iter().filter(|it| it.plan.hooks.context == Context::Kprobe);
        let hooks = on_kprobes.flat_map(|running| &running.attached.hooks);
        hooks.filter(|hook| hook.kretprobe.is_none()).map(|hook| &hook.event)
    }

    /// Whether the kernel would drop the samples that interrupt it, if their event had a program.
    pub fn hides_samples(&self) -> bool {
        self.programs
            .iter()
            .any(|it| matches!(it.plan.hooks.context, Context::Kprobe | Context::Tracepoint))
    }

    /// The events that it writes to.
    pub fn events(&self) -> BTreeSet<EventId> {
        let sent = self.maps.plan.connections.iter().filter(|it| it.is_output).map(|it| it.event);
        self.emitters.outputs.iter().map(|(event, _)| *event).chain(sent).collect()
    }

    /// The event that all of its hits go to, as samples or as totals, if there is only one.
    pub fn only_event(&self) -> Option<EventId> {
        let all = &self.events() | &self.emitters.tallied;
        all.first().copied().filter(|_| all.len() == 1)
    }

    /// Whether one of its programs keeps or drops the samples of this event.
    pub fn filters_samples_of(&self, event: EventId) -> bool {
        self.programs.iter().any(|running| running.attached.filtered_event == Some(event))
    }

    /// The encoded types of the kernel's that its system calls are shown through.
    pub fn kernel_types(&self) -> Option<&[u8]> {
        self.maps.plan.kernel_types.as_deref()
    }

    /// The event that gets the calls that it times, and what they are of.
    pub fn timed_call(&self) -> Option<(EventId, &TimedCall)> {
        self.maps.plan.own_event().zip(self.maps.plan.timed_call.as_ref())
    }

    /// Each event that a map leads to, with the types that are sent there.
    pub fn payloads(&self) -> impl Iterator<Item = (EventId, Option<&Payload>)> {
        let plan = &self.maps.plan;
        plan.connections
            .iter()
            .map(|connection| (connection.event, plan.payloads.get(&connection.map)))
    }
}

/// A pid namespace, as generated code names it.
fn for_code(tasks::PidNamespace { device, inode }: tasks::PidNamespace) -> PidNamespace {
    PidNamespace { device, inode }
}
