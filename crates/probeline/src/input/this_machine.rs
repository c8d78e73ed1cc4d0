//! The files, processes and kernel that symbols come from.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use anyhow::Result;
use probeline_analysis::{Host, JitFile, KernelIdentity, Process};
use probeline_symbols::{Bytes, Files, Spelling, Stored};
use probeline_sys::mapped_file::{MappedFile, open_regular};

use super::jit_files::Search;
use super::recording::Recording;
use super::stores::Stores;
use super::symbols::{Choices, SymbolArgs};
use crate::host::build_id_cache::BuildIdCache;
use crate::host::files::LocalFiles;
use crate::host::process_root::ProcessRoot;
use crate::host::{kernel, mapped, tasks};

/// The machine that probeline runs on.
pub struct ThisMachine {
    choices: Choices,
    stores: Stores,
    /// A time by which the recording had ended.
    recorded_by: Option<SystemTime>,
    /// Whether other users' files are believed.
    force: bool,
}

impl ThisMachine {
    /// The machine as the source of symbols that `args` ask for.
    pub fn new(args: &SymbolArgs) -> Result<Self> {
        let choices = args.read()?;
        let copied = choices.symfs.as_ref().map(|root| BuildIdCache(root.join(".debug")));
        let stores = Stores::new(copied.into_iter().chain(BuildIdCache::configured()).collect());
        Ok(Self { choices, stores, recorded_by: None, force: false })
    }

    /// The same, for a stored recording and not for live samples.
    pub fn reading(self, recording: &Recording) -> Self {
        let recorded_by = recording.bytes().and(recording.modified);
        Self { recorded_by, force: recording.force, ..self }
    }

    fn is_as_recorded(&self, file: io::Result<File>, inode: Option<u64>) -> io::Result<bool> {
        let file = file?;
        let modified = file.metadata()?.modified()?;
        let contents = MappedFile::new(&file)?;
        Ok(inode.is_none_or(|inode| mapped::has_inode(&file, &contents, inode))
            && self.recorded_by.is_none_or(|time| modified <= time))
    }
}

/// The process's root, if its id is still its own.
fn root_of(Process { pid, address }: Process) -> Option<ProcessRoot> {
    let root = ProcessRoot::of(pid.try_into().ok()?).ok()?;
    tasks::has_mapped(pid.cast_unsigned(), address).then_some(root)
}

impl Files for ThisMachine {
    fn read(&self, path: &Path) -> io::Result<Bytes> {
        let copy: Option<PathBuf> = self.choices.symfs.as_ref().map(|it| super::under(it, path));
        LocalFiles.read(copy.as_deref().unwrap_or(path))
    }

    fn stored(&self, id: &[u8], wanted: Stored) -> Box<dyn Iterator<Item = Bytes> + '_> {
        Box::new(self.stores.find(id, wanted))
    }

    fn may_differ(&self, path: &Path, inode: Option<u64>) -> bool {
        !self.has_chosen_files() && !self.is_as_recorded(open_regular(path), inode).unwrap_or(false)
    }
}

impl Host for ThisMachine {
    fn kernel(&self) -> KernelIdentity {
        let release = Some(rustix::system::uname().release().to_bytes().to_vec());
        KernelIdentity { build_id: kernel::build_id(), release }
    }

    fn chosen_kallsyms(&self) -> Option<&str> {
        self.choices.kallsyms.as_deref()
    }

    fn chosen_vmlinux(&self) -> Option<(&str, &Bytes)> {
        self.choices.vmlinux.as_ref().map(|(name, file)| (name.as_str(), file))
    }

    fn has_chosen_files(&self) -> bool {
        self.choices.symfs.is_some()
    }

    fn spelling(&self) -> Spelling {
        self.choices.spelling
    }

    fn running_kallsyms(&self) -> io::Result<String> {
        fs::read_to_string(kernel::SYMBOLS)
    }

    fn vdso(&self) -> io::Result<Bytes> {
        Ok(Arc::new(kernel::vdso()?))
    }

    fn files_of(&self, process: Process) -> Option<Box<dyn Files + '_>> {
        Some(Box::new(ProcessFiles { root: root_of(process)?, machine: self }))
    }

    fn jit_file(&self, process: Process, file: JitFile<'_>) -> io::Result<Bytes> {
        let (pid, symfs) = (process.pid.cast_unsigned(), self.choices.symfs.as_deref());
        Search { pid, root: root_of(process), symfs, force: self.force }.read(file)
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

    fn may_differ(&self, path: &Path, inode: Option<u64>) -> bool {
        !self.machine.is_as_recorded(self.root.open(path), inode).unwrap_or(false)
    }
}
