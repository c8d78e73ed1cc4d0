//! A user's program with probeline's code in it: the gate and the prologue in front, the verdict
//! behind, and a count at each call that sends something.

mod calls;
mod entry;
mod marks;
mod verdict;

use std::collections::BTreeSet;
use std::os::fd::RawFd;

use probeline_sys::bpf::instruction::{Instruction, opcode};

pub use self::calls::chooses_its_cpus;
pub use self::entry::Gate;
pub use self::marks::{MARK_SIZE, MARK_VALUE_SIZE};
pub use self::verdict::Verdict;
use super::assembler::Assembler;
use super::frame::Frame;
use super::prologue::Prologue;
use super::rewritten::{Rewritten, target};
use super::stats::{ProgramStats, Sink};
pub use super::variant::Variant;
use super::{Context, Error, null_check};
use crate::control::PidNamespace;
use crate::helper::Helper;

/// The settings of the code that is put around one program.
pub struct Wrapper<'a> {
    /// Where its counts go.
    pub stats: ProgramStats,
    /// When it runs.
    pub gate: Gate,
    /// Whether it runs only on the CPUs that are recorded.
    pub is_for_chosen_cpus: bool,
    /// An LRU hash for the marks of stack frames, if any of its breakpoints has a guard.
    pub marks: Option<RawFd>,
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
    /// Whether the kernel has `bpf_ringbuf_reserve_dynptr`.
    pub has_dynamic_pointers: bool,
    /// The namespace whose ids are recorded, unless it is the first.
    pub namespace: Option<PidNamespace>,
    /// A per-CPU array whose only `u64` counts the object's programs that are running on the CPU.
    pub nesting_counter: Option<RawFd>,
    /// The id of `bpf_throw` in the kernel's BTF, if the program calls that.
    pub throw: Option<u32>,
}

impl Wrapper<'_> {
    /// Wraps a relocated program: its entry function, followed by the others.
    ///
    /// `declared` has the start of each function, if the object tells. One that nothing calls is
    /// the program's exception callback.
    pub fn wrap(&self, program: &[Instruction], declared: &[usize]) -> Result<Rewritten, Error> {
        let mut code = Assembler::default();
        let labels: Vec<_> = program.iter().map(|_| code.label()).collect();
        let verdict = code.label();
        let mut places = Vec::new();
        let mut prologue = None;

        let mut starts = called_functions(program)?;
        let is_uncalled = |start: &usize| !starts.contains(start) && *start < program.len();
        let callback = declared.iter().copied().find(is_uncalled);
        starts.extend(callback);
        let ends = starts.iter().copied().skip(1).chain([program.len()]);
        for function in starts.iter().zip(ends).map(|(&start, end)| start..end) {
            let (is_entry, is_callback) = (function.start == 0, Some(function.start) == callback);
            let mut frame = Frame::of(&program[function.clone()]);
            let mut kept = None;
            if is_entry {
                kept = self.save_context(&mut frame)?;
                prologue = Prologue::plan(self.variants, &mut frame)?;
                self.context.choose_stack(&mut code);
                self.enter(&mut code, &frame, kept, prologue.as_ref())?;
            }
            for (at, &instruction) in function.clone().zip(&program[function]) {
                code.place(labels[at]);
                let start = code.position();
                let ends_exception = match callback {
                    Some(_) => is_callback && instruction.opcode == opcode::EXIT,
                    None => self.throw.is_some() && instruction.kernel_function() == self.throw,
                };
                if let Some(target) = target(program, at)? {
                    code.copy_referring(instruction, labels[target]);
                } else if instruction.helper() == Some(Helper::bpf_ringbuf_reserve as i32) {
                    let non_null = null_check::after(program, at)
                        .and_then(|path| Some((path.before, *labels.get(path.next)?)));
                    self.stamper(&frame).reserve(&mut code, non_null)?;
                } else if let Some(number) = instruction.helper() {
                    self.call(&mut code, instruction, number, &frame, prologue.as_ref(), is_entry)?;
                } else if instruction.opcode == opcode::EXIT && is_entry {
                    code.jump(verdict);
                } else if ends_exception {
                    self.handle_thrown_result(&mut code, &frame, instruction)?;
                } else {
                    code.copy(instruction);
                }
                places.push(start..code.position());
            }
            // The verifier refuses code that nothing leads to, as after a program that only throws.
            let returns = |it: &Instruction| it.opcode == opcode::EXIT;
            if is_entry && program[..places.len()].iter().any(returns) {
                code.place(verdict);
                self.handle_result(&mut code, &frame, kept)?;
            }
        }
        Ok(Rewritten { code: code.try_finish()?, places })
    }
}

/// The start of the entry function, and of each that is called or has its address taken.
fn called_functions(program: &[Instruction]) -> Result<BTreeSet<usize>, Error> {
    let mut starts = BTreeSet::from([0]);
    for at in (0..program.len()).filter(|&at| program[at].names_function()) {
        starts.extend(target(program, at)?);
    }
    Ok(starts)
}

#[cfg(test)]
mod tests {
    use probeline_sys::bpf::instruction::{R0, R1};

    use super::*;
    use crate::control::{Control, Layout};

    fn wrap(program: &[Instruction]) -> Result<Rewritten, Error> {
        let layout =
            Layout { programs: 1, events: 2, has_target: true, has_cpus: true, namespace: None };
        let control = Control { map: 3, layout };
        let sinks = &[0, 1].map(|event| Sink { map: 4 + event as RawFd, event, longest: 60_000 });
        let wrapper = Wrapper {
            stats: ProgramStats { control, program: 0, every_cpu: true },
            gate: Gate::Target,
            is_for_chosen_cpus: true,
            marks: None,
            context: &Context::Tracepoint,
            variants: &[],
            verdict: Verdict::Emitted { emitters: 6, slot: None },
            hides_cookie: true,
            arrays: sinks,
            rings: sinks,
            has_dynamic_pointers: true,
            namespace: None,
            nesting_counter: None,
            throw: None,
        };
        wrapper.wrap(program, &[])
    }

    #[test]
    fn every_jump_and_call_still_leads_to_its_instruction() {
        const JUMP_IF_EQUAL: u8 = opcode::BPF_JMP | 0x10;
        let mut random = fastrand::Rng::with_seed(6);
        for _ in 0..500 {
            let length = random.i32(1..60);
            let mut instruction = |at: i32| {
                let distance = random.i32(0..length) - at - 1;
                match random.u8(..6) {
                    0 => Instruction::new(JUMP_IF_EQUAL, R1, R0, distance as i16, 7),
                    1 => Instruction::new(opcode::BPF_JMP32, R0, R0, 0, distance),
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
        let stray = Instruction::new(opcode::BPF_JMP, R0, R0, 5, 0);
        assert_eq!(wrap(&[stray, exit]).err(), Some(Error::StrayJump));
        let wrapped = wrap(&vec![exit; 40_000]).unwrap();
        let verdict = wrapped.places[39_999].end;
        for place in &wrapped.places {
            assert_eq!(target(&wrapped.code, place.start), Ok(Some(verdict)));
        }
    }
}
