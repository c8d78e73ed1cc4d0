//! What a finished file carries so that its addresses can be named on any machine.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::Inode;
use crate::cursor::Cursor;

/// The names of what only the recorded machine had.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Names {
    /// The kernel symbols that samples refer to, encoded by the symbols crate.
    pub kernel_symbols: Option<Arc<Vec<u8>>>,
    /// The image of the vDSO.
    pub vdso: Option<Arc<Vec<u8>>>,
    /// The mapped files that a list of build ids by path cannot describe.
    pub files: BTreeMap<(Vec<u8>, Inode), Identity>,
}

/// What the recorder found out about a mapped file.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Identity {
    /// It has this build id.
    BuildId(Vec<u8>),
    /// It has none.
    Plain,
    /// It could no longer be found, so whatever has its path is another file.
    Gone,
}

const BUILD_ID: u32 = 0;
const PLAIN: u32 = 1;
const GONE: u32 = 2;

impl Names {
    pub(crate) fn encode(&self) -> Vec<u8> {
        let mut out = Vec::new();
        let put = |out: &mut Vec<u8>, bytes: &[u8]| {
            out.extend((bytes.len() as u32).to_le_bytes());
            out.extend(bytes);
        };
        for part in [&self.kernel_symbols, &self.vdso] {
            put(&mut out, part.as_deref().map_or(&[], Vec::as_slice));
        }
        for ((path, inode), identity) in &self.files {
            let (kind, id) = match identity {
                Identity::BuildId(id) => (BUILD_ID, id.as_slice()),
                Identity::Plain => (PLAIN, &[][..]),
                Identity::Gone => (GONE, &[][..]),
            };
            out.extend(zerocopy::IntoBytes::as_bytes(inode));
            out.extend(kind.to_le_bytes());
            put(&mut out, path);
            put(&mut out, id);
        }
        out
    }

    pub(crate) fn decode(mut body: Cursor<'_>) -> Option<Self> {
        let take = |body: &mut Cursor<'_>| {
            let size: u32 = body.read()?;
            body.bytes(size).map(<[u8]>::to_vec)
        };
        let [kernel_symbols, vdso] = [take(&mut body)?, take(&mut body)?]
            .map(|part| (!part.is_empty()).then(|| Arc::new(part)));
        let mut files = BTreeMap::new();
        while !body.0.is_empty() {
            let (inode, kind): (Inode, u32) = (body.read()?, body.read()?);
            let (path, id) = (take(&mut body)?, take(&mut body)?);
            let identity = match kind {
                BUILD_ID => Identity::BuildId(id),
                PLAIN => Identity::Plain,
                GONE => Identity::Gone,
                _ => return None,
            };
            files.insert((path, inode), identity);
        }
        Some(Self { kernel_symbols, vdso, files })
    }
}
