//! Where files are found by build id: perf's cache, and then debuginfod servers.

use std::io::{self, ErrorKind};
use std::sync::{Arc, Mutex};
use std::{env, iter};

use probeline_symbols::{Bytes, Files, Stored, build_id};
use probeline_sys::debuginfod::{Artifact, Client};
use probeline_sys::mapped_file::MappedFile;

use crate::build_id_cache::BuildIdCache;
use crate::diagnostics::warn;
use crate::files::LocalFiles;
use crate::trust;

pub(super) struct Stores {
    caches: Vec<BuildIdCache>,
    servers: Mutex<Servers>,
}

enum Servers {
    Configured,
    Connected(Client),
    /// None is configured, or they have failed once and could take as long to fail again.
    Unused,
}

impl Stores {
    pub fn new(caches: Vec<BuildIdCache>) -> Self {
        let urls = env::var_os("DEBUGINFOD_URLS").unwrap_or_default();
        let is_configured = !urls.as_encoded_bytes().trim_ascii().is_empty();
        let servers = Mutex::new(if is_configured { Servers::Configured } else { Servers::Unused });
        Self { caches, servers }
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
            Stored::Program => Artifact::Executable,
            Stored::DebugFile => Artifact::DebugInfo,
            Stored::Kallsyms => return None,
        };
        let mut servers = self.servers.lock().ok()?;
        match servers.fetch(artifact, id) {
            Ok(file) => return Some(Arc::new(file)),
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            Err(error) if error.kind() == ErrorKind::FileTooLarge => {
                let id = build_id::to_hex(id);
                warn(format_args!("the file with build id {id} is larger than DEBUGINFOD_MAXSIZE"));
            }
            Err(error) => {
                warn(format_args!("going on without the servers in DEBUGINFOD_URLS: {error}"));
                *servers = Servers::Unused;
            }
        }
        None
    }
}

impl Servers {
    fn fetch(&mut self, artifact: Artifact, id: &[u8]) -> io::Result<MappedFile> {
        if matches!(self, Self::Configured) {
            *self = Self::Connected(Client::new()?);
        }
        match self {
            Self::Connected(client) => MappedFile::new(&client.find(artifact, id)?),
            _ => Err(ErrorKind::NotFound.into()),
        }
    }
}
