//! The code that replaces a program's calls of helpers.

use probeline_symbols::probes::fetch::{Fetch, Start};
use probeline_sys::bpf::instruction::{FRAME, Instruction, R0, R1, R2, R5, R6};

use super::Wrapper;
use crate::code::assembler::Assembler;
use crate::code::assembler::Condition::*;
use crate::code::assembler::Width::U64;
use crate::code::frame::Frame;
use crate::code::prologue::{Prologue, REAL_CONTEXT};
use crate::code::ring_buffer::Stamper;
use crate::code::stats::OutputMaps;
use crate::code::{Error, usdt};
use crate::control::Statistic;
use crate::helper::Helper;

/// `probe_argument(N)` calls the helper with this number plus N, which no kernel has.
const PROBE_ARGUMENTS: std::ops::Range<i32> = 0x7072_0000..0x7073_0000;
/// No kernel has this one either. The built-in programs call it as `is_recorded_cpu()`.
const IS_RECORDED_CPU: i32 = 0x6370_7500;

const E2BIG: i32 = 7;

/// Whether a program asks for itself if its CPU is recorded.
pub fn chooses_its_cpus(program: &[Instruction]) -> bool {
    program.iter().any(|instruction| instruction.helper() == Some(IS_RECORDED_CPU))
}

impl Wrapper<'_> {
    pub(super) fn stamper<'s>(&'s self, frame: &'s Frame) -> Stamper<'s> {
        Stamper { stats: self.stats, rings: self.rings, namespace: self.namespace, frame }
    }

    /// Writes the replacement for a call of the helper `number`.
    pub(super) fn call(
        &self,
        code: &mut Assembler,
        call: Instruction,
        number: i32,
        frame: &Frame,
        prologue: Option<&Prologue>,
        is_entry: bool,
    ) -> Result<(), Error> {
        use Helper::*;
        if usdt::replace_call(code, number, self.variants, self.context, frame)? {
            return Ok(());
        }
        if number == IS_RECORDED_CPU {
            code.test_cpu(self.stats.control);
            return Ok(());
        }
        if PROBE_ARGUMENTS.contains(&number) {
            let argument = (number - PROBE_ARGUMENTS.start) as usize;
            let prologue = prologue.ok_or(Error::NoSuchArgument(argument))?;
            return if is_entry {
                prologue.load(code, argument)
            } else {
                Err(Error::ArgumentOutOfReach)
            };
        }
        if prologue.is_some_and(Prologue::replaces_context)
            && Helper::from_number(number).is_some_and(Helper::takes_context)
        {
            code.load(U64, R1, R1, REAL_CONTEXT);
        }
        let stamper = self.stamper(frame);
        match Helper::from_number(number) {
            Some(bpf_perf_event_output) => self.output(code, call, frame)?,
            Some(bpf_ringbuf_output) if self.has_dynamic_pointers => stamper.output(code)?,
            Some(bpf_ringbuf_output) => stamper.output_of_constant_size(code)?,
            Some(bpf_ringbuf_reserve_dynptr) => stamper.reserve_dynamic(code)?,
            Some(bpf_ringbuf_submit | bpf_ringbuf_submit_dynptr) => {
                code.copy(call);
                self.stats.count(code, Statistic::Emitted);
            }
            Some(bpf_trace_printk | bpf_trace_vprintk) => {
                code.copy(call);
                self.stats.count(code, Statistic::Prints);
            }
            Some(bpf_get_attach_cookie) if self.hides_cookie => code.set(R0, 0),
            Some(bpf_get_func_ip) if self.context.is_in_user_space() => {
                self.give_function_address(code, frame)?;
            }
            _ => code.copy(call),
        }
        Ok(())
    }

    /// The kernel does not check that a sample fits in its 16-bit size, and would damage the ring.
    fn output(&self, code: &mut Assembler, call: Instruction, frame: &Frame) -> Result<(), Error> {
        let done = code.label();
        let mut saved = 0;
        for sink in self.arrays {
            let fits = code.label();
            code.jump_if(R5, AtMost, sink.longest as i32, fits);
            if self.arrays.len() > 1 {
                code.set_map(R0, sink.map);
                code.jump_if(R2, NotEqual, R0, fits);
            }
            self.stats.lose_oversized(code, sink.event);
            code.set(R0, -E2BIG);
            code.jump(done);
            code.place(fits);
        }
        if self.arrays.len() > 1 {
            saved = frame.borrow(8)?;
            code.store(U64, FRAME, saved, R2);
        }
        code.copy(call);
        self.stats.account(code, OutputMaps { sinks: self.arrays, saved });
        code.place(done);
        Ok(())
    }

    /// The kernel would give the address of the instruction, which may be one of the returns.
    fn give_function_address(&self, code: &mut Assembler, frame: &Frame) -> Result<(), Error> {
        let (saved, done) = (frame.borrow(16)?, code.label());
        code.store(U64, FRAME, saved, R6);
        code.set(R6, R1);
        let address = Fetch { start: Start::ProbedAddress, steps: Vec::new() };
        self.context.fetch(code, &address, saved + 8, done)?;
        code.place(done);
        code.load(U64, R6, FRAME, saved);
        Ok(())
    }
}
