//! Where the names of the recorded kernel come from.

use std::sync::OnceLock;

use probeline_symbols::{KernelTable, Stored, Vmlinux, kallsyms};
use rustc_hash::FxHashMap;

use super::Sources;
use crate::Warning;
use crate::text::escaped;

/// A symbol such as `_text`, and the address that it had.
pub(super) type Anchor = (String, u64);

/// Each source is loaded when it is first needed.
#[derive(Default)]
pub(super) struct KernelSymbols {
    list: OnceLock<Result<List, Warning>>,
    chosen_image: OnceLock<Option<Result<Image, Warning>>>,
    found_image: OnceLock<Option<Image>>,
}

/// All or part of a `/proc/kallsyms`.
pub(super) struct List {
    pub table: KernelTable,
    /// Added to a recorded address, gives the table's. Each boot moves the kernel.
    pub shift: u64,
    /// `[name]` for each module, if the recorder vouches for where they were.
    pub labels: FxHashMap<String, String>,
}

pub(super) struct Image {
    pub vmlinux: Vmlinux,
    /// As for a [`List`].
    pub shift: u64,
}

impl KernelSymbols {
    pub fn list(&self, anchor: &Anchor, sources: Sources<'_>) -> Option<&List> {
        self.list.get_or_init(|| load_list(anchor, sources)).as_ref().ok()
    }

    /// The image that names the kernel's own addresses in place of the list, if one does.
    pub fn naming_image(&self, anchor: &Anchor, sources: Sources<'_>) -> Option<&Image> {
        self.chosen_image(anchor, sources).or_else(|| match self.list(anchor, sources) {
            Some(_) => None,
            None => self.found_image(anchor, sources),
        })
    }

    /// Any image, for its DWARF.
    pub fn image(&self, anchor: &Anchor, sources: Sources<'_>) -> Option<&Image> {
        self.chosen_image(anchor, sources).or_else(|| self.found_image(anchor, sources))
    }

    fn chosen_image(&self, anchor: &Anchor, sources: Sources<'_>) -> Option<&Image> {
        let load = || {
            let (name, file) = sources.host.chosen_vmlinux()?;
            let id = sources.kernel.identity(sources.metadata).build_id;
            let vmlinux = Vmlinux::new(file.clone(), id.as_deref()).map_err(|it| it.to_string());
            let image = vmlinux.and_then(|vmlinux| place(vmlinux, anchor));
            Some(image.map_err(|reason| Warning::BadBinary { path: escaped(name), reason }))
        };
        self.chosen_image.get_or_init(load).as_ref()?.as_ref().ok()
    }

    fn found_image(&self, anchor: &Anchor, sources: Sources<'_>) -> Option<&Image> {
        let load = || {
            let identity = sources.kernel.identity(sources.metadata);
            let (id, release) = (identity.build_id?, escaped(identity.release.unwrap_or_default()));
            // A server's copy takes minutes to fetch, which is worth it only for names.
            let stored = || match self.list(anchor, sources) {
                Some(_) => None,
                None => (sources.host.stored(&id, Stored::DebugFile))
                    .find_map(|file| Vmlinux::new(file, Some(&id)).ok()),
            };
            place(Vmlinux::installed(sources.host, &id, &release).or_else(stored)?, anchor).ok()
        };
        self.found_image.get_or_init(load).as_ref()
    }

    pub fn warnings(&self) -> impl Iterator<Item = Warning> {
        let chosen = self.chosen_image.get().and_then(Option::as_ref);
        let has_image =
            matches!(chosen, Some(Ok(_))) || matches!(self.found_image.get(), Some(Some(_)));
        let of_list = self.list.get().filter(|_| !has_image).and_then(|list| list.as_ref().err());
        chosen.and_then(|image| image.as_ref().err()).into_iter().chain(of_list).cloned()
    }
}

fn place(vmlinux: Vmlinux, (mark, at): &Anchor) -> Result<Image, String> {
    if *at == 0 {
        return Err("the recording does not say where the kernel was loaded".into());
    }
    let linked = vmlinux.address_of(mark).ok_or_else(|| format!("it has no symbol '{mark}'"))?;
    Ok(Image { vmlinux, shift: linked.wrapping_sub(*at) })
}

fn load_list((mark, at): &Anchor, sources: Sources<'_>) -> Result<List, Warning> {
    let Sources { kernel, metadata, host } = sources;
    let identity = kernel.identity(metadata);
    let parse = |text: &str| kallsyms::parse(text).ok_or(Warning::HiddenKernelAddresses);
    let running = || match identity.is(&host.kernel()) {
        true => parse(&host.running_kallsyms().map_err(|error| {
            Warning::BadKallsyms(format!("cannot read the symbol list: {error}"))
        })?),
        false => Err(Warning::OtherKernel),
    };
    let cached = || {
        let file = host.stored(identity.build_id.as_ref()?, Stored::Kallsyms).next()?;
        kallsyms::parse(str::from_utf8((*file).as_ref()).ok()?)
    };
    let table = match (host.chosen_kallsyms(), &metadata.attachments.names.kernel_symbols) {
        (Some(text), _) => parse(text)?,
        (None, Some(carried)) => {
            let damaged = || Warning::BadKallsyms("those in the recording are damaged".into());
            let table = KernelTable::decode(carried.clone()).ok_or_else(damaged)?;
            let modules = table.symbols().filter_map(|symbol| symbol.module);
            let labels = modules.map(|it| (it.to_owned(), format!("[{}]", escaped(it)))).collect();
            return Ok(List { table, shift: 0, labels });
        }
        (None, None) => running().or_else(|warning| cached().ok_or(warning))?,
    };
    if *at == 0 {
        return Err(Warning::KernelNotPlaced);
    }
    let missing = || Warning::BadKallsyms(format!("the symbol list has no '{mark}'"));
    let shift = table.mark(mark).ok_or_else(missing)?.wrapping_sub(*at);
    Ok(List { table, shift, labels: FxHashMap::default() })
}
