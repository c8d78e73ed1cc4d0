//! The crate's public interface, on programs compiled here and images built in memory.

mod binary;
mod damage;
mod debug_forms;
mod demangle;
mod jit;
mod kallsyms;
mod packed;
mod source;
mod support;
mod unwind;
