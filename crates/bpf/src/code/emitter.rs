//! The program that turns a selected hit into a sample.
//!
//! It is a program of its own, reached by a tail call, so that it can be specialised to the hook
//! and can use helpers that the licence of the user's program may not allow.

use std::os::fd::RawFd;

use probeline_perf_data::tracepoint::{Field, FieldKind, Format};
use probeline_symbols::probes::fetch::{Argument, Memory, Shape};
use probeline_sys::bpf::instruction::{
    FRAME, Instruction, R0, R1, R2, R3, R4, R5, R6 as CONTEXT, R7 as PAYLOAD, R8 as LENGTH,
};

use super::assembler::Condition::*;
use super::assembler::Operation::*;
use super::assembler::Width::*;
use super::assembler::{Assembler, Label, Width};
use super::call_data::{self, CallData};
use super::frame::STACK_SIZE;
use super::stats::{OutputMaps, ProgramStats, Sink};
use super::{Context, Error};
use crate::helper::Helper;
use crate::probe_format::FAULTS;

/// The longest tracepoint record that the kernel builds.
const LONGEST_PAYLOAD: i32 = 8192;
const LONGEST_STRING: i32 = 4096;
/// In front of each scratch buffer is a word that counts those who use it or are trying to.
const BUSY: i16 = -8;
/// The size of a buffer in which long payloads are built, with room for a last string and padding.
pub const SCRATCH_SIZE: u32 = (LONGEST_PAYLOAD + LONGEST_STRING) as u32 + 24;
/// How many each CPU needs, since interrupts and preemption nest one hook's emitter in another's.
pub const SCRATCH_BUFFERS: u32 = 4;

const BPF_F_CURRENT_CPU: i32 = -1;
/// Eight bytes of stack for keys and reads.
const SPARE: i16 = -8;

/// The settings that an emitter is generated for.
pub struct Emitter<'a> {
    /// Where its counts go.
    pub stats: ProgramStats,
    /// What its hook gives it.
    pub context: &'a Context,
    /// The payload's layout.
    pub format: &'a Format,
    /// The fields after the common ones. A tracepoint needs none, since its context is its record.
    pub fields: &'a [Argument],
    /// The most bytes that are copied of each string or buffer of a system call.
    pub call_data_limit: u8,
    /// One hit in this many is sent.
    pub period: u64,
    /// A per-CPU array of one `u64`, if the hits are to be counted by CPU. One count for all CPUs
    /// requires an instruction that old kernels lack.
    pub hits_by_cpu: Option<RawFd>,
    /// A per-CPU array of [`SCRATCH_BUFFERS`] values of [`SCRATCH_SIZE`] bytes.
    pub scratch: RawFd,
    /// A perf event array with the event in each recorded CPU's slot.
    pub output: Sink,
    /// If set, the emitter does nothing unless this counter shows that one of the object's programs
    /// is running.
    pub nesting_counter: Option<RawFd>,
}

impl Emitter<'_> {
    /// The program.
    pub fn assemble(&self) -> Result<Vec<Instruction>, Error> {
        let mut code = Assembler::default();
        let done = code.label();
        let written = OutputMaps { sinks: &[self.output], saved: 0 };
        self.context.choose_stack(&mut code);
        code.set(CONTEXT, R1);
        self.choose_hits(&mut code, done);

        let ends = self.format.fields.iter().map(|field| field.offset + field.size);
        let fixed = ends.max().unwrap_or(0).clamp(8, LONGEST_PAYLOAD as usize) as i16;
        let has_dynamic = self.format.fields.iter().any(|field| dynamic_base(field).is_some());
        // With its 4-byte size in front a payload fills whole words. The kernel would pad it with
        // whatever the ring held before, so it is padded here with zeros.
        let padded = ((fixed + 4 + 7) & !7) - 4;
        let needs_scratch = has_dynamic || padded + 4 - SPARE > STACK_SIZE;
        if needs_scratch {
            self.claim_scratch(&mut code, written, done);
        } else {
            code.set_sum(PAYLOAD, FRAME, i32::from(SPARE - padded - 4));
        }
        let is_record = *self.context == Context::Tracepoint;
        for offset in (if is_record { padded - 8 } else { 8 }..padded).step_by(4) {
            code.store(U32, PAYLOAD, offset, 0);
        }
        code.set(LENGTH, i32::from(fixed));
        if is_record && call_data::is_of_call(self.format) {
            self.copy_call(&mut code, fixed);
        } else if is_record {
            self.copy_record(&mut code, has_dynamic);
        } else {
            self.fetch_fields(&mut code)?;
        }
        if has_dynamic {
            pad(&mut code);
        } else {
            code.set(LENGTH, i32::from(padded));
        }

        // While programs run, the kernel overwrites the common fields with a pointer, so they are
        // filled in here.
        code.store(U16, PAYLOAD, 0, self.format.id as i32);
        code.store(U16, PAYLOAD, 2, 0);
        code.call(Helper::bpf_get_current_pid_tgid);
        code.store(U32, PAYLOAD, 4, R0);

        code.set(R1, CONTEXT);
        code.set_map(R2, self.output.map);
        code.set_32(R3, BPF_F_CURRENT_CPU);
        code.set(R4, PAYLOAD);
        code.set(R5, LENGTH);
        code.call(Helper::bpf_perf_event_output);
        self.stats.account(&mut code, written);
        if needs_scratch {
            code.set(R1, -1);
            code.atomic_add(U32, PAYLOAD, BUSY, R1);
        }
        code.place(done);
        code.return_with(self.context.harmless_result());
        Ok(code.finish())
    }

    fn choose_hits(&self, code: &mut Assembler, skip: Label) {
        if let Some(nesting_counter) = self.nesting_counter {
            code.look_up(nesting_counter, 0, SPARE, skip);
            code.load(U64, R0, R0, 0);
            code.jump_if(R0, Equal, 0, skip);
        }
        if self.period > 1 {
            if let Some(hits) = self.hits_by_cpu {
                code.look_up(hits, 0, SPARE, skip);
                code.load(U64, R2, R0, 0);
                code.set(R1, 1);
                code.atomic_add(U64, R0, 0, R1);
            } else {
                let control = self.stats.control;
                code.set_map_value(R1, control.map, control.layout.selected(self.output.event));
                code.set(R2, 1);
                code.atomic_fetch(Add, R1, R2);
            }
            code.set_64(R1, self.period);
            code.apply(Add, R2, 1);
            code.apply(Remainder, R2, R1);
            code.jump_if(R2, NotEqual, 0, skip);
        }
    }

    fn claim_scratch(&self, code: &mut Assembler, written: OutputMaps, done: Label) {
        let (claimed, none) = (code.label(), code.label());
        for buffer in 0..SCRATCH_BUFFERS {
            code.look_up(self.scratch, buffer as i32, SPARE, none);
            code.set(R1, 1);
            code.atomic_add(U32, R0, 0, R1);
            code.load(U32, R1, R0, 0);
            code.jump_if(R1, Equal, 1, claimed);
            code.set(R1, -1);
            code.atomic_add(U32, R0, 0, R1);
        }
        code.place(none);
        self.stats.lose(code, written);
        code.jump(done);
        code.place(claimed);
        code.set_sum(PAYLOAD, R0, -i32::from(BUSY));
    }

    /// A system call's context is not a record but a struct on the kernel's stack, in which only the
    /// number and the arguments, or the result, are set. Nothing else of it may be copied.
    fn copy_call(&self, code: &mut Assembler, fixed: i16) {
        for offset in (8..fixed).step_by(4) {
            code.store(U32, PAYLOAD, offset, 0);
        }
        for field in self.format.own_fields().filter(|field| field.kind == FieldKind::Scalar) {
            let (width, offset) = (Width::of(field.size as u8), field.offset as i16);
            code.load(width, R0, CONTEXT, offset);
            code.store(width, PAYLOAD, offset, R0);
        }
        for data in CallData::all_of(self.format) {
            data.append(code, self.call_data_limit);
        }
    }

    fn copy_record(&self, code: &mut Assembler, has_dynamic: bool) {
        let copy = |code: &mut Assembler| {
            code.set(R1, PAYLOAD);
            code.set(R2, LENGTH);
            code.set(R3, CONTEXT);
            code.call(Helper::bpf_probe_read_kernel);
        };
        copy(code);
        // The fixed fields say where the strings and arrays behind them end.
        for field in &self.format.fields {
            let Some(base) = dynamic_base(field) else { continue };
            let shorter = code.label();
            code.load(U16, R1, PAYLOAD, field.offset as i16);
            code.load(U16, R2, PAYLOAD, field.offset as i16 + 2);
            code.apply(Add, R1, R2);
            code.apply(Add, R1, base as i32);
            code.jump_if(R1, AtMost, LENGTH, shorter);
            code.set(LENGTH, R1);
            code.place(shorter);
        }
        if has_dynamic {
            code.limit(LENGTH, LONGEST_PAYLOAD);
            copy(code);
        }
    }

    fn fetch_fields(&self, code: &mut Assembler) -> Result<(), Error> {
        let own = self.format.fields.iter().filter(|field| !field.is_common());
        let faults =
            own.clone().find(|field| field.name == FAULTS).map(|field| field.offset as i16);
        for (number, (argument, field)) in self.fields.iter().zip(own).enumerate() {
            let (failed, next) = (code.label(), code.label());
            let offset = field.offset as i16;
            // The verifier refuses unreachable code, so this jump to the failure path is there even
            // if nothing can fail.
            code.set(R0, 0);
            code.jump_if(R0, NotEqual, 0, failed);
            if let Shape::String(memory) = argument.shape {
                let room = (LONGEST_STRING, (PAYLOAD, offset));
                self.context.fetch_string(code, argument, room, SPARE, failed)?;
                append_string(code, memory, offset, failed);
            } else {
                self.context.fetch(code, &argument.fetch, SPARE, failed)?;
                code.store(Width::of(field.size as u8), PAYLOAD, offset, R0);
            }
            code.jump(next);
            code.place(failed);
            if let Shape::String(_) = argument.shape {
                // Readers look for the NUL, so an empty string points at the zero common fields.
                code.store(U32, PAYLOAD, offset, 1 << 16 | 2);
            }
            if let Some(faults) = faults {
                code.load(U64, R1, PAYLOAD, faults);
                code.set_64(R2, 1 << number);
                code.apply(Or, R1, R2);
                code.store(U64, PAYLOAD, faults, R1);
            }
            code.place(next);
        }
        Ok(())
    }
}

/// For a string or array behind the fixed fields, the offset that its own is counted from.
fn dynamic_base(field: &Field) -> Option<usize> {
    match field.kind {
        FieldKind::DataLoc => Some(0),
        FieldKind::RelLoc => Some(field.offset + field.size),
        FieldKind::Scalar | FieldKind::Array => None,
    }
}

/// Appends the string at `r3`, of at most `r2` bytes, and notes its place in the field at `offset`.
fn append_string(code: &mut Assembler, memory: Memory, offset: i16, failed: Label) {
    let (has_room, fits) = (code.label(), code.label());
    code.jump_if(LENGTH, AtMost, LONGEST_PAYLOAD, has_room);
    code.jump(failed);
    code.place(has_room);
    code.set_sum(R1, PAYLOAD, LENGTH);
    code.read_string(memory);
    code.jump_if(R0, AtMost, LONGEST_STRING, fits);
    code.jump(failed);
    code.place(fits);
    code.store(U16, PAYLOAD, offset, LENGTH);
    code.store(U16, PAYLOAD, offset + 2, R0);
    code.apply(Add, LENGTH, R0);
}

fn pad(code: &mut Assembler) {
    let longest = LONGEST_PAYLOAD + LONGEST_STRING;
    code.set_sum(R1, PAYLOAD, LENGTH);
    code.store(U64, R1, 0, 0);
    code.apply(Add, LENGTH, 3);
    code.apply(Or, LENGTH, 7);
    code.apply(Add, LENGTH, -3);
    code.limit(LENGTH, longest + 4); // The verifier loses the bound in the rounding.
}
