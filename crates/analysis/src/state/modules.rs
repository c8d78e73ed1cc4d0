//! The kernel's modules, as they come and go.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use probeline_perf_data::{Metadata, Mmap, ModuleChange};
use probeline_symbols::{KernelTable, LoadError, Stored};

use super::{SymbolSources, path_of};
use crate::Warning;
use crate::text::{escaped, module_label};

#[derive(Default)]
pub(super) struct Modules {
    /// Every module that was ever loaded.
    all: Vec<Module>,
    /// The indices of the modules that are loaded now, by their addresses.
    loaded: BTreeMap<u64, usize>,
}

#[derive(Default)]
pub(super) struct Module {
    pub path: Vec<u8>,
    pub escaped_path: String,
    /// `[name]`, escaped.
    pub label: String,
    pub start: u64,
    size: u64,
    /// The id that came with its mapping.
    mapped_id: Option<Vec<u8>>,
    /// The id that the recorder saw.
    pub observed_id: Option<Vec<u8>>,
    file: OnceLock<Result<KernelTable, LoadError>>,
    /// Whether an address went unnamed because the kernel's list does not have this very module.
    pub was_unlisted: AtomicBool,
}

impl Modules {
    pub fn map(&mut self, mmap: &Mmap<'_>) {
        let mapped_id = mmap.build_id.map(<[u8]>::to_vec);
        self.add(Module { mapped_id, ..Module::new(mmap.path.to_vec(), mmap.start, mmap.len) });
    }

    pub fn change(&mut self, change: &ModuleChange) {
        if change.size == 0 {
            self.loaded.remove(&change.start);
            return;
        }
        let module = Module::new([b"[", &*change.name, b"]"].concat(), change.start, change.size);
        self.add(Module { observed_id: Some(change.build_id.clone()), ..module });
    }

    fn add(&mut self, module: Module) {
        self.loaded.insert(module.start, self.all.len());
        self.all.push(module);
    }

    /// The module at an address. Since Linux 6.4 a module's size includes data that lies elsewhere,
    /// so each ends where the next begins, if not before.
    pub fn at(&self, address: u64) -> Option<&Module> {
        let module = &self.all[*self.loaded.range(..=address).next_back()?.1];
        (address - module.start < module.size).then_some(module)
    }

    /// The loaded module of this name.
    pub fn named(&self, name: &str) -> Option<&Module> {
        self.loaded.values().map(|&index| &self.all[index]).find(|module| module.name() == name)
    }

    pub fn warnings(&self) -> impl Iterator<Item = Warning> {
        self.all.iter().filter_map(Module::warning)
    }
}

impl Module {
    fn new(path: Vec<u8>, start: u64, size: u64) -> Self {
        let escaped_path = escaped(&path);
        let label = module_label(&escaped_path);
        Self { path, escaped_path, label, start, size, ..Self::default() }
    }

    fn warning(&self) -> Option<Warning> {
        let is_absent = |error: &LoadError| match error {
            LoadError::Read(error) => error.kind() == ErrorKind::NotFound,
            error => matches!(error, LoadError::NotElf),
        };
        let reason = match self.file.get() {
            Some(Err(error)) if !is_absent(error) => error.to_string(),
            _ if self.was_unlisted.load(Ordering::Relaxed) => {
                "the module has been unloaded or replaced, or was on another boot".into()
            }
            _ => return None,
        };
        Some(Warning::BadBinary { path: self.escaped_path.clone(), reason })
    }

    pub fn name(&self) -> &str {
        self.label.trim_matches(['[', ']'])
    }

    /// The build id of the file at its path.
    pub fn file_id<'a>(&'a self, metadata: &'a Metadata) -> Option<&'a [u8]> {
        self.mapped_id.as_ref().or(metadata.build_ids.get(&self.path)).map(Vec::as_slice)
    }

    /// The functions in its file, by their offsets. A file with the recorded id is right on any boot.
    pub fn file(&self, sources: SymbolSources<'_>) -> Option<&KernelTable> {
        let SymbolSources { host, metadata, .. } = sources;
        let id = self.file_id(metadata)?;
        let load = || {
            let installed = host.read(path_of(&self.path)).map_err(LoadError::from);
            installed.and_then(|file| KernelTable::of_module(file, id)).or_else(|error| {
                let mut copies = host.stored(id, Stored::Program);
                copies.find_map(|file| KernelTable::of_module(file, id).ok()).ok_or(error)
            })
        };
        self.file.get_or_init(load).as_ref().ok()
    }
}
