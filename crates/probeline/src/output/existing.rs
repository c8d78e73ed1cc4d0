//! Records for the code and the tasks that were there before the recording began.

use std::collections::BTreeMap;

use probeline_format::KERNEL_PATH;
use probeline_format::attr::{Flags, SampleType};
use probeline_format::write::SyntheticRecords;
use probeline_sys::bpf::{CompiledFunction, compiled_functions};

use crate::events::Event;
use crate::host::kernel;
use crate::host::kernel_image::KernelImage;
use crate::host::tasks::{self, Thread};
use crate::messages::warn;
use crate::session::Target;

pub fn describe_kernel(records: &mut SyntheticRecords, events: &[Event]) {
    let sees_kernel = |event: &Event| {
        !event.attr.flags.contains(Flags::EXCLUDE_KERNEL)
            || event.attr.sample_type.contains(SampleType::RAW)
    };
    if !events.iter().any(sees_kernel) {
        return;
    }
    let Some(KernelImage { start_symbol: symbol, code: text, .. }) = KernelImage::get() else {
        return warn(
            "kernel addresses are hidden (kernel.kptr_restrict), so kernel functions will have no names",
        );
    };
    // The reader compares this address with the symbol's own to undo address randomisation.
    records.kernel_mapping(
        &[KERNEL_PATH, symbol.as_bytes()].concat(),
        text.start,
        text.end - text.start,
        text.start,
    );
    for (name, range) in kernel::modules() {
        records.kernel_mapping(
            format!("[{name}]").as_bytes(),
            range.start,
            range.end - range.start,
            0,
        );
    }
    for CompiledFunction { address, length, name } in compiled_functions() {
        records.bpf_function(address, length, &name);
    }
}

/// With `data`, mappings that hold no code are described too.
pub fn describe_tasks(records: &mut SyntheticRecords, target: &Target, data: bool) {
    let mut processes = BTreeMap::<u32, Vec<Thread>>::new();
    match target {
        // The kernel reports the rest when it calls exec.
        &Target::Command(pid) => records.name(pid, pid, b"perf-exec"),
        Target::Cpus(_) => {
            processes.extend(tasks::processes().into_iter().map(|pid| (pid, tasks::threads(pid))))
        }
        Target::Running(running) => {
            for thread in running.threads() {
                processes.entry(thread.pid).or_insert_with(|| tasks::threads(thread.pid));
            }
        }
    }
    for (pid, threads) in processes {
        for thread in &threads {
            let Some(name) = thread.name() else { continue };
            let parent = if thread.tid == pid { tasks::parent_of(pid).unwrap_or(0) } else { pid };
            records.thread(pid, thread.tid, parent);
            records.name(pid, thread.tid, &name);
        }
        let maps = threads.iter().find_map(|thread| thread.maps()).unwrap_or_default();
        for mapping in tasks::mappings(&maps).filter(|mapping| data || mapping.is_executable()) {
            records.mapping(pid, &mapping);
        }
    }
}
