//! Code that prepares what a probe's program is called with: its arguments, and its registers.

use probeline_ctypes::arch::Architecture;
use probeline_symbols::probes::fetch::{Argument, Memory, Shape, Step};
use probeline_sys::bpf::instruction::{FRAME, R0, R1, R2, R3, R4, R5, R6};

use super::assembler::Assembler;
use super::assembler::Condition::*;
use super::assembler::Operation::Add;
use super::assembler::Width::*;
use super::frame::Frame;
use super::variant::Variant;
use super::{Context, Error};

/// The most stack that the copy of a string gets, and the least.
const STRING_SIZES: (i16, i16) = (256, 16);
/// Stack that strings leave for the calls that the program makes.
const RESERVE: i16 = 96;

const NATIVE: &Architecture = Architecture::NATIVE;
/// The part of `pt_regs` that a program may read.
const REGISTERS_SIZE: i16 = NATIVE.registers_size;

/// Where the real context is saved, relative to the substitute registers that a program is given.
pub(super) const REAL_CONTEXT: i16 = -8;

/// Where on the stack the prologue leaves things.
pub(super) struct Prologue {
    /// Each argument's value, or its string's copy.
    places: Vec<(i16, Option<Memory>)>,
    string_size: i16,
    registers: Option<i16>,
    /// Room for one read at a time.
    spare: i16,
}

impl Prologue {
    /// Returns `None` if the program requires no prologue.
    pub fn plan(variants: &[Variant], frame: &mut Frame) -> Result<Option<Self>, Error> {
        let has_registers = variants.iter().any(|variant| variant.registers.is_some());
        let arguments = variants.first().map_or(&[][..], |first| &first.arguments);
        if arguments.is_empty() && !has_registers {
            return Ok(None);
        }
        let registers =
            if has_registers { Some(frame.take(REGISTERS_SIZE - REAL_CONTEXT)?) } else { None };
        let spare = frame.take(8)?;

        let string = |argument: &Argument| match argument.shape {
            Shape::String(memory) => Some(memory),
            _ => None,
        };
        let strings = arguments.iter().filter_map(string).count().max(1) as i16;
        let room = frame.room() - RESERVE - 8 * arguments.len() as i16;
        let string_size = ((room / strings) & !7).clamp(STRING_SIZES.1, STRING_SIZES.0);
        let places = arguments.iter().map(string).map(|string| {
            Ok((frame.take(if string.is_some() { string_size } else { 8 })?, string))
        });
        let places = places.collect::<Result<_, _>>()?;
        let registers = registers.map(|start| start - REAL_CONTEXT);
        Ok(Some(Self { places, string_size, registers, spare }))
    }

    pub fn replaces_context(&self) -> bool {
        self.registers.is_some()
    }

    /// With the context in `r6`, fills `r1` to `r5`.
    pub fn assemble(
        &self,
        code: &mut Assembler,
        variants: &[Variant],
        context: &Context,
    ) -> Result<(), Error> {
        let fetched = code.label();
        for (index, variant) in variants.iter().enumerate() {
            let next = code.label();
            if index + 1 < variants.len() {
                code.cookie_slot();
                code.jump_if(R0, NotEqual, variant.cookie as i32, next);
            }
            if let Some(registers) = self.registers {
                self.fill_registers(code, registers, variant, context)?;
            }
            self.fetch_arguments(code, variant, context)?;
            code.jump(fetched);
            code.place(next);
        }
        code.place(fetched);

        match self.registers {
            Some(registers) => code.set_sum(R1, FRAME, i32::from(registers)),
            None => code.set(R1, R6),
        }
        for (number, register) in [R3, R4, R5].into_iter().enumerate().take(self.places.len()) {
            self.load(code, number)?;
            code.set(register, R0);
        }
        Ok(())
    }

    /// Puts an argument in `r0`, and changes no other register.
    pub fn load(&self, code: &mut Assembler, number: usize) -> Result<(), Error> {
        match *self.places.get(number).ok_or(Error::NoSuchArgument(number))? {
            (copy, Some(_)) => code.set_sum(R0, FRAME, i32::from(copy)),
            (value, None) => code.load(U64, R0, FRAME, value),
        }
        Ok(())
    }

    fn fill_registers(
        &self,
        code: &mut Assembler,
        start: i16,
        variant: &Variant,
        context: &Context,
    ) -> Result<(), Error> {
        code.store(U64, FRAME, start + REAL_CONTEXT, R6);
        for offset in (0..REGISTERS_SIZE).step_by(8) {
            match context {
                &Context::Trampoline { is_return } if offset == NATIVE.sp as i16 => {
                    // The context lies on the stack, in one place from entry to return.
                    code.set(R0, R6);
                    code.obscure(R0);
                    code.apply(Add, R0, i32::from(is_return) * NATIVE.return_address_size as i32);
                }
                Context::Trampoline { .. } => code.set(R0, 0),
                _ => code.load(U64, R0, R6, offset),
            }
            code.store(U64, FRAME, start + offset, R0);
        }
        for (offset, fetch) in variant.registers.iter().flatten() {
            let absent = code.label();
            context.fetch(code, fetch, self.spare, absent)?;
            // The program reads it through a pointer. Before Linux 6.8 the verifier then loses track,
            // and compiles in what it knows of one variant's value for all of them.
            code.obscure(R0);
            code.store(U64, FRAME, start + *offset as i16, R0);
            code.place(absent);
        }
        Ok(())
    }

    /// Fills the places of some arguments with zeros.
    fn clear(&self, code: &mut Assembler, is_chosen: impl Fn(usize) -> bool) {
        for (_, &(place, string)) in self.places.iter().enumerate().filter(|it| is_chosen(it.0)) {
            code.set(R3, 0);
            let Some(memory) = string else {
                code.store(U64, FRAME, place, R3);
                continue;
            };
            code.set_sum(R1, FRAME, i32::from(place));
            code.set(R2, i32::from(self.string_size));
            code.read_string(memory); // A failed read leaves zeros.
        }
    }

    /// Leaves `err` in `r2`.
    fn fetch_arguments(
        &self,
        code: &mut Assembler,
        variant: &Variant,
        context: &Context,
    ) -> Result<(), Error> {
        let (failed, done) = (code.label(), code.label());
        // The program may read all of a copy, and a length leaves the rest of it unwritten.
        self.clear(code, |number| variant.arguments[number].length.is_some());
        // The verifier refuses code that nothing leads to, so this jump is always there.
        code.set(R2, 0);
        code.jump_if(R2, NotEqual, 0, failed);
        for (argument, &(place, string)) in variant.arguments.iter().zip(&self.places) {
            if let Some(memory) = string {
                let room = (self.string_size.into(), (FRAME, place));
                context.fetch_string(code, argument, room, self.spare, failed)?;
                code.set_sum(R1, FRAME, i32::from(place));
                code.read_string(memory);
                code.jump_if(R0, BelowSigned, 0, failed);
            } else {
                let mut fetch = argument.fetch.clone();
                fetch.steps.retain(|step| !matches!(step, Step::SwapBytes(_)));
                context.fetch(code, &fetch, self.spare, failed)?;
                code.store(U64, FRAME, place, R0);
            }
        }
        code.set(R2, 0);
        code.jump(done);

        code.place(failed);
        self.clear(code, |_| true);
        code.set(R2, 1);
        code.place(done);
        Ok(())
    }
}
