//! The code that each process has mapped, at any recent time, while the recording goes on.
//!
//! Samples come from the rings out of order, and long after their time from an overwritten one. So a
//! process keeps its earlier mappings for a while, and only the records of tasks need sorting.

mod file;

use std::collections::VecDeque;
use std::sync::Arc;

use probeline_analysis::state::{AddressSpace, VDSO_PATH, is_code_in_file, is_generated_code};
use probeline_host::tasks;
use probeline_perf_data::{Mmap, Record, Records, SideBand, kind};
use rustc_hash::FxHashMap;

use self::file::CodeFiles;
pub use self::file::{MappedCode, ProcessFiles, Purpose};
use crate::source::EventIndex;

/// How many past states of processes are kept for the samples in overwritten rings.
const MOST_KEPT_FOR_SNAPSHOTS: usize = 8192;

/// What is mapped at an address.
#[derive(Clone)]
pub enum Code {
    File(Arc<MappedCode>),
    /// Memory for generated code, and the process that made it.
    Generated(i32),
}

pub type Space = AddressSpace<Code>;

pub struct CodeMap {
    /// For each process, its spaces with the times from which they hold, oldest first.
    processes: FxHashMap<i32, VecDeque<(u64, Arc<Space>)>>,
    /// What can be forgotten once no sample is older than its time, oldest first.
    past: VecDeque<(u64, Past)>,
    most_kept: usize,
    files: CodeFiles,
    /// The records that have been taken and not yet applied.
    waiting: Vec<u8>,
}

enum Past {
    OldestSpace(i32),
    Process(i32),
}

impl CodeMap {
    pub fn new(purpose: Purpose, clock: i32, has_snapshots: bool) -> Self {
        Self {
            processes: FxHashMap::default(),
            past: VecDeque::new(),
            most_kept: if has_snapshots { MOST_KEPT_FOR_SNAPSHOTS } else { 0 },
            files: CodeFiles::new(purpose, clock),
            waiting: Vec::new(),
        }
    }

    /// Whether [`Self::take`] wants records of this kind.
    #[inline]
    pub fn follows(record: Record<'_>) -> bool {
        matches!(record.kind, kind::MMAP2 | kind::COMM | kind::FORK | kind::EXIT)
    }

    pub fn take(&mut self, record: Record<'_>) {
        record.put(&mut self.waiting);
    }

    /// Applies the records up to a time in order, and then shows each to `watch` with its time.
    pub fn advance(
        &mut self,
        until: u64,
        events: &EventIndex,
        mut watch: impl FnMut(&Self, &SideBand, u64),
    ) {
        let waiting = std::mem::take(&mut self.waiting);
        let records = Records::new(&waiting).map_while(Result::ok);
        let mut records: Vec<_> = records.map(|record| (events.time_of(record), record)).collect();
        records.sort_by_key(|&(time, _)| time);
        for (time, record) in records {
            if time > until {
                self.take(record);
            } else if let Ok(change) = SideBand::parse(record) {
                self.apply(&change, time);
                watch(self, &change, time);
            }
        }
    }

    fn apply(&mut self, change: &SideBand, time: u64) {
        match *change {
            SideBand::Mmap(mmap) if mmap.executable && !mmap.kernel => self.map(&mmap, time),
            SideBand::Fork(task) if task.pid == task.tid && task.pid != task.ppid => {
                let parents = self.at(task.ppid, u64::MAX).filter(|_| !task.already_running);
                self.begin_space(task.pid, time, parents.cloned().unwrap_or_default());
            }
            SideBand::Comm { pid, exec: true, .. } => self.begin_space(pid, time, Arc::default()),
            SideBand::Exit(task) if task.pid == task.tid => {
                self.past.push_back((time, Past::Process(task.pid)))
            }
            _ => {}
        }
    }

    fn begin_space(&mut self, pid: i32, time: u64, space: Arc<Space>) {
        let spaces = self.processes.entry(pid).or_default();
        if !spaces.is_empty() {
            self.past.push_back((time, Past::OldestSpace(pid)));
        }
        spaces.push_back((time, space));
    }

    fn map(&mut self, mmap: &Mmap<'_>, time: u64) {
        let present = self.at(mmap.pid, u64::MAX);
        let replaced = present.and_then(|space| {
            let mut all = space.within(mmap.start, mmap.len);
            all.find_map(|code| if let Code::File(it) = code { Some(it) } else { None })
        });
        // To put its code on huge pages, a program moves it to anonymous memory at the same address.
        if is_generated_code(mmap) && replaced.is_some_and(|it| it.is_program_at(mmap)) {
            return;
        }
        // No earlier sample can lie in a place that was free, or was for generated code too.
        let is_free = |space: &Arc<Space>| {
            replaced.is_none()
                && (is_generated_code(mmap) || space.within(mmap.start, mmap.len).next().is_none())
        };
        let copy = (!present.is_some_and(is_free)).then(|| present.cloned().unwrap_or_default());
        if let Some(copy) = copy {
            let since = if self.processes.contains_key(&mmap.pid) { time } else { 0 };
            self.begin_space(mmap.pid, since, copy);
        }
        let newest = self.processes.get_mut(&mmap.pid).and_then(VecDeque::back_mut);
        let Some(space) = newest.map(|(_, space)| Arc::make_mut(space)) else { return };
        // The vDSO of a 32-bit task is another, and lies below 4 GiB.
        if is_code_in_file(mmap) || (mmap.path == VDSO_PATH && mmap.start > u32::MAX.into()) {
            space.map(
                mmap.start,
                mmap.len,
                mmap.pgoff,
                Code::File(self.files.mapped_by(mmap, time)),
            );
        } else if is_generated_code(mmap) {
            space.map(mmap.start, mmap.len, mmap.start, Code::Generated(mmap.pid));
        } else {
            space.unmap(mmap.start, mmap.len);
        }
    }

    /// The space that a process had at a time, unless that has been forgotten.
    #[inline]
    pub fn at(&self, pid: i32, time: u64) -> Option<&Arc<Space>> {
        self.processes.get(&pid)?.iter().rfind(|(since, _)| *since <= time).map(|(_, space)| space)
    }

    /// Every space of a process that is still known.
    pub fn all_of(&self, pid: i32) -> impl Iterator<Item = &Space> {
        self.processes.get(&pid).into_iter().flatten().map(|(_, space)| &**space)
    }

    /// Drops what only samples from before this time could need. `gone` gets each process that goes.
    pub fn forget_before(&mut self, time: u64, mut gone: impl FnMut(i32)) {
        while self.past.len() > self.most_kept
            && let Some((_, past)) = self.past.pop_front_if(|(own, _)| *own < time)
        {
            match past {
                Past::OldestSpace(pid) => {
                    if let Some(spaces) = self.processes.get_mut(&pid).filter(|it| it.len() > 1) {
                        spaces.pop_front();
                    }
                }
                // Its other threads may go on, and the kernel also reports an exit at a set-uid exec.
                Past::Process(pid) if !tasks::threads(pid.cast_unsigned()).is_empty() => {
                    self.past.push_back((time, past));
                }
                // Another process may have had the id since.
                Past::Process(pid)
                    if self
                        .processes
                        .get(&pid)
                        .and_then(VecDeque::back)
                        .is_some_and(|(since, _)| *since >= time) => {}
                Past::Process(pid) => {
                    self.processes.remove(&pid);
                    gone(pid);
                }
            }
        }
        self.files.forget_unused(time);
    }
}
