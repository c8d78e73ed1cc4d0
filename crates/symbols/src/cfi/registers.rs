//! The registers of one frame.

use probeline_ctypes::arch::Architecture;

use super::{Cut, Stack};

/// arm64 has the most: x0 to x30, the stack pointer and the program counter.
const COUNT: usize = 33;

/// The state of a 64-bit thread in one frame.
#[derive(Clone, Copy, Debug)]
pub struct Registers {
    pub(crate) arch: &'static Architecture,
    /// By DWARF number.
    values: [u64; COUNT],
    /// A bit for each value that is known.
    known: u64,
    /// Whether the program counter follows a call, and was not interrupted by the sample or a signal.
    pub(crate) is_return: bool,
    /// Whether the frame was reached by a frame pointer, and not by an unwind table.
    pub(crate) is_from_frame_pointer: bool,
}

impl Registers {
    /// Picks the registers out of a sample, which has one value for each bit of `mask` (the
    /// event's `sample_regs_user`), lowest first. `None` if the program counter or the stack
    /// pointer is missing, as both are in a kernel thread.
    pub fn from_sample(
        arch: &'static Architecture,
        mask: u64,
        values: impl IntoIterator<Item = u64>,
    ) -> Option<Self> {
        let mut sampled = [None; COUNT];
        for (bit, value) in (0..COUNT).filter(|bit| mask >> bit & 1 == 1).zip(values) {
            sampled[bit] = Some(value);
        }
        let mut registers = Self::unknown(arch);
        for (number, &bit) in arch.sampled_by_dwarf_number.iter().enumerate() {
            registers.set(number, sampled[usize::from(bit)]);
        }
        registers.get(arch.frame.pc)?;
        registers.get(arch.frame.sp)?;
        Some(registers)
    }

    /// The interrupted registers, from the `sigcontext` that the kernel left on the stack.
    pub(crate) fn before_signal(&self, stack: Stack) -> Result<Self, Cut> {
        let context = self.sp().wrapping_add(self.arch.signal_context_offset);
        let mut registers = Self::unknown(self.arch);
        for (number, &word) in self.arch.signal_context_by_dwarf_number.iter().enumerate() {
            registers.set(number, Some(stack.read(context.wrapping_add(8 * u64::from(word)))?));
        }
        Ok(registers)
    }

    pub(crate) fn unknown(arch: &'static Architecture) -> Self {
        Self { arch, values: [0; COUNT], known: 0, is_return: false, is_from_frame_pointer: false }
    }

    #[inline]
    pub(crate) fn get(&self, number: usize) -> Option<u64> {
        self.values.get(number).copied().filter(|_| self.known >> number & 1 == 1)
    }

    /// A number that is no integer register's is ignored.
    #[inline]
    pub(crate) fn set(&mut self, number: usize, value: Option<u64>) {
        if let Some(slot) = self.values.get_mut(number) {
            *slot = value.unwrap_or(0);
            self.known = self.known & !(1 << number) | u64::from(value.is_some()) << number;
        }
    }

    #[inline]
    pub(crate) fn pc(&self) -> u64 {
        self.values[self.arch.frame.pc]
    }

    #[inline]
    pub(crate) fn sp(&self) -> u64 {
        self.values[self.arch.frame.sp]
    }

    /// A call may be its function's last instruction, so a return address is looked up less one.
    #[inline]
    pub(crate) fn lookup_address(&self) -> u64 {
        self.pc().saturating_sub(self.is_return.into())
    }
}
