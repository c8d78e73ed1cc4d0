//! What the reading commands take in: a recording, and this machine's symbols.

mod jit_files;
mod profile;
mod reading;
mod recording;
mod salvage;
mod selection;
mod stores;
mod symbols;
mod this_machine;

use std::path::{Path, PathBuf};

pub use profile::Gathered;
pub use reading::{Reading, ReadingArgs, Walked, unless_pipe_closed, warn};
pub use recording::{Recording, RecordingArgs};
pub use symbols::SymbolArgs;
pub use this_machine::ThisMachine;

/// Where a copy of a machine's root has `path`.
fn under(root: &Path, path: &Path) -> PathBuf {
    root.join(path.strip_prefix("/").unwrap_or(path))
}
