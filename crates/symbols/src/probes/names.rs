//! Matching C++ and Rust functions by the names in their source.

use crate::Signature;
use crate::probes::pattern;
use crate::probes::pattern::Pattern;

/// `ns::f` for a mangled name, and otherwise the symbol itself.
pub(crate) fn readable(symbol: &str) -> String {
    demangle(symbol, Signature::Omitted).unwrap_or_else(|| symbol.into())
}

/// How many parameters a mangled C++ name lists. `this` and `...` do not count.
pub(crate) fn parameter_count(symbol: &str) -> Option<usize> {
    let name = demangle(symbol, Signature::Parameters)?;
    let before_end = &name[..name.rfind(')')?];
    let (mut depth, mut commas) = (0, 0);
    for (at, character) in before_end.char_indices().rev() {
        match character {
            '(' if depth == 0 => {
                let list = &before_end[at + 1..];
                let is_not_counted = list.is_empty() || list.ends_with("...");
                return Some(commas + usize::from(!is_not_counted));
            }
            ')' | '>' | '}' => depth += 1,
            '(' | '<' | '{' => depth -= 1,
            ',' if depth == 0 => commas += 1,
            _ => {}
        }
    }
    None
}

fn demangle(symbol: &str, signature: Signature) -> Option<String> {
    crate::demangle(pattern::source_name(symbol), signature)
}

/// Whether a symbol matches as it stands, as `ns::f`, or as `ns::f(int,long)`.
pub(crate) fn matches(pattern: &Pattern, symbol: &str) -> bool {
    if pattern.matches_symbol(symbol) {
        return true;
    }
    // Demangling is slow, and a mangled name holds the first word of the readable one.
    let word = pattern.text.split(|c: char| !c.is_ascii_alphanumeric()).next().unwrap_or_default();
    let may_match = symbol.contains(word) || matches!(word, "std" | "operator");
    if !symbol.starts_with('_') || !may_match || !pattern::is_entry(symbol) {
        return false;
    }
    let signature =
        if pattern.text.contains('(') { Signature::Parameters } else { Signature::Omitted };
    demangle(symbol, signature).is_some_and(|name| pattern.matches(&name.replace(' ', "")))
}
