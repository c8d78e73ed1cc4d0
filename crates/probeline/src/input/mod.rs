//! What the reading commands take in: a recording, and this machine's symbols.

mod recording;
mod this_machine;

pub use recording::RecordingArgs;
pub use this_machine::ThisMachine;
