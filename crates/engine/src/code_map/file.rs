//! The programs and libraries that processes map, each opened when a sample first needs it.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI32, AtomicU64};
use std::sync::{Arc, OnceLock};

use probeline_analysis::state::{VDSO_PATH, path_of};
use probeline_host::clocks::{event_time, event_time_at};
use probeline_host::files::LocalFiles;
use probeline_host::mapped::{self, Mappers};
use probeline_host::process_root::ProcessRoot;
use probeline_host::{kernel, tasks};
use probeline_perf_data::{Inode, Mmap, NamedFile};
use probeline_symbols::{Binary, Bytes, Files};
use probeline_sys::mapped_file::MappedFile;
use rustc_hash::FxHashMap;

/// A file that nothing maps stays open for this many nanoseconds, in case it is run again.
const KEPT_FOR: u64 = 5_000_000_000;

/// What files are loaded for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Unwinding,
    Naming,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct FileKey {
    path: Vec<u8>,
    inode: Option<Inode>,
    /// With `--buildid-mmap` this stands in for the inode.
    build_id: Option<Vec<u8>>,
}

struct CodeFile {
    key: FileKey,
    purpose: Purpose,
    clock: i32,
    loaded: OnceLock<LoadedFile>,
    /// The last process through which it could not be opened.
    failed_for: AtomicI32,
    last_mapped: AtomicU64,
}

/// A file that was found, as it was then.
pub struct LoadedFile {
    pub binary: Binary,
    /// Its open file, and when that last changed. The vDSO has none.
    file: Option<(File, u64)>,
    /// When it last changed, on the samples' clock.
    since: u64,
    /// When it was last seen unchanged.
    until: AtomicU64,
}

/// One mapping of a file.
pub struct MappedCode {
    file: Arc<CodeFile>,
    addresses: Range<u64>,
    time: u64,
    /// Whether the file that was loaded is the one that was mapped.
    is_same: OnceLock<bool>,
}

pub struct CodeFiles {
    all: FxHashMap<FileKey, Arc<CodeFile>>,
    purpose: Purpose,
    clock: i32,
    /// The time that stands for that of the mappings which were there before.
    start: u64,
}

impl CodeFiles {
    pub fn new(purpose: Purpose, clock: i32) -> Self {
        Self { all: FxHashMap::default(), purpose, clock, start: event_time(clock).unwrap_or(0) }
    }

    pub fn mapped_by(&mut self, mmap: &Mmap<'_>, time: u64) -> Arc<MappedCode> {
        let time = if time == 0 { self.start } else { time };
        let key = FileKey {
            path: mmap.path.to_vec(),
            inode: mmap.inode,
            build_id: mmap.build_id.map(<[u8]>::to_vec),
        };
        let loaded = self.all.get(&key).and_then(|file| file.loaded.get());
        if loaded.is_some_and(|loaded| !loaded.is_unchanged_at(time)) {
            self.all.remove(&key);
        }
        let file = self.all.entry(key).or_insert_with_key(|key| {
            let (loaded, failed_for, last_mapped) = Default::default();
            Arc::new(CodeFile {
                key: key.clone(),
                purpose: self.purpose,
                clock: self.clock,
                loaded,
                failed_for,
                last_mapped,
            })
        });
        file.last_mapped.store(time, Relaxed);
        let addresses = mmap.start..mmap.start.saturating_add(mmap.len);
        Arc::new(MappedCode { file: file.clone(), addresses, time, is_same: OnceLock::new() })
    }

    /// An open file keeps its file system busy, and its room if it is deleted.
    pub fn forget_unused(&mut self, now: u64) {
        let is_recent =
            |file: &CodeFile| file.last_mapped.load(Relaxed).saturating_add(KEPT_FOR) > now;
        self.all.retain(|_, file| Arc::strong_count(file) > 1 || is_recent(file));
    }
}

impl LoadedFile {
    /// `time` has passed.
    fn is_unchanged_at(&self, time: u64) -> bool {
        let Some((file, changed)) = &self.file else { return true };
        let is_unchanged = file.metadata().is_ok_and(|it| mapped::last_change(&it) == *changed);
        if is_unchanged {
            self.until.fetch_max(time, Relaxed);
        }
        is_unchanged
    }

    /// When it was last seen unchanged.
    pub fn until(&self) -> u64 {
        self.until.load(Relaxed)
    }
}

impl MappedCode {
    pub fn path(&self) -> &[u8] {
        &self.file.key.path
    }

    /// The process with this id, as one that has the mapping.
    pub fn mappers(&self, pid: i32) -> Mappers {
        Mappers::one(pid.cast_unsigned(), self.addresses.clone())
    }

    /// Its file, which the process with this id has mapped, if that can still be found.
    #[inline]
    pub fn loaded(&self, pid: i32) -> Option<&LoadedFile> {
        let loaded = self.file.loaded.get().or_else(|| self.load(pid))?;
        // A process that still runs has the file as it is now, whatever has been done to that.
        let is_same = || {
            loaded.since <= self.time
                || tasks::has_mapped(pid.cast_unsigned(), self.addresses.start)
        };
        self.is_same.get_or_init(is_same).then_some(loaded)
    }

    /// How a recording refers to the file that was loaded.
    pub fn name(&self, loaded: &LoadedFile) -> Option<NamedFile> {
        let plain =
            || Some(NamedFile::Plain(self.path().to_vec(), self.file.key.inode?, loaded.since));
        loaded.binary.build_id().map(|id| NamedFile::Build(id.to_vec())).or_else(plain)
    }

    /// Whether it is of a program, which is never unloaded, and a new mapping starts inside it.
    pub fn is_program_at(&self, new: &Mmap<'_>) -> bool {
        self.addresses.contains(&new.start)
            && self.loaded(new.pid).is_some_and(|it| it.binary.is_program())
    }

    #[cold]
    fn load(&self, pid: i32) -> Option<&LoadedFile> {
        if self.file.failed_for.swap(pid, Relaxed) == pid {
            return None;
        }
        let (FileKey { path, inode, build_id }, clock) = (&self.file.key, self.file.clock);
        let until = event_time(clock).ok()?.into();
        let (binary, file, since) = if path == VDSO_PATH {
            (Binary::from_bytes(Arc::new(kernel::vdso().ok()?), None).ok()?, None, 0)
        } else {
            let (path, mappers) = (path_of(path), self.mappers(pid));
            let found = match build_id {
                Some(id) => mapped::find_by_build_id(path, id, &mappers)?,
                None => mapped::find(path, inode.as_ref()?.number, &mappers)?,
            };
            let contents = Arc::new(MappedFile::new(&found.file).ok()?);
            let binary = Binary::with_contents(&ProcessFiles::of(pid), path, contents).ok()?;
            // The time is read afterwards, so that it is no earlier than the change that was loaded.
            let changed = mapped::last_change(&found.file.metadata().ok()?);
            (binary, Some((found.file, changed)), event_time_at(clock, changed).ok()?)
        };
        let binary =
            if self.file.purpose == Purpose::Naming { binary.for_excerpt() } else { binary };
        Some(self.file.loaded.get_or_init(|| LoadedFile { binary, file, since, until }))
    }
}

/// Where the debug files of a process are: in its own root, or else in ours. No server is asked.
pub struct ProcessFiles(Option<ProcessRoot>);

impl ProcessFiles {
    pub fn of(pid: i32) -> Self {
        Self(ProcessRoot::of(pid.cast_unsigned()).ok())
    }
}

impl Files for ProcessFiles {
    fn read(&self, path: &Path) -> io::Result<Bytes> {
        match self.0.as_ref().and_then(|root| root.open(path).ok()) {
            Some(file) => Ok(Arc::new(MappedFile::new(&file)?)),
            None => LocalFiles.read(path),
        }
    }
}
