//! What the generated code must know of the running kernel.

use anyhow::Result;
use probeline_bpf::code::filter::KernelFacts;
use probeline_host::capabilities::Capabilities;
use probeline_host::cgroups::Hierarchy;
use probeline_host::features::Feature;
use probeline_host::{kernel, tasks};

/// Calls `work` with them.
pub fn with_kernel<T>(
    capabilities: Capabilities,
    work: impl FnOnce(&KernelFacts) -> Result<T>,
) -> Result<T> {
    let offset_of = |structure, member| kernel::offset_of(structure, member).ok();
    work(&KernelFacts {
        prepares_samples: capabilities.has(Feature::PreparedSamples),
        has_unified_cgroups: Hierarchy::find().is_ok_and(|found| found.marks_unified_cgroups()),
        has_first_pids: tasks::in_first_pid_namespace()?,
        offset_of: &offset_of,
    })
}

/// Where a task has its name, if a program can load from the running task directly.
pub fn name_offset(capabilities: Capabilities) -> Option<i16> {
    capabilities.has(Feature::TaskStorageAndLoops).then_some(())?;
    kernel::offset_of("task_struct", "comm").ok()?.try_into().ok()
}
