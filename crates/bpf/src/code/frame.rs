//! The stack space and registers that a user's function leaves free for generated code.

use probeline_sys::bpf::instruction::{FRAME, Instruction, R6, R7, R8, R9, Register, opcode};

use super::Error;
use super::assembler::Operation;

/// The bytes of stack that the verifier allows.
pub const STACK_SIZE: i16 = 512;

/// Hands out the stack below a function's own.
#[derive(Default)]
pub struct Frame {
    deepest: i16,
    /// A register that calls preserve, and that the function never names.
    pub spare_register: Option<Register>,
}

impl Frame {
    /// Compilers reach the stack in two ways: from `r10`, or from a copy with a constant added.
    pub fn of(function: &[Instruction]) -> Self {
        const COPY: u8 = opcode::BPF_ALU64 | Operation::Move as u8 | opcode::BPF_X;
        const ADD_CONSTANT: u8 = opcode::BPF_ALU64 | Operation::Add as u8;
        let names =
            |register| function.iter().any(|i| [i.destination(), i.source()].contains(&register));
        let mut copies = Vec::new();
        for copy in function.iter().filter(|i| (i.opcode, i.source()) == (COPY, FRAME)) {
            if !copies.contains(&copy.destination()) {
                copies.push(copy.destination());
            }
        }
        let offsets = function.iter().filter_map(|i| match i.class() {
            opcode::BPF_LDX if i.source() == FRAME => Some(i.offset),
            opcode::BPF_STX | opcode::BPF_ST if i.destination() == FRAME => Some(i.offset),
            _ if i.opcode == ADD_CONSTANT && copies.contains(&i.destination()) => {
                i16::try_from(i.immediate).ok()
            }
            _ => None,
        });
        Self {
            deepest: offsets.filter(|&offset| offset >= -STACK_SIZE).fold(0, i16::min) & !7,
            spare_register: [R9, R8, R7, R6].into_iter().find(|&register| !names(register)),
        }
    }

    /// How many bytes are left.
    pub fn room(&self) -> i16 {
        STACK_SIZE + self.deepest
    }

    /// The offset of `size` bytes, a multiple of 8, that stay taken.
    pub fn take(&mut self, size: i16) -> Result<i16, Error> {
        self.deepest = self.borrow(size)?;
        Ok(self.deepest)
    }

    /// Like `take`, but the bytes are free again at the function's next own instruction.
    pub fn borrow(&self, size: i16) -> Result<i16, Error> {
        if size <= self.room() {
            Ok(self.deepest - size)
        } else {
            Err(Error::NoRoom(size - self.room()))
        }
    }
}

#[cfg(test)]
mod tests {
    use probeline_sys::bpf::instruction::R1;

    use super::super::assembler::Assembler;
    use super::super::assembler::Width::*;
    use super::*;

    #[test]
    fn room_is_found_below_the_functions_own_stack() {
        let slot = |stack_use: fn(&mut Assembler)| {
            let mut code = Assembler::default();
            stack_use(&mut code);
            Frame::of(&code.finish()).take(8)
        };
        assert_eq!(slot(|code| code.apply(Operation::Add, R1, -100)), Ok(-8));
        assert_eq!(slot(|code| code.store(U32, FRAME, -20, 0)), Ok(-32));
        assert_eq!(slot(|code| code.set_sum(R1, FRAME, -504)), Ok(-512));
        assert_eq!(slot(|code| code.load(U16, R1, FRAME, -506)), Err(Error::NoRoom(8)));
    }
}
