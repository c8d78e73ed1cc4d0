//! Reads a program's source files, unless they may differ from what it was built from.

use std::fs::Metadata;
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use probeline_sys::mapped_file::open_regular;

use crate::diagnostics::warn;
use crate::files::nanoseconds;
use crate::trust::{has_trusted_owner, is_safe_from_others};

const MAX_SIZE: u64 = 64 << 20;

/// Where source files are now, if they are not where they were compiled.
#[derive(Clone, Default)]
pub struct SourceFolder {
    /// The folder that takes the place of the start of each path.
    pub prefix: PathBuf,
    /// How many names it replaces.
    pub stripped: usize,
}

impl SourceFolder {
    pub(super) fn locate(&self, path: &Path) -> PathBuf {
        let names =
            path.components().filter(|it| !matches!(it, Component::RootDir | Component::CurDir));
        self.prefix.join(names.skip(self.stripped).collect::<PathBuf>())
    }
}

/// What is known of the program that names a source file.
pub(super) struct Build {
    /// The status of its file, if that is still in its place.
    pub file: Option<Metadata>,
    /// A time by which it had run, in nanoseconds since 1970.
    pub recorded_by: Option<u64>,
    /// Whether the user has said where its source is.
    pub has_chosen_source: bool,
}

fn modified(status: &Metadata) -> u64 {
    nanoseconds(status.mtime(), status.mtime_nsec())
}

impl Build {
    /// Why a source file should not be shown as this build's, if it should not.
    fn objection(&self, source: &Metadata) -> Option<&'static str> {
        let built_by = self.file.as_ref().map(modified).into_iter().chain(self.recorded_by).min();
        // Whoever owns the program has chosen its code, and so may choose its source.
        let has_same_owner = self.file.as_ref().is_some_and(|it| it.uid() == source.uid());
        let is_private = source.mode() & 0o004 == 0;
        if built_by.is_some_and(|time| modified(source) > time) {
            Some("it has changed since the program was built")
        } else if !is_safe_from_others(source) && (!has_same_owner || source.mode() & 0o002 != 0) {
            Some("another user could have written it")
        } else if is_private
            && !has_same_owner
            && !self.file.as_ref().is_some_and(has_trusted_owner)
        {
            Some("it is private, and the program that names it is not known to be yours")
        } else if self.file.is_none() && !self.has_chosen_source {
            Some("the program has been replaced or removed, so it may be of another build")
        } else {
            None
        }
    }
}

/// Reads a source file. With `force`, one that may not be this build's is read with a warning.
pub(super) fn read(path: &Path, build: &Build, force: bool) -> io::Result<Vec<u8>> {
    let file = open_regular(path).map_err(|error| match error.kind() {
        ErrorKind::NotFound => {
            io::Error::other("it is missing; annotate --prefix can say where it is")
        }
        _ => error,
    })?;
    let status = file.metadata()?;
    match build.objection(&status) {
        Some(objection) if force => {
            warn(format_args!("showing {}, although {objection}", path.display()))
        }
        Some(objection) => {
            return Err(io::Error::other(format!("{objection}; --force shows it anyway")));
        }
        None => {}
    }
    if status.len() > MAX_SIZE {
        return Err(io::Error::other(format!("it is larger than {} MiB", MAX_SIZE >> 20)));
    }
    // Files of the kernel's, which can block or never end, have no size.
    let mut text = Vec::new();
    file.take(status.len()).read_to_end(&mut text)?;
    Ok(text)
}
