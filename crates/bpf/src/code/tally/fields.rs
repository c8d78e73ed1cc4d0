//! Code that reads one field straight from a hook's context, without building the record.

use probeline_perf_data::tracepoint::{Field, FieldKind, Format, Machine};
use probeline_symbols::probes::fetch::{Argument, Memory, Shape, Step};
use probeline_sys::bpf::instruction::{FRAME, R0, R1, R2, R3, R6 as CONTEXT};

use super::{RESULT, SPARE};
use crate::code::assembler::Condition::*;
use crate::code::assembler::Operation::*;
use crate::code::assembler::{Assembler, Label, Width};
use crate::code::{Context, Error, call_data};
use crate::helper::Helper;

const THREAD_FIELD: &str = "common_pid";

/// The fields of an event at one of its hooks.
#[derive(Clone, Copy)]
pub struct Fields<'a> {
    /// What the hook gives a program.
    pub context: &'a Context,
    /// The event's layout, unless it is a hardware or software event.
    pub format: Option<&'a Format>,
    /// How each of a probe's own fields is fetched.
    pub arguments: &'a [Argument],
    /// The field whose value is one less than the program's result, if there is one.
    pub result: Option<&'a str>,
}

/// Whether a tally can read this field of an event.
pub fn can_read(format: &Format, field: &Field, context: &Context) -> bool {
    match field.kind {
        _ if field.is_common() => field.name == THREAD_FIELD,
        _ if *context != Context::Tracepoint => {
            field.name != crate::probe_format::FAULTS && format.field(&field.name) == Some(field)
        }
        // The strings of a system call are not in its context.
        FieldKind::DataLoc | FieldKind::RelLoc => {
            field.is_string() && !call_data::is_of_call(format)
        }
        FieldKind::Scalar | FieldKind::Array => field.size > 0,
    }
}

/// Whether a field is a number that fits a register.
pub fn is_number(field: &Field) -> bool {
    field.kind == FieldKind::Scalar && matches!(field.size, 1 | 2 | 4 | 8)
}

impl Fields<'_> {
    fn argument(&self, field: &Field) -> Option<&Argument> {
        self.arguments.iter().find(|argument| argument.name == field.name)
    }

    /// Puts in `r0` the bytes that the record would have for a number, extended with zeros.
    fn bits(&self, code: &mut Assembler, field: &Field, failed: Label) -> Result<(), Error> {
        let size = field.size as u8;
        if field.name == THREAD_FIELD {
            code.call(Helper::bpf_get_current_pid_tgid);
            code.set_32(R0, R0);
        } else if self.result == Some(&field.name) {
            code.load(Width::U64, R0, FRAME, RESULT);
            code.apply(Add, R0, -1);
        } else if let Some(argument) = self.argument(field) {
            self.context.fetch(code, &argument.fetch, SPARE, failed)?;
            code.keep_bits(R0, 0, 8 * size, false);
        } else if field.offset.is_multiple_of(field.size) {
            code.load(Width::of(size), R0, CONTEXT, field.offset as i16);
        } else {
            code.set_sum(R0, CONTEXT, field.offset as i32);
            code.step(Step::Load(Memory::Kernel, size), SPARE, failed);
        }
        Ok(())
    }

    /// Puts the value of a number in `r0`.
    pub(super) fn number(
        &self,
        code: &mut Assembler,
        field: &Field,
        failed: Label,
    ) -> Result<(), Error> {
        self.bits(code, field, failed)?;
        if field.is_swapped(Machine::NATIVE) {
            code.swap_bytes(R0, field.size as u8);
        }
        if field.signed {
            code.keep_bits(R0, 0, 8 * field.size as u8, true);
        }
        Ok(())
    }

    /// Copies a field to the `room` bytes of stack at `to`. A string is cut to leave room for its NUL.
    pub(super) fn copy(
        &self,
        code: &mut Assembler,
        field: &Field,
        (to, room): (i16, usize),
        failed: Label,
    ) -> Result<(), Error> {
        if is_number(field) {
            self.bits(code, field, failed)?;
            code.store(Width::U64, FRAME, to, R0);
            return Ok(());
        }
        let mut memory = Memory::Kernel;
        match (self.argument(field), field.kind) {
            (Some(argument), _) => {
                self.context.fetch_string(
                    code,
                    argument,
                    (room as i32, (FRAME, to)),
                    SPARE,
                    failed,
                )?;
                memory = if let Shape::String(own) = argument.shape { own } else { memory };
            }
            (_, FieldKind::DataLoc | FieldKind::RelLoc) => {
                code.load(Width::U16, R0, CONTEXT, field.offset as i16);
                if field.kind == FieldKind::RelLoc {
                    code.apply(Add, R0, (field.offset + field.size) as i32);
                }
                code.set_sum(R3, CONTEXT, R0);
                code.set(R2, room as i32);
            }
            _ => {
                code.set_sum(R3, CONTEXT, field.offset as i32);
                code.set(R2, room.min(field.size + usize::from(field.is_string())) as i32);
            }
        }
        code.set_sum(R1, FRAME, i32::from(to));
        if field.is_string() {
            code.read_string(memory);
        } else {
            code.call(Helper::bpf_probe_read_kernel);
        }
        code.jump_if(R0, BelowSigned, 0, failed);
        Ok(())
    }
}
