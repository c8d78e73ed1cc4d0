//! Names for generated code: which perf maps and jitdump files describe each process.

use std::collections::BTreeSet;
use std::sync::atomic::Ordering;

use probeline_perf_data::Metadata;
use probeline_symbols::jit::{JitDump, MapLookup};
use rustc_hash::FxHashMap;
use slab::Slab;

use super::jit_dump::DumpFile;
use super::object::Code;
use super::perf_map::MapFile;
use super::{SymbolSources, set_flag};
use crate::{Process, Warning};

/// The most files that are searched for a process's names: its own and its nearest ancestors'.
const MAX_FILES: usize = 16;

/// The files that describe the generated code of one process, its own first.
#[derive(Clone, Default)]
pub(crate) struct JitSources {
    maps: Vec<JitSource>,
    dumps: Vec<JitSource>,
}

#[derive(Clone, Copy)]
struct JitSource {
    /// The file's index in [`JitFiles`].
    file: usize,
    /// A child has its parent's code as that was at the fork, whatever the parent does later.
    until: u64,
}

impl JitSources {
    pub fn is_empty(&self) -> bool {
        self.maps.is_empty() && self.dumps.is_empty()
    }

    pub fn has_map(&self) -> bool {
        !self.maps.is_empty()
    }
}

fn add_own(jit_sources: &mut Vec<JitSource>, file: usize) {
    jit_sources.insert(0, JitSource { file, until: u64::MAX });
    jit_sources.truncate(MAX_FILES);
}

/// The indices of the maps that these processes have, and those of their dumps.
fn files_of<'a>(processes: impl Iterator<Item = &'a JitSources>) -> [BTreeSet<usize>; 2] {
    let (mut maps, mut dumps) = (BTreeSet::new(), BTreeSet::new());
    for sources in processes {
        maps.extend(sources.maps.iter().map(|it| it.file));
        dumps.extend(sources.dumps.iter().map(|it| it.file));
    }
    [maps, dumps]
}

/// The perf maps and jitdump files of all processes. Each is read when it is first needed.
#[derive(Default)]
pub(crate) struct JitFiles {
    maps: Slab<MapFile>,
    dumps: Slab<DumpFile>,
    /// For each pid, the map of the latest process that had that pid.
    latest_maps: FxHashMap<i32, usize>,
}

impl JitFiles {
    /// Notes that a process, which started at this time, has memory that it can generate code in.
    pub fn add_map(&mut self, own: &mut JitSources, process: Process, started: u64) {
        let file = self.maps.insert(MapFile::new(process, started));
        if let Some(earlier) = self.latest_maps.insert(process.pid, file) {
            self.maps[earlier].supersede(started);
        }
        add_own(&mut own.maps, file);
    }

    /// Notes that a process has announced a jitdump file.
    pub fn add_dump(&mut self, own: &mut JitSources, process: Process, path: &[u8]) {
        let is_known = |it: &JitSource| it.until == u64::MAX && self.dumps[it.file].path == path;
        if !own.dumps.iter().any(is_known) {
            add_own(&mut own.dumps, self.dumps.insert(DumpFile::new(process, path)));
        }
    }

    /// Forgets the files that none of these processes has.
    pub fn keep_only<'a>(&mut self, living: impl Iterator<Item = &'a JitSources>) {
        let [maps, dumps] = files_of(living);
        self.maps.retain(|file, _| maps.contains(&file));
        self.latest_maps.retain(|_, file| maps.contains(file));
        self.dumps.retain(|file, _| dumps.contains(&file));
    }

    /// Adapts a copy of a parent's sources for the child that it forked at this time.
    pub fn inherit(&mut self, copy: &mut JitSources, child: i32, time: u64) {
        for source in copy.maps.iter_mut().chain(&mut copy.dumps) {
            source.until = source.until.min(time);
        }
        if let Some(parents) = copy.maps.first() {
            let process = Process { pid: child, ..self.maps[parents.file].process };
            self.add_map(copy, process, time);
        }
    }

    /// A number that grows whenever an address of the process may come to mean something else.
    /// No record announces those changes.
    #[inline]
    pub fn generation(&self, of: &JitSources, time: u64, sources: SymbolSources<'_>) -> u64 {
        let of_maps = of.maps.iter().map(|it| self.maps[it.file].generation(time, sources));
        let of_dumps = of.dumps.iter().map(|it| self.dumps[it.file].generation(time, sources));
        of_maps.chain(of_dumps).sum::<usize>() as u64
    }

    /// What lay at `address` at this time. `object` is the name of the memory that holds it.
    pub fn code<'a>(
        &'a self,
        of: &JitSources,
        object: &'a str,
        address: u64,
        time: u64,
        sources: SymbolSources<'_>,
    ) -> Code<'a> {
        let in_dumps = of.dumps.iter().filter_map(|it| {
            let file = &self.dumps[it.file];
            Some((file, file.function_at(address, time.min(it.until), sources)?))
        });
        if let Some((file, (dump, function))) = in_dumps.max_by_key(|(_, (_, it))| it.time)
            && let Some(binary) = dump.binary(function, sources.host.spelling())
        {
            let offset = JitDump::CODE_OFFSET + (address - function.addresses.start);
            return Code::InFile { object: &file.name, binary, offset };
        }
        for source in &of.maps {
            match self.maps[source.file].lookup(address, time.min(source.until), sources) {
                MapLookup::Function(symbol) => {
                    return Code::Generated { object, symbol: Some(symbol) };
                }
                MapLookup::Several => break,
                MapLookup::Nothing => {}
            }
        }
        if of.dumps.is_empty()
            && of.maps.iter().all(|it| self.maps[it.file].is_missing())
            && let Some(own) = of.maps.first()
        {
            set_flag(&self.maps[own.file].was_missed);
        }
        Code::Generated { object, symbol: None }
    }

    /// Reads what was added to the files of these processes, while their recording goes on.
    pub fn refresh<'a>(&mut self, of: impl Iterator<Item = &'a JitSources>, metadata: &Metadata) {
        let [maps, dumps] = files_of(of);
        for file in maps {
            self.maps[file].refresh(metadata);
        }
        for file in dumps {
            self.dumps[file].refresh();
        }
    }

    pub fn warnings(&self) -> impl Iterator<Item = Warning> {
        let maps = || self.maps.iter().map(|(_, map)| map);
        let mut missed = maps().filter(|map| map.was_missed.load(Ordering::Relaxed));
        let missing = missed
            .next()
            .map(|first| Warning::NoJitFile { pid: first.process.pid, others: missed.count() });
        let of_dumps = self.dumps.iter().filter_map(|(_, dump)| dump.warning());
        missing.into_iter().chain(maps().filter_map(MapFile::warning)).chain(of_dumps)
    }
}
