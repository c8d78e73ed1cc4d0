//! Follows the growth of perf maps, which is all that tells when their lines were written.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::time::{Duration, Instant};

use probeline_analysis::{JitFile, Process};
use probeline_host::files::nanoseconds;
use probeline_host::jit_files::JitFileSearch;
use probeline_host::tasks;
use probeline_perf_data::MapSize;
use probeline_symbols::jit::PerfMap;

const INTERVAL: Duration = Duration::from_millis(50);
/// Most processes that generate code write no map.
const INTERVAL_WITHOUT_MAP: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct MapSizes {
    /// The watched processes, by pid.
    watched: BTreeMap<i32, WatchedMap>,
    /// When the next of them is to be looked at.
    due: Option<Instant>,
}

struct WatchedMap {
    process: Process,
    /// The id that it has in its container, once that was looked up.
    own_pid: Option<u32>,
    due: Instant,
    /// The size and time of the file at the last look, if there was one.
    stamp: Option<(u64, u64)>,
    /// The map at the last look, and whether that has been reported.
    latest: Option<(MapSize, bool)>,
}

impl MapSizes {
    pub fn watch(&mut self, process: Process) {
        let due = Instant::now();
        let new = WatchedMap { process, own_pid: None, due, stamp: None, latest: None };
        self.watched.entry(process.pid).or_insert(new).process = process;
        self.due = Some(due);
    }

    /// Returns the sizes that have changed. Without a deadline, every map is looked at and reported.
    pub fn measure(
        &mut self,
        now: impl Fn() -> u64,
        deadline: Option<Instant>,
    ) -> BTreeMap<i32, Vec<MapSize>> {
        let mut changed = BTreeMap::new();
        let is_due = |due: Instant| {
            deadline.is_none_or(|deadline| (due..deadline).contains(&Instant::now()))
        };
        if !self.due.is_some_and(is_due) {
            return changed;
        }
        self.watched.retain(|&pid, watched| {
            if !is_due(watched.due) {
                return true;
            }
            let mut sizes = Vec::new();
            let is_running = watched.measure(&now, &mut sizes);
            if !is_running || deadline.is_none() {
                watched.report(&mut sizes);
            }
            if !sizes.is_empty() {
                changed.insert(pid, sizes);
            }
            is_running
        });
        self.due = self.watched.values().map(|watched| watched.due).min();
        changed
    }
}

impl WatchedMap {
    /// Returns whether the process is still running.
    fn measure(&mut self, now: impl Fn() -> u64, sizes: &mut Vec<MapSize>) -> bool {
        let pid = self.process.pid.cast_unsigned();
        let own_pid = *self.own_pid.get_or_insert_with(|| tasks::own_pid(pid).unwrap_or(pid));
        let time = now();
        let mut status = fs::metadata(format!("/proc/{pid}/root/tmp/perf-{own_pid}.map"));
        let is_running = status.is_ok() || fs::metadata(format!("/proc/{pid}/root")).is_ok();
        if !is_running {
            status = fs::metadata(format!("/tmp/perf-{pid}.map"));
        }
        let stamp = status.ok().map(|it| (it.len(), nanoseconds(it.mtime(), it.mtime_nsec())));
        self.due = Instant::now() + if stamp.is_some() { INTERVAL } else { INTERVAL_WITHOUT_MAP };
        if stamp == self.stamp {
            self.latest = self.latest.map(|(size, _)| (MapSize { time, ..size }, false));
            return is_running;
        }
        // A reader needs the last time of the old size as much as the first time of the new one.
        self.report(sizes);
        self.stamp = stamp;
        self.latest = stamp.and_then(|_| self.read_size(now)).map(|size| (size, false));
        self.report(sizes);
        is_running
    }

    fn report(&mut self, sizes: &mut Vec<MapSize>) {
        if let Some((size, is_reported @ false)) = &mut self.latest {
            sizes.push(*size);
            *is_reported = true;
        }
    }

    fn read_size(&self, now: impl Fn() -> u64) -> Option<MapSize> {
        let file = JitFileSearch::of(self.process).open(JitFile::Map).ok()?;
        let (size, time) = (file.metadata().ok()?.len(), now());
        let mut ending = vec![0; size.min(PerfMap::CHECKED_SIZE as u64) as usize];
        let start = size - ending.len() as u64;
        file.read_exact_at(&mut ending, start).ok()?;
        Some(MapSize { time, size, checksum: PerfMap::checksum(&ending) })
    }
}
