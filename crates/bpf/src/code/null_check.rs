//! Finds a program's own test of a pointer that a helper has returned.
//!
//! Once generated code has tested a ring buffer's record, Linux 6.1 still explores both sides of
//! a second test, and finds the record leaked on the side that cannot happen. So the generated
//! code's non-null side goes around the program's test.

use probeline_sys::bpf::instruction::{Instruction, R0, opcode};

use super::assembler::{Condition, Operation};

/// Compilers put the test within a few instructions of the call.
const FARTHEST: usize = 32;

/// The way from a call to where the program goes on if the result is not null.
#[derive(Debug, PartialEq, Eq)]
pub struct NonNullPath {
    /// What runs before the test.
    pub before: Vec<Instruction>,
    /// The index of the instruction that follows it.
    pub next: usize,
}

/// `None` if another call or test comes first.
pub fn after(program: &[Instruction], call: usize) -> Option<NonNullPath> {
    const COPY: u8 = opcode::BPF_ALU64 | Operation::Move as u8 | opcode::BPF_X;
    const IF_NULL: u8 = opcode::BPF_JMP | Condition::Equal as u8;
    const UNLESS_NULL: u8 = opcode::BPF_JMP | Condition::NotEqual as u8;
    let (mut at, mut holders, mut before) = (call + 1, vec![R0], Vec::new());
    for _ in 0..FARTHEST {
        let instruction = *program.get(at)?;
        at += 1;
        let target = at.checked_add_signed(instruction.offset.into());
        let is_test = holders.contains(&instruction.destination()) && instruction.immediate == 0;
        match (instruction.opcode, instruction.class()) {
            (IF_NULL, _) if is_test => return Some(NonNullPath { before, next: at }),
            (UNLESS_NULL, _) if is_test => return Some(NonNullPath { before, next: target? }),
            (opcode::BPF_JMP, _) => at = target?,
            (_, opcode::BPF_JMP | opcode::BPF_JMP32) => return None,
            _ if instruction.names_function() => return None,
            // A 64-bit load's second half names no register.
            (0, _) | (_, opcode::BPF_STX | opcode::BPF_ST) => before.push(instruction),
            (operation, _) => {
                let is_copy = operation == COPY && holders.contains(&instruction.source());
                holders.retain(|&holder| holder != instruction.destination());
                if is_copy {
                    holders.push(instruction.destination());
                }
                before.push(instruction);
            }
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use probeline_sys::bpf::instruction::{R6, R7, Register};

    use super::super::assembler::Assembler;
    use super::super::assembler::Condition::*;
    use super::*;
    use crate::helper::Helper;

    fn path(condition: Condition, tested: Register) -> Option<(usize, usize)> {
        let mut code = Assembler::default();
        let (test, end) = (code.label(), code.label());
        code.call(Helper::bpf_ringbuf_reserve);
        code.set(R6, R0);
        code.set(R7, R0);
        code.jump(test);
        code.call(Helper::bpf_get_smp_processor_id);
        code.place(test);
        code.set(R7, 1);
        code.jump_if(tested, condition, 0, end);
        code.set(R0, 1);
        code.place(end);
        code.return_with(0);
        after(&code.finish(), 0).map(|path| (path.before.len(), path.next))
    }

    #[test]
    fn copies_and_jumps_are_followed_to_the_test() {
        assert_eq!(path(Equal, R6), Some((3, 7)));
        assert_eq!(path(NotEqual, R0), Some((3, 8)));
        assert_eq!(path(Equal, R7), None);
    }
}
