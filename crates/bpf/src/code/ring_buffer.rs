//! Code that ends each record of a BPF ring buffer with when and where it was made.
//!
//! A sample requires its time, thread and CPU, and the kernel's ring buffers store none of them.

use std::mem::offset_of;

use probeline_sys::bpf::instruction::{FRAME, Instruction, R0, R1, R2, R3, R4, R5, Register};
use zerocopy::{FromBytes, Immutable, KnownLayout};

use super::Error;
use super::assembler::Condition::*;
use super::assembler::Operation::Add;
use super::assembler::Width::*;
use super::assembler::{Assembler, Label};
use super::frame::Frame;
use super::stats::{OutputMaps, ProgramStats, Sink};
use crate::control::{PidNamespace, Statistic};
use crate::helper::Helper;

const EAGAIN: i32 = 11;

/// The last bytes of a record.
#[repr(C)]
#[derive(Clone, Copy, FromBytes, Immutable, KnownLayout)]
pub struct Stamp {
    /// Nanoseconds on `CLOCK_MONOTONIC`.
    pub time: u64,
    /// The thread.
    pub tid: u32,
    /// Its process.
    pub pid: u32,
    /// The CPU.
    pub cpu: u64,
}

const STAMP_SIZE: i16 = size_of::<Stamp>() as i16;
const DYNAMIC_POINTER_SIZE: i16 = 16;

/// Replaces one call that starts a record.
pub(super) struct Stamper<'a> {
    pub stats: ProgramStats,
    pub rings: &'a [Sink],
    /// The namespace whose ids are recorded, unless it is the first.
    pub namespace: Option<PidNamespace>,
    pub frame: &'a Frame,
}

/// The stack that is borrowed: the stamp, and above it the call's arguments.
#[derive(Clone, Copy)]
struct Saved {
    stamp: i16,
}

impl Saved {
    fn argument(self, number: i16) -> i16 {
        self.stamp + STAMP_SIZE + 8 * (number - 1)
    }

    fn load(self, code: &mut Assembler, to: Register, number: i16) {
        code.load(U64, to, FRAME, self.argument(number));
    }
}

impl Stamper<'_> {
    /// `bpf_ringbuf_reserve(map, size, flags)`. `non_null` leads around the program's own test.
    pub fn reserve(
        &self,
        code: &mut Assembler,
        non_null: Option<(Vec<Instruction>, Label)>,
    ) -> Result<(), Error> {
        let (lost, done) = (code.label(), code.label());
        let saved = self.save_and_stamp(code, &[R1, R2, R3], 0)?;
        load_reservation(code, saved, 2);
        saved.load(code, R3, 3);
        code.call(Helper::bpf_ringbuf_reserve);
        code.jump_if(R0, Equal, 0, lost);
        copy_stamp(code, saved, 2);
        let (before, next) = non_null.unwrap_or((Vec::new(), done));
        for instruction in before {
            code.copy(instruction);
        }
        code.jump(next);
        code.place(lost);
        self.lose(code, saved);
        code.place(done);
        Ok(())
    }

    /// `bpf_ringbuf_reserve_dynptr(map, size, flags, pointer)`.
    pub fn reserve_dynamic(&self, code: &mut Assembler) -> Result<(), Error> {
        let (lost, done) = (code.label(), code.label());
        let saved = self.save_and_stamp(code, &[R1, R2, R3, R4], 0)?;
        load_reservation(code, saved, 2);
        saved.load(code, R3, 3);
        saved.load(code, R4, 4);
        code.call(Helper::bpf_ringbuf_reserve_dynptr);
        code.jump_if(R0, NotEqual, 0, lost);
        saved.load(code, R1, 4);
        write_stamp(code, saved, 2);
        code.jump(done);
        code.place(lost);
        self.lose(code, saved);
        code.place(done);
        Ok(())
    }

    /// `bpf_ringbuf_output(map, data, size, flags)`, whose size need not be a constant.
    pub fn output(&self, code: &mut Assembler) -> Result<(), Error> {
        let (lost, done) = (code.label(), code.label());
        let saved = self.save_and_stamp(code, &[R1, R2, R3, R4], DYNAMIC_POINTER_SIZE)?;
        let record = i32::from(saved.argument(5));
        load_reservation(code, saved, 3);
        code.set(R3, 0);
        code.set_sum(R4, FRAME, record);
        code.call(Helper::bpf_ringbuf_reserve_dynptr);
        code.set_sum(R1, FRAME, record);
        code.jump_if(R0, NotEqual, 0, lost);

        write_stamp(code, saved, 3);
        code.set_sum(R1, FRAME, record);
        code.set(R2, 0);
        saved.load(code, R3, 2);
        saved.load(code, R4, 3);
        code.set(R5, 0);
        code.call(Helper::bpf_dynptr_write);
        code.set_sum(R1, FRAME, record);
        saved.load(code, R2, 4);
        code.call(Helper::bpf_ringbuf_submit_dynptr);
        self.stats.count(code, Statistic::Emitted);
        code.set(R0, 0);
        code.jump(done);

        code.place(lost);
        code.set(R2, 0);
        code.call(Helper::bpf_ringbuf_discard_dynptr);
        self.lose(code, saved);
        code.set(R0, -EAGAIN);
        code.place(done);
        Ok(())
    }

    /// The same for a kernel without dynamic pointers, which reserves only constant sizes.
    pub fn output_of_constant_size(&self, code: &mut Assembler) -> Result<(), Error> {
        let (lost, done) = (code.label(), code.label());
        let saved = self.save_and_stamp(code, &[R1, R2, R3, R4], 8)?;
        load_reservation(code, saved, 3);
        code.set(R3, 0);
        code.call(Helper::bpf_ringbuf_reserve);
        code.jump_if(R0, Equal, 0, lost);
        code.store(U64, FRAME, saved.argument(5), R0);
        copy_stamp(code, saved, 3);
        code.set(R1, R0);
        saved.load(code, R2, 3);
        saved.load(code, R3, 2);
        code.call(Helper::bpf_probe_read_kernel);
        saved.load(code, R1, 5);
        saved.load(code, R2, 4);
        code.call(Helper::bpf_ringbuf_submit);
        self.stats.count(code, Statistic::Emitted);
        code.set(R0, 0);
        code.jump(done);

        code.place(lost);
        self.lose(code, saved);
        code.set(R0, -EAGAIN);
        code.place(done);
        Ok(())
    }

    fn save_and_stamp(
        &self,
        code: &mut Assembler,
        arguments: &[Register],
        extra: i16,
    ) -> Result<Saved, Error> {
        let saved =
            Saved { stamp: self.frame.borrow(STAMP_SIZE + 8 * arguments.len() as i16 + extra)? };
        for (number, &register) in (1..).zip(arguments) {
            code.store(U64, FRAME, saved.argument(number), register);
        }
        let field = |offset: usize| saved.stamp + offset as i16;
        code.call(Helper::bpf_ktime_get_ns);
        code.store(U64, FRAME, field(offset_of!(Stamp, time)), R0);
        code.call(Helper::bpf_get_smp_processor_id);
        code.store(U64, FRAME, field(offset_of!(Stamp, cpu)), R0);
        match self.namespace {
            Some(namespace) => code.ids_in(namespace, field(offset_of!(Stamp, tid))),
            None => {
                code.call(Helper::bpf_get_current_pid_tgid);
                code.store(U64, FRAME, field(offset_of!(Stamp, tid)), R0);
            }
        }
        Ok(saved)
    }

    fn lose(&self, code: &mut Assembler, saved: Saved) {
        self.stats.lose(code, OutputMaps { sinks: self.rings, saved: saved.argument(1) });
    }
}

/// Puts the map in `r1`, and in `r2` the argument with number `size` plus room for the stamp.
fn load_reservation(code: &mut Assembler, saved: Saved, size: i16) {
    saved.load(code, R1, 1);
    saved.load(code, R2, size);
    code.apply(Add, R2, i32::from(STAMP_SIZE));
}

/// Writes to the record at `r0`, behind as many bytes as the argument with number `size` says.
fn copy_stamp(code: &mut Assembler, saved: Saved, size: i16) {
    saved.load(code, R2, size);
    code.set_sum(R1, R0, R2);
    for offset in (0..STAMP_SIZE).step_by(8) {
        code.load(U64, R2, FRAME, saved.stamp + offset);
        code.store(U64, R1, offset, R2);
    }
}

/// Writes to the dynamic pointer at `r1`.
fn write_stamp(code: &mut Assembler, saved: Saved, size: i16) {
    saved.load(code, R2, size);
    code.set_sum(R3, FRAME, i32::from(saved.stamp));
    code.set(R4, i32::from(STAMP_SIZE));
    code.set(R5, 0);
    code.call(Helper::bpf_dynptr_write);
}
