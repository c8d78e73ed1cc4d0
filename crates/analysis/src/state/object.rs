//! The things that processes map, each loaded at most once and only when it is needed.

use std::collections::{BTreeMap, BTreeSet};
use std::io::ErrorKind;
use std::sync::{Arc, Mutex, OnceLock};

use probeline_format::{Identity, Inode, Metadata, Mmap};
use probeline_symbols::{Binary, Detail, Files, LoadError, SourceFrame, Symbol, jit};
use rustc_hash::FxHashMap;

use super::generated::{Dump, Map};
use super::{Sources, path_of};
use crate::text::escaped;
use crate::{Process, Warning};

/// How the paths of memory that no file backs begin.
const ANONYMOUS: [&str; 6] = ["//anon", "/dev/zero", "/anon_hugepage", "/SYSV", "[stack", "[heap]"];
/// The name under which a recording lists the vDSO.
pub const VDSO_PATH: &[u8] = b"[vdso]";

/// A program, a library or a piece of memory.
pub(crate) struct Object {
    /// Escaped.
    pub name: String,
    key: Key,
    /// The first that mapped it.
    process: Process,
    loaded: OnceLock<Result<Loaded, LoadError>>,
    map: OnceLock<Map>,
}

/// What tells objects apart. Files in two containers, or before and after a build, share a path.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Key {
    path: Vec<u8>,
    /// The id that came with the mapping, which outranks the recording's list of ids.
    build_id: Option<Vec<u8>>,
    inode: Option<Inode>,
    source: Source,
}

/// Where an object's symbols are.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Source {
    File,
    Vdso,
    Generated,
    Nowhere,
}

struct Loaded {
    binary: Arc<Binary>,
    may_differ: bool,
}

/// What is known of one address in a process.
#[derive(Clone, Copy)]
pub(crate) struct Code<'a> {
    /// The name of the object, escaped.
    pub object: &'a str,
    /// The file that describes the code, and the offset in it.
    pub file: Option<(&'a Binary, u64)>,
    /// For generated code that has no such file, what a perf map says.
    pub map: Option<(&'a Map, u64)>,
}

impl<'a> Code<'a> {
    pub fn symbol(self) -> Option<Symbol<'a>> {
        match self.file {
            Some((binary, offset)) => binary.lookup(offset),
            None => self.map.and_then(|(map, address)| map.lookup(address)),
        }
    }

    pub fn source_frames(self, files: &dyn Files, detail: Detail) -> Vec<SourceFrame<'a>> {
        let frames = self.file.map(|(binary, offset)| binary.source_frames(files, offset, detail));
        frames.unwrap_or_default()
    }
}

/// Whether a mapping is of code that no file backs.
pub fn is_generated_code(mmap: &Mmap<'_>) -> bool {
    mmap.executable && !mmap.kernel && is_anonymous(mmap.path)
}

fn is_anonymous(path: &[u8]) -> bool {
    ANONYMOUS.iter().any(|prefix| path.starts_with(prefix.as_bytes()))
}

#[derive(Default)]
pub(super) struct Objects {
    all: BTreeMap<Key, Arc<Object>>,
    /// By process.
    dumps: FxHashMap<i32, Dump>,
    /// Every container has a copy of the same libraries.
    by_build_id: Mutex<FxHashMap<Vec<u8>, Arc<Binary>>>,
}

impl Objects {
    /// The object, and the offset in it of the mapping's start.
    pub fn mapped_by(&mut self, mmap: &Mmap<'_>) -> (Arc<Object>, u64) {
        let process = Process { pid: mmap.pid, address: mmap.start };
        let source = match mmap.path {
            // The reader has only the vDSO of 64-bit tasks, which lies above 4 GiB.
            VDSO_PATH if mmap.start > u32::MAX.into() => Source::Vdso,
            _ if is_generated_code(mmap) => Source::Generated,
            [b'/', ..] if !is_anonymous(mmap.path) => Source::File,
            _ => Source::Nowhere,
        };
        if jit::is_dump_path(mmap.path) {
            self.dumps.entry(mmap.pid).or_insert_with(|| Dump::new(process, mmap.path));
        }
        let (path, offset) = match source {
            // perf names generated code after the file in which a JIT compiler would describe it.
            Source::Generated => (format!("/tmp/perf-{}.map", mmap.pid).into_bytes(), mmap.start),
            _ => (mmap.path.to_vec(), mmap.pgoff),
        };
        let inode = mmap.inode.filter(|inode| source == Source::File && inode.number != 0);
        let key = Key { path, build_id: mmap.build_id.map(<[u8]>::to_vec), inode, source };
        let object = self.all.entry(key).or_insert_with_key(|key| {
            let (loaded, map) = Default::default();
            Arc::new(Object { name: escaped(&key.path), key: key.clone(), process, loaded, map })
        });
        (Arc::clone(object), offset)
    }

    #[inline]
    pub fn dump_of(&self, pid: i32) -> Option<&Dump> {
        self.dumps.get(&pid)
    }

    /// What lay at `offset` in `object` at this time.
    #[inline]
    pub fn code<'a>(
        &'a self,
        object: &'a Object,
        offset: u64,
        time: u64,
        sources: Sources<'_>,
    ) -> Code<'a> {
        if object.key.source == Source::Generated {
            let dump = self.dump_of(object.process.pid);
            return dump.and_then(|dump| dump.code(offset, time, sources)).unwrap_or_else(|| {
                let map = object.map.get_or_init(|| Map::load(object.process, sources.host));
                Code { object: &object.name, file: None, map: Some((map, offset)) }
            });
        }
        let loaded = object.loaded.get_or_init(|| self.load(object, sources)).as_ref().ok();
        Code { object: &object.name, file: loaded.map(|it| (&*it.binary, offset)), map: None }
    }

    fn load(&self, object: &Object, sources: Sources<'_>) -> Result<Loaded, LoadError> {
        let is_gone = object.identity(sources.metadata) == Some(&Identity::Gone);
        if is_gone && !sources.host.has_chosen_files() {
            return Err(LoadError::Replaced);
        }
        let (_, build_id) = object.file(sources.metadata);
        let shared = build_id.and_then(|id| self.by_build_id.lock().ok()?.get(id).cloned());
        if let Some(binary) = shared {
            return Ok(Loaded { binary, may_differ: false });
        }
        let (binary, may_differ) = match (object.key.source, build_id) {
            (Source::File, Some(id)) => (object.load_identified(id, sources)?, false),
            (Source::File, None) => object.load_unidentified(sources)?,
            (Source::Vdso, _) => (load_vdso(build_id, sources)?, false),
            _ => return Err(not_found()),
        };
        let binary = Arc::new(binary.spelled(sources.host.spelling()));
        if let (Some(id), Ok(mut shared)) = (build_id, self.by_build_id.lock()) {
            shared.insert(id.to_vec(), Arc::clone(&binary));
        }
        Ok(Loaded { binary, may_differ })
    }

    pub fn warnings(&self) -> impl Iterator<Item = Warning> {
        let mut said = BTreeSet::new();
        let dumps: BTreeMap<_, _> = self.dumps.iter().collect();
        let of_objects = self.all.values().filter_map(|object| object.warning());
        (of_objects.chain(dumps.into_values().filter_map(Dump::warning)))
            .filter(move |warning| said.insert(warning.to_string()))
    }
}

impl Object {
    /// Whether offsets in it mean anything, as they do not in a heap or a stack.
    pub fn has_offsets(&self) -> bool {
        self.key.source != Source::Nowhere
    }

    /// The recorded path and build id.
    pub fn file<'a>(&'a self, metadata: &'a Metadata) -> (&'a [u8], Option<&'a [u8]>) {
        let Key { path, build_id, .. } = &self.key;
        let id = match self.identity(metadata) {
            Some(Identity::BuildId(id)) => Some(id),
            Some(Identity::Plain | Identity::Gone) => None,
            None => build_id.as_ref().or(metadata.build_ids.get(path)),
        };
        (path, id.map(Vec::as_slice))
    }

    fn identity<'a>(&self, metadata: &'a Metadata) -> Option<&'a Identity> {
        let files = Some(&metadata.attachments.names.files).filter(|files| !files.is_empty())?;
        files.get(&(self.key.path.clone(), self.key.inode?))
    }

    /// Any file with the build id will do. A failure is that of the file at the recorded path.
    fn load_identified(
        &self,
        id: &[u8],
        Sources { host, .. }: Sources,
    ) -> Result<Binary, LoadError> {
        let path = path_of(&self.key.path);
        Binary::load(host, path, Some(id)).or_else(|error| {
            let own = host.files_of(self.process);
            (own.and_then(|files| Binary::load(&*files, path, Some(id)).ok()))
                .or_else(|| Binary::load_stored(host, path, id))
                .ok_or(error)
        })
    }

    /// Also says whether the file may not be the recorded one.
    fn load_unidentified(
        &self,
        Sources { host, .. }: Sources,
    ) -> Result<(Binary, bool), LoadError> {
        let (path, inode) = (path_of(&self.key.path), self.key.inode.map(|inode| inode.number));
        let may_differ = host.may_differ(path, inode);
        if may_differ
            && let Some(files) = host.files_of(self.process)
            && !files.may_differ(path, inode)
        {
            return Ok((Binary::load(&*files, path, None)?, false));
        }
        Ok((Binary::load(host, path, None)?, may_differ))
    }

    fn warning(&self) -> Option<Warning> {
        let path = self.name.clone();
        if let Some(map) = self.map.get() {
            return map.fault().map(|reason| Warning::BadJitFile { path, reason });
        }
        match self.loaded.get()? {
            Ok(loaded) => loaded.may_differ.then_some(Warning::MayHaveChanged(path)),
            Err(error) => super::warning_of(path, error),
        }
    }
}

fn load_vdso(build_id: Option<&[u8]>, sources: Sources<'_>) -> Result<Binary, LoadError> {
    let Sources { kernel, metadata, host } = sources;
    if let Some(image) = &metadata.attachments.names.vdso {
        return Binary::from_bytes(image.clone(), build_id);
    }
    let running = || Binary::from_bytes(host.vdso()?, build_id);
    match build_id {
        Some(id) => (running().ok())
            .or_else(|| Binary::load_stored(host, path_of(VDSO_PATH), id))
            .ok_or_else(not_found),
        None if kernel.identity(metadata).is(&host.kernel()) => running(),
        None => Err(not_found()),
    }
}

fn not_found() -> LoadError {
    LoadError::Read(ErrorKind::NotFound.into())
}
