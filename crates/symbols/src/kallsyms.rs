//! The kernel's symbol list, in the text form of `/proc/kallsyms`.

use std::ops::Range;

const PAGE: u64 = 4096;

/// One line of the list.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Line<'a> {
    /// Zero when the kernel hides addresses from the reader.
    pub address: u64,
    /// The type letter of `nm`, such as `T` for a global function.
    pub kind: char,
    /// The symbol's name.
    pub name: &'a str,
    /// The module's name, without brackets.
    pub module: Option<&'a str>,
}

impl<'a> Line<'a> {
    /// Whether the symbol is code.
    pub fn is_function(&self) -> bool {
        matches!(self.kind, 't' | 'T' | 'w' | 'W')
    }

    fn parse(line: &'a str) -> Option<Self> {
        let (address, rest) = line.split_once(' ')?;
        let (kind, rest) = rest.split_at_checked(1)?;
        let rest = rest.strip_prefix(' ')?;
        let (name, module) = match rest.strip_suffix(']').and_then(|rest| rest.rsplit_once('[')) {
            Some((name, module)) => (name.trim_ascii_end(), Some(module)),
            None => (rest, None),
        };
        let address = u64::from_str_radix(address, 16).ok()?;
        (!name.is_empty()).then_some(Self { address, kind: kind.chars().next()?, name, module })
    }
}

/// The well-formed lines of `text`, in order. Allocates nothing.
pub fn lines(text: &str) -> impl Iterator<Item = Line<'_>> {
    text.trim_start_matches('\u{feff}').lines().filter_map(Line::parse)
}

/// The symbol that holds a kernel address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct KernelSymbol<'a> {
    /// The symbol's name.
    pub name: &'a str,
    /// How far into the symbol the address lies.
    pub offset: u64,
    /// The module's name, without brackets.
    pub module: Option<&'a str>,
}

/// The list as a table sorted by address.
#[derive(Debug, Default)]
pub struct Kallsyms {
    names: String,
    /// The symbols that name addresses. Aliases keep the order of the list.
    shown: Vec<Entry>,
    /// The rest, such as read-only data and absolute values.
    others: Vec<Entry>,
    restricted: bool,
}

#[derive(Debug)]
struct Entry {
    address: u64,
    name: Range<usize>,
    /// The module's name follows the symbol's, and ends here.
    module_end: usize,
}

impl Kallsyms {
    /// Builds the table from the well-formed lines of `text`.
    pub fn parse(text: &str) -> Self {
        if lines(text).all(|line| line.address == 0) {
            return Self { restricted: lines(text).next().is_some(), ..Self::default() };
        }
        let mut table = Self::default();
        for line in lines(text) {
            let start = table.names.len();
            table.names.push_str(line.name);
            let name = start..table.names.len();
            table.names.push_str(line.module.unwrap_or_default());
            let entry = Entry { address: line.address, name, module_end: table.names.len() };
            let is_shown = line.is_function() || matches!(line.kind, 'd' | 'D' | 'b' | 'B');
            // `$x` and `$d` only mark where Arm code and data begin.
            if is_shown && !line.name.starts_with('$') {
                table.shown.push(entry);
            } else {
                table.others.push(entry);
            }
        }
        table.shown.sort_by_key(|entry| entry.address);
        table
    }

    /// Whether every address was zero, as `kernel.kptr_restrict` makes them. Such a table
    /// finds nothing.
    pub fn is_restricted(&self) -> bool {
        self.restricted
    }

    /// The symbol that holds `address`. Of several at one address, perf shows the last listed.
    pub fn lookup(&self, address: u64) -> Option<KernelSymbol<'_>> {
        let after = self.shown.partition_point(|entry| entry.address <= address);
        let entry = self.shown.get(after.checked_sub(1)?)?;
        let module = self.module(entry);
        // The list has no sizes. The last symbol of the kernel or of a module gets a page or
        // so, not the whole gap up to the next.
        let is_last = self.shown.get(after).is_none_or(|next| self.module(next) != module);
        let end =
            entry.address.checked_next_multiple_of(PAGE).and_then(|end| end.checked_add(PAGE));
        if is_last && end.is_some_and(|end| address >= end) {
            return None;
        }
        Some(KernelSymbol { name: self.name(entry), offset: address - entry.address, module })
    }

    /// The address of a symbol or alias of any type. Searches the whole table.
    pub fn address_of(&self, name: &str) -> Option<u64> {
        let mut entries = self.shown.iter().chain(&self.others);
        entries.find(|entry| self.name(entry) == name).map(|entry| entry.address)
    }

    fn name(&self, entry: &Entry) -> &str {
        &self.names[entry.name.clone()]
    }

    fn module(&self, entry: &Entry) -> Option<&str> {
        Some(&self.names[entry.name.end..entry.module_end]).filter(|name| !name.is_empty())
    }
}
