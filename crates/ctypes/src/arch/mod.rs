//! What differs between processors. No other crate asks which one it is built for.

mod arm64;
pub mod syscalls;
mod x86_64;

/// The architectures, for where they need different algorithms and not just different numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    /// 64-bit x86.
    X86_64,
    /// 64-bit Arm.
    Arm64,
}

/// One architecture's facts. A register is given as its offset in the kernel's `pt_regs`.
#[derive(Debug)]
pub struct Architecture {
    /// Which one it is.
    pub family: Family,
    /// Its name from `uname -m`, and so in a recording.
    pub name: &'static str,
    /// Its name in the kernel's source, and so in libbpf's macros.
    pub kernel_name: &'static str,
    /// Its `e_machine`.
    pub elf_machine: u16,
    /// The instruction pointer.
    pub ip: u16,
    /// The stack pointer.
    pub sp: u16,
    /// Where a function leaves its result.
    pub return_value: u16,
    /// Where a function finds its first integer arguments.
    pub arguments: &'static [u16],
    /// Whether a function that returns its result in memory gets that address as its first
    /// argument.
    pub result_address_is_argument: bool,
    /// Where a system call finds its arguments.
    pub syscall_arguments: [u16; 6],
    /// What comes before a system call's name in the name of its kernel function.
    pub syscall_prefix: &'static str,
    /// The size of the part of `pt_regs` that a BPF program sees.
    pub registers_size: i16,
    /// How far above the stack pointer, at a function's entry, the caller's frame ends.
    pub return_address_size: i64,
    /// The size of every instruction, if they are all alike.
    pub instruction_size: Option<u64>,
    /// How far the instruction pointer is past a kprobe when that fires.
    pub kprobe_overshoot: i32,
    /// The first byte of the instruction that the kernel puts in place for a uprobe.
    pub uprobe_first_byte: u8,
    /// The length that a breakpoint on code must have.
    pub code_breakpoint_length: u64,
    /// The mask of every register that perf can sample.
    pub sampled_registers: u64,
    /// The DWARF numbers of the registers that lead to a return address.
    pub frame: FrameRegisters,
    /// perf's number for each integer register and the program counter.
    pub sampled_by_dwarf_number: &'static [u8],
    /// For each DWARF register number, the index of the word in a `sigcontext` that holds it.
    pub signal_context_by_dwarf_number: &'static [u8],
    /// How far above the stack pointer a `sigcontext` lies, when a handler returns.
    pub signal_context_offset: u64,
    /// The machine code of the `rt_sigreturn` call that a signal handler returns to.
    pub signal_return: &'static [u8],
    /// A mask that removes the pointer-authentication signature from a return address.
    pub address_bits: u64,
    /// The registers in the order of `pt_regs`.
    names: &'static str,
    aliases: &'static [(&'static str, &'static str)],
    /// The registers in the order of their DWARF numbers.
    dwarf_names: &'static str,
}

/// The DWARF numbers of the registers that unwinding requires.
#[derive(Debug)]
#[expect(missing_docs, reason = "the registers' usual names")]
pub struct FrameRegisters {
    pub pc: usize,
    pub sp: usize,
    pub fp: usize,
    pub lr: Option<usize>,
}

impl Architecture {
    /// x86-64.
    pub const X86_64: Self = x86_64::FACTS;
    /// arm64.
    pub const ARM64: Self = arm64::FACTS;
    /// The one that this program runs on.
    #[cfg(target_arch = "x86_64")]
    pub const NATIVE: &Self = &Self::X86_64;
    /// The one that this program runs on.
    #[cfg(target_arch = "aarch64")]
    pub const NATIVE: &Self = &Self::ARM64;

    /// Looks an architecture up by the name in a recording's header.
    pub fn named(name: &[u8]) -> Option<&'static Self> {
        match name {
            b"x86_64" => Some(&Self::X86_64),
            b"aarch64" | b"arm64" => Some(&Self::ARM64),
            _ => None,
        }
    }

    /// The register with this name, as in `%di`.
    pub fn register(&self, name: &str) -> Option<u16> {
        let name = self.aliases.iter().find(|alias| alias.0 == name).map_or(name, |alias| alias.1);
        self.register_names().position(|known| known == name).map(|index| index as u16 * 8)
    }

    /// The names of the registers, in the order of `pt_regs`.
    pub fn register_names(&self) -> impl Iterator<Item = &'static str> {
        self.names.split(' ')
    }

    /// The register with this DWARF number.
    pub fn dwarf_register(&self, number: u16) -> Option<u16> {
        self.register(self.dwarf_names.split(' ').nth(number.into())?)
    }
}

/// What perf calls a sampled register, on the machine that a recording's header calls `machine`.
pub fn sampled_register_name(machine: &[u8], number: usize) -> Option<String> {
    match Architecture::named(machine).map(|it| it.family) {
        Some(Family::X86_64) => x86_64::sampled_name(number),
        Some(Family::Arm64) => arm64::sampled_name(number),
        None => x86_64::sampled_name(number).filter(|_| matches!(machine, [b'i', _, b'8', b'6'])),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tables_agree_with_each_other() {
        for (facts, pc) in [(&Architecture::X86_64, "ip"), (&Architecture::ARM64, "pc")] {
            assert_eq!([facts.register(pc), facts.register("sp")], [facts.ip, facts.sp].map(Some));
            assert_eq!(facts.register_names().count() * 8, facts.registers_size as usize);
            let name = |dwarf_number: usize| {
                let number = facts.sampled_by_dwarf_number[dwarf_number].into();
                sampled_register_name(facts.name.as_bytes(), number).unwrap().to_lowercase()
            };
            assert_eq!([name(facts.frame.pc), name(facts.frame.sp)], [pc, "sp"]);
            for number in 0..facts.frame.pc {
                assert_eq!(facts.register(&name(number)), facts.dwarf_register(number as u16));
            }
        }
    }
}
