//! C++ and Rust names as perf shows them.

use std::fmt::{self, Write};

/// Back references let a short name expand exponentially. Past this size it stays mangled.
const MAX_DEMANGLED_LEN: usize = 64 << 10;

/// The readable form of a symbol's name, or the name itself.
pub(crate) fn demangle(name: &[u8]) -> String {
    let name = String::from_utf8_lossy(name);
    rust(&name).or_else(|| cpp(&name)).unwrap_or_else(|| name.into_owned())
}

/// Only the `_ZN…17h<hash>E` scheme: perf 6.12 leaves `_R` names as they are.
fn rust(name: &str) -> Option<String> {
    let (_, hash) = name.strip_prefix("_ZN")?.strip_suffix('E')?.rsplit_once("17h")?;
    if hash.len() != 16 || !hash.bytes().all(|byte| byte.is_ascii_hexdigit()) {
        return None;
    }
    Some(format!("{:#}", rustc_demangle::try_demangle(name).ok()?))
}

fn cpp(name: &str) -> Option<String> {
    // The demangler also accepts bare types, and would turn a function `f` into `float`.
    if !name.starts_with("_Z") {
        return None;
    }
    let mut text = Bounded(String::new());
    let symbol = cpp_demangle::Symbol::new(name).ok()?;
    symbol.structured_demangle(&mut text, &Default::default()).ok()?;
    Some(text.0)
}

struct Bounded(String);

impl Write for Bounded {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        if self.0.len() + text.len() > MAX_DEMANGLED_LEN {
            return Err(fmt::Error);
        }
        self.0.write_str(text)
    }
}
