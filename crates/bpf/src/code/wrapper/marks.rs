//! Code that applies a breakpoint's [`Guard`], so that a program runs once for each call or return.

use std::os::fd::RawFd;

use probeline_symbols::probes::fetch::{Fetch, Start};
use probeline_symbols::probes::{Architecture, Guard};
use probeline_sys::bpf::instruction::{FRAME, R0, R1, R2, R3, R4, R7};

use crate::code::assembler::Condition::*;
use crate::code::assembler::Operation::*;
use crate::code::assembler::Width::*;
use crate::code::assembler::{Assembler, Label};
use crate::code::{Context, Error, ProgramStats};
use crate::control::Statistic;
use crate::helper::Helper;

/// A mark's key: the program, the process, the stack pointer, the function and the return address.
pub const MARK_SIZE: u32 = 32;
/// A mark has no value, but a map needs one.
pub const MARK_VALUE_SIZE: u32 = 8;

/// The kernel sets no return probe in a task that has this many, and does not count that as a miss.
const MAX_URETPROBE_DEPTH: i32 = 64;

// The program has not begun, so all of its stack is free.
const KEY: i16 = -(MARK_SIZE as i16);
const SPARE: i16 = KEY - 8;

/// With the context in `r6`, goes on if the hit counts, and otherwise jumps to `skip`. It uses `r7`.
///
/// `marks` is an LRU hash, since a call that is left by an exception never clears its mark. With the
/// return address in the key, no other call takes that mark for its own.
pub(super) fn apply_guard(
    code: &mut Assembler,
    marks: RawFd,
    stats: ProgramStats,
    context: &Context,
    skip: Label,
) -> Result<(), Error> {
    let (counts, clears) = (code.label(), code.label());
    code.cookie_guard();
    code.jump_if(R0, Equal, Guard::None as i32, counts);
    code.set(R7, R0);
    if let Context::UserReturn(Some(state)) = context {
        let uses_mark = code.label();
        code.jump_if(R7, NotEqual, Guard::CheckDepth as i32, uses_mark);
        context.fetch(code, &state.depth, SPARE, skip)?;
        code.jump_if(R0, NotEqual, MAX_URETPROBE_DEPTH, skip);
        stats.count(code, Statistic::Missed);
        code.jump(skip);
        code.place(uses_mark);
    }

    code.call(Helper::bpf_get_current_pid_tgid);
    code.apply(ShiftRight, R0, 32);
    code.store(U32, FRAME, KEY, R0);
    code.store(U32, FRAME, KEY + 4, stats.program as i32);
    let mut put = |offset: i16, start: Start| {
        context.fetch(code, &Fetch { start, steps: Vec::new() }, SPARE, skip)?;
        code.store(U64, FRAME, KEY + offset, R0);
        Ok(())
    };
    put(8, Start::Register(Architecture::NATIVE.sp))?;
    put(16, Start::ProbedAddress)?;
    if let Context::UserReturn(_) = context {
        put(24, Start::Register(Architecture::NATIVE.ip))?;
    } else {
        // Here the probed address was the instruction's own, and not yet the function's.
        code.cookie_to_function();
        code.load(U64, R1, FRAME, KEY + 16);
        code.apply(Add, R0, R1);
        code.store(U64, FRAME, KEY + 16, R0);
        code.store(U64, FRAME, KEY + 24, 0);
    }

    code.set_map(R1, marks);
    code.set_sum(R2, FRAME, i32::from(KEY));
    code.jump_if(R7, NotEqual, Guard::Set as i32, clears);
    code.set(R3, R2);
    code.set(R4, 0);
    code.call(Helper::bpf_map_update_elem);
    code.jump(skip);

    code.place(clears);
    code.call(Helper::bpf_map_delete_elem);
    let was_not_set = code.label();
    code.jump_if(R0, NotEqual, 0, was_not_set);
    code.jump_if(R7, Equal, Guard::IfSet as i32, counts);
    code.jump(skip);
    code.place(was_not_set);
    code.jump_if(R7, NotEqual, Guard::UnlessSet as i32, skip);
    code.place(counts);
    Ok(())
}
