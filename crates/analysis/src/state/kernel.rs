//! The recorded kernel: where its image, modules and generated code lay.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use probeline_format::{KERNEL_PATH, Metadata, Mmap};
use probeline_symbols::{Detail, KernelSymbol, KernelTable, LoadError, SourceFrame, Stored};

use super::address_space::AddressSpace;
use super::kernel_symbols::{Anchor, KernelSymbols};
use super::{Sources, path_of};
use crate::text::{escaped, module_label};
use crate::{KernelIdentity, Location, Warning};

const IMAGE_NAME: &str = "[kernel.kallsyms]";

#[derive(Default)]
pub(crate) struct Kernel {
    image: Option<Image>,
    /// These come first: old recordings stretch the image over all of them.
    extensions: AddressSpace<Extension>,
    modules: Vec<Arc<Module>>,
    module_starts: BTreeSet<u64>,
    symbols: KernelSymbols,
}

struct Image {
    range: Range<u64>,
    anchor: Anchor,
    build_id: Option<Vec<u8>>,
}

#[derive(Clone)]
enum Extension {
    Module(Arc<Module>),
    /// A BPF program or a trampoline: one symbol, escaped.
    Generated(String),
}

struct Module {
    path: Vec<u8>,
    build_id: Option<Vec<u8>>,
    escaped_path: String,
    /// `[name]`, escaped.
    label: String,
    file: OnceLock<Result<KernelTable, LoadError>>,
}

impl Kernel {
    pub(super) fn map(&mut self, mmap: &Mmap<'_>) {
        let build_id = mmap.build_id.map(<[u8]>::to_vec);
        if let Some(anchor) = mmap.path.strip_prefix(KERNEL_PATH) {
            // A recorder that may not see the kernel's addresses writes zeros.
            let end = if mmap.len == 0 { u64::MAX } else { mmap.start.saturating_add(mmap.len) };
            let anchor = (escaped(anchor), mmap.pgoff);
            self.image = Some(Image { range: mmap.start..end, anchor, build_id });
        } else if matches!(mmap.path, [b'/' | b'[', ..]) {
            let escaped_path = escaped(mmap.path);
            let label = module_label(&escaped_path);
            let (path, file) = (mmap.path.to_vec(), OnceLock::new());
            let module = Arc::new(Module { path, build_id, escaped_path, label, file });
            self.modules.push(Arc::clone(&module));
            // Since Linux 6.4 a module's size includes data that lies elsewhere.
            let next = self.module_starts.range(mmap.start.saturating_add(1)..).next();
            let len = next.map_or(mmap.len, |next| mmap.len.min(next - mmap.start));
            self.module_starts.insert(mmap.start);
            self.extensions.map(mmap.start, len, 0, Extension::Module(module));
        }
    }

    /// Adds a piece of generated code, or with no name removes it.
    pub(super) fn set_generated(&mut self, address: u64, len: u32, name: Option<&[u8]>) {
        match name.map(escaped).map(Extension::Generated) {
            Some(code) => self.extensions.map(address, len.into(), 0, code),
            None => self.extensions.unmap(address, len.into()),
        }
    }

    /// How far into its module or piece of generated code an address lies.
    pub fn offset_in_extension(&self, address: u64) -> Option<u64> {
        self.extensions.find(address).map(|(_, offset)| offset)
    }

    /// How far into the kernel's image an address lies.
    pub fn offset_in_image(&self, address: u64) -> Option<u64> {
        let range = &self.image.as_ref()?.range;
        range.contains(&address).then(|| address - range.start)
    }

    pub(super) fn warnings(&self) -> impl Iterator<Item = Warning> {
        self.symbols.warnings().chain(self.modules.iter().filter_map(|module| {
            super::warning_of(module.escaped_path.clone(), module.file.get()?.as_ref().err()?)
        }))
    }

    pub fn identity(&self, metadata: &Metadata) -> KernelIdentity {
        let mapped = self.image.as_ref().and_then(|image| image.build_id.as_ref());
        let build_id = mapped.or(metadata.build_ids.get(KERNEL_PATH)).cloned();
        KernelIdentity { build_id, release: metadata.os_release.clone() }
    }

    pub fn locate(&self, address: u64, sources: Sources<'_>) -> Location<'_> {
        match self.extensions.find(address) {
            Some((Extension::Generated(name), offset)) => {
                Location { object: Some(name), symbol: Some((name, offset)) }
            }
            Some((Extension::Module(module), offset)) => {
                let location = self.locate_in_module(module, address, offset, sources);
                let other =
                    location.symbol.is_none().then(|| self.locate_in_image(address, sources));
                other.flatten().filter(|other| other.symbol.is_some()).unwrap_or(location)
            }
            None => self.locate_in_image(address, sources).unwrap_or_default(),
        }
    }

    /// The recorded path and build id of the image or module that holds an address.
    pub(super) fn file_at<'a>(
        &'a self,
        address: u64,
        metadata: &'a Metadata,
    ) -> Option<(&'a [u8], Option<&'a [u8]>)> {
        let (path, mapped_id) = match self.extensions.find(address) {
            Some((Extension::Generated(_), _)) => return None,
            Some((Extension::Module(module), _)) => (&module.path[..], &module.build_id),
            None => (
                KERNEL_PATH,
                &self.image.as_ref().filter(|it| it.range.contains(&address))?.build_id,
            ),
        };
        Some((path, mapped_id.as_ref().or(metadata.build_ids.get(path)).map(Vec::as_slice)))
    }

    /// The inlined calls and lines at an address, if the kernel's DWARF is at hand.
    pub fn source_frames(
        &self,
        address: u64,
        detail: Detail,
        sources: Sources<'_>,
    ) -> Vec<SourceFrame<'_>> {
        let mapped = self.image.as_ref().filter(|_| self.extensions.find(address).is_none());
        let image = mapped.and_then(|mapped| self.symbols.image(&mapped.anchor, sources));
        image.map_or_else(Vec::new, |image| {
            image.vmlinux.source_frames(sources.host, address.wrapping_add(image.shift), detail)
        })
    }

    fn locate_in_image(&self, address: u64, sources: Sources<'_>) -> Option<Location<'_>> {
        let Image { range, anchor, .. } = self.image.as_ref()?;
        let (object, symbol) = if let Some(image) = self.symbols.naming_image(anchor, sources) {
            let symbol = image.vmlinux.lookup(address.wrapping_add(image.shift));
            (None, symbol.map(|symbol| (symbol.name, symbol.offset)))
        } else if let Some(list) = self.symbols.list(anchor, sources) {
            let listed = address.wrapping_add(list.shift);
            let symbol = list.table.lookup(listed);
            // No record tells of a module that was loaded during the recording.
            let module = symbol.as_ref().and_then(|symbol| symbol.module);
            let label = module.and_then(|module| list.labels.get(module));
            let symbol = symbol.filter(|_| module.is_none() || label.is_some());
            (label.map(String::as_str), symbol.map(|symbol| named(symbol, listed)))
        } else {
            (None, None)
        };
        // The recorded range covers code alone, while symbols also name data.
        let is_known = range.contains(&address) || symbol.is_some();
        is_known.then(|| Location { object: object.or(Some(IMAGE_NAME)), symbol })
    }

    fn locate_in_module<'a>(
        &'a self,
        module: &'a Module,
        address: u64,
        offset: u64,
        sources: Sources<'_>,
    ) -> Location<'a> {
        let build_id = self.file_at(address, sources.metadata).and_then(|(_, id)| id);
        // A file with the recorded id is right on any boot.
        let from_file = build_id.and_then(|id| {
            let table = module.file.get_or_init(|| module.load(id, sources)).as_ref().ok()?;
            table.lookup(offset).map(|symbol| named(symbol, offset))
        });
        let from_list = || {
            // Modules move independently, so a list from another boot cannot place them.
            let list = self.symbols.list(&self.image.as_ref()?.anchor, sources)?;
            let symbol = list.table.lookup(address).filter(|_| list.shift == 0)?;
            (symbol.module? == module.label.trim_matches(['[', ']']))
                .then(|| named(symbol, address))
        };
        // perf shows a module's path only if the recording has its build id.
        let shown = if build_id.is_some() { &module.escaped_path } else { &module.label };
        Location { object: Some(shown), symbol: from_file.or_else(from_list) }
    }
}

impl Module {
    fn load(&self, id: &[u8], Sources { host, .. }: Sources) -> Result<KernelTable, LoadError> {
        let installed = host.read(path_of(&self.path)).map_err(LoadError::from);
        installed.and_then(|file| KernelTable::of_module(file, id)).or_else(|error| {
            let mut copies = host.stored(id, Stored::Program);
            copies.find_map(|file| KernelTable::of_module(file, id).ok()).ok_or(error)
        })
    }
}

fn named(symbol: KernelSymbol<'_>, address: u64) -> (&str, u64) {
    (symbol.name, address - symbol.addresses.start)
}
