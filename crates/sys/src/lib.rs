//! The kernel's interfaces behind safe types; all of probeline's unsafe code.

pub mod mapped_file;
