//! Finds the names for the addresses in one file's records.

use std::collections::BTreeMap;
use std::fs::File;
use std::sync::Arc;

use anyhow::Result;
use probeline_analysis::state::VDSO_PATH;
use probeline_host::clocks::event_time;
use probeline_host::diagnostics::warn;
use probeline_perf_data::write::{BuildId, Features, SyntheticRecords};
use probeline_perf_data::{MapSize, Names, Observations, SideBand};
use probeline_symbols::jit;
use rustc_hash::FxHashSet;

use super::generated::GeneratedNames;
use super::programs::ProgramNames;
use super::runtimes::Runtimes;
use super::scan::{RecordScan, UserAddress};
use super::tail::Tail;
use crate::code_map::{Code, CodeMap, Purpose};
use crate::plan::BuildIds;
use crate::source::EventIndex;

/// A sample can reach the file this many nanoseconds after the exit of its process has.
const LATEST_ARRIVAL: u64 = 10_000_000_000;

pub struct FileTrailer {
    /// These must be the file's last records: a reader looks for them there.
    pub records: Vec<u8>,
    /// Each event's number of samples, up to the last event that has any.
    pub samples: Vec<u64>,
    /// What the user can do to get the names that are missing.
    pub advice: Vec<String>,
}

pub struct Namer {
    tail: Tail,
    events: EventIndex,
    build_ids: BuildIds,
    scan: RecordScan,
    code: CodeMap,
    /// The addresses of the last pass. One CPU's mappings can be stored after another's samples.
    earlier: FxHashSet<UserAddress>,
    programs: ProgramNames,
    generated: GeneratedNames,
    runtimes: Runtimes,
    /// Its image, once it has been sampled.
    vdso: Option<Arc<Vec<u8>>>,
}

impl Namer {
    /// The file's records start at `offset`.
    pub fn new(
        file: File,
        offset: u64,
        events: EventIndex,
        build_ids: BuildIds,
        has_snapshots: bool,
    ) -> Self {
        let code = CodeMap::new(Purpose::Naming, events.first().clockid, has_snapshots);
        let (scan, earlier, programs, generated, runtimes, vdso) = Default::default();
        Self {
            tail: Tail::new(file, offset),
            events,
            build_ids,
            scan,
            code,
            earlier,
            programs,
            generated,
            runtimes,
            vdso,
        }
    }

    /// The names that the records up to `end` add. `sizes` are those that perf maps have had.
    pub(super) fn next_piece(&mut self, end: u64, sizes: &BTreeMap<i32, Vec<MapSize>>) -> Names {
        let (had_vdso, start) = (self.vdso.is_some(), event_time(self.events.first().clockid));
        self.read(end);
        let piece = Names {
            kernel_symbols: Vec::from_iter(self.scan.kernel.new_symbols()),
            vdso: self.vdso.clone().filter(|_| !had_vdso),
            excerpts: self.programs.new_excerpts(),
            ..self.generated.new_excerpts(sizes)
        };
        self.code.forget_before(start.unwrap_or(0).saturating_sub(LATEST_ARRIVAL), |_| {});
        piece
    }

    pub(super) fn complete(
        mut self,
        end: u64,
        features: &mut Features,
        observations: Observations,
    ) -> Result<FileTrailer> {
        self.read(end);
        self.scan.kernel.new_symbols();
        self.programs.new_excerpts();
        for ((path, _), versions) in &observations.files {
            for version in versions {
                let (path, id) = (path.clone(), version.build_id.clone());
                features.add_build_id(&BuildId { path, id, is_kernel: false });
            }
        }
        if self.build_ids == BuildIds::Kept {
            self.programs.keep_in_cache();
        }
        let generated = self.generated.all_excerpts(&observations.perf_maps);
        let names = Names {
            kernel_symbols: Vec::from_iter(self.scan.kernel.all_symbols()),
            // Its build id is not listed, since perf would then look for it only in its cache.
            vdso: self.vdso,
            excerpts: self.programs.all_excerpts(),
            observations: Some(observations),
            ..generated
        };
        let mut records = SyntheticRecords::new(self.events.first());
        records.names(&names)?;
        let advice = self.runtimes.advice(self.generated.undescribed());
        Ok(FileTrailer { records: records.as_bytes().to_vec(), samples: self.scan.samples, advice })
    }

    /// Notes the addresses in the records up to `end`, each with the code that it lies in.
    fn read(&mut self, end: u64) {
        let read = self.tail.read(end, |record| {
            self.scan.take(record, &self.events);
            if CodeMap::follows(record) {
                self.code.take(record);
            }
        });
        // The rest of the file is still worth finishing.
        if let Err(error) = read {
            warn(format_args!("some names may be missing: {error}"));
        }
        let mut changed = FxHashSet::default();
        self.code.advance(u64::MAX, &self.events, |_, change, _| match change {
            SideBand::Mmap(mmap) => {
                changed.insert(mmap.pid);
                self.runtimes.watch(mmap);
                if jit::is_dump_path(mmap.path) {
                    self.generated.note_dump(mmap);
                }
            }
            SideBand::Fork(task) => _ = changed.insert(task.pid),
            _ => {}
        });
        let (new, earlier) = (self.scan.take_user_addresses(), std::mem::take(&mut self.earlier));
        let again = earlier.into_iter().filter(|(pid, ..)| changed.contains(pid));
        new.iter().copied().chain(again).for_each(|address| self.note(address));
        self.earlier = new;
    }

    /// A name too many does no harm, so an address is looked up in all that its process has had there.
    fn note(&mut self, (pid, address, may_return): UserAddress) {
        for found in self.code.all_of(pid).filter_map(|space| space.find(address)) {
            match found {
                (&Code::Generated(compiler), _) => self.generated.note(address, [pid, compiler]),
                (Code::File(file), _) if file.path() == VDSO_PATH => {
                    self.vdso = self
                        .vdso
                        .take()
                        .or_else(|| probeline_host::kernel::vdso().ok().map(Arc::new));
                }
                (Code::File(file), offset) if self.build_ids >= BuildIds::Identified => {
                    self.programs.note(
                        file,
                        pid,
                        offset.saturating_sub(may_return.into())..=offset,
                    );
                }
                (Code::File(_), _) => {}
            }
        }
    }
}
