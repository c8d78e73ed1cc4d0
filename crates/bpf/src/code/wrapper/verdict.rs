//! The code behind a program, which acts on its result.

use std::os::fd::RawFd;

use probeline_sys::bpf::instruction::{
    FRAME, Instruction, R0, R1, R2, R3, R6, R7, Register, opcode,
};

use super::Wrapper;
use crate::code::Error;
use crate::code::assembler::Assembler;
use crate::code::assembler::Condition::*;
use crate::code::assembler::Width::U64;
use crate::code::frame::Frame;
use crate::control::Statistic;
use crate::helper::Helper;

/// What becomes of a program's result.
#[derive(Clone, Copy)]
pub enum Verdict {
    /// Nothing.
    Ignored,
    /// The kernel gets it, and keeps its event's sample unless it is zero.
    Returned,
    /// Unless it is zero, an emitter runs.
    Emitted {
        /// A program array.
        emitters: RawFd,
        /// The emitter's slot there. `None` if that is the attachment's cookie.
        slot: Option<u32>,
    },
    /// Like `Emitted`, but each variant's emitter is inlined, because the program may not make a
    /// tail call.
    EmittedInPlace,
    /// Like `EmittedInPlace`, for a program of ours whose emitters are tallies. They get all 64 bits
    /// of its result in `r7`, and its runs are not counted.
    Tallied,
}

/// Where the context is saved until the program's result is handled.
#[derive(Clone, Copy)]
pub(super) enum SavedContext {
    Register(Register),
    Stack(i16),
}

impl Wrapper<'_> {
    pub(super) fn save_context(&self, frame: &mut Frame) -> Result<Option<SavedContext>, Error> {
        Ok(match (self.verdict, frame.spare_register) {
            (Verdict::Ignored | Verdict::Returned, _) => None,
            (_, Some(register)) => Some(SavedContext::Register(register)),
            (_, None) => Some(SavedContext::Stack(frame.take(8)?)),
        })
    }

    /// Writes the code that acts on the program's result. It may overwrite the program's registers
    /// and stack.
    pub(super) fn handle_result(
        &self,
        code: &mut Assembler,
        frame: &Frame,
        kept: Option<SavedContext>,
    ) -> Result<(), Error> {
        let leave = code.label();
        if let Verdict::Ignored = self.verdict {
            code.set(R0, 0);
        }
        match kept {
            Some(SavedContext::Register(register)) => code.set(R6, register),
            Some(SavedContext::Stack(offset)) => code.load(U64, R6, FRAME, offset),
            None => {}
        }
        match self.verdict {
            Verdict::Tallied => code.set(R7, R0),
            // The result is an `int`: the high half may hold anything.
            _ => code.set_32(R7, R0),
        }
        self.change_nesting(code, frame, -1)?;
        match self.verdict {
            Verdict::Ignored => {}
            Verdict::Returned => {
                code.jump_if(R7, Equal, 0, leave);
                self.stats.count(code, Statistic::Emitted);
                code.return_with(1);
            }
            Verdict::Emitted { emitters, slot } => {
                code.jump_if(R7, Equal, 0, leave);
                if let Some(slot) = slot {
                    code.set(R3, slot as i32);
                } else {
                    code.cookie_slot();
                    code.set(R3, R0);
                }
                code.set(R1, R6);
                code.set_map(R2, emitters);
                code.call(Helper::bpf_tail_call);
            }
            Verdict::EmittedInPlace | Verdict::Tallied => {
                code.jump_if(R7, Equal, 0, leave);
                for variant in self.variants.iter().filter(|it| !it.emitter.is_empty()) {
                    let next = code.label();
                    if self.variants.len() > 1 {
                        code.cookie_slot();
                        code.jump_if(R0, NotEqual, variant.cookie as i32, next);
                    }
                    code.set(R1, R6);
                    for &instruction in &variant.emitter {
                        code.copy(instruction);
                    }
                    code.place(next);
                }
            }
        }
        code.place(leave);
        code.return_with(self.context.harmless_result());
        Ok(())
    }

    /// Writes `ending`, which calls `bpf_throw` or leaves the exception callback, and so hands a
    /// result straight to the hook. The context is gone by then, so no sample can be made.
    pub(super) fn handle_thrown_result(
        &self,
        code: &mut Assembler,
        frame: &Frame,
        ending: Instruction,
    ) -> Result<(), Error> {
        let (result, counted) = (if ending.opcode == opcode::EXIT { R0 } else { R1 }, code.label());
        code.set_32(R7, result);
        self.change_nesting(code, frame, -1)?;
        code.jump_if(R7, Equal, 0, counted);
        match (self.verdict, self.variants.iter().find_map(|variant| variant.event)) {
            (Verdict::Returned, _) => {
                self.stats.count(code, Statistic::Emitted);
                code.set(R7, 1);
            }
            (_, Some(event)) => self.stats.lose_thrown(code, event),
            (_, None) => {}
        }
        code.place(counted);
        match self.verdict {
            Verdict::Returned => code.set(result, R7),
            _ => code.set(result, self.context.harmless_result()),
        }
        code.copy(ending);
        Ok(())
    }
}
