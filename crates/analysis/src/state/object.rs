//! The things that processes map, each loaded at most once and only when it is needed.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::sync::{Arc, OnceLock};

use probeline_format::Mmap;
use probeline_symbols::{Binary, LoadError};

use crate::Warning;
use crate::text::escaped;

/// How the paths of memory that no file backs begin.
const ANONYMOUS: [&str; 6] = ["//anon", "/dev/zero", "/anon_hugepage", "/SYSV", "[stack", "[heap]"];

/// A program, a library or a piece of memory.
pub(crate) struct Object {
    /// Escaped.
    pub name: String,
    pub path: Vec<u8>,
    /// The id that came with the mapping, which outranks the recording's list of ids.
    pub build_id: Option<Vec<u8>>,
    pub source: Source,
    pub binary: OnceLock<Result<Binary, LoadError>>,
}

/// Where an object's symbols are.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Source {
    File,
    Vdso,
    Nowhere,
}

type Key = (Vec<u8>, Option<Vec<u8>>, Source);

#[derive(Default)]
pub(super) struct Objects(BTreeMap<Key, Arc<Object>>);

impl Objects {
    pub fn mapped_by(&mut self, mmap: &Mmap<'_>) -> Arc<Object> {
        let anonymous = ANONYMOUS.iter().any(|prefix| mmap.path.starts_with(prefix.as_bytes()));
        let source = match mmap.path {
            // The reader has only the vDSO of 64-bit tasks, which lies above 4 GiB.
            b"[vdso]" if mmap.start > u32::MAX.into() => Source::Vdso,
            [b'/', ..] if !anonymous => Source::File,
            _ => Source::Nowhere,
        };
        // perf names generated code after the file in which a JIT compiler would describe it.
        let path = match anonymous && mmap.executable {
            true => format!("/tmp/perf-{}.map", mmap.pid).into_bytes(),
            false => mmap.path.to_vec(),
        };
        let key = (path, mmap.build_id.map(<[u8]>::to_vec), source);
        let object = self.0.entry(key).or_insert_with_key(|key| {
            let (path, build_id, source) = key.clone();
            Arc::new(Object {
                name: escaped(&path),
                path,
                build_id,
                source,
                binary: OnceLock::new(),
            })
        });
        Arc::clone(object)
    }

    /// Files that are there and yet gave no symbols. `[unknown]` says enough about the rest.
    pub fn warnings(&self) -> impl Iterator<Item = Warning> {
        self.0.values().filter_map(|object| match object.binary.get()?.as_ref().err()? {
            LoadError::NotElf => None,
            LoadError::Read(error) if error.kind() == ErrorKind::NotFound => None,
            error => {
                Some(Warning::BadBinary { path: object.name.clone(), reason: error.to_string() })
            }
        })
    }
}
