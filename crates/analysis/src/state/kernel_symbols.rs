//! Where the names of the recorded kernel come from.

use std::sync::OnceLock;

use probeline_perf_data::Metadata;
use probeline_symbols::{KernelTable, Stored, Vmlinux, build_id, kallsyms};
use rustc_hash::FxHashMap;

use super::SymbolSources;
use super::modules::Module;
use crate::text::escaped;
use crate::{LoadedModule, Warning};

/// A symbol with its recorded address, which shows where KASLR put the kernel.
pub(super) struct Anchor {
    /// A symbol such as `_text`.
    pub symbol: String,
    /// The address that it had.
    pub address: u64,
    /// The end of the kernel's mapping.
    pub end: u64,
}

/// Each source is loaded when it is first needed.
#[derive(Default)]
pub(super) struct KernelSymbols {
    list: OnceLock<Result<SymbolList, Warning>>,
    chosen_image: OnceLock<Option<Result<RelocatedVmlinux, Warning>>>,
    found_image: OnceLock<Option<RelocatedVmlinux>>,
}

/// All or part of a `/proc/kallsyms`.
pub(super) struct SymbolList {
    pub table: KernelTable,
    /// Adding this to a recorded address gives the address in the table. Each boot moves the
    /// kernel.
    pub shift: u64,
    modules: ListedModules,
}

/// The modules whose symbols a list has. A name is not enough, since modules can be replaced.
enum ListedModules {
    /// The user gave the list, so it is trusted for every recorded module.
    Recorded,
    /// A recorder that did not observe modules stored the list. This holds `[name]` for each
    /// module, since no record announces one that was loaded during the recording.
    RecordedOrLater(FxHashMap<String, String>),
    /// The list has just these modules. Each name maps to an address and a hexadecimal build id.
    Exactly(FxHashMap<String, (u64, String)>),
}

impl ListedModules {
    /// Reads the markers that were made by [`LoadedModule::mark`].
    fn marked<'a>(marks: impl Iterator<Item = (&'a str, u64)>) -> Self {
        let module = |(mark, start): (&str, u64)| {
            let (name, id) = mark.split_once(' ')?;
            Some((name.to_owned(), (start, id.to_owned())))
        };
        Self::Exactly(marks.filter_map(module).collect())
    }
}

impl SymbolList {
    /// Whether it has the symbols of this very module.
    pub fn has(&self, module: &Module, metadata: &Metadata) -> bool {
        // Modules move independently, so a list from another boot cannot place them.
        if self.shift != 0 {
            return false;
        }
        let ListedModules::Exactly(modules) = &self.modules else { return true };
        let recorded_id = module.observed_id.as_deref().or(module.file_id(metadata));
        modules.get(module.name()).is_some_and(|(start, id)| {
            // Old recorders pad an id with zeros.
            *start == module.start
                && recorded_id.is_none_or(|it| build_id::to_hex(it).starts_with(id))
        })
    }

    /// The label of a module that the list is trusted for, although no record mentions it.
    pub fn unrecorded_module(&self, name: &str) -> Option<&str> {
        let ListedModules::RecordedOrLater(labels) = &self.modules else { return None };
        labels.get(name).map(String::as_str)
    }
}

pub(super) struct RelocatedVmlinux {
    pub vmlinux: Vmlinux,
    /// Adding this to a recorded address gives the address in the image.
    pub shift: u64,
}

impl KernelSymbols {
    pub fn list(&self, sources: SymbolSources<'_>) -> Option<&SymbolList> {
        let anchor = sources.kernel.anchor()?;
        self.list.get_or_init(|| load_list(anchor, sources)).as_ref().ok()
    }

    /// The vmlinux that is used for names: the one that the user chose, or any if there is no list.
    pub fn naming_image(&self, sources: SymbolSources<'_>) -> Option<&RelocatedVmlinux> {
        match self.chosen_image(sources) {
            None if self.list(sources).is_none() => self.found_image(sources),
            chosen => chosen,
        }
    }

    /// The chosen or found image, which has the kernel's DWARF.
    pub fn image(&self, sources: SymbolSources<'_>) -> Option<&RelocatedVmlinux> {
        self.chosen_image(sources).or_else(|| self.found_image(sources))
    }

    fn chosen_image(&self, sources: SymbolSources<'_>) -> Option<&RelocatedVmlinux> {
        let anchor = sources.kernel.anchor()?;
        let load = || {
            let (name, file) = sources.host.chosen_vmlinux()?;
            let id = sources.kernel.identity(sources.metadata).build_id;
            let vmlinux = Vmlinux::new(file.clone(), id.as_deref()).map_err(|it| it.to_string());
            let image = vmlinux.and_then(|vmlinux| relocate_image(vmlinux, anchor));
            Some(image.map_err(|reason| Warning::BadBinary { path: escaped(name), reason }))
        };
        self.chosen_image.get_or_init(load).as_ref()?.as_ref().ok()
    }

    fn found_image(&self, sources: SymbolSources<'_>) -> Option<&RelocatedVmlinux> {
        let anchor = sources.kernel.anchor()?;
        let load = || {
            let identity = sources.kernel.identity(sources.metadata);
            let (id, release) = (identity.build_id?, escaped(identity.release.unwrap_or_default()));
            // A server's copy takes minutes to fetch, which is worth it only for names.
            let stored = || match self.list(sources) {
                Some(_) => None,
                None => (sources.host.stored(&id, Stored::DebugFile))
                    .find_map(|file| Vmlinux::new(file, Some(&id)).ok()),
            };
            relocate_image(Vmlinux::installed(sources.host, &id, &release).or_else(stored)?, anchor)
                .ok()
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

fn relocate_image(vmlinux: Vmlinux, anchor: &Anchor) -> Result<RelocatedVmlinux, String> {
    if anchor.address == 0 {
        return Err("the recording does not say where the kernel was loaded".into());
    }
    let missing = || format!("it has no symbol '{}'", anchor.symbol);
    let linked = vmlinux.address_of(&anchor.symbol).ok_or_else(missing)?;
    Ok(RelocatedVmlinux { vmlinux, shift: linked.wrapping_sub(anchor.address) })
}

fn load_list(anchor: &Anchor, sources: SymbolSources<'_>) -> Result<SymbolList, Warning> {
    let names = &sources.metadata.attachments.names;
    if let Some(text) = sources.host.chosen_kallsyms() {
        return relocate_list(parse(text)?, anchor, ListedModules::Recorded);
    }
    if names.kernel_symbols.is_empty() {
        return running_list(anchor, sources)
            .or_else(|why| cached_list(anchor, sources).ok_or(why));
    }
    // What an unfinished recording carries can lack the newest symbols.
    let running = sources.metadata.is_checkpoint.then(|| running_list(anchor, sources));
    if let Some(Ok(list @ SymbolList { shift: 0, .. })) = running {
        return Ok(list);
    }
    let damaged = || Warning::BadKallsyms("those in the recording are damaged".into());
    let tables = names.kernel_symbols.iter().map(|table| KernelTable::decode(table.clone()));
    let table = KernelTable::join(tables.collect::<Option<_>>().ok_or_else(damaged)?);
    let modules = if names.observations.is_some() {
        ListedModules::marked(table.marks())
    } else {
        let modules = table.symbols().filter_map(|symbol| symbol.module);
        let labels = modules.map(|it| (it.to_owned(), format!("[{}]", escaped(it))));
        ListedModules::RecordedOrLater(labels.collect())
    };
    Ok(SymbolList { table, shift: 0, modules })
}

fn running_list(anchor: &Anchor, sources: SymbolSources<'_>) -> Result<SymbolList, Warning> {
    let SymbolSources { kernel, metadata, host } = sources;
    let identity = kernel.identity(metadata);
    if !identity.is(&host.kernel()) {
        return Err(Warning::OtherKernel);
    }
    let unreadable = |error| Warning::BadKallsyms(format!("cannot read the symbol list: {error}"));
    let table = parse(&host.running_kallsyms().map_err(unreadable)?)?;
    let modules = host.modules().map_or(ListedModules::Recorded, |modules| {
        let marks: Vec<_> = modules.iter().map(LoadedModule::mark).collect();
        ListedModules::marked(marks.iter().zip(&modules).map(|(mark, it)| (&**mark, it.start)))
    });
    let list = relocate_list(table, anchor, modules)?;
    // A rebuilt kernel keeps its release, but is unlikely to keep its address or its size.
    let has_same_size = list.table.mark("_etext") == Some(anchor.end.wrapping_add(list.shift));
    if identity.build_id.is_none() && list.shift != 0 && !has_same_size {
        return Err(Warning::OtherKernel);
    }
    Ok(list)
}

/// perf caches one list for each kernel. Its modules are those of perf's first run, so they are not
/// trusted.
fn cached_list(anchor: &Anchor, sources: SymbolSources<'_>) -> Option<SymbolList> {
    let SymbolSources { kernel, metadata, host } = sources;
    let file = host.stored(&kernel.identity(metadata).build_id?, Stored::Kallsyms).next()?;
    let table = kallsyms::parse(str::from_utf8((*file).as_ref()).ok()?)?;
    relocate_list(table, anchor, ListedModules::Exactly(FxHashMap::default())).ok()
}

fn parse(text: &str) -> Result<KernelTable, Warning> {
    kallsyms::parse(text).ok_or(Warning::HiddenKernelAddresses)
}

fn relocate_list(
    table: KernelTable,
    anchor: &Anchor,
    modules: ListedModules,
) -> Result<SymbolList, Warning> {
    if anchor.address == 0 {
        return Err(Warning::KernelNotPlaced);
    }
    let missing = || Warning::BadKallsyms(format!("the symbol list has no '{}'", anchor.symbol));
    let shift = table.mark(&anchor.symbol).ok_or_else(missing)?.wrapping_sub(anchor.address);
    Ok(SymbolList { table, shift, modules })
}
