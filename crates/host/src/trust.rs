//! Which files may steer us, given that we often run as root.

use std::fs::{File, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use probeline_sys::mapped_file::open_regular;
use rustix::process::{getegid, geteuid};

/// Whether it is ours or root's. Another user's link or FIFO could lead anywhere.
pub fn has_trusted_owner(status: &Metadata) -> bool {
    [0, geteuid().as_raw()].contains(&status.uid())
}

/// Whether, besides, no other user can write it.
pub(crate) fn is_safe_from_others(status: &Metadata) -> bool {
    let has_foreign_group = status.mode() & 0o020 != 0 && status.gid() != getegid().as_raw();
    has_trusted_owner(status) && !has_foreign_group && status.mode() & 0o002 == 0
}

/// Opens a regular file, unless another user could have written it.
pub(crate) fn open_if_safe(path: &Path) -> Option<File> {
    open_regular(path).ok().filter(|file| file.metadata().is_ok_and(|it| is_safe_from_others(&it)))
}
