//! From options, terms and modifiers to an attr, by perf's rules.

use anyhow::{Result, ensure};
use probeline_analysis::walk::DEFAULT_MAX_STACK;
use probeline_ctypes::arch::Architecture;
use probeline_host::capabilities::Capabilities;
use probeline_host::diagnostics::warn;
use probeline_perf_data::attr::{Attr, Flags, ReadFormat, SampleType, pmu, software};
use probeline_syntax::event::Modifiers;
use probeline_syntax::event::terms::{CallGraph, Rate, Settings};

use super::Unwinding;

pub const DEFAULT_FREQUENCY: u64 = 4000;
/// Whole stacks cost more, and a rate that is not round does not beat with periodic work.
const FREQUENCY_WITH_STACKS: u64 = 999;
const DEFAULT_STACK_SIZE: u32 = 8192;

/// The flags that make an event report tasks and mappings.
pub const SIDE_BAND: Flags = (Flags::TASK.union(Flags::KSYMBOL).union(Flags::MMAP))
    .union(Flags::MMAP2.union(Flags::COMM).union(Flags::COMM_EXEC));

/// [`SIDE_BAND`], and the flags that only add to its records.
pub const ALL_SIDE_BAND: Flags =
    SIDE_BAND.union(Flags::MMAP_DATA).union(Flags::BUILD_ID).union(Flags::CGROUP);

/// What a run asks of every event.
pub struct Sampling {
    /// What an event's own terms override.
    pub defaults: Settings,
    /// Fields to add to each sample.
    pub fields: SampleType,
    /// The privilege levels to leave out, where modifiers name none.
    pub excluded: Flags,
    pub clock: Option<i32>,
    /// Whether context switches are reported along with tasks and mappings.
    pub tracks_switches: bool,
    /// Whether the target is some tasks, and not whole CPUs.
    pub follows_tasks: bool,
    /// Whether events start when the command calls exec.
    pub from_exec: bool,
    /// Whether, tracking aside, they wait to be started instead.
    pub starts_disabled: bool,
    /// Whether the records of tasks and mappings are needed beyond the moment.
    pub keeps_tasks: bool,
    /// Whether the kernel puts a build id in each mapping's record.
    pub build_ids_in_mappings: bool,
    /// Whether only counts are wanted, and no samples.
    pub counts_only: bool,
    /// Whether totals by key are wanted, from the kernel if only counts are, and else from samples.
    pub is_for_totals: bool,
    pub capabilities: Capabilities,
}

impl Sampling {
    /// The attr of the event that reports tasks and mappings to the reader of `events`.
    ///
    /// It is an event of its own so that each other event's count of losses is of samples alone.
    pub fn tracking(&self, events: impl Iterator<Item = Attr>) -> Attr {
        let mut attr = Attr { sample_period: 1, ..Attr::new(pmu::SOFTWARE, software::DUMMY) };
        self.set_basics(&mut attr);
        attr.sample_type |= self.fields & SampleType::CPU;
        attr.flags |= Flags::EXCLUDE_KERNEL | Flags::EXCLUDE_HV | SIDE_BAND;
        attr.flags.set(Flags::INHERIT, self.inherits(&Settings::default()));
        attr.flags.set(Flags::BUILD_ID, self.build_ids_in_mappings);
        attr.flags.set(Flags::CONTEXT_SWITCH, self.tracks_switches);
        attr.flags.set(Flags::CGROUP, self.fields.contains(SampleType::CGROUP));
        for event in events {
            attr.flags |= event.flags & Flags::INHERIT;
            if event.sample_type.intersects(SampleType::ADDR | SampleType::STACK_USER) {
                attr.flags |= Flags::MMAP_DATA;
            }
        }
        attr
    }

    fn set_basics(&self, attr: &mut Attr) {
        attr.sample_type =
            SampleType::IP | SampleType::TID | SampleType::TIME | SampleType::IDENTIFIER;
        attr.read_format = ReadFormat::ID | ReadFormat::LOST;
        attr.flags |= Flags::DISABLED | Flags::SAMPLE_ID_ALL;
        attr.flags.set(Flags::ENABLE_ON_EXEC, self.from_exec);
        if let Some(clock) = self.clock {
            attr.flags |= Flags::USE_CLOCKID;
            attr.clockid = clock;
        }
    }

    /// The option that asks every event for branches, unless this one's terms override it.
    pub fn branch_option(&self, own: &Settings) -> Option<&'static str> {
        let by_type = self.defaults.branch_type.is_some() && own.branch_type.is_none();
        let by_calls =
            self.defaults.call_graph == Some(CallGraph::Branches) && own.call_graph.is_none();
        by_type.then_some("-b or -j").or(by_calls.then_some("--call-graph lbr"))
    }

    pub fn inherits(&self, own: &Settings) -> bool {
        own.inherit.or(self.defaults.inherit).unwrap_or(true)
    }

    /// How the recorder unwinds an event's stacks, if it does. `is_rare` tells that the event cannot
    /// come in bursts.
    pub fn unwinding(&self, own: &Settings, is_rare: bool) -> Option<Unwinding> {
        let is_whole = match own.call_graph.or(self.defaults.call_graph)? {
            _ if self.counts_only => return None,
            CallGraph::Full => true,
            CallGraph::Auto => is_rare,
            _ => return None,
        };
        Some(Unwinding { is_whole, most_frames: own.max_stack.or(self.defaults.max_stack) })
    }

    /// Completes an attr of which only the type and configs are set.
    pub fn configure(
        &self,
        mut attr: Attr,
        own: &Settings,
        rate: Option<Rate>,
        unwinding: Option<Unwinding>,
        modifiers: &Modifiers,
    ) -> Result<Attr> {
        self.set_basics(&mut attr);
        attr.flags.set(Flags::ENABLE_ON_EXEC, self.from_exec && !self.starts_disabled);
        attr.sample_type |= self.fields;
        attr.flags.set(Flags::INHERIT, self.inherits(own));

        let has_payload = attr.pmu == pmu::TRACEPOINT || attr.is_software(software::BPF_OUTPUT);
        if has_payload {
            attr.sample_type |= SampleType::RAW | SampleType::CPU;
        }
        let is_discrete = has_payload || attr.pmu == pmu::BREAKPOINT;
        match rate.unwrap_or(if is_discrete {
            Rate::Period(1)
        } else if unwinding.is_some_and(|it| it.is_whole) {
            Rate::Frequency(FREQUENCY_WITH_STACKS)
        } else {
            Rate::Frequency(DEFAULT_FREQUENCY)
        }) {
            Rate::Frequency(frequency) => {
                attr.sample_period =
                    allowed_frequency(frequency, self.capabilities.max_sample_rate);
                attr.flags |= Flags::FREQ;
                attr.sample_type |= SampleType::PERIOD;
            }
            Rate::Period(period) => {
                attr.sample_period = period;
                // A software event that samples its period records every hit, whatever was asked.
                attr.sample_type.set(SampleType::PERIOD, has_payload && period == 1);
            }
        }
        if own.time == Some(false) {
            attr.sample_type -= SampleType::TIME;
        }
        let branches =
            own.branch_type.or(self.defaults.branch_type.filter(|_| has_branches(&attr)));
        if let Some(branches) = branches.filter(|&branches| branches != 0) {
            attr.sample_type |= SampleType::BRANCH_STACK;
            attr.branch_sample_type = branches;
        }
        self.set_call_graph(&mut attr, own, unwinding)?;
        attr.flags |= self.excluded;
        set_modifiers(&mut attr, modifiers);
        Ok(attr)
    }

    /// Completes the attr of a counter. It has a rate only if a program is to run on its samples.
    pub fn configure_counter(
        &self,
        attr: Attr,
        own: &Settings,
        modifiers: &Modifiers,
    ) -> Result<Attr> {
        ensure!(!modifiers.has('S'), "the S modifier is for sampling, not for counting");
        let Settings { name, rate, inherit, .. } = own.clone();
        let kept = Settings { name, rate, inherit, ..Settings::default() };
        ensure!(kept == *own, "its terms are for sampling, not for counting");
        let mut attr =
            self.configure(attr, own, rate.or(Some(Rate::Period(0))), None, modifiers)?;
        attr.sample_type = SampleType::IDENTIFIER;
        attr.read_format |= ReadFormat::TOTAL_TIME_ENABLED | ReadFormat::TOTAL_TIME_RUNNING;
        Ok(attr)
    }

    fn set_call_graph(
        &self,
        attr: &mut Attr,
        own: &Settings,
        unwinding: Option<Unwinding>,
    ) -> Result<()> {
        let implied = own.max_stack.map(|_| CallGraph::FramePointer);
        let mode =
            own.call_graph.or(self.defaults.call_graph).or(implied).unwrap_or(CallGraph::Off);
        ensure!(
            own.stack_size.is_none() || mode == CallGraph::Dwarf || unwinding.is_some(),
            "stack-size requires call-graph=dwarf or call-graph=full"
        );
        if mode != CallGraph::Off {
            attr.sample_type |= SampleType::CALLCHAIN;
            // A reader needs an unusual limit of the kernel's, to see which chains were cut.
            let limit = self.capabilities.max_stack.filter(|&limit| limit != DEFAULT_MAX_STACK);
            attr.sample_max_stack =
                own.max_stack.or(self.defaults.max_stack).or(limit).unwrap_or(0);
        }
        if let Some(unwinding) = unwinding {
            unwinding.ask_for_copies(attr, own.stack_size.or(self.defaults.stack_size));
            let most = self.capabilities.max_stack.unwrap_or(DEFAULT_MAX_STACK);
            attr.sample_max_stack = attr.sample_max_stack.min(most);
        }
        if mode == CallGraph::Branches && (own.call_graph.is_some() || has_branches(attr)) {
            const USER_WITHOUT_FLAGS_OR_CYCLES: u64 = 1 | 1 << 14 | 1 << 15;
            ensure!(
                attr.branch_sample_type == 0,
                "lbr call graphs leave no room for other branches"
            );
            attr.sample_type |= SampleType::BRANCH_STACK;
            attr.branch_sample_type = Attr::CALL_BRANCHES | USER_WITHOUT_FLAGS_OR_CYCLES;
        }
        if mode == CallGraph::Dwarf {
            attr.sample_type |= SampleType::REGS_USER | SampleType::STACK_USER;
            attr.sample_regs_user = Architecture::NATIVE.sampled_registers;
            attr.sample_stack_user =
                own.stack_size.or(self.defaults.stack_size).unwrap_or(DEFAULT_STACK_SIZE);
            attr.flags |= Flags::EXCLUDE_CALLCHAIN_USER;
        }
        Ok(())
    }
}

/// Whether an event's samples can hold kernel addresses.
pub fn sees_kernel(attr: &Attr) -> bool {
    !attr.flags.contains(Flags::EXCLUDE_KERNEL) || attr.sample_type.contains(SampleType::RAW)
}

/// Whether it is a software event that happens at single moments, as a page fault does.
pub fn is_software_hit(attr: &Attr) -> bool {
    attr.pmu == pmu::SOFTWARE && attr.config > software::TASK_CLOCK
}

/// Whether each of its hits is a sample.
pub fn samples_every_hit(attr: &Attr) -> bool {
    attr.sample_period == 1 && !attr.flags.contains(Flags::FREQ)
}

/// Whether it is a clock or a hardware counter, whose samples come at a steady rate.
pub fn is_steady(attr: &Attr) -> bool {
    has_branches(attr) || (attr.pmu == pmu::SOFTWARE && !is_software_hit(attr))
}

/// Only a processor's own counters can record branches.
fn has_branches(attr: &Attr) -> bool {
    !matches!(attr.pmu, pmu::SOFTWARE | pmu::TRACEPOINT | pmu::BREAKPOINT)
}

pub fn allowed_frequency(wanted: u64, highest: Option<u64>) -> u64 {
    let allowed = highest.unwrap_or(wanted).min(wanted);
    if allowed < wanted {
        warn(format_args!(
            "sampling at {allowed} Hz, not {wanted} Hz; to sample faster, raise kernel.perf_event_max_sample_rate"
        ));
    }
    allowed
}

fn set_modifiers(attr: &mut Attr, modifiers: &Modifiers) {
    let has = |letter| modifiers.has(letter);
    let levels =
        [('u', Flags::EXCLUDE_USER), ('k', Flags::EXCLUDE_KERNEL), ('h', Flags::EXCLUDE_HV)];
    let sides = [('G', Flags::EXCLUDE_GUEST), ('H', Flags::EXCLUDE_HOST)];
    // Naming any of a set excludes the rest of it.
    for set in
        [&levels[..], &sides].into_iter().filter(|set| set.iter().any(|&(letter, _)| has(letter)))
    {
        set.iter().for_each(|&(letter, excluded)| attr.flags.set(excluded, !has(letter)));
    }
    if !has('G') && (modifiers.as_str().is_empty() || "upP".chars().any(has)) {
        attr.flags |= Flags::EXCLUDE_GUEST;
    }
    for (letter, flag) in
        [('I', Flags::EXCLUDE_IDLE), ('D', Flags::PINNED), ('e', Flags::EXCLUSIVE)]
    {
        attr.flags.set(flag, has(letter));
    }
    attr.set_precise_ip(if has('P') { 3 } else { modifiers.precision() });
    if has('S') {
        attr.sample_type |= SampleType::READ;
        attr.flags -= Flags::INHERIT; // The kernel cannot sum inherited counts inside a sample.
    }
}

/// Turns `member` into an event that is scheduled, started and stopped with `leader`.
pub fn join_group(leader: &mut Attr, member: &mut Attr) {
    member.flags -= Flags::DISABLED | Flags::ENABLE_ON_EXEC | Flags::PINNED | Flags::EXCLUSIVE;
    if leader.sample_type.contains(SampleType::READ) {
        // The leader's samples carry every member's count, and members take none of their own.
        leader.read_format |= ReadFormat::GROUP;
        member.read_format = leader.read_format;
        member.sample_type |= leader.sample_type;
        member.sample_type -= SampleType::REGS_USER | SampleType::STACK_USER;
        member.sample_period = 0;
        member.flags -= Flags::FREQ | Flags::INHERIT;
    }
}

/// The event through which a BPF program writes the samples that `stored` describes.
///
/// The kernel lets a program write only to an event that is running on its CPU and that no task
/// inherits. So this one is for every task and always on, and the program's gate does the choosing.
pub fn program_output(stored: &Attr) -> Attr {
    let kept = Flags::SAMPLE_ID_ALL | Flags::USE_CLOCKID | Flags::WRITE_BACKWARD;
    let kept = kept | Flags::EXCLUDE_CALLCHAIN_KERNEL | Flags::EXCLUDE_CALLCHAIN_USER;
    Attr {
        pmu: pmu::SOFTWARE,
        config: software::BPF_OUTPUT,
        sample_period: 1,
        flags: stored.flags & kept,
        ..*stored
    }
}
