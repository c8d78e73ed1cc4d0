//! A user's BPF object, from its file to its hooks.
//!
//! An [`ObjectPlan`] is all that can be checked without privilege. [`RunningObject`] is the same
//! in the kernel; everything it holds is a descriptor, so nothing outlives the process.

mod gate;
mod hook;
mod load;
mod map_settings;
mod plan;
mod rejection;

pub use load::RunningObject;
pub use plan::{ObjectPlan, Reader};
