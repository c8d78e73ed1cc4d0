//! Compiled objects, kept with all that went into them, in a folder that only their owner can write.
//!
//! An entry is a list of parts, each after its length: the key, clang's messages, the object, and then
//! the path and contents of each file that was, or could have been, included. All are compared whole.

use std::ffi::OsStr;
use std::hash::{DefaultHasher, Hasher};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

use probeline_host::{cpus, kernel, private_folder};
use rustix::time::{ClockId, Timespec, clock_gettime};

use super::inputs;

/// The environment's lists of folders to search for headers.
const SEARCH_VARIABLES: [&str; 2] = ["CPATH", "C_INCLUDE_PATH"];

pub struct CacheEntry {
    path: PathBuf,
    key: Vec<u8>,
    /// The folders in which a new header could take the place of one that was used.
    searched: Vec<PathBuf>,
    /// When the entry was opened, by the clock that files are stamped with.
    opened: Timespec,
}

impl CacheEntry {
    /// `None` if there is no cache, if nothing tells this kernel from another, or if the options
    /// hide what the object depends on.
    pub fn of(clang: &Path, options: &[String], source: &str) -> Option<Self> {
        if env::var_os("CCC_OVERRIDE_OPTIONS").is_some() || kernel::btf_file().is_some() {
            return None;
        }
        let mut searched = inputs::searched_folders(options)?;
        for list in SEARCH_VARIABLES.iter().filter_map(env::var_os) {
            searched.extend(env::split_paths(&list));
        }

        let version = |program: &Path| {
            fs::metadata(program).ok().map(|it| (it.ino(), it.len(), it.mtime(), it.mtime_nsec()))
        };
        let machine = (kernel::build_id()?, kernel::version_code(), cpus::possible().ok()?);
        let tools = (version(Path::new("/proc/self/exe"))?, clang, version(clang)?);
        let request =
            (options, SEARCH_VARIABLES.map(env::var_os), env::current_dir().ok()?, source);
        let key = format!("{machine:?} {tools:?} {request:?}").into_bytes();
        let mut hasher = DefaultHasher::new();
        hasher.write(&key);
        let path = private_folder::cache("objects")?.join(format!("{:016x}", hasher.finish()));
        Some(Self { path, key, searched, opened: clock_gettime(ClockId::RealtimeCoarse) })
    }

    /// The object and clang's messages, if the entry is intact and nothing has changed since.
    pub fn get(&self) -> Option<(Vec<u8>, String)> {
        let entry = private_folder::read(&self.path)?;
        let (mut parts, mut rest) = (Vec::new(), &entry[..]);
        while let Some((length, after)) = rest.split_first_chunk() {
            let part;
            (part, rest) = after.split_at_checked(usize::from_ne_bytes(*length))?;
            parts.push(part);
        }
        let [key, messages, object, files @ ..] = &parts[..] else { return None };
        let is_same =
            |[path, contents]: &[&[u8]; 2]| state(Path::new(OsStr::from_bytes(path))) == *contents;
        (*key == self.key && files.as_chunks().0.iter().all(is_same))
            .then(|| (object.to_vec(), String::from_utf8_lossy(messages).into()))
    }

    /// Keeps an object, unless it could not be told later whether it is stale. `rule` is clang's list
    /// of the files that it read. Those in `bundled` are our own.
    pub fn put(
        &self,
        object: &[u8],
        messages: &str,
        rule: &[u8],
        bundled: &Path,
    ) -> io::Result<()> {
        let read = inputs::prerequisites(rule);
        let watched = inputs::watched(&read, &self.searched, bundled);
        let Some(watched) = watched.filter(|_| !read.is_empty()) else { return Ok(()) };

        let mut entry = Vec::new();
        let mut add = |part: &[u8]| entry.extend([&part.len().to_ne_bytes(), part].concat());
        [&self.key, messages.as_bytes(), object].into_iter().for_each(&mut add);
        for file in &watched {
            let contents = state(file);
            // clang may have seen it before that change. A file that it read must also be found.
            if self.has_changed(file) || (contents.is_empty() && read.contains(file)) {
                return Ok(());
            }
            add(file.as_os_str().as_bytes());
            add(&contents);
        }
        private_folder::save(&self.path, &entry)
    }

    /// Whether a file was written, or moved into place, since clang was about to start.
    fn has_changed(&self, file: &Path) -> bool {
        let opened = (self.opened.tv_sec, self.opened.tv_nsec);
        fs::metadata(file).is_ok_and(|it| it.is_file() && (it.ctime(), it.ctime_nsec()) >= opened)
    }
}

/// Empty only if there is no such file.
fn state(path: &Path) -> Vec<u8> {
    let contents = path.is_file().then(|| fs::read(path).ok()).flatten();
    contents.map(|contents| [b"+", &*contents].concat()).unwrap_or_default()
}
