//! Call chains from a sample's registers and its copy of the stack.
//!
//! Each [`Binary`] holds its own unwind tables, set up on first use and independent of where it
//! is mapped. So there is nothing to build for a process: [`walk`] only asks which file an
//! address is in. Keep one [`Cache`] for each thread.
//!
//! gimli decodes the tables. The steps are taken here because a caller must learn whether a chain
//! reached its thread's first function, and unwinding libraries fall back on guesses in silence.

mod recorded;

use probeline_ctypes::arch::Architecture;
use rustc_hash::FxHashMap;

pub use self::recorded::{Caller, Snapshot};
use crate::Binary;
pub use crate::cfi::{Cut, Registers};
use crate::cfi::{Reached, Rule, Stack};
use crate::go::GoFunction;

/// The largest copy of a stack has room for this many return addresses.
pub const MAX_FRAMES: usize = 8192;
/// A cache starts again at this many rules.
const MAX_CACHED: usize = 32 << 10;

/// Recently used unwind rules, valid across all processes and binaries.
#[derive(Default)]
pub struct Cache {
    rules: FxHashMap<RuleKey, KnownRule>,
    context: gimli::UnwindContext<usize>,
}

struct KnownRule {
    rule: Rule,
    /// Whether the address is the last of its function.
    is_last: bool,
}

#[derive(PartialEq, Eq, Hash)]
struct RuleKey {
    binary: u32,
    offset: u64,
    is_return: bool,
}

/// Where an address of the sampled process lies.
pub enum Code<'a> {
    /// At this offset in a file.
    InFile(&'a Binary, u64),
    /// In generated code that has no unwind table, and is followed by its frame pointer.
    Generated,
}

/// Calls `each` with the user call chain of a sample as perf prints it, innermost first: the sampled
/// instruction, then each return address less one, which lies inside the call. Look these up as they are.
///
/// `stack` is the valid part of the copy (`dyn_size` bytes); if it is empty, so is the chain.
/// At most `limit` addresses are given. The result is `Ok` if the chain is whole.
pub fn walk<'a>(
    mut registers: Registers,
    stack: &[u8],
    limit: usize,
    cache: &mut Cache,
    mut locate: impl FnMut(u64) -> Option<Code<'a>>,
    mut each: impl FnMut(u64),
) -> Result<(), Cut> {
    if stack.is_empty() {
        return Err(Cut::EndOfCopy);
    }
    let stack = Stack { start: registers.sp(), bytes: stack };
    for _ in 0..limit.min(MAX_FRAMES) {
        let address = registers.lookup_address();
        if address == 0 {
            return Err(Cut::NoWayOn);
        }
        each(address);
        let code = locate(address).ok_or(Cut::NoWayOn)?;
        let rule = &cache.rule_at(code, registers.arch, registers.is_return).rule;
        let code_before = |address| code_before(locate(address)?);
        if rule.step(&mut registers, stack, code_before)? == Reached::FirstFunction {
            return Ok(());
        }
    }
    Err(Cut::Limit)
}

/// The bytes of code that end at an address.
fn code_before(code: Code) -> Option<[u8; 7]> {
    let Code::InFile(binary, offset) = code else { return None };
    binary.bytes_at(offset.checked_sub(7)?)?.first_chunk().copied()
}

impl Cache {
    #[inline]
    fn rule_at(&mut self, code: Code, arch: &Architecture, is_return: bool) -> &KnownRule {
        static GENERATED: KnownRule = KnownRule { rule: Rule::FramePointer, is_last: false };
        let Code::InFile(binary, offset) = code else { return &GENERATED };
        if self.rules.len() >= MAX_CACHED {
            self.rules.clear();
        }
        let key = RuleKey { binary: binary.frame_info().number, offset, is_return };
        self.rules.entry(key).or_insert_with(|| {
            let next = offset.checked_add(is_return.into()).and_then(|it| binary.bytes_at(it));
            if next.is_some_and(|code| code.starts_with(arch.signal_return)) {
                return KnownRule { rule: Rule::SignalReturn, is_last: false };
            }
            let Some(address) = binary.link_address(offset).filter(|_| binary.is_intact()) else {
                return KnownRule { rule: Rule::Unknown, is_last: false };
            };
            let (tables, after) = (binary.frame_info(), address.wrapping_add(1));
            match binary.go().and_then(|table| table.function_at(address)) {
                Some(function) if function.stack_depth(address).is_some() => KnownRule {
                    rule: rule_in_go(&function, address),
                    is_last: after == function.addresses.end,
                },
                _ => KnownRule {
                    rule: tables.rule_at(address, arch, &mut self.context),
                    is_last: tables.offset_in_function(address).is_some()
                        && tables.offset_in_function(after).is_none_or(|it| it == 0),
                },
            }
        })
    }
}

fn rule_in_go(function: &GoFunction, address: u64) -> Rule {
    match function.stack_depth(address) {
        _ if function.is_outermost() => Rule::FirstFunction,
        Some(1..) if function.switches_stacks() => Rule::FramePointer,
        Some(depth) if !function.switches_stacks() => Rule::Go(depth),
        _ => Rule::Unknown,
    }
}
