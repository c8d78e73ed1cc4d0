//! The machine that probeline runs on: what `/proc`, `/sys` and tracefs say, and its files and caches.

pub mod build_id_cache;
pub mod capabilities;
pub mod cgroups;
pub mod clocks;
pub mod cpus;
pub mod destination;
pub mod diagnostics;
pub mod downstream;
pub mod features;
pub mod file_header;
pub mod files;
pub mod input;
pub mod jit_files;
pub mod kernel;
pub mod kernel_image;
pub mod mapped;
pub mod modules;
pub mod named_probes;
pub mod perf_config;
pub mod pmu;
pub mod private_folder;
pub mod private_probes;
pub mod probing;
pub mod process_root;
pub mod services;
pub mod tasks;
pub mod text_file;
pub mod tracefs;
pub mod trust;
pub mod uevents;
mod users;

use std::path::Path;

use anyhow::Context;

/// The recording that is written and read if none is named.
pub const DEFAULT_RECORDING: &str = "perf.data";

/// A one-line file, without its newline.
fn read_line(path: impl AsRef<Path>) -> anyhow::Result<String> {
    let path = path.as_ref();
    let text =
        std::fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
    Ok(text.trim_end().to_owned())
}

/// The names in a folder, sorted; none if it cannot be read.
pub fn names_in(folder: impl AsRef<Path>) -> Vec<String> {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    let mut names: Vec<_> =
        entries.filter_map(|entry| entry.file_name().into_string().ok()).collect();
    names.sort();
    names
}
