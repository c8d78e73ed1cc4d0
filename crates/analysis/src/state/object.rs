//! The things that processes map, each loaded at most once and only when it is needed.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use probeline_perf_data::{Identity, Inode, Metadata, Mmap, NamedFile};
use probeline_symbols::{
    Binary, Detail, Excerpt, Files, LoadError, MappedAs, SourceFrame, Symbol, build_id, jit,
};
use rustc_hash::FxHashMap;

use super::{CodeFile, SymbolSources, path_of, set_flag};
use crate::text::escaped;
use crate::{Host, Process, Warning};

/// How the paths of memory that no file backs begin.
const ANONYMOUS: [&str; 6] = ["//anon", "/dev/zero", "/anon_hugepage", "/SYSV", "[stack", "[heap]"];
/// The name under which a recording lists the vDSO.
pub const VDSO_PATH: &[u8] = b"[vdso]";

/// A program, a library or a piece of memory.
pub(crate) struct Object {
    /// The path, escaped.
    pub name: String,
    key: ObjectKey,
    /// The first process that mapped it.
    process: Process,
    /// When that was, in nanoseconds since 1970, if the recording says.
    pub(super) first_mapped: Option<u64>,
    loaded: OnceLock<Result<Arc<Binary>, LoadError>>,
    /// The build id that its file was looked for by.
    sought_id: OnceLock<String>,
    /// The names that the recording carries.
    excerpt: OnceLock<Option<Excerpt>>,
    /// Whether something was needed that those lack.
    was_missed: AtomicBool,
}

/// Identifies an object. A path is not enough: files in two containers, or before and after a
/// build, share one.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct ObjectKey {
    path: Vec<u8>,
    /// The id that the file had when it was mapped, which outranks the recording's list of ids.
    build_id: Option<Vec<u8>>,
    inode: Option<Inode>,
    /// What the recording calls it, if it has no build id and its names are carried.
    plain: Option<NamedFile>,
    source: ObjectSource,
}

/// A file as the recording describes it.
pub(crate) struct RecordedFile<'a> {
    pub path: &'a [u8],
    pub build_id: Option<&'a [u8]>,
}

/// Where an object's symbols are.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum ObjectSource {
    File,
    Vdso,
    Generated,
    Nowhere,
}

/// What is known of one address in a process. Each `object` is an escaped name.
#[derive(Clone, Copy)]
pub(crate) enum Code<'a> {
    /// It is at this offset in a file that could be loaded.
    InFile { object: &'a str, binary: &'a Binary, offset: u64 },
    /// It is generated code. Its symbol, if it has one, comes from a perf map.
    Generated { object: &'a str, symbol: Option<Symbol<'a>> },
    /// Only its mapping is known.
    Unnamed { object: &'a str },
}

impl<'a> Code<'a> {
    pub fn object(self) -> &'a str {
        let (Self::InFile { object, .. }
        | Self::Generated { object, .. }
        | Self::Unnamed { object }) = self;
        object
    }

    pub fn symbol(self) -> Option<Symbol<'a>> {
        match self {
            Self::InFile { binary, offset, .. } => binary.lookup(offset),
            Self::Generated { symbol, .. } => symbol,
            Self::Unnamed { .. } => None,
        }
    }

    pub fn source_frames(self, files: &dyn Files, detail: Detail) -> Vec<SourceFrame<'a>> {
        match self {
            Self::InFile { binary, offset, .. } => binary.source_frames(files, offset, detail),
            _ => Vec::new(),
        }
    }
}

/// Whether a mapping is of code that no file backs.
pub fn is_generated_code(mmap: &Mmap<'_>) -> bool {
    mmap.executable && !mmap.kernel && is_anonymous(mmap.path)
}

/// Whether a mapping is of code in a program or a library.
pub fn is_code_in_file(mmap: &Mmap<'_>) -> bool {
    mmap.executable && !mmap.kernel && is_file(mmap.path) && !jit::is_dump_path(mmap.path)
}

fn is_file(path: &[u8]) -> bool {
    path.starts_with(b"/") && !is_anonymous(path)
}

fn is_anonymous(path: &[u8]) -> bool {
    ANONYMOUS.iter().any(|prefix| path.starts_with(prefix.as_bytes()))
}

#[derive(Default)]
pub(super) struct Objects {
    all: BTreeMap<ObjectKey, KnownObject>,
    /// The warnings about objects that were removed from `all`.
    earlier_warnings: Vec<Warning>,
    /// Containers have copies of the same libraries, which share one loaded binary.
    by_build_id: Mutex<FxHashMap<Vec<u8>, Arc<Binary>>>,
}

struct KnownObject {
    object: Arc<Object>,
    /// Whether any mapping of it is executable. A missing data file has no symbols to warn about.
    has_code: bool,
}

impl Objects {
    /// The object, and the offset in it of the mapping's start. `time` is that of the mapping, or 0
    /// if it was there before the recording.
    pub fn mapped_by(
        &mut self,
        mmap: &Mmap<'_>,
        time: u64,
        metadata: &Metadata,
    ) -> (Arc<Object>, u64) {
        let source = match mmap.path {
            // The reader has only the vDSO of 64-bit tasks, which lies above 4 GiB.
            VDSO_PATH if mmap.start > u32::MAX.into() => ObjectSource::Vdso,
            _ if is_generated_code(mmap) => ObjectSource::Generated,
            path if is_file(path) => ObjectSource::File,
            _ => ObjectSource::Nowhere,
        };
        let (path, offset) = match source {
            // perf names generated code after the file in which a JIT compiler would describe it.
            ObjectSource::Generated => {
                (format!("/tmp/perf-{}.map", mmap.pid).into_bytes(), mmap.start)
            }
            _ => (mmap.path.to_vec(), mmap.pgoff),
        };
        let clock = metadata.header.clock;
        let time = if time == 0 { clock.map_or(0, |clock| clock.time) } else { time };
        let inode = mmap.inode.filter(|inode| source == ObjectSource::File && inode.number != 0);
        let observed =
            || metadata.attachments.names.observations.as_ref()?.build_id(&path, inode?, time);
        let build_id = mmap.build_id.or_else(observed).map(<[u8]>::to_vec);
        let names = &metadata.attachments.names;
        let plain = names.plain_file(&path, inode, time).filter(|_| build_id.is_none()).cloned();
        let known = self
            .all
            .entry(ObjectKey { path, build_id, inode, plain, source })
            .or_insert_with_key(|key| {
                let object = Object {
                    name: escaped(&key.path),
                    key: key.clone(),
                    process: Process { pid: mmap.pid, address: mmap.start },
                    first_mapped: clock.map(|clock| clock.wall_time_of(time)),
                    loaded: OnceLock::new(),
                    sought_id: OnceLock::new(),
                    excerpt: OnceLock::new(),
                    was_missed: AtomicBool::new(false),
                };
                KnownObject { object: Arc::new(object), has_code: false }
            });
        known.has_code |= mmap.executable;
        (Arc::clone(&known.object), offset)
    }

    /// While a recording goes on, a file can be overwritten and run again. If that has
    /// happened, this forgets the object, so that the new mapping loads the file afresh.
    pub fn forget_if_changed(&mut self, mmap: &Mmap<'_>) {
        let key = ObjectKey {
            path: mmap.path.to_vec(),
            build_id: None,
            inode: mmap.inode,
            plain: None,
            source: ObjectSource::File,
        };
        let Some(known) = self.all.get(&key) else { return };
        let has_changed = match known.object.loaded.get() {
            Some(Ok(binary)) => !binary.is_intact(),
            Some(Err(error)) => matches!(error, LoadError::Changed),
            None => false,
        };
        if has_changed {
            if let Some(warning) = known.warning()
                && !self.earlier_warnings.contains(&warning)
            {
                self.earlier_warnings.push(warning);
            }
            self.all.remove(&key);
        }
    }

    /// Forgets the objects that nothing maps. The first few warnings about them are kept.
    pub fn forget_unused(&mut self) {
        const MOST_KEPT_WARNINGS: usize = 32;
        for (_, known) in self.all.extract_if(.., |_, it| Arc::strong_count(&it.object) == 1) {
            let is_kept = |warning: &Warning| {
                self.earlier_warnings.len() < MOST_KEPT_WARNINGS
                    && !self.earlier_warnings.contains(warning)
            };
            self.earlier_warnings.extend(known.warning().filter(is_kept));
        }
        crate::lock(&self.by_build_id).retain(|_, binary| Arc::strong_count(binary) > 1);
    }

    /// The file of an object, if it can be loaded.
    #[inline]
    pub fn binary<'a>(&self, object: &'a Object, sources: SymbolSources<'_>) -> Option<&'a Binary> {
        object.loaded.get_or_init(|| self.load(object, sources)).as_deref().ok()
    }

    /// The same, for use after the walk.
    pub fn code_file(&self, object: &Arc<Object>, sources: SymbolSources<'_>) -> Option<CodeFile> {
        let build_id = object.file(sources.metadata).build_id;
        if let (ObjectSource::File, Some(id)) = (object.key.source, build_id) {
            return Some(CodeFile::Identified(Arc::clone(object), id.into()));
        }
        self.binary(object, sources)?;
        Some(CodeFile::Loaded(Arc::clone(object.loaded.get()?.as_ref().ok()?)))
    }

    fn load(&self, object: &Object, sources: SymbolSources<'_>) -> Result<Arc<Binary>, LoadError> {
        let is_gone = object.identity(sources.metadata) == Some(&Identity::Gone);
        if is_gone && !sources.host.has_chosen_files() {
            return Err(LoadError::Replaced);
        }
        let build_id = object.file(sources.metadata).build_id;
        if let Some(id) = build_id {
            object.sought_id.get_or_init(|| build_id::to_hex(id));
        }
        let shared = build_id.and_then(|id| self.by_build_id.lock().ok()?.get(id).cloned());
        if let Some(binary) = shared.filter(|binary| binary.is_intact()) {
            return Ok(binary);
        }
        let binary = match (object.key.source, build_id) {
            (ObjectSource::File, Some(id)) => object.load_identified(id, sources.host)?,
            (ObjectSource::File, None) => object.load_unidentified(sources)?,
            (ObjectSource::Vdso, _) => load_vdso(build_id, sources)?,
            _ => return Err(LoadError::NotElf),
        };
        let binary = Arc::new(binary.spelled(sources.host.spelling()));
        if let (Some(id), Ok(mut shared)) = (build_id, self.by_build_id.lock()) {
            shared.insert(id.to_vec(), Arc::clone(&binary));
        }
        Ok(binary)
    }

    pub fn warnings(&self) -> impl Iterator<Item = Warning> {
        let present = self.all.values().filter_map(KnownObject::warning);
        self.earlier_warnings.iter().cloned().chain(present)
    }
}

impl KnownObject {
    fn warning(&self) -> Option<Warning> {
        let object = &self.object;
        let path = object.name.clone();
        match object.loaded.get()? {
            Ok(binary) if binary.has_withheld_names() => Some(Warning::BadBinary {
                path,
                reason: "it was overwritten while it was read".into(),
            }),
            Ok(binary) => {
                let file = escaped(binary.missing_debug_file()?.as_os_str().as_encoded_bytes());
                Some(Warning::MissingDebugFile { path, file })
            }
            Err(LoadError::NotElf) => None,
            Err(_) if !self.has_code || object.has_all_names() => None,
            Err(LoadError::Changed) => Some(Warning::ChangedBinary(path)),
            Err(LoadError::Read(error)) if error.kind() == ErrorKind::NotFound => {
                Some(Warning::MissingBinary { path, build_id: object.sought_id.get().cloned() })
            }
            Err(error) => Some(Warning::BadBinary { path, reason: error.to_string() }),
        }
    }
}

impl Object {
    /// Whether offsets in it mean anything, as they do not in a heap or a stack.
    pub fn has_offsets(&self) -> bool {
        self.key.source != ObjectSource::Nowhere
    }

    #[inline]
    pub fn is_generated(&self) -> bool {
        self.key.source == ObjectSource::Generated
    }

    /// The names that the recording carries, if they include those of this offset.
    pub fn excerpt(&self, offset: u64, sources: SymbolSources<'_>) -> Option<&Excerpt> {
        let load = || {
            let id = self.file(sources.metadata).build_id.map(|id| NamedFile::Build(id.to_vec()));
            let file = id.as_ref().or(self.key.plain.as_ref())?;
            let pieces = &sources.metadata.attachments.names.excerpts.get(file)?.pieces;
            Some(Excerpt::decode(pieces.iter().map(Vec::as_slice), sources.host.spelling()))
        };
        let excerpt = self.excerpt.get_or_init(load).as_ref()?;
        excerpt.has(offset).then_some(excerpt).or_else(|| {
            self.note_missed();
            None
        })
    }

    /// Notes that the names which the recording carries were not enough.
    pub fn note_missed(&self) {
        set_flag(&self.was_missed);
    }

    fn has_all_names(&self) -> bool {
        matches!(self.excerpt.get(), Some(Some(_))) && !self.was_missed.load(Ordering::Relaxed)
    }

    /// The recorded path and build id.
    pub fn file<'a>(&'a self, metadata: &'a Metadata) -> RecordedFile<'a> {
        let ObjectKey { path, build_id, .. } = &self.key;
        let observations = metadata.attachments.names.observations.as_ref();
        let id = match self.identity(metadata) {
            Some(Identity::BuildId(id)) => Some(id),
            Some(Identity::Plain | Identity::Gone) => None,
            // An id that was observed for this path, and not for this mapping, is another build's.
            None if observations.is_some_and(|it| it.has_path(path)) => build_id.as_ref(),
            None => build_id.as_ref().or(metadata.build_ids.get(path)),
        };
        RecordedFile { path, build_id: id.map(Vec::as_slice) }
    }

    fn identity<'a>(&self, metadata: &'a Metadata) -> Option<&'a Identity> {
        let files = &metadata.attachments.names.files;
        if files.is_empty() {
            return None;
        }
        files.get(&(self.key.path.clone(), self.key.inode?))
    }

    /// Loads any file that has the build id. If there is none, the error describes the file at the
    /// recorded path.
    pub(super) fn load_identified(&self, id: &[u8], host: &dyn Host) -> Result<Binary, LoadError> {
        let path = path_of(&self.key.path);
        let loaded = Binary::load(host, path, Some(id)).or_else(|error| {
            let own = host.files_of(self.process);
            (own.and_then(|files| Binary::load(&*files, path, Some(id)).ok()))
                .or_else(|| Binary::load_stored(host, path, id))
                .ok_or(error)
        });
        loaded.map_err(|error| match error {
            LoadError::NotElf => LoadError::BuildIdMismatch { expected: id.to_vec(), found: None },
            error => error,
        })
    }

    /// Without a build id, only the file that was mapped is used, and only if it is unchanged.
    fn load_unidentified(&self, sources: SymbolSources<'_>) -> Result<Binary, LoadError> {
        let SymbolSources { host, metadata, .. } = sources;
        let path = path_of(&self.key.path);
        if host.has_chosen_files() {
            return Binary::load(host, path, None);
        }
        let inode = self.key.inode.map(|inode| inode.number);
        // `perf inject` writes these files after the recording, and dates their mappings back.
        let is_injected = crate::file_name(&self.name).starts_with("jitted-");
        let mapped = MappedAs { inode, time: self.first_mapped.filter(|_| !is_injected) };
        // Machines that were set up alike can have the same inode numbers.
        let is_this_machine =
            metadata.header.hostname.as_ref().is_none_or(|name| host.is_named(name));
        let load = |files: &dyn Files| {
            if !files.is_unchanged(path, mapped)? || !is_this_machine {
                return Err(LoadError::Changed);
            }
            Binary::load(files, path, None)
        };
        load(host).or_else(|error| {
            host.files_of(self.process).and_then(|files| load(&*files).ok()).ok_or(error)
        })
    }
}

fn load_vdso(build_id: Option<&[u8]>, sources: SymbolSources<'_>) -> Result<Binary, LoadError> {
    let SymbolSources { kernel, metadata, host } = sources;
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
