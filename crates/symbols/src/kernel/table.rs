//! Kernel symbols in a form that is searched where it lies: in memory, a cache or a recording.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use crate::Bytes;

/// The numbers of symbols and of marks.
const HEADER_SIZE: usize = 8;
/// An address, a size and the offset of two strings: the name and the module's.
type EncodedSymbol = [u8; 16];

/// A symbol of the kernel or of a module.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KernelSymbol<'a> {
    /// The symbol's name.
    pub name: &'a str,
    /// What it covers.
    pub addresses: Range<u64>,
    /// The module's name, without brackets.
    pub module: Option<&'a str>,
}

/// Symbols in order of address, and *marks*: names such as `_text` that only place the kernel.
#[derive(Clone)]
pub struct KernelTable {
    bytes: Bytes,
    symbols: usize,
    marks: usize,
}

impl KernelTable {
    /// The symbols must come in order of address. Each ends where the next begins, if not before.
    pub fn new<'a>(
        symbols: impl IntoIterator<Item = KernelSymbol<'a>>,
        marks: impl IntoIterator<Item = (&'a str, u64)>,
    ) -> Self {
        let (mut bytes, mut strings) = (vec![0; HEADER_SIZE], Vec::new());
        let mut put = |symbol: KernelSymbol| {
            let size = symbol.addresses.end.wrapping_sub(symbol.addresses.start);
            bytes.extend(symbol.addresses.start.to_le_bytes());
            bytes.extend(u32::try_from(size).unwrap_or(u32::MAX).to_le_bytes());
            bytes.extend((strings.len() as u32).to_le_bytes());
            for text in [symbol.name, symbol.module.unwrap_or_default()] {
                strings.extend_from_slice(text.as_bytes());
                strings.push(0);
            }
        };
        let symbols = symbols.into_iter().map(&mut put).count();
        let mark = |(name, at)| put(KernelSymbol { name, addresses: at..at, module: None });
        let marks = marks.into_iter().map(mark).count();
        let counts = [symbols, marks].map(|count| (count as u32).to_le_bytes());
        bytes[..HEADER_SIZE].copy_from_slice(counts.as_flattened());
        bytes.append(&mut strings);
        Self { bytes: Arc::new(bytes), symbols, marks }
    }

    /// Opens the bytes that [`Self::as_bytes`] returned, in constant time.
    pub fn decode(bytes: Bytes) -> Option<Self> {
        let (&[symbols, marks, ..], _) = (*bytes).as_ref().as_chunks() else { return None };
        let [symbols, marks] = [symbols, marks].map(|count| u32::from_le_bytes(count) as usize);
        let size = HEADER_SIZE + (symbols + marks) * size_of::<EncodedSymbol>();
        (size <= (*bytes).as_ref().len()).then_some(Self { bytes, symbols, marks })
    }

    /// One table with the symbols of all. It keeps only the modules of the last table that has any,
    /// since others may have lain at the same addresses.
    pub fn join(mut tables: Vec<Self>) -> Self {
        if let [_] = tables[..] {
            return tables.remove(0);
        }
        let module_of = |(mark, _): (&'_ str, u64)| mark.split(' ').next().map(str::to_owned);
        let last = tables.iter().rfind(|table| table.marks > 0);
        let marks: BTreeSet<_> = last.into_iter().flat_map(Self::marks).collect();
        let mut symbols = Vec::new();
        for table in &tables {
            let current: BTreeSet<_> =
                table.marks().filter(|it| marks.contains(it)).map(module_of).collect();
            let is_current =
                |it: &KernelSymbol| it.module.is_none_or(|it| current.contains(&Some(it.into())));
            symbols.extend(table.symbols().filter(is_current));
        }
        symbols.sort_by_key(|symbol| symbol.addresses.start);
        symbols.dedup();
        Self::new(symbols, marks)
    }

    /// The table as it is stored.
    pub fn as_bytes(&self) -> &[u8] {
        (*self.bytes).as_ref()
    }

    /// The symbol that holds `address`.
    pub fn lookup(&self, address: u64) -> Option<KernelSymbol<'_>> {
        let symbols = &self.entries()[..self.symbols];
        let entry = symbols[..symbols.partition_point(|it| fields(it).0 <= address)].last()?;
        self.symbol(entry).filter(|symbol| symbol.addresses.contains(&address))
    }

    /// Every symbol.
    pub fn symbols(&self) -> impl Iterator<Item = KernelSymbol<'_>> {
        self.entries()[..self.symbols].iter().filter_map(|entry| self.symbol(entry))
    }

    /// Every mark, with its address.
    pub fn marks(&self) -> impl Iterator<Item = (&str, u64)> {
        let marks = self.entries()[self.symbols..].iter().filter_map(|it| self.symbol(it));
        marks.map(|mark| (mark.name, mark.addresses.start))
    }

    /// The address of a mark.
    pub fn mark(&self, name: &str) -> Option<u64> {
        self.marks().find(|&(known, _)| known == name).map(|(_, address)| address)
    }

    fn entries(&self) -> &[EncodedSymbol] {
        &self.as_bytes()[HEADER_SIZE..].as_chunks().0[..self.symbols + self.marks]
    }

    fn symbol(&self, entry: &EncodedSymbol) -> Option<KernelSymbol<'_>> {
        let (start, size, text) = fields(entry);
        let strings = &self.as_bytes()[HEADER_SIZE + size_of_val(self.entries())..];
        let mut strings = strings.get(text as usize..)?.split(|&byte| byte == 0);
        let mut next = || str::from_utf8(strings.next()?).ok();
        let (name, module) = (next()?, Some(next()?).filter(|module| !module.is_empty()));
        Some(KernelSymbol { name, addresses: start..start.saturating_add(size.into()), module })
    }
}

impl KernelSymbol<'_> {
    /// The same symbol in a kernel that was loaded `distance` further on.
    pub fn moved(self, distance: u64) -> Self {
        let Range { start, end } = self.addresses;
        Self { addresses: start.wrapping_add(distance)..end.wrapping_add(distance), ..self }
    }
}

fn fields(entry: &EncodedSymbol) -> (u64, u32, u32) {
    let whole = u128::from_le_bytes(*entry);
    (whole as u64, (whole >> 64) as u32, (whole >> 96) as u32)
}
