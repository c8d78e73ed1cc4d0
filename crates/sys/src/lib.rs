//! The kernel's interfaces behind safe types; all of probeline's unsafe code.

pub mod bpf;
pub mod clock;
mod cut_files;
pub mod deferred_close;
pub mod inherited;
pub mod mapped_file;
pub mod overwritten_ring;
pub mod own_memory;
pub mod perf_event;
pub mod perf_features;
pub mod ring;
pub mod shared_memory;
pub mod signal;
pub mod workload;
