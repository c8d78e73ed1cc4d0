//! A small assembler with labels.

use std::os::fd::RawFd;

use probeline_sys::bpf::instruction::{
    BPF_PSEUDO_MAP_FD, BPF_PSEUDO_MAP_VALUE, FRAME, Instruction, R0, R1, R2, R3, R4, R6, Register,
    opcode,
};

use super::Error;
use crate::helper::Helper;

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
    U8 = 0x10,
    U16 = 0x08,
    U32 = 0x00,
    U64 = 0x18,
}

impl Width {
    /// The width of an integer of 1, 2, 4 or 8 bytes.
    pub fn of(size: u8) -> Self {
        match size {
            1 => Self::U8,
            2 => Self::U16,
            4 => Self::U32,
            _ => Self::U64,
        }
    }
}

#[derive(Clone, Copy)]
#[repr(u8)]
pub enum Operation {
    Add = opcode::BPF_ADD,
    Subtract = opcode::BPF_SUB,
    Multiply = opcode::BPF_MUL,
    Or = opcode::BPF_OR,
    And = opcode::BPF_AND,
    ShiftLeft = opcode::BPF_LSH,
    ShiftRight = opcode::BPF_RSH,
    Remainder = opcode::BPF_MOD,
    Xor = opcode::BPF_XOR,
    Move = opcode::BPF_MOV,
    ShiftRightSigned = opcode::BPF_ARSH,
}

#[derive(Clone, Copy)]
#[repr(u8)]
pub enum Condition {
    Equal = opcode::BPF_JEQ,
    Above = opcode::BPF_JGT,
    NotEqual = opcode::BPF_JNE,
    AtMost = opcode::BPF_JLE,
    BelowSigned = opcode::BPF_JSLT,
}

#[derive(Clone, Copy)]
pub struct Label(usize);

#[derive(Default)]
pub struct Assembler {
    code: Vec<Instruction>,
    labels: Vec<usize>,
    references: Vec<(usize, Label)>,
}

impl Assembler {
    pub fn label(&mut self) -> Label {
        self.labels.push(usize::MAX);
        Label(self.labels.len() - 1)
    }

    /// The index that the next instruction will have.
    pub fn position(&self) -> usize {
        self.code.len()
    }

    /// Puts `label` at the next instruction.
    pub fn place(&mut self, label: Label) {
        self.labels[label.0] = self.position();
    }

    /// Whether anything so far leads to `label`. The verifier refuses code that nothing leads to.
    pub fn is_used(&self, label: Label) -> bool {
        self.references.iter().any(|(_, used)| used.0 == label.0)
    }

    /// Finishes code that is entirely generated, which is short enough for every jump to reach its
    /// label.
    pub fn finish(self) -> Vec<Instruction> {
        self.try_finish().expect("labels are placed, and near")
    }

    /// Fails if a conditional jump cannot reach its label.
    pub fn try_finish(mut self) -> Result<Vec<Instruction>, Error> {
        for (at, label) in self.references {
            let distance = self.labels[label.0] as i128 - at as i128 - 1;
            let distance = distance.try_into().map_err(|_| Error::TooLong)?;
            self.code[at] = self.code[at].with_distance(distance).ok_or(Error::TooLong)?;
        }
        Ok(self.code)
    }

    /// Appends an instruction as it is.
    pub fn copy(&mut self, instruction: Instruction) {
        self.code.push(instruction);
    }

    /// Appends a jump, a call or the address of a function, and makes it refer to `label`.
    pub fn copy_referring(&mut self, instruction: Instruction, label: Label) {
        self.references.push((self.position(), label));
        self.copy(instruction);
    }

    fn push(&mut self, opcode: u8, to: Register, from: Register, offset: i16, immediate: i32) {
        self.code.push(Instruction::new(opcode, to, from, offset, immediate));
    }

    fn push_with(&mut self, opcode: u8, to: Register, operand: Operand) {
        match operand {
            Operand::Register(from) => self.push(opcode | opcode::BPF_X, to, from, 0, 0),
            Operand::Constant(value) => self.push(opcode, to, R0, 0, value),
        }
    }

    pub fn apply(&mut self, operation: Operation, to: Register, operand: impl Into<Operand>) {
        self.push_with(opcode::BPF_ALU64 | operation as u8, to, operand.into());
    }

    pub fn set(&mut self, to: Register, operand: impl Into<Operand>) {
        self.apply(Operation::Move, to, operand);
    }

    /// Copies the low half, and clears the high one.
    pub fn set_32(&mut self, to: Register, operand: impl Into<Operand>) {
        self.push_with(opcode::BPF_ALU | Operation::Move as u8, to, operand.into());
    }

    /// Reverses the low `size` bytes on a little-endian machine, and clears the others.
    pub fn swap_bytes(&mut self, register: Register, size: u8) {
        const TO_BIG_ENDIAN: u8 = opcode::BPF_ALU | opcode::BPF_END | opcode::BPF_X;
        self.push(TO_BIG_ENDIAN, register, R0, 0, 8 * i32::from(size));
    }

    /// Leaves a value unchanged, but makes the verifier treat it as an unknown number.
    pub fn obscure(&mut self, register: Register) {
        (0..2).for_each(|_| self.swap_bytes(register, 8));
    }

    pub fn set_sum(&mut self, to: Register, base: Register, addend: impl Into<Operand>) {
        self.set(to, base);
        self.apply(Operation::Add, to, addend);
    }

    fn set_wide(&mut self, to: Register, meaning: Register, low: i32, high: i32) {
        self.push(opcode::LD_IMM64, to, meaning, 0, low);
        self.push(0, R0, R0, 0, high);
    }

    pub fn set_64(&mut self, to: Register, value: u64) {
        self.set_wide(to, R0, value as i32, (value >> 32) as i32);
    }

    pub fn set_map(&mut self, to: Register, map: RawFd) {
        self.set_wide(to, BPF_PSEUDO_MAP_FD, map, 0);
    }

    /// Points `to` into the only value of an array.
    pub fn set_map_value(&mut self, to: Register, map: RawFd, offset: u32) {
        self.set_wide(to, BPF_PSEUDO_MAP_VALUE, map, offset as i32);
    }

    pub fn load(&mut self, width: Width, to: Register, base: Register, offset: i16) {
        self.push(opcode::BPF_LDX | opcode::BPF_MEM | width as u8, to, base, offset, 0);
    }

    pub fn store(&mut self, width: Width, base: Register, offset: i16, value: impl Into<Operand>) {
        let form = opcode::BPF_MEM | width as u8;
        match value.into() {
            Operand::Register(from) => self.push(opcode::BPF_STX | form, base, from, offset, 0),
            Operand::Constant(value) => {
                self.push(opcode::BPF_ST | form, base, R0, offset, value);
            }
        }
    }

    /// Atomically adds to the memory at `address`.
    pub fn atomic_add(&mut self, width: Width, address: Register, offset: i16, addend: Register) {
        self.push(opcode::BPF_STX | opcode::BPF_ATOMIC | width as u8, address, addend, offset, 0);
    }

    /// Applies `operation` to the `u64` at `address`, and leaves the old value in `operand`. Old
    /// kernels refuse this.
    pub fn atomic_fetch(&mut self, operation: Operation, address: Register, operand: Register) {
        let opcode = opcode::BPF_STX | opcode::BPF_ATOMIC | Width::U64 as u8;
        self.push(opcode, address, operand, 0, operation as i32 | opcode::BPF_FETCH);
    }

    /// Stores `new` in the `u64` at `address` if that equals `r0`, and leaves the old value in `r0`.
    /// Old kernels refuse this.
    pub fn compare_and_exchange(&mut self, address: Register, offset: i16, new: Register) {
        let opcode = opcode::BPF_STX | opcode::BPF_ATOMIC | Width::U64 as u8;
        self.push(opcode, address, new, offset, opcode::BPF_CMPXCHG);
    }

    pub fn jump(&mut self, to: Label) {
        self.references.push((self.position(), to));
        self.push(opcode::BPF_JMP, R0, R0, 0, 0);
    }

    pub fn jump_if(&mut self, left: Register, is: Condition, right: impl Into<Operand>, to: Label) {
        self.references.push((self.position(), to));
        self.push_with(opcode::BPF_JMP | is as u8, left, right.into());
    }

    pub fn call(&mut self, helper: Helper) {
        self.push(opcode::CALL, R0, R0, 0, helper as i32);
    }

    pub fn exit(&mut self) {
        self.push(opcode::EXIT, R0, R0, 0, 0);
    }

    pub fn return_with(&mut self, result: i32) {
        self.set(R0, result);
        self.exit();
    }

    /// Lowers `register` to `most`, in a way that the verifier follows.
    pub fn limit(&mut self, register: Register, most: i32) {
        let within = self.label();
        self.jump_if(register, Condition::AtMost, most, within);
        self.set(register, most);
        self.place(within);
    }

    /// Puts the address of an array's value in `r0`, with the stack at `key` as room for the index.
    pub fn look_up(&mut self, array: RawFd, index: i32, key: i16, absent: Label) {
        self.store(Width::U32, FRAME, key, index);
        self.look_up_key(array, key);
        self.jump_if(R0, Condition::Equal, 0, absent);
    }

    /// Puts in `r0` the address of the value whose key is on the stack at `key`, or zero.
    pub fn look_up_key(&mut self, map: RawFd, key: i16) {
        self.set_map(R1, map);
        self.set_sum(R2, FRAME, i32::from(key));
        self.call(Helper::bpf_map_lookup_elem);
    }

    /// Jumps to `found` with the address of the key's value in `r0`, if it has one. If not, this adds
    /// the value at an offset in the array `blank`, and looks the key up again.
    pub fn look_up_or_add(&mut self, map: RawFd, key: i16, blank: (RawFd, u32), found: Label) {
        const BPF_NOEXIST: i32 = 1;
        self.look_up_key(map, key);
        self.jump_if(R0, Condition::NotEqual, 0, found);
        self.set_map(R1, map);
        self.set_sum(R2, FRAME, i32::from(key));
        self.set_map_value(R3, blank.0, blank.1);
        self.set(R4, BPF_NOEXIST);
        self.call(Helper::bpf_map_update_elem);
        self.look_up_key(map, key);
    }

    /// Atomically adds one to the `u64` at `r1`. It changes `r2`.
    pub fn increment(&mut self) {
        self.set(R2, 1);
        self.atomic_add(Width::U64, R1, 0, R2);
    }

    /// With the context in `r6`, goes on to the first program of an array, if that has one.
    pub fn tail_call_first(&mut self, array: RawFd) {
        self.set(R1, R6);
        self.set_map(R2, array);
        self.set(R3, 0);
        self.call(Helper::bpf_tail_call);
    }

    /// Copies the running thread's name to the 16 bytes of stack at `to`.
    pub fn copy_name(&mut self, to: i16) {
        self.set_sum(R1, FRAME, i32::from(to));
        self.set(R2, 16);
        self.call(Helper::bpf_get_current_comm);
    }
}
