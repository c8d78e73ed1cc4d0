//! What the reading commands take in: a recording, and this machine's symbols.

mod profile;
mod reading;
mod recording;
mod salvage;
mod selection;
mod stores;
mod symbols;
mod this_machine;

pub use profile::Gathered;
pub use reading::{FinishedWalk, Reading, ReadingArgs, unless_pipe_closed, warn};
pub use recording::{Recording, RecordingArgs};
pub use symbols::SymbolArgs;
pub use this_machine::ThisMachine;
