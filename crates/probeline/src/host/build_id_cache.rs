//! perf's build-id cache, which keeps the files of a recording for when their paths lead elsewhere.
//!
//! A file is at `PATH/ID/elf` in it, and `.build-id/ID[..2]/ID[2..]` is a link to that folder.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Seek};
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Component, Path, PathBuf};
use std::{env, fs};

use probeline_symbols::{Stored, build_id};
use rustix::fs::{AtFlags, CWD};

use super::process_root::path_to;
use super::{perf_config, private_folder, trust};
use crate::messages::warn;

const LARGEST_COPY: u64 = 1 << 30;

pub struct BuildIdCache(pub PathBuf);

impl BuildIdCache {
    /// Where perf has it: `$PERF_BUILDID_DIR`, `buildid.dir` in its configuration, or `~/.debug`.
    pub fn configured() -> Option<Self> {
        let from_config = || {
            let mut folder = None;
            let read = perf_config::read("buildid", |entry| {
                if entry.key == "dir" {
                    folder = Some(entry.text()?.into());
                }
                Ok(())
            });
            read.unwrap_or_else(|error| warn(format_args!("{error:#}")));
            folder
        };
        let folder = env::var_os("PERF_BUILDID_DIR").map(PathBuf::from).or_else(from_config);
        let folder = folder.or_else(|| Some(env::home_dir()?.join(".debug")))?;
        // That is perf's way to turn the cache off.
        (folder != Path::new("/dev/null")).then_some(Self(std::path::absolute(folder).ok()?))
    }

    /// Where the file may be. Old versions of perf link to the file itself.
    pub fn paths(&self, id: &[u8], wanted: Stored) -> Vec<PathBuf> {
        let Some(link) = self.link(id) else { return Vec::new() };
        match wanted {
            Stored::Program => vec![link.join("elf"), link.join("vdso"), link],
            Stored::DebugFile => vec![link.join("debug"), link.join("elf")],
            Stored::Kallsyms => vec![link.join("kallsyms")],
        }
    }

    /// Keeps a file that was mapped as `path`, by a hard link or, if `may_copy`, by a copy.
    pub fn keep(&self, mut file: &File, path: &Path, id: &[u8], may_copy: bool) -> io::Result<()> {
        const SET_ID: u32 = 0o6000;
        let link = self.link(id).ok_or(ErrorKind::InvalidInput)?;
        if link.exists() {
            return Ok(());
        }
        let status = file.metadata()?;
        private_folder::make(link.parent().unwrap_or(&link))?;
        // A link would keep a set-id program usable after the upgrade that replaced it, and
        // would let another user change what is in our cache.
        let may_link = status.dev() == fs::metadata(&self.0)?.dev()
            && status.mode() & SET_ID == 0
            && trust::is_safe_from_others(&status);
        if !may_link && !may_copy {
            return Ok(());
        }
        let parts = path.components().filter(|part| matches!(part, Component::Normal(_)));
        let inside = parts.collect::<PathBuf>().join(build_id::to_hex(id));
        let folder = self.0.join(&inside);
        private_folder::make(&folder)?;
        let kept = folder.join("elf");
        let linked = || rustix::fs::linkat(CWD, path_to(file), CWD, &kept, AtFlags::SYMLINK_FOLLOW);
        if !(may_link && linked().is_ok()) {
            if !may_copy || status.len() > LARGEST_COPY {
                fs::remove_dir(folder)?;
                return if may_copy { Err(ErrorKind::FileTooLarge.into()) } else { Ok(()) };
            }
            file.rewind()?;
            let mut copy = tempfile::NamedTempFile::new_in(&folder)?;
            io::copy(&mut file.take(LARGEST_COPY), copy.as_file_mut())?;
            copy.persist(kept)?;
        }
        symlink(Path::new("../..").join(inside), link)
    }

    fn link(&self, id: &[u8]) -> Option<PathBuf> {
        let (first, rest) = id.split_at_checked(1).filter(|(_, rest)| !rest.is_empty())?;
        Some(self.0.join(".build-id").join(build_id::to_hex(first)).join(build_id::to_hex(rest)))
    }
}
