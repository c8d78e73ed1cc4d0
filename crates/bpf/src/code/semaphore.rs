//! The program that sets a USDT semaphore which the kernel has [miscounted](Miscounted).

use std::os::fd::RawFd;

use probeline_symbols::probes::Architecture;
use probeline_symbols::probes::usdt::Miscounted;
use probeline_sys::bpf::instruction::{FRAME, Instruction, R0, R1, R2, R3, R6, R7, Register};

use super::assembler::Assembler;
use super::assembler::Condition::*;
use super::assembler::Operation::*;
use super::assembler::Width::*;
use crate::helper::Helper;

const SPARE: i16 = -8;

/// A uprobe's program for the instruction that is linked at `start`. It sets the semaphore to the
/// number of breakpoints that the process has for it, which is what the kernel takes off when it
/// removes them. A process without any is not touched. `failures` is an array with one `u64`, which
/// counts the processes whose semaphore could not be written.
pub fn repair(semaphore: &Miscounted, start: u64, failures: RawFd) -> Vec<Instruction> {
    let (running_start, count) = (R6, R7);
    let set_address = |code: &mut Assembler, to: Register, address: u64| {
        code.set_64(to, address.wrapping_sub(start));
        code.apply(Add, to, running_start);
    };
    // A read that fails gives zero.
    let read = |code: &mut Assembler, address: u64, size: i32| {
        code.store(U64, FRAME, SPARE, 0);
        code.set_sum(R1, FRAME, i32::from(SPARE));
        code.set(R2, size);
        set_address(code, R3, address);
        code.call(Helper::bpf_probe_read_user);
        code.load(U64, R0, FRAME, SPARE);
    };

    let mut code = Assembler::default();
    let done = code.label();
    code.load(U64, running_start, R1, Architecture::NATIVE.ip as i16);
    code.set(count, 0);
    for &address in &semaphore.breakpoints {
        read(&mut code, address, 1);
        // This gives 1 if the two are equal, without a branch for the verifier to follow.
        code.apply(Xor, R0, i32::from(Architecture::NATIVE.uprobe_first_byte));
        code.apply(Subtract, R0, 1);
        code.apply(ShiftRight, R0, 63);
        code.apply(Add, count, R0);
    }
    read(&mut code, semaphore.address, 2);
    code.jump_if(count, AtMost, R0, done);

    code.store(U64, FRAME, SPARE, count);
    set_address(&mut code, R1, semaphore.address);
    code.set_sum(R2, FRAME, i32::from(SPARE));
    code.set(R3, 2);
    code.call(Helper::bpf_probe_write_user);
    code.jump_if(R0, Equal, 0, done);
    code.set_map_value(R1, failures, 0);
    code.increment();
    code.place(done);
    code.return_with(0);
    code.finish()
}
