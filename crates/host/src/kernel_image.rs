//! The symbols of the running kernel's image.
//!
//! The kernel formats `/proc/kallsyms` anew for each reader, which takes longer than all the rest
//! of a short recording. These symbols are the same on every boot, so they are kept in a cache, by
//! their distance from the start of the code. That gives away nothing of where the kernel lies.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use probeline_symbols::{KernelSymbol, KernelTable, build_id, kallsyms};
use probeline_sys::mapped_file::MappedFile;

use super::{kernel, private_folder, trust};

const END: &str = "_etext";
/// Each kernel's table takes a few megabytes.
const MAX_CACHED_KERNELS: usize = 4;

/// The running kernel's own code, without modules.
pub struct KernelImage {
    /// The symbol at the start of the code.
    pub start_symbol: String,
    /// Its addresses.
    pub code: Range<u64>,
    cached: Option<Cached>,
    /// Its symbols, by their distance from `code.start`.
    table: OnceLock<Option<KernelTable>>,
}

impl KernelImage {
    /// `None` if the kernel hides its addresses from us.
    pub fn get() -> Option<&'static Self> {
        static IMAGE: OnceLock<Option<KernelImage>> = OnceLock::new();
        IMAGE.get_or_init(Self::load).as_ref()
    }

    /// The symbol that holds `address`.
    pub fn lookup(&self, address: u64) -> Option<KernelSymbol<'_>> {
        let start = self.code.start;
        let load =
            || self.cached.as_ref().and_then(Cached::table).or_else(|| read_and_cache(start));
        Some(
            self.table
                .get_or_init(load)
                .as_ref()?
                .lookup(address.checked_sub(start)?)?
                .moved(start),
        )
    }

    fn load() -> Option<Self> {
        let (start_symbol, start) = start_of_code()?;
        let cached = cache_path().and_then(|path| Cached::open(&path));
        let (code_size, table) = match &cached {
            Some(cached) => (cached.code_size, OnceLock::new()),
            None => {
                let table = read_and_cache(start)?;
                (table.mark(END)?, Some(table).into())
            }
        };
        Some(Self { start_symbol, code: start..start.checked_add(code_size)?, cached, table })
    }
}

/// A table in the cache. The file ends with the size of the kernel's code, a checksum of the table,
/// and a checksum of those two and of the file's name. Many recordings need only the size.
struct Cached {
    file: Arc<MappedFile>,
    code_size: u64,
    table_checksum: u32,
}

impl Cached {
    const ENDING_SIZE: usize = 16;

    fn open(path: &Path) -> Option<Self> {
        let file = trust::open_if_safe(path)?;
        let file = MappedFile::new(&file).ok()?;
        let ending = *file.last_chunk::<{ Self::ENDING_SIZE }>()?;
        let code_size = u64::from_le_bytes(*ending.first_chunk()?);
        let table_checksum = u32::from_le_bytes(*ending[8..].first_chunk()?);
        let is_sound = ending[..] == Self::ending(path, code_size, table_checksum);
        is_sound.then(|| Self { file: Arc::new(file), code_size, table_checksum })
    }

    fn table(&self) -> Option<KernelTable> {
        if crc32fast::hash(&self.file[..self.file.len() - Self::ENDING_SIZE]) != self.table_checksum
        {
            return None;
        }
        KernelTable::decode(self.file.clone())
    }

    fn ending(path: &Path, code_size: u64, table_checksum: u32) -> Vec<u8> {
        let fields = [&code_size.to_le_bytes()[..], &table_checksum.to_le_bytes()].concat();
        let name = path.file_name().unwrap_or_default().as_encoded_bytes();
        let checksum = crc32fast::hash(&[&fields, name].concat());
        [&fields[..], &checksum.to_le_bytes()].concat()
    }

    /// Replaces the file in one step, and removes those of the kernels that were read longest ago.
    fn save(path: &Path, table: &KernelTable, code_size: u64) -> io::Result<()> {
        let folder = path.parent().unwrap_or(path);
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        file.write_all(table.as_bytes())?;
        file.write_all(&Self::ending(path, code_size, crc32fast::hash(table.as_bytes())))?;
        file.persist(path)?;
        let mut others: Vec<_> =
            fs::read_dir(folder)?.flatten().filter(|it| it.path() != path).collect();
        others.sort_by_cached_key(|entry| entry.metadata().and_then(|it| it.modified()).ok());
        let excess = others.len().saturating_sub(MAX_CACHED_KERNELS - 1);
        others[..excess].iter().try_for_each(|entry| fs::remove_file(entry.path()))
    }
}

fn cache_path() -> Option<PathBuf> {
    let name = build_id::to_hex(&kernel::build_id()?);
    Some(private_folder::cache("kernel-symbols")?.join(name))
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

fn read_and_cache(start: u64) -> Option<KernelTable> {
    let all = kallsyms::parse(&kernel::symbols())?;
    let own = all.symbols().filter(|it| it.module.is_none() && it.addresses.start >= start);
    let end = all.mark(END)?.checked_sub(start)?;
    let table =
        KernelTable::new(own.map(|symbol| symbol.moved(start.wrapping_neg())), [(END, end)]);
    if let Some(path) = cache_path() {
        // Without a cache the next run is only slower.
        let _ = Cached::save(&path, &table, end);
    }
    Some(table)
}
