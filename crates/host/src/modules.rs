//! The running kernel's modules.

use std::fs;

use probeline_analysis::LoadedModule;
use probeline_symbols::build_id;
use probeline_syntax::number;

/// The modules whose addresses we may see, less any that is being unloaded.
pub fn loaded() -> Vec<LoadedModule> {
    let identify = |module: LoadedModule| LoadedModule {
        build_id: build_id(&module.name).unwrap_or_default(),
        ..module
    };
    without_build_ids().into_iter().map(identify).collect()
}

/// Lists the loaded modules more quickly, by leaving their build ids empty.
pub fn without_build_ids() -> Vec<LoadedModule> {
    let module = |line: &str| {
        let [name, size, _, _, "Live" | "Loading", start, ..] =
            line.split(' ').collect::<Vec<_>>()[..]
        else {
            return None;
        };
        Some(LoadedModule {
            name: name.to_owned(),
            start: number::unsigned(start).filter(|&start| start != 0)?,
            size: number::unsigned(size)?,
            build_id: Vec::new(),
        })
    };
    fs::read_to_string("/proc/modules").unwrap_or_default().lines().filter_map(module).collect()
}

/// Whether a module of this name is loaded.
pub fn is_loaded(name: &str) -> bool {
    fs::metadata(format!("/sys/module/{}/initstate", name.replace('-', "_"))).is_ok()
}

/// A loaded module's build id.
pub fn build_id(name: &str) -> Option<Vec<u8>> {
    let note = fs::read(format!("/sys/module/{name}/notes/.note.gnu.build-id")).ok()?;
    build_id::of_notes(&note).map(<[u8]>::to_vec)
}
