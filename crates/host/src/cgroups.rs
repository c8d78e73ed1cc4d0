//! The cgroups that samples are marked with: those of the `perf_event` controller.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};

use super::diagnostics::warn;
use super::tasks;

const CONTROLLER: &str = "perf_event";

/// The mounted hierarchy that has the controller.
pub struct Hierarchy {
    /// Where it is mounted.
    pub root: PathBuf,
    /// Whether it is cgroup v2.
    pub is_unified: bool,
}

/// An open cgroup.
pub struct Cgroup {
    /// Its name, as the user typed it.
    pub name: String,
    /// The id that samples are marked with.
    pub id: u64,
    /// Its folder, which `perf_event_open` is given.
    pub folder: File,
    path: PathBuf,
}

impl Cgroup {
    /// The ids of the threads that are in it, or below it, now.
    pub fn threads(&self) -> Vec<u32> {
        let mut tids = Vec::new();
        for folder in folders_from(&self.path) {
            // Version 1 has the second name. A cgroup that has just been removed has neither.
            let list = fs::read_to_string(folder.join("cgroup.threads"))
                .or_else(|_| fs::read_to_string(folder.join("tasks")));
            tids.extend(list.unwrap_or_default().lines().flat_map(str::parse::<u32>));
        }
        tids
    }
}

/// A cgroup's folder, and those of all cgroups below it.
fn folders_from(top: &Path) -> Vec<PathBuf> {
    let (mut found, mut waiting) = (Vec::new(), vec![top.to_owned()]);
    while let Some(folder) = waiting.pop() {
        let entries = fs::read_dir(&folder).into_iter().flatten().flatten();
        let below = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
        waiting.extend(below.map(|entry| entry.path()));
        found.push(folder);
    }
    found
}

/// The processes that have a thread in one of these cgroups now.
pub fn processes_in(cgroups: &[Arc<Cgroup>]) -> BTreeSet<u32> {
    cgroups.iter().flat_map(|cgroup| cgroup.threads()).filter_map(tasks::process_of).collect()
}

impl Hierarchy {
    /// Looks for it among the mounts.
    pub fn find() -> Result<Self> {
        let read = |path| fs::read(path).map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        let lists_controller = |names: &str| names.split(',').any(|name| name == CONTROLLER);
        let own = read("/proc/self/cgroup").unwrap_or_default();
        let is_unified = !own.lines().filter_map(|l| l.split(':').nth(1)).any(lists_controller);
        let mounts = read("/proc/self/mounts").context("cannot read /proc/self/mounts")?;
        let root = mounts.lines().find_map(|line| match line.split(' ').collect::<Vec<_>>()[..] {
            [_, place, "cgroup2", ..] if is_unified => Some(place),
            [_, place, "cgroup", options, ..] if lists_controller(options) => Some(place),
            _ => None,
        });
        let root = root.context("no cgroup filesystem is mounted")?.replace("\\040", " ");
        Ok(Self { root: root.into(), is_unified })
    }

    /// Whether a sample surely has its task's cgroup in the unified hierarchy. The controller
    /// needs no enabling there, but it starts to work only once some other has been enabled.
    pub fn marks_unified_cgroups(&self) -> bool {
        let enabled = || super::read_line(self.root.join("cgroup.subtree_control"));
        self.is_unified && enabled().is_ok_and(|names| !names.is_empty())
    }

    /// Whether every sample may have the root cgroup, whatever its task's is.
    pub fn may_be_dormant(&self) -> bool {
        const ROOT: u64 = 1;
        self.is_unified && !self.marks_unified_cgroups() && self.id("/").is_ok_and(|id| id == ROOT)
    }

    /// The id of each cgroup, and its path as `/proc/PID/cgroup` shows it.
    pub fn all(&self) -> Vec<(u64, PathBuf)> {
        let describe = |folder: PathBuf| {
            let path = Path::new("/").join(folder.strip_prefix(&self.root).ok()?);
            Some((fs::metadata(folder).ok()?.ino(), path))
        };
        folders_from(&self.root).into_iter().filter_map(describe).collect()
    }

    /// Warns if samples may not have their tasks' cgroups.
    pub fn warn_if_dormant(&self) {
        if self.may_be_dormant() {
            let root = self.root.display();
            warn(format_args!(
                "no cgroup controller is enabled, so every sample may be marked with the root cgroup; run: echo +pids > {root}/cgroup.subtree_control"
            ));
        }
    }

    /// The id of the cgroup at `path` below the root, or at that whole path.
    pub fn id(&self, path: &str) -> Result<u64> {
        self.folder(path).map(|(_, id)| id)
    }

    /// Opens the cgroup at a path below the mount, or at a whole path.
    pub fn open(&self, path: &str) -> Result<Cgroup> {
        let (folder, id) = self.folder(path)?;
        Ok(Cgroup { name: path.into(), id, folder: File::open(&folder)?, path: folder })
    }

    fn folder(&self, path: &str) -> Result<(PathBuf, u64)> {
        let relative = path.trim_start_matches('/').as_ref();
        let folder = self.root.join(Path::new(path).strip_prefix(&self.root).unwrap_or(relative));
        let found = fs::metadata(&folder).ok().filter(fs::Metadata::is_dir);
        found.map(|status| (folder, status.ino())).with_context(|| {
            let root = self.root.display();
            format!("there is no such cgroup in {root}\n/proc/PID/cgroup has that of a process.")
        })
    }
}
