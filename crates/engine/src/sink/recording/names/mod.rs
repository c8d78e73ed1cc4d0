//! Gives a recording what its readers need to name its addresses, on any machine and any day.
//!
//! An [`Observer`] notes what can change while the recording goes on. The rest is worked out from
//! the finished file, after its last record, so draining does none of it.

mod map_sizes;
mod module_changes;
mod observer;
mod scan;

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::SystemTime;

use anyhow::Result;
use probeline_analysis::state::path_of;
use probeline_analysis::{JitFile, Process};
use probeline_host::build_id_cache::BuildIdCache;
use probeline_host::diagnostics::{verbose, warn};
use probeline_host::jit_files::JitFileSearch;
use probeline_host::{kernel, mapped};
use probeline_perf_data::write::{BuildId, Features, SyntheticRecords};
use probeline_perf_data::{MapExcerpt, MapSize, Names, Observations, RawRecording};
use probeline_symbols::jit::PerfMap;
use probeline_sys::mapped_file::MappedFile;

pub use self::observer::Observer;
use self::scan::RecordScan;
use crate::plan::BuildIds;

/// The most that a file carries of perf maps. Readers find the rest in the maps themselves.
const MAX_EXCERPTS_SIZE: usize = 64 << 20;

pub struct FileTrailer {
    /// These must be the file's last records: a reader looks for them there.
    pub records: Vec<u8>,
    /// Each event's number of samples, up to the last event that has any.
    pub samples: Vec<u64>,
}

/// `file` has a checkpoint after its last record. Build ids are added to `features`.
pub fn complete(
    file: &MappedFile,
    features: &mut Features,
    build_ids: BuildIds,
    observations: Observations,
) -> Result<FileTrailer> {
    let mut recording = RawRecording::open(file)?;
    let scan = RecordScan::of(&mut recording, file);
    for ((path, _), versions) in &observations.files {
        for version in versions {
            let (path, id) = (path.clone(), version.build_id.clone());
            features.add_build_id(&BuildId { path, id, is_kernel: false });
        }
    }
    if build_ids == BuildIds::Kept && !scan.samples.is_empty() {
        keep_sampled_files(&scan, &observations);
    }
    let names = Names {
        kernel_symbols: scan.kernel.symbols(),
        // Its build id is not listed, since perf would then look for it only in its cache.
        vdso: scan.is_vdso_sampled().then(kernel::vdso).and_then(Result::ok).map(Arc::new),
        perf_maps: excerpts(&scan, &observations),
        observations: Some(observations),
        ..Names::default()
    };
    let mut records = SyntheticRecords::new(&recording.metadata.events[0].attr);
    records.names(&names)?;
    Ok(FileTrailer { records: records.as_bytes().to_vec(), samples: scan.samples })
}

fn keep_sampled_files(scan: &RecordScan, observations: &Observations) {
    let Some(cache) = BuildIdCache::configured() else { return };
    let started = SystemTime::now();
    let mut absent = Vec::new();
    for (file, mappers) in scan.sampled_files() {
        let versions = file.inode.and_then(|it| observations.files.get(&(file.path.clone(), it)));
        let observed = versions.into_iter().flatten().map(|version| &version.build_id);
        let ids = observed.chain(&file.build_id).filter(|id| !cache.renew(id));
        absent.extend(ids.map(|id| (path_of(&file.path), id, mappers)));
    }
    for (path, id, mappers) in absent {
        let Some(found) = mapped::find_by_build_id(path, id, mappers) else { continue };
        if !cache.renew(id)
            && let Err(error) = cache.keep(&found.file, id, started)
        {
            let (path, folder) = (path.display(), cache.folder.display());
            let text = format!("cannot keep {path} in {folder}: {error}");
            // A run that switches files would say the same for each.
            static HAS_WARNED: AtomicBool = AtomicBool::new(false);
            if found.is_at_path || HAS_WARNED.swap(true, Ordering::Relaxed) {
                verbose(text);
            } else {
                warn(text);
            }
        }
    }
}

/// The lines of perf maps that the samples need. A map goes with its container, and another
/// process of the same id overwrites it.
fn excerpts(scan: &RecordScan, observations: &Observations) -> BTreeMap<i32, MapExcerpt> {
    let (mut excerpts, mut room) = (BTreeMap::new(), MAX_EXCERPTS_SIZE);
    for process in scan.sampled_compilers() {
        let sizes = observations.perf_maps.get(&process.pid).map_or(&[][..], Vec::as_slice);
        if let Ok(excerpt) = excerpt(process, sizes, scan)
            && let Some(left) = room.checked_sub(excerpt.text.len() + size_of_val(sizes))
        {
            excerpts.insert(process.pid, excerpt);
            room = left;
        }
    }
    excerpts
}

fn excerpt(process: Process, sizes: &[MapSize], scan: &RecordScan) -> io::Result<MapExcerpt> {
    let contents = JitFileSearch::of(process).read(JitFile::Map, false)?;
    let whole = PerfMap::parse(&contents.bytes);
    let excerpt = whole.excerpt(|addresses| scan.is_sampled(addresses));
    let sizes = sizes.iter().filter_map(|seen| {
        if whole.checksum_at(seen.size) == Some(seen.checksum) {
            let size = excerpt.size_at(seen.size);
            return Some(MapSize { size, checksum: excerpt.map.checksum_at(size)?, ..*seen });
        }
        // The map was written anew. Unless that was by the same process, no reader may take it for
        // the one of that time, so it gets a size that it never had.
        (!contents.is_process_running).then_some(MapSize { size: u64::MAX, ..*seen })
    });
    let (sizes, text) = (sizes.collect(), excerpt.map.text().to_vec());
    Ok(MapExcerpt { text, modified: contents.modified, sizes })
}
