//! The registers that lead to a return address, and the step out of a signal handler.

use probeline_arch::{Architecture, FrameRegisters};

use super::Stack;

/// The state of a 64-bit thread in one frame.
#[derive(Clone, Copy, Debug)]
pub struct Registers {
    pub(super) arch: &'static Architecture,
    pub(super) pc: u64,
    pub(super) sp: u64,
    pub(super) fp: u64,
    /// The link register, on arm64.
    pub(super) lr: u64,
    /// Whether `pc` follows a call, and was not interrupted by the sample or a signal.
    pub(super) is_return: bool,
}

impl Registers {
    /// Picks the registers out of a sample, which has one value for each bit of `mask` (the
    /// event's `sample_regs_user`), lowest first. `None` if a needed one is missing, as all are
    /// in a kernel thread.
    pub fn from_sample(
        arch: &'static Architecture,
        mask: u64,
        values: impl IntoIterator<Item = u64>,
    ) -> Option<Self> {
        let mut sampled = [None; 64];
        for (bit, value) in (0..64).filter(|bit| mask >> bit & 1 == 1).zip(values) {
            sampled[bit] = Some(value);
        }
        Self::pick(arch, &arch.sampled_frame, |number| sampled[number])
    }

    fn pick(
        arch: &'static Architecture,
        places: &FrameRegisters,
        read: impl Fn(usize) -> Option<u64>,
    ) -> Option<Self> {
        let (pc, sp, fp) = (read(places.pc)?, read(places.sp)?, read(places.fp)?);
        Some(Self { arch, pc, sp, fp, lr: places.lr.map_or(Some(0), read)?, is_return: false })
    }

    /// A call may be its function's last instruction, so a return address is looked up less one.
    pub(super) fn lookup_address(&self) -> u64 {
        self.pc.saturating_sub(self.is_return.into())
    }

    /// Whether `code` begins with the `rt_sigreturn` call that a signal handler returns to.
    pub(super) fn is_signal_return(&self, code: &[u8]) -> bool {
        code.starts_with(self.arch.signal_return)
    }

    /// Takes the interrupted registers from the `sigcontext` that the kernel left on the stack.
    pub(super) fn leave_signal_handler(&mut self, stack: Stack) -> Option<()> {
        let context = self.sp.checked_add(self.arch.signal_context_offset)?;
        let saved = |index| stack.read(context.checked_add(8 * index as u64)?);
        *self = Self::pick(self.arch, &self.arch.signal_frame, saved)?;
        (self.pc != 0).then_some(())
    }

    /// Both architectures keep the caller's frame pointer and the return address where it points.
    pub(super) fn follow_frame_pointer(&mut self, stack: Stack) -> Option<()> {
        let sp = self.fp.checked_add(16).filter(|&sp| sp > self.sp)?;
        self.return_to(stack.read(self.fp + 8)?, sp, stack.read(self.fp)?)
    }

    pub(super) fn return_to(&mut self, address: u64, sp: u64, fp: u64) -> Option<()> {
        let pc = address & self.arch.address_bits;
        *self = Self { arch: self.arch, pc, sp, fp, lr: pc, is_return: true };
        (pc != 0).then_some(())
    }
}
