//! A file of text that is read while it grows, so that it must have its name from the start.

use std::fs::{self, File};
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use rustix::fs::{Mode, OFlags};

use crate::trust::has_trusted_owner;

const RECORDING_MAGIC: &[u8; 8] = b"PERFILE2";

/// Opens or creates the file. Another user's file and a recording are refused.
pub fn open(path: &Path, append: bool) -> Result<File> {
    let open = || {
        let entry = fs::symlink_metadata(path).ok();
        ensure!(entry.as_ref().is_none_or(has_trusted_owner), "it is another user's");
        ensure!(!is_recording(path), "it is a recording; name another file");
        // What was not there a moment ago must not be something that another user has just put there.
        let mut flags = OFlags::WRONLY | OFlags::CLOEXEC | OFlags::NOCTTY;
        flags |= if append { OFlags::APPEND } else { OFlags::TRUNC };
        flags.set(OFlags::CREATE | OFlags::EXCL, entry.is_none());
        Ok(File::from(rustix::fs::open(path, flags, Mode::from(0o666))?))
    };
    open().with_context(|| format!("cannot write to '{}'", path.display()))
}

/// Whether a file starts as perf.data does.
pub fn is_recording(path: &Path) -> bool {
    let mut start = [0; RECORDING_MAGIC.len()];
    let file = probeline_sys::mapped_file::open_regular(path);
    file.and_then(|mut file| file.read_exact(&mut start)).is_ok() && start == *RECORDING_MAGIC
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn text_is_replaced_or_added_to_and_a_recording_is_kept() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("log");
        for (append, text, expected) in
            [(true, "a", "a"), (true, "b", "ab"), (false, "PERFILE2", "PERFILE2")]
        {
            open(&path, append).unwrap().write_all(text.as_bytes()).unwrap();
            assert_eq!(fs::read_to_string(&path).unwrap(), expected);
        }
        assert!(format!("{:#}", open(&path, false).unwrap_err()).contains("it is a recording"));
        assert_eq!(fs::read_to_string(&path).unwrap(), "PERFILE2");
    }
}
