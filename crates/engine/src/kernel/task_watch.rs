//! Reads the records of tasks on their way out of the rings, to learn what the kernel does not say.
//!
//! When a task starts a set-uid program, the kernel closes its events and reports that as an exit.
//! It is told from a real one by its place: after the exec, but before the program is mapped. And a
//! process that is moved into a recorded cgroup is reported by nothing but its first record.

use std::collections::{BTreeSet, HashMap};

use probeline_perf_data::attr::Attr;
use probeline_perf_data::{Record, Sample, SideBand, kind};

use crate::source::Reassembler;

/// Which tasks the kernel reports.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Coverage {
    /// Only the target's tasks have records.
    #[default]
    Target,
    /// Every task has records, and the target's tasks are known by their ancestry.
    Machine { inherits: bool },
    /// A task has records while it is in the cgroup.
    Cgroup,
}

/// What a record says of one thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Change {
    pub time: u64,
    pub pid: u32,
    pub tid: u32,
    pub kind: ChangeKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ChangeKind {
    Fork { parent_pid: u32, parent_tid: u32 },
    Exec,
    Mapping,
    Exit,
}

/// What a round of records has shown.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct TaskUpdates {
    /// The target's changes, in order of time.
    pub changes: Vec<Change>,
    /// The false exits of processes that the kernel has taken the events from.
    pub detached: Vec<Change>,
    /// Exits that look the same, but only because a full ring may have dropped the mappings.
    pub doubtful: Vec<Change>,
    /// The processes that have joined the cgroup, and that nothing describes.
    pub newcomers: BTreeSet<u32>,
}

/// The times of a process's last records of each kind, or 0.
#[derive(Clone, Copy, Default)]
struct Process {
    exec: u64,
    mapping: u64,
    exit: u64,
    /// Whether records have been lost since the exec.
    may_lack_records: bool,
}

impl Process {
    fn is_detached(self) -> bool {
        self.mapping < self.exec && self.exec < self.exit
    }
}

#[derive(Default)]
pub struct TaskWatch {
    /// The attr of the event that reports tasks.
    attr: Attr,
    coverage: Coverage,
    processes: HashMap<u32, Process>,
    reassembler: Reassembler,
    changes: Vec<Change>,
    /// The time of the last change, as it was recorded and as it was kept.
    last_time: (u64, u64),
    sampled: BTreeSet<u32>,
    has_lost_records: bool,
    /// The exits of the last round. An older record from another ring may still come in this one.
    exits: Vec<Change>,
}

impl TaskWatch {
    /// `processes` are those that are described already.
    pub fn new(attr: Attr, coverage: Coverage, processes: impl IntoIterator<Item = u32>) -> Self {
        let mut watch = Self { attr, coverage, ..Self::default() };
        watch.add(processes);
        watch
    }

    /// Takes note of processes that no record will tell of.
    pub fn add(&mut self, processes: impl IntoIterator<Item = u32>) {
        self.processes.extend(processes.into_iter().map(|pid| (pid, Process::default())));
    }

    /// The processes that still have the events.
    pub fn processes(&self) -> BTreeSet<u32> {
        self.processes.keys().copied().collect()
    }

    /// Reads the next piece of a ring's contents, which may end inside a record.
    pub fn read(&mut self, piece: &[u8]) {
        let mut reassembler = std::mem::take(&mut self.reassembler);
        reassembler.read(piece, |record| self.read_record(record));
        self.reassembler = reassembler;
    }

    #[inline]
    fn read_record(&mut self, record: Record) {
        if record.kind != kind::SAMPLE {
            self.has_lost_records |= record.kind == kind::LOST;
            if let Some(change) = change(record, &self.attr) {
                self.keep(change);
            }
            return;
        }
        // All of our events start their samples alike, so one attr serves for all.
        if self.coverage == Coverage::Cgroup
            && let Ok([pid @ (1..), _]) = Sample::task_of(record, &self.attr)
            && !self.processes.contains_key(&(pid as u32))
        {
            self.sampled.insert(pid as u32);
        }
    }

    /// A clock can stand still, so of records that have one time, each later one gets a nanosecond more.
    fn keep(&mut self, change: Change) {
        let (stamped, given) = self.last_time;
        let time = if change.time == stamped { given + 1 } else { change.time };
        self.last_time = (change.time, time);
        self.changes.push(Change { time, ..change });
    }

    /// Whether the next round should come at once, since it may confirm a false exit.
    pub fn has_suspect(&self) -> bool {
        self.exits
            .iter()
            .any(|exit| self.processes.get(&exit.pid).is_some_and(|it| it.is_detached()))
    }

    /// Ends a round, in which every ring was read once.
    pub fn end_round(&mut self) -> TaskUpdates {
        let mut updates = TaskUpdates::default();
        let earlier_exits = std::mem::take(&mut self.exits);
        let mut changes = std::mem::take(&mut self.changes);
        changes.sort_by_key(|change| change.time);
        for change in changes {
            if self.apply(change, &mut updates.newcomers) {
                updates.changes.push(change);
            }
        }
        if std::mem::take(&mut self.has_lost_records) {
            self.processes.values_mut().for_each(|process| process.may_lack_records = true);
        }
        let sampled = std::mem::take(&mut self.sampled);
        updates
            .newcomers
            .extend(sampled.into_iter().filter(|pid| !self.processes.contains_key(pid)));
        self.add(updates.newcomers.iter().copied());
        for exit in earlier_exits {
            // An exec in another thread ends the first one too, and the process goes on.
            let has_ended =
                |process: &Process| process.exit == exit.time && process.exec < exit.time;
            if let Some(process) = self.processes.get(&exit.pid).copied().filter(has_ended) {
                self.processes.remove(&exit.pid);
                match (process.is_detached(), process.may_lack_records) {
                    (true, false) => updates.detached.push(exit),
                    (true, true) => updates.doubtful.push(exit),
                    (false, _) => {}
                }
            }
        }
        updates
    }

    /// False if the change is not the target's.
    fn apply(&mut self, change: Change, newcomers: &mut BTreeSet<u32>) -> bool {
        let Change { time, pid, tid, kind } = change;
        let actor = if let ChangeKind::Fork { parent_pid, .. } = kind { parent_pid } else { pid };
        let is_known = self.processes.contains_key(&actor);
        match self.coverage {
            Coverage::Machine { inherits } if !is_known || (actor != pid && !inherits) => {
                return false;
            }
            // An exec describes a process anew, and one that exits needs no description.
            Coverage::Cgroup
                if !is_known && !matches!(kind, ChangeKind::Exec | ChangeKind::Exit) =>
            {
                newcomers.insert(actor);
            }
            _ if !is_known && kind == ChangeKind::Exit => return true,
            _ => {}
        }
        let process = self.processes.entry(pid).or_default();
        match kind {
            // The id is being used again.
            ChangeKind::Fork { .. } if pid == tid && (1..time).contains(&process.exit) => {
                *process = Process::default();
            }
            ChangeKind::Fork { .. } => {}
            ChangeKind::Exec => (process.exec, process.may_lack_records) = (time, false),
            // An event for every task goes on to report the set-uid program's mappings.
            ChangeKind::Mapping if process.is_detached() && process.exit < time => {}
            ChangeKind::Mapping => process.mapping = process.mapping.max(time),
            ChangeKind::Exit if pid == tid && !process.is_detached() => {
                process.exit = time;
                self.exits.push(change);
            }
            ChangeKind::Exit => {}
        }
        true
    }
}

fn change(record: Record, attr: &Attr) -> Option<Change> {
    let (pid, tid, kind) = match SideBand::parse(record).ok()? {
        SideBand::Fork(task) => {
            let (parent_pid, parent_tid) = (task.ppid as u32, task.ptid as u32);
            (task.pid, task.tid, ChangeKind::Fork { parent_pid, parent_tid })
        }
        SideBand::Exit(task) => (task.pid, task.tid, ChangeKind::Exit),
        SideBand::Comm { pid, tid, exec: true, .. } => (pid, tid, ChangeKind::Exec),
        SideBand::Mmap(mmap) => (mmap.pid, mmap.tid, ChangeKind::Mapping),
        _ => return None,
    };
    Some(Change { time: record.time(attr)?, pid: pid as u32, tid: tid as u32, kind })
}

#[cfg(test)]
mod tests {
    use probeline_perf_data::attr::{Flags, SampleType};
    use probeline_perf_data::kind::misc;
    use zerocopy::IntoBytes;

    use super::*;

    fn watch(coverage: Coverage) -> TaskWatch {
        let mut attr = Attr::new(0, 0);
        attr.sample_type =
            SampleType::IDENTIFIER | SampleType::IP | SampleType::TID | SampleType::TIME;
        attr.flags = Flags::SAMPLE_ID_ALL;
        TaskWatch::new(attr, coverage, [10])
    }

    fn record(kind: u32, misc: u16, words: &[u32], time: u64) -> Vec<u8> {
        let body = [words.as_bytes(), [0, time, 0].as_bytes()].concat();
        [kind.as_bytes(), [misc, body.len() as u16 + 8].as_bytes(), &body].concat()
    }

    fn fork(time: u64, parent: u32, pid: u32) -> Vec<u8> {
        record(kind::FORK, 0, &[pid, parent, pid, parent, 0, 0], time)
    }

    fn exec(time: u64, pid: u32) -> Vec<u8> {
        record(kind::COMM, misc::COMM_EXEC, &[pid, pid, 0, 0], time)
    }

    fn mapping(time: u64, pid: u32) -> Vec<u8> {
        record(kind::MMAP, 0, &[pid, pid, 0, 0, 0, 0, 0, 0, 0, 0], time)
    }

    fn exit(time: u64, pid: u32) -> Vec<u8> {
        record(kind::EXIT, 0, &[pid, 1, pid, 1, 0, 0], time)
    }

    fn detached(watch: &mut TaskWatch, rounds: &[&[Vec<u8>]]) -> Vec<u32> {
        let mut found = Vec::new();
        for round in rounds.iter().chain([&&[][..]]) {
            watch.read(&round.concat());
            found.extend(watch.end_round().detached.iter().map(|exit| exit.pid));
        }
        found
    }

    #[test]
    fn only_an_exit_between_exec_and_mapping_is_false_however_the_rings_are_cut() {
        let mut random = fastrand::Rng::with_seed(13);
        for _ in 0..500 {
            let mut records = [
                fork(1, 10, 11),
                exec(2, 11),
                mapping(3, 11),
                exit(4, 11),
                fork(5, 10, 12),
                mapping(6, 12),
                exec(7, 12),
                exit(8, 12),
            ];
            random.shuffle(&mut records);
            let (bytes, mut watch) = (records.concat(), watch(Coverage::Target));
            let (first, second) = bytes.split_at(random.usize(..bytes.len()));
            watch.read(first);
            watch.read(second);
            assert_eq!(watch.end_round().changes.len(), 8);
            assert!(watch.has_suspect());
            assert_eq!(detached(&mut watch, &[]), [12]);
            assert_eq!(watch.processes(), [10].into());
        }
    }

    #[test]
    fn a_mapping_from_a_ring_that_was_read_too_early_clears_a_suspect() {
        let rounds: [&[_]; 2] = [&[exec(2, 10), exit(4, 10)], &[mapping(3, 10)]];
        assert!(detached(&mut watch(Coverage::Target), &rounds).is_empty());
    }

    #[test]
    fn records_of_one_time_keep_their_order() {
        assert_eq!(detached(&mut watch(Coverage::Target), &[&[exec(2, 10), exit(2, 10)]]), [10]);
        let ordinary = [exec(2, 10), mapping(2, 10), exit(2, 10)];
        assert!(detached(&mut watch(Coverage::Target), &[&ordinary]).is_empty());
    }

    #[test]
    fn a_full_ring_may_have_dropped_the_mappings() {
        let mut watch = watch(Coverage::Target);
        watch.read(&[exec(2, 10), record(kind::LOST, 0, &[0; 4], 4), exit(4, 10)].concat());
        watch.end_round();
        let updates = watch.end_round();
        assert_eq!((updates.detached.len(), updates.doubtful.len()), (0, 1));
    }

    #[test]
    fn an_exec_in_another_thread_is_no_exit() {
        let mut watch = watch(Coverage::Target);
        assert!(detached(&mut watch, &[&[exit(1, 10), exec(2, 10), mapping(3, 10)]]).is_empty());
        assert_eq!(watch.processes(), [10].into());
    }

    #[test]
    fn among_all_tasks_only_the_targets_count() {
        let set_uid = |pid| [exec(2, pid), exit(3, pid), mapping(4, pid), exit(5, pid)].concat();
        let round = [fork(1, 10, 11), fork(1, 1, 12), set_uid(11), set_uid(12)];
        assert_eq!(detached(&mut watch(Coverage::Machine { inherits: true }), &[&round]), [11]);
        assert!(detached(&mut watch(Coverage::Machine { inherits: false }), &[&round]).is_empty());
    }

    #[test]
    fn a_process_that_joins_a_cgroup_is_new_once_unless_it_describes_itself() {
        let sample = |pid| record(kind::SAMPLE, 0, &[0, 0, 0, 0, pid, pid], 0);
        let mut watch = watch(Coverage::Cgroup);
        let round = [sample(10), sample(20), sample(21), exec(1, 21), fork(2, 22, 23), sample(23)];
        watch.read(&round.concat());
        assert_eq!(watch.end_round().newcomers, [20, 22].into());
        watch.read(&round.concat());
        assert!(watch.end_round().newcomers.is_empty());
    }
}
