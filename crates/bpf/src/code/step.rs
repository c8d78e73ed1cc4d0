//! The code for each step on the way to a probe's argument.

use probeline_symbols::probes::fetch::{Memory, Step};
use probeline_sys::bpf::instruction::{FRAME, R0, R1, R2, R3, R6, Register};

use super::assembler::Condition::NotEqual;
use super::assembler::Operation::*;
use super::assembler::{Assembler, Label, Width};
use crate::helper::Helper;

impl Assembler {
    /// Applies a step to the value in `r0`. The context is in `r6`, and the 8 bytes of stack at
    /// `spare` are free. A failed read jumps to `failed`, with its error in `r0`.
    pub(super) fn step(&mut self, step: Step, spare: i16, failed: Label) {
        match step {
            Step::Add(addend) => {
                self.set_64(R1, addend as u64);
                self.apply(Add, R0, R1);
            }
            Step::AddRegister { register, width, signed, shift } => {
                self.load(Width::U64, R1, R6, register as i16);
                self.keep_bits(R1, 0, width, signed);
                self.apply(ShiftLeft, R1, i32::from(shift));
                self.apply(Add, R0, R1);
            }
            Step::Load(memory, size) => {
                self.set(R3, R0);
                self.set_sum(R1, FRAME, i32::from(spare));
                self.set(R2, i32::from(size));
                self.call(match memory {
                    Memory::User => Helper::bpf_probe_read_user,
                    Memory::Kernel => Helper::bpf_probe_read,
                });
                self.jump_if(R0, NotEqual, 0, failed);
                self.load(Width::of(size), R0, FRAME, spare);
            }
            Step::Bits { shift, width, signed } => self.keep_bits(R0, shift, width, signed),
            Step::SwapBytes(size) => self.swap_bytes(R0, size),
        }
    }

    pub(super) fn keep_bits(&mut self, register: Register, shift: u8, width: u8, signed: bool) {
        self.apply(ShiftLeft, register, (64 - i32::from(shift) - i32::from(width)).max(0));
        let down = if signed { ShiftRightSigned } else { ShiftRight };
        self.apply(down, register, (64 - i32::from(width)).clamp(0, 63));
    }

    /// Copies the string at `r3` to the `r2` bytes at `r1`. `r0` becomes its size, or negative.
    pub(super) fn read_string(&mut self, memory: Memory) {
        self.call(match memory {
            Memory::User => Helper::bpf_probe_read_user_str,
            Memory::Kernel => Helper::bpf_probe_read_str,
        });
    }
}
