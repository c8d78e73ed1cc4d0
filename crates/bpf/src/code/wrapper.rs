//! A user's program with probeline's code in it: the gate and the prologue in front, the verdict
//! behind, and a count at each call that sends something.

use std::os::fd::RawFd;

use super::assembler::{Assembler, Condition::*, Operation::Add, Width::*};
use super::frame::Frame;
use super::helper::Helper;
use super::ledger::{Ledger, Sink, Written};
pub use super::prologue::Variant;
use super::prologue::{Prologue, REAL_CONTEXT};
use super::ring_buffer::Stamper;
use super::tracker::PidNamespace;
use super::{Context, Error, null_check, usdt};
use crate::control::{ENABLED, Tally};
use crate::instruction::{FRAME, Instruction, R0, R1, R2, R3, R6, R7, Register, opcode};

/// `probe_argument(N)` calls the helper with this number plus N, which no kernel has.
const PROBE_ARGUMENTS: std::ops::Range<i32> = 0x7072_0000..0x7073_0000;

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
}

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
}

/// All that the code around one program refers to.
pub struct Wrapper<'a> {
    /// Where its counts go.
    pub ledger: Ledger,
    /// When it runs.
    pub gate: Gate,
    /// What its hook gives it.
    pub context: &'a Context,
    /// How it is called at each of its places.
    pub variants: &'a [Variant],
    /// What becomes of its result.
    pub verdict: Verdict,
    /// Whether its attachments' cookies are probeline's, so that it must be shown 0.
    pub hides_cookie: bool,
    /// The object's perf event arrays that lead to the recording.
    pub arrays: &'a [Sink],
    /// The object's ring buffers.
    pub rings: &'a [Sink],
    /// The namespace whose ids are recorded, unless it is the first.
    pub namespace: Option<PidNamespace>,
    /// A per-CPU array whose only `u64` is to count the programs that are running.
    pub presence: Option<RawFd>,
}

/// A program with its wrapper.
pub struct Wrapped {
    /// All instructions.
    pub code: Vec<Instruction>,
    /// For each of the user's instructions, the range of those that stand for it.
    pub places: Vec<std::ops::Range<usize>>,
}

impl Wrapped {
    /// The index that an instruction had before wrapping, unless it is the wrapper's own.
    pub fn original(&self, at: usize) -> Option<usize> {
        let index = self.places.partition_point(|place| place.end <= at);
        self.places.get(index)?.contains(&at).then_some(index)
    }
}

/// Where the context waits for the verdict.
#[derive(Clone, Copy)]
enum Kept {
    Register(Register),
    Stack(i16),
}

impl Wrapper<'_> {
    /// Wraps a relocated program: its entry function, followed by those that it calls.
    pub fn wrap(&self, program: &[Instruction]) -> Result<Wrapped, Error> {
        let mut code = Assembler::default();
        let labels: Vec<_> = program.iter().map(|_| code.label()).collect();
        let verdict = code.label();
        let mut places = Vec::new();
        let mut prologue = None;

        for function in functions(program)? {
            let is_entry = function.start == 0;
            let mut frame = Frame::of(&program[function.clone()]);
            let mut kept = None;
            if is_entry {
                kept = self.keep_context(&mut frame)?;
                prologue = Prologue::plan(self.variants, &mut frame)?;
                self.enter(&mut code, &frame, kept, prologue.as_ref())?;
            }
            for (at, &instruction) in function.clone().zip(&program[function]) {
                code.place(labels[at]);
                let start = code.position();
                if let Some(target) = target(program, at)? {
                    code.copy_referring(instruction, labels[target]);
                } else if instruction.helper() == Some(Helper::RingReserve as i32) {
                    let non_null = null_check::after(program, at)
                        .and_then(|path| Some((path.before, *labels.get(path.next)?)));
                    self.stamper(&frame).reserve(&mut code, non_null)?;
                } else if let Some(number) = instruction.helper() {
                    self.call(&mut code, instruction, number, &frame, prologue.as_ref(), is_entry)?;
                } else if instruction.opcode == opcode::EXIT && is_entry {
                    code.jump(verdict);
                } else {
                    code.copy(instruction);
                }
                places.push(start..code.position());
            }
            if is_entry {
                code.place(verdict);
                self.judge(&mut code, &frame, kept)?;
            }
        }
        Ok(Wrapped { code: code.try_finish().map_err(|_| Error::TooLong)?, places })
    }

    fn keep_context(&self, frame: &mut Frame) -> Result<Option<Kept>, Error> {
        Ok(match (self.verdict, frame.spare_register) {
            (Verdict::Ignored | Verdict::Returned, _) => None,
            (_, Some(register)) => Some(Kept::Register(register)),
            (_, None) => Some(Kept::Stack(frame.take(8)?)),
        })
    }

    fn enter(
        &self,
        code: &mut Assembler,
        frame: &Frame,
        kept: Option<Kept>,
        prologue: Option<&Prologue>,
    ) -> Result<(), Error> {
        code.set(R6, R1);
        if self.gate != Gate::Open {
            let (control, closed, open) = (self.ledger.control, code.label(), code.label());
            code.set_map_value(R1, control.map, ENABLED);
            code.load(U32, R0, R1, 0);
            if self.gate != Gate::Recording {
                code.jump_if(R0, Equal, 0, closed);
            }
            match self.gate {
                Gate::Target => code.test_running_thread(control),
                Gate::Cgroup(id) => code.test_cgroup(id),
                Gate::Open | Gate::Recording => {}
            }
            code.jump_if(R0, NotEqual, 0, open);
            code.place(closed);
            code.return_with(self.context.harmless_result());
            code.place(open);
        }
        // A program that a tail call reaches ends the run that its caller began.
        if self.gate != Gate::Open || *self.context == Context::Sample {
            self.change_presence(code, frame, 1)?;
        }
        self.ledger.count(code, Tally::Runs);
        match kept {
            Some(Kept::Register(register)) => code.set(register, R6),
            Some(Kept::Stack(offset)) => code.store(U64, FRAME, offset, R6),
            None => {}
        }
        match prologue {
            Some(prologue) => prologue.assemble(code, self.variants, self.context)?,
            None => code.set(R1, R6),
        }
        Ok(())
    }

    fn change_presence(
        &self,
        code: &mut Assembler,
        frame: &Frame,
        change: i32,
    ) -> Result<(), Error> {
        let Some(presence) = self.presence else { return Ok(()) };
        let done = code.label();
        code.look_up(presence, 0, frame.borrow(8)?, done);
        code.set(R1, change);
        code.atomic(Add, U64, R0, R1);
        code.place(done);
        Ok(())
    }

    fn stamper<'s>(&'s self, frame: &'s Frame) -> Stamper<'s> {
        Stamper { ledger: self.ledger, rings: self.rings, namespace: self.namespace, frame }
    }

    fn call(
        &self,
        code: &mut Assembler,
        call: Instruction,
        number: i32,
        frame: &Frame,
        prologue: Option<&Prologue>,
        is_entry: bool,
    ) -> Result<(), Error> {
        use Helper::*;
        const WATCHED: &[Helper] = &[
            PerfEventOutput,
            RingOutput,
            RingReserveDynamic,
            RingSubmit,
            RingSubmitDynamic,
            Print,
            PrintMany,
            AttachCookie,
        ];
        if usdt::replace_call(code, number, self.variants, self.context)? {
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
            && Helper::among(&Helper::TAKING_CONTEXT, number).is_some()
        {
            code.load(U64, R1, R1, REAL_CONTEXT);
        }
        let stamper = self.stamper(frame);
        match Helper::among(WATCHED, number) {
            Some(PerfEventOutput) => {
                let mut saved = 0;
                if self.arrays.len() > 1 {
                    saved = frame.borrow(8)?;
                    code.store(U64, FRAME, saved, R2);
                }
                code.copy(call);
                self.ledger.account(code, Written { sinks: self.arrays, saved });
            }
            Some(RingOutput) => stamper.output(code)?,
            Some(RingReserveDynamic) => stamper.reserve_dynamic(code)?,
            Some(RingSubmit | RingSubmitDynamic) => {
                code.copy(call);
                self.ledger.count(code, Tally::Emitted);
            }
            Some(Print | PrintMany) => {
                code.copy(call);
                self.ledger.count(code, Tally::Prints);
            }
            Some(AttachCookie) if self.hides_cookie => code.set(R0, 0),
            _ => code.copy(call),
        }
        Ok(())
    }

    /// From here on, the program has no more use for its registers and its stack.
    fn judge(&self, code: &mut Assembler, frame: &Frame, kept: Option<Kept>) -> Result<(), Error> {
        let leave = code.label();
        if let Verdict::Ignored = self.verdict {
            code.set(R0, 0);
        }
        match kept {
            Some(Kept::Register(register)) => code.set(R6, register),
            Some(Kept::Stack(offset)) => code.load(U64, R6, FRAME, offset),
            None => {}
        }
        code.set_32(R7, R0); // The result is an `int`: the high half may hold anything.
        self.change_presence(code, frame, -1)?;
        match self.verdict {
            Verdict::Ignored => {}
            Verdict::Returned => {
                code.jump_if(R7, Equal, 0, leave);
                self.ledger.count(code, Tally::Emitted);
                code.return_with(1);
            }
            Verdict::Emitted { emitters, slot } => {
                code.jump_if(R7, Equal, 0, leave);
                if let Some(slot) = slot {
                    code.set(R3, slot as i32);
                } else {
                    code.set(R1, R6);
                    code.call(Helper::AttachCookie);
                    code.set(R3, R0);
                }
                code.set(R1, R6);
                code.set_map(R2, emitters);
                code.call(Helper::TailCall);
            }
        }
        code.place(leave);
        code.return_with(self.context.harmless_result());
        Ok(())
    }
}

/// The index of the instruction that the one at `at` jumps to or calls.
fn target(program: &[Instruction], at: usize) -> Result<Option<usize>, Error> {
    const JUMP_THROUGH_TABLE: u8 = opcode::JUMP | opcode::FROM_REGISTER;
    let inside = |distance: i32| {
        let target = (at + 1).checked_add_signed(distance as isize);
        (target
            .filter(|&target| target < program.len() && program[at].opcode != JUMP_THROUGH_TABLE))
        .ok_or(Error::StrayJump)
    };
    program[at].distance().map(inside).transpose()
}

fn functions(program: &[Instruction]) -> Result<Vec<std::ops::Range<usize>>, Error> {
    let mut bounds = std::collections::BTreeSet::from([0, program.len()]);
    for at in (0..program.len()).filter(|&at| program[at].names_function()) {
        bounds.extend(target(program, at)?);
    }
    Ok(bounds.iter().zip(bounds.iter().skip(1)).map(|(&start, &end)| start..end).collect())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::control::{Control, Layout};

    fn wrap(program: &[Instruction]) -> Result<Wrapped, Error> {
        let layout = Layout { programs: 1, events: 2, has_target: true, namespace: None };
        let control = Control { map: 3, layout };
        let sinks = &[Sink { map: 4, event: 0 }, Sink { map: 5, event: 1 }];
        let wrapper = Wrapper {
            ledger: Ledger { control, program: 0, every_cpu: true },
            gate: Gate::Target,
            context: &Context::Tracepoint,
            variants: &[],
            verdict: Verdict::Emitted { emitters: 6, slot: None },
            hides_cookie: true,
            arrays: sinks,
            rings: sinks,
            namespace: None,
            presence: None,
        };
        wrapper.wrap(program)
    }

    #[test]
    fn every_jump_and_call_still_leads_to_its_instruction() {
        const JUMP_IF_EQUAL: u8 = opcode::JUMP | 0x10;
        let mut random = fastrand::Rng::with_seed(6);
        for _ in 0..500 {
            let length = random.i32(1..60);
            let mut instruction = |at: i32| {
                let distance = random.i32(0..length) - at - 1;
                match random.u8(..6) {
                    0 => Instruction::new(JUMP_IF_EQUAL, R1, R0, distance as i16, 7),
                    1 => Instruction::new(opcode::JUMP32, R0, R0, 0, distance),
                    2 => Instruction::new(opcode::CALL, R0, R1, 0, distance),
                    3 => Instruction::new(opcode::EXIT, R0, R0, 0, 0),
                    _ => Instruction::new(
                        opcode::CALL,
                        R0,
                        R0,
                        0,
                        *random.choice(&[1, 6, 25, 130, 131]).unwrap(),
                    ),
                }
            };
            let program: Vec<_> = (0..length).map(&mut instruction).collect();
            let wrapped = wrap(&program).unwrap();
            for (at, place) in wrapped.places.iter().enumerate() {
                assert!(place.clone().all(|new| wrapped.original(new) == Some(at)));
                if let Some(old) = target(&program, at).unwrap() {
                    assert_eq!(
                        target(&wrapped.code, place.start),
                        Ok(Some(wrapped.places[old].start))
                    );
                }
            }
            assert_eq!(wrapped.original(0), None);
        }
    }

    #[test]
    fn a_long_program_reaches_its_verdict_or_is_refused() {
        let exit = Instruction::new(opcode::EXIT, R0, R0, 0, 0);
        let stray = Instruction::new(opcode::JUMP, R0, R0, 5, 0);
        assert_eq!(wrap(&[stray, exit]).err(), Some(Error::StrayJump));
        let wrapped = wrap(&vec![exit; 40_000]).unwrap();
        let verdict = wrapped.places[39_999].end;
        for place in &wrapped.places {
            assert_eq!(target(&wrapped.code, place.start), Ok(Some(verdict)));
        }
    }
}
