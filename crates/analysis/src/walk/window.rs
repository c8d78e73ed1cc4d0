//! Queues records for the cores, each with a snapshot of its thread.

use probeline_perf_data::{Entry, SideBand};
use rustc_hash::FxHashMap;

use crate::state::{State, TaskView};

/// A run ends at this many bytes of records, so that its result stays in a core's cache.
const RUN_SIZE: usize = 64 << 10;
/// A record counts as at most this many bytes. A copied stack is larger, but yields no more frames.
const MAX_COUNTED_SIZE: usize = 1 << 10;
/// Copying larger address spaces for each new mapping would take quadratic time.
const MAX_COPIED_MAPPINGS: usize = 256;

/// A record that is queued for the cores.
pub(super) struct Job<'a> {
    pub entry: Entry<'a>,
    /// This replaces the sample's own event and period, if it read a group's counters.
    pub delta: Option<CounterDelta>,
    /// The index of its thread in [`Window::threads`].
    pub thread: usize,
    /// The number of jobs that the walk queued before this one.
    pub sequence: u64,
}

/// How far one counter of a group advanced since the previous sample.
#[derive(Clone, Copy)]
pub(super) struct CounterDelta {
    pub event: usize,
    pub period: u64,
}

/// A thread at one moment.
pub(super) struct ThreadSnapshot {
    pub view: TaskView,
    /// This number changes whenever an address of the process could mean something else.
    pub space_version: u64,
}

/// The thread snapshots and the runs of the jobs that are queued. A run is what one core takes at once.
#[derive(Default)]
pub(super) struct Window {
    pub threads: Vec<ThreadSnapshot>,
    /// Where each run of jobs ends, except the last.
    pub run_ends: Vec<usize>,
    /// This number changes whenever an address of the kernel could mean something else.
    pub kernel_version: u64,
    queued: u64,
    run_size: usize,
    /// By tid, the pid and the index of a thread's latest snapshot.
    latest: FxHashMap<i32, (i32, usize)>,
    /// The pid, tid and snapshot of the last job, while nothing has changed.
    last: Option<([i32; 2], usize)>,
    /// The version of each process's address space. A process that is missing gets a version that
    /// was never used.
    space_versions: FxHashMap<i32, u64>,
    newest_version: u64,
}

impl Window {
    #[inline]
    pub fn queue<'a>(
        &mut self,
        jobs: &mut Vec<Job<'a>>,
        entry: Entry<'a>,
        delta: Option<CounterDelta>,
        task: [i32; 2],
        state: &State,
    ) {
        let thread = match self.last {
            Some((last, thread)) if last == task => thread,
            _ => self.snapshot(task, state),
        };
        jobs.push(Job { entry, delta, thread, sequence: self.queued });
        self.queued += 1;
        self.run_size += entry.record.size().min(MAX_COUNTED_SIZE);
        if self.run_size >= RUN_SIZE {
            self.run_size = 0;
            self.run_ends.push(jobs.len());
        }
    }

    fn snapshot(&mut self, [pid, tid]: [i32; 2], state: &State) -> usize {
        let space_version = *self.space_versions.entry(pid).or_insert_with(|| {
            self.newest_version += 1;
            self.newest_version
        });
        let thread = match self.latest.get(&tid) {
            Some(&(of, at)) if of == pid && self.threads[at].space_version == space_version => at,
            _ => {
                self.latest.insert(tid, (pid, self.threads.len()));
                self.threads
                    .push(ThreadSnapshot { view: state.tasks.view(pid, tid), space_version });
                self.threads.len() - 1
            }
        };
        self.last = Some(([pid, tid], thread));
        thread
    }

    /// Whether the record changes something that waiting samples have no snapshot of.
    pub fn must_end_before(&self, record: &SideBand<'_>, state: &State) -> bool {
        match (StateChange::of(record), record) {
            (StateChange::Anything, _) => true,
            (_, SideBand::Mmap(mmap)) => {
                self.space_versions.contains_key(&mmap.pid)
                    && state.tasks.mapping_count(mmap.pid) > MAX_COPIED_MAPPINGS
            }
            _ => false,
        }
    }

    /// Forgets the snapshots and versions that the record makes stale.
    pub fn invalidate(&mut self, record: &SideBand<'_>) {
        match StateChange::of(record) {
            StateChange::Nothing => return,
            StateChange::Task { pid, tid } => {
                self.space_versions.remove(&pid);
                self.latest.remove(&tid);
            }
            StateChange::Anything => {
                self.space_versions.clear();
                self.kernel_version += 1;
            }
        }
        self.last = None;
    }

    /// Forgets the version of each address space, which may be that of a process that has gone.
    pub fn forget_versions(&mut self) {
        self.space_versions.clear();
    }

    /// Forgets the jobs' threads and runs.
    pub fn clear(&mut self) {
        self.threads.clear();
        self.run_ends.clear();
        self.latest.clear();
        (self.last, self.run_size) = (None, 0);
    }
}

/// How far a record's effect on the state reaches.
enum StateChange {
    Nothing,
    Task { pid: i32, tid: i32 },
    Anything,
}

impl StateChange {
    fn of(record: &SideBand<'_>) -> Self {
        match *record {
            SideBand::Mmap(mmap) if !mmap.kernel => Self::Task { pid: mmap.pid, tid: mmap.tid },
            SideBand::Comm { pid, tid, .. } => Self::Task { pid, tid },
            SideBand::Fork(task) | SideBand::Exit(task) => {
                Self::Task { pid: task.pid, tid: task.tid }
            }
            SideBand::Namespaces { pid, tid, .. } => Self::Task { pid, tid },
            SideBand::Mmap(_) | SideBand::Ksymbol { .. } => Self::Anything,
            SideBand::Lost { .. }
            | SideBand::LostSamples { .. }
            | SideBand::Switch { .. }
            | SideBand::Cgroup { .. }
            | SideBand::BpfEvent { .. }
            | SideBand::TextPoke { .. }
            | SideBand::DeferredChain { .. }
            | SideBand::BpfMetadata { .. }
            | SideBand::Other => Self::Nothing,
        }
    }
}
