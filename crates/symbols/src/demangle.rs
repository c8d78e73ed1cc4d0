//! C++ names as perf shows them, and Rust names as rustc does.

use std::fmt::{self, Write};

use cpp_demangle::DemangleOptions;

/// perf leaves longer C++ names mangled.
const MAX_MANGLED_LEN: usize = 1024;
/// Back references let a short name expand exponentially. Past this size it stays mangled.
const MAX_DEMANGLED_LEN: usize = 64 << 10;

/// How names are shown.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Spelling {
    /// As in C++ or Rust source.
    #[default]
    Demangled,
    /// As the linker has them.
    Mangled,
}

impl Spelling {
    pub(crate) fn apply(self, name: &[u8]) -> String {
        let name = String::from_utf8_lossy(name);
        let demangled = match self {
            Self::Demangled => demangle(&name, Signature::Whole),
            Self::Mangled => None,
        };
        demangled.unwrap_or_else(|| name.into_owned())
    }
}

/// How much of a C++ function's signature goes with its name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Signature {
    /// Its parameters, and the result of a template.
    Whole,
    /// Only its parameters: `ns::f(int, long)`.
    Parameters,
    /// None of it: `ns::f`.
    Omitted,
}

/// The source's name for a Rust or C++ symbol, or `None` if it is neither.
pub fn demangle(symbol: &str, signature: Signature) -> Option<String> {
    rust(symbol).or_else(|| cpp(symbol, signature))
}

/// Rust's older scheme is C++'s with a hash as the last part.
fn rust(name: &str) -> Option<String> {
    let has_hash = || {
        let (hash, ending) =
            name.strip_prefix("_ZN")?.rsplit_once("17h")?.1.split_at_checked(16)?;
        Some(hash.bytes().all(|byte| byte.is_ascii_hexdigit()) && ending.starts_with('E'))
    };
    if !name.starts_with("_R") && has_hash() != Some(true) {
        return None;
    }
    let mut text = Bounded(String::new());
    write!(text, "{:#}", rustc_demangle::try_demangle(name).ok()?).ok()?;
    Some(text.0)
}

fn cpp(name: &str, signature: Signature) -> Option<String> {
    // The demangler also accepts bare types, and would turn a function `f` into `float`.
    if !name.starts_with("_Z") || name.len() > MAX_MANGLED_LEN {
        return None;
    }
    let mut text = Bounded(String::new());
    let symbol = cpp_demangle::Symbol::new(name).ok()?;
    let options = match signature {
        Signature::Whole => DemangleOptions::new(),
        Signature::Parameters => DemangleOptions::new().no_return_type(),
        Signature::Omitted => DemangleOptions::new().no_return_type().no_params(),
    };
    symbol.structured_demangle(&mut text, &options).ok()?;
    // An empty parameter pack leaves its comma behind.
    let text = text.0.replace(", >", ">").replace(", )", ")");
    Some(with_literal_operators(with_literal_suffixes(with_gnu_abbreviations(text, name))))
}

/// GNU's demangler, which perf uses, abbreviates `std::string` and the streams everywhere but as
/// the class of a constructor or destructor.
fn with_gnu_abbreviations(mut name: String, mangled: &str) -> String {
    const STRING: &str = "std::basic_string<char, std::char_traits<char>, std::allocator<char> >";
    const ISTREAM: &str = "std::basic_istream<char, std::char_traits<char> >";
    const OSTREAM: &str = "std::basic_ostream<char, std::char_traits<char> >";
    const IOSTREAM: &str = "std::basic_iostream<char, std::char_traits<char> >";

    if !name.contains("std::") {
        return name;
    }
    for (short, long) in [("istream", ISTREAM), ("iostream", IOSTREAM)] {
        // A class that the symbol itself spells out stays so.
        if !mangled.contains(&format!("basic_{short}")) {
            name = name
                .replace(&format!("{long} >"), &format!("std::{short}>"))
                .replace(long, &format!("std::{short}"));
        }
    }
    for (short, long) in
        [("string", STRING), ("istream", ISTREAM), ("ostream", OSTREAM), ("iostream", IOSTREAM)]
    {
        for tilde in ["", "~"] {
            let full = format!("{long}::{tilde}basic_{short}");
            name = name.replace(&format!("std::{short}::{tilde}{short}"), &full);
            name = name.replace(&format!("std::{short}::{tilde}basic_{short}"), &full);
        }
    }
    name.replace("std::nullptr_t", "decltype(nullptr)")
}

/// GNU's demangler also writes the template argument `(unsigned long)4` as `4ul`.
fn with_literal_suffixes(mut name: String) -> String {
    const CASTS: [(&str, &str); 5] = [
        ("(unsigned int)", "u"),
        ("(long)", "l"),
        ("(unsigned long)", "ul"),
        ("(long long)", "ll"),
        ("(unsigned long long)", "ull"),
    ];

    for (cast, suffix) in CASTS {
        let mut pieces = name.split(cast);
        let mut text = pieces.next().unwrap_or_default().to_owned();
        for piece in pieces {
            let digits = piece.strip_prefix('-').unwrap_or(piece);
            let rest = digits.trim_start_matches(|c: char| c.is_ascii_digit());
            if rest.len() == digits.len() {
                text.extend([cast, piece]);
            } else {
                text.extend([&piece[..piece.len() - rest.len()], suffix, rest]);
            }
        }
        name = text;
    }
    name
}

/// The demangler writes `operator"" _km` as `operator_km::operator ""`.
fn with_literal_operators(mut name: String) -> String {
    const ENDING: &str = "::operator \"\"";
    while let Some((before, after)) = name.split_once(ENDING) {
        let scope = before.trim_end_matches(|c: char| c.is_alphanumeric() || c == '_');
        let Some(suffix) = before[scope.len()..].strip_prefix("operator") else { break };
        name = format!("{scope}operator\"\" {suffix}{after}");
    }
    name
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
