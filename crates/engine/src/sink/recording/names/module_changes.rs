//! Follows the kernel's modules, so that one is never named after another that had its addresses.

use probeline_analysis::LoadedModule;
use probeline_host::modules;
use probeline_host::modules::{Announcement, ModuleNews};
use probeline_perf_data::ModuleChange;

/// A module is announced once it has started, and its code runs for up to this many nanoseconds before.
const STARTING_TIME: u64 = 1_000_000_000;

pub(super) struct ModuleChanges {
    /// Without it, modules that are loaded later get no names.
    news: Option<ModuleNews>,
    /// `None` before the first look.
    loaded: Option<Vec<LoadedModule>>,
    /// When the last announcement was read.
    last_change: u64,
}

impl ModuleChanges {
    pub fn new() -> Self {
        Self { news: ModuleNews::listen().ok(), loaded: None, last_change: 0 }
    }

    /// The changes since the last call, in order of time. The first call gives all that is loaded.
    pub fn take(&mut self, now: impl Fn() -> u64) -> Vec<ModuleChange> {
        let news = self.news.as_ref().map(ModuleNews::take).unwrap_or_default();
        let Some(before) = &self.loaded else {
            let loaded = self.loaded.insert(modules::loaded());
            return loaded.iter().map(|module| change(module, 0, module.size)).collect();
        };
        if news.is_empty() {
            return Vec::new();
        }
        let (present, now) = (modules::loaded(), now());
        let has_stayed = |module: &LoadedModule| {
            before.contains(module)
                && present.contains(module)
                && !news.contains(&Announcement::Unloaded(module.name.clone()))
        };
        let gone = before.iter().filter(|module| !has_stayed(module));
        let mut changes: Vec<_> = gone.map(|module| change(module, now, 0)).collect();
        // Unless a module came alone, its addresses can have been another's until just now.
        let since = if news == [Announcement::Loaded] && changes.is_empty() {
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
