//! x86-64.

use crate::arch::{Architecture, Family, FrameRegisters};

pub const FACTS: Architecture = Architecture {
    family: Family::X86_64,
    name: "x86_64",
    kernel_name: "x86",
    elf_machine: 62,
    ip: 128,
    sp: 152,
    return_value: 80,
    arguments: &[112, 104, 96, 88, 72, 64],
    result_address_is_argument: true,
    syscall_arguments: [112, 104, 96, 56, 72, 64],
    syscall_prefix: "__x64_sys_",
    registers_size: 168,
    return_address_size: 8,
    instruction_size: None,
    kprobe_overshoot: 1,
    // int3
    uprobe_first_byte: 0xcc,
    code_breakpoint_length: 8,
    // The kernel refuses DS, ES, FS and GS.
    sampled_registers: 0xff_0fff,
    frame: FrameRegisters { pc: 16, sp: 7, fp: 6, lr: None },
    sampled_by_dwarf_number: &[0, 3, 2, 1, 4, 5, 6, 7, 16, 17, 18, 19, 20, 21, 22, 23, 8],
    signal_context_by_dwarf_number: &[13, 12, 14, 11, 9, 8, 10, 15, 0, 1, 2, 3, 4, 5, 6, 7, 16],
    signal_context_offset: 40,
    // mov $15, %rax; syscall
    signal_return: &[0x48, 0xc7, 0xc0, 0x0f, 0x00, 0x00, 0x00, 0x0f, 0x05],
    address_bits: u64::MAX,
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

pub fn sampled_name(number: usize) -> Option<String> {
    const NAMES: &str = "AX BX CX DX SI DI BP SP IP FLAGS CS SS DS ES FS GS";
    match number {
        ..16 => NAMES.split(' ').nth(number).map(String::from),
        16..24 => Some(format!("R{}", number - 8)),
        24..32 => None,
        _ => Some(format!("XMM{}", number / 2 - 16)),
    }
}
