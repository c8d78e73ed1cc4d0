//! What the reading commands take in: a recording, and this machine's symbols.

mod reading;
mod recording;
mod selection;
mod this_machine;

pub use reading::{ReadingArgs, unless_pipe_closed, warn};
pub use recording::RecordingArgs;
pub use this_machine::ThisMachine;
