//! Threads' names and processes' mappings.

use std::sync::Arc;

use probeline_format::{Mmap, Task};
use rustc_hash::FxHashMap;

use super::Object;
use super::address_space::AddressSpace;
use crate::text::escaped;

/// A process's mappings.
pub(crate) type Space = AddressSpace<Arc<Object>>;

pub(crate) struct Tasks {
    /// Escaped, by thread.
    names: FxHashMap<i32, Arc<str>>,
    /// By process. A child shares its parent's until either maps something.
    spaces: FxHashMap<i32, Arc<Space>>,
}

impl Default for Tasks {
    fn default() -> Self {
        Self { names: FxHashMap::from_iter([(0, "swapper".into())]), spaces: FxHashMap::default() }
    }
}

impl Tasks {
    pub fn name(&self, tid: i32) -> Option<&str> {
        self.names.get(&tid).map(|name| &**name)
    }

    pub fn space(&self, pid: i32) -> Option<&Space> {
        self.spaces.get(&pid).map(|space| &**space)
    }

    pub(super) fn rename(&mut self, tid: i32, name: &[u8]) {
        self.names.insert(tid, escaped(name).into());
    }

    pub(super) fn map(&mut self, mmap: &Mmap<'_>, object: Arc<Object>) {
        let space = Arc::make_mut(self.spaces.entry(mmap.pid).or_default());
        space.map(mmap.start, mmap.len, mmap.pgoff, object);
    }

    pub(super) fn fork(&mut self, task: Task) {
        match self.names.get(&task.ptid).cloned() {
            Some(name) => self.names.insert(task.tid, name),
            None => self.names.remove(&task.tid),
        };
        if task.tid == task.pid && task.pid != task.ppid {
            match self.spaces.get(&task.ppid).filter(|_| !task.already_running).cloned() {
                Some(space) => self.spaces.insert(task.pid, space),
                None => self.spaces.remove(&task.pid),
            };
        }
    }
}
