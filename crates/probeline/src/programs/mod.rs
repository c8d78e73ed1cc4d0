//! A BPF object, from its file to its hooks.
//!
//! An [`ObjectPlan`] is what the object and its terms ask for. A [`RunningObject`] is the same in
//! the kernel. Everything that it holds is a descriptor, and a [`ProbeOpener`] sees to the rest.

mod opener;
mod plan;
mod point;
mod running;
mod source;

pub use opener::ProbeOpener;
pub use plan::{CallRequest, ObjectPlan, Outline, Reader};
pub use point::{any_cpu, has_kprobes};
pub use running::{RingBufferEvent, RunningObject, Unfinished};
pub use source::Program;
