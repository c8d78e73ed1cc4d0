//! The events of a run: what each is, why it is there, and which ring it writes to.

pub mod attr;
mod error;
pub mod lookup;
pub mod pmus;
mod tally;
pub mod times;
mod unwinding;

use std::ops::Range;
use std::sync::Arc;

use index_vec::{IndexSlice, IndexVec};
use probeline_host::cgroups::Cgroup;
use probeline_host::named_probes::{NamedProbes, ProbeKind};
use probeline_host::pmu::{Pmu, Unit};
use probeline_host::tracefs::Tracepoint;
use probeline_perf_data::attr::{Attr, Flags};
use probeline_symbols::probes::definition::Definition;
use probeline_syntax::event::Modifiers;

pub use self::error::{EventError, Span, details, libbpf_reason, reason_of, with_advice};
pub use self::tally::EventTally;
pub use self::unwinding::Unwinding;

/// The tracepoint that some kernels pass only after they have closed the task's own events.
pub const EXIT_TRACEPOINT: &str = "sched:sched_process_exit";

index_vec::define_index_type! {
    /// Identifies one of a run's events.
    pub struct EventId = u32;
    DEFAULT = EventId::from_raw(0);
}

/// A value for each of a run's events.
pub type PerEvent<T> = IndexVec<EventId, T>;
/// A run's events.
pub type Events = IndexSlice<EventId, [Event]>;

/// Why an event is in the run.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Role {
    /// The user asked for it.
    #[default]
    Requested,
    /// It is a dummy of ours, which reports tasks, mappings or context switches. It is always on.
    SideBand,
}

/// Who writes an event's samples.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Writer {
    #[default]
    Kernel,
    /// A BPF program, or the emitter behind one.
    Program,
    /// The recorder does, from the records of a BPF ring buffer.
    Recorder,
}

/// Where a sample that is taken as a function returns says who had called it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Caller {
    /// The caller is in the field `__probe_ret_ip`, which follows `__probe_func`.
    InFields,
    /// The function and its caller are in two words that follow the payload.
    InTrailer,
}

/// Which of each CPU's rings an event writes to.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum RingKind {
    #[default]
    Ordinary,
    /// It is read only for a snapshot.
    Overwritten,
    /// For the records of tasks and mappings, where those must outlast a file or a ring's contents.
    Tasks,
    /// It wakes us at once, however full the other rings are.
    Trigger,
    /// The event has no ring, since it is only counted.
    Counted,
}

#[derive(Clone, Default)]
pub struct Event {
    pub name: String,
    /// The attr that describes its samples as they come from the kernel.
    pub attr: Attr,
    pub role: Role,
    pub writer: Writer,
    pub ring_kind: RingKind,
    /// Whether each of its records wakes us.
    pub wakes_at_once: bool,
    pub modifiers: Modifiers,
    /// The layout of its payload.
    pub tracepoint: Option<Tracepoint>,
    /// Its place among the events that were typed, and among those that the pattern or program there
    /// has. The copies of one event on several PMUs share a place.
    pub place: (usize, usize),
    /// Its PMU, if it was found in sysfs.
    pub pmu: Option<Pmu>,
    pub unit: Option<Unit>,
    /// Present if its count and those of its copies add up to one. It names the sum.
    pub sum_name: Option<String>,
    /// The only CPUs that its PMU can be opened on.
    pub cpus: Option<Vec<u32>>,
    /// The event that the kernel schedules it with.
    pub leader: Option<EventId>,
    /// Whether it is opened for every task, whatever the target.
    pub every_task: bool,
    /// The cgroup that it is confined to.
    pub cgroup: Option<Arc<Cgroup>>,
    /// Present if its stacks are to start at a function's caller.
    pub caller: Option<Caller>,
    /// Present if a program totals its hits in the kernel, so that it has no samples.
    pub tally: Option<Arc<EventTally>>,
    /// Present if the recorder unwinds its stacks.
    pub unwinding: Option<Unwinding>,
    /// Whether each sample is of a thread that has not run its own code since it left its CPU.
    pub is_off_cpu: bool,
    /// Whether its samples are the stacks of allocation sites, which the recorder keeps to give them totals.
    pub is_leaks: bool,
    /// Whether `--explain` has added it, so that no target confines it.
    pub is_for_explaining: bool,
}

impl Event {
    /// The ids of the formats that a run makes up start here. The kernel hands out its own from 0.
    pub const FIRST_INVENTED_ID: u64 = 1 << 15;

    /// The attr that the recording shows.
    pub fn stored_attr(&self) -> Attr {
        self.unwinding.map_or(self.attr, |unwinding| unwinding.stored_attr(self.attr))
    }

    /// Whether the recorder unwinds its whole stacks.
    pub fn has_whole_stacks(&self) -> bool {
        self.unwinding.is_some_and(|unwinding| unwinding.is_whole)
    }

    /// Whether it is a clock or a counter with whole stacks, on whose samples a program can run.
    pub fn is_profile(&self) -> bool {
        self.has_whole_stacks() && self.writer == Writer::Kernel && attr::is_steady(&self.attr)
    }

    /// Whether the kernel overwrites its samples. Whole stacks would fill a ring in milliseconds, so
    /// the recorder unwinds those as they come, and overwrites the results.
    pub fn is_overwritten_in_kernel(&self) -> bool {
        self.ring_kind == RingKind::Overwritten && !self.has_whole_stacks()
    }

    /// Whether the command's exec starts it.
    pub fn starts_at_exec(&self) -> bool {
        self.attr.flags.contains(Flags::ENABLE_ON_EXEC) && !self.every_task
    }

    /// Whether no perf event stands behind it.
    pub fn is_never_opened(&self) -> bool {
        self.attr.pmu == times::PMU || (self.tally.is_some() && self.writer == Writer::Program)
    }

    /// Whether it is a user probe that someone has defined by name.
    pub fn is_named_uprobe(&self) -> bool {
        let Some(Tracepoint { system, format, .. }) = &self.tracepoint else { return false };
        let is_it = |(probe_kind, it): &(ProbeKind, Definition)| {
            *probe_kind == ProbeKind::User && (&it.group, &it.name) == (system, &format.name)
        };
        self.writer == Writer::Kernel
            && format.fields.iter().any(|field| field.name.starts_with("__probe_"))
            && NamedProbes::find().and_then(|it| it.list()).is_ok_and(|all| all.iter().any(is_it))
    }

    /// Whether a task's own copy of it would never fire.
    pub fn fires_after_exit(&self) -> bool {
        self.writer == Writer::Kernel
            && self.tracepoint.as_ref().is_some_and(|it| it.name() == EXIT_TRACEPOINT)
    }
}

/// An event that is known but not yet configured.
#[derive(Default)]
pub struct ResolvedEvent {
    pub name: String,
    /// An attr in which only the type and the configs are set.
    pub attr: Attr,
    pub writer: Writer,
    pub tracepoint: Option<Tracepoint>,
    pub pmu: Option<Pmu>,
    pub unit: Option<Unit>,
    pub sum_name: Option<String>,
    pub cpus: Option<Vec<u32>>,
    /// The hardware whose counters it needs, if any. A group can have only one such.
    pub counters: Option<String>,
    /// Whether it happens in user space, if it is a program's and the `u` and `k` modifiers apply.
    pub in_user_space: Option<bool>,
    /// Whether it is beside what was asked for, so that `name=` does not mean it.
    pub is_incidental: bool,
    /// Whether its program passes only what takes long, and so is rare.
    pub has_threshold: bool,
    pub is_off_cpu: bool,
    pub is_leaks: bool,
    /// Whether it has no stacks, whatever the other events of its program have.
    pub has_no_stacks: bool,
    pub caller: Option<Caller>,
    /// The program that selects its samples.
    pub program: Option<String>,
}

impl ResolvedEvent {
    /// An event that the kernel writes.
    pub fn new(name: String, attr: Attr) -> Self {
        Self { name, attr, ..Self::default() }
    }
}

/// All of a run's events.
#[derive(Default)]
pub struct Evlist {
    pub events: PerEvent<Event>,
    /// The dummy that reports tasks and mappings.
    pub tracking: EventId,
    /// The dummy that follows the target. Its descriptors hang up when the target has gone.
    pub lifeline: EventId,
    /// Whether the reports of tasks are needed again later, for another file or a snapshot.
    pub keeps_tasks: bool,
    /// The events of each `-e`.
    pub arguments: Vec<Vec<EventId>>,
    /// For each `--trigger`, its position in `arguments`.
    pub triggers: Vec<usize>,
    /// Each group's name, and its positions in the recording's list of events.
    pub groups: Vec<(Option<String>, Range<usize>)>,
}

impl Evlist {
    /// The attr whose layout the recorder's own records have.
    pub fn first_attr(&self) -> &Attr {
        &self.events[EventId::new(0)].attr
    }

    pub fn has_ring(&self, kind: RingKind) -> bool {
        self.events.iter().any(|event| event.ring_kind == kind)
    }

    /// The cgroups whose tasks are the only ones that the recording may name, if there are such.
    pub fn tracked_cgroups(&self) -> Vec<Arc<Cgroup>> {
        let reporting = self.events.iter().filter(|event| event.attr.flags.contains(Flags::MMAP));
        reporting.filter_map(|event| event.cgroup.clone()).collect()
    }
}
