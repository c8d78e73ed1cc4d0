//! The program that passes one system call from `raw_syscalls` on to a program for its `syscalls`
//! tracepoint. Both have the call's number at offset 8, and its arguments or its result behind that.

use std::os::fd::RawFd;

use probeline_symbols::probes::fetch::{Memory, Step};
use probeline_sys::bpf::instruction::{Instruction, R0, R1, R6};

use super::Context;
use super::assembler::Assembler;
use super::assembler::Condition::NotEqual;
use super::assembler::Operation::And;
use super::assembler::Width::U32;
use crate::helper::Helper;

/// The member of `thread_info`, and the bit in it, that mark the call of a 32-bit program.
pub const MARK_OF_32_BITS: (&str, i32) =
    if cfg!(target_arch = "aarch64") { ("flags", 1 << 22) } else { ("status", 2) };

/// A relay for the native call with this number, to the first program of `array`.
///
/// `mark` is the offset of the member in [`MARK_OF_32_BITS`]. A task starts with its `thread_info`.
pub fn assemble(number: i32, array: RawFd, mark: u32) -> Vec<Instruction> {
    let mut code = Assembler::default();
    let done = code.label();
    code.load(U32, R0, R1, 8);
    code.jump_if(R0, NotEqual, number, done);
    code.set(R6, R1);
    // The calls of 32-bit programs have other numbers, and no tracepoints of their own.
    code.call(Helper::bpf_get_current_task);
    code.step(Step::Add(mark.into()), -8, done);
    code.step(Step::Load(Memory::Kernel, 4), -8, done);
    code.apply(And, R0, MARK_OF_32_BITS.1);
    code.jump_if(R0, NotEqual, 0, done);
    code.tail_call_first(array);
    code.place(done);
    code.return_with(Context::Tracepoint.harmless_result());
    code.finish()
}
