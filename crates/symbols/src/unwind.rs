//! Call chains from the registers and stack that `--call-graph dwarf` copies.
//!
//! Each [`Binary`] holds its own unwind tables, set up on first use and independent of where it
//! is mapped. So there is nothing to build for a process: [`walk`] only asks which file an
//! address is in. Keep one [`Cache`] for each thread.
//!
//! gimli decodes the tables. The steps are taken here because a caller must learn whether a chain
//! reached its thread's first function, and unwinding libraries fall back on guesses in silence.

use rustc_hash::FxHashMap;

use crate::Binary;
pub use crate::cfi::{Cut, Registers};
use crate::cfi::{Reached, Rule, Stack};

/// The largest copy of a stack has room for this many return addresses.
pub const MAX_FRAMES: usize = 8192;
/// A cache starts again at this many rules.
const MAX_CACHED: usize = 32 << 10;

/// Recently used unwind rules, valid across all processes and binaries.
#[derive(Default)]
pub struct Cache {
    rules: FxHashMap<RuleKey, Rule>,
    context: gimli::UnwindContext<usize>,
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
        let rule = match locate(address).ok_or(Cut::NoWayOn)? {
            Code::InFile(binary, offset) => cache.rule_at(binary, offset, &registers),
            Code::Generated => &Rule::FramePointer,
        };
        let code_before = |address| {
            let Code::InFile(binary, offset) = locate(address)? else { return None };
            binary.bytes_at(offset.checked_sub(7)?)?.first_chunk().copied()
        };
        if rule.step(&mut registers, stack, code_before)? == Reached::FirstFunction {
            return Ok(());
        }
    }
    Err(Cut::Limit)
}

impl Cache {
    #[inline]
    fn rule_at(&mut self, binary: &Binary, offset: u64, registers: &Registers) -> &Rule {
        if self.rules.len() >= MAX_CACHED {
            self.rules.clear();
        }
        let is_return = registers.is_return;
        let key = RuleKey { binary: binary.frame_info().number, offset, is_return };
        self.rules.entry(key).or_insert_with(|| {
            let next = offset.checked_add(is_return.into()).and_then(|it| binary.bytes_at(it));
            if next.is_some_and(|code| code.starts_with(registers.arch.signal_return)) {
                return Rule::SignalReturn;
            }
            match binary.link_address(offset).filter(|_| binary.is_intact()) {
                Some(address) => {
                    binary.frame_info().rule_at(address, registers.arch, &mut self.context)
                }
                None => Rule::Unknown,
            }
        })
    }
}
