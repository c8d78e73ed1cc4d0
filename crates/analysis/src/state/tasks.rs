//! Threads' names and processes' mappings.

use std::collections::hash_map::Entry;
use std::sync::Arc;

use probeline_perf_data::Task;
use rustc_hash::FxHashMap;

use super::Object;
use super::address_space::AddressSpace;
use super::generated::JitSources;
use crate::text::escaped;

/// What a process has in its memory.
#[derive(Clone, Default)]
pub(crate) struct ProcessMemory {
    pub mappings: AddressSpace<Arc<Object>>,
    pub(super) program: Option<Program>,
    /// The files that describe its generated code.
    pub(super) jit_sources: JitSources,
}

/// The first file whose code a process maps, whatever has become of that mapping.
#[derive(Clone)]
pub(super) struct Program {
    pub object: Arc<Object>,
    /// Adding this to an address gives its offset in the file.
    pub bias: u64,
}

pub(crate) struct Tasks {
    threads: FxHashMap<i32, ThreadState>,
    processes: FxHashMap<i32, ProcessState>,
}

/// A thread as it was at one moment. Its samples are resolved after later records have been applied.
pub(crate) struct TaskView {
    /// The thread's name, escaped.
    pub name: Option<Arc<str>>,
    pub space: Option<Arc<ProcessMemory>>,
}

struct ThreadState {
    pid: i32,
    /// The thread's name, escaped.
    name: Option<Arc<str>>,
}

#[derive(Default)]
struct ProcessState {
    /// A child shares its parent's memory until either of them maps something.
    space: Arc<ProcessMemory>,
    /// How many of [`Tasks::threads`] belong to it.
    threads: usize,
    /// Whether it has called exec, and not yet mapped the new program.
    is_loading: bool,
    /// When it was forked or last called exec, or 0 if that was before the recording.
    started: u64,
}

impl Default for Tasks {
    fn default() -> Self {
        let mut tasks = Self { threads: FxHashMap::default(), processes: FxHashMap::default() };
        tasks.rename(0, 0, b"swapper");
        tasks
    }
}

impl Tasks {
    pub fn view(&self, pid: i32, tid: i32) -> TaskView {
        TaskView {
            name: self.threads.get(&tid).and_then(|thread| thread.name.clone()),
            space: self.processes.get(&pid).map(|process| Arc::clone(&process.space)),
        }
    }

    pub(super) fn spaces(&self) -> impl Iterator<Item = &ProcessMemory> {
        self.processes.values().map(|process| &*process.space)
    }

    pub fn mapping_count(&self, pid: i32) -> usize {
        self.processes.get(&pid).map_or(0, |process| process.space.mappings.len())
    }

    pub(super) fn rename(&mut self, pid: i32, tid: i32, name: &[u8]) {
        self.set_thread(tid, ThreadState { pid, name: Some(escaped(name).into()) });
    }

    pub(super) fn start_time(&self, pid: i32) -> u64 {
        self.processes.get(&pid).map_or(0, |process| process.started)
    }

    pub(super) fn has_generated_code(&self, pid: i32) -> bool {
        self.processes.get(&pid).is_some_and(|process| !process.space.jit_sources.is_empty())
    }

    /// Returns the process's memory so that a mapping can be added. Such a mapping also shows that
    /// a pending exec has loaded its program.
    pub(super) fn space_mut(&mut self, pid: i32) -> &mut ProcessMemory {
        let process = self.processes.entry(pid).or_default();
        process.is_loading = false;
        Arc::make_mut(&mut process.space)
    }

    /// The mappings stay, since an exec is sampled with the old program's addresses on its stack.
    pub(super) fn exec(&mut self, pid: i32, time: u64) {
        let process = self.processes.entry(pid).or_default();
        (process.started, process.is_loading) = (time, true);
        let space = Arc::make_mut(&mut process.space);
        (space.program, space.jit_sources) = Default::default();
    }

    /// Returns whether the task is a new process, and not a thread.
    pub(super) fn fork(&mut self, task: Task, time: u64) -> bool {
        let name = self.threads.get(&task.ptid).and_then(|parent| parent.name.clone());
        self.set_thread(task.tid, ThreadState { pid: task.pid, name });
        if task.tid != task.pid || task.pid == task.ppid {
            return false;
        }
        let parent = self.processes.get(&task.ppid).filter(|_| !task.already_running);
        let space = parent.map(|parent| Arc::clone(&parent.space)).unwrap_or_default();
        let process = self.processes.entry(task.pid).or_default();
        (process.space, process.started) = (space, time);
        true
    }

    pub(super) fn exit(&mut self, tid: i32) {
        // The kernel reports an exit when a process starts a set-uid program, though it goes on.
        if let Some(process) = self.processes.get_mut(&tid).filter(|process| process.is_loading) {
            (process.is_loading, process.space) = (false, Arc::default());
            return;
        }
        if let Some(thread) = self.threads.remove(&tid) {
            self.leave_process(thread.pid);
        }
    }

    fn set_thread(&mut self, tid: i32, thread: ThreadState) {
        self.processes.entry(thread.pid).or_default().threads += 1;
        if let Some(replaced) = self.threads.insert(tid, thread) {
            self.leave_process(replaced.pid);
        }
    }

    /// A process can outlive its first thread, and is removed with its last one.
    fn leave_process(&mut self, pid: i32) {
        if let Entry::Occupied(mut process) = self.processes.entry(pid) {
            process.get_mut().threads -= 1;
            if process.get().threads == 0 {
                process.remove();
            }
        }
    }
}
