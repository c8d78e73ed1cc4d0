//! Code that counts a program's runs, and what became of each thing that it sent.
//!
//! It changes only `r1` and `r2`, and calls nothing, so it fits behind any call.

use std::os::fd::RawFd;

use probeline_sys::bpf::instruction::{FRAME, R0, R1, R2};

use super::assembler::Assembler;
use super::assembler::Condition::*;
use super::assembler::Operation::*;
use super::assembler::Width::U64;
use crate::control::{CACHE_LINE, Control, SHARDS, Statistic};

const ENOENT: i32 = 2;
const ENOSPC: i32 = 28;
const ECANCELED: i32 = 125;

/// Where one program's counts go.
#[derive(Clone, Copy)]
pub struct ProgramStats {
    /// The object's shared memory.
    pub control: Control,
    /// The program's index in its object.
    pub program: u32,
    /// Whether all CPUs are recorded, so that an empty slot of a perf event array is a loss.
    pub every_cpu: bool,
}

/// A map that a program sends samples to, and the event that they are recorded as.
#[derive(Clone, Copy)]
pub struct Sink {
    /// The map's descriptor.
    pub map: RawFd,
    /// The event's index.
    pub event: u32,
    /// The size of the longest payload that always fits in one of its samples.
    pub longest: u32,
}

/// Which map a call has written to.
#[derive(Clone, Copy)]
pub(super) struct OutputMaps<'a> {
    /// The maps that it may have been.
    pub sinks: &'a [Sink],
    /// Where on the stack the map was saved. Not used unless there are several.
    pub saved: i16,
}

impl ProgramStats {
    pub(super) fn count(self, code: &mut Assembler, statistic: Statistic) {
        self.locate(code, statistic);
        code.increment();
    }

    /// Points `r1` at a copy of a statistic. Each task has a kernel stack of its own, so the frame's
    /// address spreads CPUs over the copies without a call to ask for the CPU.
    fn locate(self, code: &mut Assembler, statistic: Statistic) {
        const STACK_BITS: i32 = 14;
        const GOLDEN_RATIO: i32 = 0x61c8_8647;
        code.set_32(R2, FRAME);
        code.apply(ShiftRight, R2, STACK_BITS);
        code.apply(Multiply, R2, GOLDEN_RATIO);
        code.apply(ShiftRight, R2, (32 - (SHARDS * CACHE_LINE).ilog2()) as i32);
        code.apply(And, R2, ((SHARDS - 1) * CACHE_LINE) as i32);
        code.set_map_value(
            R1,
            self.control.map,
            self.control.layout.statistic(self.program, statistic),
        );
        code.apply(Add, R1, R2);
    }

    /// Counts the result of `bpf_perf_event_output`, which is in `r0`.
    pub(super) fn account(self, code: &mut Assembler, written: OutputMaps) {
        let (failed, full, done) = (code.label(), code.label(), code.label());
        code.jump_if(R0, NotEqual, 0, failed);
        self.count(code, Statistic::Emitted);
        code.jump(done);

        code.place(failed);
        if !self.every_cpu {
            code.jump_if(R0, Equal, -ENOENT, done);
        }
        code.jump_if(R0, Equal, -ENOSPC, full); // The kernel counts that for the event itself.
        self.locate(code, Statistic::Error);
        code.store(U64, R1, 0, R0);
        self.count_unsent(code, written);
        code.place(full);
        self.count(code, Statistic::Lost);
        code.place(done);
    }

    /// Counts a loss that the kernel does not.
    pub(super) fn lose(self, code: &mut Assembler, written: OutputMaps) {
        self.count_unsent(code, written);
        self.count(code, Statistic::Lost);
    }

    /// Counts a payload that is too long for a sample.
    pub(super) fn lose_oversized(self, code: &mut Assembler, event: u32) {
        code.set_map_value(R1, self.control.map, self.control.layout.oversized(event));
        code.increment();
        self.count(code, Statistic::Lost);
    }

    /// Counts a hit that was selected by a program that then threw. Its error is `ECANCELED`.
    pub(super) fn lose_thrown(self, code: &mut Assembler, event: u32) {
        self.locate(code, Statistic::Error);
        code.store(U64, R1, 0, -ECANCELED);
        code.set_map_value(R1, self.control.map, self.control.layout.unsent(event));
        code.increment();
        self.count(code, Statistic::Lost);
    }

    fn count_unsent(self, code: &mut Assembler, OutputMaps { sinks, saved }: OutputMaps) {
        for sink in sinks {
            let another = code.label();
            if sinks.len() > 1 {
                code.load(U64, R1, FRAME, saved);
                code.set_map(R2, sink.map);
                code.jump_if(R1, NotEqual, R2, another);
            }
            code.set_map_value(R1, self.control.map, self.control.layout.unsent(sink.event));
            code.increment();
            code.place(another);
        }
    }
}
