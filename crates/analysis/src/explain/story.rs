//! What a thread did during some windows of time, and what those who held it up did meanwhile.

use std::cmp::Reverse;
use std::sync::Arc;

use super::awaited::Awaited;
use super::schedule::{Block, Schedule, State, Thread, Window, WokenBy};
use crate::calls::CallStack;
use crate::{IndexMap, IndexSet};

/// What alike waits have in common: what they are for, the function that waits, and what ends them.
type WaitKind<'a> = (Awaited, Option<&'a str>, WokenBy, Option<Arc<str>>);

/// The most threads that are followed from one call.
const LONGEST_CHAIN: usize = 64;
/// A wait that is not the call's longest is followed if it takes one part in this many of the call.
const FOLLOWED_SHARE: u64 = 5;

/// How some time of a thread divides up, in nanoseconds. The parts add up to the whole.
#[derive(Default)]
pub struct Story {
    /// The time on a CPU.
    pub running_ns: u64,
    /// The stacks that were sampled then, each with its count, most frequent first.
    pub hot_stacks: Vec<(CallStack, u64)>,
    /// The innermost function of the program's own that at least half of those samples were in.
    pub hot_function: Option<String>,
    /// The time in which it waited for a CPU, and why, longest first.
    pub queues: Vec<(Rival, u64)>,
    /// The time in which it was blocked, by kind of wait, longest first.
    pub waits: Vec<Wait>,
    /// The time of which the recording says nothing.
    pub unrecorded_ns: u64,
}

/// Why a thread that could run did not.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Rival {
    /// Threads of this name had its CPU.
    Threads(Arc<str>),
    /// Its cgroup had used up its share.
    Throttling,
    /// Its CPU was idle, and had yet to wake up.
    IdleCpu,
    /// The recording does not say who had its CPU.
    Unknown,
}

/// Some waits that are alike.
pub struct Wait {
    /// Their time together.
    pub ns: u64,
    /// How many they are.
    pub count: usize,
    /// What they were for.
    pub awaited: Awaited,
    /// The function of the program's own that waited.
    pub function: Option<String>,
    /// The system call of the longest, which the members below describe too.
    pub syscall: Option<Arc<str>>,
    /// The address of the futex, or 0.
    pub lock: u64,
    /// The waiter's stack, if the wait was long enough to have one.
    pub stack: Option<CallStack>,
    /// What ended it.
    pub waker: Waker,
}

/// What ended a wait.
pub enum Waker {
    /// Nothing had by the end of the recording, or that was not recorded.
    Nobody,
    /// A timer did.
    Timer,
    /// A signal cut it short.
    Signal,
    /// Another interrupt did, whose name is in brackets.
    Interrupt(String),
    /// A thread did, or was holding the lock at the end.
    Thread(Box<WakingThread>),
}

/// The thread that a wait was for.
pub struct WakingThread {
    /// Who it is.
    pub thread: Thread,
    /// Whether the wait had not ended, and this thread held its lock.
    pub still_holds: bool,
    /// Its stack as it woke the waiter.
    pub stack: Option<CallStack>,
    /// How many other waiters got the same lock after it, and before ours.
    pub overtakers: usize,
    /// What it did during the wait, if it was followed.
    pub story: Option<Story>,
}

/// The largest part of a [`Story`].
#[derive(Clone, Copy)]
pub enum Activity<'a> {
    /// It ran, mostly in this function.
    Running(Option<&'a str>),
    /// It waited for a CPU, mostly for this reason.
    Queued(&'a Rival),
    /// It was blocked.
    Blocked(&'a Wait),
    /// Nothing is known.
    Unrecorded,
}

impl Story {
    /// The time in which it waited for a CPU.
    pub fn queued_ns(&self) -> u64 {
        self.queues.iter().map(|(_, ns)| ns).sum()
    }

    /// The time in which it was blocked.
    pub fn blocked_ns(&self) -> u64 {
        self.waits.iter().map(|wait| wait.ns).sum()
    }

    /// Each thing that it did, with its time.
    pub fn activities(&self) -> impl Iterator<Item = (Activity<'_>, u64)> {
        let queued =
            self.queues.first().map(|(rival, _)| (Activity::Queued(rival), self.queued_ns()));
        let others = [
            (Activity::Unrecorded, self.unrecorded_ns),
            (Activity::Running(self.hot_function.as_deref()), self.running_ns),
        ];
        others
            .into_iter()
            .chain(queued)
            .chain(self.waits.iter().map(|it| (Activity::Blocked(it), it.ns)))
    }

    /// What it spent the most time on.
    pub fn main_activity(&self) -> (Activity<'_>, u64) {
        self.activities().min_by_key(|(_, ns)| Reverse(*ns)).unwrap_or((Activity::Unrecorded, 0))
    }
}

/// Tells the stories of one call.
pub(super) struct Teller<'a> {
    schedule: &'a Schedule,
    /// The threads whose stories are being told, so that none is part of its own.
    chain: Vec<i32>,
}

impl<'a> Teller<'a> {
    pub fn new(schedule: &'a Schedule) -> Self {
        Self { schedule, chain: Vec::new() }
    }

    pub fn tell(&mut self, tid: i32, windows: &[Window]) -> Story {
        let (schedule, mut story) = (self.schedule, Story::default());
        let (mut queues, mut samples) =
            (IndexMap::default(), IndexMap::<_, IndexMap<_, u64>>::default());
        let mut waits = IndexMap::<_, Vec<_>>::default();
        for &window in windows {
            story.unrecorded_ns += length(window);
            for (_, event, stack) in schedule.samples(tid, window) {
                *samples.entry(event).or_default().entry(stack).or_default() += 1;
            }
            for (part, state) in schedule.states(tid, window) {
                story.unrecorded_ns -= length(part);
                match state {
                    State::Running => story.running_ns += length(part),
                    State::Runnable { is_throttled: true, .. } => {
                        *queues.entry(Rival::Throttling).or_default() += length(part);
                    }
                    &State::Runnable { cpu, .. } => self.add_rivals(cpu, part, &mut queues),
                    State::Blocked(block) => {
                        waits.entry(self.kind_of(block, part)).or_default().push((part, &**block))
                    }
                }
            }
        }
        // Samples of different events do not add up, so the one that has the most is taken.
        let samples =
            samples.into_values().max_by_key(|it| it.values().sum::<u64>()).unwrap_or_default();
        story.hot_stacks =
            largest_first(samples.into_iter().map(|(stack, count)| (stack.clone(), count)));
        story.hot_function = hot_function(&story.hot_stacks);
        story.queues = largest_first(queues);

        let whole: u64 = windows.iter().copied().map(length).sum();
        let others = story.running_ns.max(story.queued_ns()).max(story.unrecorded_ns);
        let waits = largest_first(waits.into_iter().map(|it| {
            let ns = it.1.iter().map(|(part, _)| length(*part)).sum();
            (it, ns)
        }));
        self.chain.push(tid);
        for (rank, (((awaited, function, ..), parts), ns)) in waits.into_iter().enumerate() {
            let is_followed = (rank == 0 && ns > others)
                || (self.chain.len() == 1 && ns >= whole / FOLLOWED_SHARE);
            story.waits.extend(self.wait(awaited, function, &parts, is_followed));
        }
        self.chain.pop();
        story
    }

    fn add_rivals(&self, cpu: i32, window: Window, queues: &mut IndexMap<Rival, u64>) {
        let mut unknown = length(window);
        for (part, &tid) in self.schedule.holders_of(cpu, window) {
            let rival = match tid {
                ..0 => continue,
                0 => Rival::IdleCpu,
                _ => Rival::Threads(self.schedule.thread(tid, part[1]).name),
            };
            *queues.entry(rival).or_default() += length(part);
            unknown -= length(part);
        }
        if unknown > 0 {
            *queues.entry(Rival::Unknown).or_default() += unknown;
        }
    }

    fn kind_of(&self, block: &'a Block, [_, end]: Window) -> WaitKind<'a> {
        let name = (block.other_tid > 0).then(|| self.schedule.thread(block.other_tid, end).name);
        (Awaited::of(block), block.stack.as_ref().and_then(waiting_function), block.woken_by, name)
    }

    fn wait(
        &mut self,
        awaited: Awaited,
        function: Option<&str>,
        parts: &[(Window, &Block)],
        is_followed: bool,
    ) -> Option<Wait> {
        let &([_, end], block) = parts.iter().max_by_key(|(part, _)| length(*part))?;
        let waker = match block.woken_by {
            _ if block.other_tid != 0 => {
                let own = parts.iter().filter(|(_, it)| it.other_tid == block.other_tid);
                let windows = Vec::from_iter(own.map(|(part, _)| *part));
                // A worker of the kernel's that completes a request has not caused the wait.
                let windows =
                    Some(&windows[..]).filter(|_| is_followed && awaited != Awaited::Disk);
                Waker::Thread(self.follow(block, end, windows))
            }
            WokenBy::Nothing | WokenBy::Thread => Waker::Nobody,
            WokenBy::Timer => Waker::Timer,
            WokenBy::Signalled => Waker::Signal,
            WokenBy::Disk => Waker::Interrupt(block.waker_name.clone().unwrap_or("[disk]".into())),
            WokenBy::Network => Waker::Interrupt("[network]".into()),
            WokenBy::Device => {
                Waker::Interrupt(block.waker_name.clone().unwrap_or("[interrupt]".into()))
            }
        };
        Some(Wait {
            ns: parts.iter().map(|(part, _)| length(*part)).sum(),
            count: parts.len(),
            awaited,
            function: function.map(Into::into),
            syscall: block.syscall.clone(),
            lock: block.lock,
            stack: block.stack.clone(),
            waker,
        })
    }

    fn follow(&mut self, block: &Block, end: u64, windows: Option<&[Window]>) -> Box<WakingThread> {
        let mut thread = self.schedule.thread(block.other_tid, end);
        if let Some(name) = block.waker_name.as_deref().filter(|_| thread.pid < 0) {
            thread.name = name.into();
        }
        let is_new =
            thread.tid > 0 && !self.chain.contains(&thread.tid) && self.chain.len() < LONGEST_CHAIN;
        let mut story = windows.filter(|_| is_new).map(|windows| self.tell(thread.tid, windows));
        // In a queue for one lock, each waiter releases the next. The first holder is the cause.
        let is_in_same_queue = |story: &mut Story| match story.main_activity() {
            (Activity::Blocked(Wait { lock, waker: Waker::Thread(earlier), .. }), _) => {
                block.lock != 0
                    && *lock == block.lock
                    && earlier.thread.pid == thread.pid
                    && !block.is_unfinished
            }
            _ => false,
        };
        if let Some(mut story) = story.take_if(is_in_same_queue)
            && let Waker::Thread(mut earlier) = story.waits.swap_remove(0).waker
        {
            earlier.overtakers += 1;
            return earlier;
        }
        let (still_holds, stack) = (block.is_unfinished, block.waker_stack.clone());
        Box::new(WakingThread { thread, still_holds, stack, overtakers: 0, story })
    }
}

fn length([start, end]: Window) -> u64 {
    end - start
}

/// Equal ones stay in the order in which they came.
fn largest_first<T>(items: impl IntoIterator<Item = (T, u64)>) -> Vec<(T, u64)> {
    let mut items = Vec::from_iter(items);
    items.sort_by_key(|(_, size)| Reverse(*size));
    items
}

/// The innermost function of the program's own that is more than a way of waiting.
fn waiting_function(stack: &CallStack) -> Option<&str> {
    let only_waits =
        |word: &String| ["wait", "poll", "futex", "park", "syscall"].contains(&&**word);
    let is_library =
        |name: &str| ["std::", "<std::", "core::"].iter().any(|it| name.starts_with(it));
    let mut frames = stack.in_program().filter(|it| !is_library(it.symbol));
    frames.find(|it| !it.words().iter().any(only_waits)).map(|it| it.symbol)
}

/// A stack that has none of the program's own functions, as a kernel thread's, counts with all that it has.
fn hot_function(stacks: &[(CallStack, u64)]) -> Option<String> {
    let mut functions = IndexMap::<&str, [u64; 2]>::default();
    for (stack, count) in stacks {
        let mut names = IndexSet::from_iter(stack.in_program().map(|it| it.symbol));
        if names.is_empty() {
            names.extend(
                stack
                    .frames()
                    .filter_map(|it| it.symbol.as_deref())
                    .filter(|it| !it.starts_with('[')),
            );
        }
        for (depth, name) in (0..).zip(names) {
            let [samples, depths] = functions.entry(name).or_default();
            (*samples, *depths) = (*samples + count, *depths + depth * count);
        }
    }
    let all: u64 = stacks.iter().map(|(_, count)| count).sum();
    let common = functions.into_iter().filter(|(_, [samples, _])| 2 * samples >= all);
    common.min_by_key(|(_, [samples, depths])| 1000 * depths / samples).map(|(name, _)| name.into())
}
