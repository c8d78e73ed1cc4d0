//! What a finished file carries so that its addresses can be named on any machine.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::cursor::Cursor;
use crate::put::Put;
use crate::{Inode, MapSize, Observations, attachment};

/// Symbols and build ids that only the recorded machine could supply.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Names {
    /// The kernel symbols that samples refer to, encoded by the symbols crate.
    pub kernel_symbols: Option<Arc<Vec<u8>>>,
    /// The image of the vDSO.
    pub vdso: Option<Arc<Vec<u8>>>,
    /// In recordings without observations, the mapped files that a list of build ids by path
    /// cannot describe.
    pub files: BTreeMap<(Vec<u8>, Inode), Identity>,
    /// What the recorder saw while it recorded, as far as that has been read.
    pub observations: Option<Observations>,
    /// The excerpt of each process's `/tmp/perf-PID.map`, by pid.
    pub perf_maps: BTreeMap<i32, MapExcerpt>,
}

/// The lines of a perf map that the samples need.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MapExcerpt {
    /// The lines.
    pub text: Vec<u8>,
    /// When the map was last written, in nanoseconds since 1970.
    pub modified: u64,
    /// The length of `text` at different times.
    pub sizes: Vec<MapSize>,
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
    /// Each attachment's topic and contents.
    pub(crate) fn encode(&self) -> Vec<(u16, Vec<u8>)> {
        let mut attachments = vec![(attachment::NAMES, self.encode_symbols_and_files())];
        if let Some(observations) = &self.observations {
            attachments.push((attachment::OBSERVATIONS, observations.encode()));
        }
        if !self.perf_maps.is_empty() {
            attachments.push((attachment::MAP_EXCERPTS, self.encode_excerpts()));
        }
        attachments
    }

    /// Adds an attachment that [`Self::encode`] produced. Returns roughly how much memory it adds.
    pub(crate) fn add(&mut self, topic: u16, contents: &[u8]) -> Option<usize> {
        let body = Cursor(contents);
        match topic {
            attachment::OBSERVATIONS => {
                let new = Observations::decode(body)?;
                return Some(self.observations.get_or_insert_default().extend(new));
            }
            attachment::MAP_EXCERPTS => self.decode_excerpts(body)?,
            _ => self.decode_symbols_and_files(body)?,
        }
        Some(contents.len())
    }

    fn encode_symbols_and_files(&self) -> Vec<u8> {
        let mut out = Vec::new();
        for part in [&self.kernel_symbols, &self.vdso] {
            out.put_counted(part.as_deref().map_or(&[], Vec::as_slice));
        }
        for ((path, inode), identity) in &self.files {
            let (kind, id) = match identity {
                Identity::BuildId(id) => (BUILD_ID, id.as_slice()),
                Identity::Plain => (PLAIN, &[][..]),
                Identity::Gone => (GONE, &[][..]),
            };
            out.put(inode).put(&kind).put_counted(path).put_counted(id);
        }
        out
    }

    fn decode_symbols_and_files(&mut self, mut body: Cursor<'_>) -> Option<()> {
        [self.kernel_symbols, self.vdso] = [body.counted_bytes()?, body.counted_bytes()?]
            .map(|part| (!part.is_empty()).then(|| Arc::new(part.to_vec())));
        while !body.0.is_empty() {
            let (inode, kind): (Inode, u32) = (body.read()?, body.read()?);
            let (path, id) = (body.counted_bytes()?.to_vec(), body.counted_bytes()?.to_vec());
            let identity = match kind {
                BUILD_ID => Identity::BuildId(id),
                PLAIN => Identity::Plain,
                GONE => Identity::Gone,
                _ => return None,
            };
            self.files.insert((path, inode), identity);
        }
        Some(())
    }

    fn encode_excerpts(&self) -> Vec<u8> {
        let mut out = Vec::new();
        for (pid, excerpt) in &self.perf_maps {
            out.put(pid).put(&excerpt.modified).put_counted(&excerpt.text);
            out.put(&(excerpt.sizes.len() as u32));
            for size in &excerpt.sizes {
                size.encode(&mut out);
            }
        }
        out
    }

    fn decode_excerpts(&mut self, mut body: Cursor<'_>) -> Option<()> {
        while !body.0.is_empty() {
            let (pid, modified, text) = (body.read()?, body.read()?, body.counted_bytes()?.into());
            let sizes = body.list(MapSize::decode)?;
            self.perf_maps.insert(pid, MapExcerpt { text, modified, sizes });
        }
        Some(())
    }
}
