//! The walk that a recorder makes, which names no caller that it is not sure of.
//!
//! Where the copy of the stack ends, it goes on with the chain that the kernel has found by frame
//! pointers, for as long as each function is known to keep one.

use super::{Cache, Code, Cut, Registers, code_before};
use crate::cfi::{Reached, Rule, Stack};

/// What a sample has of its thread in user space.
pub struct Snapshot<'a> {
    /// Its registers.
    pub registers: Registers,
    /// The top of its stack.
    pub stack: &'a [u8],
    /// The return addresses that the kernel has found by frame pointers.
    pub by_frame_pointers: &'a [u64],
}

/// One frame of a chain.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Caller {
    /// The sampled address, or a return address. One that would lie past its function is one less.
    pub address: u64,
    /// The stack pointer in that frame, if it lies in the copy.
    pub sp: Option<u64>,
}

impl Snapshot<'_> {
    /// Appends its frames, innermost first, until there are `limit`. `Ok` if the chain is whole.
    pub fn walk<'a>(
        &self,
        limit: usize,
        cache: &mut Cache,
        mut locate: impl FnMut(u64) -> Option<Code<'a>>,
        frames: &mut Vec<Caller>,
    ) -> Result<(), Cut> {
        let (mut registers, stack) = (self.registers, self.copy());
        let arch = registers.arch;
        let mut is_guess = false;
        while frames.len() < limit {
            let (pc, sp, fp) = (registers.pc(), registers.sp(), registers.get(arch.frame.fp));
            let Some(code) = locate(registers.lookup_address()) else {
                frames.extend((!is_guess).then_some(Caller { address: pc, sp: Some(sp) }));
                return Err(Cut::NoWayOn);
            };
            let known = cache.rule_at(code, arch, registers.is_return);
            let address = pc - u64::from(registers.is_return && known.is_last);
            frames.push(Caller { address, sp: Some(sp) });
            is_guess = matches!(known.rule, Rule::FramePointer | Rule::Uncovered);
            match known.rule.step(&mut registers, stack, |at| code_before(locate(at)?)) {
                Ok(Reached::FirstFunction) => return Ok(()),
                Ok(Reached::Caller) => {}
                Err(cut) => {
                    let fp = fp.filter(|_| known.rule.keeps_frame_pointer(arch));
                    let rest = fp.and_then(|fp| self.callers_from(fp)).ok_or(cut)?;
                    if is_guess && rest.is_empty() && !self.stack.is_empty() {
                        return Err(Cut::NoWayOn);
                    }
                    return self.follow(rest, limit, cache, locate, frames);
                }
            }
        }
        Err(Cut::Limit)
    }

    fn copy(&self) -> Stack<'_> {
        Stack { start: self.registers.sp(), bytes: self.stack }
    }

    /// The kernel's chain from the frame that `wanted` points to, if the kernel has come that way.
    fn callers_from(&self, wanted: u64) -> Option<&[u64]> {
        let (stack, arch) = (self.copy(), self.registers.arch);
        let first = self.registers.get(arch.frame.fp)?;
        // At a probe on a function's entry, some kernels start with the word on top of the stack.
        let starts_with_top = stack.read(stack.start).ok()
            == self.by_frame_pointers.first().copied()
            && first.wrapping_add(8) != stack.start;
        let rest_after = |skipped: usize| {
            let (mut fp, mut rest) = (first, self.by_frame_pointers.get(skipped..)?);
            while fp != wanted {
                let found = rest.split_off_first()? & arch.address_bits;
                let own = stack.read(fp.wrapping_add(8)).ok()? & arch.address_bits;
                fp = stack.read(fp).ok().filter(|_| own == found)?;
            }
            Some(rest)
        };
        starts_with_top.then(|| rest_after(1)).flatten().or_else(|| rest_after(0))
    }

    fn follow<'a>(
        &self,
        return_addresses: &[u64],
        limit: usize,
        cache: &mut Cache,
        mut locate: impl FnMut(u64) -> Option<Code<'a>>,
        frames: &mut Vec<Caller>,
    ) -> Result<(), Cut> {
        let arch = self.registers.arch;
        for address in return_addresses.iter().map(|address| address & arch.address_bits) {
            if frames.len() == limit {
                return Err(Cut::Limit);
            }
            let code = address.checked_sub(1).and_then(&mut locate).ok_or(Cut::NoWayOn)?;
            let known = cache.rule_at(code, arch, true);
            frames.push(Caller { address: address - u64::from(known.is_last), sp: None });
            match &known.rule {
                Rule::FirstFunction => return Ok(()),
                rule if rule.keeps_frame_pointer(arch) => {}
                _ => break,
            }
        }
        Err(Cut::EndOfCopy)
    }
}
