//! Builds the [`Schedule`] from facts. A fact that is missing leaves a hole, and is never guessed.

use probeline_perf_data::Origin;
use rustc_hash::FxHashMap;

use super::facts::{Fact, SampledWait, Switch, What};
use super::schedule::{Schedule, State, Thread, ThreadHistory, Window, WokenBy};
use crate::calls::CallStack;

/// A program reads the clock a moment before the kernel does for its sample. Times that are this
/// close are one.
const SKEW_NS: u64 = 200_000;

/// Takes in facts in order of time.
#[derive(Default)]
pub struct Replay {
    schedule: Schedule,
    cpus: FxHashMap<i32, CpuState>,
    /// By waiter, the time and the stack of its latest waker.
    wakeups: FxHashMap<i32, (u64, CallStack)>,
    has_switches: bool,
}

/// What is known of a CPU since its last switch.
#[derive(Default)]
struct CpuState {
    /// The time of that switch, and the thread that it was to.
    switch: Option<(u64, i32)>,
    /// The thread that has been sampled there since, and the first and last time of that.
    seen: Option<(Window, i32)>,
    has_loss: bool,
}

impl ThreadHistory {
    /// Adds a state, and cuts off what is already known of its time.
    fn add(&mut self, [start, end]: Window, state: State) {
        // A wait that was found under way is replaced when it ends.
        self.states.pop_if(|([own_start, own_end], own)| {
            matches!(own, State::Blocked(it) if it.is_unfinished)
                && !matches!(state, State::Running)
                && start < own_start.midpoint(*own_end)
        });
        let known = self.states.last().map(|([_, end], _)| *end);
        let start = known.filter(|known| start <= known.saturating_add(SKEW_NS)).unwrap_or(start);
        if start < end {
            self.states.push(([start, end], state));
        }
    }
}

impl Replay {
    /// Applies the next fact.
    pub fn add(&mut self, Fact { origin, name, what }: Fact) {
        let Origin { pid, tid, cpu, time, .. } = origin;
        if let Some(name) = name.filter(|_| tid > 0) {
            let (names, thread) = (&mut self.thread(tid).names, Thread { pid, tid, name });
            if names.last().is_none_or(|(_, known)| *known != thread) {
                names.push((time, thread));
            }
        }
        match what {
            What::Switch(switch) => return self.switch(origin, switch),
            What::Loss => return self.cpus.entry(cpu).or_default().has_loss = true,
            What::Wait(wait) => return self.wait(origin, wait),
            What::Wakeup { waiter, stack } => drop(self.wakeups.insert(waiter, (time, stack))),
            What::Sample(event, stack) => self.thread(tid).samples.push((time, event, stack)),
            What::Presence => {}
        }
        match &mut self.cpus.entry(cpu).or_default().seen {
            Some(([_, last], known)) if *known == tid => *last = time,
            seen => *seen = Some(([time, time], tid)),
        }
    }

    fn thread(&mut self, tid: i32) -> &mut ThreadHistory {
        self.schedule.threads.entry(tid).or_default()
    }

    fn run(&mut self, cpu: i32, [start, end]: Window, tid: i32) {
        if tid > 0 {
            self.thread(tid).add([start, end], State::Running);
        }
        let holders = self.schedule.cpus.entry(cpu).or_default();
        let start = holders.last().map_or(start, |([_, known], _)| start.max(*known));
        holders.extend((start < end).then_some(([start, end], tid)));
    }

    fn switch(&mut self, Origin { tid, cpu, time, .. }: Origin, switch: Switch) {
        let Switch { ran, waited, runnable, queued, next, first_cpu, is_throttled, block } = switch;
        let state = CpuState { switch: Some((time, next)), ..CpuState::default() };
        let last = self.cpus.insert(cpu, state).and_then(|it| it.switch);
        self.has_switches = true;
        // Without a length, the thread has run since before the recording, or since before a pause.
        let start =
            if ran == 0 { last.map_or(0, |(time, _)| time) } else { time.saturating_sub(ran) };
        // A thread that exits has no id by now, and nor has one outside the pid namespace.
        let arrived = last
            .filter(|&(since, own)| since.abs_diff(start) < SKEW_NS && (tid <= 0 || tid == own));
        let (start, tid) = arrived.unwrap_or((start, tid));
        self.run(cpu, [start, time], tid);
        if next <= 0 || waited == 0 {
            return;
        }
        let [left, woken, moved] = [waited, runnable, queued].map(|ago| time.saturating_sub(ago));
        if let Some(mut block) = block {
            block.waker_stack = self.waker_stack(next, left);
            self.thread(next).add([left, woken], State::Blocked(block));
        }
        for (window, cpu) in [([woken, moved], first_cpu), ([moved, time], cpu)] {
            if window[0] < window[1] {
                self.thread(next).add(window, State::Runnable { cpu, is_throttled });
            }
        }
    }

    fn waker_stack(&mut self, waiter: i32, since: u64) -> Option<CallStack> {
        self.wakeups.remove(&waiter).filter(|(time, _)| *time >= since).map(|(_, stack)| stack)
    }

    /// The sample of a long wait follows the switch that ends it, unless no switch was recorded.
    fn wait(&mut self, Origin { tid, cpu, time: end, .. }: Origin, wait: SampledWait) {
        let SampledWait { length, runnable, is_throttled, mut block } = wait;
        let [start, woken] = [length, runnable].map(|ago| end.saturating_sub(ago));
        let states = &mut self.schedule.threads.entry(tid).or_default().states;
        let is_known = states.last().is_some_and(|([_, known], _)| *known > start.midpoint(end));
        // The thread can have been runnable on two CPUs since.
        let recent =
            states.iter_mut().rev().take(3).take_while(|([_, own_end], _)| *own_end > start);
        let known = { recent }.find_map(|(_, state)| match state {
            State::Blocked(known) if !known.is_unfinished => Some(known),
            _ => None,
        });
        // With switches, a wait that has ended is either known already, or its sample has no wake-up
        // because none was seen.
        let says_nothing_new = self.has_switches
            && !block.is_unfinished
            && (is_known || (runnable == 0 && block.woken_by == WokenBy::Nothing));
        if let Some(known) = known.filter(|_| is_known && woken > start) {
            (known.stack, known.waker_name) = (block.stack, block.waker_name);
        } else if !says_nothing_new {
            block.is_unfinished &= runnable == 0;
            block.waker_stack = self.waker_stack(tid, start);
            let thread = self.thread(tid);
            if start < woken {
                thread.add([start, woken], State::Blocked(block));
            }
            if woken < end {
                thread.add([woken, end], State::Runnable { cpu, is_throttled });
            }
        }
    }

    /// Ends the runs that no switch has ended, each at the last sample that shows it.
    /// `is_complete` tells that no ring has overwritten any record.
    pub fn finish(mut self, is_complete: bool) -> Schedule {
        for (cpu, state) in std::mem::take(&mut self.cpus) {
            let is_known = self.has_switches && !state.has_loss && cpu >= 0;
            let Some(([first, last], tid)) = state.seen.filter(|_| is_known) else { continue };
            let start = match state.switch {
                Some((since, own)) if own == tid => since,
                None if is_complete => 0,
                _ => first,
            };
            self.run(cpu, [start, last], tid);
        }
        Schedule { is_overwritten: !is_complete, ..self.schedule }
    }
}
