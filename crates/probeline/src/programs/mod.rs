//! A BPF object, from its file to its hooks.
//!
//! An [`ObjectPlan`] is what the object and its terms ask for. A [`RunningObject`] is the same in
//! the kernel; everything it holds is a descriptor, so nothing outlives the process.

mod plan;
mod point;
mod running;
mod source;

pub use plan::{CallRequest, ObjectPlan, Outline, Reader};
pub use point::{any_cpu, has_kprobes};
pub use running::{RingBufferEvent, RunningObject};
pub use source::Program;
