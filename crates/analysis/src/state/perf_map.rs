//! The perf map of one process: the lines that the recording carries, and the file itself.

use std::io::{self, ErrorKind};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use probeline_perf_data::{MapSize, Metadata};
use probeline_symbols::jit::{MapLookup, PerfMap, Written};

use super::{SymbolSources, set_flag};
use crate::{Appended, JitFile, Process, Warning};

/// A file's time comes from a coarse clock, which can lag by this many nanoseconds on a busy machine.
const FILE_TIME_LAG: u64 = 1_000_000_000;

#[derive(Default)]
pub(super) struct MapFile {
    pub process: Process,
    /// When the process was forked or called exec, or 0 if that was before the recording.
    started: u64,
    /// When another process with its pid started, which writes to the same path.
    superseded: u64,
    /// The lines that are stored in the recording.
    carried: OnceLock<LoadedMap>,
    file: OnceLock<io::Result<LoadedMap>>,
    /// How often more of the file was read.
    refreshes: usize,
    /// Whether an address went unnamed because there is no map at all.
    pub was_missed: AtomicBool,
    /// Whether an address went unnamed because several functions had it.
    was_ambiguous: AtomicBool,
    /// Whether an address went unnamed because the file is not the one that the process wrote.
    was_foreign: AtomicBool,
}

struct LoadedMap {
    map: PerfMap,
    /// When the map was last written, in nanoseconds since 1970.
    modified: u64,
    is_process_running: bool,
    appended: Appended,
}

impl MapFile {
    pub fn new(process: Process, started: u64) -> Self {
        Self { process, started, superseded: u64::MAX, ..Self::default() }
    }

    pub fn supersede(&mut self, time: u64) {
        // A synthesized record has no time, and only describes the same process again.
        if time > self.started {
            self.superseded = time;
        }
    }

    fn sizes<'m>(&self, metadata: &'m Metadata) -> &'m [MapSize] {
        let observed = metadata.attachments.names.observations.as_ref();
        observed.and_then(|it| it.perf_maps.get(&self.process.pid)).map_or(&[], Vec::as_slice)
    }

    /// A number that grows with each look that the recorder had taken at the map by this time.
    pub fn generation(&self, time: u64, sources: SymbolSources<'_>) -> usize {
        self.refreshes + self.sizes(sources.metadata).partition_point(|size| size.time <= time)
    }

    pub fn lookup(&self, address: u64, time: u64, sources: SymbolSources<'_>) -> MapLookup<'_> {
        let carried = || self.look_in_recording(address, time, sources.metadata);
        let own = || self.look_in_file(address, time, sources);
        // A compiler can write its map after the recording has ended, and what an unfinished
        // recording carries can lack the newest lines.
        let is_checkpoint = sources.metadata.is_checkpoint;
        match if is_checkpoint { own() } else { carried() } {
            MapLookup::Nothing if is_checkpoint => carried(),
            MapLookup::Nothing => own(),
            listed => listed,
        }
    }

    fn look_in_recording(&self, address: u64, time: u64, metadata: &Metadata) -> MapLookup<'_> {
        let Some(excerpt) = metadata.attachments.names.perf_maps.get(&self.process.pid) else {
            return MapLookup::Nothing;
        };
        let carried = self.carried.get_or_init(|| {
            let (map, appended) = (PerfMap::parse(&excerpt.text), Appended::default());
            LoadedMap { map, modified: excerpt.modified, is_process_running: false, appended }
        });
        self.find(carried, &excerpt.sizes, address, time, metadata)
    }

    fn look_in_file(&self, address: u64, time: u64, sources: SymbolSources<'_>) -> MapLookup<'_> {
        let metadata = sources.metadata;
        let file = self.file.get_or_init(|| {
            let contents = sources.host.jit_file(self.process, JitFile::Map)?;
            Ok(LoadedMap {
                map: PerfMap::parse(&contents.bytes),
                modified: contents.modified,
                is_process_running: contents.is_process_running,
                appended: contents.appended,
            })
        });
        match file {
            Ok(file) => self.find(file, self.sizes(metadata), address, time, metadata),
            Err(_) => MapLookup::Nothing,
        }
    }

    fn find<'a>(
        &self,
        loaded: &'a LoadedMap,
        sizes: &[MapSize],
        address: u64,
        time: u64,
        metadata: &Metadata,
    ) -> MapLookup<'a> {
        let Some(written) = self.written_at(loaded, sizes, time, metadata) else {
            set_flag(&self.was_foreign);
            return MapLookup::Nothing;
        };
        let listed = loaded.map.lookup(address, written);
        if listed == MapLookup::Several {
            set_flag(&self.was_ambiguous);
        }
        listed
    }

    /// How much of the map had been written at this time, or `None` if it is not that time's map.
    fn written_at(
        &self,
        loaded: &LoadedMap,
        sizes: &[MapSize],
        time: u64,
        metadata: &Metadata,
    ) -> Option<Written> {
        if let Some(clock) = metadata.header.clock.filter(|_| self.started != 0)
            && loaded.modified.saturating_add(FILE_TIME_LAG) < clock.wall_time_of(self.started)
        {
            return None;
        }
        // A sample that has no time could have been taken at any time.
        let sizes = if time == 0 { &[] } else { sizes };
        let sizes = &sizes[..sizes.partition_point(|size| size.time < self.superseded)];
        let (earlier, later) = sizes.split_at(sizes.partition_point(|size| size.time <= time));
        let before = earlier.last().filter(|size| size.time >= self.started);
        let (after, is_same) = (later.first(), |size: &&MapSize| loaded.matches(size));
        match after.or(before) {
            None if self.superseded != u64::MAX => None,
            // `jcmd` writes the whole map anew. Any other process that did so has taken over the pid.
            Some(nearest) if !is_same(&nearest) => {
                let is_own = loaded.is_process_running && self.superseded == u64::MAX;
                is_own.then_some(Written::UNKNOWN)
            }
            _ => Some(Written {
                at_least: before.filter(is_same).map_or(0, |it| it.size),
                at_most: after.map_or(u64::MAX, |it| it.size),
            }),
        }
    }

    /// Whether it was looked for, and neither the recording nor the machine has it.
    pub fn is_missing(&self) -> bool {
        self.carried.get().is_none()
            && matches!(self.file.get(), Some(Err(error)) if error.kind() == ErrorKind::NotFound)
    }

    pub fn refresh(&mut self, metadata: &Metadata) {
        let latest = self.sizes(metadata).last();
        match self.file.get_mut() {
            Some(Ok(file)) => {
                let more = file.appended.read();
                if let Some(more) = &more {
                    file.map.extend(more);
                    file.modified = u64::MAX;
                }
                if file.is_process_running && latest.is_some_and(|size| !file.matches(size)) {
                    self.file = OnceLock::new();
                } else if more.is_none() {
                    return;
                }
            }
            Some(Err(_)) => self.file = OnceLock::new(),
            None => return,
        }
        self.refreshes += 1;
    }

    pub fn warning(&self) -> Option<Warning> {
        let reason = match self.file.get() {
            Some(Err(error)) if error.kind() != ErrorKind::NotFound => error.to_string(),
            _ if self.was_foreign.load(Ordering::Relaxed) => {
                "it was written by another process of that id, or written anew since".into()
            }
            _ if self.was_ambiguous.load(Ordering::Relaxed) => {
                "it has several functions at one address and no times; a jitdump file has them"
                    .into()
            }
            Some(Ok(file)) => {
                format!("line {} is not 'START SIZE NAME'", file.map.first_bad_line()?)
            }
            _ => return None,
        };
        Some(Warning::BadJitFile { path: format!("/tmp/perf-{}.map", self.process.pid), reason })
    }
}

impl LoadedMap {
    /// Whether it is the map that the recorder saw, with or without later lines.
    fn matches(&self, size: &MapSize) -> bool {
        self.map.checksum_at(size.size) == Some(size.checksum)
    }
}
