//! Opens events for every thread of a running target, exactly once, while it starts new threads.
//!
//! A new thread inherits the events that its creator has at that moment: all, some or none. The
//! kernel does not say which, and opening them again in one that has them would count it twice.
//! So when threads appear meanwhile, we start over, and put a marker event before and after each
//! thread's own. Markers report context switches, so a new thread's first run shows which it has.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io;
use std::time::Duration;

use anyhow::{Context, Result};
use probeline_host::cpus;
use probeline_host::tasks::Thread;
use probeline_perf_data::attr::{Attr, Flags, SampleType, pmu, software};
use probeline_perf_data::{Origin, Records, kind};
use probeline_sys::perf_event::{ANY_CPU, PerfEvent};
use probeline_sys::ring::Ring;
use rustix::io::Errno;

use super::opening::Descriptors;
use crate::target::RunningTasks;

/// After this many listings that each found more to do, we give up.
const MOST_ROUNDS: usize = 100;
/// How long, in milliseconds, a new thread may take to get a CPU.
const LONGEST_FIRST_WAIT: usize = 1000;
/// The size of a ring for markers. It is within what any user may lock.
const RING_BYTES: usize = 256 << 10;

pub struct OpenedThreads {
    pub descriptors: Descriptors,
    /// Events that only have to stay open, each with its thread. See [`anchor`].
    pub anchors: Vec<(u32, PerfEvent)>,
    /// False if some thread may lack the events.
    pub is_complete: bool,
}

/// `open` opens the events of one thread.
pub fn cover(
    tasks: &RunningTasks,
    mut open: impl FnMut(u32) -> Result<Descriptors>,
) -> Result<OpenedThreads> {
    let (first, mut descriptors, mut anchors) = (tasks.threads(), Descriptors::new(), Vec::new());
    for thread in &first {
        if tasks.inherits() {
            anchors.extend(anchor(thread.tid));
        }
        descriptors.extend(open(thread.tid)?);
    }
    if !tasks.inherits() || list_after_forks(tasks, &first).is_subset(&first) {
        return Ok(OpenedThreads { descriptors, anchors, is_complete: true });
    }
    drop(descriptors);

    let mut markers = Markers::new().context("cannot follow the target's new threads")?;
    let mut opened = BTreeMap::new();
    let mut threads = tasks.threads();
    let mut is_complete = false;
    for _ in 0..MOST_ROUNDS {
        is_complete = true;
        for &thread in &threads {
            if opened.contains_key(&thread.tid) {
                continue;
            }
            match markers.inherited_by(thread) {
                Inherited::All => continue,
                Inherited::Nothing => {
                    anchors.extend(anchor(thread.tid));
                    let before = markers.open(thread.tid, Edge::Before)?;
                    let own = open(thread.tid)?;
                    let after = markers.open(thread.tid, Edge::After)?;
                    opened.insert(thread.tid, (own, [before, after]));
                }
                // Closing an event also takes it from all that have inherited it.
                Inherited::Part { from } => {
                    opened.remove(&from);
                    markers.forget(|tid| tid == from);
                }
                Inherited::Unknown => {
                    opened.clear();
                    markers.forget(|_| true);
                }
            }
            is_complete = false;
        }
        if is_complete {
            break;
        }
        threads = list_after_forks(tasks, &threads);
    }
    let descriptors = opened.into_values().flat_map(|(own, _)| own).collect();
    Ok(OpenedThreads { descriptors, anchors, is_complete })
}

/// An event that is not inherited, which keeps a thread's other events with that thread.
///
/// To save time, the kernel swaps the events of a thread and its child if they have the same ones.
/// A thread that holds its child's copies can then fork while they are being enabled, and pass on
/// the old state for good.
fn anchor(tid: u32) -> Option<(u32, PerfEvent)> {
    let flags = Flags::DISABLED | Flags::EXCLUDE_KERNEL | Flags::EXCLUDE_HV;
    let attr = Attr { flags, ..Attr::new(pmu::SOFTWARE, software::DUMMY) };
    // If this fails, so will the thread's other events, with a better message.
    Some((tid, PerfEvent::open(&attr, Some(tid), ANY_CPU, None).ok()?))
}

/// Lists the threads, with any whose creation was already under way in one of `creators`.
fn list_after_forks(tasks: &RunningTasks, creators: &BTreeSet<Thread>) -> BTreeSet<Thread> {
    if creators.iter().any(|thread| matches!(thread.state(), Some('R' | 'D'))) {
        cpus::wait_for_writers();
    }
    tasks.threads()
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Edge {
    Before,
    After,
}

enum Inherited {
    All,
    Nothing,
    /// It started while the events of the thread `from` were being opened.
    Part {
        from: u32,
    },
    /// Reports were lost, or it has not run.
    Unknown,
}

#[derive(Default)]
struct Markers {
    attr: Attr,
    /// For each CPU, an event of our own and its ring.
    rings: BTreeMap<u32, (PerfEvent, Ring)>,
    /// By its id, the thread that each open marker was opened for.
    owners: HashMap<u64, (u32, Edge)>,
    /// The markers that have reported each thread.
    seen: HashMap<u32, BTreeSet<(u32, Edge)>>,
    has_lost_reports: bool,
}

impl Markers {
    fn new() -> Result<Self> {
        let mut attr = Attr::new(pmu::SOFTWARE, software::DUMMY);
        attr.sample_type = SampleType::TID | SampleType::IDENTIFIER;
        attr.flags = Flags::SAMPLE_ID_ALL | Flags::EXCLUDE_KERNEL | Flags::EXCLUDE_HV;
        let mut rings = BTreeMap::new();
        for cpu in cpus::online()? {
            let owner = PerfEvent::open(&attr, Some(std::process::id()), cpu, None)?;
            let ring = Ring::map(&owner, RING_BYTES / rustix::param::page_size())?;
            rings.insert(cpu, (owner, ring));
        }
        attr.flags |= Flags::INHERIT | Flags::CONTEXT_SWITCH;
        Ok(Self { attr, rings, ..Self::default() })
    }

    fn open(&mut self, tid: u32, edge: Edge) -> Result<Vec<PerfEvent>> {
        let mut markers = Vec::new();
        for (&cpu, (owner, _)) in &self.rings {
            let marker = match PerfEvent::open(&self.attr, Some(tid), cpu, None) {
                Err(error) if Errno::from_io_error(&error) == Some(Errno::SRCH) => break,
                marker => marker.with_context(|| format!("cannot follow thread {tid}"))?,
            };
            marker.share_ring(owner)?;
            self.owners.insert(marker.id()?, (tid, edge));
            markers.push(marker);
        }
        Ok(markers)
    }

    /// Takes note that the markers of these threads have been closed.
    fn forget(&mut self, is_closed: impl Fn(u32) -> bool) {
        self.read_reports();
        self.owners.retain(|_, (tid, _)| !is_closed(*tid));
        self.seen.values_mut().for_each(|markers| markers.retain(|(tid, _)| !is_closed(*tid)));
        self.has_lost_reports &= !self.owners.is_empty();
    }

    fn inherited_by(&mut self, thread: Thread) -> Inherited {
        if self.owners.is_empty() {
            return Inherited::Nothing;
        }
        let has_run = (0..LONGEST_FIRST_WAIT).any(|_| {
            let is_waiting = thread.has_run() == Some(false);
            if is_waiting {
                std::thread::sleep(Duration::from_millis(1));
            }
            !is_waiting
        });
        self.read_reports();
        let seen = self.seen.entry(thread.tid).or_default();
        let unmatched = seen.iter().find(|(owner, _)| !seen.contains(&(*owner, Edge::After)));
        match unmatched {
            Some(&(from, _)) => Inherited::Part { from },
            None if !seen.is_empty() => Inherited::All,
            None if has_run && !self.has_lost_reports => Inherited::Nothing,
            None => Inherited::Unknown,
        }
    }

    fn read_reports(&mut self) {
        for (_, ring) in self.rings.values_mut() {
            let mut bytes = Vec::new();
            let _ = ring.drain(|pieces| {
                bytes = pieces.concat();
                io::Result::Ok(())
            });
            // A ring that is full tells of its loss only later.
            self.has_lost_reports |= bytes.len() + 64 > RING_BYTES;
            for record in Records::new(&bytes).map_while(Result::ok) {
                if record.kind == kind::SWITCH
                    && let Ok(origin) = Origin::from_trailer(record, &self.attr)
                    && let Some(&marker) = self.owners.get(&origin.id)
                {
                    self.seen.entry(origin.tid as u32).or_default().insert(marker);
                }
            }
        }
    }
}
