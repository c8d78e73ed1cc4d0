//! A filter on fields as instructions.

use probeline_perf_data::tracepoint::Format;
use probeline_syntax::filter::fields::{Condition, Test};
use probeline_syntax::filter::{Expression, Operator, TextTest};
use probeline_sys::bpf::instruction::{FRAME, R0, R1};

use super::fields::{self, Fields};
use super::{BELOW_SPARE, clear};
use crate::code::assembler::Condition::*;
use crate::code::assembler::Operation::*;
use crate::code::assembler::Width::U64;
use crate::code::assembler::{Assembler, Label};
use crate::code::{Context, Error};
use crate::helper::Helper;

/// Whether a tally can evaluate this test on an event.
pub fn can_test(test: &Test, format: &Format, context: &Context) -> bool {
    match &test.condition {
        Condition::Number(field, ..) => fields::can_read(format, field, context),
        Condition::Text(field, text) => {
            field.is_string()
                && fields::can_read(format, field, context)
                && text.as_prefix().is_some()
        }
        Condition::Name(text) => text.as_prefix().is_some(),
        Condition::Cpu(..) => true,
        Condition::Thread(..) | Condition::ForKernel => false,
    }
}

impl Fields<'_> {
    /// Jumps to `yes` if the expression holds, and otherwise to `no`.
    pub(super) fn test(
        &self,
        code: &mut Assembler,
        expression: &Expression<Test>,
        yes: Label,
        no: Label,
    ) -> Result<(), Error> {
        match expression {
            Expression::Test(test, true) => self.compare(code, &test.condition, yes, no)?,
            Expression::Test(test, false) => self.compare(code, &test.condition, no, yes)?,
            Expression::All(members) | Expression::Any(members) => {
                let needs_all = matches!(expression, Expression::All(_));
                for member in members {
                    let next = code.label();
                    let (yes, no) = if needs_all { (next, no) } else { (yes, next) };
                    self.test(code, member, yes, no)?;
                    code.place(next);
                }
                code.jump(if needs_all { yes } else { no });
            }
        }
        Ok(())
    }

    /// A field that cannot be read passes no comparison.
    fn compare(
        &self,
        code: &mut Assembler,
        condition: &Condition,
        yes: Label,
        no: Label,
    ) -> Result<(), Error> {
        match *condition {
            Condition::Number(ref field, operator, value) => {
                self.number(code, field, no)?;
                compare_number(code, operator, value as u64, field.signed, yes, no);
            }
            Condition::Cpu(operator, value) => {
                code.call(Helper::bpf_get_smp_processor_id);
                compare_number(code, operator, value as u64, true, yes, no);
            }
            Condition::Text(ref field, ref text) => {
                let copy = |code: &mut _, room| self.copy(code, field, room, no);
                compare_text(code, text, copy, yes, no)?;
            }
            Condition::Name(ref text) => {
                let copy = |code: &mut Assembler, (to, _)| {
                    code.copy_name(to);
                    Ok(())
                };
                compare_text(code, text, copy, yes, no)?;
            }
            Condition::Thread(..) | Condition::ForKernel => unreachable!("can_test refuses these"),
        }
        Ok(())
    }
}

/// Compares `r0` with a number.
fn compare_number(
    code: &mut Assembler,
    operator: Operator,
    value: u64,
    is_signed: bool,
    yes: Label,
    no: Label,
) {
    // With their sign bits flipped, signed numbers are in the order of unsigned ones.
    let flipped = u64::from(is_signed && operator != Operator::SharesBit) << 63;
    code.set_64(R1, flipped);
    code.apply(Xor, R0, R1);
    code.set_64(R1, value ^ flipped);
    match operator {
        Operator::Equal | Operator::Matches => code.jump_if(R0, Equal, R1, yes),
        Operator::NotEqual => code.jump_if(R0, NotEqual, R1, yes),
        Operator::AtMost => code.jump_if(R0, AtMost, R1, yes),
        Operator::AtLeast => code.jump_if(R1, AtMost, R0, yes),
        Operator::Above => code.jump_if(R0, Above, R1, yes),
        Operator::Below => code.jump_if(R1, Above, R0, yes),
        Operator::SharesBit => {
            code.apply(And, R0, R1);
            code.jump_if(R0, NotEqual, 0, yes);
        }
    }
    code.jump(no);
}

/// `copy` puts the text in the room on the stack that it is given, which holds any thread's name.
fn compare_text(
    code: &mut Assembler,
    text: &TextTest,
    copy: impl FnOnce(&mut Assembler, (i16, usize)) -> Result<(), Error>,
    yes: Label,
    no: Label,
) -> Result<(), Error> {
    let (start, wanted) = text.as_prefix().expect("can_test refuses other patterns");
    let (same, different) = if wanted { (yes, no) } else { (no, yes) };
    // With one byte more, the NUL of a text that is cut is not taken for the text's own.
    let room = (start.len() + 1).next_multiple_of(8).max(16);
    let buffer = BELOW_SPARE - room as i16;
    clear(code, buffer, room);
    copy(code, (buffer, room))?;
    for (offset, part) in (buffer..).step_by(8).zip(start.chunks(8)) {
        let mut word = [0; 8];
        word[..part.len()].copy_from_slice(part);
        code.load(U64, R0, FRAME, offset);
        code.keep_bits(R0, 0, 8 * part.len() as u8, false);
        code.set_64(R1, u64::from_le_bytes(word));
        code.jump_if(R0, NotEqual, R1, different);
    }
    code.jump(same);
    Ok(())
}
