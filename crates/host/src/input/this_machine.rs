//! The files, processes and kernel that symbols come from.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::UNIX_EPOCH;

use anyhow::Result;
use probeline_analysis::{Host, JitContents, JitFile, KernelIdentity, LoadedModule, Process};
use probeline_symbols::{Binary, Bytes, Files, MappedAs, Spelling, Stored};
use probeline_sys::mapped_file::{MappedFile, open_regular};

use super::recording::Recording;
use super::source_files::{self, Build, SourceFolder};
use super::stores::Stores;
use super::symbols::{SymbolOptions, SymbolSources};
use crate::build_id_cache::BuildIdCache;
use crate::files::{LocalFiles, build_id_of, under};
use crate::jit_files::JitFileSearch;
use crate::process_root::ProcessRoot;
use crate::{kernel, mapped, modules};

/// The machine that probeline runs on.
pub struct ThisMachine {
    sources: SymbolSources,
    stores: Stores,
    /// A time by which the recording had ended, in nanoseconds since 1970. A stream has none.
    recorded_by: Option<u64>,
    /// Whether other users' files are believed.
    force: bool,
    /// Where source files are, if they have moved.
    pub source_folder: Option<SourceFolder>,
}

impl ThisMachine {
    /// The machine as the source of symbols that `options` ask for.
    pub fn new(options: &SymbolOptions) -> Result<Self> {
        let sources = options.read()?;
        let copied = sources.symfs.as_ref().map(|root| BuildIdCache::at(root.join(".debug")));
        let stores = Stores::new(copied.into_iter().chain(BuildIdCache::configured()).collect());
        Ok(Self { sources, stores, recorded_by: None, force: false, source_folder: None })
    }

    /// Makes it serve a stored recording, and not live samples.
    pub fn reading(self, recording: &Recording) -> Self {
        let modified = recording.bytes().and(recording.modified);
        let recorded_by = modified.map(|it| it.duration_since(UNIX_EPOCH).unwrap_or_default());
        Self {
            recorded_by: recorded_by.map(|it| it.as_nanos() as u64),
            force: recording.force,
            ..self
        }
    }

    /// Where a file of the recorded machine is.
    fn local(&self, path: &Path) -> PathBuf {
        self.sources.symfs.as_ref().map_or_else(|| path.into(), |root| under(root, path))
    }

    fn is_as_mapped(&self, file: &File, mapped: MappedAs) -> io::Result<bool> {
        let changed = mapped::last_change(&file.metadata()?);
        Ok(mapped.inode.is_none_or(|inode| mapped::has_inode(file, inode))
            && mapped.time.or(self.recorded_by).is_none_or(|time| changed <= time))
    }
}

impl Files for ThisMachine {
    fn read(&self, path: &Path) -> io::Result<Bytes> {
        LocalFiles.read(&self.local(path))
    }

    fn stored(&self, id: &[u8], wanted: Stored) -> Box<dyn Iterator<Item = Bytes> + '_> {
        Box::new(self.stores.find(id, wanted))
    }

    fn is_unchanged(&self, path: &Path, mapped: MappedAs) -> io::Result<bool> {
        self.is_as_mapped(&open_regular(path)?, mapped)
    }
}

impl Host for ThisMachine {
    fn kernel(&self) -> KernelIdentity {
        let release = Some(rustix::system::uname().release().to_bytes().to_vec());
        KernelIdentity { build_id: kernel::build_id(), release }
    }

    fn modules(&self) -> Option<Vec<LoadedModule>> {
        Some(modules::loaded())
    }

    fn is_named(&self, name: &[u8]) -> bool {
        rustix::system::uname().nodename().to_bytes() == name
    }

    fn is_live(&self) -> bool {
        self.recorded_by.is_none()
    }

    fn chosen_kallsyms(&self) -> Option<&str> {
        self.sources.kallsyms.as_deref()
    }

    fn chosen_vmlinux(&self) -> Option<(&str, &Bytes)> {
        self.sources.vmlinux.as_ref().map(|(name, file)| (name.as_str(), file))
    }

    fn has_chosen_files(&self) -> bool {
        self.sources.symfs.is_some()
    }

    fn spelling(&self) -> Spelling {
        self.sources.spelling
    }

    fn running_kallsyms(&self) -> io::Result<String> {
        fs::read_to_string(kernel::SYMBOLS)
    }

    fn vdso(&self) -> io::Result<Bytes> {
        Ok(Arc::new(kernel::vdso()?))
    }

    fn files_of(&self, process: Process) -> Option<Box<dyn Files + '_>> {
        Some(Box::new(ProcessFiles { root: ProcessRoot::if_running(process)?, machine: self }))
    }

    fn jit_file(&self, process: Process, file: JitFile<'_>) -> io::Result<JitContents> {
        let symfs = self.sources.symfs.as_deref();
        JitFileSearch { symfs, force: self.force, ..JitFileSearch::of(process) }
            .read(file, self.is_live())
    }

    fn source_file(&self, path: &Path, program: &Binary, ran: Option<u64>) -> io::Result<Vec<u8>> {
        let is_program = |file: &File| build_id_of(file).as_deref() == program.build_id();
        let file = open_regular(&self.local(program.path())).ok().filter(is_program);
        let recorded_by = ran.into_iter().chain(self.recorded_by).min();
        // The image of the kernel has no path of its own. It is one that was chosen or installed.
        let has_chosen_source = self.source_folder.is_some() || program.path() == "/";
        let build =
            Build { file: file.and_then(|it| it.metadata().ok()), recorded_by, has_chosen_source };
        let moved = self.source_folder.as_ref().map(|folder| folder.locate(path));
        let copied = Some(self.local(path)).filter(|copy| copy.exists());
        source_files::read(moved.or(copied).as_deref().unwrap_or(path), &build, self.force)
    }
}

/// A process's files, and where it has none the machine's, which may have their debug files.
struct ProcessFiles<'a> {
    root: ProcessRoot,
    machine: &'a ThisMachine,
}

impl Files for ProcessFiles<'_> {
    fn read(&self, path: &Path) -> io::Result<Bytes> {
        match self.root.open(path) {
            Ok(file) => Ok(Arc::new(MappedFile::new(&file)?)),
            Err(_) => self.machine.read(path),
        }
    }

    fn stored(&self, id: &[u8], wanted: Stored) -> Box<dyn Iterator<Item = Bytes> + '_> {
        self.machine.stored(id, wanted)
    }

    fn is_unchanged(&self, path: &Path, mapped: MappedAs) -> io::Result<bool> {
        self.machine.is_as_mapped(&self.root.open(path)?, mapped)
    }
}
