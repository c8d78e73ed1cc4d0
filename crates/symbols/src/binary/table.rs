//! A file's symbols sorted by address, with perf's choice among aliases.

use std::cmp::Reverse;
use std::ops::Range;
use std::sync::OnceLock;

use object::elf;

use super::Symbol;
use super::plt::Stub;
use crate::demangle::Spelling;
use crate::image::{Slice, Symbols, Target, string_at};

const PAGE: u64 = 4096;

pub(super) struct Table {
    pub spelling: Spelling,
    /// The spelling by which one of several aliases is chosen, if that is another.
    pub ranking: Option<Spelling>,
    symtab_strings: Slice,
    dynsym_strings: Slice,
    aliases: Vec<Alias>,
    entries: Vec<TableSymbol>,
    stubs: Vec<Stub>,
}

struct Alias {
    address: u64,
    size: u64,
    name: u32,
    is_dynamic: bool,
    rank: Rank,
}

/// Among aliases the greatest rank wins, and their names settle a tie.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    covers_bytes: bool,
    is_strong: bool,
    is_global: bool,
}

struct TableSymbol {
    addresses: Range<u64>,
    /// The aliases of the best rank. Choosing among them takes demangling, so waits for a lookup.
    candidates: Range<usize>,
    name: OnceLock<Box<str>>,
}

impl Table {
    pub fn new(symtab: Symbols, dynsym: Symbols, mut stubs: Vec<Stub>) -> Self {
        let mut aliases = ranked(&symtab, false);
        aliases.extend(ranked(&dynsym, true));
        aliases.sort_by_key(|alias| (alias.address, Reverse(alias.rank)));

        let mut entries = Vec::new();
        let mut position = 0;
        for group in aliases.chunk_by(|a, b| a.address == b.address) {
            let best = &group[0];
            let tied = group.iter().take_while(|alias| alias.rank == best.rank).count();
            let candidates = position..position + tied;
            position += group.len();
            let end = match best.size {
                0 => unsized_end(best.address, aliases.get(position), &stubs),
                size => best.address.saturating_add(size),
            };
            entries.push(TableSymbol {
                addresses: best.address..end,
                candidates,
                name: OnceLock::new(),
            });
        }
        // perf names no stubs in a file that defines no symbol.
        if entries.is_empty() {
            stubs.clear();
        }
        Self {
            spelling: Spelling::default(),
            ranking: None,
            symtab_strings: symtab.strings,
            dynsym_strings: dynsym.strings,
            aliases,
            entries,
            stubs,
        }
    }

    pub fn lookup(&self, address: u64) -> Option<Symbol<'_>> {
        let after = self.stubs.partition_point(|stub| stub.addresses.start <= address);
        match self.stubs[..after].last().filter(|stub| stub.addresses.contains(&address)) {
            Some(stub) => {
                let name = stub.name.get_or_init(|| self.stub_name(stub).into());
                Some(Symbol { name, offset: address - stub.addresses.start })
            }
            None => self.defined_at(address),
        }
    }

    fn defined_at(&self, address: u64) -> Option<Symbol<'_>> {
        /// How many symbols inside another, such as its labels, are looked past.
        const MAX_NESTED: usize = 16;

        let after = self.entries.partition_point(|entry| entry.addresses.start <= address);
        let mut nearest = self.entries[..after].iter().rev().take(MAX_NESTED);
        let entry = nearest.find(|entry| entry.addresses.contains(&address))?;
        let name = entry.name.get_or_init(|| self.best_name(entry).into());
        Some(Symbol { name, offset: address - entry.addresses.start })
    }

    /// The name with the fewest leading underscores, then the longest, then the first.
    fn best_name(&self, entry: &TableSymbol) -> String {
        let mut names =
            self.aliases[entry.candidates.clone()].iter().map(|alias| self.name_of(alias));
        let rank = |name: &&[u8]| {
            let name = self.ranking.unwrap_or(self.spelling).apply(name);
            (name.bytes().take_while(|&byte| byte == b'_').count(), Reverse(name.len()))
        };
        let best = if names.len() == 1 { names.next() } else { names.min_by_key(rank) };
        self.spelling.apply(best.unwrap_or_default())
    }

    fn name_of(&self, alias: &Alias) -> &[u8] {
        let strings = if alias.is_dynamic { &self.dynsym_strings } else { &self.symtab_strings };
        string_at(strings, alias.name)
    }

    pub fn address_of(&self, name: &str) -> Option<u64> {
        Some(self.aliases.iter().find(|alias| self.name_of(alias) == name.as_bytes())?.address)
    }

    fn stub_name(&self, stub: &Stub) -> String {
        match stub.target {
            None => ".plt".into(),
            Some(Target::Import(name)) => {
                self.spelling.apply(string_at(&self.dynsym_strings, name)) + "@plt"
            }
            Some(Target::Local(address)) => match self.defined_at(address) {
                Some(Symbol { name, offset: 0 }) => format!("{name}@plt"),
                _ => format!("offset_{:#x}@plt", stub.addresses.start),
            },
        }
    }
}

fn ranked(symbols: &Symbols, is_dynamic: bool) -> Vec<Alias> {
    let aliases = symbols.defined.iter().map(|symbol| {
        let rank = Rank {
            covers_bytes: symbol.size > 0,
            is_strong: symbol.binding != elf::STB_WEAK,
            is_global: symbol.binding == elf::STB_GLOBAL,
        };
        Alias { address: symbol.address, size: symbol.size, name: symbol.name, is_dynamic, rank }
    });
    let mut aliases: Vec<_> = aliases.collect();
    aliases.sort_by_key(|alias| alias.address);
    // Of the symbols at one address, only the table's last is stretched if it has no size.
    for last in aliases.chunk_by_mut(|a, b| a.address == b.address).filter_map(<[Alias]>::last_mut)
    {
        last.rank.covers_bytes = true;
    }
    aliases
}

/// A symbol without a size reaches to the next symbol or stub, or else a page or so.
fn unsized_end(start: u64, next: Option<&Alias>, stubs: &[Stub]) -> u64 {
    let end = match next {
        Some(next) => next.address,
        None => {
            start.checked_next_multiple_of(PAGE).map_or(u64::MAX, |end| end.saturating_add(PAGE))
        }
    };
    let next_stub = stubs.get(stubs.partition_point(|stub| stub.addresses.start <= start));
    next_stub.map_or(end, |stub| end.min(stub.addresses.start))
}
