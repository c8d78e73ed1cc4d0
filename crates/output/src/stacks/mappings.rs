//! The parts of files that were mapped as code, and which file is each process's program.

use std::collections::BTreeSet;

use probeline_analysis::escaped;
use probeline_format::{Identity, Inode, Metadata, SideBand};
use rustc_hash::FxHashMap;

/// A part of a file, wherever it was mapped.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Segment {
    pub offset: u64,
    pub length: u64,
    inode: Option<Inode>,
    build_id: Option<Vec<u8>>,
}

/// What a record of tasks or mappings says.
pub(super) enum Change {
    Map { pid: i32, path: Vec<u8>, segment: Segment },
    Exec { pid: i32 },
    Fork { pid: i32, parent: i32 },
}

impl Change {
    pub fn of(record: &SideBand<'_>) -> Option<Self> {
        match *record {
            SideBand::Mmap(mmap) if mmap.executable && !mmap.kernel => {
                let is_file = mmap.path.starts_with(b"/") && !mmap.path.starts_with(b"//");
                let segment = Segment {
                    offset: mmap.pgoff,
                    length: mmap.len,
                    inode: mmap.inode,
                    build_id: mmap.build_id.map(<[u8]>::to_vec),
                };
                is_file.then(|| Self::Map { pid: mmap.pid, path: mmap.path.to_vec(), segment })
            }
            SideBand::Comm { pid, exec: true, .. } => Some(Self::Exec { pid }),
            SideBand::Fork(task) if task.pid != task.ppid && !task.already_running => {
                Some(Self::Fork { pid: task.pid, parent: task.ppid })
            }
            _ => None,
        }
    }
}

#[derive(Default)]
pub(crate) struct Mappings {
    /// By the escaped path, as frames have it.
    files: FxHashMap<String, File>,
    /// The escaped path of each process's latest program.
    programs: FxHashMap<i32, String>,
}

#[derive(Default)]
struct File {
    path: Vec<u8>,
    segments: BTreeSet<Segment>,
}

impl Mappings {
    pub(super) fn apply(&mut self, change: Change) {
        match change {
            Change::Map { pid, path, segment } => {
                let name = escaped(&path);
                // An exec maps the program before its loader, and /proc lists it before libraries.
                self.programs.entry(pid).or_insert_with(|| name.clone());
                let file = self.files.entry(name).or_default();
                file.path = path;
                file.segments.insert(segment);
            }
            Change::Exec { pid } => drop(self.programs.remove(&pid)),
            Change::Fork { pid, parent } => match self.programs.get(&parent).cloned() {
                Some(program) => drop(self.programs.insert(pid, program)),
                None => drop(self.programs.remove(&pid)),
            },
        }
    }

    pub fn program_of(&self, pid: i32) -> Option<&str> {
        self.programs.get(&pid).map(String::as_str)
    }

    /// The segment of `object` that holds this offset.
    pub fn segment(&self, object: &str, offset: u64) -> Option<&Segment> {
        let holds = |it: &&Segment| offset.checked_sub(it.offset).is_some_and(|at| at < it.length);
        self.files.get(object)?.segments.iter().find(holds)
    }

    /// In hexadecimal. A path that several builds had in turn has none.
    pub fn build_id(&self, object: &str, metadata: &Metadata) -> Option<String> {
        let id = match self.files.get(object) {
            Some(file) => {
                let mut ids = file.segments.iter().map(|it| it.recorded_id(&file.path, metadata));
                let first = ids.next()??;
                ids.all(|other| other == Some(first)).then_some(first)?
            }
            None => metadata.build_ids.get(object.as_bytes())?,
        };
        Some(id.iter().map(|byte| format!("{byte:02x}")).collect())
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
