//! The program that turns a selected hit into a sample, one for each hook.
//!
//! It is a program of its own, reached by a tail call, so that it can be specialised to the hook
//! and can use helpers that the licence of the user's program may not allow.

use std::os::fd::RawFd;

use probeline_tracepoint::{FieldKind, Format};

use super::assembler::{Assembler, Condition::*, Helper, Label, Operation::*, Width::*};
use super::{PASS_ON, STACK_SIZE};
use crate::control::Control;
use crate::instruction::{FRAME, Instruction, R0, R1, R2, R3, R4, R5, Register};
use crate::instruction::{R6 as CONTEXT, R7 as PAYLOAD, R8 as LENGTH};

/// The kernel builds no longer tracepoint record.
const LONGEST_PAYLOAD: i32 = 8192;
/// The size of the per-CPU value in which long payloads are built, with room for padding.
pub const SCRATCH_SIZE: u32 = LONGEST_PAYLOAD as u32 + 16;

const CURRENT_CPU: i32 = -1;
const ENOENT: i32 = 2;
const ENOSPC: i32 = 28;

/// Where a payload's own fields come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    /// They are the tracepoint's record, which is the program's context.
    Tracepoint,
    /// There is one, the probed function's address.
    FunctionEntry,
}

/// All that an emitter is specialised to.
pub struct Emitter<'a> {
    /// The payload's layout.
    pub format: &'a Format,
    /// Where its fields come from.
    pub origin: Origin,
    /// The hook's number within its object.
    pub hook: u32,
    /// One hit in this many is sent.
    pub period: u64,
    /// The object's shared memory.
    pub control: Control,
    /// A per-CPU array whose only value has [`SCRATCH_SIZE`] bytes.
    pub scratch: RawFd,
    /// A perf event array with the hook's event in each recorded CPU's slot.
    pub output: RawFd,
    /// Whether all CPUs are recorded, so that an empty slot is a loss.
    pub every_cpu: bool,
}

impl Emitter<'_> {
    /// The program.
    pub fn assemble(&self) -> Vec<Instruction> {
        let mut code = Assembler::default();
        let (unsent, done) = (code.label(), code.label());
        code.set(CONTEXT, R1);
        if self.period > 1 {
            self.count(&mut code, self.control.layout.selected(self.hook), R0);
            code.set_64(R1, self.period);
            code.apply(Add, R0, 1);
            code.apply(Remainder, R0, R1);
            code.jump_if(R0, NotEqual, 0, done);
        }
        self.build_payload(&mut code, unsent);

        code.set(R1, CONTEXT);
        code.set_map(R2, self.output);
        code.set_32(R3, CURRENT_CPU);
        code.set(R4, PAYLOAD);
        code.set(R5, LENGTH);
        code.call(Helper::PerfEventOutput);
        code.jump_if(R0, Equal, 0, done);
        code.jump_if(R0, Equal, -ENOSPC, done); // The kernel counts a full ring itself.
        if !self.every_cpu {
            code.jump_if(R0, Equal, -ENOENT, done);
        }
        code.place(unsent);
        self.count(&mut code, self.control.layout.unsent(self.hook), R0);
        code.place(done);
        code.return_with(PASS_ON);
        code.finish()
    }

    fn count(&self, code: &mut Assembler, counter: u32, before: Register) {
        code.set_map_value(R1, self.control.map, counter);
        code.set(before, 1);
        code.atomic(Add, U64, R1, before);
    }

    fn build_payload(&self, code: &mut Assembler, unsent: Label) {
        let ends = self.format.fields.iter().map(|field| field.offset + field.size);
        let fixed = ends.max().unwrap_or(0).clamp(8, LONGEST_PAYLOAD as usize) as i16;
        let is_dynamic = |kind| matches!(kind, FieldKind::DataLoc | FieldKind::RelLoc);
        let has_dynamic = self.format.fields.iter().any(|field| is_dynamic(field.kind));
        // With its 4-byte size in front a payload fills whole words. The kernel would pad it with
        // whatever the ring held before, so it is padded here with zeros.
        let padded = ((fixed + 4 + 7) & !7) - 4;

        if has_dynamic || padded > STACK_SIZE {
            code.store(U32, FRAME, -4, 0);
            code.set_map(R1, self.scratch);
            code.set_sum(R2, FRAME, -4);
            code.call(Helper::MapLookup);
            code.jump_if(R0, Equal, 0, unsent);
            code.set(PAYLOAD, R0);
        } else {
            code.set_sum(PAYLOAD, FRAME, -i32::from(padded + 4));
        }
        code.store(U32, PAYLOAD, padded - 4, 0);
        code.store(U32, PAYLOAD, padded - 8, 0);
        code.set(LENGTH, i32::from(fixed));

        match self.origin {
            Origin::Tracepoint => copy_record(code),
            Origin::FunctionEntry => {
                code.set(R1, CONTEXT);
                code.call(Helper::FunctionAddress);
                code.store(U64, PAYLOAD, 8, R0);
            }
        }
        if has_dynamic {
            self.add_dynamic_fields(code);
        } else {
            code.set(LENGTH, i32::from(padded));
        }

        // While programs run, a pointer stands in for the common fields.
        code.store(U16, PAYLOAD, 0, self.format.id as i32);
        code.store(U16, PAYLOAD, 2, 0);
        code.call(Helper::CurrentPidTgid);
        code.store(U32, PAYLOAD, 4, R0);
    }

    /// Extends the payload to the end of the strings and arrays that follow the fixed fields.
    fn add_dynamic_fields(&self, code: &mut Assembler) {
        for field in &self.format.fields {
            let base = match field.kind {
                FieldKind::DataLoc => 0,
                FieldKind::RelLoc => field.offset + field.size,
                FieldKind::Scalar | FieldKind::Array => continue,
            };
            let shorter = code.label();
            code.load(U16, R1, PAYLOAD, field.offset as i16);
            code.load(U16, R2, PAYLOAD, field.offset as i16 + 2);
            code.apply(Add, R1, R2);
            code.apply(Add, R1, base as i32);
            code.jump_if(R1, AtMost, LENGTH, shorter);
            code.set(LENGTH, R1);
            code.place(shorter);
        }
        let fits = code.label();
        code.jump_if(LENGTH, AtMost, LONGEST_PAYLOAD, fits);
        code.set(LENGTH, LONGEST_PAYLOAD);
        code.place(fits);
        copy_record(code);

        code.set_sum(R1, PAYLOAD, LENGTH);
        code.store(U64, R1, 0, 0);
        code.apply(Add, LENGTH, 3);
        code.apply(Or, LENGTH, 7);
        code.apply(Add, LENGTH, -3);
        // The verifier loses the bound in the rounding.
        let bounded = code.label();
        code.jump_if(LENGTH, AtMost, LONGEST_PAYLOAD + 4, bounded);
        code.set(LENGTH, LONGEST_PAYLOAD + 4);
        code.place(bounded);
    }
}

fn copy_record(code: &mut Assembler) {
    code.set(R1, PAYLOAD);
    code.set(R2, LENGTH);
    code.set(R3, CONTEXT);
    code.call(Helper::ReadKernel);
}
