//! Call frame information: a file's unwind tables, and one step from a frame to its caller's.

mod frame_info;
mod registers;
mod rule;

pub(crate) use frame_info::{FrameInfo, debug_frame, eh_frame};
pub use registers::Registers;
pub(crate) use rule::{Reader, Rule};

/// Why a chain ends before its thread's first function.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cut {
    /// The next frame lies beyond the copy of the stack.
    EndOfCopy,
    /// Nothing says where the next frame is: the code is in no file at hand, or its rule fails.
    NoWayOn,
    /// The chain has as many frames as were asked for.
    Limit,
}

/// What a step out of a frame leads to.
#[derive(PartialEq, Eq)]
pub(crate) enum Reached {
    Caller,
    /// The frame is its thread's first, and has no caller.
    FirstFunction,
}

/// The copied stack, which begins at the sampled stack pointer.
#[derive(Clone, Copy)]
pub(crate) struct Stack<'a> {
    pub start: u64,
    pub bytes: &'a [u8],
}

impl Stack<'_> {
    /// An address further than this past the copy is taken to be no part of the stack.
    const LARGEST: u64 = 8 << 20;

    #[inline]
    pub fn read(self, address: u64) -> Result<u64, Cut> {
        let offset = address.wrapping_sub(self.start);
        if offset > Self::LARGEST {
            return Err(Cut::NoWayOn);
        }
        let word = self.bytes.get(offset as usize..).and_then(<[u8]>::first_chunk);
        Ok(u64::from_le_bytes(*word.ok_or(Cut::EndOfCopy)?))
    }
}
