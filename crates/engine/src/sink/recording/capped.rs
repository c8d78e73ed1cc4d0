//! Finds the files that earlier runs with `--max-total-size` wrote. No other file is ever deleted.

use std::ffi::OsStr;
use std::fs::{self, Metadata};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use probeline_perf_data::Reader;
use probeline_sys::mapped_file::{MappedFile, open_regular};

use super::stamps::{self, Stamps};

/// This user's files of capped runs that were named `path`, with their sizes and oldest first.
/// One that a killed run left unfinished gets its stamp now.
pub fn earlier_files(path: &Path, stamps: &mut Stamps) -> io::Result<Vec<(PathBuf, u64)>> {
    let series = path.file_name().unwrap_or_default();
    let entries = fs::read_dir(path.with_file_name("."))?.collect::<io::Result<Vec<_>>>()?;
    let mut files = Vec::new();
    for entry in entries {
        let name = entry.file_name();
        let Some(ending) = name.as_bytes().strip_prefix(series.as_bytes()) else { continue };
        let (mut file, Ok(status)) = (path.with_file_name(&name), entry.metadata()) else {
            continue;
        };
        let is_stamped = stamps::is_stamp(ending);
        if !is_stamped && !is_ending_of_open_file(ending) {
            continue;
        }
        let Some(state) = state_in_series(&file, &status, series) else { continue };
        if !is_stamped {
            // Only its user can have given such a name to a finished file.
            if state == State::Finished {
                continue;
            }
            file = stamps.rename(&file, path)?;
        }
        files.push((status.modified()?, file, status.len()));
    }
    files.sort();
    Ok(files.into_iter().map(|(_, file, size)| (file, size)).collect())
}

/// The file that is being written is `NAME`, or `NAME-2` and so on if that was taken.
fn is_ending_of_open_file(ending: &[u8]) -> bool {
    match ending {
        [] => true,
        [b'-', number @ ..] => !number.is_empty() && number.iter().all(u8::is_ascii_digit),
        _ => false,
    }
}

#[derive(PartialEq)]
enum State {
    Finished,
    Unfinished,
}

/// `None` unless this user's file is marked as one of `series`.
fn state_in_series(path: &Path, status: &Metadata, series: &OsStr) -> Option<State> {
    if !status.is_file() || status.uid() != rustix::process::geteuid().as_raw() {
        return None;
    }
    let contents = MappedFile::new(&open_regular(path).ok()?).ok()?;
    let reader = Reader::from_slice(&contents).ok()?;
    let metadata = reader.metadata();
    if metadata.attachments.capped_series.as_deref() != Some(series.as_bytes()) {
        return None;
    }
    Some(if metadata.is_checkpoint { State::Unfinished } else { State::Finished })
}
