//! Notes what names depend on while it can still be seen: the build id of each file that is mapped,
//! the modules that come and go, and the growth of perf maps. So a pipe and a killed recording have
//! those too.
//!
//! The kernel can put build ids in mappings itself, but then leaves out the inode, and does nothing
//! for the processes that were already running.

use std::collections::BTreeMap;
use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, Instant};
use std::{io, mem};

use probeline_analysis::Process;
use probeline_analysis::state::{is_code_in_file, is_generated_code, path_of};
use probeline_host::clocks::{event_time, event_time_at};
use probeline_host::files::build_id_of;
use probeline_host::mapped;
use probeline_host::mapped::Mappers;
use probeline_perf_data::attr::Attr;
use probeline_perf_data::write::SyntheticRecords;
use probeline_perf_data::{
    FileVersion, Inode, MapSize, Names, Observations, Record, SideBand, kind,
};

use super::map_sizes::MapSizes;
use super::module_changes::ModuleChanges;
use crate::event::attr::sees_kernel;
use crate::plan::BuildIds;
use crate::source::Reassembler;

/// Between two passes over the rings, looking at files gets one part in this many of the time, so
/// that a burst of new programs costs no events.
const SHARE_OF_TIME: u32 = 20;
const LEAST_TIME: Duration = Duration::from_micros(200);

/// The most files whose build ids are remembered. Others have to be read again.
const MOST_KNOWN: usize = 16384;

/// A mapped file's path and inode.
type FileKey = (Vec<u8>, Inode);

pub struct Observer {
    first_event: Attr,
    identifies_files: bool,
    reassembler: Reassembler,
    /// The files that were mapped since they were last looked at.
    waiting: BTreeMap<FileKey, Mappers>,
    /// What each file was when it was last found at its path.
    known: BTreeMap<FileKey, KnownFile>,
    maps: MapSizes,
    modules: Option<ModuleChanges>,
    last_look: Instant,
    /// All that was seen, once the first report has been made.
    seen: Option<Observations>,
}

struct KnownFile {
    stamp: Stamp,
    /// `None` if it has no build id.
    version: Option<FileVersion>,
}

/// These values differ once a file has been changed or replaced.
#[derive(PartialEq)]
struct Stamp {
    device: u64,
    inode: u64,
    changed: u64,
}

impl Stamp {
    fn of(status: &Metadata) -> Self {
        Self { device: status.dev(), inode: status.ino(), changed: mapped::last_change(status) }
    }
}

impl Observer {
    /// `events` are the recording's, and must have a clock.
    pub fn new<'a>(
        mut events: impl Iterator<Item = &'a Attr> + Clone,
        build_ids: BuildIds,
    ) -> Self {
        let first_event = events.clone().next().copied().unwrap_or_default();
        Self {
            first_event,
            identifies_files: build_ids >= BuildIds::Identified,
            reassembler: Reassembler::default(),
            waiting: BTreeMap::new(),
            known: BTreeMap::new(),
            maps: MapSizes::default(),
            modules: events.any(sees_kernel).then(ModuleChanges::new),
            last_look: Instant::now(),
            seen: None,
        }
    }

    /// Takes note of the mappings among records, which may begin and end in the middle of one.
    pub fn scan(&mut self, piece: &[u8]) {
        let mut reassembler = mem::take(&mut self.reassembler);
        reassembler.read(piece, |record| {
            if record.kind == kind::MMAP2 {
                self.take_mapping(record);
            }
        });
        self.reassembler = reassembler;
    }

    fn take_mapping(&mut self, record: Record<'_>) {
        let Ok(SideBand::Mmap(mmap)) = SideBand::parse(record) else { return };
        if is_generated_code(&mmap) {
            self.maps.watch(Process { pid: mmap.pid, address: mmap.start });
        } else if self.identifies_files
            && is_code_in_file(&mmap)
            && let Some(inode) = mmap.inode.filter(|inode| inode.number != 0)
        {
            self.waiting.entry((mmap.path.to_vec(), inode)).or_default().add(&mmap);
        }
    }

    /// Looks at the machine for a short time, and returns the records that say what is new.
    pub fn look(&mut self) -> io::Result<Vec<u8>> {
        self.look_for(Some((self.last_look.elapsed() / SHARE_OF_TIME).max(LEAST_TIME)))
    }

    /// Does what [`Self::look`] does, with no limit on its time.
    pub fn look_at_all(&mut self) -> io::Result<Vec<u8>> {
        self.look_for(None)
    }

    /// The records that end a pipe. It has no use for names there, but their signpost marks the end.
    pub fn end_of_pipe(&self) -> io::Result<Vec<u8>> {
        let mut records = SyntheticRecords::new(&self.first_event);
        records.names(&Names::default()).map_err(io::Error::other)?;
        Ok(records.as_bytes().to_vec())
    }

    /// Lets go of what has been reported, which a pipe does not repeat at its end.
    pub fn forget(&mut self) {
        if let Some(seen) = &mut self.seen {
            *seen = Observations::default();
        }
    }

    /// The sizes that each perf map has had.
    pub fn perf_maps(&self) -> BTreeMap<i32, Vec<MapSize>> {
        self.seen.as_ref().map(|seen| seen.perf_maps.clone()).unwrap_or_default()
    }

    /// All that was seen, from the start.
    pub fn take_all(&mut self) -> Observations {
        self.seen.take().unwrap_or_default()
    }

    /// The files get the time that is allowed, and the perf maps as much again.
    fn look_for(&mut self, allowed: Option<Duration>) -> io::Result<Vec<u8>> {
        let mut new = Observations::default();
        let clock = self.first_event.clockid;
        let now = || event_time(clock).unwrap_or(0);
        if let Some(modules) = &mut self.modules {
            new.modules = modules.take(now);
        }
        let deadline = allowed.map(|allowed| Instant::now() + allowed);
        while let Some((key, mappers)) = self.waiting.pop_first() {
            if let Some(version) = self.identify(&key, &mappers, now()) {
                new.files.insert(key, vec![version]);
            }
            if deadline.is_some_and(|deadline| Instant::now() >= deadline) {
                break;
            }
        }
        // What a map holds before the first sample is the most useful size of all.
        let deadline =
            allowed.filter(|_| self.seen.is_some()).map(|allowed| Instant::now() + allowed);
        new.perf_maps = self.maps.measure(now, deadline);
        self.last_look = Instant::now();
        // Even an empty first report tells a reader that there will be reports.
        if self.seen.is_some() && new == Observations::default() {
            return Ok(Vec::new());
        }
        let mut records = SyntheticRecords::new(&self.first_event);
        records.observations(&new).map_err(io::Error::other)?;
        self.seen.get_or_insert_default().extend(new);
        Ok(records.as_bytes().to_vec())
    }

    /// The build id that the file has had from its last change until now.
    fn identify(&mut self, key: &FileKey, mappers: &Mappers, now: u64) -> Option<FileVersion> {
        let (path, inode) = (path_of(&key.0), key.1.number);
        if let Some(known) = self.known.get(key)
            && fs::metadata(path).is_ok_and(|status| Stamp::of(&status) == known.stamp)
        {
            return Some(FileVersion { until: now, ..known.version.clone()? });
        }
        let found = mapped::find(path, inode, mappers)?;
        // The time is read after the id, so that it is no earlier than the change that brought it.
        let build_id = build_id_of(&found.file);
        let stamp = Stamp::of(&found.file.metadata().ok()?);
        let since = event_time_at(self.first_event.clockid, stamp.changed).ok()?;
        let version = build_id.map(|build_id| FileVersion { build_id, since, until: now });
        if found.is_at_path {
            if self.known.len() == MOST_KNOWN {
                self.known.clear();
            }
            self.known.insert(key.clone(), KnownFile { stamp, version: version.clone() });
        }
        version
    }
}

#[cfg(test)]
mod tests {
    use probeline_perf_data::attr::{Flags, pmu, software};
    use probeline_perf_data::write::Mapping;

    use super::*;

    #[test]
    fn every_mapping_is_found_wherever_the_records_are_cut() {
        let attr =
            Attr { flags: Flags::EXCLUDE_KERNEL, ..Attr::new(pmu::SOFTWARE, software::DUMMY) };
        let mut records = SyntheticRecords::new(&attr);
        for inode in 1..=20 {
            let path = format!("/{}", "a".repeat(inode as usize));
            let (path, device) = (path.as_bytes(), [8, 1]);
            let mapping =
                Mapping { start: 0, len: 1, pgoff: 0, device, inode, prot: 5, flags: 2, path };
            records.mapping(7, &mapping);
            records.finished_init();
        }
        let mut random = fastrand::Rng::with_seed(5);
        for _ in 0..300 {
            let mut observer = Observer::new([&attr].into_iter(), BuildIds::Identified);
            let (mut rest, longest) = (records.as_bytes(), random.usize(1..400));
            while let Some(piece) = rest.split_off(..random.usize(1..=longest).min(rest.len())) {
                observer.scan(piece);
                if rest.is_empty() {
                    break;
                }
            }
            assert_eq!(observer.waiting.len(), 20);
        }
    }
}
