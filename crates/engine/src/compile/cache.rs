//! Compiled objects, kept with all that went into them, in a folder that only their owner can write.
//!
//! An entry is a list of parts, each after its length: the key, clang's messages, the object, and then
//! the path and contents of each file that was, or could have been, included. All are compared whole.
//! A checksum of the list ends the entry.

use std::cmp::Reverse;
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
/// The entries together take no more of the disk. The oldest make room.
const SIZE_LIMIT: u64 = 64 << 20;

pub struct Slot {
    path: PathBuf,
    key: Vec<u8>,
    /// The folders in which a new header could take the place of one that was used.
    searched: Vec<PathBuf>,
    /// By the clock that files are stamped with.
    opened: Timespec,
}

impl Slot {
    /// `None` if there is no cache, if nothing tells this kernel from another, or if the options
    /// hide what the object depends on.
    pub fn of(clang: &Path, options: &[String], source: &str) -> Option<Self> {
        if env::var_os("CCC_OVERRIDE_OPTIONS").is_some() {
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
        if fs::metadata(&self.path).ok()?.len() > SIZE_LIMIT {
            return None;
        }
        let entry = private_folder::read(&self.path)?;
        let (mut rest, checksum) = entry.split_last_chunk()?;
        if crc32fast::hash(rest) != u32::from_ne_bytes(*checksum) {
            return None;
        }
        let mut parts = Vec::new();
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
        entry.extend(crc32fast::hash(&entry).to_ne_bytes());

        let Some(room) = SIZE_LIMIT.checked_sub(entry.len() as u64) else { return Ok(()) };
        shrink(self.path.parent().unwrap_or(&self.path), room)?;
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

/// Removes the oldest entries, until the rest take no more than `room` bytes.
fn shrink(folder: &Path, room: u64) -> io::Result<()> {
    const BLOCK_SIZE: u64 = 4096;
    let entries = fs::read_dir(folder)?.flatten();
    let mut entries: Vec<_> =
        entries.filter_map(|entry| Some((entry.path(), entry.metadata().ok()?))).collect();
    entries.sort_by_key(|(_, status)| Reverse(status.modified().ok()));
    let mut total = 0;
    for (path, status) in entries {
        total += status.len().next_multiple_of(BLOCK_SIZE);
        if total > room {
            fs::remove_file(path)?;
        }
    }
    Ok(())
}
