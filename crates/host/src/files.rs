//! Programs and libraries on this machine.

use std::ffi::OsStr;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{env, fs, io};

use anyhow::{Context, Result};
use probeline_symbols::{Bytes, Files, build_id};
use probeline_sys::mapped_file::{MappedFile, open_regular};
use rustix::fs::Access;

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

/// Whether an open ELF file has the build id that was recorded.
pub(crate) fn has_build_id(file: &File, id: &[u8]) -> bool {
    build_id_of(file).is_some_and(|found| build_id::matches(id, &found))
}

/// One of a file's times, in nanoseconds since 1970.
pub fn nanoseconds(seconds: i64, fraction: i64) -> u64 {
    seconds.saturating_mul(1_000_000_000).saturating_add(fraction).try_into().unwrap_or(0)
}

/// Where a copy of a machine's root has `path`.
pub fn under(root: &Path, path: &Path) -> PathBuf {
    root.join(path.strip_prefix("/").unwrap_or(path))
}

/// The absolute path of the program that a shell would run for `name`.
///
/// The `which` crate would bring in glibc's name services, which a static binary cannot use.
pub fn executable(name: impl AsRef<Path>) -> Option<PathBuf> {
    executable_on(env::var_os("PATH").as_deref(), name.as_ref())
}

fn executable_on(search_path: Option<&OsStr>, name: &Path) -> Option<PathBuf> {
    let runnable = |path: PathBuf| {
        let can_run = path.is_file() && rustix::fs::access(&path, Access::EXEC_OK).is_ok();
        std::path::absolute(path).ok().filter(|_| can_run)
    };
    if name.as_os_str().as_encoded_bytes().contains(&b'/') {
        return runnable(name.into());
    }
    env::split_paths(search_path?).find_map(|folder| match folder.strip_prefix("~") {
        Ok(rest) => runnable(crate::users::home()?.join(rest).join(name)),
        Err(_) => runnable(folder.join(name)),
    })
}

/// A path as it is, a library where the dynamic loader would find it, or a program on `PATH`.
pub fn find(name: &str) -> Result<PathBuf> {
    let path = match name {
        _ if name.contains('/') => Some(name.into()),
        _ if name.ends_with(".so") || name.contains(".so.") => library(name),
        _ => executable(name),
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_program_is_the_first_file_on_the_path_that_can_run() {
        use std::os::unix::fs::PermissionsExt;

        let root = tempfile::tempdir().unwrap();
        let folders =
            ["absent", "folder", "text", "first", "second"].map(|it| root.path().join(it));
        fs::create_dir_all(folders[1].join("tool")).unwrap();
        for (folder, mode) in folders[2..].iter().zip([0o644, 0o755, 0o755]) {
            fs::create_dir(folder).unwrap();
            let file = File::create(folder.join("tool")).unwrap();
            file.set_permissions(fs::Permissions::from_mode(mode)).unwrap();
        }
        let search_path = env::join_paths(&folders).unwrap();
        let [.., text, first, second] = folders.map(|folder| folder.join("tool"));
        assert_eq!(executable_on(Some(&search_path), "tool".as_ref()), Some(first));
        assert_eq!(executable_on(Some(&search_path), "./tool".as_ref()), None);
        assert_eq!(executable_on(None, &text), None);
        assert_eq!(executable_on(None, &second), Some(second));
    }
}
