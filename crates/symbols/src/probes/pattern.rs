//! Function names, with or without wildcards.

use probeline_syntax::probe::is_pattern;

use crate::probes::Error;

pub(crate) struct Pattern<'a> {
    pub text: &'a str,
    glob: Option<glob::Pattern>,
}

impl<'a> Pattern<'a> {
    pub fn new(text: &'a str) -> Result<Self, Error> {
        let glob = is_pattern(text).then(|| glob::Pattern::new(text)).transpose();
        let advice = "Wildcards are *, ? and [a-z].";
        let bad = |e: glob::PatternError| {
            Error::place(format!("bad pattern '{text}': {}", e.msg), advice)
        };
        Ok(Self { text, glob: glob.map_err(bad)? })
    }

    pub fn is_wild(&self) -> bool {
        self.glob.is_some()
    }

    pub fn matches(&self, name: &str) -> bool {
        name == self.text || self.glob.as_ref().is_some_and(|glob| glob.matches(name))
    }

    /// Whether a symbol is named exactly, or is the entry of a matching function or of a copy
    /// that the compiler made of one.
    pub fn matches_symbol(&self, symbol: &str) -> bool {
        symbol == self.text
            || ((self.matches(source_name(symbol)) || (self.is_wild() && self.matches(symbol)))
                && is_entry(symbol))
    }
}

/// A symbol without the suffix that a compiler gives to a copy, as in `f.isra.0`.
pub(crate) fn source_name(symbol: &str) -> &str {
    const MARKS: [&str; 8] =
        ["isra", "constprop", "part", "cold", "llvm", "lto_priv", "specialized", "localalias"];
    let mut dots = symbol.match_indices('.').map(|(at, _)| at);
    dots.find(|&at| symbol[at + 1..].split('.').next().is_some_and(|word| MARKS.contains(&word)))
        .map_or(symbol, |at| &symbol[..at])
}

/// Whether the compiler may have dropped or changed the function's parameters.
pub(crate) fn has_changed_parameters(symbol: &str) -> bool {
    symbol.split('.').skip(1).any(|w| matches!(w, "isra" | "constprop" | "part" | "specialized"))
}

/// Whether calls arrive at the symbol. Padding, and pieces split off a function, do not count.
pub(crate) fn is_entry(symbol: &str) -> bool {
    const MARKERS: [&str; 6] = ["__pfx_", "__cfi_", "__SCT__", "__ftrace_invalid_", "$", "."];
    !MARKERS.iter().any(|marker| symbol.starts_with(marker))
        && !symbol.split('.').skip(1).any(|word| matches!(word, "cold" | "part"))
}

/// Whether `path` ends with the folders and file name in `wanted`.
pub(crate) fn is_same_source(path: &std::path::Path, wanted: &str) -> bool {
    path.ends_with(wanted.trim_start_matches("./"))
}
