//! The files that a compiled object depends on: those that clang read, and those that it looked for.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

const SEARCH_OPTIONS: [&str; 4] = ["-I", "-iquote", "-isystem", "-idirafter"];
/// Each of these may have its value in the next word.
const OPTIONS_WITH_VALUES: [&str; 4] = ["-D", "-U", "-include", "-target"];
/// A text that has one of these depends on the time, or on a file that clang may not report.
const UNTRACKED_WORDS: [&str; 7] =
    ["__DATE__", "__TIME__", "__TIMESTAMP__", ".incbin", ".include", "#embed", "__has_embed"];

/// The folders that options add to the search for headers. `None` if an option may make clang read
/// or write a file that it does not report.
pub fn searched_folders(options: &[String]) -> Option<Vec<PathBuf>> {
    let (mut folders, mut words) = (Vec::new(), options.iter());
    while let Some(word) = words.next() {
        if let Some(attached) = SEARCH_OPTIONS.iter().find_map(|option| word.strip_prefix(option)) {
            folders.push(if attached.is_empty() { words.next()? } else { attached }.into());
        } else if OPTIONS_WITH_VALUES.contains(&word.as_str()) {
            words.next();
        } else if !names_no_file(word) {
            return None;
        }
    }
    // The file after -include is looked for in the working directory first.
    if options.iter().any(|word| word == "-include") {
        folders.push(PathBuf::new());
    }
    looked_for(&options.join(" ")).filter(Vec::is_empty)?;
    Some(folders)
}

fn names_no_file(option: &str) -> bool {
    let starts_with = |starts: &[&str]| starts.iter().any(|start| option.starts_with(start));
    if starts_with(&["-Wp,", "-Wa,", "-mllvm", "-fmodules", "-fprofile"]) {
        return false;
    }
    starts_with(&["-D", "-U", "-W", "-w", "-O", "-g", "-m", "-std=", "--target=", "-nostd"])
        || (option.starts_with("-f") && !option.contains('='))
}

/// The files that clang read, by its make rule.
pub fn prerequisites(rule: &[u8]) -> Vec<PathBuf> {
    let (mut words, mut bytes) = (vec![Vec::new()], rule.iter().copied().peekable());
    while let Some(byte) = bytes.next() {
        let escaped = match byte {
            b'\\' => bytes.next_if(|next| b" #".contains(next)),
            b'$' => bytes.next_if_eq(&b'$'),
            _ => None,
        };
        match escaped {
            None if byte.is_ascii_whitespace() => words.push(Vec::new()),
            _ => words.last_mut().into_iter().for_each(|word| word.push(escaped.unwrap_or(byte))),
        }
    }
    let names = words.iter().skip(1).filter(|word| !matches!(&word[..], b"" | b"\\"));
    names.map(|name| plain(OsStr::from_bytes(name).as_ref())).collect()
}

/// Every path at which a file that changed, appeared or went would change the object. `None` if that
/// cannot be told. Our own headers, in the folder `bundled`, change only when probeline does.
pub fn watched(
    read: &[PathBuf],
    searched: &[PathBuf],
    bundled: &Path,
) -> Option<BTreeSet<PathBuf>> {
    // A name in quotes is looked for beside the file that includes it, before anywhere else.
    let own_files = || read.iter().filter(|file| !file.starts_with(bundled));
    let beside = own_files().filter_map(|file| file.parent());
    let folders: BTreeSet<_> =
        searched.iter().map(PathBuf::as_path).chain(beside).map(plain).collect();

    let mut names = BTreeSet::new();
    for file in read {
        let roots = folders.iter().map(PathBuf::as_path).chain([bundled]);
        names.extend(roots.filter_map(|root| file.strip_prefix(root).ok()).map(Path::to_owned));
    }
    for file in own_files() {
        names.extend(looked_for(&String::from_utf8_lossy(&fs::read(file).ok()?))?);
    }
    let candidates = folders.iter().flat_map(|folder| names.iter().map(|name| folder.join(name)));
    Some(candidates.chain(own_files().cloned()).filter(|it| !it.starts_with(bundled)).collect())
}

/// The headers that `__has_include` asks about in a text. `None` if the text depends on anything
/// else that clang does not report, such as a header whose name comes from a macro.
fn looked_for(text: &str) -> Option<Vec<PathBuf>> {
    const TEST: &str = "__has_include";
    if UNTRACKED_WORDS.iter().any(|word| text.contains(word)) {
        return None;
    }
    let mut names = Vec::new();
    for (start, _) in text.match_indices(TEST) {
        let before = text[..start].trim_end_matches([' ', '\t', '(']);
        if ["defined", "ifdef", "ifndef"].iter().any(|word| before.ends_with(word)) {
            continue;
        }
        let after = text[start + TEST.len()..].trim_start_matches("_next").trim_start();
        let operand = after.strip_prefix('(')?.trim_start().strip_prefix(['<', '"'])?;
        names.push(operand.split_once(['>', '"'])?.0.into());
    }
    Some(names)
}

/// A path without a leading `./`, which clang leaves out of its rule.
fn plain(path: &Path) -> PathBuf {
    path.components().filter(|component| *component != Component::CurDir).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rule_gives_its_files_unescaped() {
        let found = prerequisites("o: my\\ é.c a\\#$$.h \\\n  /b\\c.h\n".as_bytes());
        assert_eq!(found, ["my é.c", "a#$.h", "/b\\c.h"].map(PathBuf::from));
    }

    #[test]
    fn only_literal_tests_for_headers_can_be_watched() {
        let text =
            "#if defined(__has_include) && __has_include (<a/b.h>) || __has_include_next(\"c.h\")";
        assert_eq!(looked_for(text), Some(vec!["a/b.h".into(), "c.h".into()]));
        for text in ["#if __has_include(NAME)", "#define HAS __has_include\n", "f(__TIME__)"] {
            assert_eq!(looked_for(text), None, "{text}");
        }
    }
}
