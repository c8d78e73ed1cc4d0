//! The names of finished files: `NAME.YYYYmmddHHMMSScc`, in local time and hundredths of a second.

use std::io;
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
    /// Renames the file at `path` to `series` and a stamp, replacing none, and returns that name.
    pub fn rename(&mut self, path: &Path, series: &Path) -> io::Result<PathBuf> {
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
            let name = series.with_added_extension(stamp);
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

/// Whether this is what a finished file's name has after `NAME`.
pub fn is_stamp(ending: &[u8]) -> bool {
    matches!(ending, [b'.', digits @ ..] if digits.len() == DIGITS && digits.iter().all(u8::is_ascii_digit))
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn quick_renames_replace_nothing() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("é perf.data");
        let mut names = Vec::new();
        for mut stamps in [Stamps::default(), Stamps::default()] {
            for _ in 0..20 {
                fs::write(&path, "x").unwrap();
                names.push(stamps.rename(&path, &path).unwrap());
            }
        }
        assert!(names.is_sorted_by(|a, b| a < b));
        assert_eq!(fs::read_dir(&folder).unwrap().count(), 40);
        let start = path.as_os_str().len();
        assert!(names.iter().all(|it| is_stamp(&it.as_os_str().as_encoded_bytes()[start..])));
    }
}
