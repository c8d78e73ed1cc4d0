//! The samples that wait to be handed out together, each with its thread as it then was.

use probeline_perf_data::{Entry, SideBand};
use rustc_hash::FxHashMap;

use crate::state::{State, TaskView};

/// A run ends at this many bytes of records, so that its result stays in a core's cache.
const RUN_WEIGHT: usize = 64 << 10;
/// A copied stack is large, but yields no more frames than a chain of this size.
const MAX_RECORD_WEIGHT: usize = 1 << 10;
const MAX_JOBS: usize = 64 << 10;
/// Copying larger address spaces for each new mapping would take quadratic time.
const MAX_COPIED_MAPPINGS: usize = 256;

/// A record that is queued for the cores.
pub(super) struct Job<'a> {
    pub entry: Entry<'a>,
    /// The event and period that it stands for, if it read a group's counters.
    pub share: Option<(usize, u64)>,
    /// The index of its thread in [`Window::threads`].
    pub thread: usize,
    /// The number of jobs that the walk queued before this one.
    pub sequence: u64,
}

/// A thread at one moment.
pub(super) struct ThreadSnapshot {
    pub view: TaskView,
    /// This number changes whenever an address of the process could mean something else.
    pub space_version: u64,
}

#[derive(Default)]
pub(super) struct Window {
    pub threads: Vec<ThreadSnapshot>,
    /// Where each run of jobs ends, except the last.
    pub run_ends: Vec<usize>,
    /// This number changes whenever an address of the kernel could mean something else.
    pub kernel_version: u64,
    queued: u64,
    run_weight: usize,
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
        share: Option<(usize, u64)>,
        task: [i32; 2],
        state: &State,
    ) {
        let thread = match self.last {
            Some((last, thread)) if last == task => thread,
            _ => self.snapshot(task, state),
        };
        jobs.push(Job { entry, share, thread, sequence: self.queued });
        self.queued += 1;
        self.run_weight += entry.record.size().min(MAX_RECORD_WEIGHT);
        if self.run_weight >= RUN_WEIGHT {
            self.run_weight = 0;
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

    #[inline]
    pub fn is_full(&self, jobs: &[Job<'_>]) -> bool {
        jobs.len() >= MAX_JOBS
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
    pub fn outdate(&mut self, record: &SideBand<'_>) {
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

    /// Forgets the jobs' threads and runs.
    pub fn clear(&mut self) {
        self.threads.clear();
        self.run_ends.clear();
        self.latest.clear();
        (self.last, self.run_weight) = (None, 0);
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
            | SideBand::Other => Self::Nothing,
        }
    }
}
