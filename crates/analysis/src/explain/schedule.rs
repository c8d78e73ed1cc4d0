//! What each thread and each CPU was doing, as far as the recording says.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::calls::CallStack;

/// A start and an end.
pub type Window = [u64; 2];

/// The history of a machine's threads. Where it has a hole, nothing is known.
#[derive(Default)]
pub struct Schedule {
    /// Whether rings have overwritten its start.
    pub(super) is_overwritten: bool,
    pub(super) threads: FxHashMap<i32, ThreadHistory>,
    /// By CPU, the thread that had it in each window, in order.
    pub(super) cpus: FxHashMap<i32, Vec<(Window, i32)>>,
}

/// Each list is in order of time.
#[derive(Default)]
pub(super) struct ThreadHistory {
    /// When it was first seen under each name.
    pub names: Vec<(u64, Thread)>,
    /// They do not overlap.
    pub states: Vec<(Window, State)>,
    /// The samples of each clock or counter, with the index of that event.
    pub samples: Vec<(u64, usize, CallStack)>,
}

/// A thread at some moment.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Thread {
    /// Its process, or -1 if that is not known.
    pub pid: i32,
    /// Its id. 0 is a CPU's idle task, and -1 is outside the recorder's pid namespace.
    pub tid: i32,
    /// Its name, escaped.
    pub name: Arc<str>,
}

pub(super) enum State {
    Running,
    Runnable { cpu: i32, is_throttled: bool },
    Blocked(Box<Block>),
}

/// What ended a wait. The names are those of the BPF programs' `enum woken_by`.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(super) enum WokenBy {
    #[default]
    Nothing,
    Thread,
    Timer,
    Disk,
    Network,
    Device,
    Signalled,
}

/// A wait in which a thread could not have run.
#[derive(Default)]
pub(super) struct Block {
    pub syscall: Option<Arc<str>>,
    /// The address of its futex, or 0.
    pub lock: u64,
    pub is_stopped: bool,
    pub in_iowait: bool,
    pub is_unfinished: bool,
    pub woken_by: WokenBy,
    /// The thread that woke it, or that held its lock at the end, or 0.
    pub other_tid: i32,
    /// The name of the thread or the interrupt that woke it. Only a long wait has these three.
    pub waker_name: Option<String>,
    pub stack: Option<CallStack>,
    pub waker_stack: Option<CallStack>,
}

/// The items of a list that overlap a window, each with that part.
fn overlapping<T>(
    items: &[(Window, T)],
    [start, end]: Window,
) -> impl Iterator<Item = (Window, &T)> {
    let first = items.partition_point(|([_, own_end], _)| *own_end <= start);
    let items = items[first..].iter().take_while(move |([own_start, _], _)| *own_start < end);
    items
        .map(move |([own_start, own_end], item)| ([start.max(*own_start), end.min(*own_end)], item))
}

impl Schedule {
    pub(super) fn states(
        &self,
        tid: i32,
        window: Window,
    ) -> impl Iterator<Item = (Window, &State)> {
        overlapping(self.threads.get(&tid).map_or(&[], |it| &it.states), window)
    }

    pub(super) fn holders_of(
        &self,
        cpu: i32,
        window: Window,
    ) -> impl Iterator<Item = (Window, &i32)> {
        overlapping(self.cpus.get(&cpu).map_or(&[], Vec::as_slice), window)
    }

    /// The samples that were taken of a thread in a window.
    pub(super) fn samples(&self, tid: i32, [start, end]: Window) -> &[(u64, usize, CallStack)] {
        let all = self.threads.get(&tid).map_or(&[][..], |it| &it.samples);
        let from = &all[all.partition_point(|(time, ..)| *time < start)..];
        &from[..from.partition_point(|(time, ..)| *time <= end)]
    }

    /// A thread as it was last seen by this time, or else as it was first seen.
    pub(super) fn thread(&self, tid: i32, time: u64) -> Thread {
        let names = self.threads.get(&tid).map_or(&[][..], |it| &it.names);
        let seen = names.get(names.partition_point(|(since, _)| *since <= time).saturating_sub(1));
        seen.map_or_else(
            || Thread { pid: -1, tid, name: format!(":{tid}").into() },
            |it| it.1.clone(),
        )
    }
}
