//! The names of finished files: `NAME.YYYYmmddHHMMSScc`, in local time and hundredths of a second.

use std::fs;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};
use rustix::fs::{CWD, RenameFlags, renameat_with};
use rustix::io::Errno;

const DIGITS: usize = 16;
const STEP: SignedDuration = SignedDuration::from_millis(10);

/// Gives out stamps that rise, however quickly they are asked for.
#[derive(Default)]
pub struct Stamps {
    last: Option<Timestamp>,
}

impl Stamps {
    /// Renames the file at `path`, replacing none, and returns its new name.
    pub fn rename(&mut self, path: &Path) -> io::Result<PathBuf> {
        let now = Timestamp::now();
        // If the clock was set far back, names follow it.
        let next = self
            .last
            .map(|last| last + STEP)
            .filter(|&next| next.duration_since(now).as_mins() < 1);
        let mut time = next.map_or(now, |next| next.max(now));
        loop {
            let stamp =
                TimeZone::system().to_datetime(time).strftime("%Y%m%d%H%M%S%2f").to_string();
            let name = path.with_added_extension(stamp);
            let renamed = match renameat_with(CWD, path, CWD, &name, RenameFlags::NOREPLACE) {
                // NFS, among others, has no such flag.
                Err(Errno::INVAL) if name.exists() => Err(Errno::EXIST),
                Err(Errno::INVAL) => rustix::fs::rename(path, &name),
                renamed => renamed,
            };
            if renamed != Err(Errno::EXIST) {
                self.last = Some(time);
                return Ok(renamed.map(|()| name)?);
            }
            time += STEP;
        }
    }
}

/// This user's finished files for `path`, and its `.old`, with their sizes and oldest first.
pub fn earlier_files(path: &Path) -> io::Result<Vec<(PathBuf, u64)>> {
    let folder = path.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new("."));
    let is_stamp = |text: &str| text.len() == DIGITS && text.bytes().all(|c| c.is_ascii_digit());
    let mut files = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let (file, Ok(status)) = (entry.path(), entry.metadata()) else { continue };
        let ending = file.extension().and_then(|ending| ending.to_str()).unwrap_or_default();
        if file.file_stem() == path.file_name()
            && (is_stamp(ending) || ending == "old")
            && status.is_file()
            && status.uid() == rustix::process::geteuid().as_raw()
        {
            files.push((status.modified()?, file, status.len()));
        }
    }
    files.sort();
    Ok(files.into_iter().map(|(_, file, size)| (file, size)).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quick_renames_replace_nothing_and_are_found_again() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("é perf.data");
        let mut names = Vec::new();
        for mut stamps in [Stamps::default(), Stamps::default()] {
            for _ in 0..20 {
                fs::write(&path, "x").unwrap();
                names.push((stamps.rename(&path).unwrap(), 1));
            }
        }
        for other in ["é perf.data.1", "é perf.2026010100000000", "é perf.data"] {
            fs::write(folder.path().join(other), "x").unwrap();
        }
        assert!(names.is_sorted_by(|a, b| a < b));
        assert_eq!(earlier_files(&path).unwrap(), names);
    }
}
