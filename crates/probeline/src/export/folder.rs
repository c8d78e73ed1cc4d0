//! An exported trace, which is a folder of files.

use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use probeline_host::destination::TEMPORARY_PREFIX;
use probeline_host::trust::has_trusted_owner;
use probeline_output::ctf::is_trace_file;
use rustix::fs::{Mode, OFlags};
use tempfile::TempDir;

use super::{Export, STDOUT_NAME, interrupt};
use crate::input::Reading;

pub struct ExportFolder {
    path: PathBuf,
    temporary: TempDir,
    /// Files are made through this, so renaming the folder cannot lead them elsewhere.
    handle: File,
    size: u64,
}

impl ExportFolder {
    pub fn create(path: &Path, replace: bool, reading: &Reading) -> Result<Self> {
        let folder = Self::open(path, replace).with_context(|| failure(path))?;
        interrupt::watch(Some(folder.temporary.path()), reading)?;
        Ok(folder)
    }

    fn open(path: &Path, replace: bool) -> Result<Self> {
        ensure!(path != STDOUT_NAME, "a trace is a folder, which cannot go down a pipe");
        // With a slash at its end, a link would be followed unseen.
        let mut path: PathBuf = std::path::absolute(path)?.components().collect();
        if check_earlier(&path, replace)? {
            path = fs::canonicalize(&path)?;
        }
        let is_current = std::env::current_dir().is_ok_and(|current| current == path);
        ensure!(!is_current, "it is the current folder; name a new one");
        let temporary = beside(&path)?;
        let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let handle = File::from(rustix::fs::open(temporary.path(), flags, Mode::empty())?);
        ensure!(
            has_trusted_owner(&handle.metadata()?),
            "another user has replaced its temporary folder"
        );
        Ok(Self { path, temporary, handle, size: 0 })
    }

    /// No file stays open, since there is one for each CPU.
    pub fn append(&mut self, name: &str, bytes: &[u8]) -> io::Result<()> {
        self.size += bytes.len() as u64;
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::APPEND | OFlags::NOFOLLOW;
        let file = rustix::fs::openat(&self.handle, name, flags | OFlags::CLOEXEC, 0o600.into());
        let written = file.map_err(io::Error::from).and_then(|it| File::from(it).write_all(bytes));
        written.map_err(|error| io::Error::other(format!("{}: {error}", failure(&self.path))))
    }

    fn move_to(mut self, path: &Path) -> Result<u64> {
        // A folder can only replace an empty one, so an earlier trace moves aside first.
        let aside = beside(path)?;
        let has_earlier = check_earlier(path, true)?;
        if has_earlier {
            fs::rename(path, &aside)?;
        }
        if let Err(error) = fs::rename(&self.temporary, path) {
            if has_earlier {
                fs::rename(aside.keep(), path)?;
            }
            return Err(error.into());
        }
        self.temporary.disable_cleanup(true);
        Ok(self.size)
    }
}

fn failure(path: &Path) -> String {
    format!("cannot write the trace to '{}'", path.display())
}

fn beside(path: &Path) -> Result<TempDir> {
    let mut builder = tempfile::Builder::new();
    builder.prefix(TEMPORARY_PREFIX).permissions(Permissions::from_mode(0o700));
    Ok(builder.tempdir_in(path.parent().context("it has no name")?)?)
}

/// Whether there is a folder at `path`. Fails if what is there may not be replaced.
fn check_earlier(path: &Path, replace: bool) -> Result<bool> {
    let entry = match fs::symlink_metadata(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(false),
        entry => entry?,
    };
    ensure!(has_trusted_owner(&entry), "it is another user's");
    ensure!(path.is_dir(), "it is not a folder");
    for entry in fs::read_dir(path)? {
        let entry = entry?;
        let is_ours = entry.file_name().to_str().is_some_and(is_trace_file);
        ensure!(
            is_ours && entry.file_type()?.is_file(),
            "it holds {:?}, which is not part of a trace; name another folder",
            entry.file_name()
        );
        ensure!(replace, "it holds a trace; use --force to replace it");
    }
    Ok(true)
}

impl Export for ExportFolder {
    fn path(&self) -> Option<&Path> {
        Some(&self.path)
    }

    fn publish(self, path: Option<&Path>) -> Result<u64> {
        let path = path.unwrap_or(&self.path).to_owned();
        self.move_to(&path).with_context(|| failure(&path))
    }
}
