//! The recorded kernel: where its image, modules and generated code lay, and their symbols.

use std::ops::Range;
use std::sync::OnceLock;

use probeline_format::{KERNEL_PATH, Metadata, Mmap};
use probeline_symbols::Kallsyms;

use super::address_space::AddressSpace;
use crate::text::escaped;
use crate::{Host, KernelIdentity, Location, Warning};

const IMAGE_NAME: &str = "[kernel.kallsyms]";

#[derive(Default)]
pub(crate) struct Kernel {
    image: Option<Image>,
    /// These come first: old recordings stretch the image over all of them.
    extensions: AddressSpace<Extension>,
    symbols: OnceLock<Result<Symbols, Warning>>,
}

struct Image {
    range: Range<u64>,
    /// A symbol such as `_text`, and the address that it had.
    anchor: (String, u64),
    build_id: Option<Vec<u8>>,
}

#[derive(Clone)]
enum Extension {
    Module(Module),
    /// A BPF program or a trampoline: one symbol, escaped.
    Generated(String),
}

#[derive(Clone)]
struct Module {
    path: Vec<u8>,
    escaped_path: String,
    /// `[name]`, escaped.
    label: String,
}

struct Symbols {
    table: Kallsyms,
    /// Added to a recorded address, gives the table's. Each boot moves the kernel.
    shift: u64,
}

impl Kernel {
    pub(super) fn map(&mut self, mmap: &Mmap<'_>) {
        if let Some(anchor) = mmap.path.strip_prefix(KERNEL_PATH) {
            // A recorder that may not see the kernel's addresses writes zeros.
            let end = if mmap.len == 0 { u64::MAX } else { mmap.start.saturating_add(mmap.len) };
            self.image = Some(Image {
                range: mmap.start..end,
                anchor: (escaped(anchor), mmap.pgoff),
                build_id: mmap.build_id.map(<[u8]>::to_vec),
            });
        } else if matches!(mmap.path, [b'/' | b'[', ..]) {
            let escaped_path = escaped(mmap.path);
            let file = escaped_path.rsplit('/').next().unwrap_or_default().trim_matches(['[', ']']);
            let label =
                format!("[{}]", file.split('.').next().unwrap_or_default().replace('-', "_"));
            let module = Module { path: mmap.path.to_vec(), escaped_path, label };
            self.extensions.map(mmap.start, mmap.len, 0, Extension::Module(module));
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

    pub(super) fn warning(&self) -> Option<Warning> {
        self.symbols.get()?.as_ref().err().cloned()
    }

    pub fn identity(&self, metadata: &Metadata) -> KernelIdentity {
        let mapped = self.image.as_ref().and_then(|image| image.build_id.as_ref());
        let build_id = mapped.or(metadata.build_ids.get(KERNEL_PATH)).cloned();
        KernelIdentity { build_id, release: metadata.os_release.clone() }
    }

    #[inline]
    pub fn locate(&self, address: u64, metadata: &Metadata, host: &dyn Host) -> Location<'_> {
        let symbols = || {
            let image = self.image.as_ref()?;
            self.symbols.get_or_init(|| self.load(image, metadata, host)).as_ref().ok()
        };
        match self.extensions.find(address) {
            Some((Extension::Generated(name), offset)) => {
                Location { object: Some(name), symbol: Some((name, offset)) }
            }
            Some((Extension::Module(module), _)) => {
                // perf shows a module's path only if the recording has its build id.
                let identified = metadata.build_ids.contains_key(&module.path);
                let shown = if identified { &module.escaped_path } else { &module.label };
                let name = module.label.trim_matches(['[', ']']);
                // Modules move independently, so a list from another boot cannot place them.
                let same_boot = symbols().filter(|symbols| symbols.shift == 0);
                let found = same_boot.and_then(|symbols| symbols.table.lookup(address));
                let found = found.filter(|symbol| symbol.module == Some(name));
                Location { object: Some(shown), symbol: found.map(|it| (it.name, it.offset)) }
            }
            None => {
                let found =
                    symbols().and_then(|it| it.table.lookup(address.wrapping_add(it.shift)));
                let symbol = found.filter(|it| it.module.is_none()).map(|it| (it.name, it.offset));
                // The recorded range covers code alone, while the list also names data.
                let inside = self.image.as_ref().is_some_and(|it| it.range.contains(&address));
                Location { object: (inside || symbol.is_some()).then_some(IMAGE_NAME), symbol }
            }
        }
    }

    fn load(
        &self,
        image: &Image,
        metadata: &Metadata,
        host: &dyn Host,
    ) -> Result<Symbols, Warning> {
        let table = match host.chosen_kallsyms() {
            Some(text) => Kallsyms::parse(text),
            None if !self.identity(metadata).is(&host.kernel()) => {
                return Err(Warning::OtherKernel);
            }
            None => Kallsyms::parse(&host.running_kallsyms().map_err(|error| {
                Warning::BadKallsyms(format!("cannot read the symbol list: {error}"))
            })?),
        };
        let (anchor, recorded) = &image.anchor;
        if table.is_restricted() {
            return Err(Warning::HiddenKernelAddresses);
        } else if *recorded == 0 {
            return Err(Warning::KernelNotPlaced);
        }
        let listed = table
            .address_of(anchor)
            .ok_or_else(|| Warning::BadKallsyms(format!("the symbol list has no '{anchor}'")))?;
        Ok(Symbols { table, shift: listed.wrapping_sub(*recorded) })
    }
}
