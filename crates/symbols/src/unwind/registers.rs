//! The registers that lead to a return address, and the step out of a signal handler.

use super::Stack;

/// An architecture whose stacks can be unwound.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arch {
    /// 64-bit x86.
    X86_64,
    /// 64-bit Arm.
    Arm64,
}

impl Arch {
    /// The architecture that `uname -m`, and so a recording's header, calls `name`.
    pub fn from_name(name: &str) -> Option<Self> {
        match name {
            "x86_64" => Some(Self::X86_64),
            "aarch64" | "arm64" => Some(Self::Arm64),
            _ => None,
        }
    }
}

/// Pointer authentication signs return addresses in the bits above the 48 of a user address.
pub(super) const ARM64_ADDRESS_BITS: u64 = (1 << 48) - 1;

/// The state of a 64-bit thread in one frame.
#[derive(Clone, Copy, Debug)]
pub struct Registers {
    pub(super) arch: Arch,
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
        arch: Arch,
        mask: u64,
        values: impl IntoIterator<Item = u64>,
    ) -> Option<Self> {
        let mut sampled = [None; 64];
        for (bit, value) in (0..64).filter(|bit| mask >> bit & 1 == 1).zip(values) {
            sampled[bit] = Some(value);
        }
        // The numbers are those of `asm/perf_regs.h`.
        let (pc, sp, fp, lr) = match arch {
            Arch::X86_64 => (sampled[8]?, sampled[7]?, sampled[6]?, 0),
            Arch::Arm64 => (sampled[32]?, sampled[31]?, sampled[29]?, sampled[30]?),
        };
        Some(Self { arch, pc, sp, fp, lr, is_return: false })
    }

    /// A call may be its function's last instruction, so a return address is looked up less one.
    pub(super) fn lookup_address(&self) -> u64 {
        self.pc.saturating_sub(self.is_return.into())
    }

    /// Whether `code` begins with the `rt_sigreturn` call that a signal handler returns to.
    pub(super) fn is_signal_return(&self, code: &[u8]) -> bool {
        code.starts_with(match self.arch {
            Arch::X86_64 => &[0x48, 0xc7, 0xc0, 0x0f, 0x00, 0x00, 0x00, 0x0f, 0x05], // mov $15, %rax; syscall
            Arch::Arm64 => &[0x68, 0x11, 0x80, 0xd2, 0x01, 0x00, 0x00, 0xd4], // mov x8, #139; svc #0
        })
    }

    /// Takes the interrupted registers from the `sigcontext` that the kernel left on the stack.
    pub(super) fn leave_signal_handler(&mut self, stack: Stack) -> Option<()> {
        // It is 40 bytes into x86's `ucontext`. arm64 has a `siginfo` first, and a fault address.
        let context = match self.arch {
            Arch::X86_64 => 40,
            Arch::Arm64 => 128 + 176 + 8,
        };
        let saved = |index: u64| stack.read(self.sp.checked_add(context + 8 * index)?);
        (self.pc, self.sp, self.fp, self.lr) = match self.arch {
            Arch::X86_64 => (saved(16)?, saved(15)?, saved(10)?, 0),
            Arch::Arm64 => (saved(32)?, saved(31)?, saved(29)?, saved(30)?),
        };
        self.is_return = false;
        (self.pc != 0).then_some(())
    }

    /// Both architectures keep the caller's frame pointer and the return address where it points.
    pub(super) fn follow_frame_pointer(&mut self, stack: Stack) -> Option<()> {
        let sp = self.fp.checked_add(16).filter(|&sp| sp > self.sp)?;
        self.return_to(stack.read(self.fp + 8)?, sp, stack.read(self.fp)?)
    }

    pub(super) fn return_to(&mut self, address: u64, sp: u64, fp: u64) -> Option<()> {
        let pc = match self.arch {
            Arch::X86_64 => address,
            Arch::Arm64 => address & ARM64_ADDRESS_BITS,
        };
        *self = Self { arch: self.arch, pc, sp, fp, lr: pc, is_return: true };
        (pc != 0).then_some(())
    }
}
