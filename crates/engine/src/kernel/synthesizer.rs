//! Records for the code and the tasks that were there before the recording began.

use std::collections::BTreeSet;
use std::sync::Arc;

use probeline_analysis::LoadedModule;
use probeline_host::cgroups::{Cgroup, Hierarchy};
use probeline_host::diagnostics::warn;
use probeline_host::kernel_image::KernelImage;
use probeline_host::{cgroups, kernel, modules, tasks};
use probeline_perf_data::KERNEL_PATH;
use probeline_perf_data::attr::{Attr, Flags};
use probeline_perf_data::write::SyntheticRecords;
use probeline_sys::bpf::{CompiledFunction, compiled_functions};

use crate::event::{Evlist, attr};
use crate::target::Target;

/// Describes the machine, at the start of a run or on another thread later.
#[derive(Clone)]
pub struct Synthesizer {
    first_event: Attr,
    sees_kernel: bool,
    /// Whether mappings that hold no code are described too.
    data: bool,
    /// Whether every cgroup is named.
    names_cgroups: bool,
    command: Option<u32>,
    /// The target's first processes, unless every task is recorded.
    processes: Option<BTreeSet<u32>>,
    /// If there are any, only their tasks are described.
    cgroups: Vec<Arc<Cgroup>>,
}

impl Synthesizer {
    pub fn new(evlist: &Evlist, target: &Target) -> Self {
        let tracking = &evlist.events[evlist.tracking];
        let (command, processes) = match target {
            _ if tracking.every_task => (None, None),
            Target::Cpus(_) => (None, None),
            &Target::Command(pid) => (Some(pid), Some([pid].into())),
            Target::Running(running) => {
                (None, Some(running.threads().iter().map(|thread| thread.pid).collect()))
            }
        };
        Self {
            first_event: *evlist.first_attr(),
            sees_kernel: evlist.events.iter().any(|event| attr::sees_kernel(&event.attr)),
            data: tracking.attr.flags.contains(Flags::MMAP_DATA),
            names_cgroups: tracking.attr.flags.contains(Flags::CGROUP),
            command,
            processes,
            cgroups: evlist.tracked_cgroups(),
        }
    }

    /// The processes that the recording may name.
    fn candidates(&self) -> Vec<u32> {
        if self.cgroups.is_empty() {
            return tasks::processes();
        }
        cgroups::processes_in(&self.cgroups).into_iter().collect()
    }

    pub fn first(&self) -> Vec<u8> {
        if self.sees_kernel && KernelImage::get().is_none() {
            let cause = match kernel::setting("kptr_restrict") {
                Some(2..) => "kernel.kptr_restrict",
                _ => "without CAP_SYSLOG, by kernel.kptr_restrict or kernel.perf_event_paranoid",
            };
            warn(format_args!(
                "kernel addresses are hidden ({cause}), so kernel functions will have no names"
            ));
        }
        if self.names_cgroups {
            Hierarchy::find().iter().for_each(Hierarchy::warn_if_dormant);
        }
        let mut records = self.kernel();
        let running = match (self.command, &self.processes) {
            // The kernel reports the rest when it calls exec.
            (Some(pid), _) => {
                records.name(pid, pid, b"perf-exec");
                Vec::new()
            }
            (_, Some(processes)) => processes.iter().copied().collect(),
            (_, None) => self.candidates(),
        };
        let is_hidden = |&pid: &u32| !self.describe(&mut records, pid) && tasks::is_hidden(pid);
        if let hidden @ 1.. = running.into_iter().filter(is_hidden).count() {
            warn(format_args!(
                "the mappings of {hidden} running processes are hidden without CAP_SYS_PTRACE, so their functions will have no names"
            ));
        }
        records.as_bytes().to_vec()
    }

    /// An orphan shows no ancestry, so every process that is younger than we are counts as the target's.
    pub fn later(&self) -> Vec<u8> {
        let (mut records, own_start) = (self.kernel(), tasks::start_of(std::process::id()));
        let may_be_recorded = |pid: &u32| {
            self.processes
                .as_ref()
                .is_none_or(|first| first.contains(pid) || tasks::start_of(*pid) >= own_start)
        };
        for pid in self.candidates().into_iter().filter(may_be_recorded) {
            self.describe(&mut records, pid);
        }
        records.as_bytes().to_vec()
    }

    fn kernel(&self) -> SyntheticRecords {
        let mut records = SyntheticRecords::new(&self.first_event);
        if self.sees_kernel
            && let Some(image) = KernelImage::get()
        {
            describe_kernel(&mut records, image);
        }
        if self.names_cgroups {
            for (id, path) in Hierarchy::find().iter().flat_map(Hierarchy::all) {
                records.cgroup(id, path.as_os_str().as_encoded_bytes());
            }
        }
        records
    }

    /// Adds one process. Returns whether it has shown any mappings.
    pub fn describe(&self, records: &mut SyntheticRecords, pid: u32) -> bool {
        let threads = tasks::threads(pid);
        for thread in &threads {
            let Some(name) = thread.name() else { continue };
            let parent = if thread.tid == pid { tasks::parent_of(pid).unwrap_or(0) } else { pid };
            records.thread(pid, thread.tid, parent);
            records.name(pid, thread.tid, &name);
        }
        let maps = threads.iter().find_map(|thread| thread.maps()).unwrap_or_default();
        for mapping in tasks::mappings(&maps).filter(|mapping| self.data || mapping.is_executable())
        {
            records.mapping(pid, &mapping);
        }
        !maps.is_empty()
    }
}

fn describe_kernel(records: &mut SyntheticRecords, image: &KernelImage) {
    let KernelImage { start_symbol: symbol, code: text, .. } = image;
    // The reader compares this address with the symbol's own to undo address randomisation.
    records.kernel_mapping(
        &[KERNEL_PATH, symbol.as_bytes()].concat(),
        text.start,
        text.end - text.start,
        text.start,
    );
    for LoadedModule { name, start, size, .. } in modules::without_build_ids() {
        records.kernel_mapping(format!("[{name}]").as_bytes(), start, size, 0);
    }
    for CompiledFunction { address, length, name } in compiled_functions() {
        records.bpf_function(address, length, &name);
    }
}
