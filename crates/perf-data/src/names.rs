//! What a file carries so that its addresses can be named on any machine.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::cursor::Cursor;
use crate::put::Put;
use crate::{Inode, MapSize, Observations, attachment};

/// Symbols and build ids that only the recorded machine could supply.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Names {
    /// The kernel symbols that samples refer to, in tables that the symbols crate has encoded. A
    /// finished file has at most one.
    pub kernel_symbols: Vec<Arc<Vec<u8>>>,
    /// The image of the vDSO.
    pub vdso: Option<Arc<Vec<u8>>>,
    /// In recordings without observations, the mapped files that a list of build ids by path
    /// cannot describe.
    pub files: BTreeMap<(Vec<u8>, Inode), Identity>,
    /// What the recorder saw while it recorded, as far as that has been read.
    pub observations: Option<Observations>,
    /// The excerpt of each process's `/tmp/perf-PID.map`, by pid.
    pub perf_maps: BTreeMap<i32, MapExcerpt>,
    /// The names of the sampled addresses in each program and library.
    pub excerpts: BTreeMap<NamedFile, FileExcerpt>,
    /// The sampled functions of each jitdump, as a jitdump, by pid and path.
    pub jit_dumps: BTreeMap<(i32, Vec<u8>), Vec<u8>>,
}

/// Tells one program or library from all others.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum NamedFile {
    /// The file with this build id.
    Build(Vec<u8>),
    /// A file that has none, by its path and inode, and by when it last changed.
    Plain(Vec<u8>, Inode, u64),
}

/// What a recording knows of a [`NamedFile`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct FileExcerpt {
    /// When a file without a build id was last seen unchanged.
    pub until: u64,
    /// Its names, in pieces that the symbols crate has encoded.
    pub pieces: Vec<Vec<u8>>,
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
    /// The file without a build id that had this path and inode at this time, if it has names.
    pub fn plain_file(&self, path: &[u8], inode: Option<Inode>, time: u64) -> Option<&NamedFile> {
        let inode = inode.filter(|_| !self.excerpts.is_empty())?;
        let [first, last] = [0, time].map(|since| NamedFile::Plain(path.to_vec(), inode, since));
        self.excerpts.range(first..=last).rfind(|(_, it)| time <= it.until).map(|(file, _)| file)
    }

    /// Adds names of one file to those that are known.
    pub fn add_excerpt(&mut self, file: NamedFile, mut more: FileExcerpt) {
        let known = self.excerpts.entry(file).or_default();
        known.until = known.until.max(more.until);
        known.pieces.append(&mut more.pieces);
    }

    /// Each attachment's topic and contents.
    pub(crate) fn encode(&self) -> Vec<(u16, Vec<u8>)> {
        let mut attachments = vec![(attachment::NAMES, self.encode_symbols_and_files())];
        if let Some(observations) = &self.observations {
            attachments.push((attachment::OBSERVATIONS, observations.encode()));
        }
        if !self.perf_maps.is_empty() {
            attachments.push((attachment::MAP_EXCERPTS, self.encode_excerpts()));
        }
        if !self.excerpts.is_empty() {
            attachments.push((attachment::FILE_EXCERPTS, self.encode_file_excerpts()));
        }
        for ((pid, path), dump) in &self.jit_dumps {
            let mut out = Vec::new();
            out.put(pid).put_counted(path).put_counted(dump);
            attachments.push((attachment::DUMP_EXCERPTS, out));
        }
        attachments
    }

    /// Adds an attachment that [`Self::encode`] produced. Returns roughly how much memory it adds.
    pub(crate) fn add(&mut self, topic: u16, contents: &[u8]) -> Option<usize> {
        let mut body = Cursor(contents);
        match topic {
            attachment::OBSERVATIONS => {
                let new = Observations::decode(body)?;
                return Some(self.observations.get_or_insert_default().extend(new));
            }
            attachment::MAP_EXCERPTS => self.decode_excerpts(body)?,
            attachment::FILE_EXCERPTS => self.decode_file_excerpts(body)?,
            attachment::DUMP_EXCERPTS => {
                let key = (body.read()?, body.counted_bytes()?.to_vec());
                self.jit_dumps.insert(key, body.counted_bytes()?.to_vec());
            }
            _ => self.decode_symbols_and_files(body)?,
        }
        Some(contents.len())
    }

    fn encode_symbols_and_files(&self) -> Vec<u8> {
        let mut out = Vec::new();
        for part in [self.kernel_symbols.last(), self.vdso.as_ref()] {
            out.put_counted(part.map_or(&[], |it| it.as_slice()));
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
        let [kernel_symbols, vdso] = [body.counted_bytes()?, body.counted_bytes()?]
            .map(|part| (!part.is_empty()).then(|| Arc::new(part.to_vec())));
        self.kernel_symbols.extend(kernel_symbols);
        self.vdso = vdso.or(self.vdso.take());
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

    fn encode_file_excerpts(&self) -> Vec<u8> {
        let mut out = Vec::new();
        for (file, excerpt) in &self.excerpts {
            match file {
                NamedFile::Build(id) => out.put(&BUILD_ID).put_counted(id),
                NamedFile::Plain(path, inode, since) => {
                    out.put(&PLAIN).put_counted(path).put(inode).put(&[*since, excerpt.until])
                }
            };
            out.put(&(excerpt.pieces.len() as u32));
            for piece in &excerpt.pieces {
                out.put_counted(piece);
            }
        }
        out
    }

    fn decode_file_excerpts(&mut self, mut body: Cursor<'_>) -> Option<()> {
        while !body.0.is_empty() {
            let (file, until) = match (body.read()?, body.counted_bytes()?.to_vec()) {
                (BUILD_ID, id) => (NamedFile::Build(id), 0),
                (PLAIN, path) => (NamedFile::Plain(path, body.read()?, body.read()?), body.read()?),
                _ => return None,
            };
            let pieces = body.list(|body| Some(body.counted_bytes()?.to_vec()))?;
            self.add_excerpt(file, FileExcerpt { until, pieces });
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
