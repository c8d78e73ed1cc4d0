//! From a probe's text to places in code and the way to each argument.
//!
//! [`resolve_kernel`] and [`resolve_user`] turn a parsed probe into [`Site`]s. Nothing here makes
//! a system call: the kernel is described through [`Kernel`], and files arrive through
//! [`probeline_symbols::Files`]. Errors and notes quote names from those files, so escape them.

mod architecture;
mod arguments;
mod dwarf;
mod error;
pub mod fetch;
mod kernel;
mod pattern;
mod program;
mod site;
mod user;

pub use architecture::Architecture;
pub use error::Error;
pub use kernel::{Kernel, Lookup, resolve_kernel};
pub use site::{MAX_PLACES, Place, Resolved, Site};
pub use user::resolve_user;
