//! The files and the kernel that symbols come from.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use probeline_analysis::{Host, KernelIdentity};
use probeline_symbols::{Bytes, Files, kallsyms};

use crate::host::files::LocalFiles;
use crate::host::{kernel, tasks};

/// Far above the 20 MiB of the largest kernels.
const MAX_KALLSYMS: u64 = 256 << 20;

/// The machine that probeline runs on.
pub struct ThisMachine {
    chosen_kallsyms: Option<String>,
}

impl ThisMachine {
    /// `kallsyms` is a saved symbol list to use in place of the running kernel's.
    pub fn new(kallsyms: Option<&Path>) -> Result<Self> {
        let read = |path| read_kallsyms(path).with_context(|| format!("--kallsyms {path:?}"));
        Ok(Self { chosen_kallsyms: kallsyms.map(read).transpose()? })
    }
}

fn read_kallsyms(path: &Path) -> Result<String> {
    let text = io::read_to_string(io::Read::take(File::open(path)?, MAX_KALLSYMS))?;
    ensure!((text.len() as u64) < MAX_KALLSYMS, "larger than {} MiB", MAX_KALLSYMS >> 20);
    ensure!(kallsyms::lines(&text).next().is_some(), "not a copy of /proc/kallsyms");
    Ok(text)
}

impl Files for ThisMachine {
    fn read(&self, path: &Path) -> io::Result<Bytes> {
        LocalFiles.read(path)
    }
}

impl Host for ThisMachine {
    fn kernel(&self) -> KernelIdentity {
        KernelIdentity {
            build_id: kernel::build_id(),
            release: Some(rustix::system::uname().release().to_bytes().to_vec()),
        }
    }

    fn chosen_kallsyms(&self) -> Option<&str> {
        self.chosen_kallsyms.as_deref()
    }

    fn running_kallsyms(&self) -> io::Result<String> {
        fs::read_to_string("/proc/kallsyms")
    }

    fn vdso(&self) -> io::Result<Bytes> {
        let maps = fs::read("/proc/self/maps")?;
        let vdso = tasks::mappings(&maps).find(|mapping| mapping.path == b"[vdso]");
        let (start, len) = vdso.map(|vdso| (vdso.start, vdso.len)).ok_or(ErrorKind::NotFound)?;
        let mut image = vec![0; len as usize];
        File::open("/proc/self/mem")?.read_exact_at(&mut image, start)?;
        Ok(Arc::new(image))
    }
}
