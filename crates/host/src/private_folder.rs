//! Folders for what we keep between runs.

use std::env;
use std::fs::{self, DirBuilder};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::trust;

/// A cache's entries are removed at this age.
const KEPT_FOR: Duration = Duration::from_secs(30 * 24 * 3600);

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
        chosen.or_else(|| Some(env::home_dir()?.join(".cache")))?.join("probeline").join(name);
    make(&path).ok().map(|()| path)
}

/// An entry of a cache, unless another user could have written it.
pub fn read(path: &Path) -> Option<Vec<u8>> {
    let (mut file, mut contents) =
        (probeline_sys::mapped_file::open_regular(path).ok()?, Vec::new());
    (trust::is_safe_from_others(&file.metadata().ok()?) && file.read_to_end(&mut contents).is_ok())
        .then_some(contents)
}

/// Replaces an entry of a cache in one step, and removes the old ones beside it.
pub fn save(path: &Path, contents: &[u8]) -> io::Result<()> {
    let folder = path.parent().unwrap_or(path);
    for entry in fs::read_dir(folder)?.flatten() {
        if entry.metadata()?.modified()?.elapsed().is_ok_and(|age| age > KEPT_FOR) {
            fs::remove_file(entry.path())?;
        }
    }
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(contents)?;
    Ok(file.persist(path).map(drop)?)
}
