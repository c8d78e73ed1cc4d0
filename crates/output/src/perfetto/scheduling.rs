//! Switches and wake-ups as ftrace's events, from which Perfetto draws CPUs and threads' states.

use probeline_perf_data::Origin;
use rustc_hash::{FxHashMap, FxHashSet};

use super::lanes::Lanes;
use super::messages::{Data, FtraceBundle, FtraceEvent, Sched, SchedSwitch, SchedWaking};
use super::packets::{Mark, Packets};
use super::tasks::Tasks;

/// No thread has so large an id. With a CPU's number added, it stands for the threads on that CPU
/// that are outside the recording's pid namespace.
const OUTSIDE: i32 = 1 << 22;
/// A program's switches have no priorities, and Perfetto would take zero for a real-time one.
const ORDINARY_PRIORITY: i32 = 120;

pub enum Scheduling {
    Program(ProgramSwitch),
    Switch(SchedSwitch),
    Waking(SchedWaking),
}

/// A switch that a program saw, in the thread that leaves. A length of zero is unknown.
pub struct ProgramSwitch {
    pub ran: u64,
    pub prev_state: i64,
    pub next: i32,
    pub since_woken: u64,
    pub waker: i32,
}

#[derive(Default)]
pub struct Scheduler {
    /// The thread that each CPU last switched to, and when.
    running: FxHashMap<i32, (i32, u64)>,
    /// The CPUs that have lost records since their last switch.
    lossy: FxHashSet<i32>,
    gap_lanes: Lanes,
    /// How often a CPU lost records between two switches, or was left by a thread that had not
    /// been seen to take it.
    pub gaps: u64,
}

impl Scheduler {
    pub fn add(&mut self, at: Origin, what: Scheduling, tasks: &mut Tasks, packets: &mut Packets) {
        match what {
            Scheduling::Program(switch) => self.add_program_switch(at, &switch, tasks, packets),
            Scheduling::Switch(switch) => self.switch(at, switch, packets),
            Scheduling::Waking(waking) => wake(at, waking, tasks, packets),
        }
    }

    /// A loss can hide switches that ended with the same thread on the CPU as before.
    pub fn note_loss(&mut self, cpu: i32) {
        if self.running.contains_key(&cpu) {
            self.lossy.insert(cpu);
        }
    }

    fn add_program_switch(
        &mut self,
        at: Origin,
        switch: &ProgramSwitch,
        tasks: &mut Tasks,
        packets: &mut Packets,
    ) {
        let outside = OUTSIDE.saturating_add(at.cpu);
        let or_outside = |tid: i32| if tid < 0 { outside } else { tid };
        let running = self.running.get(&at.cpu).copied();
        // A sample has the tid -1 once its thread is reaped, and 0 outside the namespace.
        let prev = match (at.tid, running) {
            (..0, Some((tid, _))) => tid,
            (0, Some((tid, _))) if tid == outside => tid,
            (tid, _) => or_outside(tid),
        };
        let next = or_outside(switch.next);
        let [idle_comm, prev_comm, next_comm] = [0, prev, next].map(|tid| match tid {
            0 => "swapper".into(),
            OUTSIDE.. => "[other pid namespace]".into(),
            _ => tasks.name_of(tid).map_or_else(|| format!(":{tid}"), String::from),
        });
        let between = |(prev_tid, prev_comm), prev_state, (next_tid, next_comm)| SchedSwitch {
            prev_comm,
            prev_tid,
            prev_prio: ORDINARY_PRIORITY,
            prev_state,
            next_comm,
            next_tid,
            next_prio: ORDINARY_PRIORITY,
        };
        // The switch to this thread may be missing, but its time is known.
        let began = at.time.saturating_sub(switch.ran);
        if switch.ran > 0 && running.is_none_or(|(tid, since)| tid != prev && since < began) {
            self.note_gap(Origin { time: began, ..at }, packets);
            self.running.insert(at.cpu, (prev, began));
            let arrival = between((0, idle_comm), 0, (prev, prev_comm.clone()));
            write(Origin { time: began, tid: 0, ..at }, Sched::Switch(arrival), packets);
        }
        if switch.since_woken > 0 && (1..OUTSIDE).contains(&next) {
            // Perfetto ignores a wake-up that seems to come before the thread has left its CPU.
            let left_at = tasks.known(next).map_or(0, |thread| thread.left_at);
            let woken_at = at.time.saturating_sub(switch.since_woken);
            let time = woken_at.max(left_at.saturating_add(1)).min(at.time);
            let tid = or_outside(switch.waker);
            let (comm, prio) = (next_comm.clone(), ORDINARY_PRIORITY);
            let waking = SchedWaking { comm, tid: next, prio, target_cpu: at.cpu };
            wake(Origin { time, tid, ..at }, waking, tasks, packets);
        }
        if let Some(thread) = tasks.known(prev) {
            thread.left_at = at.time;
        }
        self.switch(at, between((prev, prev_comm), switch.prev_state, (next, next_comm)), packets);
    }

    fn switch(&mut self, at: Origin, switch: SchedSwitch, packets: &mut Packets) {
        let is_other = self.running.get(&at.cpu).is_some_and(|&(tid, _)| tid != switch.prev_tid);
        if is_other || self.lossy.contains(&at.cpu) {
            self.note_gap(at, packets);
        }
        self.running.insert(at.cpu, (switch.next_tid, at.time));
        write(Origin { tid: switch.prev_tid, ..at }, Sched::Switch(switch), packets);
    }

    /// Marks the time since a CPU's last switch, in which Perfetto may show the wrong thread.
    fn note_gap(&mut self, at: Origin, packets: &mut Packets) {
        let Some(&(_, since)) = self.running.get(&at.cpu) else { return };
        let span = [since.min(at.time), at.time];
        let new_track = || packets.new_track(span[0], "Missing switches", None);
        let track = self.gap_lanes.flat(span, new_track);
        packets.slice(track, span, Mark::named(format!("CPU {}", at.cpu)));
        self.lossy.remove(&at.cpu);
        self.gaps += 1;
    }
}

fn wake(at: Origin, waking: SchedWaking, tasks: &mut Tasks, packets: &mut Packets) {
    if let Some(thread) = tasks.known(waking.tid) {
        thread.woken_at = Some(at.time);
    }
    write(at, Sched::Waking(waking), packets);
}

fn write(at: Origin, sched: Sched, packets: &mut Packets) {
    let [cpu, tid] = [at.cpu, at.tid].map(|number| number.try_into().unwrap_or(0));
    let event = FtraceEvent { timestamp: at.time, tid, sched: Some(sched) };
    packets.write_plain(None, Data::Ftrace(FtraceBundle { cpu, event }));
}
