//! The names of the sampled addresses in programs and libraries.

use std::collections::BTreeMap;
use std::mem::take;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::SystemTime;

use probeline_analysis::state::path_of;
use probeline_host::build_id_cache::BuildIdCache;
use probeline_host::diagnostics::{verbose, warn};
use probeline_host::mapped::{self, Mappers};
use probeline_perf_data::{FileExcerpt, NamedFile};
use probeline_symbols::Excerpt;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::code_map::{MappedCode, ProcessFiles};

#[derive(Default)]
pub struct ProgramNames {
    files: BTreeMap<NamedFile, SampledFile>,
    /// The offsets that have been noted and not named, by the address of their mapping in our memory.
    noted: FxHashMap<usize, Noted>,
}

struct Noted {
    mapping: Arc<MappedCode>,
    /// A process that has the mapping.
    pid: i32,
    offsets: Vec<u64>,
}

#[derive(Default)]
struct SampledFile {
    path: Vec<u8>,
    mappers: Mappers,
    offsets: FxHashSet<u64>,
    excerpt: FileExcerpt,
}

impl ProgramNames {
    pub fn note(
        &mut self,
        mapping: &Arc<MappedCode>,
        pid: i32,
        offsets: impl Iterator<Item = u64>,
    ) {
        let new = || Noted { mapping: mapping.clone(), pid, offsets: Vec::new() };
        self.noted.entry(Arc::as_ptr(mapping).addr()).or_insert_with(new).offsets.extend(offsets);
    }

    /// Names what has been noted, and returns what that adds to each file.
    pub fn new_excerpts(&mut self) -> BTreeMap<NamedFile, FileExcerpt> {
        let mut by_file = BTreeMap::new();
        for noted in take(&mut self.noted).into_values() {
            let name = noted.mapping.loaded(noted.pid).and_then(|it| noted.mapping.name(it));
            let Some(name) = name else { continue };
            let all = by_file.entry(name).or_insert_with(|| Noted {
                mapping: noted.mapping,
                offsets: Vec::new(),
                ..noted
            });
            all.offsets.extend(noted.offsets);
        }
        let named =
            |(name, noted): (NamedFile, Noted)| Some((name.clone(), self.name(name, noted)?));
        by_file.into_iter().filter_map(named).collect()
    }

    fn name(
        &mut self,
        name: NamedFile,
        Noted { mapping, pid, mut offsets }: Noted,
    ) -> Option<FileExcerpt> {
        let loaded = mapping.loaded(pid)?;
        let until = if let NamedFile::Plain(..) = name { loaded.until() } else { 0 };
        let file = self.files.entry(name).or_default();
        (file.path, file.mappers) = (mapping.path().to_vec(), mapping.mappers(pid));
        offsets.retain(|&offset| file.offsets.insert(offset));
        // Some exports give the first line of each function.
        let start = |&offset: &u64| offset.checked_sub(loaded.binary.lookup(offset)?.offset);
        let starts: Vec<_> =
            offsets.iter().filter_map(start).filter(|&it| file.offsets.insert(it)).collect();
        offsets.extend(starts);
        offsets.sort_unstable();
        let piece = (!offsets.is_empty())
            .then(|| Excerpt::encode(&loaded.binary, &ProcessFiles::of(pid), &offsets));
        let is_news = piece.is_some() || until > file.excerpt.until;
        file.excerpt.until = until.max(file.excerpt.until);
        file.excerpt.pieces.extend(piece.clone());
        is_news.then(|| FileExcerpt { until, pieces: Vec::from_iter(piece) })
    }

    pub fn all_excerpts(self) -> BTreeMap<NamedFile, FileExcerpt> {
        self.files.into_iter().map(|(name, file)| (name, file.excerpt)).collect()
    }

    /// Copies the sampled files to the build-id cache, for perf and for readers that need their code.
    pub fn keep_in_cache(&self) {
        let Some(cache) = BuildIdCache::configured().filter(|_| !self.files.is_empty()) else {
            return;
        };
        let started = SystemTime::now();
        let identified = self.files.iter().filter_map(|(name, file)| match name {
            NamedFile::Build(id) => Some((id, file)),
            NamedFile::Plain(..) => None,
        });
        // Those that the cache has are renewed first, so that no new one takes their room.
        let absent: Vec<_> = identified.filter(|(id, _)| !cache.renew(id)).collect();
        for (id, SampledFile { path, mappers, .. }) in absent {
            let Some(found) = mapped::find_by_build_id(path_of(path), id, mappers) else {
                continue;
            };
            if let Err(error) = cache.keep(&found.file, id, started) {
                let (path, folder) = (path_of(path).display(), cache.folder.display());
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
}
