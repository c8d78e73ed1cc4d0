//! The program that adds a hit to a row of totals, where an emitter would make a sample of it.
//!
//! Each CPU has its own copy of every row. A key starts with an epoch, which the recorder changes at
//! the end of an interval, so that it can take the old rows while programs add to new ones.

mod fields;
mod filter;
pub mod layout;

use std::os::fd::RawFd;

use probeline_perf_data::tracepoint::Field;
use probeline_syntax::filter::steps::Step;
use probeline_syntax::filter::{Expression, fields::Test};
use probeline_sys::bpf::instruction::{
    FRAME, Instruction, R0, R1, R2, R3, R4, R6 as CONTEXT, R7 as ROW, R8 as VALUE, R9 as SLOTTED,
    Register,
};

pub use self::fields::{Fields, can_read, is_number};
pub use self::filter::can_test;
use self::layout::{
    FixedRow, KEY_FAULTS, KEY_SLOT, KEY_TALLY, KeyPart, KeySource, NO_SLOT, ROW_COUNT, RowWord,
};
use super::assembler::Condition::*;
use super::assembler::Operation::*;
use super::assembler::Width::*;
use super::assembler::{Assembler, Label};
use super::filter::{KernelFacts, MissingMember, PERIOD, compiled};
use super::{Context, Error};
use crate::helper::Helper;

/// Eight bytes of stack for keys and reads. A sample's filter uses the next eight too.
const SPARE: i16 = -8;
/// Where the program's result is kept.
const RESULT: i16 = -24;
/// The stack below this has the key, and before that a filter's strings.
const BELOW_SPARE: i16 = -32;

/// In the shared memory, the epoch as a `u32`: 0 or 1.
pub const EPOCH: u32 = 0;
/// In the shared memory, a row of zeros.
pub const ZEROS: u32 = 8;

/// The maps that all of a run's tallies share.
#[derive(Clone, Copy)]
pub struct TallyMaps {
    /// A per-CPU hash of rows, if any tally has keys.
    pub table: Option<RawFd>,
    /// The size of its keys.
    pub key_size: usize,
    /// A per-CPU array with each tally's [`FixedRow`]s.
    pub fixed_rows: RawFd,
    /// An array whose only value has [`EPOCH`] and [`ZEROS`].
    pub shared: RawFd,
}

/// Where a measured value comes from.
#[derive(Clone, Debug)]
pub enum ValueSource {
    /// An integer field.
    Field(Field),
    /// A sample's period.
    Period,
    /// A field that the event lacks.
    Absent,
}

/// A value that is measured.
#[derive(Clone, Debug)]
pub struct Measured {
    /// Where it comes from.
    pub source: ValueSource,
    /// Whether it is added up.
    pub has_sum: bool,
    /// Whether the least and the greatest are kept.
    pub has_extremes: bool,
    /// Whether each slot of its histogram gets a row. Only one value can have that.
    pub has_slots: bool,
}

impl Measured {
    /// Whether it has a sign.
    pub fn is_signed(&self) -> bool {
        matches!(&self.source, ValueSource::Field(field) if field.signed)
    }
}

/// What is totalled of one event.
#[derive(Clone, Debug)]
pub struct Tally {
    /// Its number among the run's tallies.
    pub number: u32,
    /// What tells its rows apart.
    pub key: Vec<KeyPart>,
    /// What its rows have beside their counts.
    pub values: Vec<Measured>,
    /// The hits that count, of an event that has fields.
    pub filter: Expression<Test>,
    /// The samples that count, of one that has none.
    pub steps: Vec<Step>,
}

/// How a row is changed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Sharing {
    /// No other run can change it on this CPU before this one has ended.
    Exclusive,
    /// Another run can preempt this one.
    Preemptible,
    /// The same, on a kernel whose only atomic operation is adding.
    OnlyAtomicAdd,
}

impl Tally {
    /// Whether its rows are in the table. If not, it has only its [`FixedRow::Rest`].
    pub fn is_keyed(&self) -> bool {
        !self.key.is_empty() || self.values.iter().any(|value| value.has_slots)
    }

    /// The program for a hook. If the event has a field for the result, that must be in `r7`.
    pub fn assemble(
        &self,
        fields: Fields,
        maps: TallyMaps,
        sharing: Sharing,
    ) -> Result<Vec<Instruction>, Error> {
        let mut code = Assembler::default();
        let (kept, done) = (code.label(), code.label());
        fields.context.choose_stack(&mut code);
        code.set(CONTEXT, R1);
        if fields.result.is_some() {
            code.store(U64, FRAME, RESULT, ROW);
        }
        if !self.filter.is_always() {
            fields.test(&mut code, &self.filter, kept, done)?;
        }
        code.place(kept);
        Adder { tally: self, fields, maps, sharing, code: &mut code }.add_hit(done)?;
        code.place(done);
        code.return_with(fields.context.harmless_result());
        Ok(code.finish())
    }

    /// The program for the samples of a hardware or software event. It keeps none of them.
    pub fn assemble_for_samples(
        &self,
        maps: TallyMaps,
        kernel: &KernelFacts,
    ) -> Result<Vec<Instruction>, MissingMember> {
        let mut code = Assembler::default();
        let (kept, dropped, done) = (code.label(), code.label(), code.label());
        let fields =
            Fields { context: &Context::Sample, format: None, arguments: &[], result: None };
        code.set(CONTEXT, R1);
        let mut adder =
            Adder { tally: self, fields, maps, sharing: Sharing::Exclusive, code: &mut code };
        if !self.steps.is_empty() {
            compiled::test(adder.code, &self.steps, kernel, kept, dropped)?;
            adder.code.place(dropped);
            adder.code.look_up(
                maps.fixed_rows,
                FixedRow::Filtered.of(self.number) as i32,
                SPARE,
                done,
            );
            adder.code.set(ROW, R0);
            adder.increment(ROW_COUNT);
            adder.code.jump(done);
        }
        adder.code.place(kept);
        adder.add_hit(done).expect("a sample has no fields to fetch");
        code.place(done);
        code.return_with(0);
        Ok(code.finish())
    }
}

struct Adder<'a> {
    tally: &'a Tally,
    fields: Fields<'a>,
    maps: TallyMaps,
    sharing: Sharing,
    code: &'a mut Assembler,
}

impl Adder<'_> {
    /// Where a byte of the key is on the stack.
    fn in_key(&self, offset: usize) -> i16 {
        BELOW_SPARE - (self.maps.key_size - offset) as i16
    }

    fn add_hit(&mut self, done: Label) -> Result<(), Error> {
        let found = self.code.label();
        if let Some(table) = self.maps.table.filter(|_| self.tally.is_keyed()) {
            self.build_key()?;
            // Another CPU may be adding the same key, so both add zeros and then look again.
            let key = self.in_key(0);
            self.code.look_up_or_add(table, key, (self.maps.shared, ZEROS), found);
            self.code.jump_if(R0, NotEqual, 0, found);
        }
        self.load_epoch_plus(FixedRow::Rest(0).of(self.tally.number));
        self.code.store(U32, FRAME, SPARE, R0);
        self.code.look_up_key(self.maps.fixed_rows, SPARE);
        self.code.jump_if(R0, Equal, 0, done);
        self.code.place(found);
        self.code.set(ROW, R0);
        self.increment(ROW_COUNT);
        (0..self.tally.values.len()).try_for_each(|index| self.add_value(index))
    }

    fn load_epoch_plus(&mut self, addend: u32) {
        self.code.set_map_value(R1, self.maps.shared, EPOCH);
        self.code.load(U32, R0, R1, 0);
        self.code.apply(Add, R0, addend as i32);
    }

    fn build_key(&mut self) -> Result<(), Error> {
        let (start, faults) = (self.in_key(0), self.in_key(KEY_FAULTS));
        clear(self.code, start, self.maps.key_size);
        for (index, part) in self.tally.key.iter().enumerate() {
            let failed = self.code.label();
            self.read_part(part, failed)?;
            on_failure(self.code, failed, |code| {
                code.load(U16, R0, FRAME, faults);
                code.apply(Or, R0, 1 << index);
                code.store(U16, FRAME, faults, R0);
            });
        }
        if let Some(value) = self.tally.values.iter().find(|value| value.has_slots) {
            let (failed, slot) = (self.code.label(), self.in_key(KEY_SLOT));
            self.read_value(value, failed)?;
            self.code.set(SLOTTED, R0);
            find_slot(self.code, value.is_signed());
            self.code.store(U16, FRAME, slot, R0);
            on_failure(self.code, failed, |code| {
                code.set(SLOTTED, 0);
                code.store(U16, FRAME, slot, i32::from(NO_SLOT));
            });
        }
        self.load_epoch_plus(2 * self.tally.number);
        let at = self.in_key(KEY_TALLY);
        self.code.store(U32, FRAME, at, R0);
        Ok(())
    }

    fn read_part(&mut self, part: &KeyPart, failed: Label) -> Result<(), Error> {
        let to = self.in_key(part.offset);
        let code = &mut *self.code;
        match &part.source {
            KeySource::Absent => return Ok(()),
            KeySource::Field(field) => {
                return self.fields.copy(code, field, (to, part.size), failed);
            }
            &KeySource::Name(Some(offset)) => {
                code.call(Helper::bpf_get_current_task_btf);
                for half in [0, 8] {
                    code.load(U64, R1, R0, offset + half);
                    code.store(U64, FRAME, to + half, R1);
                }
                return Ok(());
            }
            KeySource::Name(None) => {
                code.copy_name(to);
                return Ok(());
            }
            KeySource::KernelStack => {
                code.set(R1, CONTEXT);
                code.set_sum(R2, FRAME, i32::from(to));
                code.set(R3, part.size as i32);
                code.set(R4, 0);
                code.call(Helper::bpf_get_stack);
                code.jump_if(R0, BelowSigned, 0, failed);
                return Ok(());
            }
            KeySource::Process => {
                code.call(Helper::bpf_get_current_pid_tgid);
                code.apply(ShiftRight, R0, 32);
            }
            KeySource::Thread => {
                code.call(Helper::bpf_get_current_pid_tgid);
                code.set_32(R0, R0);
            }
            KeySource::User => {
                code.call(Helper::bpf_get_current_uid_gid);
                code.set_32(R0, R0);
            }
            KeySource::Cpu => code.call(Helper::bpf_get_smp_processor_id),
            KeySource::Cgroup => code.call(Helper::bpf_get_current_cgroup_id),
            KeySource::Function => code.cookie_function(),
        }
        code.store(U64, FRAME, to, R0);
        Ok(())
    }

    fn read_value(&mut self, value: &Measured, failed: Label) -> Result<(), Error> {
        match &value.source {
            ValueSource::Field(field) => self.fields.number(self.code, field, failed)?,
            ValueSource::Period => self.code.load(U64, R0, CONTEXT, PERIOD),
            ValueSource::Absent => self.code.set(R0, 0),
        }
        Ok(())
    }

    fn add_value(&mut self, index: usize) -> Result<(), Error> {
        let (value, failed) = (&self.tally.values[index], self.code.label());
        if value.has_slots {
            let slot = self.in_key(KEY_SLOT);
            self.code.load(U16, R0, FRAME, slot);
            self.code.jump_if(R0, Equal, i32::from(NO_SLOT as u16), failed);
            self.code.set(VALUE, SLOTTED);
        } else {
            self.read_value(value, failed)?;
            self.code.set(VALUE, R0);
        }
        if value.has_sum {
            let is_small = self.code.label();
            let shift = if value.is_signed() { ShiftRightSigned } else { ShiftRight };
            // With its sign, the low half of a small negative value is small too.
            self.code.set(R1, VALUE);
            self.code.apply(ShiftLeft, R1, 32);
            self.code.apply(shift, R1, 32);
            self.code.set(R3, R1);
            self.add(RowWord::SumLow.of(index), R1);
            self.code.apply(ShiftRight, R3, 63);
            self.code.set(R1, VALUE);
            self.code.apply(shift, R1, 32);
            self.code.apply(Add, R1, R3);
            self.code.jump_if(R1, Equal, 0, is_small);
            self.add(RowWord::SumHigh.of(index), R1);
            self.code.place(is_small);
        }
        if value.has_extremes {
            self.code.set_64(R1, u64::from(value.is_signed()) << 63);
            self.code.apply(Xor, VALUE, R1);
            self.raise(RowWord::Most.of(index));
            self.code.apply(Xor, VALUE, -1);
            self.raise(RowWord::Least.of(index));
        }
        if self.code.is_used(failed) {
            let next = self.code.label();
            self.code.jump(next);
            self.code.place(failed);
            self.increment(RowWord::Missing.of(index));
            self.code.place(next);
        }
        Ok(())
    }

    fn increment(&mut self, offset: usize) {
        self.code.set(R1, 1);
        self.add(offset, R1);
    }

    fn add(&mut self, offset: usize, addend: Register) {
        if self.sharing == Sharing::Exclusive {
            self.code.load(U64, R2, ROW, offset as i16);
            self.code.apply(Add, R2, addend);
            self.code.store(U64, ROW, offset as i16, R2);
        } else {
            self.code.atomic_add(U64, ROW, offset as i16, addend);
        }
    }

    /// Raises a word of the row to the value.
    fn raise(&mut self, offset: usize) {
        // Each further try takes a preemption within three instructions.
        const TRIES: usize = 4;
        let (code, offset) = (&mut *self.code, offset as i16);
        let done = code.label();
        code.load(U64, R0, ROW, offset);
        if self.sharing == Sharing::Preemptible {
            for _ in 0..TRIES {
                code.jump_if(VALUE, AtMost, R0, done);
                code.set(R1, R0);
                code.compare_and_exchange(ROW, offset, VALUE);
                code.jump_if(R0, Equal, R1, done);
            }
        } else {
            code.jump_if(VALUE, AtMost, R0, done);
            code.store(U64, ROW, offset, VALUE);
        }
        code.place(done);
    }
}

fn clear(code: &mut Assembler, start: i16, size: usize) {
    // Old verifiers know that a word holds zero only if it is stored from a register.
    code.set(R0, 0);
    for offset in (start..start + size as i16).step_by(8) {
        code.store(U64, FRAME, offset, R0);
    }
}

/// Writes the code for a failed read, if any read can fail.
fn on_failure(code: &mut Assembler, failed: Label, handle: impl FnOnce(&mut Assembler)) {
    if code.is_used(failed) {
        let next = code.label();
        code.jump(next);
        code.place(failed);
        handle(code);
        code.place(next);
    }
}

/// Turns the value in `r0` into its slot: four for each power of two, negated for a negative value.
/// It has no branches, each of which would double the verifier's work.
fn find_slot(code: &mut Assembler, is_signed: bool) {
    let (exponent, rest, step, sign) = (R1, R2, R3, R4);
    let negate_if_negative = |code: &mut Assembler| {
        if is_signed {
            code.apply(Xor, R0, sign);
            code.apply(Subtract, R0, sign);
        }
    };
    code.set(sign, R0);
    code.apply(ShiftRightSigned, sign, 63);
    code.obscure(sign);
    negate_if_negative(code);
    code.set(exponent, 0);
    code.set(rest, R0);
    code.apply(ShiftRight, rest, 2);
    for bit in (0..6).rev() {
        // This is 2^bit if the rest has more bits than that, and otherwise zero.
        code.set(step, rest);
        code.apply(ShiftRight, step, 1 << bit);
        code.apply(Multiply, step, -1);
        code.apply(ShiftRight, step, 63);
        code.apply(ShiftLeft, step, bit);
        code.apply(ShiftRight, rest, step);
        code.apply(Add, exponent, step);
    }
    code.apply(ShiftRight, R0, exponent);
    code.apply(ShiftLeft, exponent, 2);
    code.apply(Add, R0, exponent);
    negate_if_negative(code);
}
