//! Decides when, and for which tasks, an object's programs run, and holds their counts.

use std::collections::BTreeSet;
use std::os::fd::{AsFd, AsRawFd};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use anyhow::{Context, Result, ensure};
use probeline_bpf::code::tracker::{self, Tracker};
use probeline_bpf::code::wrapper;
use probeline_bpf::control::{AWAITED_PID, Control, ENABLED, Layout, RECORDERS_BITS, Statistic};
use probeline_host::capabilities::Capabilities;
use probeline_host::cgroups::Cgroup;
use probeline_host::features::Feature;
use probeline_host::tasks::Thread;
use probeline_host::{kernel, tasks};
use probeline_syntax::event::TracepointPattern;
use probeline_sys::bpf::{Link, Map, Program, ProgramType, map_type};
use probeline_sys::perf_event::PerfEvent;
use probeline_sys::shared_memory::SharedMemory;

use crate::event::EventId;
use crate::event::lookup::tracepoints;
use crate::plan::programs::{ProgramPlan, any_cpu};
use crate::target::{MOST_PASSES, Target};

pub struct Gate {
    map: Map,
    memory: SharedMemory,
    layout: Layout,
    cgroup: Option<Arc<Cgroup>>,
    /// The same cgroup, for a kernel whose programs cannot ask for its id.
    cgroup_array: Option<Map>,
    trackers: Vec<Link>,
    tracker_hook: Option<PerfEvent>,
}

impl Gate {
    /// Makes a closed gate that from now on follows the target, and with `inherit` its children.
    pub fn new(
        programs: &[ProgramPlan],
        events: usize,
        target: &Target,
        inherit: bool,
        cgroup: Option<Arc<Cgroup>>,
        capabilities: Capabilities,
    ) -> Result<Self> {
        let has_target = target.follows_tasks()
            && programs.iter().any(|program| program.gate == wrapper::Gate::Target);
        let is_named = has_target && matches!(target, Target::Running(_));
        let namespace =
            if is_named { tasks::nested_pid_namespace()?.map(super::for_code) } else { None };
        // One more set of statistics serves the listener for `bpf_printk`.
        let programs = programs.len() as u32 + 1;
        let has_cpus = !target.has_every_cpu();
        let layout = Layout { programs, events: events as u32, has_target, has_cpus, namespace };
        let (map, memory) =
            Map::shared("probeline_gate", layout.size()).context("cannot make a map")?;
        let mut cgroup_array = None;
        if let Some(cgroup) = cgroup.as_ref().filter(|_| !capabilities.has(Feature::CgroupIds)) {
            let array = Map::array("probeline_group", map_type::CGROUP_ARRAY, 4, 1)?;
            cgroup_array.insert(array).set_descriptor(0, cgroup.folder.as_fd())?;
        }
        let (trackers, tracker_hook) = (Vec::new(), None);
        let mut gate = Self { map, memory, layout, cgroup, cgroup_array, trackers, tracker_hook };
        if layout.has_target && capabilities.has_btf {
            let pid_offset = kernel::offset_of("task_struct", "pid")?;
            gate.track(tracker::new_tasks(gate.control(), pid_offset, inherit))?;
        } else if layout.has_target {
            gate.track_new_tasks_by_record(inherit)
                .context("cannot follow the target's children")?;
        }
        match target {
            Target::Cpus(Some(cpus)) => {
                for (word, bit) in cpus.iter().map(|&cpu| layout.cpu_bit(cpu)) {
                    gate.memory.word(word).fetch_or(bit, SeqCst);
                }
            }
            _ if !has_target => {}
            Target::Cpus(_) => {}
            Target::Command(pid) => {
                gate.memory.word(AWAITED_PID).store(*pid, SeqCst);
                let namespace = super::for_code(tasks::pid_namespace()?);
                gate.track(tracker::first_exec(gate.control(), namespace))?;
            }
            Target::Running(running) => {
                if let Some(namespace) = namespace {
                    ensure!(
                        !running.threads().iter().any(|it| tasks::is_in_nested_namespace(it.pid)),
                        "from inside a pid namespace, BPF programs cannot follow a task of a nested one\n\
                         Record from the host or from that namespace, or use -G."
                    );
                    gate.track(tracker::named_exits(gate.control(), namespace))?;
                }
                // A thread whose creator was not marked yet is found by the next pass. Once a pass
                // finds none, every new thread has a marked creator, and the tracker marks it.
                for _ in 0..MOST_PASSES {
                    if !gate.mark(running.threads()) || !inherit {
                        break;
                    }
                }
                if !inherit || !running.inherits() {
                    gate.track(tracker::thread_execs(gate.control()))?;
                }
            }
        }
        Ok(gate)
    }

    /// Adds threads to the target. False if it had them all.
    fn mark(&self, threads: BTreeSet<Thread>) -> bool {
        let mut has_added = false;
        for thread in threads {
            let (word, bits) = self.layout.target_bits(thread.tid);
            has_added |= self.memory.word(word).fetch_or(bits & RECORDERS_BITS, SeqCst) & bits == 0;
        }
        has_added
    }

    /// An ordinary tracepoint is slower to open and to close, but its format stands in for BTF.
    fn track_new_tasks_by_record(&mut self, inherit: bool) -> Result<()> {
        let pattern = TracepointPattern { system: "task".into(), name: "task_newtask".into() };
        let format = tracepoints(&pattern)?.swap_remove(0).format;
        let pid = format.fields.iter().find(|field| field.name == "pid");
        let offset = pid.context("task:task_newtask has no field 'pid'")?.offset as u32;
        let code = tracker::new_tasks_by_record(self.control(), offset, inherit);
        let program = Program::load("probeline_track", ProgramType::Tracepoint, &code)?;
        let hook = self.tracker_hook.insert(PerfEvent::tracepoint_hook(format.id, any_cpu())?);
        self.trackers.push(program.attach(hook, 0)?);
        Ok(())
    }

    /// Keeps a program on a raw tracepoint for as long as the gate lives, open or not.
    pub fn track(&mut self, Tracker { tracepoint, code }: Tracker) -> Result<()> {
        let program = Program::load("probeline_track", ProgramType::RawTracepoint, &code);
        let link = program.and_then(|program| program.attach_raw(Some(tracepoint)));
        self.trackers
            .push(link.with_context(|| format!("cannot follow the target on {tracepoint:?}"))?);
        Ok(())
    }

    pub fn control(&self) -> Control {
        Control { map: self.map.as_raw_fd(), layout: self.layout }
    }

    /// Starts or stops all of the object's programs at one instant.
    pub fn set_open(&self, open: bool) {
        self.memory.word(ENABLED).store(open.into(), SeqCst);
    }

    pub fn is_open(&self) -> bool {
        self.memory.word(ENABLED).load(SeqCst) != 0
    }

    /// A test of whether a thread is in the target now, given the kernel's id for it and then ours.
    pub fn members(&self) -> impl Fn(u32, u32) -> bool {
        let in_cgroup = self.cgroup.as_ref().map(|cgroup| BTreeSet::from_iter(cgroup.threads()));
        let is_set = |(word, bit)| self.memory.word(word).load(SeqCst) & bit != 0;
        move |kernel_tid, tid| match &in_cgroup {
            Some(threads) => threads.contains(&tid),
            None if !self.layout.has_target => true,
            None => {
                is_set(self.layout.followed_bits(kernel_tid))
                    || (self.layout.namespace.is_some() && is_set(self.layout.target_bits(tid)))
            }
        }
    }

    /// The gate that a program gets. With a cgroup or with no target, that is not the one that it asked for.
    pub fn applied(&self, wanted: wrapper::Gate) -> wrapper::Gate {
        match wanted {
            wrapper::Gate::Target if let Some(array) = &self.cgroup_array => {
                wrapper::Gate::CgroupArray(array.as_raw_fd())
            }
            wrapper::Gate::Target if let Some(cgroup) = &self.cgroup => {
                wrapper::Gate::Cgroup(cgroup.id)
            }
            wrapper::Gate::Target if !self.layout.has_target => wrapper::Gate::Recording,
            _ => wanted,
        }
    }

    pub fn unsent(&self, event: EventId) -> u64 {
        self.memory.double_word(self.layout.unsent(event.raw())).load(SeqCst)
    }

    pub fn oversized(&self, event: EventId) -> u64 {
        self.memory.double_word(self.layout.oversized(event.raw())).load(SeqCst)
    }

    pub fn sum(&self, program: u32, statistic: Statistic) -> u64 {
        self.copies(program, statistic).sum()
    }

    /// The errno of one of a program's failures to send.
    pub fn error(&self, program: u32) -> Option<i32> {
        self.copies(program, Statistic::Error)
            .find(|&error| error != 0)
            .map(|error| -(error as i32))
    }

    fn copies(&self, program: u32, statistic: Statistic) -> impl Iterator<Item = u64> {
        self.layout
            .statistic_copies(program, statistic)
            .map(|at| self.memory.double_word(at).load(SeqCst))
    }
}
