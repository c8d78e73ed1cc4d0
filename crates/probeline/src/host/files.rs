//! Programs and libraries on this machine.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{env, fs, io};

use anyhow::{Context, Result};
use probeline_symbols::{Bytes, Files};
use probeline_sys::mapped_file::{MappedFile, open_regular};

pub struct LocalFiles;

impl Files for LocalFiles {
    fn read(&self, path: &Path) -> io::Result<Bytes> {
        Ok(Arc::new(MappedFile::new(&open_regular(path)?)?))
    }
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
    let multiarch = format!("{}-linux-gnu", probeline_arch::Architecture::NATIVE.name);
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
