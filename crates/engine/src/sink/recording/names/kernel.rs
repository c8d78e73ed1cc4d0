//! The kernel's symbols that a recording needs.

use std::cell::OnceCell;
use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use probeline_analysis::LoadedModule;
use probeline_host::kernel_image::KernelImage;
use probeline_host::{kernel, modules};
use probeline_symbols::{KernelTable, kallsyms};
use rustc_hash::FxHashSet;

/// How far past its code the kernel's data can reach.
const DATA_REACH: u64 = 256 << 20;

/// The kernel addresses in the records.
#[derive(Default)]
pub struct KernelAddresses {
    /// Whether the recording says where the kernel lies.
    pub is_mapped: bool,
    /// From the lowest of the kernel and its modules to past the highest.
    pub span: OnceCell<Range<u64>>,
    /// Code that the records themselves name.
    pub generated: BTreeSet<(u64, u64)>,
    /// The addresses of code that have no symbol yet.
    pub code: FxHashSet<u64>,
    /// The same for values that may be addresses of code or data.
    pub pointers: FxHashSet<u64>,
    /// The symbols that have been found, as a table for each time.
    found: Vec<KernelTable>,
    /// The addresses outside the kernel's image that have been looked up.
    known: FxHashSet<u64>,
    /// The modules that were loaded then.
    modules: Vec<LoadedModule>,
    /// Where the symbols start that have been found, other than those of modules.
    starts: FxHashSet<u64>,
}

impl KernelAddresses {
    #[inline]
    pub fn take_pointer(&mut self, word: u64) {
        let span = || {
            let modules = modules::without_build_ids().into_iter();
            let modules = modules.map(|it| it.start..it.start.saturating_add(it.size));
            let parts = modules.chain(KernelImage::get().map(|image| image.code.clone()));
            let whole = parts.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end));
            whole.map_or(0..0, |whole| whole.start..whole.end.saturating_add(DATA_REACH))
        };
        if word.cast_signed() < 0 && self.span.get_or_init(span).contains(&word) {
            self.pointers.insert(word);
        }
    }

    /// The encoded table of all symbols that have been found.
    pub fn all_symbols(self) -> Option<Arc<Vec<u8>>> {
        (!self.found.is_empty())
            .then(|| Arc::new(KernelTable::join(self.found).as_bytes().to_vec()))
    }

    /// The encoded table of the symbols that the addresses since the last call have added.
    pub fn new_symbols(&mut self) -> Option<Arc<Vec<u8>>> {
        self.is_mapped.then_some(())?;
        let table = self.look_up_new()?;
        self.found.push(table.clone());
        Some(Arc::new(table.as_bytes().to_vec()))
    }

    fn look_up_new(&mut self) -> Option<KernelTable> {
        let is_known = |set: &FxHashSet<u64>| !set.is_disjoint(&self.known);
        if (is_known(&self.code) || is_known(&self.pointers)) && modules::loaded() != self.modules {
            self.known.clear();
        }
        let [code, pointers] =
            [&mut self.code, &mut self.pointers].map(|set| &std::mem::take(set) - &self.known);
        if code.is_empty() && pointers.is_empty() {
            return None;
        }
        let image = KernelImage::get()?;
        let (mut symbols, mut outside) = (Vec::new(), Vec::new());
        for &address in code.union(&pointers) {
            match image.lookup(address) {
                Some(symbol) if self.starts.insert(symbol.addresses.start) => symbols.push(symbol),
                Some(_) => {}
                None if self.is_generated(address) => {}
                None => outside.push(address),
            }
        }
        self.known.extend(&outside);
        // Only the whole list, which is slow to read, has the symbols of modules.
        let mut modules = if outside.is_empty() { Vec::new() } else { modules::loaded() };
        if !outside.is_empty() && modules != self.modules {
            (self.known, self.modules) = (outside.iter().copied().collect(), modules.clone());
        }
        let needs_list = outside.iter().any(|address| {
            let holds = |module: &LoadedModule| address.wrapping_sub(module.start) < module.size;
            code.contains(address) || modules.iter().any(holds)
        });
        let whole = needs_list.then(|| kallsyms::parse(&kernel::symbols())).flatten();
        if let Some(whole) = &whole {
            symbols.extend(outside.iter().filter_map(|&address| whole.lookup(address)));
            // One can have been replaced while the list was read.
            let afterwards = modules::loaded();
            modules.retain(|module| afterwards.contains(module));
        }
        symbols.sort_by_key(|symbol| symbol.addresses.start);
        symbols.dedup();
        let marks: Vec<_> = modules.iter().map(LoadedModule::mark).collect();
        let marks = marks.iter().zip(&modules).map(|(mark, module)| (&**mark, module.start));
        (!symbols.is_empty() || self.found.is_empty()).then(|| KernelTable::new(symbols, marks))
    }

    fn is_generated(&self, address: u64) -> bool {
        let before = self.generated.range(..=(address, u64::MAX)).next_back();
        before.is_some_and(|&(_, end)| address < end)
    }
}
