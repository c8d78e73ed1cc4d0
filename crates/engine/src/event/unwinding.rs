//! How much of the stack an event copies for the recorder to unwind, and what the recording shows instead.

use probeline_ctypes::arch::{Architecture, FrameRegisters};
use probeline_perf_data::attr::{Attr, SampleType};
use probeline_perf_data::stacks::NO_FRAME_LIMIT;

const WHOLE_STACK_SIZE: u32 = 32 << 10;
/// This covers a system call's wrapper and a few frames more, in a sample that stays small.
const TOP_OF_STACK_SIZE: u32 = 512;
const COPIED: SampleType = SampleType::REGS_USER.union(SampleType::STACK_USER);

/// The recorder unwinds an event's samples, and stores only their call chains.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Unwinding {
    /// Whether it copies enough for a whole stack, and not only for its top.
    pub is_whole: bool,
    /// The most frames that the user wants.
    pub most_frames: Option<u16>,
}

impl Unwinding {
    /// Makes the kernel copy what is needed. Its own chain serves where the copy ends.
    pub(super) fn ask_for_copies(self, attr: &mut Attr, stack_size: Option<u32>) {
        let native = Architecture::NATIVE;
        let FrameRegisters { pc, sp, fp, lr } = native.frame;
        let bit = |number: usize| 1 << native.sampled_by_dwarf_number[number];
        let (registers, usual_size) = match self.is_whole {
            true => (native.sampled_registers, WHOLE_STACK_SIZE),
            false => ([pc, sp, fp].into_iter().chain(lr).map(bit).sum(), TOP_OF_STACK_SIZE),
        };
        attr.sample_type |= COPIED;
        attr.sample_regs_user = registers;
        attr.sample_stack_user = stack_size.unwrap_or(usual_size);
    }

    /// The attr that describes the samples once they are unwound.
    pub fn stored_attr(self, attr: Attr) -> Attr {
        Attr {
            sample_type: attr.sample_type - COPIED,
            sample_regs_user: 0,
            sample_stack_user: 0,
            sample_max_stack: self.most_frames.unwrap_or(NO_FRAME_LIMIT),
            ..attr
        }
    }
}
