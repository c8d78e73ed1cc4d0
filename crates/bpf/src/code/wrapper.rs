//! The gate in front of a user's program, and the verdict behind it.
//!
//! Both are put before the program's first instruction, and each `exit` becomes a jump back to the
//! verdict. So all of the program moves by one distance, and its jumps and calls stay right.

use std::os::fd::RawFd;

use super::assembler::{Assembler, Condition::*, Helper, Operation, Width::*};
use super::{PASS_ON, STACK_SIZE};
use crate::control::{Control, ENABLED};
use crate::instruction::{FRAME, Instruction, R0, R1, R2, R3, R6, R7, R8, R9, Register, opcode};

/// What a program's wrapper refers to.
#[derive(Clone, Copy)]
pub struct Wrapper {
    /// The object's shared memory. `None` for a program that only tail calls reach, because their
    /// caller has passed the gate.
    pub gate: Option<Control>,
    /// A program array with each hook's emitter, indexed by the attachment's cookie.
    pub emitters: RawFd,
}

/// A program with its wrapper.
pub struct Wrapped {
    /// All instructions.
    pub code: Vec<Instruction>,
    /// How far the user's instructions have moved.
    pub shift: usize,
}

/// The program leaves no place in which to keep its context until the verdict.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("it uses every register and all {STACK_SIZE} bytes of stack, and probeline needs 8 bytes")]
pub struct NoRoom;

enum Place {
    Register(Register),
    Stack(i16),
}

impl Wrapper {
    /// Wraps a relocated program, whose entry function is its first `entry_length` instructions.
    pub fn wrap(self, program: &[Instruction], entry_length: usize) -> Result<Wrapped, NoRoom> {
        let (entry, callees) = program.split_at(entry_length.min(program.len()));
        let context = unused_place(entry)?;
        let mut code = Assembler::default();
        let (verdict, pass_on, body) = (code.label(), code.label(), code.label());

        if let Some(control) = self.gate {
            code.set(R6, R1);
            code.set_map_value(R1, control.map, ENABLED);
            code.load(U32, R0, R1, 0);
            code.jump_if(R0, Equal, 0, pass_on);
            if control.layout.has_target {
                code.test_running_thread(control);
                code.jump_if(R0, Equal, 0, pass_on);
            }
            code.set(R1, R6);
        }
        match context {
            Place::Register(register) => code.set(register, R1),
            Place::Stack(offset) => code.store(U64, FRAME, offset, R1),
        }
        code.jump(body);

        let verdict = code.place(verdict);
        code.set_32(R0, R0); // The result is an `int`: the high half may hold anything.
        code.jump_if(R0, Equal, 0, pass_on);
        match context {
            Place::Register(register) => code.set(R6, register),
            Place::Stack(offset) => code.load(U64, R6, FRAME, offset),
        }
        code.set(R1, R6);
        code.call(Helper::AttachCookie);
        code.set(R1, R6);
        code.set_map(R2, self.emitters);
        code.set(R3, R0);
        code.call(Helper::TailCall);
        code.place(pass_on);
        code.return_with(PASS_ON);

        let shift = code.place(body);
        let mut code = code.finish();
        code.extend((shift..).zip(entry).map(|(at, &instruction)| match instruction.opcode {
            opcode::EXIT => jump(verdict as i32 - at as i32 - 1),
            _ => instruction,
        }));
        code.extend(callees);
        Ok(Wrapped { code, shift })
    }
}

fn jump(distance: i32) -> Instruction {
    match i16::try_from(distance) {
        Ok(near) => Instruction::new(opcode::JUMP, R0, R0, near, 0),
        Err(_) => Instruction::new(opcode::JUMP32, R0, R0, 0, distance), // Since Linux 6.6.
    }
}

/// A register that calls preserve and `function` never names, or else the slot below its stack.
///
/// If hand-written code hides a deeper use, the verifier sees the context overwritten and refuses.
fn unused_place(function: &[Instruction]) -> Result<Place, NoRoom> {
    let names =
        |register| function.iter().any(|i| [i.destination(), i.source()].contains(&register));
    if let Some(register) = [R9, R8, R7, R6].into_iter().find(|&register| !names(register)) {
        return Ok(Place::Register(register));
    }

    const COPY: u8 = opcode::ALU | Operation::Move as u8 | opcode::FROM_REGISTER;
    const ADD_CONSTANT: u8 = opcode::ALU | Operation::Add as u8;
    let copies_frame = |register| {
        function.iter().any(|i| (i.opcode, i.destination(), i.source()) == (COPY, register, FRAME))
    };
    let offsets = function.iter().filter_map(|i| match i.opcode & opcode::CLASS {
        opcode::LOAD if i.source() == FRAME => Some(i.offset),
        opcode::STORE | opcode::STORE_CONSTANT if i.destination() == FRAME => Some(i.offset),
        _ if i.opcode == ADD_CONSTANT && i.immediate < 0 && copies_frame(i.destination()) => {
            i16::try_from(i.immediate).ok()
        }
        _ => None,
    });
    let deepest = offsets.filter(|&offset| offset >= -STACK_SIZE).fold(0, i16::min);
    let slot = (deepest & !7) - 8;
    if slot >= -STACK_SIZE { Ok(Place::Stack(slot)) } else { Err(NoRoom) }
}

#[cfg(test)]
mod tests {
    use super::*;

    const WRAPPER: Wrapper = Wrapper { gate: None, emitters: 3 };

    fn using_every_register(stack_use: impl Fn(&mut Assembler)) -> Vec<Instruction> {
        let mut code = Assembler::default();
        [R6, R7, R8, R9].into_iter().for_each(|register| code.set(register, 0));
        stack_use(&mut code);
        code.return_with(2);
        code.finish()
    }

    #[test]
    fn the_context_is_kept_below_the_programs_own_stack() {
        let slot =
            |program: Vec<_>| WRAPPER.wrap(&program, program.len()).map(|w| w.code[0].offset);
        assert_eq!(slot(using_every_register(|_| {})), Ok(-8));
        assert_eq!(slot(using_every_register(|code| code.store(U32, FRAME, -20, 0))), Ok(-32));
        assert_eq!(slot(using_every_register(|code| code.set_sum(R1, FRAME, -504))), Ok(-512));
        assert_eq!(slot(using_every_register(|code| code.load(U16, R1, FRAME, -506))), Err(NoRoom));
    }

    #[test]
    fn only_the_entry_functions_exits_lead_to_the_verdict() {
        for padding in [0, 40_000] {
            let entry = using_every_register(|code| (0..padding).for_each(|_| code.set(R1, 0)));
            let callee = using_every_register(|_| {});
            let Wrapped { code, shift } =
                WRAPPER.wrap(&[&*entry, &*callee].concat(), entry.len()).unwrap();

            let last = shift + entry.len() - 1;
            let distance = i32::from(code[last].offset) + code[last].immediate;
            let verdict = code[(last as i32 + 1 + distance) as usize];
            assert_eq!((verdict.opcode & opcode::CLASS, verdict.source()), (opcode::ALU32, R0));
            assert_eq!(code[shift..last], entry[..entry.len() - 1]);
            assert_eq!(code[last + 1..], callee);
        }
    }
}
