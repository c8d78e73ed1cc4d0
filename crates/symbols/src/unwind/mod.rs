//! Call chains from the registers and stack that `--call-graph dwarf` copies.
//!
//! Each [`Binary`] holds its own unwind tables, set up on first use and independent of where it
//! is mapped. So there is nothing to build for a process: [`frames`] only asks which file an
//! address is in. Keep one [`Cache`] for each thread.

mod expressions;
mod frame_info;
mod registers;
mod signing;

use framehop::aarch64::CacheAarch64;
use framehop::x86_64::CacheX86_64;

use crate::Binary;
pub(crate) use frame_info::FrameInfo;
pub use registers::Registers;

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
/// `stack` is the valid part of the copy (`dyn_size` bytes); if it is empty, so is the chain.
/// `locate` gives the binary and file offset of an address in the sampled process, or for generated
/// code no binary. The chain ends where the copy does, or at a frame that `locate` cannot place. Code that
/// has no unwind table is followed by its frame pointer.
pub fn frames<'a, B: Into<Option<&'a Binary>>>(
    mut registers: Registers,
    stack: &[u8],
    cache: &mut Cache,
    mut locate: impl FnMut(u64) -> Option<(B, u64)>,
) -> impl Iterator<Item = u64> {
    let stack = Stack { start: registers.sp, bytes: stack };
    let first = (!stack.bytes.is_empty()).then_some(registers.pc);
    let chain = std::iter::successors(first, move |&address| {
        let (binary, offset) = locate(address)?;
        match binary.into() {
            Some(binary) => step(&mut registers, binary, offset, stack, cache)?,
            None => registers.follow_frame_pointer(stack)?,
        }
        Some(registers.lookup_address())
    });
    chain.take_while(|&address| address != 0).take(MAX_FRAMES)
}

/// Replaces `registers`, whose frame is at `offset` in `binary`, with the caller's.
fn step(
    registers: &mut Registers,
    binary: &Binary,
    offset: u64,
    stack: Stack,
    cache: &mut Cache,
) -> Option<()> {
    let code = binary.bytes_at(offset.checked_add(registers.is_return.into())?)?;
    if registers.is_signal_return(code) {
        return registers.leave_signal_handler(stack);
    }
    binary.frame_info()?.step(binary.link_address(offset)?, registers, stack, cache)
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
