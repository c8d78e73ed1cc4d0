//! Call chains from the registers and stack that `--call-graph dwarf` copies.
//!
//! Each [`Binary`] holds its own unwind tables, set up on first use and independent of where it
//! is mapped. So there is nothing to build for a process: [`frames`] only asks which file an
//! address is in. Keep one [`Cache`] for each thread.

mod frame_info;
mod registers;

use std::ops::Deref;

use framehop::aarch64::CacheAarch64;
use framehop::x86_64::CacheX86_64;

use crate::Binary;
pub(crate) use frame_info::FrameInfo;
pub use registers::{Arch, Registers};

/// perf's default limit on the length of a chain.
pub const MAX_FRAMES: usize = 127;

/// Recently used unwind rules, valid across all processes and binaries.
#[derive(Default)]
pub struct Cache {
    x86_64: CacheX86_64,
    arm64: CacheAarch64,
}

/// The user call chain of a sample as perf prints it, innermost first: the sampled instruction,
/// then each return address less one, which lies inside the call. Look these up as they are.
///
/// `stack` is the valid part of the copy (`dyn_size` bytes). `locate` gives the binary (a
/// reference or an `Arc`) and file offset of an address in the sampled process. Code that has no
/// unwind table is followed by its frame pointer. The chain ends where the copy does.
pub fn frames<B: Deref<Target = Binary>>(
    mut registers: Registers,
    stack: &[u8],
    cache: &mut Cache,
    mut locate: impl FnMut(u64) -> Option<(B, u64)>,
) -> impl Iterator<Item = u64> {
    let stack = Stack { start: registers.sp, bytes: stack };
    let first = registers.pc;
    let callers = std::iter::from_fn(move || {
        let address = registers.lookup_address();
        let place = locate(address);
        let place = place.as_ref().map(|(binary, offset)| (&**binary, *offset));
        step(&mut registers, place, stack, cache)?;
        Some(registers.lookup_address())
    });
    std::iter::once(first).filter(|&pc| pc != 0).chain(callers.fuse()).take(MAX_FRAMES)
}

/// Replaces `registers` with the caller's.
fn step(
    registers: &mut Registers,
    place: Option<(&Binary, u64)>,
    stack: Stack,
    cache: &mut Cache,
) -> Option<()> {
    if let Some((binary, offset)) = place {
        let code = binary.bytes_at(offset.checked_add(registers.is_return.into())?);
        if code.is_some_and(|code| registers.is_signal_return(code)) {
            return registers.leave_signal_handler(stack);
        }
        if let Some((info, address)) = binary.frame_info().zip(binary.link_address(offset)) {
            return info.step(address, registers, stack, cache);
        }
    }
    registers.follow_frame_pointer(stack)
}

/// The copied stack, which begins at the sampled stack pointer.
#[derive(Clone, Copy)]
struct Stack<'a> {
    start: u64,
    bytes: &'a [u8],
}

impl Stack<'_> {
    fn read(self, address: u64) -> Option<u64> {
        let offset = usize::try_from(address.checked_sub(self.start)?).ok()?;
        Some(u64::from_le_bytes(*self.bytes.get(offset..)?.first_chunk()?))
    }
}
