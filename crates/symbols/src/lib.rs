//! Resolves addresses to names, and unwinds copied stacks into frames.
//!
//! | To | Use |
//! | --- | --- |
//! | Identify a file or the running kernel | [`build_id`] |
//! | Name an offset in a program or library | [`Binary`] |
//! | Find its inlined calls and source line | [`Binary::source_frames`] |
//! | Decode its code | [`Binary::instruction_at`] |
//! | Find its debug file, `dwz` supplement or MiniDebugInfo | [`debug_file`] |
//! | Name a kernel address | [`kallsyms`], [`KernelTable`], [`Vmlinux`] |
//! | Store the names of some offsets, and read them again | [`Excerpt`] |
//! | Name generated code | [`jit`] |
//! | Find CPython's state, and name its frames | [`python`] |
//! | Walk a copy of a stack | [`unwind`] |
//! | Find where a probe goes, and how to read its arguments | [`probes`] |
//!
//! Names are spelled as perf spells them, except that Rust names are always demangled. They come
//! from untrusted files and may hold control characters, so escape them on output. Nothing here
//! makes a system call: files arrive through [`Files`]. Loaded data is `Send + Sync`.

mod binary;
pub mod build_id;
mod cfi;
pub mod debug_file;
mod demangle;
mod disassembly;
mod dwarf;
mod error;
mod excerpt;
mod files;
mod go;
mod image;
pub mod jit;
pub mod kallsyms;
mod kernel;
mod packed;
pub mod probes;
pub mod python;
mod range_map;
mod source;
pub mod unwind;

pub use binary::{Binary, Symbol};
pub use demangle::{Signature, Spelling, demangle};
pub use disassembly::Instruction;
pub use error::LoadError;
pub use excerpt::Excerpt;
pub use files::{Bytes, Files, MappedAs, Stored};
pub use kernel::{KernelSymbol, KernelTable, Vmlinux};
pub use source::{Detail, SourceFrame, SourceLine};
