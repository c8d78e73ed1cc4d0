//! C++ and Rust names as perf shows them.

use std::fmt::{self, Write};

/// perf leaves longer names mangled.
const MAX_MANGLED_LEN: usize = 1024;
/// Back references let a short name expand exponentially. Past this size it stays mangled.
const MAX_DEMANGLED_LEN: usize = 64 << 10;

/// The readable form of a symbol's name, or the name itself.
pub(crate) fn demangle(name: &[u8]) -> String {
    let name = String::from_utf8_lossy(name);
    if name.len() > MAX_MANGLED_LEN {
        return name.into_owned();
    }
    rust(&name).or_else(|| cpp(&name)).unwrap_or_else(|| name.into_owned())
}

/// perf 6.12 knows only the `_ZN…17h<hash>E` scheme, and only some of its escapes. It shows other
/// such names as C++, and leaves alone `_R` names and those with a suffix such as `.llvm.1`.
fn rust(name: &str) -> Option<String> {
    const ESCAPES: [&str; 13] =
        ["C", "SP", "BP", "RF", "LT", "GT", "LP", "RP", "u20", "u27", "u5b", "u5d", "u7e"];

    let (path, rest) = name.strip_prefix("_ZN")?.rsplit_once("17h")?;
    let (hash, ending) = rest.split_at_checked(16)?;
    if !hash.bytes().all(|byte| byte.is_ascii_hexdigit()) {
        return None;
    }
    if ending.starts_with("E.") {
        return Some(name.to_owned());
    }
    if ending != "E" || !path.split('$').skip(1).step_by(2).all(|escape| ESCAPES.contains(&escape))
    {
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
    // An empty parameter pack leaves its comma behind.
    let text = text.0.replace(", >", ">").replace(", )", ")");
    Some(with_literal_suffixes(with_gnu_abbreviations(text, name)))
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

/// It also writes the template argument `(unsigned long)4` as `4ul`.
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

struct Bounded(String);

impl Write for Bounded {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        if self.0.len() + text.len() > MAX_DEMANGLED_LEN {
            return Err(fmt::Error);
        }
        self.0.write_str(text)
    }
}
