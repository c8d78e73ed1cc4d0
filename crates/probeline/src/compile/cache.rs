//! Compiled objects, kept with all that went into them, in a folder that only their owner can write.
//!
//! An entry is a list of parts, each after its length: the key, clang's messages, the object, and then
//! the path and contents of each file that was, or could have been, included. All are compared whole.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs;
use std::hash::{DefaultHasher, Hasher};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;
use std::{env, io};

use crate::host::{cpus, kernel, private_folder};

/// The environment that clang's search for headers depends on.
const VARIABLES: [&str; 3] = ["CPATH", "C_INCLUDE_PATH", "CCC_OVERRIDE_OPTIONS"];
const SEARCH_OPTIONS: [&str; 4] = ["-I", "-iquote", "-isystem", "-idirafter"];

pub struct Slot {
    path: PathBuf,
    key: Vec<u8>,
    /// The folders in which a new header could take the place of one that was used.
    searched: Vec<PathBuf>,
    opened: SystemTime,
}

impl Slot {
    /// `None` if there is no cache, or nothing tells this kernel from another.
    pub fn of(clang: &Path, options: &[String], source: &str) -> Option<Self> {
        let version = |program: &Path| {
            fs::metadata(program).ok().map(|it| (it.ino(), it.len(), it.mtime(), it.mtime_nsec()))
        };
        let machine = (kernel::build_id()?, kernel::version_code(), cpus::possible().ok()?);
        let tools = (version(Path::new("/proc/self/exe"))?, clang, version(clang)?);
        let request = (options, VARIABLES.map(env::var_os), env::current_dir().ok()?, source);
        let key = format!("{machine:?} {tools:?} {request:?}").into_bytes();

        let mut searched = vec![Path::new(source).parent()?.to_owned()];
        let mut words = options.iter();
        while let Some(word) = words.next() {
            match SEARCH_OPTIONS.iter().find_map(|option| word.strip_prefix(option)) {
                Some("") => searched.extend(words.next().map(PathBuf::from)),
                attached => searched.extend(attached.map(PathBuf::from)),
            }
        }
        for list in VARIABLES[..2].iter().filter_map(env::var_os) {
            searched.extend(env::split_paths(&list));
        }
        let mut hasher = DefaultHasher::new();
        hasher.write(&key);
        let path = private_folder::cache("objects")?.join(format!("{:016x}", hasher.finish()));
        Some(Self { path, key, searched, opened: SystemTime::now() })
    }

    /// The object and clang's messages, if nothing has changed since they were kept.
    pub fn get(&self) -> Option<(Vec<u8>, String)> {
        let entry = private_folder::read(&self.path)?;
        let (mut rest, mut parts) = (&entry[..], Vec::new());
        while let Some((length, after)) = rest.split_first_chunk() {
            let part;
            (part, rest) = after.split_at_checked(usize::from_ne_bytes(*length))?;
            parts.push(part);
        }
        let [key, messages, object, files @ .., b"end"] = &parts[..] else { return None };
        let is_same =
            |[path, contents]: &[&[u8]; 2]| state(Path::new(OsStr::from_bytes(path))) == *contents;
        (*key == self.key && files.as_chunks().0.iter().all(is_same))
            .then(|| (object.to_vec(), String::from_utf8_lossy(messages).into()))
    }

    /// `rule` is clang's list of the files that it read. Those in `bundled` are our own.
    pub fn put(
        &self,
        object: &[u8],
        messages: &str,
        rule: &[u8],
        bundled: &Path,
    ) -> io::Result<()> {
        let read = prerequisites(rule);
        let folders = || self.searched.iter().map(PathBuf::as_path).chain([bundled]);
        let names =
            read.iter().flat_map(|file| folders().filter_map(|it| file.strip_prefix(it).ok()));
        let rivals =
            names.flat_map(|name| self.searched.iter().map(move |folder| folder.join(name)));
        let files: BTreeSet<_> =
            rivals.chain(read.clone()).filter(|it| !it.starts_with(bundled)).collect();

        let mut entry = Vec::new();
        let mut add = |part: &[u8]| entry.extend([&part.len().to_ne_bytes(), part].concat());
        [&self.key, messages.as_bytes(), object].into_iter().for_each(&mut add);
        for file in &files {
            let contents = state(file);
            // clang may have seen it before that change. A file that it read must also be found.
            let is_fresh =
                fs::metadata(file).and_then(|it| it.modified()).is_ok_and(|it| it >= self.opened);
            if is_fresh || contents.is_empty() && read.contains(file) {
                return Ok(());
            }
            add(file.as_os_str().as_bytes());
            add(&contents);
        }
        add(b"end");
        if read.is_empty() { Ok(()) } else { private_folder::save(&self.path, &entry) }
    }
}

/// Empty only if there is no such file.
fn state(path: &Path) -> Vec<u8> {
    let contents = path.is_file().then(|| fs::read(path).ok()).flatten();
    contents.map(|contents| [b"+", &*contents].concat()).unwrap_or_default()
}

/// The files behind the colon of a make rule.
fn prerequisites(rule: &[u8]) -> Vec<PathBuf> {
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
    names.map(|name| OsStr::from_bytes(name).into()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rule_gives_its_files_unescaped() {
        let found = prerequisites("o: my\\ é.c a\\#$$.h \\\n  /b\\c.h\n".as_bytes());
        assert_eq!(found, ["my é.c", "a#$.h", "/b\\c.h"].map(PathBuf::from));
    }
}
