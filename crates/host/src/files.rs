//! Programs and libraries on this machine.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{env, fs, io};

use anyhow::{Context, Result};
use probeline_symbols::{Bytes, Files, build_id};
use probeline_sys::mapped_file::{MappedFile, open_regular};

/// This machine's files, as they are now.
pub struct LocalFiles;

impl Files for LocalFiles {
    fn read(&self, path: &Path) -> io::Result<Bytes> {
        Ok(Arc::new(MappedFile::new(&open_regular(path)?)?))
    }
}

/// The build id of an open ELF file.
pub fn build_id_of(file: &File) -> Option<Vec<u8>> {
    build_id::of_elf(&MappedFile::new(file).ok()?).map(<[u8]>::to_vec)
}

/// One of a file's times, in nanoseconds since 1970.
pub fn nanoseconds(seconds: i64, fraction: i64) -> u64 {
    seconds.saturating_mul(1_000_000_000).saturating_add(fraction).try_into().unwrap_or(0)
}

/// Where a copy of a machine's root has `path`.
pub fn under(root: &Path, path: &Path) -> PathBuf {
    root.join(path.strip_prefix("/").unwrap_or(path))
}

/// A path as it is, a library where the dynamic loader would find it, or a program on `PATH`.
pub fn find(name: &str) -> Result<PathBuf> {
    let path = match name {
        _ if name.contains('/') => Some(name.into()),
        _ if name.ends_with(".so") || name.contains(".so.") => library(name),
        _ => which::which(name).ok(),
    };
    let path = path.with_context(|| {
        format!("'{name}' is no program on PATH and no installed library\nGive its path, such as ./{name}.")
    })?;
    // The links in /proc lead into other mount namespaces, which no other path reaches.
    let resolved = if path.starts_with("/proc") {
        fs::metadata(&path).map(|_| path)
    } else {
        fs::canonicalize(path)
    };
    resolved.with_context(|| format!("cannot probe '{name}'"))
}

fn library(name: &str) -> Option<PathBuf> {
    let multiarch = format!("{}-linux-gnu", probeline_ctypes::arch::Architecture::NATIVE.name);
    let chosen = env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
    let folders = env::split_paths(&chosen).filter(|folder| !folder.as_os_str().is_empty());
    let usual = [Path::new("/usr/lib").join(multiarch), "/usr/lib64".into()];
    // The cache ends with the libraries' paths, as C strings.
    let cache = fs::read("/etc/ld.so.cache").unwrap_or_default();
    let cached = cache
        .split(|&byte| byte == 0)
        .filter_map(|path| Some(PathBuf::from(str::from_utf8(path).ok()?)));
    let cached = cached.filter(|path| path.is_absolute() && path.ends_with(name));
    folders.chain(usual).map(|folder| folder.join(name)).chain(cached).find(|path| path.is_file())
}
