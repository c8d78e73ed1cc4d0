//! What a precise hardware sample says about a memory access.

use crate::text::Text;

const OPERATIONS: [&str; 5] = ["N/A", "LOAD", "STORE", "PFETCH", "EXEC"];
/// The bits of `mem_lvl` after "not available", "hit" and "miss".
const LEVELS: [&str; 11] = [
    "L1",
    "LFB/MAB",
    "L2",
    "L3",
    "Local RAM",
    "Remote RAM (1 hop)",
    "Remote RAM (2 hops)",
    "Remote Cache (1 hop)",
    "Remote Cache (2 hops)",
    "I/O",
    "Uncached",
];
/// `mem_lvl_num`, from 1.
const NUMBERED_LEVELS: [&str; 14] = [
    "L1",
    "L2",
    "L3",
    "L4",
    "L2 MHB",
    "Memory-side Cache",
    "Unknown level 7",
    "Uncached",
    "CXL",
    "I/O",
    "Any cache",
    "LFB/MAB",
    "RAM",
    "PMEM",
];
const HOPS: [&str; 5] =
    ["", "core, same node ", "node, same socket ", "socket, same board ", "board "];
const SNOOPS: [&str; 7] = ["N/A", "None", "Hit", "Miss", "HitM", "Fwd", "Peer"];
const TLBS: [&str; 5] = ["N/A", "L1", "L2", "Walker", "Fault"];

/// Appends `perf_mem_data_src` as a number and in words, padded to the `widest` one so far.
pub(super) fn write_data_source(out: &mut Vec<u8>, source: u64, widest: &mut usize) {
    let bits = |shift: u32, len: u32| (source >> shift) & ((1 << len) - 1);
    let start = out.len();
    out.hex(source, 16, b' ');

    out.put(" |OP ");
    out.put(OPERATIONS.get(bits(0, 5).trailing_zeros() as usize).unwrap_or(&"No"));
    out.put("|LVL ");
    write_level(out, bits(5, 14), bits(33, 4), bits(37, 1) != 0, bits(43, 3));
    out.put("|SNP ");
    write_any(out, &SNOOPS, bits(19, 5) | bits(38, 2) << 5);
    out.put("|TLB ");
    write_any(out, &TLBS, bits(26, 1) | bits(29, 4) << 1);
    out.put(if bits(27, 1) != 0 { " hit" } else { "" });
    out.put(if bits(28, 1) != 0 { " miss" } else { "" });
    out.put("|LCK ");
    out.put(["No", "N/A", "Yes", "N/A"][bits(24, 2) as usize]);
    out.put("|BLK ");
    out.put(match bits(40, 3) {
        2 => " Data",
        4 => " Addr",
        6 => " Data Addr",
        _ => " N/A",
    });
    *widest = (out.len() - start).max(*widest);
    out.resize(start + *widest, b' ');
}

fn write_level(out: &mut Vec<u8>, flags: u64, number: u64, remote: bool, hops: u64) {
    let outcome = match flags {
        _ if flags & 2 != 0 => "hit",
        _ if flags & 4 != 0 => "miss",
        _ => "",
    };
    // The number supersedes the flags, unless it is unset or says "not available".
    if let Some(level) = NUMBERED_LEVELS.get((number as usize).wrapping_sub(1)) {
        out.put(if remote { "Remote " } else { "" });
        out.put(HOPS.get(hops as usize).unwrap_or(&""));
        out.put(level);
    } else if flags >> 3 != 0 {
        write_any(out, &LEVELS, flags >> 3);
    } else {
        return out.put("N/A");
    }
    out.push(b' ');
    out.put(outcome);
}

/// Appends the names of the bits that are set.
fn write_any(out: &mut Vec<u8>, names: &[&str], bits: u64) {
    let set = names.iter().enumerate().filter(|(bit, _)| bits >> bit & 1 != 0);
    for (index, (_, name)) in set.enumerate() {
        out.put(if index == 0 { "" } else { " or " });
        out.put(name);
    }
    out.put(if bits == 0 { "N/A" } else { "" });
}

/// Appends a space and a size such as `4K`.
pub(super) fn write_page_size(out: &mut Vec<u8>, size: u64) {
    out.push(b' ');
    let Some(below) = size.checked_sub(1) else { return out.put("N/A") };
    // As in perf, exactly 1,024 of a unit stay in that unit.
    let unit = below.max(1).ilog(1024).min(3);
    out.decimal(size >> (10 * unit), 0, b' ');
    out.push(b"BKMG"[unit as usize]);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn data_sources_are_padded_to_the_widest_so_far() {
        let (mut out, mut widest) = (Vec::new(), 0);
        write_data_source(&mut out, 0x118_6810_0242, &mut widest);
        write_data_source(&mut out, 0x1c_4400_0082, &mut widest);
        let expected = [
            "     11868100242 |OP LOAD|LVL LFB/MAB hit|SNP None|TLB L1 or L2 hit|LCK No|BLK  N/A",
            "      1c44000082 |OP LOAD|LVL PMEM miss|SNP N/A|TLB N/A or L2|LCK No|BLK  N/A      ",
        ];
        assert_eq!(String::from_utf8(out).unwrap(), expected.concat());
    }

    #[test]
    fn page_sizes_use_perfs_units() {
        let mut out = Vec::new();
        for size in [0, 1, 1024, 4096, 2 << 20, 1 << 30, 16 << 30] {
            write_page_size(&mut out, size);
        }
        assert_eq!(out, b" N/A 1B 1024B 4K 2M 1024M 16G");
    }
}
