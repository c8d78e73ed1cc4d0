//! The symbols of the running kernel's image.
//!
//! The kernel formats `/proc/kallsyms` anew for each reader, which takes longer than all the rest
//! of a short recording. These symbols are the same on every boot, so they are kept in a cache, by
//! their distance from the start of the code. That gives away nothing of where the kernel lies.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::ops::Range;
use std::sync::OnceLock;

use probeline_symbols::{Files, KernelSymbol, KernelTable, build_id, kallsyms};

use super::files::LocalFiles;
use super::{kernel, private_folder};

const END: &str = "_etext";

pub struct KernelImage {
    /// The symbol at the start of the code.
    pub start_symbol: String,
    pub code: Range<u64>,
    /// By distance from `code.start`.
    table: KernelTable,
}

impl KernelImage {
    /// `None` if the kernel hides its addresses from us.
    pub fn get() -> Option<&'static Self> {
        static IMAGE: OnceLock<Option<KernelImage>> = OnceLock::new();
        IMAGE.get_or_init(Self::load).as_ref()
    }

    /// The symbol that holds `address`.
    pub fn lookup(&self, address: u64) -> Option<KernelSymbol<'_>> {
        Some(self.table.lookup(address.checked_sub(self.code.start)?)?.moved(self.code.start))
    }

    fn load() -> Option<Self> {
        let (start_symbol, start) = start_of_code()?;
        let path = kernel::build_id().and_then(|id| {
            Some(private_folder::cache("kernel-symbols")?.join(build_id::to_hex(&id)))
        });
        let cached =
            path.as_ref().and_then(|path| KernelTable::decode(LocalFiles.read(path).ok()?));
        // The mark's name is a table's last bytes, so one that has it is whole.
        let table = cached.filter(|table| table.mark(END).is_some()).or_else(|| {
            let table = read_table(start)?;
            // Without a cache the next run is only slower.
            let _ = path.map(|path| private_folder::save(&path, table.as_bytes()));
            Some(table)
        })?;
        Some(Self { start_symbol, code: start..start.checked_add(table.mark(END)?)?, table })
    }
}

/// Reads only the first few hundred lines of the list.
fn start_of_code() -> Option<(String, u64)> {
    let mut start = None;
    for line in BufReader::new(File::open(kernel::SYMBOLS).ok()?).lines() {
        let line = line.ok()?;
        let Some(symbol) = kallsyms::lines(&line).next() else { continue };
        match (symbol.name, &start) {
            (_, Some((_, address))) if *address != symbol.address => break,
            ("_text" | "_stext", _) if symbol.address == 0 => return None,
            ("_text", _) | ("_stext", None) => start = Some((symbol.name.into(), symbol.address)),
            _ => {}
        }
    }
    start
}

fn read_table(start: u64) -> Option<KernelTable> {
    let all = kallsyms::parse(&kernel::symbols())?;
    let own = all.symbols().filter(|it| it.module.is_none() && it.addresses.start >= start);
    let end = all.mark(END)?.checked_sub(start)?;
    Some(KernelTable::new(own.map(|symbol| symbol.moved(start.wrapping_neg())), [(END, end)]))
}
