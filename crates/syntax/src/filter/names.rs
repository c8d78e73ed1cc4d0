//! The name that each thread had at each moment.
//!
//! Rings are read one after another, so a sample may arrive after a later change of its thread's
//! name. That is why a history is kept, and not only the current name.

use std::collections::BTreeMap;

use probeline_perf_data::SideBand;
use rustc_hash::FxHashMap;

use crate::filter::value::LONGEST_NAME;

/// How long a name is kept after it has been replaced, or its thread has exited.
const KEPT_NANOSECONDS: u64 = 10_000_000_000;

/// Padded with NULs.
type Name = [u8; LONGEST_NAME + 1];

enum Change {
    Named(Name),
    StartedBy(i32),
    Exited,
}

#[derive(Default)]
struct Thread {
    since: BTreeMap<u64, Name>,
    exit: Option<u64>,
}

#[derive(Default)]
pub struct Names {
    threads: FxHashMap<i32, Thread>,
    unsettled: Vec<(u64, i32, Change)>,
    forgotten_until: u64,
}

impl Names {
    /// Notes a record. The same record may be given more than once.
    pub fn note(&mut self, time: u64, record: SideBand) {
        self.unsettled.push(match record {
            SideBand::Comm { tid, name, .. } => (time, tid, Change::Named(padded(name))),
            SideBand::Fork(task) => (time, task.tid, Change::StartedBy(task.ptid)),
            SideBand::Exit(task) => (time, task.tid, Change::Exited),
            _ => return,
        });
    }

    /// Applies the notes, oldest first.
    pub fn settle(&mut self) {
        self.unsettled.sort_by_key(|&(time, ..)| time);
        for (time, tid, change) in std::mem::take(&mut self.unsettled) {
            let name = match change {
                Change::Named(name) => Some(name),
                Change::StartedBy(parent) => Some(self.at(parent, time)),
                Change::Exited => None,
            };
            let thread = self.threads.entry(tid).or_default();
            thread.since.extend(name.map(|name| (time, name)));
            thread.exit = thread.exit.max(name.is_none().then_some(time));
        }
    }

    /// Empty if it is not known.
    pub fn at(&self, tid: i32, time: u64) -> Name {
        let known = self.threads.get(&tid).and_then(|t| t.since.range(..=time).next_back());
        known.map_or_else(|| padded(if tid == 0 { b"swapper" } else { b"" }), |(_, name)| *name)
    }

    /// Bounds the memory of a long recording.
    pub fn forget_old(&mut self, now: u64) {
        let horizon = now.saturating_sub(KEPT_NANOSECONDS);
        if horizon.saturating_sub(self.forgotten_until) < KEPT_NANOSECONDS {
            return;
        }
        self.forgotten_until = horizon;
        self.threads.retain(|_, Thread { since, exit }| {
            while since.keys().nth(1).is_some_and(|&replaced| replaced < horizon) {
                since.pop_first();
            }
            let is_reused = since.keys().next_back().copied() > *exit;
            is_reused || exit.is_none_or(|exit| exit >= horizon)
        });
    }
}

fn padded(name: &[u8]) -> Name {
    std::array::from_fn(|index| name.get(index).copied().unwrap_or(0))
}

#[cfg(test)]
mod tests {
    use probeline_perf_data::Task;

    use super::*;

    #[test]
    fn names_follow_the_times_of_records_and_are_forgotten_only_when_dead() {
        let named = |tid, name| SideBand::Comm { pid: 1, tid, name, exec: false };
        let child = |tid| Task { pid: 1, ppid: 1, tid, ptid: 1, already_running: false };
        let mut names = Names::default();
        names.note(30, named(1, b"late"));
        names.note(20, SideBand::Fork(child(2)));
        names.note(20, SideBand::Fork(child(3)));
        names.note(10, named(1, b"early"));
        names.note(40, SideBand::Exit(child(2)));
        names.note(40, SideBand::Exit(child(3)));
        names.note(50, SideBand::Fork(child(3)));
        names.settle();
        for (tid, time, name) in
            [(1, 5, ""), (1, 29, "early"), (1, 30, "late"), (2, 45, "early"), (3, 50, "late")]
        {
            assert_eq!(names.at(tid, time), padded(name.as_bytes()), "{tid} at {time}");
        }
        names.forget_old(3 * KEPT_NANOSECONDS);
        assert_eq!(
            [1, 2, 3].map(|tid| names.at(tid, 60)),
            [&b"late"[..], b"", b"late"].map(padded)
        );
        assert_eq!(names.threads[&1].since.len(), 1);
    }
}
