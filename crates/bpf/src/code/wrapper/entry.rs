//! The code in front of a program, which decides whether it runs.

use std::os::fd::RawFd;

use probeline_sys::bpf::instruction::{FRAME, R0, R1, R2, R6};

use super::Wrapper;
use super::verdict::{SavedContext, Verdict};
use crate::code::assembler::Condition::*;
use crate::code::assembler::Width::*;
use crate::code::assembler::{Assembler, Label};
use crate::code::frame::Frame;
use crate::code::prologue::Prologue;
use crate::code::{Context, Error};
use crate::control::{ENABLED, Statistic};
use crate::helper::Helper;

/// When a program runs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Gate {
    /// Whenever it is reached, since its caller or its event has decided that.
    Open,
    /// While the recording is on.
    Recording,
    /// While the recording is on, for the recorded tasks.
    Target,
    /// While the recording is on, for the tasks in the cgroup with this id or below it.
    Cgroup(u64),
    /// The same for the only cgroup in this cgroup array, where the kernel tells no ids.
    CgroupArray(RawFd),
}

impl Wrapper<'_> {
    pub(super) fn enter(
        &self,
        code: &mut Assembler,
        frame: &Frame,
        kept: Option<SavedContext>,
        prologue: Option<&Prologue>,
    ) -> Result<(), Error> {
        code.set(R6, R1);
        if self.gate != Gate::Open {
            let (closed, open) = (code.label(), code.label());
            self.test_gate(code, closed)?;
            code.jump(open);
            code.place(closed);
            code.return_with(self.context.harmless_result());
            code.place(open);
        }
        // A program that a tail call reaches ends the run that its caller began.
        if self.gate != Gate::Open || *self.context == Context::Sample {
            self.change_nesting(code, frame, 1)?;
        }
        if !matches!(self.verdict, Verdict::Tallied) {
            self.stats.count(code, Statistic::Runs);
        }
        match kept {
            Some(SavedContext::Register(register)) => code.set(register, R6),
            Some(SavedContext::Stack(offset)) => code.store(U64, FRAME, offset, R6),
            None => {}
        }
        match prologue {
            Some(prologue) => prologue.assemble(code, self.variants, self.context)?,
            None => code.set(R1, R6),
        }
        Ok(())
    }

    fn test_gate(&self, code: &mut Assembler, closed: Label) -> Result<(), Error> {
        let control = self.stats.control;
        code.set_map_value(R1, control.map, ENABLED);
        code.load(U32, R0, R1, 0);
        code.jump_if(R0, Equal, 0, closed);
        match self.gate {
            Gate::Target => code.test_running_thread(control),
            Gate::Cgroup(id) => code.test_cgroup(id),
            Gate::CgroupArray(array) => {
                code.set_map(R1, array);
                code.set(R2, 0);
                code.call(Helper::bpf_current_task_under_cgroup);
            }
            Gate::Open | Gate::Recording => {}
        }
        if self.gate != Gate::Recording {
            code.jump_if(R0, Equal, 0, closed);
        }
        // A call can move between CPUs, so its marks are kept on all of them.
        if let Some(marks) = self.marks {
            super::marks::apply_guard(code, marks, self.stats, self.context, closed)?;
        }
        if self.is_for_chosen_cpus && control.layout.has_cpus {
            code.test_cpu(control);
            code.jump_if(R0, Equal, 0, closed);
        }
        Ok(())
    }

    pub(super) fn change_nesting(
        &self,
        code: &mut Assembler,
        frame: &Frame,
        change: i32,
    ) -> Result<(), Error> {
        let Some(nesting_counter) = self.nesting_counter else { return Ok(()) };
        let done = code.label();
        code.look_up(nesting_counter, 0, frame.borrow(8)?, done);
        code.set(R1, change);
        code.atomic_add(U64, R0, 0, R1);
        code.place(done);
        Ok(())
    }
}
