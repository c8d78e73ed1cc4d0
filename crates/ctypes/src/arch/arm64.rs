//! arm64.

use crate::arch::{Architecture, Family, FrameRegisters};

const NAMES: &str = "x0 x1 x2 x3 x4 x5 x6 x7 x8 x9 x10 x11 x12 x13 x14 x15 x16 x17 x18 x19 \
                     x20 x21 x22 x23 x24 x25 x26 x27 x28 x29 x30 sp pc pstate";
/// DWARF, perf and a `sigcontext` all have the registers in one order.
const NUMBERS: &[u8] = &[
    0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25,
    26, 27, 28, 29, 30, 31, 32,
];

pub const FACTS: Architecture = Architecture {
    family: Family::Arm64,
    name: "aarch64",
    kernel_name: "arm64",
    elf_machine: 183,
    ip: 256,
    sp: 248,
    return_value: 0,
    arguments: &[0, 8, 16, 24, 32, 40, 48, 56],
    result_address_is_argument: false,
    syscall_arguments: [0, 8, 16, 24, 32, 40],
    syscall_prefix: "__arm64_sys_",
    registers_size: 272,
    return_address_size: 0,
    instruction_size: Some(4),
    kprobe_overshoot: 0,
    // brk #5
    uprobe_first_byte: 0xa0,
    code_breakpoint_length: 4,
    sampled_registers: (1 << 33) - 1,
    frame: FrameRegisters { pc: 32, sp: 31, fp: 29, lr: Some(30) },
    sampled_by_dwarf_number: NUMBERS,
    signal_context_by_dwarf_number: NUMBERS,
    // Behind a `siginfo`, the start of a `ucontext` and the address of a fault.
    signal_context_offset: 128 + 176 + 8,
    // mov x8, #139; svc #0
    signal_return: &[0x68, 0x11, 0x80, 0xd2, 0x01, 0x00, 0x00, 0xd4],
    // Pointer authentication signs the bits above those of a user address.
    address_bits: (1 << 48) - 1,
    names: NAMES,
    aliases: &[("fp", "x29"), ("lr", "x30")],
    dwarf_names: NAMES,
};

pub fn sampled_name(number: usize) -> Option<String> {
    match number {
        ..30 => Some(format!("x{number}")),
        30..33 => Some(["lr", "sp", "pc"][number - 30].into()),
        46 => Some("vg".into()),
        _ => None,
    }
}
