//! What the generated code must know of the running kernel.

use std::cell::RefCell;
use std::collections::BTreeMap;

use anyhow::Result;
use probeline_bpf::code::filter::KernelFacts;
use probeline_host::capabilities::Capabilities;
use probeline_host::cgroups::Hierarchy;
use probeline_host::{kernel, tasks};

/// Calls `work` with them. The kernel's types are read only if it asks for an offset.
pub fn with_kernel<T>(
    capabilities: Capabilities,
    work: impl FnOnce(&KernelFacts) -> Result<T>,
) -> Result<T> {
    let offsets = RefCell::new(BTreeMap::new());
    let offset_of = |structure: &'static str, member: &'static str| {
        let types = kernel::types().ok()?;
        let mut offsets = offsets.borrow_mut();
        *offsets.entry((structure, member)).or_insert_with(|| types.offset_of(structure, member))
    };
    work(&KernelFacts {
        prepares_samples: capabilities.prepares_samples,
        has_unified_cgroups: Hierarchy::find().is_ok_and(|found| found.marks_unified_cgroups()),
        has_first_pids: tasks::in_first_pid_namespace()?,
        offset_of: &offset_of,
    })
}
