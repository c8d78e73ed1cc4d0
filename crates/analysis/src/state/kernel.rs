//! The recorded kernel: where its image, modules and generated code lay.

use std::ops::Range;

use probeline_perf_data::{KERNEL_PATH, Metadata, Mmap, ModuleChange};
use probeline_symbols::{Detail, KernelSymbol, SourceFrame};

use super::address_space::AddressSpace;
use super::kernel_symbols::{Anchor, KernelSymbols};
use super::modules::{Module, Modules};
use super::{CodeFile, RecordedFile, SymbolSources, set_flag};
use crate::text::escaped;
use crate::{KernelIdentity, Location, Warning};

const IMAGE_NAME: &str = "[kernel.kallsyms]";

/// An address is looked up in generated code first, then in the modules, and then in the image,
/// because old recordings stretch the image's mapping over all three.
#[derive(Default)]
pub(crate) struct Kernel {
    /// The escaped name of each BPF program and trampoline.
    generated: AddressSpace<String>,
    modules: Modules,
    /// How many of the observed changes to the modules have been applied.
    module_changes: usize,
    image: Option<KernelMapping>,
    symbols: KernelSymbols,
}

struct KernelMapping {
    range: Range<u64>,
    anchor: Anchor,
    build_id: Option<Vec<u8>>,
}

impl Kernel {
    pub(super) fn map(&mut self, mmap: &Mmap<'_>, metadata: &Metadata) {
        if let Some(symbol) = mmap.path.strip_prefix(KERNEL_PATH) {
            // A recorder that may not see the kernel's addresses writes zeros.
            let end = if mmap.len == 0 { u64::MAX } else { mmap.start.saturating_add(mmap.len) };
            let anchor = Anchor { symbol: escaped(symbol), address: mmap.pgoff, end };
            let build_id = mmap.build_id.map(<[u8]>::to_vec);
            self.image = Some(KernelMapping { range: mmap.start..end, anchor, build_id });
        } else if matches!(mmap.path, [b'/' | b'[', ..]) {
            // The recorder's observations have times, so they are preferred to a mapping, which can
            // be older than its file.
            if metadata.attachments.names.observations.is_none() {
                self.modules.map(mmap);
            }
        }
    }

    /// The first change that has not been applied, if it had happened by this time.
    #[inline]
    pub fn next_module_change<'a>(
        &self,
        time: u64,
        metadata: &'a Metadata,
    ) -> Option<&'a ModuleChange> {
        let changes = &metadata.attachments.names.observations.as_ref()?.modules;
        changes.get(self.module_changes).filter(|change| change.time <= time)
    }

    pub fn change_module(&mut self, change: &ModuleChange) {
        self.module_changes += 1;
        self.modules.change(change);
    }

    /// Adds a piece of generated code, or with no name removes it.
    pub(super) fn set_generated(&mut self, address: u64, len: u32, name: Option<&[u8]>) {
        match name {
            Some(name) => self.generated.map(address, len.into(), 0, escaped(name)),
            None => self.generated.unmap(address, len.into()),
        }
    }

    /// How far into its module or piece of generated code an address lies.
    pub fn offset_in_extension(&self, address: u64) -> Option<u64> {
        let in_module = || Some(address - self.modules.at(address)?.start);
        self.generated.find(address).map(|(_, offset)| offset).or_else(in_module)
    }

    /// How far into the kernel's image an address lies.
    pub fn offset_in_image(&self, address: u64) -> Option<u64> {
        let range = &self.image.as_ref()?.range;
        range.contains(&address).then(|| address - range.start)
    }

    pub(super) fn warnings(&self) -> impl Iterator<Item = Warning> {
        self.symbols.warnings().chain(self.modules.warnings())
    }

    fn build_id<'a>(&'a self, metadata: &'a Metadata) -> Option<&'a [u8]> {
        let mapped = self.image.as_ref().and_then(|image| image.build_id.as_ref());
        mapped.or(metadata.build_ids.get(KERNEL_PATH)).map(Vec::as_slice)
    }

    pub fn identity(&self, metadata: &Metadata) -> KernelIdentity {
        let build_id = self.build_id(metadata).map(<[u8]>::to_vec);
        KernelIdentity { build_id, release: metadata.os_release.clone() }
    }

    pub(super) fn anchor(&self) -> Option<&Anchor> {
        Some(&self.image.as_ref()?.anchor)
    }

    pub fn locate(&self, address: u64, sources: SymbolSources<'_>) -> Location<'_> {
        if let Some((name, offset)) = self.generated.find(address) {
            return Location { object: Some(name), symbol: Some((name, offset)) };
        }
        let Some(module) = self.modules.at(address) else {
            return self.locate_in_image(address, sources).unwrap_or_default();
        };
        // perf shows a module's path only if the recording has its build id.
        let has_id = module.file_id(sources.metadata).is_some();
        let object = Some(if has_id { &*module.escaped_path } else { &*module.label });
        let offset = address - module.start;
        if let Some(symbol) = module.file(sources).and_then(|table| table.lookup(offset)) {
            return Location { object, symbol: Some(named(symbol, offset)) };
        }
        match self.locate_in_image(address, sources).filter(|it| it.symbol.is_some()) {
            Some(listed) if listed.object == Some(&module.label) => Location { object, ..listed },
            Some(listed) => listed,
            None => {
                let list = self.symbols.list(sources);
                if list.is_some_and(|list| !list.has(module, sources.metadata)) {
                    set_flag(&module.was_unlisted);
                }
                Location { object, symbol: None }
            }
        }
    }

    /// The recorded path and build id of the image or module that holds an address.
    pub fn file_at<'a>(&'a self, address: u64, metadata: &'a Metadata) -> Option<RecordedFile<'a>> {
        if self.generated.find(address).is_some() {
            return None;
        }
        if let Some(module) = self.modules.at(address) {
            return Some(RecordedFile { path: &module.path, build_id: module.file_id(metadata) });
        }
        self.offset_in_image(address)?;
        Some(RecordedFile { path: KERNEL_PATH, build_id: self.build_id(metadata) })
    }

    /// The inlined calls and lines at an address, if the kernel's DWARF is available.
    pub fn source_frames(
        &self,
        address: u64,
        detail: Detail,
        sources: SymbolSources<'_>,
    ) -> Vec<SourceFrame<'_>> {
        if self.offset_in_extension(address).is_some() {
            return Vec::new();
        }
        let Some(image) = self.symbols.image(sources) else { return Vec::new() };
        image.vmlinux.source_frames(sources.host, address.wrapping_add(image.shift), detail)
    }

    /// The image, if it is at hand and holds this address, and the offset in it.
    pub fn code_file(&self, address: u64, sources: SymbolSources<'_>) -> Option<(CodeFile, u64)> {
        let is_in_image = self.offset_in_extension(address).is_none();
        let image = self.symbols.image(sources).filter(|_| is_in_image)?;
        let binary = image.vmlinux.binary();
        let offset = binary.file_offset(address.wrapping_add(image.shift))?;
        Some((CodeFile::Loaded(binary.clone()), offset))
    }

    /// Looks an address up in the kernel's image or in its symbol list, which includes the modules'
    /// symbols.
    fn locate_in_image(&self, address: u64, sources: SymbolSources<'_>) -> Option<Location<'_>> {
        let range = &self.image.as_ref()?.range;
        let symbol = match self.symbols.naming_image(sources) {
            Some(image) if self.modules.at(address).is_none() => {
                let symbol = image.vmlinux.lookup(address.wrapping_add(image.shift));
                let symbol = symbol.map(|symbol| (symbol.name, symbol.offset));
                symbol.map(|symbol| Location { object: Some(IMAGE_NAME), symbol: Some(symbol) })
            }
            _ => self.locate_in_list(address, sources),
        };
        // The recorded range covers code alone, while symbols also name data.
        let unnamed = Location { object: Some(IMAGE_NAME), symbol: None };
        symbol.or(range.contains(&address).then_some(unnamed))
    }

    fn locate_in_list(&self, address: u64, sources: SymbolSources<'_>) -> Option<Location<'_>> {
        let list = self.symbols.list(sources)?;
        let listed = address.wrapping_add(list.shift);
        let symbol = list.table.lookup(listed)?;
        let object = match symbol.module {
            None => IMAGE_NAME,
            // Another module can have had the address when the sample was taken.
            Some(name) => match self.module_named(name, address) {
                Some(module) if list.has(module, sources.metadata) => &module.label,
                None if self.modules.at(address).is_none() => list.unrecorded_module(name)?,
                _ => return None,
            },
        };
        Some(Location { object: Some(object), symbol: Some(named(symbol, listed)) })
    }

    /// The module of this name, which is most often the one that holds the address.
    fn module_named(&self, name: &str, address: u64) -> Option<&Module> {
        let holder = self.modules.at(address).filter(|module| module.name() == name);
        holder.or_else(|| self.modules.named(name))
    }
}

fn named(symbol: KernelSymbol<'_>, address: u64) -> (&str, u64) {
    (symbol.name, address - symbol.addresses.start)
}
