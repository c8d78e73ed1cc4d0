//! Says why calls were slow.
//!
//! A [`FactReader`] reads a recording's samples, and a [`Replay`] makes the [`Schedule`] of them. For
//! each call, that gives a [`Story`] of its thread, which leads to the stories of its wakers.

mod awaited;
mod facts;
mod replay;
mod schedule;
mod story;
#[cfg(test)]
mod tests;

use std::cmp::Reverse;

use probeline_perf_data::attachment::CallKind;
use probeline_perf_data::kind::misc;
use rayon::prelude::*;

pub use self::awaited::Awaited;
pub use self::facts::{Fact, FactReader};
pub use self::replay::Replay;
use self::schedule::State;
pub use self::schedule::{Schedule, Thread};
use self::story::Teller;
pub use self::story::{Activity, Rival, Story, Wait, Waker, WakingThread};
use crate::calls::{Call, CallStack};

/// With fewer calls of one kind than this, none is typical.
const LEAST_FOR_TYPICAL: usize = 10;
/// A call is slow if it takes this many times as long as the median.
const SLOW_FACTOR: u64 = 4;
/// The two samples of a call that was found hanging, and later returned, agree on its start this well.
const SAME_START_NS: u64 = 10_000_000;

/// A call, and why it took as long as it did.
pub struct Explained {
    /// The call.
    pub call: Call,
    /// `None` if its thread did other tasks meanwhile, so that the thread's story is not the call's.
    pub story: Option<Story>,
    /// The threads that hold each other's locks, if it waits for one of them. Each waits for the
    /// next, and the last for the first.
    pub deadlock: Vec<(Thread, Option<CallStack>)>,
}

/// All calls of a recording, each list with its slowest first. Waits that may be idle come last, and
/// so do calls whose time a flight recorder has overwritten.
pub struct Explanation {
    /// The calls that need an explanation.
    pub slow: Vec<Explained>,
    /// The others, which are there to compare with.
    pub typical: Vec<Explained>,
}

impl Explanation {
    /// A call is slow if it takes `least_ns`. Without that, each is, unless all of its kind were
    /// recorded and some stand out.
    pub fn new(mut calls: Vec<Call>, schedule: &Schedule, least_ns: Option<u64>) -> Self {
        calls.sort_by_key(|it| (it.event, it.tid, it.start));
        calls.dedup_by(|later, earlier| {
            let is_same = (later.event, later.tid) == (earlier.event, earlier.tid)
                && later.is_unfinished != earlier.is_unfinished
                && later.start < earlier.end.min(earlier.start.saturating_add(SAME_START_NS))
                && (later.end > earlier.end) == earlier.is_unfinished;
            if is_same && earlier.is_unfinished {
                std::mem::swap(later, earlier);
            }
            is_same
        });
        calls.sort_by(|a, b| {
            (a.event, &a.name, a.duration()).cmp(&(b.event, &b.name, b.duration()))
        });
        let kinds = calls.chunk_by(|a, b| (a.event, &a.name) == (b.event, &b.name));
        let thresholds = kinds.flat_map(|kind| {
            let usual = kind[kind.len() / 2].duration().saturating_mul(SLOW_FACTOR);
            let has_typical = !kind[0].has_threshold
                && kind.len() >= LEAST_FOR_TYPICAL
                && kind[kind.len() - 1].duration() >= usual;
            std::iter::repeat_n(least_ns.unwrap_or(if has_typical { usual } else { 0 }), kind.len())
        });
        let thresholds = Vec::from_iter(thresholds);
        let explained = calls
            .into_par_iter()
            .zip(thresholds)
            .map(|(call, least)| (call.duration() >= least, explain(call, schedule)));
        let mut explained: Vec<_> = explained.collect();
        let is_overwritten = |it: &Explained| {
            let unrecorded_ns = it.story.as_ref().map_or(0, |story| story.unrecorded_ns);
            schedule.is_overwritten && unrecorded_ns > it.call.duration() / 10 * 9
        };
        explained.sort_by_key(|(_, it)| {
            (it.call.may_be_idle || is_overwritten(it), Reverse(it.call.duration()))
        });
        let slow = explained.extract_if(.., |(is_slow, _)| *is_slow).map(|(_, it)| it).collect();
        Self { slow, typical: explained.into_iter().map(|(_, it)| it).collect() }
    }
}

fn explain(call: Call, schedule: &Schedule) -> Explained {
    let story = (call.kind != CallKind::Goroutine)
        .then(|| Teller::new(schedule).tell(call.tid, &[[call.start, call.end]]));
    let story = story.filter(|story| !is_of_other_tasks(story, &call));
    let deadlock = if call.is_unfinished && story.is_some() {
        deadlock(schedule, call.tid, call.end)
    } else {
        Vec::new()
    };
    Explained { call, story, deadlock }
}

/// A coroutine can leave its thread in the middle of a call. The thread's stacks then lack the caller.
fn is_of_other_tasks(story: &Story, call: &Call) -> bool {
    let caller =
        call.stack.frames().next().filter(|it| it.cpumode == misc::USER && it.symbol.is_some());
    let Some(caller) = caller.filter(|_| call.kind == CallKind::Function && !call.is_unfinished)
    else {
        return false;
    };
    let is_foreign =
        |stack: &CallStack| stack.is_whole() && stack.frames().all(|it| it.symbol != caller.symbol);
    let samples = |only_foreign: bool| -> u64 {
        story
            .hot_stacks
            .iter()
            .filter(|(stack, _)| !only_foreign || is_foreign(stack))
            .map(|it| it.1)
            .sum()
    };
    let waits = story.waits.iter().filter(|wait| wait.stack.as_ref().is_some_and(is_foreign));
    let running_ns = story.running_ns / samples(false).max(1) * samples(true);
    waits.map(|wait| wait.ns).sum::<u64>() + running_ns > call.duration() / 2
}

/// The cycle that the holders of locks lead into, from a thread that was stuck at this time.
fn deadlock(schedule: &Schedule, mut tid: i32, time: u64) -> Vec<(Thread, Option<CallStack>)> {
    let mut chain = Vec::<(Thread, _)>::new();
    loop {
        if let Some(first) = chain.iter().position(|(thread, _)| thread.tid == tid) {
            return chain.split_off(first);
        }
        match schedule.states(tid, [time.saturating_sub(1), u64::MAX]).last() {
            Some((_, State::Blocked(block))) if block.is_unfinished && block.other_tid > 0 => {
                chain.push((schedule.thread(tid, time), block.stack.clone()));
                tid = block.other_tid;
            }
            _ => return Vec::new(),
        }
    }
}
