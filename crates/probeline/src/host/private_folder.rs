//! Folders for what we keep between runs.

use std::env;
use std::fs::{self, DirBuilder};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

/// Makes a folder if it is missing, unless another user could put things in it or in its place.
/// Under `sudo`, `HOME` can be that of the user who called it.
pub fn make(path: &Path) -> io::Result<()> {
    let user = rustix::process::geteuid().as_raw();
    for status in path.ancestors().filter_map(|folder| fs::symlink_metadata(folder).ok()) {
        let is_open_to_all = status.is_dir() && status.mode() & 0o1002 == 0o002;
        if ![0, user].contains(&status.uid()) || is_open_to_all {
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
