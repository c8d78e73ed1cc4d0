//! What differs between processors: registers, and how functions are called.

/// One architecture's facts. A register is given as its offset in the kernel's `pt_regs`.
#[derive(Debug, PartialEq, Eq)]
pub struct Architecture {
    /// The instruction pointer.
    pub ip: u16,
    /// The stack pointer.
    pub sp: u16,
    /// Where a function leaves its result.
    pub return_value: u16,
    /// Where a function finds its first integer arguments.
    pub arguments: &'static [u16],
    /// Where a system call finds its arguments.
    pub syscall_arguments: [u16; 6],
    /// What comes before a system call's name in the name of its kernel function.
    pub syscall_prefix: &'static str,
    pub(crate) machine: object::Architecture,
    pub(crate) convention: Convention,
    /// How far above the stack pointer, at a function's entry, the caller's frame ends.
    pub(crate) return_address_size: i64,
    /// The size of every instruction, if they are all alike.
    pub(crate) instruction_size: Option<u64>,
    /// The registers in the order of `pt_regs`.
    names: &'static str,
    aliases: &'static [(&'static str, &'static str)],
    /// The registers in the order of their DWARF numbers.
    dwarf_names: &'static str,
}

/// The rules for passing structs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Convention {
    SystemV,
    Aapcs,
}

const ARM64_NAMES: &str = "x0 x1 x2 x3 x4 x5 x6 x7 x8 x9 x10 x11 x12 x13 x14 x15 x16 x17 x18 x19 \
                           x20 x21 x22 x23 x24 x25 x26 x27 x28 x29 x30 sp pc pstate";

impl Architecture {
    /// x86-64.
    pub const X86_64: Self = Self {
        ip: 128,
        sp: 152,
        return_value: 80,
        arguments: &[112, 104, 96, 88, 72, 64],
        syscall_arguments: [112, 104, 96, 56, 72, 64],
        syscall_prefix: "__x64_sys_",
        machine: object::Architecture::X86_64,
        convention: Convention::SystemV,
        return_address_size: 8,
        instruction_size: None,
        names: "r15 r14 r13 r12 bp bx r11 r10 r9 r8 ax cx dx si di orig_ax ip cs flags sp ss",
        aliases: &[
            ("rax", "ax"),
            ("rbx", "bx"),
            ("rcx", "cx"),
            ("rdx", "dx"),
            ("rsi", "si"),
            ("rdi", "di"),
            ("rbp", "bp"),
            ("rsp", "sp"),
            ("rip", "ip"),
        ],
        dwarf_names: "ax dx cx bx si di bp sp r8 r9 r10 r11 r12 r13 r14 r15",
    };

    /// arm64.
    pub const ARM64: Self = Self {
        ip: 256,
        sp: 248,
        return_value: 0,
        arguments: &[0, 8, 16, 24, 32, 40, 48, 56],
        syscall_arguments: [0, 8, 16, 24, 32, 40],
        syscall_prefix: "__arm64_sys_",
        machine: object::Architecture::Aarch64,
        convention: Convention::Aapcs,
        return_address_size: 0,
        instruction_size: Some(4),
        names: ARM64_NAMES,
        aliases: &[("fp", "x29"), ("lr", "x30")],
        dwarf_names: ARM64_NAMES,
    };

    /// The one that this program runs on.
    pub const NATIVE: &Self =
        if cfg!(target_arch = "aarch64") { &Self::ARM64 } else { &Self::X86_64 };

    /// The register with this name, as in `%di`.
    pub fn register(&self, name: &str) -> Option<u16> {
        let name = self.aliases.iter().find(|alias| alias.0 == name).map_or(name, |alias| alias.1);
        self.register_names().position(|known| known == name).map(|index| index as u16 * 8)
    }

    pub(crate) fn register_names(&self) -> impl Iterator<Item = &'static str> {
        self.names.split(' ')
    }

    pub(crate) fn dwarf_register(&self, number: gimli::Register) -> Option<u16> {
        self.register(self.dwarf_names.split(' ').nth(number.0.into())?)
    }
}
