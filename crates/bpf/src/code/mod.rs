//! The instructions that probeline generates.

mod assembler;
pub mod emitter;
mod target;
pub mod tracker;
pub mod wrapper;

/// What a program returns so that other users of its hook still see the hit.
const PASS_ON: i32 = 1;
/// The bytes of stack that the verifier allows.
const STACK_SIZE: i16 = 512;
