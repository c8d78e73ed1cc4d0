//! A filter as straight instructions.

use std::os::fd::RawFd;

use probeline_syntax::filter::steps::{Check, Next, Step};
use probeline_sys::bpf::instruction::{Instruction, R0, R1, R2, R7 as WORD};

use super::words::{CONTEXT, KernelFacts, MissingMember, WordSource};
use crate::code::assembler::Condition::*;
use crate::code::assembler::Operation::*;
use crate::code::assembler::{Assembler, Label, Operand};
use crate::helper::Helper;

/// CPUs count their verdicts in separate cache lines, as far as there are enough.
const LINES: u32 = 64;
const LINE_SIZE: u32 = 64;
/// The size of the array's one value.
pub const COUNTS_SIZE: u32 = LINES * LINE_SIZE;

/// The offsets of the `u64`s that add up to the number of samples with this verdict.
pub fn counts(kept: bool) -> impl Iterator<Item = u32> {
    (0..LINES).map(move |line| line * LINE_SIZE + 8 * u32::from(kept))
}

/// The program. The kernel must [know](KernelFacts::knows) each step's word. A sample that is kept goes on
/// to the program in the array `next`, if that has one.
pub fn assemble(
    steps: &[Step],
    kernel: &KernelFacts,
    counts: RawFd,
    next: Option<RawFd>,
) -> Result<Vec<Instruction>, MissingMember> {
    let mut code = Assembler::default();
    let [dropped, kept, decided] = [(); 3].map(|()| code.label());
    code.set(CONTEXT, R1);
    test(&mut code, steps, kernel, kept, dropped)?;

    code.place(kept);
    code.set(WORD, 1);
    code.jump(decided);
    code.place(dropped);
    code.set(WORD, 0);
    code.place(decided);
    code.call(Helper::bpf_get_smp_processor_id);
    code.apply(And, R0, LINES as i32 - 1);
    code.apply(ShiftLeft, R0, LINE_SIZE.ilog2() as i32);
    code.set_map_value(R1, counts, 0);
    code.apply(Add, R1, R0);
    code.set(R0, WORD);
    code.count_verdict();
    if let Some(next) = next {
        let done = code.label();
        code.jump_if(WORD, Equal, 0, done);
        code.tail_call_first(next);
        code.place(done);
    }
    code.set(R0, WORD);
    code.exit();
    Ok(code.finish())
}

/// A program that keeps every sample, and passes it on in the same way.
pub fn keep_all(next: RawFd) -> Vec<Instruction> {
    let mut code = Assembler::default();
    code.set(CONTEXT, R1);
    code.tail_call_first(next);
    code.return_with(1);
    code.finish()
}

/// Jumps to the verdict of the steps. The context is in `r6`, and no other register is preserved.
pub(in crate::code) fn test(
    code: &mut Assembler,
    steps: &[Step],
    kernel: &KernelFacts,
    kept: Label,
    dropped: Label,
) -> Result<(), MissingMember> {
    let source = |step: &Step| kernel.source(step.check.word).expect("the word is known");
    if steps.iter().any(|step| matches!(source(step), WordSource::Sample { .. })) {
        kernel.find_sample(code)?;
    }

    let starts: Vec<_> = steps.iter().map(|_| code.label()).collect();
    let label = |next| match next {
        Next::Step(index) => starts[index],
        Next::Verdict(true) => kept,
        Next::Verdict(false) => dropped,
    };
    for (index, step) in steps.iter().enumerate() {
        code.place(starts[index]);
        let leads_here = |s: &&Step| [s.if_inside, s.if_outside].contains(&Next::Step(index));
        let is_at_hand = |earlier: &Step| match (source(earlier).whole(), source(step).whole()) {
            (WordSource::Helper(called), WordSource::Helper(wanted)) => called == wanted,
            _ => earlier.check.word == step.check.word,
        };
        if index == 0 || !steps.iter().filter(leads_here).all(is_at_hand) {
            kernel.fetch(code, step.check.word, source(step).whole())?;
            code.set(WORD, R0);
        }
        code.set(R0, WORD);
        source(step).keep_own_half(code);
        if step.if_inside == Next::Step(index + 1) {
            jump_on(code, step.check, false, label(step.if_outside));
        } else {
            jump_on(code, step.check, true, label(step.if_inside));
            if step.if_outside != Next::Step(index + 1) {
                code.jump(label(step.if_outside));
            }
        }
    }
    Ok(())
}

/// Jumps if the word in `r0` is `inside` the range, or else if it is outside.
fn jump_on(code: &mut Assembler, check: Check, inside: bool, to: Label) {
    let Check { mask, low, high, .. } = check;
    // The `and` also keeps the verifier from tracing each range back to the word, path by path.
    let mask = constant(code, mask);
    code.apply(And, R0, mask);
    if low != 0 {
        let negated = constant(code, low.wrapping_neg());
        code.apply(Add, R0, negated);
    }
    let span = constant(code, high - low);
    code.jump_if(R0, if inside { AtMost } else { Above }, span, to);
}

fn constant(code: &mut Assembler, value: u64) -> Operand {
    i32::try_from(value as i64).map(Operand::from).unwrap_or_else(|_| {
        code.set_64(R2, value);
        R2.into()
    })
}
