//! Finds what a case left in the kernel.

use std::collections::BTreeSet;
use std::fs;

use anyhow::{Context, Result};
use libbpf_rs::query::{LinkInfoIter, MapInfoIter, ProgInfoIter};

/// Every armed kprobe, including those that a perf event owns.
const KPROBES: &str = "/sys/kernel/debug/kprobes/list";
/// The kprobe and uprobe events that were defined by name.
const DYNAMIC_EVENTS: &str = "/sys/kernel/tracing/dynamic_events";

/// A description of each BPF object and probe in the kernel.
pub struct KernelObjects(BTreeSet<String>);

fn programs() -> impl Iterator<Item = String> {
    ProgInfoIter::default().map(|program| format!("BPF program {} {:?}", program.id, program.name))
}

impl KernelObjects {
    pub fn list() -> Result<Self> {
        let mut all = BTreeSet::from_iter(programs());
        all.extend(MapInfoIter::default().map(|map| format!("BPF map {} {:?}", map.id, map.name)));
        all.extend(LinkInfoIter::default().map(|link| format!("BPF link {}", link.id)));
        for (kind, path) in [("kprobe", KPROBES), ("probe event", DYNAMIC_EVENTS)] {
            let list = fs::read_to_string(path).context(path)?;
            all.extend(list.lines().map(|line| format!("{kind} {line}")));
        }
        Ok(Self(all))
    }

    /// Describes the objects that have appeared since this list was made, and do not go away.
    pub fn leftovers(&self) -> Result<Vec<String>> {
        let mut left = Vec::new();
        let clean = super::poll(|| {
            // Some kernels never free a program array that is opened while it waits to be cleared.
            left = programs().filter(|program| !self.0.contains(program)).collect();
            if !left.is_empty() {
                return Ok(false);
            }
            left = Self::list()?.0.difference(&self.0).cloned().collect();
            Ok(left.is_empty())
        })?;
        let mut left: Vec<_> = left.iter().map(|it| format!("left in the kernel: {it}")).collect();
        // A name that stays taken would fail later cases too.
        if !clean && let Err(error) = fs::write(DYNAMIC_EVENTS, "") {
            left.push(format!("cannot clear {DYNAMIC_EVENTS}: {error}"));
        }
        Ok(left)
    }
}
