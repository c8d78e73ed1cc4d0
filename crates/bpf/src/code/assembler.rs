//! A small assembler with labels.

use std::os::fd::RawFd;

use crate::instruction::{Instruction, MAP, MAP_VALUE, R0, Register, opcode};

#[derive(Clone, Copy)]
pub enum Operand {
    Register(Register),
    Constant(i32),
}

impl From<Register> for Operand {
    fn from(register: Register) -> Self {
        Self::Register(register)
    }
}

impl From<i32> for Operand {
    fn from(constant: i32) -> Self {
        Self::Constant(constant)
    }
}

#[derive(Clone, Copy)]
pub enum Width {
    U16 = 0x08,
    U32 = 0x00,
    U64 = 0x18,
}

#[derive(Clone, Copy)]
pub enum Operation {
    Add = 0x00,
    Or = 0x40,
    And = 0x50,
    ShiftLeft = 0x60,
    ShiftRight = 0x70,
    Remainder = 0x90,
    Xor = 0xa0,
    Move = 0xb0,
}

/// Comparisons are unsigned.
#[derive(Clone, Copy)]
pub enum Condition {
    Equal = 0x10,
    NotEqual = 0x50,
    AtMost = 0xb0,
}

/// The kernel's functions, by their numbers.
#[derive(Clone, Copy)]
pub enum Helper {
    MapLookup = 1,
    TailCall = 12,
    CurrentPidTgid = 14,
    PerfEventOutput = 25,
    ReadKernel = 113,
    NamespacePidTgid = 120,
    FunctionAddress = 173,
    AttachCookie = 174,
}

#[derive(Clone, Copy)]
pub struct Label(usize);

#[derive(Default)]
pub struct Assembler {
    code: Vec<Instruction>,
    labels: Vec<usize>,
    jumps: Vec<(usize, Label)>,
}

impl Assembler {
    pub fn label(&mut self) -> Label {
        self.labels.push(usize::MAX);
        Label(self.labels.len() - 1)
    }

    /// Puts `label` at the next instruction, and returns that instruction's index.
    pub fn place(&mut self, label: Label) -> usize {
        self.labels[label.0] = self.code.len();
        self.code.len()
    }

    pub fn finish(mut self) -> Vec<Instruction> {
        for (at, label) in self.jumps {
            let distance = self.labels[label.0] as i128 - at as i128 - 1;
            self.code[at].offset = distance.try_into().expect("labels are placed, and near");
        }
        self.code
    }

    fn push(&mut self, opcode: u8, to: Register, from: Register, offset: i16, immediate: i32) {
        self.code.push(Instruction::new(opcode, to, from, offset, immediate));
    }

    fn push_with(&mut self, opcode: u8, to: Register, operand: Operand) {
        match operand {
            Operand::Register(from) => self.push(opcode | opcode::FROM_REGISTER, to, from, 0, 0),
            Operand::Constant(value) => self.push(opcode, to, R0, 0, value),
        }
    }

    pub fn apply(&mut self, operation: Operation, to: Register, operand: impl Into<Operand>) {
        self.push_with(opcode::ALU | operation as u8, to, operand.into());
    }

    pub fn set(&mut self, to: Register, operand: impl Into<Operand>) {
        self.apply(Operation::Move, to, operand);
    }

    /// Copies the low half, and clears the high one.
    pub fn set_32(&mut self, to: Register, operand: impl Into<Operand>) {
        self.push_with(opcode::ALU32 | Operation::Move as u8, to, operand.into());
    }

    pub fn set_sum(&mut self, to: Register, base: Register, addend: impl Into<Operand>) {
        self.set(to, base);
        self.apply(Operation::Add, to, addend);
    }

    fn set_wide(&mut self, to: Register, meaning: Register, low: i32, high: i32) {
        self.push(opcode::LOAD_64, to, meaning, 0, low);
        self.push(0, R0, R0, 0, high);
    }

    pub fn set_64(&mut self, to: Register, value: u64) {
        self.set_wide(to, R0, value as i32, (value >> 32) as i32);
    }

    pub fn set_map(&mut self, to: Register, map: RawFd) {
        self.set_wide(to, MAP, map, 0);
    }

    /// Points `to` into the only value of an array.
    pub fn set_map_value(&mut self, to: Register, map: RawFd, offset: u32) {
        self.set_wide(to, MAP_VALUE, map, offset as i32);
    }

    pub fn load(&mut self, width: Width, to: Register, base: Register, offset: i16) {
        self.push(opcode::LOAD | opcode::MEMORY | width as u8, to, base, offset, 0);
    }

    pub fn store(&mut self, width: Width, base: Register, offset: i16, value: impl Into<Operand>) {
        let form = opcode::MEMORY | width as u8;
        match value.into() {
            Operand::Register(from) => self.push(opcode::STORE | form, base, from, offset, 0),
            Operand::Constant(value) => {
                self.push(opcode::STORE_CONSTANT | form, base, R0, offset, value);
            }
        }
    }

    /// Applies `operation` to the memory at `address`, and leaves the old value in `operand`.
    pub fn atomic(
        &mut self,
        operation: Operation,
        width: Width,
        address: Register,
        operand: Register,
    ) {
        const FETCH: i32 = 1;
        let opcode = opcode::STORE | opcode::ATOMIC | width as u8;
        self.push(opcode, address, operand, 0, operation as i32 | FETCH);
    }

    pub fn jump(&mut self, to: Label) {
        self.jumps.push((self.code.len(), to));
        self.push(opcode::JUMP, R0, R0, 0, 0);
    }

    pub fn jump_if(&mut self, left: Register, is: Condition, right: impl Into<Operand>, to: Label) {
        self.jumps.push((self.code.len(), to));
        self.push_with(opcode::JUMP | is as u8, left, right.into());
    }

    pub fn call(&mut self, helper: Helper) {
        self.push(opcode::CALL, R0, R0, 0, helper as i32);
    }

    pub fn return_with(&mut self, result: i32) {
        self.set(R0, result);
        self.push(opcode::EXIT, R0, R0, 0, 0);
    }
}
