//! The files in a folder of `perf record --threads` that have the kernel's records.

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

/// The file that describes the recording.
pub const HEAD: &str = "data";

/// The paths of `data.0`, `data.1` and so on, in that order.
pub fn parts(folder: &Path) -> Result<Vec<PathBuf>> {
    let number = |path: &Path| {
        let ending = path.file_name()?.as_bytes().strip_prefix(b"data.")?;
        str::from_utf8(ending).ok()?.parse::<u32>().ok()
    };
    let mut parts = Vec::new();
    for entry in fs::read_dir(folder).context("cannot list its files")? {
        let path = entry.context("cannot list its files")?.path();
        parts.extend(number(&path).map(|number| (number, path)));
    }
    parts.sort();
    // perf writes one for each ring, even if that has no records.
    if let Some((absent, _)) = (0..).zip(&parts).find(|(expected, (number, _))| number != expected)
    {
        bail!("it lacks data.{absent}; copy or record it again");
    }
    Ok(parts.into_iter().map(|(_, path)| path).collect())
}
