//! Tells a program that traces system calls which ones are wanted: the built-in one, or a user's in
//! the manner of perf's `augmented_raw_syscalls.c`.

use anyhow::Result;
use probeline_ctypes::payload::KernelTypes;
use probeline_host::diagnostics::note;
use probeline_host::features::Feature;
use probeline_host::tracefs::Tracefs;
use probeline_host::{kernel, tasks};
use probeline_output::trace::{Calls, Choice, augmented, capture};
use probeline_sys::bpf::{ProgramInfo, map_type};

use super::probes::ProbeResolver;
use super::{MapPlan, ProgramPlan};

/// What a run asks of such programs.
#[derive(Clone)]
pub struct CallRequest {
    /// The calls that are traced.
    pub choice: Choice,
    /// Whether the built-in program is added if no event traces calls.
    pub is_implied: bool,
    /// How much of each buffer is copied.
    pub buffer_bytes: u16,
    /// The processes whose calls are never traced.
    pub ignored: Vec<u32>,
}

impl CallRequest {
    /// How much of each buffer is copied unless the user says otherwise.
    pub const DEFAULT_BUFFER_BYTES: u16 = 32;

    fn describe_types(&self, calls: &Calls, maps: &mut MapPlan) -> Result<KernelTypes> {
        let types = KernelTypes::find(kernel::types()?, &calls.type_names(&self.choice));
        maps.kernel_types = Some(types.encode());
        Ok(types)
    }

    pub(crate) fn configure_builtin(&self, maps: &mut MapPlan) -> Result<()> {
        let calls = Calls::native();
        let types = self.describe_types(&calls, maps)?;
        let plans = capture::plans(&calls, &self.choice, &types, self.buffer_bytes);
        maps.offer("plans", plans);
        maps.offer("ignored", self.ignored.iter().map(|&pid| (pid, vec![1])));
        if let Some(own) = tasks::nested_pid_namespace()? {
            maps.offer("pid_view", [(0, [own.device, own.inode].map(u64::to_ne_bytes).concat())]);
        }
        Ok(())
    }

    /// Does nothing to an object that lacks the map that marks such a program.
    pub(crate) fn configure_augmenter(
        &self,
        maps: &mut MapPlan,
        infos: &[ProgramInfo],
        loaded: &[ProgramPlan],
    ) -> Result<()> {
        if maps.definition(augmented::OUTPUT).is_none() {
            return Ok(());
        }
        let calls = Calls::native();
        self.describe_types(&calls, maps)?;
        let wanted: Vec<_> = calls.iter().filter(|call| self.choice.includes(&call.name)).collect();
        maps.offer("syscalls", wanted.iter().map(|it| (it.number as u32, augmented::settings(it))));
        // These programs know only the first namespace's ids.
        if tasks::in_first_pid_namespace()? {
            maps.offer("pids_filtered", self.ignored.iter().map(|&pid| (pid, vec![1])));
        } else if maps.definition("pids_filtered").is_some() {
            note(
                "inside a pid namespace, map 'pids_filtered' stays empty: with -a, the program sees probeline too",
            );
        }
        let sections: Vec<_> = loaded.iter().map(|it| &*infos[it.index].section).collect();
        for call in &wanted {
            let number = call.number as u32;
            for (map, program) in [
                ("syscalls_sys_enter", augmented::entry_program(call, &calls, &sections)),
                ("syscalls_sys_exit", augmented::return_program(call, &sections)),
            ] {
                let has_slot = (maps.definition(map)).is_some_and(|it| {
                    it.map_type == map_type::PROG_ARRAY && number < it.max_entries
                });
                let program = program.filter(|_| has_slot);
                maps.tail_calls.extend(program.map(|at| (map, number, loaded[at].index)));
            }
        }
        Ok(())
    }
}

impl Default for CallRequest {
    fn default() -> Self {
        Self {
            choice: Choice::default(),
            is_implied: false,
            buffer_bytes: Self::DEFAULT_BUFFER_BYTES,
            ignored: vec![std::process::id()],
        }
    }
}

/// Moves a built-in object's programs on system calls to where they cannot be preempted.
///
/// Elsewhere they stay where they are, which is quicker and needs no tracefs.
pub(crate) fn avoid_preemption(programs: &mut [ProgramInfo], resolver: &ProbeResolver) {
    for program in programs {
        if let Some(("tp_btf" | "raw_tp", name @ ("sys_enter" | "sys_exit"))) =
            program.section.split_once('/')
            && resolver.is_known_to_have(Feature::SleepableTracepoints)
            && Tracefs::find().is_ok()
        {
            program.section = format!("tp/raw_syscalls/{name}");
        }
    }
}
