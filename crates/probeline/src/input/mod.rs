//! What the reading commands share: their options, progress and warnings.

mod args;
mod profile;
mod reading;
mod selection;

pub use args::{RecordingArgs, SymbolArgs};
pub use probeline_host::input::{Recording, ThisMachine};
pub use profile::Gathered;
pub use reading::{FinishedWalk, Reading, ReadingArgs, unless_pipe_closed, warn};
pub use selection::SelectionArgs;
