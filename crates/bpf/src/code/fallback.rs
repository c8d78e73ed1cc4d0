//! Stand-ins for the helpers that tell a program where it runs, which old kernels lack.
//!
//! Programs and generated code call the real helpers. As a last step, [`Substitutes::apply`]
//! replaces the calls that the kernel would refuse.
//!
//! What is the same wherever a program is attached becomes a constant. Otherwise each place gets a
//! [`stub`], which stores its own values and then jumps to the program. While a program on a
//! tracepoint or a probe runs, the kernel starts no other such program on its CPU, so one slot for
//! each CPU is enough.

use std::os::fd::RawFd;

use probeline_symbols::probes::Architecture;
use probeline_sys::bpf::instruction::{Instruction, R0, R1, R2, R3, R6, R7};

use super::assembler::Assembler;
use super::assembler::Condition::AtMost;
use super::assembler::Operation::*;
use super::assembler::Width::U64;
use super::rewritten::{Rewritten, target};
use super::{Context, Error};
use crate::control::CACHE_LINE;
use crate::helper::Helper;

const EINVAL: i32 = 22;
/// The offsets in a CPU's slot.
const COOKIE: i16 = 0;
const FUNCTION_ADDRESS: i16 = 8;

/// An array whose only value has a slot for each CPU.
#[derive(Clone, Copy)]
pub struct StubSlots {
    /// Its descriptor.
    pub map: RawFd,
    /// How many CPUs the machine can have.
    pub cpus: u32,
}

impl StubSlots {
    /// The size of the value.
    pub fn size(cpus: u32) -> u32 {
        cpus.next_power_of_two() * CACHE_LINE
    }

    /// Points `r0` at this CPU's slot.
    fn locate(self, code: &mut Assembler) {
        code.call(Helper::bpf_get_smp_processor_id);
        code.apply(And, R0, self.cpus.next_power_of_two() as i32 - 1);
        code.apply(ShiftLeft, R0, CACHE_LINE.ilog2() as i32);
        code.set_map_value(R1, self.map, 0);
        code.apply(Add, R0, R1);
    }
}

/// Where a helper's result comes from instead.
#[derive(Clone, Copy)]
pub enum Source {
    /// It is always this.
    Constant(u64),
    /// It is the address of the instruction that a kprobe is on.
    KprobeAddress,
    /// A stub has stored it.
    FromStub(StubSlots),
}

impl Source {
    /// With the context in `r1`, puts it in `r0`.
    fn fetch(self, code: &mut Assembler, offset_in_slot: i16) {
        match self {
            Self::Constant(value) => code.set_64(R0, value),
            Self::KprobeAddress => {
                code.load(U64, R0, R1, Architecture::NATIVE.ip as i16);
                code.apply(Add, R0, -Architecture::NATIVE.kprobe_overshoot);
            }
            Self::FromStub(slots) => {
                slots.locate(code);
                code.load(U64, R0, R0, offset_in_slot);
            }
        }
    }
}

/// What stands in for each helper. `None` leaves its calls alone.
#[derive(Clone, Copy, Default)]
pub struct Substitutes {
    /// For `bpf_get_attach_cookie`.
    pub cookie: Option<Source>,
    /// For `bpf_get_func_ip`.
    pub function_address: Option<Source>,
    /// For `bpf_get_func_arg` and `bpf_get_func_ret`: how many parameters the function has.
    pub parameter_count: Option<u32>,
}

impl Substitutes {
    /// Replaces the calls.
    pub fn apply(self, program: &[Instruction]) -> Result<Rewritten, Error> {
        let mut code = Assembler::default();
        let labels: Vec<_> = program.iter().map(|_| code.label()).collect();
        let mut places = Vec::new();
        for (at, &instruction) in program.iter().enumerate() {
            let start = code.position();
            code.place(labels[at]);
            match target(program, at)? {
                Some(target) => code.copy_referring(instruction, labels[target]),
                None => self.replace(&mut code, instruction),
            }
            places.push(start..code.position());
        }
        Ok(Rewritten { code: code.try_finish()?, places })
    }

    /// Like a call, a replacement changes only `r0` to `r5`.
    fn replace(self, code: &mut Assembler, instruction: Instruction) {
        use Helper::*;
        match instruction.helper().and_then(Helper::from_number) {
            Some(bpf_get_attach_cookie) if let Some(cookie) = self.cookie => {
                cookie.fetch(code, COOKIE);
            }
            Some(bpf_get_func_ip) if let Some(address) = self.function_address => {
                address.fetch(code, FUNCTION_ADDRESS);
            }
            // A trampoline's context has the arguments, and behind them the result.
            Some(bpf_get_func_ret) if let Some(count) = self.parameter_count => {
                code.set(R3, R2);
                code.set(R2, count as i32);
                copy_from_context(code);
            }
            Some(bpf_get_func_arg) if let Some(count) = self.parameter_count => {
                let (exists, done) = (code.label(), code.label());
                code.set_sum(R0, R2, 1);
                code.jump_if(R0, AtMost, count as i32, exists);
                code.set(R0, -EINVAL);
                code.jump(done);
                code.place(exists);
                copy_from_context(code);
                code.place(done);
            }
            _ => code.copy(instruction),
        }
    }
}

/// Whether a program calls `bpf_get_func_ip`.
pub fn asks_for_address(program: &[Instruction]) -> bool {
    program.iter().any(|it| it.helper() == Some(Helper::bpf_get_func_ip as i32))
}

/// Copies word number `r2` of the context at `r1` to the memory at `r3`.
fn copy_from_context(code: &mut Assembler) {
    code.obscure(R1);
    code.apply(ShiftLeft, R2, 3);
    code.apply(Add, R2, R1);
    code.set(R1, R3);
    code.set(R3, R2);
    code.set(R2, 8);
    code.call(Helper::bpf_probe_read_kernel);
}

/// The program for one place. It stores what `place` has, and jumps to the only program in `array`.
pub fn stub(
    place: Substitutes,
    slots: StubSlots,
    array: RawFd,
    context: &Context,
) -> Vec<Instruction> {
    let mut code = Assembler::default();
    code.set(R6, R1);
    slots.locate(&mut code);
    code.set(R7, R0);
    for (source, offset) in [(place.cookie, COOKIE), (place.function_address, FUNCTION_ADDRESS)] {
        code.set(R1, R6);
        source.unwrap_or(Source::Constant(0)).fetch(&mut code, offset);
        code.store(U64, R7, offset, R0);
    }
    code.tail_call_first(array);
    code.return_with(context.harmless_result());
    code.finish()
}

#[cfg(test)]
mod tests {
    use probeline_sys::bpf::instruction::opcode;

    use super::*;

    #[test]
    fn no_replaced_call_is_left_and_every_jump_keeps_its_target() {
        use Helper::*;
        let replaced = [bpf_get_attach_cookie, bpf_get_func_ip, bpf_get_func_arg, bpf_get_func_ret];
        let substitutes = Substitutes {
            cookie: Some(Source::FromStub(StubSlots { map: 3, cpus: 6 })),
            function_address: Some(Source::KprobeAddress),
            parameter_count: Some(2),
        };
        let mut random = fastrand::Rng::with_seed(15);
        for _ in 0..300 {
            let length = random.i16(1..40);
            let instruction = |at: i16| match random.choice(replaced).filter(|_| random.bool()) {
                Some(helper) => Instruction::new(opcode::CALL, R0, R0, 0, helper as i32),
                None => {
                    Instruction::new(opcode::BPF_JMP, R0, R0, random.i16(0..length) - at - 1, 0)
                }
            };
            let program: Vec<_> = (0..length).map(instruction).collect();
            let once = substitutes.apply(&program).unwrap();
            let mut called = once.code.iter().filter_map(|it| Helper::from_number(it.helper()?));
            assert!(!called.any(|helper| replaced.contains(&helper)));

            let unchanged = Substitutes::default().apply(&program).unwrap();
            let both = unchanged.then(once);
            for (at, place) in both.places.iter().enumerate() {
                if let Some(old) = target(&program, at).unwrap() {
                    assert_eq!(target(&both.code, place.start), Ok(Some(both.places[old].start)));
                }
            }
        }
    }
}
