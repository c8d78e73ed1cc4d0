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
pub const BPF_PSEUDO_MAP_FD: Register = Register(1);
pub const BPF_PSEUDO_MAP_VALUE: Register = Register(2);
/// The constant is the distance to a function of the program's own.
const BPF_PSEUDO_FUNC: Register = Register(4);
/// In a call, the constant is the distance to a function of the program's own.
const BPF_PSEUDO_CALL: Register = Register(1);
/// In a call, the constant is the id of one of the kernel's functions.
const BPF_PSEUDO_KFUNC_CALL: Register = Register(2);

/// The parts of an opcode, and some whole ones.
pub mod opcode {
    /// The mask for the class, which is one of the following.
    pub const CLASS: u8 = 0x07;
    pub const BPF_LD: u8 = 0x00;
    pub const BPF_LDX: u8 = 0x01;
    pub const BPF_ST: u8 = 0x02;
    pub const BPF_STX: u8 = 0x03;
    pub const BPF_ALU: u8 = 0x04;
    pub const BPF_JMP: u8 = 0x05;
    pub const BPF_JMP32: u8 = 0x06;
    pub const BPF_ALU64: u8 = 0x07;

    /// The mask for the mode of a load or store.
    pub const MODE: u8 = 0xe0;
    pub const BPF_MEM: u8 = 0x60;
    pub const BPF_ATOMIC: u8 = 0xc0;
    /// The size of a load or store of eight bytes.
    pub const BPF_DW: u8 = 0x18;

    /// The operand is the source register, and not the immediate.
    pub const BPF_X: u8 = 0x08;
    /// The mask for an arithmetic operation, or for the condition of a jump.
    pub const OPERATION: u8 = 0xf0;
    pub const BPF_ADD: u8 = 0x00;
    pub const BPF_SUB: u8 = 0x10;
    pub const BPF_MUL: u8 = 0x20;
    pub const BPF_OR: u8 = 0x40;
    pub const BPF_AND: u8 = 0x50;
    pub const BPF_LSH: u8 = 0x60;
    pub const BPF_RSH: u8 = 0x70;
    pub const BPF_MOD: u8 = 0x90;
    pub const BPF_XOR: u8 = 0xa0;
    pub const BPF_MOV: u8 = 0xb0;
    pub const BPF_ARSH: u8 = 0xc0;
    pub const BPF_END: u8 = 0xd0;
    pub const BPF_JA: u8 = 0x00;
    pub const BPF_JEQ: u8 = 0x10;
    pub const BPF_JGT: u8 = 0x20;
    pub const BPF_JNE: u8 = 0x50;
    pub const BPF_JLE: u8 = 0xb0;
    pub const BPF_JSLT: u8 = 0xc0;

    /// Immediates of an atomic operation.
    pub const BPF_FETCH: i32 = 0x01;
    pub const BPF_CMPXCHG: i32 = 0xf1;

    pub const LD_IMM64: u8 = BPF_LD | BPF_DW;
    pub const CALL: u8 = 0x85;
    pub const EXIT: u8 = 0x95;
}

impl Register {
    pub fn index(self) -> usize {
        self.0.into()
    }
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

    pub fn class(self) -> u8 {
        self.opcode & opcode::CLASS
    }

    /// The number of the kernel's helper that this calls.
    pub fn helper(self) -> Option<i32> {
        (self.opcode == opcode::CALL && self.source() == R0).then_some(self.immediate)
    }

    /// The id, in the BTF of the kernel itself, of the function that this calls.
    pub fn kernel_function(self) -> Option<u32> {
        ((self.opcode, self.source(), self.offset) == (opcode::CALL, BPF_PSEUDO_KFUNC_CALL, 0))
            .then_some(self.immediate as u32)
    }

    /// Whether this calls a function of the program's own, or takes its address.
    pub fn names_function(self) -> bool {
        matches!(
            (self.opcode, self.source()),
            (opcode::CALL, BPF_PSEUDO_CALL) | (opcode::LD_IMM64, BPF_PSEUDO_FUNC)
        )
    }

    /// How far past the next instruction the one that this refers to is.
    pub fn distance(self) -> Option<i32> {
        match self.opcode {
            _ if self.names_function() => Some(self.immediate),
            opcode::CALL | opcode::EXIT => None,
            opcode::BPF_JMP32 => Some(self.immediate),
            other => [opcode::BPF_JMP, opcode::BPF_JMP32]
                .contains(&(other & opcode::CLASS))
                .then_some(self.offset.into()),
        }
    }

    /// The same instruction with another [`Self::distance`], if it can hold it.
    pub fn with_distance(self, distance: i32) -> Option<Self> {
        if self.names_function() || self.opcode == opcode::BPF_JMP32 {
            return Some(Self { immediate: distance, ..self });
        }
        match i16::try_from(distance) {
            Ok(offset) => Some(Self { offset, ..self }),
            // The long jump came with Linux 6.6.
            Err(_) => (self.opcode == opcode::BPF_JMP)
                .then(|| Self::new(opcode::BPF_JMP32, R0, R0, 0, distance)),
        }
    }
}
