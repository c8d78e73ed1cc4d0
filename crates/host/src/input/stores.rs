//! Where files are found by build id: perf's cache, and then debuginfod servers.

use std::process::{Command, Stdio};
use std::sync::Mutex;
use std::{env, iter};

use anyhow::{Context, Result, bail};
use probeline_symbols::{Bytes, Files, Stored, build_id};

use crate::build_id_cache::BuildIdCache;
use crate::diagnostics::warn;
use crate::files::LocalFiles;
use crate::trust;

pub(super) struct Stores {
    caches: Vec<BuildIdCache>,
    /// False if no server is configured, or if they have failed once and could take as long again.
    uses_servers: Mutex<bool>,
}

impl Stores {
    pub fn new(caches: Vec<BuildIdCache>) -> Self {
        let urls = env::var_os("DEBUGINFOD_URLS").unwrap_or_default();
        Self { caches, uses_servers: Mutex::new(!urls.as_encoded_bytes().trim_ascii().is_empty()) }
    }

    pub fn find(&self, id: &[u8], wanted: Stored) -> impl Iterator<Item = Bytes> + use<'_> {
        let id = id.to_vec();
        let paths: Vec<_> = self.caches.iter().flat_map(|cache| cache.paths(&id, wanted)).collect();
        // Unlike a program, a list of symbols has no build id to check.
        let is_trusted = move |path: &std::path::PathBuf| {
            !matches!(wanted, Stored::Kallsyms)
                || path.metadata().is_ok_and(|it| trust::is_safe_from_others(&it))
        };
        let cached =
            paths.into_iter().filter(is_trusted).filter_map(|path| LocalFiles.read(&path).ok());
        cached.chain(iter::once_with(move || self.fetch(&id, wanted)).flatten())
    }

    fn fetch(&self, id: &[u8], wanted: Stored) -> Option<Bytes> {
        let artifact = match wanted {
            Stored::Program => "executable",
            Stored::DebugFile => "debuginfo",
            Stored::Kallsyms => return None,
        };
        let mut uses_servers = self.uses_servers.lock().ok()?;
        // The client accepts ids of up to 64 bytes.
        if !*uses_servers || !(1..=64).contains(&id.len()) {
            return None;
        }
        debuginfod_find(artifact, &build_id::to_hex(id)).unwrap_or_else(|error| {
            warn(format_args!("going on without the servers in DEBUGINFOD_URLS: {error:#}"));
            *uses_servers = false;
            None
        })
    }
}

/// Runs elfutils' client, which keeps the cache that gdb and perf use. `None` if it has no such file.
fn debuginfod_find(artifact: &str, id: &str) -> Result<Option<Bytes>> {
    let mut client = Command::new("debuginfod-find");
    client.args([artifact, id]).env("LC_ALL", "C").stdin(Stdio::null());
    let output = client.output().context("cannot run debuginfod-find; install debuginfod")?;
    if output.status.success() {
        return Ok(Some(LocalFiles.read(str::from_utf8(&output.stdout)?.trim_end().as_ref())?));
    }
    // Its exit status is always 1, so only its last line tells one failure from another.
    let messages = String::from_utf8_lossy(&output.stderr);
    let cause = messages.lines().last().unwrap_or("debuginfod-find failed");
    if cause.ends_with("File too large") {
        warn(format_args!("the file with build id {id} is larger than DEBUGINFOD_MAXSIZE"));
    } else if !cause.ends_with("No such file or directory") {
        bail!("{cause}");
    }
    Ok(None)
}
