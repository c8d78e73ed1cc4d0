//! The kernel's symbols, and the files other than its own list that hold them.

mod module;
mod table;
mod vmlinux;

pub use table::{KernelSymbol, KernelTable};
pub use vmlinux::Vmlinux;
