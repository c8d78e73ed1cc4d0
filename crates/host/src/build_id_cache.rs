//! perf's build-id cache, which keeps the files of a recording for when their paths lead elsewhere.
//!
//! `.build-id/ID[..2]/ID[2..]` in it is a link to a folder that holds the file as `elf`. perf names
//! that folder `PATH/ID`. Ours are `.probeline/ID`, so that we can bound them and touch no others.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Seek};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};
use std::{env, fs};

use probeline_symbols::{Stored, build_id};
use probeline_syntax::number;

use super::files::has_build_id;
use super::{perf_config, private_folder};
use crate::diagnostics::warn;

const OWN_FOLDER: &str = ".probeline";
const DEFAULT_MAX_SIZE: u64 = 1 << 30;
/// A copy is removed once no recording has needed it for this long.
const KEPT_FOR: Duration = Duration::from_secs(90 * 24 * 3600);

/// perf's cache of programs by build id, and the bounded part of it that holds our copies.
pub struct BuildIdCache {
    /// Its root, such as `~/.debug`.
    pub folder: PathBuf,
    /// The most that our copies take together.
    max_size: u64,
}

/// One of our copies.
struct CachedFile {
    last_needed: SystemTime,
    /// Its build id, in hexadecimal.
    id: String,
    size: u64,
}

impl BuildIdCache {
    /// The cache in this folder.
    pub fn at(folder: PathBuf) -> Self {
        Self { folder, max_size: DEFAULT_MAX_SIZE }
    }

    /// Where perf has it: `$PERF_BUILDID_DIR`, `buildid.dir` in its configuration, or `~/.debug`.
    pub fn configured() -> Option<Self> {
        let (mut configured, mut max_size) = (None, DEFAULT_MAX_SIZE);
        let read = perf_config::read("buildid", |entry| {
            if entry.key == "dir" {
                configured = Some(entry.text()?.into());
            } else if entry.key == "max-size" {
                let text = entry.text()?;
                match number::size(&text) {
                    Some(size) => max_size = size,
                    None => {
                        warn(format_args!("buildid.max-size is '{text}', not a size such as 500M"))
                    }
                }
            }
            Ok(())
        });
        read.unwrap_or_else(|error| warn(format_args!("{error:#}")));
        let folder = env::var_os("PERF_BUILDID_DIR").map(PathBuf::from).or(configured);
        let folder = folder.or_else(|| Some(crate::users::home()?.join(".debug")))?;
        // That is perf's way to turn the cache off.
        if folder == Path::new("/dev/null") {
            return None;
        }
        Some(Self { folder: std::path::absolute(folder).ok()?, max_size })
    }

    /// Where the file may be. Old versions of perf link to the file itself.
    pub fn paths(&self, id: &[u8], wanted: Stored) -> Vec<PathBuf> {
        let id = build_id::to_hex(id);
        let Some(link) = self.link(&id) else { return Vec::new() };
        match wanted {
            Stored::Program => vec![link.join("elf"), link.join("vdso"), self.copy(&id), link],
            Stored::DebugFile => vec![link.join("debug"), link.join("elf"), self.copy(&id)],
            Stored::Kallsyms => vec![link.join("kallsyms")],
        }
    }

    /// Whether we have a sound copy of the file with this id. If so, it counts as needed now.
    ///
    /// One of perf's will not do: it is a hard link, which changes when its program is overwritten.
    pub fn renew(&self, id: &[u8]) -> bool {
        let path = self.copy(&build_id::to_hex(id));
        let is_ours =
            path.parent().is_some_and(|it| it.exists() && private_folder::make(it).is_ok());
        is_ours
            && File::open(path).is_ok_and(|copy| {
                has_build_id(&copy, id) && copy.set_modified(SystemTime::now()).is_ok()
            })
    }

    /// Copies in the file with this id. Our copies that were last needed before `since` make room
    /// for it, the oldest first.
    pub fn keep(&self, file: &File, id: &[u8], since: SystemTime) -> io::Result<()> {
        let hex = build_id::to_hex(id);
        let link = self.link(&hex).ok_or(ErrorKind::InvalidInput)?;
        let (own, size) = (self.folder.join(OWN_FOLDER), file.metadata()?.len());
        private_folder::make(&own)?;
        private_folder::make(link.parent().unwrap_or(&link))?;
        self.make_room(size, since)?;
        // The recording needs what is left of a full disk more than the cache does.
        let disk = rustix::fs::statvfs(&own)?;
        if disk.f_blocks != 0 && disk.f_bavail.saturating_mul(disk.f_frsize) / 2 < size {
            return Err(ErrorKind::StorageFull.into());
        }

        let folder = own.join(&hex);
        private_folder::make(&folder)?;
        if let Err(error) = copy_checked(file, size, id, &self.copy(&hex)) {
            self.remove(&hex)?;
            return Err(error);
        }
        match symlink(link_target(&hex), link) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(()),
            linked => linked,
        }
    }

    fn make_room(&self, size: u64, since: SystemTime) -> io::Result<()> {
        let mut copies = self.copies()?;
        copies.sort_by_key(|copy| copy.last_needed);
        let needed = copies.iter().filter(|copy| copy.last_needed >= since);
        let fits = needed.map(|copy| copy.size).sum::<u64>() + size <= self.max_size;
        let mut total =
            copies.iter().map(|copy| copy.size).sum::<u64>() + if fits { size } else { 0 };
        for copy in copies.iter().filter(|copy| copy.last_needed < since) {
            let is_old = copy.last_needed.elapsed().is_ok_and(|age| age > KEPT_FOR);
            if total > self.max_size || is_old {
                self.remove(&copy.id)?;
                total -= copy.size;
            }
        }
        if !fits {
            return Err(io::Error::other("there is no room within buildid.max-size"));
        }
        Ok(())
    }

    fn copies(&self) -> io::Result<Vec<CachedFile>> {
        let mut copies = Vec::new();
        for folder in fs::read_dir(self.folder.join(OWN_FOLDER))?.flatten() {
            let Ok(id) = folder.file_name().into_string() else { continue };
            let files = own_files(&folder.path()).filter_map(|file| file.metadata().ok());
            let files: Vec<_> = files.collect();
            if let Some(last_needed) = files.iter().filter_map(|it| it.modified().ok()).max() {
                copies.push(CachedFile {
                    last_needed,
                    id,
                    size: files.iter().map(|it| it.len()).sum(),
                });
            }
        }
        Ok(copies)
    }

    fn remove(&self, id: &str) -> io::Result<()> {
        let folder = self.folder.join(OWN_FOLDER).join(id);
        for file in own_files(&folder) {
            // Another recorder may be making room too.
            match fs::remove_file(file.path()) {
                Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
                _ => {}
            }
        }
        // perf or the user can have added a debug file to the folder, or moved the link.
        if fs::remove_dir(folder).is_ok()
            && let Some(link) = self.link(id)
            && fs::read_link(&link).is_ok_and(|target| target == link_target(id))
        {
            fs::remove_file(link)?;
        }
        Ok(())
    }

    fn copy(&self, id: &str) -> PathBuf {
        self.folder.join(OWN_FOLDER).join(id).join("elf")
    }

    fn link(&self, id: &str) -> Option<PathBuf> {
        let (first, rest) = id.split_at_checked(2).filter(|(_, rest)| !rest.is_empty())?;
        Some(self.folder.join(".build-id").join(first).join(rest))
    }
}

/// Gives `path` to a copy of `file`, once that is whole and is known to have the id.
fn copy_checked(mut file: &File, size: u64, id: &[u8], path: &Path) -> io::Result<()> {
    file.rewind()?;
    let mut copy = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
    let copied = io::copy(&mut file.take(size), copy.as_file_mut())?;
    if copied != size || !has_build_id(copy.as_file(), id) || !has_build_id(file, id) {
        return Err(io::Error::other("it changed while it was copied"));
    }
    copy.as_file().set_modified(SystemTime::now())?;
    copy.persist(path)?;
    Ok(())
}

/// The copy in one of our folders, and any that a killed recorder left half made.
fn own_files(folder: &Path) -> impl Iterator<Item = fs::DirEntry> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().filter(|entry| {
        let name = entry.file_name();
        name == "elf" || name.as_encoded_bytes().starts_with(b".tmp")
    })
}

fn link_target(id: &str) -> PathBuf {
    Path::new("../..").join(OWN_FOLDER).join(id)
}
