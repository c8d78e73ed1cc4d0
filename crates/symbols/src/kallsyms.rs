//! The kernel's symbol list, in the text form of `/proc/kallsyms`.

use crate::kernel::{KernelSymbol, KernelTable};

const PAGE: u64 = 4096;
/// The symbols by which recordings place the kernel.
const MARKS: [&str; 3] = ["_text", "_stext", "_etext"];

/// One line of the list.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct KallsymsLine<'a> {
    /// Zero when the kernel hides addresses from the reader.
    pub address: u64,
    /// The type letter of `nm`, such as `T` for a global function.
    pub kind: char,
    /// The symbol's name.
    pub name: &'a str,
    /// The module's name, without brackets.
    pub module: Option<&'a str>,
}

impl<'a> KallsymsLine<'a> {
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
///
/// Newer x86 kernels give the variables of their data section the letters of code. That is undone.
pub fn lines(text: &str) -> impl Iterator<Item = KallsymsLine<'_>> {
    let mut is_in_data = false;
    text.lines().filter_map(KallsymsLine::parse).map(move |mut line| {
        is_in_data = line.module.is_none() && (is_in_data || line.name == "_sdata");
        if is_in_data && line.is_function() {
            line.kind = if line.kind.is_ascii_uppercase() { 'D' } else { 'd' };
        }
        is_in_data &= line.name != "_edata";
        line
    })
}

/// The symbols in `text`, or `None` if every address is zero, as `kernel.kptr_restrict` makes them.
pub fn parse(text: &str) -> Option<KernelTable> {
    let (mut shown, mut marks) = (Vec::new(), Vec::new());
    for line in lines(text).filter(|line| line.address != 0) {
        if line.module.is_none() && MARKS.contains(&line.name) {
            marks.push((line.name, line.address));
        }
        // `$x` and `$d` only mark where Arm code and data begin.
        if (line.is_function() || matches!(line.kind, 'd' | 'D' | 'b' | 'B'))
            && !line.name.starts_with('$')
        {
            shown.push(line);
        }
    }
    shown.sort_by_key(|line| line.address);
    let symbols = shown.iter().enumerate().filter_map(|(index, line)| {
        // The list has no sizes. The last symbol of the kernel or of a module gets a page or
        // so, not the whole gap up to the next.
        let page_end = line.address.checked_next_multiple_of(PAGE);
        let page_end = page_end.map_or(u64::MAX, |end| end.saturating_add(PAGE));
        let end = match shown.get(index + 1) {
            Some(next) if next.module == line.module => next.address,
            Some(next) => next.address.min(page_end),
            None => page_end,
        };
        // Of several symbols at one address, this leaves the last listed, which perf shows.
        let (addresses, KallsymsLine { name, module, .. }) = (line.address..end, *line);
        (!addresses.is_empty()).then_some(KernelSymbol { name, addresses, module })
    });
    (!shown.is_empty()).then(|| KernelTable::new(symbols, marks))
}
