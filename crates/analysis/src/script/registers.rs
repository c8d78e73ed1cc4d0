//! `iregs` and `uregs`.

use probeline_format::Registers;

use crate::text::Text;

const X86: [&str; 24] = [
    "AX", "BX", "CX", "DX", "SI", "DI", "BP", "SP", "IP", "FLAGS", "CS", "SS", "DS", "ES", "FS",
    "GS", "R8", "R9", "R10", "R11", "R12", "R13", "R14", "R15",
];

/// The names of an architecture's 64 perf registers. Unknown ones go by their numbers.
pub(super) fn names(arch: &[u8]) -> Vec<String> {
    let name = |number: usize| match (arch, number) {
        (b"x86_64" | [b'i', _, b'8', b'6'], ..24) => X86[number].into(),
        (b"x86_64" | [b'i', _, b'8', b'6'], 32..) => format!("XMM{}", number / 2 - 16),
        (b"aarch64" | b"arm64", ..30) => format!("x{number}"),
        (b"aarch64" | b"arm64", 30..33) => ["lr", "sp", "pc"][number - 30].into(),
        (b"aarch64" | b"arm64", 46) => "vg".into(),
        _ => format!("#{number}"),
    };
    (0..64).map(name).collect()
}

pub(super) fn write(out: &mut Vec<u8>, registers: &Registers<'_>, names: &[String]) {
    if registers.abi == 0 {
        return;
    }
    out.put(" ABI:");
    out.decimal(registers.abi, 0, b' ');
    out.push(b' ');
    let sampled = names.iter().enumerate().filter(|(number, _)| registers.mask >> number & 1 != 0);
    for ((_, name), value) in sampled.zip(registers.values) {
        out.padded(name, 5, b' ');
        out.put(":0x");
        out.hex(value.get(), 0, b' ');
        out.push(b' ');
    }
}
