//! Tells which switch a runtime lacks, if its generated code has no names.

use std::collections::BTreeMap;

use probeline_perf_data::Mmap;

use crate::plan::Runtime;

/// The runtime that each process has mapped.
#[derive(Default)]
pub struct Runtimes(BTreeMap<i32, &'static Runtime>);

impl Runtimes {
    pub fn watch(&mut self, mmap: &Mmap<'_>) {
        let name = mmap.path.rsplit(|&byte| byte == b'/').next().unwrap_or_default();
        self.0.extend(Runtime::in_file(name).map(|runtime| (mmap.pid, runtime)));
    }

    /// A line for each runtime among the processes whose code was sampled and has no names.
    pub fn advice(&self, unnamed: impl Iterator<Item = i32>) -> Vec<String> {
        let known = unnamed.filter_map(|pid| Some((self.0.get(&pid)?.name, (pid, self.0[&pid]))));
        BTreeMap::from_iter(known).into_values().map(|(pid, runtime)| runtime.advice(pid)).collect()
    }
}
