//! Where output goes, without harm to what is there until it is published.

use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind, IsTerminal};
use std::os::fd::AsFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use tempfile::TempPath;

use crate::DEFAULT_RECORDING;
use crate::trust::has_trusted_owner;
/// The name that stands for standard output.
pub const STDOUT_NAME: &str = "-";
/// How the names of unpublished files start.
pub const TEMPORARY_PREFIX: &str = ".probeline-";

/// An open file, pipe or device for output.
pub struct Destination {
    /// The name that the user knows it by.
    pub name: String,
    /// What is written to.
    pub file: File,
    kind: Kind,
}

enum Kind {
    /// A pipe or a device, which is written in one pass.
    Stream,
    /// A file that has a temporary name until it is published.
    File { temporary: Option<TempPath>, path: PathBuf },
}

impl Destination {
    /// Opens the argument of `-o`, for a recording.
    pub fn open(argument: Option<&Path>) -> Result<Self> {
        let path = Self::path_of(argument);
        let failure = || format!("cannot write the recording to '{}'", path.display());
        let destination = Self::at(path).with_context(failure)?;
        let old = destination.paths().filter(|(_, path)| path.exists());
        if let Some(old) = old.map(|(_, path)| path.with_added_extension("old")) {
            ensure!(
                !old.is_dir(),
                "{}: '{}' is a folder, so the previous recording cannot be kept",
                failure(),
                old.display()
            );
        }
        for name in destination
            .path()
            .into_iter()
            .flat_map(|it| [it.into(), it.with_added_extension("old")])
        {
            ensure!(may_replace(&name), "{}: '{}' is another user's", failure(), name.display());
        }
        ensure!(
            !destination.file.is_terminal(),
            "a recording is not text; pipe it to probeline script, or name a file with -o"
        );
        Ok(destination)
    }

    /// Where [`Self::open`] sends a recording.
    pub fn path_of(argument: Option<&Path>) -> &Path {
        let default = if stdout_leads_to_a_reader() { STDOUT_NAME } else { DEFAULT_RECORDING };
        argument.unwrap_or(Path::new(default))
    }

    /// Opens a file, a pipe, a device or `-`.
    pub fn at(path: &Path) -> Result<Self> {
        let (file, kind) = open(path)?;
        Ok(Self { name: path.display().to_string(), file, kind })
    }

    /// What is open already.
    pub fn stream(name: &str, stream: impl AsFd) -> io::Result<Self> {
        let file = stream.as_fd().try_clone_to_owned()?.into();
        Ok(Self { name: name.into(), file, kind: Kind::Stream })
    }

    /// An unpublished file's temporary path, and the one that it is meant for.
    pub fn paths(&self) -> Option<(&Path, &Path)> {
        let Kind::File { temporary, path } = &self.kind else { return None };
        Some((temporary.as_deref()?, path))
    }

    /// Puts an unpublished file in the place of whatever is at `path`.
    pub fn rename(&mut self, path: &Path) -> io::Result<()> {
        let Kind::File { temporary, .. } = &mut self.kind else { return Ok(()) };
        temporary.take().map_or(Ok(()), |temporary| Ok(temporary.persist(path)?))
    }

    /// A new file that is to have the same name.
    pub fn another(&self) -> Result<Self> {
        Ok(Self { name: self.name.clone(), ..Self::open(self.path())? })
    }

    /// The path that it is meant for, unless it is a stream.
    pub fn path(&self) -> Option<&Path> {
        if let Kind::File { path, .. } = &self.kind { Some(path) } else { None }
    }

    /// Whether it is a pipe or a device.
    pub fn is_stream(&self) -> bool {
        matches!(self.kind, Kind::Stream)
    }

    /// Whether anything else on our stdout would end up inside the recording.
    pub fn takes_stdout(&self) -> bool {
        self.file
            .metadata()
            .is_ok_and(|own| status_of(io::stdout()).is_some_and(|stdout| same_file(&own, &stdout)))
    }

    /// Whether `path` is a name of this file.
    pub fn is_at(&self, path: &Path) -> bool {
        match (self.file.metadata(), fs::symlink_metadata(path)) {
            (Ok(own), Ok(named)) => same_file(&own, &named),
            _ => false,
        }
    }

    /// Gives the file its name or, if that is taken, the first that is free of `NAME-2`, `NAME-3`
    /// and so on. Returns that name.
    pub fn publish_beside(&mut self) -> Result<PathBuf> {
        let Kind::File { temporary, path } = &mut self.kind else { bail!("a pipe has no name") };
        let mut temporary = temporary.take().context("it has a name already")?;
        let (mut name, mut number) = (path.clone(), 1);
        loop {
            match temporary.persist_noclobber(&name) {
                Ok(()) => return Ok(name),
                Err(taken) if taken.error.kind() == ErrorKind::AlreadyExists => {
                    temporary = taken.path;
                }
                Err(failure) => {
                    let name = name.display();
                    bail!("cannot write the recording to '{name}': {}", failure.error);
                }
            }
            number += 1;
            name.clone_from(path);
            name.as_mut_os_string().push(format!("-{number}"));
        }
    }

    /// Gives the file its name. A recording that had the name becomes `NAME.old`.
    pub fn publish(&mut self) -> Result<()> {
        let Kind::File { temporary, path } = &mut self.kind else { return Ok(()) };
        let Some(temporary) = temporary.take() else { return Ok(()) };
        if fs::metadata(&*path).is_ok_and(|previous| previous.len() > 0) {
            let old = path.with_added_extension("old");
            fs::rename(&*path, &old)
                .with_context(|| format!("cannot keep '{}' as '{}'", self.name, old.display()))?;
        }
        temporary
            .persist(path)
            .with_context(|| format!("cannot write the recording to '{}'", self.name))
    }
}

fn open(path: &Path) -> Result<(File, Kind)> {
    if path == STDOUT_NAME {
        return Ok((io::stdout().as_fd().try_clone_to_owned()?.into(), Kind::Stream));
    }
    let mut path = path.to_owned();
    match fs::symlink_metadata(&path) {
        Err(error) if error.kind() == ErrorKind::NotFound => {}
        entry => {
            let entry = entry?;
            ensure!(!entry.is_dir(), "it is a folder");
            ensure!(
                entry.is_file() || has_trusted_owner(&entry),
                "it is another user's link or special file"
            );
            // Another user's file can become a link at any moment, so it gets no second look.
            if !entry.is_file() && !fs::metadata(&path)?.is_file() {
                return Ok((File::options().write(true).open(&path)?, Kind::Stream));
            }
            if entry.is_symlink() {
                path = fs::canonicalize(&path)?;
            }
        }
    }
    ensure!(!path.as_os_str().as_encoded_bytes().ends_with(b"/"), "it is a folder's name");
    let folder = path.parent().context("it has no name")?;
    let made = tempfile::Builder::new().prefix(TEMPORARY_PREFIX).make_in(folder, |temporary| {
        use std::os::unix::fs::OpenOptionsExt;
        File::options().read(true).write(true).create_new(true).mode(0o600).open(temporary)
    });
    let (file, temporary) = made?.into_parts();
    Ok((file, Kind::File { temporary: Some(temporary), path }))
}

/// In a folder such as `/tmp`, only its owner and root can replace a file.
fn may_replace(path: &Path) -> bool {
    const STICKY: u32 = 0o1000;
    let user = rustix::process::geteuid().as_raw();
    let statuses = fs::symlink_metadata(path)
        .and_then(|file| Ok((file, fs::metadata(path.with_file_name("."))?)));
    statuses.ok().is_none_or(|(file, folder)| {
        folder.mode() & STICKY == 0 || [0, file.uid(), folder.uid()].contains(&user)
    })
}

/// Like perf we take a pipe on stdout for a reader of the recording. One that also carries our
/// messages cannot be that, and is someone's log.
fn stdout_leads_to_a_reader() -> bool {
    let pipe = status_of(io::stdout()).filter(|stdout| stdout.file_type().is_fifo());
    pipe.is_some_and(|pipe| {
        !status_of(io::stderr()).is_some_and(|stderr| same_file(&pipe, &stderr))
    })
}

fn status_of(stream: impl AsFd) -> Option<Metadata> {
    File::from(stream.as_fd().try_clone_to_owned().ok()?).metadata().ok()
}

fn same_file(a: &Metadata, b: &Metadata) -> bool {
    (a.dev(), a.ino()) == (b.dev(), b.ino())
}
