//! Finding the very file that a process mapped.

use std::fs::{self, File, Metadata};
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use probeline_perf_data::Mmap;
use probeline_sys::mapped_file::{MappedFile, open_regular};

use super::files::{has_build_id, nanoseconds};
use super::process_root::ProcessRoot;
use super::tasks;

/// How many of the processes that mapped a file are asked for it: the first, and the latest.
const MAX_MAPPERS: usize = 4;

/// A file that a process has mapped, opened again.
pub struct MappedFileHandle {
    /// The open file.
    pub file: File,
    /// Whether its path leads us to it too, as it does not for a container's or a deleted file.
    pub is_at_path: bool,
}

/// Some of the processes that mapped a file, each with the addresses that it has the file at.
#[derive(Clone, Default)]
pub struct Mappers(Vec<(u32, Range<u64>)>);

impl Mappers {
    /// One process, which has the file at these addresses.
    pub fn one(pid: u32, addresses: Range<u64>) -> Self {
        Self(vec![(pid, addresses)])
    }

    /// Notes the process that made this mapping.
    pub fn add(&mut self, mmap: &Mmap<'_>) {
        if self.0.len() == MAX_MAPPERS {
            self.0.remove(1);
        }
        let addresses = mmap.start..mmap.start.saturating_add(mmap.len);
        self.0.push((mmap.pid.cast_unsigned(), addresses));
    }

    /// What each of them that is still running has mapped, or else has at that path.
    fn files(&self, path: &Path) -> impl Iterator<Item = MappedFileHandle> {
        self.0.iter().filter_map(move |(pid, Range { start, end })| {
            let mapping = format!("/proc/{pid}/map_files/{start:x}-{end:x}");
            let file =
                open_regular(Path::new(&mapping)).or_else(|_| ProcessRoot::of(*pid)?.open(path));
            Some(MappedFileHandle { file: file.ok()?, is_at_path: false })
        })
    }
}

/// The file with this inode, which `mappers` mapped as `path`.
pub fn find(path: &Path, inode: u64, mappers: &Mappers) -> Option<MappedFileHandle> {
    let is_it = |found: &MappedFileHandle| has_inode(&found.file, inode);
    // Two file systems can each have a file of this path and number, so a running user decides.
    let device = |found: &MappedFileHandle| found.file.metadata().ok().map(|status| status.dev());
    match (at_path(path).filter(is_it), mappers.files(path).find(is_it)) {
        (Some(at_path), Some(in_use)) if device(&at_path) != device(&in_use) => Some(in_use),
        (at_path, in_use) => at_path.or(in_use),
    }
}

/// A file with this build id, which `mappers` mapped as `path`.
pub fn find_by_build_id(path: &Path, id: &[u8], mappers: &Mappers) -> Option<MappedFileHandle> {
    let mut candidates = at_path(path).into_iter().chain(mappers.files(path));
    candidates.find(|found| has_build_id(&found.file, id))
}

fn at_path(path: &Path) -> Option<MappedFileHandle> {
    Some(MappedFileHandle { file: open_regular(path).ok()?, is_at_path: true })
}

/// An overlay can show one number to `stat` and another in mappings, such as one of our own.
pub(crate) fn has_inode(file: &File, inode: u64) -> bool {
    let as_mapped = || {
        let Ok(contents) = MappedFile::new(file) else { return false };
        let maps = fs::read("/proc/self/maps").unwrap_or_default();
        let start = contents.as_ptr().addr() as u64;
        tasks::mappings(&maps).any(|mapping| mapping.start == start && mapping.inode == inode)
    };
    file.metadata().is_ok_and(|status| status.ino() == inode) || as_mapped()
}

/// A time after which a file's contents have not changed, in nanoseconds since 1970.
///
/// `cp -p` and `tar` set a file's time of modification back, but nothing can do so with the time of
/// its last change. Deleting a file changes that too, so the first must do for a deleted one.
pub fn last_change(status: &Metadata) -> u64 {
    let changed = nanoseconds(status.ctime(), status.ctime_nsec());
    if status.nlink() == 0 {
        return nanoseconds(status.mtime(), status.mtime_nsec()).min(changed);
    }
    changed
}
