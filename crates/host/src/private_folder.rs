//! Folders for what we keep between runs.

use std::cmp::Reverse;
use std::env;
use std::fs::{self, DirBuilder};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::trust;

/// A cache's entries are removed at this age.
const KEPT_FOR: Duration = Duration::from_secs(30 * 24 * 3600);
/// A cache's entries together use no more of the disk than this.
const SIZE_LIMIT: u64 = 64 << 20;

/// Makes a folder if it is missing, unless another user could put things in it or in its place.
/// Under `sudo`, `HOME` can be that of the user who called it.
pub fn make(path: &Path) -> io::Result<()> {
    for status in path.ancestors().filter_map(|folder| fs::symlink_metadata(folder).ok()) {
        let is_open_to_all = status.is_dir() && status.mode() & 0o1002 == 0o002;
        if !trust::has_trusted_owner(&status) || is_open_to_all {
            return Err(io::Error::new(
                ErrorKind::PermissionDenied,
                "another user can write there",
            ));
        }
    }
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// `~/.cache/probeline/NAME`, if it can be made and trusted.
pub fn cache(name: &str) -> Option<PathBuf> {
    let chosen = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|it| it.is_absolute());
    let path =
        chosen.or_else(|| Some(crate::users::home()?.join(".cache")))?.join("probeline").join(name);
    make(&path).ok().map(|()| path)
}

/// An entry of a cache, unless it is damaged or another user could have written it.
pub fn read(path: &Path) -> Option<Vec<u8>> {
    let file = trust::open_if_safe(path)?;
    let mut entry = Vec::new();
    file.take(SIZE_LIMIT).read_to_end(&mut entry).ok()?;
    let stored = entry.split_off(entry.len().checked_sub(size_of::<u32>())?);
    (stored == checksum(path, &entry)).then_some(entry)
}

/// It also covers the entry's name, so that no other entry can pass for it.
fn checksum(path: &Path, contents: &[u8]) -> [u8; 4] {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(path.file_name().unwrap_or_default().as_encoded_bytes());
    hasher.update(contents);
    hasher.finalize().to_ne_bytes()
}

/// Replaces an entry of a cache in one step. Old entries beside it are removed to make room.
pub fn save(path: &Path, contents: &[u8]) -> io::Result<()> {
    let folder = path.parent().unwrap_or(path);
    let room = SIZE_LIMIT.checked_sub(contents.len() as u64).ok_or(ErrorKind::FileTooLarge)?;
    shrink(folder, room)?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(contents)?;
    file.write_all(&checksum(path, contents))?;
    Ok(file.persist(path).map(drop)?)
}

/// Removes the entries that are too old, and then the oldest until the rest fit in `room` bytes.
fn shrink(folder: &Path, room: u64) -> io::Result<()> {
    const BLOCK_SIZE: u64 = 4096;
    let entries = fs::read_dir(folder)?.flatten();
    let mut entries: Vec<_> =
        entries.filter_map(|entry| Some((entry.path(), entry.metadata().ok()?))).collect();
    entries.sort_by_key(|(_, status)| Reverse(status.modified().ok()));
    let mut total = 0;
    for (path, status) in entries {
        total += status.len().next_multiple_of(BLOCK_SIZE);
        if total > room || status.modified()?.elapsed().is_ok_and(|age| age > KEPT_FOR) {
            fs::remove_file(path)?;
        }
    }
    Ok(())
}
