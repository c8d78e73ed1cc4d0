//! The features that some supported kernels lack, and how to ask the running kernel for each.
//!
//! Its version is never consulted, since enterprise kernels take features from later ones.

use std::sync::OnceLock;

use probeline_ctypes::btf::Kind;
use probeline_symbols::kallsyms;
use probeline_sys::bpf::trial::{self, helper};
use probeline_sys::bpf::{ProgramType, has_multi_link};

use crate::kernel;

/// Something that a kernel may have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Feature {
    /// Atomic operations that give the old value.
    FetchingAtomics,
    /// Programs that a process runs by itself.
    SyscallPrograms,
    /// Programs that trace can ask for a task's cgroups by id.
    CgroupIds,
    /// Links to perf events, which have cookies.
    Cookies,
    /// `bpf_get_func_ip`.
    FunctionAddress,
    /// A kretprobe's registers have the caller's address.
    ReturnAddress,
    /// `bpf_get_func_arg` and `bpf_get_func_ret`.
    FunctionArguments,
    /// All that the built-in programs use when they are compiled without their fallbacks.
    TaskStorageAndLoops,
    /// Ring buffer records whose size is not a constant can be reserved.
    DynamicPointers,
    /// One link can attach a program to many kernel functions.
    KprobeLinks,
    /// One link can attach a program to many places in a file.
    UprobeLinks,
    /// A sample is complete before its BPF filter runs.
    PreparedSamples,
    /// The kernel counts the hits of kprobes and tracepoints that a program has missed.
    MissedHits,
    /// The kernel can be kept from swapping the events of a process and its child. After such a
    /// swap, the first of them to exit takes the other's user probes away.
    InheritedReads,
    /// A program on a system call can sleep. It can then also be preempted, unless it is on the
    /// tracepoints of `raw_syscalls`.
    SleepableTracepoints,
    /// Maps are charged to the memory cgroup, and not to the limit on locked memory.
    CgroupAccounting,
}

impl Feature {
    /// Each feature, with its name and with what happens on a kernel that lacks it.
    pub const ALL: [(Self, &str, &str); 16] = [
        (
            Self::FetchingAtomics,
            "fetching atomics",
            "A program's period is counted on each CPU by itself",
        ),
        (
            Self::SyscallPrograms,
            "system call programs",
            "There is no pinned filter, so ordinary users filter in user space",
        ),
        (
            Self::CgroupIds,
            "cgroup ids in programs",
            "A sleepable program cannot be confined to a cgroup",
        ),
        (
            Self::Cookies,
            "attachment cookies",
            "A program with several hooks costs a tail call more",
        ),
        (
            Self::FunctionAddress,
            "function addresses",
            "Kernel functions are timed with kretprobes, which require the addresses in /proc/kallsyms",
        ),
        (
            Self::ReturnAddress,
            "callers at kretprobes",
            "A kernel probe's __probe_ret_ip is 0, and the kernel stack of a return is cut short",
        ),
        (
            Self::FunctionArguments,
            "function arguments",
            "Only the kernel's own functions, and not those of modules, can have fentry or fexit",
        ),
        (
            Self::TaskStorageAndLoops,
            "task storage and loops",
            "Built-in programs follow up to 65,536 threads, and report any more as dropped",
        ),
        (Self::DynamicPointers, "dynamic pointers", "bpf_ringbuf_output requires a constant size"),
        (
            Self::KprobeLinks,
            "multi-kprobe links",
            "A wildcard takes a kprobe for each function, which is slow to start",
        ),
        (
            Self::UprobeLinks,
            "multi-uprobe links",
            "With -a, a wildcard takes a uprobe for each function, which is slow to end",
        ),
        (
            Self::PreparedSamples,
            "prepared samples",
            "A filter's time, id, physical address and page sizes are tested in user space",
        ),
        (
            Self::MissedHits,
            "counts of missed hits",
            "The summary says that the hits which a program missed are unknown",
        ),
        (
            Self::InheritedReads,
            "inherited sample reads",
            "A user probe can miss hits in a new process, which the summary reports",
        ),
        (
            Self::SleepableTracepoints,
            "sleepable tracepoints",
            "Programs on system calls are never preempted, and so need not run from raw_syscalls",
        ),
        (
            Self::CgroupAccounting,
            "maps charged to cgroups",
            "Maps count as locked memory, so a user other than root needs a high ulimit -l",
        ),
    ];

    /// Its name in messages and in the manual.
    pub fn name(self) -> &'static str {
        Self::ALL[self as usize].1
    }

    /// Whether it counts as missing only because BTF is.
    pub fn is_hidden_without_btf(self) -> bool {
        match self {
            Self::PreparedSamples | Self::InheritedReads => kernel::types().is_err(),
            Self::TaskStorageAndLoops => !kernel::has_btf(),
            _ => false,
        }
    }

    /// Asks the running kernel, the first time. That may read its BTF, or load a program.
    pub fn is_present(self) -> bool {
        static ANSWERS: [OnceLock<bool>; Feature::ALL.len()] = [const { OnceLock::new() }; _];
        *ANSWERS[self as usize].get_or_init(|| self.ask())
    }

    fn ask(self) -> bool {
        let may_call = |helper| trial::probes_may_call(helper).unwrap_or(false);
        let has_member = |structure, member| kernel::offset_of(structure, member).is_ok();
        match self {
            Self::FetchingAtomics => trial::has_fetching_atomics(),
            Self::SyscallPrograms => {
                matches!(trial::empty_program(ProgramType::Call), Ok(Some(_)))
            }
            Self::CgroupIds => may_call(helper::BPF_FUNC_get_current_ancestor_cgroup_id),
            Self::Cookies => may_call(helper::BPF_FUNC_get_attach_cookie),
            Self::FunctionAddress => may_call(helper::BPF_FUNC_get_func_ip),
            Self::ReturnAddress => remembered("return-address", gives_return_address),
            Self::FunctionArguments => trial::has_helper(helper::BPF_FUNC_get_func_arg),
            Self::TaskStorageAndLoops => {
                let helpers = [
                    helper::BPF_FUNC_loop,
                    helper::BPF_FUNC_for_each_map_elem,
                    helper::BPF_FUNC_task_pt_regs,
                    helper::BPF_FUNC_task_storage_get,
                ];
                kernel::has_btf()
                    && helpers.into_iter().all(may_call)
                    && Self::FetchingAtomics.is_present()
                    && remembered("switch-state", passes_switch_state)
            }
            Self::DynamicPointers => may_call(helper::BPF_FUNC_ringbuf_reserve_dynptr),
            Self::KprobeLinks => has_multi_link(ProgramType::KprobeMulti),
            Self::UprobeLinks => has_multi_link(ProgramType::UprobeMulti),
            // Each of these members came with the change that it stands for.
            Self::PreparedSamples => has_member("perf_sample_data", "dyn_size"),
            Self::InheritedReads => has_member("perf_event_context", "nr_no_switch_fast"),
            Self::SleepableTracepoints => trial::has_sleepable_tracepoints(),
            // libbpf goes by this helper too, which came at the same time.
            Self::CgroupAccounting => trial::has_helper(helper::BPF_FUNC_ktime_get_coarse_ns),
            Self::MissedHits => counts_missed_hits().is_some(),
        }
    }
}

/// Whether the kernel has the newest helper for which there is no fallback.
pub fn runs_programs() -> bool {
    trial::probes_may_call(helper::BPF_FUNC_get_task_stack).unwrap_or(false)
}

fn remembered(name: &str, ask: fn() -> Option<bool>) -> bool {
    kernel::remembered(name, || ask().map(u32::from)) == Some(1)
}

/// The change that gave kretprobes their callers also renamed this function.
fn gives_return_address() -> Option<bool> {
    let symbols = Some(kernel::symbols()).filter(|symbols| !symbols.is_empty())?;
    Some(!kallsyms::lines(&symbols).any(|line| line.name == "kretprobe_trampoline"))
}

/// Whether `sched_switch` has the old task's state behind its three other arguments.
fn passes_switch_state() -> Option<bool> {
    let types = kernel::types().ok()?;
    let Kind::Pointer(callback) =
        types.resolve(types.named("btf_trace_sched_switch").next()?.id)?.kind
    else {
        return None;
    };
    // The first parameter is the tracepoint's own.
    Some(kernel::parameter_count(types, callback)? > 4)
}

fn counts_missed_hits() -> Option<u64> {
    let program = trial::empty_program(ProgramType::RawTracepoint).ok()??;
    program.attach_raw(Some(c"task_rename")).ok()?.missed_hits().ok()?
}

#[cfg(test)]
mod tests {
    use super::Feature;

    #[test]
    fn the_list_is_in_the_order_of_the_variants() {
        assert!((0..).zip(Feature::ALL).all(|(index, (feature, ..))| feature as usize == index));
    }
}
