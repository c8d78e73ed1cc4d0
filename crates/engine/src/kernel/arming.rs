//! Arms user probes in the target's processes, and in no others.
//!
//! The kernel puts a probe's breakpoint into each process that has one of its events, and children
//! inherit those. But to save time it also swaps the events of related tasks, so that one's exit
//! can disarm another. Linux 6.12 can be kept from that. Before it, each process gets events that
//! are not inherited, as soon as we hear of it, and those end the swapping.

use std::collections::{BTreeSet, HashMap, HashSet};

use anyhow::{Context, Result};
use probeline_host::tasks;
use probeline_host::tasks::Thread;
use probeline_perf_data::attr::{Attr, Flags, SampleType, pmu};
use probeline_sys::perf_event::{ANY_CPU, PerfEvent};
use rustix::io::Errno;

use super::task_watch::{Change, ChangeKind};
use crate::target::MOST_PASSES;

#[derive(Default)]
pub struct UprobeArming {
    /// The ids of the probes' events.
    ids: Vec<u64>,
    inherit: bool,
    can_prevent_swaps: bool,
    /// Each armed thread, with its events.
    events: Vec<(u32, Vec<PerfEvent>)>,
    /// For each process, the one thread that has events which are not inherited, and those events.
    pins: HashMap<u32, (u32, Vec<PerfEvent>)>,
    swaps: SwapTracker,
}

impl UprobeArming {
    pub fn new(ids: Vec<u64>, inherit: bool, can_prevent_swaps: bool) -> Self {
        Self { ids, inherit, can_prevent_swaps, ..Self::default() }
    }

    fn needs_pins(&self) -> bool {
        self.inherit && !self.ids.is_empty() && !self.can_prevent_swaps
    }

    /// Arms the threads that `list` gives, until it gives no new ones.
    pub fn add(&mut self, list: impl Fn() -> BTreeSet<Thread>) -> Result<()> {
        let mut armed = BTreeSet::new();
        for _ in 0..if self.ids.is_empty() { 0 } else { MOST_PASSES } {
            let new: Vec<_> = list().difference(&armed).copied().collect();
            for &thread in &new {
                if self.needs_pins() && !self.pins.contains_key(&thread.pid) {
                    self.pin(thread.pid)?;
                }
                self.events.push((thread.tid, self.open(thread.tid, self.inherit)?));
                self.swaps.settled.insert(thread.tid);
            }
            if new.is_empty() || !self.inherit {
                break;
            }
            armed.extend(new);
        }
        Ok(())
    }

    /// Closes the events of these threads, which have exited with all that inherited from them.
    pub fn forget(&mut self, exited: &BTreeSet<u32>) {
        self.events.retain(|(tid, _)| !exited.contains(tid));
    }

    /// Acts on a round of the target's changes. False if some process may have been disarmed meanwhile.
    pub fn follow(&mut self, changes: &[Change]) -> bool {
        if !self.needs_pins() {
            return true;
        }
        let mut is_whole = self.swaps.read(changes);
        let mut unpinned = self.swaps.newborn.clone();
        for &Change { pid, tid, .. } in changes.iter().filter(|it| it.kind == ChangeKind::Exit) {
            // Its other threads may go on.
            if self.pins.get(&pid).is_some_and(|(pinned, _)| *pinned == tid) {
                self.pins.remove(&pid);
                unpinned.push(pid);
            }
        }
        for pid in unpinned {
            is_whole &= self.pin(pid).is_ok();
        }
        is_whole
    }

    /// Whether the next round should come at once, to show what happened before the last pins.
    pub fn needs_another_round(&self) -> bool {
        !self.swaps.newborn.is_empty()
    }

    fn pin(&mut self, pid: u32) -> Result<()> {
        let others = std::iter::once_with(|| tasks::threads(pid)).flatten().map(|it| it.tid);
        for tid in [pid].into_iter().chain(others) {
            let events = self.open(tid, false)?;
            if !events.is_empty() {
                self.pins.insert(pid, (tid, events));
                break;
            }
        }
        Ok(())
    }

    /// There are none if the thread has exited.
    fn open(&self, tid: u32, inherit: bool) -> Result<Vec<PerfEvent>> {
        let mut attr = Attr { flags: Flags::DISABLED, ..Attr::new(pmu::TRACEPOINT, 0) };
        attr.flags.set(Flags::INHERIT, inherit);
        if inherit && self.can_prevent_swaps {
            // Such samples have each thread's own count, so the events must stay with their threads.
            attr.sample_type = SampleType::READ | SampleType::TID;
        }
        let open = |&config| PerfEvent::open(&Attr { config, ..attr }, Some(tid), ANY_CPU, None);
        match self.ids.iter().map(open).collect() {
            Err(error) if Errno::from_io_error(&error) == Some(Errno::SRCH) => Ok(Vec::new()),
            opened => opened.with_context(|| format!("cannot arm the user probes in thread {tid}")),
        }
    }
}

/// Which tasks may have swapped their events, among those that had no pin at the time.
#[derive(Default)]
struct SwapTracker {
    /// The threads whose children cannot swap with them.
    settled: HashSet<u32>,
    /// The processes that were born in the last round, and that are pinned at its end.
    newborn: Vec<u32>,
    /// The processes that were born in the last round or in this one.
    unpinned: HashSet<u32>,
    /// For each task that can swap, the ancestor whose relatives it can swap with.
    families: HashMap<u32, u32>,
}

impl SwapTracker {
    /// False if a task has exited while a relative of it may have had no pin.
    fn read(&mut self, changes: &[Change]) -> bool {
        let (mut is_whole, earlier) = (true, std::mem::take(&mut self.newborn));
        for &Change { pid, tid, kind, .. } in changes {
            match kind {
                ChangeKind::Fork { parent_tid, .. } => {
                    if pid == tid {
                        self.unpinned.insert(pid);
                        self.newborn.push(pid);
                    }
                    if !self.settled.contains(&parent_tid) {
                        let family = *self.families.entry(parent_tid).or_insert(parent_tid);
                        self.families.insert(tid, family);
                    }
                }
                ChangeKind::Exit => {
                    self.settled.remove(&tid);
                    self.unpinned.remove(&tid);
                    let family = self.families.remove(&tid);
                    let is_relative =
                        |pid| family.is_some() && self.families.get(pid) == family.as_ref();
                    is_whole &= !self.unpinned.iter().any(is_relative);
                }
                ChangeKind::Exec | ChangeKind::Mapping => {}
            }
        }
        self.newborn.retain(|pid| self.unpinned.contains(pid));
        self.settled.extend(earlier.into_iter().filter(|pid| self.unpinned.remove(pid)));
        is_whole
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fork(parent: u32, pid: u32) -> Change {
        let kind = ChangeKind::Fork { parent_pid: parent, parent_tid: parent };
        Change { time: 0, pid, tid: pid, kind }
    }

    fn exit(pid: u32) -> Change {
        Change { time: 0, pid, tid: pid, kind: ChangeKind::Exit }
    }

    fn is_whole(rounds: &[&[Change]]) -> bool {
        let mut swaps = SwapTracker { settled: [1].into(), ..SwapTracker::default() };
        rounds.iter().all(|round| swaps.read(round))
    }

    #[test]
    fn only_an_exit_beside_an_unpinned_relative_is_a_gap() {
        assert!(is_whole(&[&[fork(1, 2), fork(1, 3), exit(2), exit(3)]]));
        assert!(!is_whole(&[&[fork(1, 2), fork(2, 3), exit(3)]]));
        // The round after a pin can still hold what happened before it.
        assert!(!is_whole(&[&[fork(1, 2), fork(2, 3)], &[exit(3)]]));
        assert!(is_whole(&[&[fork(1, 2), fork(2, 3)], &[], &[exit(3)]]));
        assert!(is_whole(&[&[fork(1, 2)], &[], &[fork(2, 3), fork(2, 4), exit(3)]]));
    }
}
