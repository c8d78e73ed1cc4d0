//! What the reading commands read: a recording, and this machine's symbols.

mod folder;
mod recording;
mod salvage;
mod source_files;
mod stores;
mod symbols;
mod this_machine;

pub use recording::Recording;
pub use source_files::SourceFolder;
pub use symbols::SymbolOptions;
pub use this_machine::ThisMachine;
