//! perf's configuration files.

use std::env;
use std::fs::File;
use std::io::Read;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use probeline_syntax::config::{self, ConfigEntry, ConfigError};
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;

use super::trust;
use crate::diagnostics::warn;

/// The settings of all users.
pub const SYSTEMS_FILE: &str = "/etc/perfconfig";
const SIZE_LIMIT: u64 = 1 << 20;

/// Passes on a section's entries in `$PERF_CONFIG`, or else in the system's file and then the user's.
pub fn read(
    section: &str,
    mut each: impl FnMut(&ConfigEntry) -> Result<(), ConfigError>,
) -> Result<()> {
    for path in paths() {
        let taken = entries_in(&path).and_then(|entries| {
            Ok(entries.iter().filter(|entry| entry.section == section).try_for_each(&mut each)?)
        });
        taken.with_context(|| format!("cannot use {}", path.display()))?;
    }
    Ok(())
}

/// The settings in one file.
pub fn entries_in(path: &Path) -> Result<Vec<ConfigEntry>> {
    let Some(bytes) = contents(path)? else {
        warn(format_args!("{} is ignored, because another user can write it", path.display()));
        return Ok(Vec::new());
    };
    // perf accepts any bytes, and comments are where the odd ones are.
    Ok(config::parse(&String::from_utf8_lossy(&bytes))?)
}

/// Empty if there is no such file, and `None` if it is not to be trusted.
pub fn contents(path: &Path) -> Result<Option<Vec<u8>>> {
    // Without O_NONBLOCK, another user's FIFO would hold us up before it could be refused.
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let file = match rustix::fs::open(path, flags, Mode::empty()) {
        Err(Errno::NOENT) => return Ok(Some(Vec::new())),
        file => File::from(file?),
    };
    // It names programs to run, so whoever can write it could act as us.
    let status = file.metadata()?;
    if status.file_type().is_char_device() {
        return Ok(Some(Vec::new())); // /dev/null stands for no file.
    } else if !trust::is_safe_from_others(&status) {
        return Ok(None);
    }
    rustix::fs::fcntl_setfl(&file, OFlags::empty())?;
    let mut bytes = Vec::new();
    file.take(SIZE_LIMIT + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= SIZE_LIMIT, "it is larger than 1 MiB");
    ensure!(!bytes.contains(&0), "it is not UTF-8 text; save it as that");
    Ok(Some(bytes))
}

/// The path of the user's own settings.
pub fn users_file() -> Option<PathBuf> {
    crate::users::home().map(|home| home.join(".perfconfig"))
}

/// The files that are read, of which a later one overrides an earlier.
pub fn paths() -> Vec<PathBuf> {
    if let Some(only) = env::var_os("PERF_CONFIG") {
        return vec![only.into()];
    }
    let allowed =
        |switch| !env::var(switch).is_ok_and(|value| !["", "0", "false"].contains(&&*value));
    let system = allowed("PERF_CONFIG_NOSYSTEM").then(|| SYSTEMS_FILE.into());
    system.into_iter().chain(users_file().filter(|_| allowed("PERF_CONFIG_NOGLOBAL"))).collect()
}
