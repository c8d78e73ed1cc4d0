//! The tracks of threads, and a slice for the life of each process.

use std::collections::{BTreeMap, VecDeque};

use probeline_perf_data::Task;
use rustc_hash::FxHashMap;

use super::annotations::scalar;
use super::lanes::Lanes;
use super::messages::{Data, ProcessDescriptor, Scalar, ThreadDescriptor, TrackDescriptor};
use super::packets::{Mark, Packets};

/// How many threads are remembered after their exit, which precedes their last samples.
const REMEMBERED_THREADS: usize = 1024;

#[derive(Default)]
pub struct Tasks {
    threads: FxHashMap<i32, Thread>,
    processes: BTreeMap<i32, Process>,
    /// The tid and the track of the threads that have exited, oldest first.
    ended: VecDeque<(i32, u64)>,
    lives: Lanes,
    /// The first and the last time so far.
    pub span: Option<[u64; 2]>,
}

#[derive(Default)]
pub struct Thread {
    pub track: u64,
    /// It is unknown for a thread that only the fields of other threads' samples have named.
    pid: Option<i32>,
    name: String,
    has_exited: bool,
    /// The tracks of each event's marks.
    pub lanes: FxHashMap<usize, Lanes>,
    /// The waker and the time of the last arrow to it.
    pub last_arrow: Option<(i32, u64)>,
    /// When it last left a CPU.
    pub left_at: u64,
    /// When the scheduler last woke it.
    pub woken_at: Option<u64>,
}

#[derive(Default)]
struct Process {
    track: u64,
    name: String,
    parent: Option<i32>,
    start: Option<u64>,
    living_threads: usize,
}

impl Thread {
    fn describe(&self, tid: i32, time: u64, packets: &mut Packets) {
        let mut track = TrackDescriptor { uuid: self.track, ..TrackDescriptor::default() };
        match self.pid {
            Some(pid) => {
                track.thread = Some(ThreadDescriptor { pid, tid, name: self.name.clone() })
            }
            None if tid == 0 => track.name = "Idle, or in another pid namespace".into(),
            None if tid < 0 => track.name = "Threads that have exited".into(),
            None => track.name = format!("Thread {tid}"),
        }
        packets.write_plain(Some(time), Data::Track(track));
    }
}

impl Process {
    fn describe(&self, pid: i32, time: u64, packets: &mut Packets) {
        let process = Some(ProcessDescriptor { pid, name: self.name.clone() });
        let track = TrackDescriptor { uuid: self.track, process, ..TrackDescriptor::default() };
        packets.write_plain(Some(time), Data::Track(track));
    }
}

impl Tasks {
    pub fn known(&mut self, tid: i32) -> Option<&mut Thread> {
        self.threads.get_mut(&tid)
    }

    pub fn name_of(&self, tid: i32) -> Option<&str> {
        self.threads.get(&tid).map(|thread| &*thread.name).filter(|name| !name.is_empty())
    }

    /// The thread with this tid, which gets a track if it is new or its process has become known.
    pub fn thread(&mut self, pid: i32, tid: i32, time: u64, packets: &mut Packets) -> &mut Thread {
        let pid = Some(pid).filter(|&pid| pid > 0 && tid > 0);
        let thread = self.threads.entry(tid).or_default();
        if thread.track == 0 || thread.pid.is_none() && pid.is_some() {
            *thread = Thread {
                track: packets.new_id(),
                pid,
                lanes: FxHashMap::default(),
                ..std::mem::take(thread)
            };
            if let Some(pid) = pid {
                let process = self.processes.entry(pid).or_insert_with(|| {
                    let process = Process { track: packets.new_id(), ..Process::default() };
                    process.describe(pid, time, packets);
                    process
                });
                process.living_threads += 1;
            }
            thread.describe(tid, time, packets);
        }
        thread
    }

    pub fn rename(&mut self, [pid, tid]: [i32; 2], name: String, time: u64, packets: &mut Packets) {
        let thread = self.thread(pid, tid, time, packets);
        thread.name.clone_from(&name);
        thread.describe(tid, time, packets);
        if let Some(process) = self.processes.get_mut(&pid).filter(|_| pid == tid) {
            process.name = name;
        }
    }

    /// A launched command was forked before the recording began, so its life starts here.
    pub fn exec(&mut self, pid: i32, time: u64) {
        let Some(process) = self.processes.get_mut(&pid) else { return };
        process.start.get_or_insert(time);
        // The other threads are gone, and the one that called exec has taken the first one's id.
        process.living_threads = 1;
        self.threads.entry(pid).and_modify(|thread| thread.has_exited = false);
    }

    pub fn fork(&mut self, task: Task, name: String, time: u64, packets: &mut Packets) {
        let is_new = time != 0 && !task.already_running;
        if is_new {
            // The id may be that of an earlier task, whose exit was not recorded.
            self.leave(task.tid, None, packets);
            self.threads.remove(&task.tid);
        }
        self.rename([task.pid, task.tid], name, time, packets);
        if let Some(process) = self.processes.get_mut(&task.pid).filter(|_| task.pid == task.tid) {
            process.parent = Some(task.ppid);
            process.start = Some(time).filter(|_| is_new).or(process.start);
        }
    }

    pub fn exit(&mut self, task: Task, time: u64, packets: &mut Packets) {
        let track = self.thread(task.pid, task.tid, time, packets).track;
        self.leave(task.tid, Some(time), packets);
        self.ended.push_back((task.tid, track));
        let is_full = self.ended.len() > REMEMBERED_THREADS;
        if let Some((tid, track)) = self.ended.pop_front_if(|_| is_full)
            && self.threads.get(&tid).is_some_and(|it| it.track == track && it.has_exited)
        {
            self.threads.remove(&tid);
        }
    }

    /// Takes a thread out of its process, which ends with its last thread.
    fn leave(&mut self, tid: i32, time: Option<u64>, packets: &mut Packets) {
        let Some(thread) = self.threads.get_mut(&tid).filter(|it| !it.has_exited) else { return };
        thread.has_exited = true;
        let Some(pid) = thread.pid else { return };
        let Some(process) = self.processes.get_mut(&pid) else { return };
        process.living_threads = process.living_threads.saturating_sub(1);
        if process.living_threads == 0 {
            self.end_process(pid, time, packets);
        }
    }

    /// Ends the processes that outlived the recording.
    pub fn finish(&mut self, packets: &mut Packets) {
        while let Some(&pid) = self.processes.keys().next() {
            self.end_process(pid, None, packets);
        }
    }

    fn end_process(&mut self, pid: i32, exit: Option<u64>, packets: &mut Packets) {
        let Some(process) = self.processes.remove(&pid) else { return };
        let [first, last] = self.span.unwrap_or_default();
        let end = exit.unwrap_or(last);
        // Perfetto keeps the first name that it is given, and an exec changes the name.
        process.describe(pid, end, packets);
        if process.start.is_none() && exit.is_none() {
            return;
        }
        let name = if process.name.is_empty() { format!(":{pid}") } else { process.name };
        let ids = [("pid", Some(pid)), ("parent", process.parent)].into_iter();
        let ids = ids.filter_map(|(name, id)| Some(scalar(name, Scalar::Signed(id?.into()))));
        let flags = [("began_earlier", process.start.is_none()), ("unfinished", exit.is_none())];
        let flags = flags.into_iter().filter(|it| it.1).map(|it| scalar(it.0, Scalar::Bool(true)));
        let span = [process.start.unwrap_or(first).min(end), end];
        let track = self.lives.flat(span, || packets.new_track(span[0], "Processes", None));
        let annotations = ids.chain(flags).collect();
        packets.slice(track, span, Mark { annotations, ..Mark::named(name) });
    }
}
