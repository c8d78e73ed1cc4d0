//! Finding the very file that a process mapped.

use std::fs::{self, File};
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use probeline_sys::mapped_file::{MappedFile, open_regular};

use super::process_root::ProcessRoot;
use super::tasks;

pub struct Found {
    pub file: File,
    pub contents: MappedFile,
    /// Whether its path leads us to it too, as it does not for a container's or a deleted file.
    pub is_at_path: bool,
}

/// The file with this inode, which each of `users` mapped as `path` at its range of addresses.
pub fn find(path: &Path, inode: u64, users: &[(u32, Range<u64>)]) -> Option<Found> {
    let checked = |file: File, is_at_path| {
        let contents = MappedFile::new(&file).ok()?;
        has_inode(&file, &contents, inode).then_some(Found { file, contents, is_at_path })
    };
    let at_path = open_regular(path).ok().and_then(|file| checked(file, true));
    // Two file systems can each have a file of this path and number, so a running user decides.
    let in_use = users.iter().find_map(|(pid, Range { start, end })| {
        let mapping = format!("/proc/{pid}/map_files/{start:x}-{end:x}");
        let by_path = || ProcessRoot::of(*pid)?.open(path);
        checked(open_regular(Path::new(&mapping)).or_else(|_| by_path()).ok()?, false)
    });
    let device = |found: &Found| found.file.metadata().ok().map(|status| status.dev());
    match (at_path, in_use) {
        (Some(at_path), Some(in_use)) if device(&at_path) != device(&in_use) => Some(in_use),
        (at_path, in_use) => at_path.or(in_use),
    }
}

/// An overlay can show one number to `stat` and another in mappings, such as ours of `contents`.
pub fn has_inode(file: &File, contents: &MappedFile, inode: u64) -> bool {
    let as_mapped = || {
        let maps = fs::read("/proc/self/maps").unwrap_or_default();
        let start = contents.as_ptr().addr() as u64;
        tasks::mappings(&maps).any(|mapping| mapping.start == start && mapping.inode == inode)
    };
    file.metadata().is_ok_and(|status| status.ino() == inode) || as_mapped()
}
