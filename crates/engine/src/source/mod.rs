//! The seam between a run and the kernel.

mod event_index;
mod filter_outcome;
mod reassembly;
mod recent;

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use probeline_ctypes::payload::SavedMap;
use probeline_perf_data::attachment::{Gap, ProgramSummary};
use probeline_sys::bpf::Program;

pub use self::event_index::EventIndex;
pub use self::filter_outcome::FilterOutcome;
pub use self::reassembly::Reassembler;
pub use self::recent::OverwriteBuffer;
use crate::event::{EventId, Evlist, PerEvent, RingKind, Role};

/// Rings wake us as they fill. This bounds how long a sparse record waits to be read.
pub const LONGEST_WAIT: Duration = Duration::from_millis(400);

/// Where a run's records come from: the kernel, or a simulation of it.
pub trait Source {
    /// The events, with the attrs that they were opened with.
    fn evlist(&self) -> &Evlist;

    /// The ids that an event's records have.
    fn ids(&self, event: EventId) -> Vec<u64>;

    /// How large the rings are.
    fn ring_sizes(&self) -> RingSizes;

    /// The time by which the run's schedule goes.
    fn now(&self) -> Instant;

    /// Starts or stops events. An object's programs go together with any of its events.
    fn set_enabled(&mut self, enabled: bool, scope: &Scope) -> io::Result<()>;

    /// Waits until no program that was running when it was stopped can send any more.
    fn wait_for_programs(&self);

    /// Sleeps until there may be something to do, or for `limit`. Returns whether each of `others` is ready.
    fn wait(&mut self, others: &[BorrowedFd], limit: Option<Duration>) -> io::Result<Vec<bool>>;

    /// False once no task has the events any more.
    fn has_tasks(&self) -> bool;

    /// Opens the events on the CPUs that have come online since the last call.
    fn follow_cpus(&mut self);

    /// Gives `write` the records that wait in the rings of one kind. False if there are none.
    fn drain(
        &mut self,
        kind: RingKind,
        write: impl FnMut(&[u8]) -> io::Result<()>,
    ) -> io::Result<bool>;

    /// Gives `write` the samples of triggers. False unless one of them pulls the trigger.
    fn drain_triggers(&mut self, write: impl FnMut(&[u8]) -> io::Result<()>) -> io::Result<bool>;

    /// Whether what has been drained leaves open what has become of a process.
    fn needs_another_round(&self) -> bool;

    /// What has been kept of the overwritten events since the last snapshot.
    fn snapshot(&mut self) -> io::Result<Snapshot>;

    /// Runs a program before each sample of a clock or a counter that has whole stacks, unless a
    /// filter drops the sample. Returns the events that cannot have it.
    fn run_on_samples(&mut self, program: &Program) -> io::Result<Vec<EventId>>;

    /// Records that give the types of the events' payloads.
    fn describe_payloads(&self) -> Result<Vec<u8>>;

    /// Describes the code and the tasks that are already there.
    fn synthesize(&mut self) -> io::Result<Synthesized>;

    /// What has become of each event's samples since the start.
    fn counts(&self) -> Result<PerEvent<EventCounts>>;

    /// The events that have missed an unknown number of samples since the last call, and why.
    fn take_gaps(&mut self) -> Vec<(EventId, Gap)>;

    /// What each filter has done since the start.
    fn filter_outcomes(&self) -> Result<Vec<FilterOutcome>>;

    /// What each BPF object has done since the start.
    fn object_reports(&self) -> Vec<ObjectReport>;

    /// The present contents of the maps that are to be saved.
    fn saved_maps(&self) -> Vec<Result<SavedMap>>;
}

pub struct RingSizes {
    /// The pages in a ring for samples.
    pub pages: usize,
    /// The bytes that all rings together can hold.
    pub total_bytes: u64,
}

/// What is started or stopped.
pub struct Scope {
    pub events: BTreeSet<EventId>,
    /// Whether that includes the programs that have none of those events.
    pub has_all_programs: bool,
}

/// What the overwritten rings held.
#[derive(Default)]
pub struct Snapshot {
    pub records: Vec<u8>,
    /// Whether any ring has overwritten a record since the last one.
    pub has_gap: bool,
    /// What the program `leaks` has found.
    pub live_sites: Vec<LiveSite>,
}

/// A place in a process that has live allocations.
#[derive(Default)]
pub struct LiveSite {
    pub event: EventId,
    /// The number that is the payload of its samples.
    pub id: u64,
    pub bytes: u64,
    pub allocations: u64,
    /// The thread, time and return address of its first allocation, or zeros.
    pub pid_tgid: u64,
    pub time: u64,
    pub caller: u64,
}

/// Records for the code and the tasks that were there before the run began.
pub struct Synthesized {
    pub records: Vec<u8>,
    /// Makes such records anew, on any thread.
    pub again: Arc<dyn Fn() -> Vec<u8> + Send + Sync>,
}

/// What has become of one event's samples, but for those that were delivered.
#[derive(Clone, Copy, Default)]
pub struct EventCounts {
    /// How many there were, if something other than the rings has counted them.
    pub produced: Option<u64>,
    /// The samples that found their ring full or paused.
    pub lost_in_rings: u64,
    /// The samples that a program could not send.
    pub unsent: u64,
    /// The payloads that were too long for a sample.
    pub oversized: u64,
    /// The samples that a filter dropped.
    pub filtered: u64,
    /// Whether the event is pinned, and the kernel has stopped it for want of a counter.
    pub is_evicted: bool,
}

impl EventCounts {
    pub fn lost(self) -> u64 {
        self.lost_in_rings + self.unsent + self.oversized
    }
}

/// What one BPF object has done.
pub struct ObjectReport {
    pub programs: Vec<ProgramSummary>,
    /// How many of the calls that it timed did not return, and why.
    pub unfinished_calls: Option<String>,
    /// What it made that was not recorded, and the term that would record it.
    pub unrecorded: Option<String>,
    /// Why it lost samples, other than to full rings.
    pub failures: Vec<String>,
}

/// A warning for each kind of gap, given each event that has it.
pub fn gap_warnings(evlist: &Evlist, gaps: impl Iterator<Item = (EventId, Gap)>) -> Vec<String> {
    let mut by_gap = BTreeMap::<_, BTreeSet<_>>::new();
    for (event, gap) in gaps.filter(|&(event, _)| evlist.events[event].role == Role::Requested) {
        by_gap.entry(gap).or_default().insert(event);
    }
    let warning = |(gap, events): (Gap, BTreeSet<EventId>)| {
        let first = &evlist.events[*events.first()?].name;
        let others = match events.len() - 1 {
            0 => String::new(),
            1 => " and one other event".into(),
            count => format!(" and {count} other events"),
        };
        if gap == Gap::Uncounted {
            return Some(format!(
                "an unknown number of samples of {first}{others} may have met a full or paused ring, \
                 since this kernel lacks PERF_FORMAT_LOST"
            ));
        }
        Some(format!(
            "an unknown number of hits of {first}{others} were missed {}",
            gap.circumstance()?
        ))
    };
    by_gap.into_iter().filter_map(warning).collect()
}
