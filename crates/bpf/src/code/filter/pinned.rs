//! The filter that root pins for everyone, and the entries that it follows.
//!
//! Any user can attach it to any event of theirs, with any cookie, and can store any bytes as a
//! table. Its verdicts then tell the value of whatever it compares. So it trusts none of these:
//!
//! - an entry serves only the events of the thread that stored it;
//! - a table picks from a closed list of words, and never holds an address;
//! - a word is zero unless the event's own samples would tell it, and the kernel has filled it in;
//! - the ids and names of other people's threads are zero.

use std::mem::offset_of;
use std::os::fd::RawFd;

use probeline_syntax::filter::sample::Word;
use probeline_syntax::filter::steps::{Check, Next, Step};
use probeline_sys::bpf::instruction::{
    FRAME, Instruction, R0, R1, R2, R3, R4, R7 as ENTRY, R8, R9, Register,
};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use super::words::{CONTEXT, KernelFacts, MissingMember, SPARE, WordSource};
use crate::code::assembler::Condition::*;
use crate::code::assembler::Operation::*;
use crate::code::assembler::Width::*;
use crate::code::assembler::{Assembler, Label};

/// The most steps in a table.
pub const MOST_STEPS: usize = 64;
/// Where a step leads if not to another. Adding 1 means that the sample is kept.
const DROP: u8 = MOST_STEPS as u8;

// The stack.
const KEY: i16 = SPARE - 8;
const SAMPLED: i16 = KEY - 8;
/// Non-zero if the event follows a task and not a CPU.
const TARGET: i16 = SAMPLED - 8;
const NAMESPACE_LEVEL: i16 = TARGET - 8;
const WORD_SLOTS: i16 = Word::COUNT.next_power_of_two() as i16;
const WORDS: i16 = NAMESPACE_LEVEL - 8 * WORD_SLOTS;

#[repr(C)]
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
struct Row {
    mask: u64,
    low: u64,
    span: u64,
    word: u8,
    if_inside: u8,
    if_outside: u8,
    unused: [u8; 5],
}

/// A filter's steps, as data.
#[repr(C)]
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
pub struct Table {
    /// A bit for each word that is worth fetching.
    words: u64,
    rows: [Row; MOST_STEPS],
}

impl Table {
    /// `None` if there are more than [`MOST_STEPS`].
    pub fn new(steps: &[Step]) -> Option<Self> {
        let mut table = Self::new_zeroed();
        for (row, step) in table.rows.get_mut(..steps.len())?.iter_mut().zip(steps) {
            let Check { word, mask, low, high } = step.check;
            let [if_inside, if_outside] =
                [step.if_inside, step.if_outside].map(|next| match next {
                    Next::Step(index) => index as u8,
                    Next::Verdict(kept) => DROP + u8::from(kept),
                });
            let (span, word) = (high - low, word as u8);
            *row = Row { mask, low, span, word, if_inside, if_outside, unused: [0; 5] };
            table.words |= 1 << word;
        }
        Some(table)
    }
}

/// A value of the map.
#[repr(C)]
pub(super) struct FilterSlot {
    /// Set while the registration program changes the entry.
    pub lock: u64,
    /// The address of the thread that stored it, and when that started: addresses are used again.
    pub holder: u64,
    pub holder_start: u64,
    /// Always zero, which the verifier does not know.
    pub zero: u64,
    /// The samples dropped, and kept.
    pub counts: [u64; 2],
    pub table: Table,
}

/// The size of the map's values. Its keys are the cookies that the registration program gives out.
pub const ENTRY_SIZE: u32 = size_of::<FilterSlot>() as u32;

/// Whether the filter gives the true value of `word` for an event that samples its field.
pub fn knows(kernel: &KernelFacts, word: Word, follows_tasks: bool) -> bool {
    kernel.knows(word) && (follows_tasks || !is_personal(word))
}

fn is_personal(word: Word) -> bool {
    matches!(word, Word::Uid | Word::Gid | Word::NameStart | Word::NameEnd)
}

/// The program.
pub fn assemble(kernel: &KernelFacts, entries: RawFd) -> Result<Vec<Instruction>, MissingMember> {
    // Its users are in different namespaces, so values from the sample are preferred to those from
    // helpers.
    let by_helper = !kernel.prepares_samples;
    let kernel =
        KernelFacts { has_first_pids: by_helper, has_unified_cgroups: by_helper, ..*kernel };
    let mut code = Assembler::default();
    let refused = code.label();
    code.set(CONTEXT, R1);
    find_entry(&mut code, &kernel, entries, refused)?;
    kernel.find_sample(&mut code)?;
    for slot in 0..WORD_SLOTS {
        code.set(R0, 0);
        if let Some(word) = Word::numbered(slot as usize) {
            fetch_if_allowed(&mut code, &kernel, word)?;
        }
        // This makes each slot an unknown to the verifier, which would otherwise explore every
        // combination of them.
        code.load(U64, R1, ENTRY, offset_of!(FilterSlot, zero) as i16);
        code.apply(Xor, R0, R1);
        code.store(U64, FRAME, WORDS + 8 * slot, R0);
    }
    follow_table(&mut code);
    code.place(refused);
    code.return_with(0);
    Ok(code.finish())
}

/// Sets [`ENTRY`], and notes on the stack what the event may see.
fn find_entry(
    code: &mut Assembler,
    kernel: &KernelFacts,
    entries: RawFd,
    refused: Label,
) -> Result<(), MissingMember> {
    let of_event = |member| kernel.offset("perf_event", member);
    let note = |code: &mut Assembler, slot, offset| {
        code.peek(8, R8, offset);
        code.store(U64, FRAME, slot, R0);
    };
    code.peek(8, CONTEXT, kernel.offset("bpf_perf_event_data_kern", "event")?);
    code.set(R8, R0);
    note(code, SAMPLED, of_event("attr")? + kernel.offset("perf_event_attr", "sample_type")?);
    note(code, TARGET, of_event("hw")? + kernel.offset("hw_perf_event", "target")?);

    // An inherited event has its parent's program, but neither its cookie nor its owner.
    let is_original = code.label();
    code.peek(8, R8, of_event("parent")?);
    code.jump_if(R0, Equal, 0, is_original);
    code.set(R8, R0);
    code.place(is_original);
    if kernel.has_first_pids {
        code.peek(8, R8, of_event("ns")?);
        code.peek(4, R0, kernel.offset("pid_namespace", "level")?);
        code.store(U64, FRAME, NAMESPACE_LEVEL, R0);
    }
    note(code, KEY, of_event("bpf_cookie")?);
    code.look_up_key(entries, KEY);
    code.jump_if(R0, Equal, 0, refused);
    code.set(ENTRY, R0);

    code.peek(8, R8, of_event("owner")?);
    code.set(R8, R0);
    code.peek(8, R8, kernel.offset("task_struct", "start_time")?);
    code.require_holder(R8, R0, refused);
    Ok(())
}

/// Leaves `r0` as it is if the word is not needed, or not for this event to know.
fn fetch_if_allowed(
    code: &mut Assembler,
    kernel: &KernelFacts,
    word: Word,
) -> Result<(), MissingMember> {
    let source = match word {
        // The context does not say whether its address was ever written.
        Word::Address => WordSource::sample("addr"),
        _ => match kernel.source(word) {
            Some(source) => source,
            None => return Ok(()),
        },
    };
    let done = code.label();
    let mut require = |base, offset, mask: i32, is| {
        code.load(U64, R1, base, offset);
        code.apply(And, R1, mask);
        code.jump_if(R1, is, 0, done);
    };
    let words = offset_of!(FilterSlot, table) + offset_of!(Table, words);
    require(ENTRY, words as i16, 1 << word as u8, Equal);
    if is_personal(word) {
        require(FRAME, TARGET, -1, Equal);
    } else if !word.field().is_empty() {
        require(FRAME, SAMPLED, word.field().bits() as i32, Equal);
    }
    if kernel.has_first_pids && matches!(word, Word::Pid | Word::Tid) {
        require(FRAME, NAMESPACE_LEVEL, -1, NotEqual);
    }
    kernel.fetch(code, word, source)?;
    code.place(done);
    Ok(())
}

/// Returns the verdict. Runs off its end if the table has a cycle.
fn follow_table(code: &mut Assembler) {
    let (next, steps_left) = (R8, R9);
    let [again, outside, unfinished] = [(); 3].map(|()| code.label());
    let column = |offset| (offset_of!(FilterSlot, table) + offset_of!(Table, rows) + offset) as i16;
    code.set(next, 0);
    code.set(steps_left, MOST_STEPS as i32);
    code.place(again);
    // Indices are bounded by masks, which also hold while the CPU speculates.
    code.apply(And, next, MOST_STEPS as i32 - 1);
    code.apply(ShiftLeft, next, size_of::<Row>().ilog2() as i32);
    code.set_sum(R4, ENTRY, next);
    code.load(U8, R1, R4, column(offset_of!(Row, word)));
    code.apply(And, R1, i32::from(WORD_SLOTS) - 1);
    code.apply(ShiftLeft, R1, 3);
    code.set_sum(R2, FRAME, i32::from(WORDS));
    code.apply(Add, R2, R1);
    code.load(U64, R0, R2, 0);

    code.load(U64, R1, R4, column(offset_of!(Row, mask)));
    code.load(U64, R2, R4, column(offset_of!(Row, low)));
    code.load(U64, R3, R4, column(offset_of!(Row, span)));
    code.apply(And, R0, R1);
    code.apply(Subtract, R0, R2);
    code.load(U8, next, R4, column(offset_of!(Row, if_outside)));
    code.jump_if(R0, Above, R3, outside);
    code.load(U8, next, R4, column(offset_of!(Row, if_inside)));
    code.place(outside);

    code.jump_if(next, AtMost, i32::from(DROP) - 1, unfinished);
    code.set(R0, next);
    code.apply(And, R0, 1);
    code.set_sum(R1, ENTRY, offset_of!(FilterSlot, counts) as i32);
    code.count_verdict();
    code.exit();
    code.place(unfinished);
    code.apply(Add, steps_left, -1);
    code.jump_if(steps_left, NotEqual, 0, again);
}

impl Assembler {
    /// Jumps unless [`ENTRY`] was stored by the thread at `task`, which started at `start`.
    pub(super) fn require_holder(&mut self, task: Register, start: Register, otherwise: Label) {
        for (member, register) in
            [(offset_of!(FilterSlot, holder), task), (offset_of!(FilterSlot, holder_start), start)]
        {
            self.load(U64, R1, ENTRY, member as i16);
            self.jump_if(R1, NotEqual, register, otherwise);
        }
    }
}
