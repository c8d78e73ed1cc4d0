//! C types and their values: the architectures, BTF, and the payloads of BPF programs.

pub mod arch;
pub mod btf;
pub mod payload;
