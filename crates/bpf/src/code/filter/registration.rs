//! The registration program, which users run through `bpf(2)` to store a filter for the pinned one.
//!
//! A map's permissions cannot tell one key from another, so the map is not pinned, and this program
//! is the only way to it. It puts the caller's uid in each key, which gives every user
//! [`SLOTS_PER_USER`] entries of their own. A slot is free again once the thread that claimed it
//! has exited, for whatever reason.

use std::mem::offset_of;
use std::ops::RangeInclusive;
use std::os::fd::RawFd;

use probeline_sys::bpf::instruction::{
    FRAME, Instruction, R0, R1, R2, R7 as ENTRY, R8 as CALLER, R9 as CALLER_START, Register,
};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::pinned::{FilterSlot, Table};
use super::words::{CONTEXT as REQUEST, KernelFacts, MissingMember, SPARE};
use crate::code::assembler::Condition::*;
use crate::code::assembler::Operation::*;
use crate::code::assembler::Width::*;
use crate::code::assembler::{Assembler, Label};
use crate::helper::Helper;

/// How many filters one user can have at a time.
pub const SLOTS_PER_USER: u32 = 64;

const KEY: i16 = SPARE - 8;

/// The registration program's context, which it also answers in.
#[repr(C)]
#[derive(FromBytes, IntoBytes, Immutable)]
pub struct Request {
    /// One of the caller's slots.
    pub slot: u32,
    /// Non-zero to claim the slot and store `table` there. Otherwise only `counts` are read.
    pub claims: u32,
    /// Set to the cookie with which the filter must be attached.
    pub cookie: u64,
    /// Set to the numbers of samples dropped, and kept.
    pub counts: [u64; 2],
    /// The steps.
    pub table: Table,
}

/// What the registration program returns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Answer {
    /// The request was met.
    Done,
    /// Another thread has the slot, or there is no such slot.
    NotYours,
    /// The caller's uid has no slots.
    Barred,
    /// The map is full.
    NoRoom,
}

impl Answer {
    const ALL: [Self; 4] = [Self::Done, Self::NotYours, Self::Barred, Self::NoRoom];

    /// The answer with this number.
    pub fn of(result: u32) -> Option<Self> {
        Self::ALL.get(result as usize).copied()
    }
}

/// The program. `blank` is an array with one entry of zeros, and `barred` are ranges of uids.
pub fn assemble(
    kernel: &KernelFacts,
    entries: RawFd,
    blank: RawFd,
    barred: &[RangeInclusive<u32>],
) -> Result<Vec<Instruction>, MissingMember> {
    let start_time = kernel.offset("task_struct", "start_time")?;
    let exit_state = kernel.offset("task_struct", "exit_state")?;
    let mut code = Assembler::default();
    let [not_yours, no_room, found, claims, is_free] = [(); 5].map(|()| code.label());
    code.set(REQUEST, R1);
    make_key(&mut code, barred, not_yours);
    code.call(Helper::bpf_get_current_task);
    code.set(CALLER, R0);
    code.peek(8, CALLER, start_time);
    code.set(CALLER_START, R0);

    // Entries are never deleted, so an entry's memory cannot be reused for another key while we
    // read it.
    code.look_up_or_add(entries, KEY, (blank, 0), found);
    code.jump_if(R0, Equal, 0, no_room);
    code.place(found);
    code.set(ENTRY, R0);

    code.load(U32, R0, REQUEST, offset_of!(Request, claims) as i16);
    code.jump_if(R0, NotEqual, 0, claims);
    code.require_holder(CALLER, CALLER_START, not_yours);
    let counts = offset_of!(FilterSlot, counts);
    copy(&mut code, (REQUEST, offset_of!(Request, counts)), (ENTRY, counts), 16);
    code.return_with(Answer::Done as i32);

    code.place(claims);
    code.set(R1, 1);
    code.atomic_fetch(Or, ENTRY, R1);
    code.jump_if(R1, NotEqual, 0, not_yours);
    // If the holder has exited, its `task_struct` either says so or now has another start time.
    let holder = offset_of!(FilterSlot, holder) as i16;
    let holder_start = offset_of!(FilterSlot, holder_start) as i16;
    code.load(U64, R0, ENTRY, holder);
    code.jump_if(R0, Equal, 0, is_free);
    code.peek(4, R0, exit_state);
    code.jump_if(R0, NotEqual, 0, is_free);
    code.load(U64, R0, ENTRY, holder);
    code.peek(8, R0, start_time);
    code.load(U64, R1, ENTRY, holder_start);
    code.jump_if(R0, NotEqual, R1, is_free);
    unlock_with(&mut code, Answer::NotYours);

    code.place(is_free);
    code.store(U64, ENTRY, holder, CALLER);
    code.store(U64, ENTRY, holder_start, CALLER_START);
    code.store(U64, ENTRY, counts as i16, 0);
    code.store(U64, ENTRY, counts as i16 + 8, 0);
    let (to, from) =
        ((ENTRY, offset_of!(FilterSlot, table)), (REQUEST, offset_of!(Request, table)));
    copy(&mut code, to, from, size_of::<Table>());
    unlock_with(&mut code, Answer::Done);

    for (label, answer) in [(not_yours, Answer::NotYours), (no_room, Answer::NoRoom)] {
        code.place(label);
        code.return_with(answer as i32);
    }
    Ok(code.finish())
}

/// Joins the caller's uid and the slot, on the stack and in the request.
fn make_key(code: &mut Assembler, barred: &[RangeInclusive<u32>], no_such_slot: Label) {
    code.call(Helper::bpf_get_current_uid_gid);
    code.set_32(R0, R0);
    for range in barred {
        let outside = code.label();
        code.set_32(R2, *range.start() as i32);
        code.set(R1, R0);
        code.apply(Subtract, R1, R2);
        code.set_32(R2, (range.end() - range.start()) as i32);
        code.jump_if(R1, Above, R2, outside);
        code.return_with(Answer::Barred as i32);
        code.place(outside);
    }
    code.load(U32, R1, REQUEST, offset_of!(Request, slot) as i16);
    code.jump_if(R1, Above, SLOTS_PER_USER as i32 - 1, no_such_slot);
    code.apply(ShiftLeft, R0, 32);
    code.apply(Or, R0, R1);
    code.store(U64, FRAME, KEY, R0);
    code.store(U64, REQUEST, offset_of!(Request, cookie) as i16, R0);
}

fn copy(code: &mut Assembler, to: (Register, usize), from: (Register, usize), size: usize) {
    for offset in (0..size).step_by(8) {
        code.load(U64, R0, from.0, (from.1 + offset) as i16);
        code.store(U64, to.0, (to.1 + offset) as i16, R0);
    }
}

fn unlock_with(code: &mut Assembler, answer: Answer) {
    const { assert!(offset_of!(FilterSlot, lock) == 0) };
    code.set(R1, 0);
    code.atomic_fetch(And, ENTRY, R1);
    code.return_with(answer as i32);
}
