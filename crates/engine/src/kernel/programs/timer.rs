//! Reports the waits and calls that have not ended, which no program is run for.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use anyhow::Result;
use probeline_bpf::builtins::{EVENTS_MAP, Timing};
use probeline_ctypes::payload::Value;
use probeline_host::clocks::event_time;
use probeline_host::cpus;
use probeline_host::diagnostics::warn;
use probeline_sys::bpf::{IteratorLink, Program};
use probeline_sys::clock;

use super::RunningObject;
use super::calls::{self, Cause, OpenCall};
use super::gate::Gate;
use super::locks;
use super::maps::Maps;
use super::threads::{self, Request, ThreadSnapshot};
use crate::event::EventId;
use crate::plan::programs::TimerPlan;
use crate::target::Target;

/// After its threshold, a call gets this long to return, so that the trigger's file has all of it.
const GRACE: Duration = Duration::from_millis(100);

/// A wait or a call, by the kernel's id for its thread and the time when it began.
type Open = (u32, u64);

pub struct Timer {
    timing: Timing,
    /// It requires the kernel's own BTF.
    iterator: Option<IteratorLink>,
    /// The shortest time that is recorded, in nanoseconds, if the program makes samples.
    threshold: Option<u64>,
    /// What has pulled a trigger and is still open.
    overdue: HashSet<Open>,
    pub samples_made: u64,
}

/// A wait or a call that is to have a sample.
pub struct Unfinished {
    pub snapshot: ThreadSnapshot,
    pub payload: Vec<u8>,
    /// When it began.
    since: u64,
}

/// A timer, with the rest of its object.
struct Inspection<'a> {
    timer: &'a Timer,
    maps: &'a Maps,
    gate: &'a Gate,
    target: &'a Target,
}

impl Timer {
    pub fn new(plan: &TimerPlan, iterator: Option<&Program>, maps: &Maps) -> Result<Self> {
        if iterator.is_none() {
            warn(
                "this kernel has no BTF of its own, so waits and calls that are under way when the \
                 recording starts or stops are not recorded",
            );
        }
        Ok(Self {
            timing: plan.timing,
            iterator: iterator.map(Program::attach_iterator).transpose()?,
            threshold: plan
                .threshold
                .as_ref()
                .and_then(|(map, offset)| maps.number(map, 0, *offset)),
            overdue: HashSet::new(),
            samples_made: 0,
        })
    }
}

impl RunningObject {
    /// The event that gets the samples of what it times.
    pub fn timed_event(&self) -> Option<EventId> {
        self.timer.as_ref().and(self.maps.plan.own_event())
    }

    /// Starts or stops its programs. Stopping ends what they are timing, and gives that.
    pub fn set_running(&mut self, running: bool, target: &Target) -> Result<Vec<Unfinished>> {
        if running && !self.gate.is_open() {
            self.forget_allocations()?;
        }
        let Self { timer, maps, gate, .. } = self;
        let Some(timer) = timer.as_mut().filter(|_| gate.is_open() != running) else {
            gate.set_open(running);
            return Ok(Vec::new());
        };
        let inspection = Inspection { timer, maps, gate, target };
        if running {
            gate.set_open(true);
            return inspection.begin().map(|()| Vec::new());
        }
        let ended = inspection.end();
        timer.overdue.clear();
        let ended = ended?;
        timer.samples_made += ended.len() as u64;
        Ok(ended)
    }

    /// Whether it is timing the waits of threads now.
    pub fn is_timing_waits(&self) -> bool {
        self.gate.is_open() && self.timer.as_ref().is_some_and(|it| it.timing != Timing::Calls)
    }

    /// The waits that have passed their threshold and go on.
    pub fn open_waits(&mut self, target: &Target) -> Result<Vec<Unfinished>> {
        let Self { timer, maps, gate, .. } = self;
        let Some(timer) = timer.as_mut().filter(|_| gate.is_open()) else { return Ok(Vec::new()) };
        let inspection = Inspection { timer, maps, gate, target };
        let found = inspection.visit(Request::Sample, ids(&inspection.list(Request::ListAll)?))?;
        let open = Vec::from_iter(found.into_iter().filter_map(|it| inspection.of_wait(it)));
        timer.samples_made += open.len() as u64;
        Ok(open)
    }

    /// What has passed its threshold since the last call, and has not ended.
    pub fn overdue(&mut self, target: &Target) -> Result<Vec<Unfinished>> {
        let Self { timer, maps, gate, .. } = self;
        let Some(timer) = timer.as_mut().filter(|_| gate.is_open()) else { return Ok(Vec::new()) };
        let patience = timer.threshold.unwrap_or(0).saturating_add(GRACE.as_nanos() as u64);
        let latest = event_time(clock::MONOTONIC)?.saturating_sub(patience);
        let (open, new) = Inspection { timer, maps, gate, target }.overdue(latest)?;
        timer.overdue.retain(|known| open.contains(known));
        timer.overdue.extend(new.iter().map(|it| (it.snapshot.thread.kernel_tid(), it.since)));
        timer.samples_made += new.len() as u64;
        Ok(new)
    }

    /// Whether the last search found something overdue in the thread with this id of the kernel's.
    pub fn has_overdue(&self, kernel_tid: u32) -> bool {
        self.timer.iter().flat_map(|timer| &timer.overdue).any(|&(tid, _)| tid == kernel_tid)
    }

    /// The time that one of its samples reports, in nanoseconds.
    pub fn duration_in(&self, raw: &[u8]) -> Option<u64> {
        let payload = self.maps.plan.payloads.get(EVENTS_MAP)?;
        let (variant, bytes) = payload.identify(raw)?;
        let of = &payload.variants()[variant].of;
        let field = of.place("latency_ns").or_else(|_| of.place("off_cpu_ns")).ok()?;
        match field.read(bytes)? {
            Value::Unsigned(duration) => Some(duration),
            _ => None,
        }
    }

    /// How many of the calls that it timed did not return, and why, if any did not.
    pub fn unfinished_calls(&self) -> Option<String> {
        self.timer.as_ref().and_then(|_| calls::describe_unfinished(&self.maps))
    }
}

impl Inspection<'_> {
    fn visit(&self, request: Request, chosen: Vec<u32>) -> Result<Vec<ThreadSnapshot>> {
        let is_for_chosen = matches!(request, Request::Sample | Request::End | Request::Begin);
        match &self.timer.iterator {
            Some(iterator) if !(is_for_chosen && chosen.is_empty()) => {
                threads::visit(iterator, self.maps, request, chosen)
            }
            _ => Ok(Vec::new()),
        }
    }

    /// The threads that a listing has and that are in the target.
    fn list(&self, request: Request) -> Result<Vec<ThreadSnapshot>> {
        let (mut listed, is_member) = (self.visit(request, Vec::new())?, self.gate.members());
        listed.retain(|it| is_member(it.thread.kernel_tid(), it.thread.tid));
        Ok(listed)
    }

    fn is_on_recorded_cpu(&self, snapshot: &ThreadSnapshot) -> bool {
        self.target.has_cpu(snapshot.thread.cpu)
    }

    /// Nothing shows whether a thread is in a function, so only waits can be taken up.
    fn begin(&self) -> Result<()> {
        if self.timer.timing != Timing::Calls {
            self.visit(Request::Begin, ids(&self.list(Request::ListAll)?))?;
        }
        Ok(())
    }

    /// The programs run until the open ones are taken from them, so each is reported by one of us.
    fn end(&self) -> Result<Vec<Unfinished>> {
        let close = || {
            self.gate.set_open(false);
            cpus::wait_for_writers(); // Some programs may be past their gates.
        };
        if self.timer.iterator.is_none() {
            close();
            // After a pause, an old start could be paired with another call's end.
            for map in ["waits", calls::STARTS].iter().filter_map(|it| self.maps.named(it).ok()) {
                map.clear()?;
            }
            return Ok(Vec::new());
        }
        if self.timer.timing != Timing::Calls {
            let ended = self.list(Request::ListAll).and_then(|mut listed| {
                listed.retain(|it| self.is_on_recorded_cpu(it));
                self.visit(Request::End, ids(&listed))
            });
            close();
            self.visit(Request::Forget, Vec::new())?;
            return Ok(ended?.into_iter().filter_map(|it| self.of_wait(it)).collect());
        }

        let claimed = self.claim_calls();
        close();
        // These began while the others were being claimed.
        calls::list(self.maps)?.iter().try_for_each(|call| call.claim(self.maps).map(drop))?;
        let (now, mut ended) = (event_time(clock::MONOTONIC)?, Vec::new());
        for (call, snapshot) in claimed? {
            let time = now.saturating_sub(call.start.time);
            match snapshot {
                None => calls::count(self.maps, Cause::Left, None)?,
                Some(snapshot) if self.is_on_recorded_cpu(&snapshot) => {
                    calls::count(self.maps, Cause::StillRunning, Some(time))?;
                    let is_slow = self.timer.threshold.is_some_and(|least| time >= least);
                    if is_slow {
                        ended.push(self.of_call(&call, snapshot, now));
                    }
                }
                Some(_) => {}
            }
        }
        Ok(ended)
    }

    fn claim_calls(&self) -> Result<Vec<(OpenCall, Option<ThreadSnapshot>)>> {
        let mut claimed = Vec::new();
        for (call, snapshot) in self.find_threads(calls::list(self.maps)?)? {
            if call.claim(self.maps)? {
                claimed.push((call, snapshot));
            }
        }
        Ok(claimed)
    }

    /// Each call with its thread, unless that has left the call.
    fn find_threads(
        &self,
        mut calls: Vec<OpenCall>,
    ) -> Result<Vec<(OpenCall, Option<ThreadSnapshot>)>> {
        if calls.is_empty() {
            return Ok(Vec::new());
        }
        let snapshots =
            self.visit(Request::Sample, calls.iter().map(OpenCall::kernel_tid).collect())?;
        let by_id: HashMap<_, _> =
            snapshots.iter().map(|it| (it.thread.kernel_tid(), it)).collect();
        // No program sees the return of a thread that has left the cgroup, and it must not be named.
        let is_member = self.gate.members();
        calls.retain(|call| {
            by_id
                .get(&call.kernel_tid())
                .is_none_or(|it| is_member(call.kernel_tid(), it.thread.tid))
        });
        let find = |call: OpenCall| {
            let snapshot = by_id.get(&call.kernel_tid()).filter(|it| call.is_on_stack(it));
            let snapshot = snapshot.map(|&it| call.locate(it.clone()));
            (call, snapshot)
        };
        Ok(calls.into_iter().map(find).collect())
    }

    /// Returns all that is open and began before `latest`, and the part that was not reported before.
    fn overdue(&self, latest: u64) -> Result<(HashSet<Open>, Vec<Unfinished>)> {
        let is_news = |id: &Open| !self.timer.overdue.contains(id);
        let (open, mut new): (HashSet<_>, Vec<_>) = match self.timer.timing {
            Timing::Waits | Timing::Sleeps => {
                let id = |it: &ThreadSnapshot| (it.thread.kernel_tid(), it.thread.since);
                let listed = self.list(Request::ListOverdue)?;
                let open: HashSet<_> =
                    listed.iter().map(id).filter(|(_, since)| *since <= latest).collect();
                let chosen = open.iter().filter(|id| is_news(id)).map(|(tid, _)| *tid);
                let snapshots = self.visit(Request::Sample, chosen.collect())?.into_iter();
                let new = snapshots
                    .filter(|it| open.contains(&id(it)))
                    .filter_map(|it| self.of_wait(it))
                    .collect();
                (open, new)
            }
            Timing::Calls => {
                let id = |call: &OpenCall| (call.kernel_tid(), call.start.time);
                let mut calls = calls::list(self.maps)?;
                calls.retain(|call| call.start.time <= latest);
                let open = calls.iter().map(id).collect();
                calls.retain(|call| is_news(&id(call)));
                let (found, now) = (self.find_threads(calls)?, event_time(clock::MONOTONIC)?);
                let new =
                    found.into_iter().filter_map(|(call, it)| Some(self.of_call(&call, it?, now)));
                (open, new.collect())
            }
        };
        new.retain(|it| self.is_on_recorded_cpu(&it.snapshot));
        Ok((open, new))
    }

    fn of_wait(&self, snapshot: ThreadSnapshot) -> Option<Unfinished> {
        let (mut payload, since) = (snapshot.thread.payload().to_vec(), snapshot.thread.since);
        if self.timer.timing == Timing::Sleeps {
            locks::name_holder(&mut payload, &snapshot);
        }
        (!payload.is_empty()).then_some(Unfinished { snapshot, payload, since })
    }

    fn of_call(&self, call: &OpenCall, snapshot: ThreadSnapshot, now: u64) -> Unfinished {
        let since = call.start.time;
        Unfinished { snapshot, payload: call.payload(now.saturating_sub(since), self.maps), since }
    }
}

fn ids(snapshots: &[ThreadSnapshot]) -> Vec<u32> {
    snapshots.iter().map(|it| it.thread.kernel_tid()).collect()
}
