//! Matching C++ and Rust functions by the names in their source.

use cpp_demangle::DemangleOptions;

use crate::pattern::{self, Pattern};

/// Back references let a long mangled name expand without bound.
const MAX_MANGLED_LEN: usize = 1024;

/// `ns::f` for a mangled name, and otherwise the symbol itself.
pub(crate) fn readable(symbol: &str) -> String {
    demangle(symbol, DemangleOptions::new().no_params()).unwrap_or_else(|| symbol.into())
}

/// How many parameters a mangled C++ name lists. `this` and `...` do not count.
pub(crate) fn parameter_count(symbol: &str) -> Option<usize> {
    let name = demangle(symbol, DemangleOptions::new())?;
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

fn demangle(symbol: &str, options: DemangleOptions) -> Option<String> {
    let symbol = Some(pattern::source_name(symbol)).filter(|name| name.len() <= MAX_MANGLED_LEN)?;
    if let Ok(rust) = rustc_demangle::try_demangle(symbol) {
        return Some(format!("{rust:#}"));
    }
    // The demangler also accepts bare types, and would turn a function `f` into `float`.
    let cpp =
        cpp_demangle::Symbol::new(Some(symbol).filter(|name| name.starts_with("_Z"))?).ok()?;
    cpp.demangle_with_options(&options.no_return_type()).ok()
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
    let options = DemangleOptions::new();
    let options = if pattern.text.contains('(') { options } else { options.no_params() };
    demangle(symbol, options).is_some_and(|name| pattern.matches(&name.replace(' ', "")))
}
