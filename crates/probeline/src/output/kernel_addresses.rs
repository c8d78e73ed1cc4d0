//! The kernel's symbols that a recording needs.

use std::cell::OnceCell;
use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use probeline_symbols::{KernelTable, kallsyms};
use rustc_hash::FxHashSet;

use crate::host::kernel;
use crate::host::kernel_image::KernelImage;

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
    pub code: FxHashSet<u64>,
    /// Values that may be addresses of code or data.
    pub pointers: FxHashSet<u64>,
}

impl KernelAddresses {
    #[inline]
    pub fn take_pointer(&mut self, word: u64) {
        let span = || {
            let modules = kernel::modules().into_iter().map(|(_, range)| range);
            let parts = modules.chain(KernelImage::get().map(|image| image.code.clone()));
            let whole = parts.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end));
            whole.map_or(0..0, |whole| whole.start..whole.end.saturating_add(DATA_REACH))
        };
        if word.cast_signed() < 0 && self.span.get_or_init(span).contains(&word) {
            self.pointers.insert(word);
        }
    }

    /// The encoded table of the symbols that hold any of them.
    pub fn symbols(&self) -> Option<Arc<Vec<u8>>> {
        if !self.is_mapped || self.code.is_empty() && self.pointers.is_empty() {
            return None;
        }
        let image = KernelImage::get()?;
        let (mut symbols, mut outside) = (Vec::new(), Vec::new());
        for &address in self.code.union(&self.pointers) {
            match image.lookup(address) {
                Some(symbol) => symbols.push(symbol),
                None if self.is_generated(address) => {}
                None => outside.push(address),
            }
        }
        // Only the whole list, which is slow to read, has the symbols of modules.
        let modules = if outside.is_empty() { Vec::new() } else { kernel::modules() };
        let needs_list = outside.iter().any(|address| {
            self.code.contains(address) || modules.iter().any(|(_, range)| range.contains(address))
        });
        let whole = needs_list.then(|| kallsyms::parse(&kernel::symbols())).flatten();
        symbols.extend(outside.iter().filter_map(|&address| whole.as_ref()?.lookup(address)));
        symbols.sort_by_key(|symbol| symbol.addresses.start);
        symbols.dedup();
        Some(Arc::new(KernelTable::new(symbols, []).as_bytes().to_vec()))
    }

    fn is_generated(&self, address: u64) -> bool {
        let before = self.generated.range(..=(address, u64::MAX)).next_back();
        before.is_some_and(|&(_, end)| address < end)
    }
}
