//! The options that say where symbols come from.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use probeline_symbols::{Bytes, Files, Spelling, Vmlinux, kallsyms};

use crate::files::LocalFiles;

/// Far above the 20 MiB of the largest kernels.
const MAX_KALLSYMS: u64 = 256 << 20;
const MAX_KALLSYMS_LINES: usize = 4 << 20;

/// Where symbols come from, and how they are shown.
#[derive(Default)]
pub struct SymbolOptions {
    /// A copy of the recorded machine's root.
    pub symfs: Option<PathBuf>,
    /// A copy of its `/proc/kallsyms`.
    pub kallsyms: Option<PathBuf>,
    /// Its unstripped kernel.
    pub vmlinux: Option<PathBuf>,
    /// Whether C++ and Rust names stay as the linker has them.
    pub no_demangle: bool,
}

/// The files that [`SymbolOptions`] names, checked and read.
pub(super) struct SymbolSources {
    pub symfs: Option<PathBuf>,
    pub kallsyms: Option<String>,
    pub vmlinux: Option<(String, Bytes)>,
    pub spelling: Spelling,
}

impl SymbolOptions {
    pub(super) fn read(&self) -> Result<SymbolSources> {
        Ok(SymbolSources {
            symfs: read_option("--symfs", &self.symfs, check_folder)?,
            kallsyms: read_option("--kallsyms", &self.kallsyms, read_kallsyms)?,
            vmlinux: read_option("--vmlinux", &self.vmlinux, read_vmlinux)?,
            spelling: if self.no_demangle { Spelling::Mangled } else { Spelling::Demangled },
        })
    }
}

fn read_option<T>(
    option: &str,
    path: &Option<PathBuf>,
    read: fn(&Path) -> Result<T>,
) -> Result<Option<T>> {
    path.as_ref().map(|path| read(path).with_context(|| format!("{option} {path:?}"))).transpose()
}

fn check_folder(path: &Path) -> Result<PathBuf> {
    ensure!(path.metadata()?.is_dir(), "not a folder");
    Ok(path.to_owned())
}

fn read_kallsyms(path: &Path) -> Result<String> {
    let text = io::read_to_string(File::open(path)?.take(MAX_KALLSYMS))?;
    ensure!((text.len() as u64) < MAX_KALLSYMS, "larger than {} MiB", MAX_KALLSYMS >> 20);
    ensure!(
        text.lines().nth(MAX_KALLSYMS_LINES).is_none(),
        "longer than {MAX_KALLSYMS_LINES} lines"
    );
    ensure!(kallsyms::lines(&text).next().is_some(), "not a copy of /proc/kallsyms");
    Ok(text)
}

fn read_vmlinux(path: &Path) -> Result<(String, Bytes)> {
    let file = LocalFiles.read(path)?;
    ensure!(
        Vmlinux::has_symbols(&file),
        "not a kernel image with symbols; a vmlinuz will not do, so install the kernel's debug package"
    );
    Ok((path.to_string_lossy().into_owned(), file))
}
