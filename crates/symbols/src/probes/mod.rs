//! Resolves a probe's text to instructions, and to a way of fetching each argument there.
//!
//! [`resolve_kernel`] and [`resolve_user`] turn a parsed probe into [`Site`]s. Nothing here makes
//! a system call: the kernel is described through [`Kernel`], and files arrive through
//! [`crate::Files`]. Errors and notes quote names from those files, so escape them.

mod arguments;
mod calls;
pub mod definition;
mod dwarf;
pub mod dwarf_type;
mod elf;
mod error;
pub mod fetch;
mod kernel;
mod missing_arguments;
mod names;
mod pattern;
mod program;
mod site;
pub mod usdt;
mod user;

pub use arguments::types::Declaration;
pub use calls::{Breakpoint, Guard};
pub use error::{Error, MAX_PLACES};
pub use kernel::{Kernel, Lookup, kernel_functions, kernel_lines, resolve_kernel};
pub use probeline_ctypes::arch::Architecture;
pub use program::Listing;
pub use site::{Function, Language, ProbeAddress, Resolved, ResultType, Site};
pub use user::{
    resolve_named, resolve_symbols, resolve_user, user_function_at, user_functions, user_lines,
};
