//! `iregs` and `uregs`.

use probeline_ctypes::arch::sampled_register_name;
use probeline_perf_data::Registers;

use crate::text::Text;

/// The names of an architecture's 64 perf registers. Unknown ones go by their numbers.
pub(super) fn names(arch: &[u8]) -> Vec<String> {
    let name = |number| sampled_register_name(arch, number).unwrap_or_else(|| format!("#{number}"));
    (0..64).map(name).collect()
}

pub(super) fn write(out: &mut Vec<u8>, registers: &Registers<'_>, names: &[String]) {
    if registers.abi == 0 {
        return;
    }
    out.put(" ABI:");
    out.number(registers.abi);
    out.push(b' ');
    let sampled = names.iter().enumerate().filter(|(number, _)| registers.mask >> number & 1 != 0);
    for ((_, name), value) in sampled.zip(registers.values) {
        out.padded(name, 5, b' ');
        out.put(":0x");
        out.hex(value.get(), 0, b' ');
        out.push(b' ');
    }
}
