//! The parts of files that were mapped as code, and which file is each process's program.

use std::collections::{BTreeMap, BTreeSet};

use probeline_perf_data::{Identity, Inode, Metadata, SideBand};
use probeline_symbols::build_id;
use rustc_hash::FxHashMap;

use crate::{IndexMap, escaped};

/// A part of a file, wherever it was mapped.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Segment {
    /// Where in the file it starts.
    pub offset: u64,
    /// Its size in bytes.
    pub length: u64,
    inode: Option<Inode>,
    build_id: Option<Vec<u8>>,
}

/// The files that were mapped as code.
#[derive(Default)]
pub struct Mappings {
    /// By the escaped path, as frames have it.
    files: IndexMap<String, File>,
    /// By pid, the index of the file that is the process's latest program.
    programs: FxHashMap<i32, usize>,
}

#[derive(Clone)]
struct File {
    path: Vec<u8>,
    segments: BTreeSet<Segment>,
}

/// Collects the records of tasks and mappings, which the cores bring in any order.
#[derive(Default)]
pub(super) struct MappingLog {
    files: IndexMap<String, File>,
    /// By sequence number.
    changes: BTreeMap<u64, Change>,
}

enum Change {
    Map { pid: i32, file: usize },
    Exec { pid: i32 },
    Fork { pid: i32, parent: i32 },
}

impl MappingLog {
    pub fn add(&mut self, sequence: u64, record: &SideBand<'_>) {
        let is_file = |path: &[u8]| path.starts_with(b"/") && !path.starts_with(b"//");
        let change = match *record {
            SideBand::Mmap(mmap) if mmap.executable && !mmap.kernel && is_file(mmap.path) => {
                let entry = self.files.entry(escaped(mmap.path));
                let file = entry.index();
                let new = || File { path: mmap.path.to_vec(), segments: BTreeSet::new() };
                entry.or_insert_with(new).segments.insert(Segment {
                    offset: mmap.pgoff,
                    length: mmap.len,
                    inode: mmap.inode,
                    build_id: mmap.build_id.map(<[u8]>::to_vec),
                });
                Change::Map { pid: mmap.pid, file }
            }
            SideBand::Comm { pid, exec: true, .. } => Change::Exec { pid },
            SideBand::Fork(task) if task.pid != task.ppid && !task.already_running => {
                Change::Fork { pid: task.pid, parent: task.ppid }
            }
            _ => return,
        };
        self.changes.insert(sequence, change);
    }

    pub fn replay(&self) -> Mappings {
        let mut programs = FxHashMap::default();
        for change in self.changes.values() {
            match *change {
                // An exec maps the program before its loader, and /proc lists it before libraries.
                Change::Map { pid, file } => _ = programs.entry(pid).or_insert(file),
                Change::Fork { pid, parent } if let Some(&file) = programs.get(&parent) => {
                    programs.insert(pid, file);
                }
                Change::Fork { pid, .. } | Change::Exec { pid } => _ = programs.remove(&pid),
            }
        }
        Mappings { files: self.files.clone(), programs }
    }
}

impl Mappings {
    /// The escaped path of the latest program that a process ran.
    pub fn program_of(&self, pid: i32) -> Option<&str> {
        Some(self.files.get_index(*self.programs.get(&pid)?)?.0)
    }

    /// The segment of `object` that holds this offset.
    pub fn segment(&self, object: &str, offset: u64) -> Option<&Segment> {
        let holds = |it: &&Segment| offset.checked_sub(it.offset).is_some_and(|at| at < it.length);
        self.files.get(object)?.segments.iter().find(holds)
    }

    /// The build id of `object` in hexadecimal. A path that held several builds in turn has none.
    pub fn build_id(&self, object: &str, metadata: &Metadata) -> Option<String> {
        let id = match self.files.get(object) {
            Some(file) => {
                let mut ids = file.segments.iter().map(|it| it.recorded_id(&file.path, metadata));
                let first = ids.next()??;
                ids.all(|other| other == Some(first)).then_some(first)?
            }
            None => metadata.build_ids.get(object.as_bytes())?,
        };
        Some(build_id::to_hex(id))
    }
}

impl Segment {
    fn recorded_id<'a>(&'a self, path: &[u8], metadata: &'a Metadata) -> Option<&'a Vec<u8>> {
        let names = &metadata.attachments.names;
        let file = self.inode.map(|inode| (path.to_vec(), inode));
        if let (Some(observations), Some(file)) = (&names.observations, &file) {
            let (first, later) = observations.files.get(file)?.split_first()?;
            return later.iter().all(|it| it.build_id == first.build_id).then_some(&first.build_id);
        }
        match file.and_then(|file| names.files.get(&file)) {
            Some(Identity::BuildId(id)) => Some(id),
            Some(_) => None,
            None => self.build_id.as_ref().or(metadata.build_ids.get(path)),
        }
    }
}
