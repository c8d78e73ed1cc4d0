//! perf's configuration files, whose syntax is git's.

use std::iter::Peekable;
use std::str::Chars;

/// One `key = value`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConfigEntry {
    /// The line it starts on, from 1.
    pub line: usize,
    /// The line it ends on.
    pub last_line: usize,
    /// The enclosing `[section]`, in lower case.
    pub section: String,
    /// The key, in lower case.
    pub key: String,
    /// The value; `None` when there is no `=`, which means true.
    pub value: Option<String>,
}

/// A line that is not valid.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {message}")]
pub struct ConfigError {
    /// The line, from 1.
    pub line: usize,
    /// What is wrong with it.
    pub message: String,
}

impl ConfigEntry {
    /// An error on this entry's line.
    pub fn fault(&self, message: impl std::fmt::Display) -> ConfigError {
        ConfigError { line: self.line, message: format!("{}.{} {message}", self.section, self.key) }
    }

    /// The value, which must be there.
    pub fn text(&self) -> Result<String, ConfigError> {
        self.value.clone().ok_or_else(|| self.fault("requires '=' and a value"))
    }

    /// The value as a boolean.
    pub fn boolean(&self) -> Result<bool, ConfigError> {
        match self.value.as_deref().unwrap_or("true").to_ascii_lowercase().as_str() {
            "true" | "yes" | "on" => Ok(true),
            "false" | "no" | "off" | "" => Ok(false),
            other => (other.parse().map(|number: i64| number != 0))
                .map_err(|_| self.fault(format_args!("is true or false, not '{other}'"))),
        }
    }
}

/// Each entry has a copy of its section's name.
const LONGEST_SECTION: usize = 256;

/// Parses a whole file.
pub fn parse(text: &str) -> Result<Vec<ConfigEntry>, ConfigError> {
    let mut lines = (1..).zip(text.trim_start_matches('\u{feff}').lines());
    if let Some((line, _)) = lines.clone().find(|(_, text)| text.trim_end().contains('\r')) {
        let message = "a line ends in CR alone; save the file with LF or CRLF".into();
        return Err(ConfigError { line, message });
    }
    let mut section = None;
    let mut entries = Vec::new();
    while let Some((line, text)) = lines.next() {
        let fault = |message: &str| ConfigError { line, message: message.to_owned() };
        let mut text = text.trim_start();
        if let Some(header) = text.strip_prefix('[') {
            let (name, rest) = header.split_once(']').ok_or_else(|| fault("expected ']'"))?;
            if name.len() > LONGEST_SECTION {
                return Err(fault(&format!(
                    "a section's name may be at most {LONGEST_SECTION} bytes long"
                )));
            }
            section = Some(name.trim().to_lowercase());
            text = rest.trim_start();
        }
        if is_blank(text) {
            continue;
        }
        let key_end = text.find(|c: char| !c.is_ascii_alphanumeric() && !"-_".contains(c));
        let (key, rest) = text.split_at(key_end.unwrap_or(text.len()));
        let mut last_line = line;
        let next_line = || lines.next().inspect(|next| last_line = next.0).map(|(_, text)| text);
        let value = match rest.trim_start().strip_prefix('=') {
            Some(start) if !key.is_empty() => Some(value(start, next_line).map_err(fault)?),
            None if is_blank(rest.trim_start()) => None,
            _ => return Err(fault("expected 'key = value' or '[section]'")),
        };
        let section = section.clone().ok_or_else(|| fault("expected a '[section]' first"))?;
        entries.push(ConfigEntry { line, last_line, section, key: key.to_lowercase(), value });
    }
    Ok(entries)
}

/// `file` with a key set to `value`, and every other line as it was. Names are in lower case.
pub fn with_value(
    file: &[u8],
    section: &str,
    key: &str,
    value: &str,
) -> Result<Vec<u8>, ConfigError> {
    let text = String::from_utf8_lossy(file);
    let end = if text.contains("\r\n") { "\r\n" } else { "\n" };
    let escaped = value.replace('\\', r"\\").replace('"', r#"\""#).replace('\n', r"\n");
    let quote = if value.contains(['#', ';']) || value.trim() != value { "\"" } else { "" };
    let mut new = format!("\t{key} = {quote}{escaped}{quote}{end}").into_bytes();

    let lines: Vec<_> = file.split_inclusive(|&byte| byte == b'\n').collect();
    let entries = parse(&text)?;
    let own = entries.iter().filter(|entry| entry.section == section);
    let replaced = match (own.clone().rfind(|entry| entry.key == key), own.clone().next_back()) {
        (Some(old), _) => {
            let first = lines[old.line - 1];
            let start = String::from_utf8_lossy(first);
            if start.trim_start_matches('\u{feff}').trim_start().starts_with('[') {
                let header = first.split_inclusive(|&byte| byte == b']').next().unwrap_or(first);
                new = [header, end.as_bytes(), &new].concat();
            }
            old.line - 1..old.last_line
        }
        (None, Some(last)) => last.last_line..last.last_line,
        (None, None) => {
            new = [format!("[{section}]{end}").as_bytes(), &new].concat();
            lines.len()..lines.len()
        }
    };
    let mut before = lines[..replaced.start].concat();
    if before.last().is_some_and(|&last| last != b'\n') {
        before.extend(end.bytes());
    }
    // If the file ends with a backslash, that must not join our line to the last one.
    if replaced.start == lines.len() && before.trim_ascii_end().ends_with(b"\\") {
        before.extend(end.bytes());
    }
    Ok([before, new, lines[replaced.end..].concat()].concat())
}

fn is_blank(text: &str) -> bool {
    text.is_empty() || text.starts_with(['#', ';'])
}

fn value<'a>(
    start: &'a str,
    mut next_line: impl FnMut() -> Option<&'a str>,
) -> Result<String, &'static str> {
    let mut characters: Peekable<Chars<'a>> = start.trim_start().chars().peekable();
    let mut value = String::new();
    // Spaces at the end are dropped unless they are quoted.
    let mut kept = 0;
    let mut quoted = false;
    while let Some(character) = characters.next() {
        match character {
            '#' | ';' if !quoted => break,
            '"' => quoted = !quoted,
            '\\' if characters.peek().is_none() => {
                characters = next_line().unwrap_or_default().chars().peekable();
                continue;
            }
            '\\' => value.push(match characters.next() {
                Some('n') => '\n',
                Some('t') => '\t',
                Some('b') => '\u{8}',
                Some(literal @ ('\\' | '"')) => literal,
                _ => return Err(r#"unknown escape; use \n, \t, \b, \\ or \""#),
            }),
            other => value.push(other),
        }
        if quoted || !character.is_whitespace() {
            kept = value.len();
        }
    }
    value.truncate(kept);
    if quoted { Err("expected a closing '\"'") } else { Ok(value) }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FILE: &str = "# comment\n[llvm]\n\tclang-opt = -g \\\n-O1  ; why\n  dump-obj\n\
                        [tui \"x\"] a = \" b # \\\"c\\\" \"\nempty =\n";

    fn values(text: &str) -> Vec<String> {
        let show =
            |entry: ConfigEntry| format!("{}.{}={:?}", entry.section, entry.key, entry.value);
        parse(text).unwrap().into_iter().map(show).collect()
    }

    #[test]
    fn quotes_comments_and_continued_lines() {
        assert_eq!(
            values(FILE),
            [
                r#"llvm.clang-opt=Some("-g -O1")"#,
                "llvm.dump-obj=None",
                r#"tui "x".a=Some(" b # \"c\" ")"#,
                r#"tui "x".empty=Some("")"#,
            ]
        );
    }

    #[test]
    fn files_as_editors_save_them_read_the_same() {
        let saved = format!("\u{feff}{}", FILE.replace('\n', "\r\n"));
        let saved = saved.replace("llvm", "LLVM").replace("dump-obj", "Dump-Obj");
        assert_eq!(values(&saved), values(FILE));
    }

    #[test]
    fn setting_a_key_keeps_the_other_lines() {
        for (file, expected) in [
            ("", "[s]\n\tk = v\n"),
            ("# é\r\n[S]\r\nK = a\\\r\nb\r\nz", "# é\r\n[S]\r\n\tk = v\r\nz"),
            ("[s] k\n", "[s]\n\tk = v\n"),
            ("[s]\na = 1\n[t]\nk = 2", "[s]\na = 1\n\tk = v\n[t]\nk = 2"),
            ("[t]\nk = 2\\", "[t]\nk = 2\\\n\n[s]\n\tk = v\n"),
        ] {
            let changed = with_value(file.as_bytes(), "s", "k", "v").unwrap();
            assert_eq!(String::from_utf8_lossy(&changed), expected);
        }
    }

    #[test]
    fn faults_name_their_line() {
        for (text, line) in [
            ("[a]\rb = 1\rc = 2", 1),
            ("a = 1", 1),
            ("[llvm", 1),
            ("[a]\n\nb c", 3),
            ("[a]\nb = \"c", 2),
            ("[a]\nb=\\q", 2),
        ] {
            assert_eq!(parse(text).unwrap_err().line, line, "{text}");
        }
    }

    #[test]
    fn any_quoted_value_comes_back() {
        let pieces = ["a", " ", "#", ";", "\"", "\\", "\n", "\t", "=", "[", "é"];
        let mut random = fastrand::Rng::with_seed(2);
        for _ in 0..20_000 {
            let value = crate::jumble(&mut random, &pieces);
            let _ = parse(&format!("[s]\n{value}"));
            let quoted = value.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n");
            let entries = parse(&format!("[s]\nk = \"{quoted}\" # comment")).unwrap();
            assert_eq!(entries[0].value.as_ref(), Some(&value));
            let written = with_value(b"", "s", "k", &value).unwrap();
            assert_eq!(parse(str::from_utf8(&written).unwrap()).unwrap()[0].value, Some(value));
        }
    }
}
