//! The arguments of USDT probes, for programs that use libbpf's `<bpf/usdt.bpf.h>`.
//!
//! That header's `bpf_usdt_arg` interprets a table, which can describe only the simplest operands,
//! and fewer still in older versions. So its body is replaced by code for the operands at hand.

use std::ops::Range;
use std::os::fd::RawFd;

use probeline_sys::bpf::instruction::{
    BPF_PSEUDO_MAP_FD, FRAME, Instruction, R0, R1, R2, R3, R6, R7, R8, R9, opcode,
};

use super::assembler::Assembler;
use super::assembler::Condition::NotEqual;
use super::assembler::Width::U64;
use super::frame::Frame;
pub use super::variant::UsdtArguments;
use super::variant::Variant;
use super::{Context, Error};
use crate::helper::Helper;

/// The header's function that reads an argument.
pub const READER: &str = "bpf_usdt_arg";

/// The header's map from a probe's address to its entry in the table, for kernels without cookies.
pub const ADDRESSES: &str = "__bpf_usdt_ip_to_spec_id";

/// A made-up helper number that stands for a lookup in [`ADDRESSES`].
const LOOK_UP_ADDRESS: i32 = READ_ARGUMENT - 1;
/// A made-up helper number. The wrapper replaces a call of it with the new body of [`READER`].
const READ_ARGUMENT: i32 = 0x7573_0000;
/// The first of more made-up helpers, one for each operand that cannot be read. The verifier
/// refuses such a call only if it is reachable, which shows whether the program reads that operand.
const FIRST_UNREADABLE: i32 = READ_ARGUMENT + 1;

const ENOENT: i32 = 2;
const SPARE: i16 = -8;

/// Empties the body of [`READER`], for the wrapper to fill. Its length stays, so that the
/// program's line records still fit.
pub fn empty_reader(program: &mut [Instruction], reader: Range<usize>) {
    if let Some([rest @ .., call, exit]) = program.get_mut(reader) {
        rest.fill(Instruction::new(opcode::BPF_JMP, R0, R0, 0, 0));
        *call = Instruction::new(opcode::CALL, R0, R0, 0, READ_ARGUMENT);
        *exit = Instruction::new(opcode::EXIT, R0, R0, 0, 0);
    }
}

/// Marks each lookup in [`ADDRESSES`], for the wrapper to answer. No map could hold the addresses,
/// which differ between processes. `addresses` is the descriptor that the program has for that map.
pub fn mark_address_lookups(program: &mut [Instruction], addresses: RawFd) {
    let map = Instruction::new(opcode::LD_IMM64, R1, BPF_PSEUDO_MAP_FD, 0, addresses);
    let mut has_map = false;
    for instruction in program {
        has_map |= *instruction == map;
        if let Some(helper) = instruction.helper()
            && std::mem::take(&mut has_map)
            && helper == Helper::bpf_map_lookup_elem as i32
        {
            instruction.immediate = LOOK_UP_ADDRESS;
        }
    }
}

/// Writes the replacement for a call of the helper `number`, if it concerns USDT arguments. Returns
/// whether it did.
pub(super) fn replace_call(
    code: &mut Assembler,
    number: i32,
    variants: &[Variant],
    context: &Context,
    frame: &Frame,
) -> Result<bool, Error> {
    if number == READ_ARGUMENT {
        read_argument(code, variants, context)?;
    } else if number == LOOK_UP_ADDRESS {
        // The context is out of reach here, but a kernel that takes this path gets a substitute for
        // the cookie's helper, which needs none.
        let id = frame.borrow(8)?;
        give_spec_id(code, variants);
        code.store(U64, FRAME, id, R0);
        code.set_sum(R0, FRAME, i32::from(id));
    } else if number == Helper::bpf_get_attach_cookie as i32 && of_usdt(variants).next().is_some() {
        give_spec_id(code, variants);
    } else {
        return Ok(false);
    }
    Ok(true)
}

fn of_usdt(variants: &[Variant]) -> impl Iterator<Item = (u32, &UsdtArguments)> {
    variants.iter().filter_map(|variant| Some((variant.cookie, variant.usdt.as_ref()?)))
}

/// The header uses the attachment's cookie as an index into its table, so this substitutes that
/// index.
fn give_spec_id(code: &mut Assembler, variants: &[Variant]) {
    code.call(Helper::bpf_get_attach_cookie);
    code.set(R1, R0);
    code.set(R0, 0);
    for (cookie, arguments) in of_usdt(variants) {
        let next = code.label();
        code.jump_if(R1, NotEqual, cookie as i32, next);
        code.set(R0, arguments.spec_id as i32);
        code.place(next);
    }
}

/// `int bpf_usdt_arg(struct pt_regs *ctx, __u64 number, long *result)`, up to its last `exit`.
fn read_argument(
    code: &mut Assembler,
    variants: &[Variant],
    context: &Context,
) -> Result<(), Error> {
    let (number, result, own_cookie) = (R7, R8, R9);
    code.set(R6, R1);
    code.set(number, R2);
    code.set(result, R3);
    code.store(U64, result, 0, 0);
    code.store(U64, FRAME, SPARE, 0);
    code.call(Helper::bpf_get_attach_cookie);
    code.set(own_cookie, R0);

    let mut unreadable = FIRST_UNREADABLE..;
    for (cookie, arguments) in of_usdt(variants) {
        let next_variant = code.label();
        code.jump_if(own_cookie, NotEqual, cookie as i32, next_variant);
        for (index, operand) in (0..).zip(&arguments.operands) {
            let (done, next_operand) = (code.label(), code.label());
            code.jump_if(number, NotEqual, index, next_operand);
            if let Ok(argument) = &operand.argument {
                context.fetch(code, &argument.fetch, SPARE, done)?;
                code.store(U64, result, 0, R0);
                code.set(R0, 0);
            } else {
                let helper = unreadable.next().unwrap_or_default();
                code.copy(Instruction::new(opcode::CALL, R0, R0, 0, helper));
            }
            code.place(done);
            code.exit();
            code.place(next_operand);
        }
        code.place(next_variant);
    }
    code.set(R0, -ENOENT);
    Ok(())
}

/// If the verifier refused the helper `number` because an operand cannot be read: which, and why.
pub fn explain_unreadable(variants: &[Variant], number: i32) -> Option<String> {
    let mut unreadable = of_usdt(variants).flat_map(|(_, arguments)| {
        arguments.operands.iter().enumerate().filter_map(|(index, operand)| {
            let (probe, text) = (&arguments.probe, &operand.text);
            let cause = operand.argument.as_ref().err()?;
            Some(format!("argument {index} of {probe}, which is {text}: {cause}"))
        })
    });
    unreadable.nth(number.checked_sub(FIRST_UNREADABLE)?.try_into().ok()?)
}
