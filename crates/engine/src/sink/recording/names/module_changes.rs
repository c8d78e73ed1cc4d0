//! Follows the kernel's modules, so that one is never named after another that had its addresses.

use probeline_analysis::LoadedModule;
use probeline_host::modules;
use probeline_host::uevents::{Uevent, Uevents};
use probeline_perf_data::ModuleChange;

/// A module is announced once it has started, and its code runs for up to this many nanoseconds before.
const STARTING_TIME: u64 = 1_000_000_000;

pub(super) struct ModuleChanges {
    /// Without it, modules that are loaded later get no names.
    socket: Option<Uevents>,
    /// `None` before the first look.
    loaded: Option<Vec<LoadedModule>>,
    /// When the last announcement was read.
    last_change: u64,
}

impl ModuleChanges {
    pub fn new() -> Self {
        Self { socket: Uevents::listen().ok(), loaded: None, last_change: 0 }
    }

    /// The changes since the last call, in order of time. The first call gives all that is loaded.
    pub fn take(&mut self, now: impl Fn() -> u64) -> Vec<ModuleChange> {
        let mut uevents = self.socket.as_ref().map(Uevents::take).unwrap_or_default();
        uevents.retain(|uevent| !matches!(uevent, Uevent::CpuOnline(_)));
        let Some(before) = &self.loaded else {
            let loaded = self.loaded.insert(modules::loaded());
            return loaded.iter().map(|module| change(module, 0, module.size)).collect();
        };
        if uevents.is_empty() {
            return Vec::new();
        }
        let (present, now) = (modules::loaded(), now());
        let has_stayed = |module: &LoadedModule| {
            before.contains(module)
                && present.contains(module)
                && !uevents.contains(&Uevent::ModuleUnloaded(module.name.clone()))
        };
        let gone = before.iter().filter(|module| !has_stayed(module));
        let mut changes: Vec<_> = gone.map(|module| change(module, now, 0)).collect();
        // Unless a module came alone, its addresses can have been another's until just now.
        let since = if uevents == [Uevent::ModuleLoaded] && changes.is_empty() {
            now.saturating_sub(STARTING_TIME).max(self.last_change)
        } else {
            now
        };
        let new = present.iter().filter(|module| !has_stayed(module));
        changes.extend(new.map(|module| change(module, since, module.size)));
        (self.loaded, self.last_change) = (Some(present), now);
        changes
    }
}

fn change(module: &LoadedModule, time: u64, size: u64) -> ModuleChange {
    let (name, build_id) = (module.name.clone().into_bytes(), module.build_id.clone());
    ModuleChange { time, name, build_id, start: module.start, size }
}
