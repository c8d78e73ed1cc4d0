//! BPF instructions, as the kernel encodes them.

#![expect(missing_docs, reason = "RFC 9669 describes the registers, fields and opcodes")]

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

/// One 8-byte slot of a program. A 64-bit load fills two.
#[repr(C)]
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout,
)]
pub struct Instruction {
    pub opcode: u8,
    registers: u8,
    pub offset: i16,
    pub immediate: i32,
}

/// One of `r0` to `r10`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Register(pub u8);

pub const R0: Register = Register(0);
pub const R1: Register = Register(1);
pub const R2: Register = Register(2);
pub const R3: Register = Register(3);
pub const R4: Register = Register(4);
pub const R5: Register = Register(5);
pub const R6: Register = Register(6);
pub const R7: Register = Register(7);
pub const R8: Register = Register(8);
pub const R9: Register = Register(9);
pub const FRAME: Register = Register(10);

/// In a 64-bit load the source register says what the constant is.
pub const MAP: Register = Register(1);
pub const MAP_VALUE: Register = Register(2);
/// The constant is the distance to a function of the program's own.
const FUNCTION: Register = Register(4);
/// In a call, the constant is the distance to a function of the program's own.
const OWN_FUNCTION: Register = Register(1);
/// In a call, the constant is the id of one of the kernel's functions.
const KERNEL_FUNCTION: Register = Register(2);

/// The parts of an opcode.
pub mod opcode {
    pub const CLASS: u8 = 0x07;
    pub const LOAD: u8 = 0x01;
    pub const STORE_CONSTANT: u8 = 0x02;
    pub const STORE: u8 = 0x03;
    pub const ALU32: u8 = 0x04;
    pub const JUMP: u8 = 0x05;
    pub const JUMP32: u8 = 0x06;
    pub const ALU: u8 = 0x07;

    pub const FROM_REGISTER: u8 = 0x08;
    pub const MEMORY: u8 = 0x60;
    pub const ATOMIC: u8 = 0xc0;

    pub const LOAD_64: u8 = 0x18;
    pub const CALL: u8 = 0x85;
    pub const EXIT: u8 = 0x95;
}

impl Instruction {
    pub fn new(opcode: u8, to: Register, from: Register, offset: i16, immediate: i32) -> Self {
        Self { opcode, registers: to.0 | from.0 << 4, offset, immediate }
    }

    pub fn destination(self) -> Register {
        Register(self.registers & 0xf)
    }

    pub fn source(self) -> Register {
        Register(self.registers >> 4)
    }

    /// The number of the kernel's helper that this calls.
    pub fn helper(self) -> Option<i32> {
        (self.opcode == opcode::CALL && self.source() == R0).then_some(self.immediate)
    }

    /// The id, in the BTF of the kernel itself, of the function that this calls.
    pub fn kernel_function(self) -> Option<u32> {
        ((self.opcode, self.source(), self.offset) == (opcode::CALL, KERNEL_FUNCTION, 0))
            .then_some(self.immediate as u32)
    }

    /// Whether this calls a function of the program's own, or takes its address.
    pub fn names_function(self) -> bool {
        matches!(
            (self.opcode, self.source()),
            (opcode::CALL, OWN_FUNCTION) | (opcode::LOAD_64, FUNCTION)
        )
    }

    /// How far past the next instruction the one that this refers to is.
    pub fn distance(self) -> Option<i32> {
        match self.opcode {
            _ if self.names_function() => Some(self.immediate),
            opcode::CALL | opcode::EXIT => None,
            opcode::JUMP32 => Some(self.immediate),
            other => [opcode::JUMP, opcode::JUMP32]
                .contains(&(other & opcode::CLASS))
                .then_some(self.offset.into()),
        }
    }

    /// The same instruction with another [`Self::distance`], if it can hold it.
    pub fn with_distance(self, distance: i32) -> Option<Self> {
        if self.names_function() || self.opcode == opcode::JUMP32 {
            return Some(Self { immediate: distance, ..self });
        }
        match i16::try_from(distance) {
            Ok(offset) => Some(Self { offset, ..self }),
            // The long jump came with Linux 6.6.
            Err(_) => (self.opcode == opcode::JUMP)
                .then(|| Self::new(opcode::JUMP32, R0, R0, 0, distance)),
        }
    }
}
