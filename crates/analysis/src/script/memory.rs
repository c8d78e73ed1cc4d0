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
const HOPS: [&str; 5] =
    ["", "core, same node ", "node, same socket ", "socket, same board ", "board "];
const SNOOPS: [&str; 7] = ["N/A", "None", "Hit", "Miss", "HitM", "Fwd", "Peer"];
const TLBS: [&str; 4] = ["L1", "L2", "Walker", "Fault"];
const WIDTH: usize = 16 + 85;

/// Appends `perf_mem_data_src` as a number and in words.
pub(super) fn write_data_source(out: &mut Vec<u8>, source: u64) {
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
    write_any(out, &TLBS, bits(29, 4));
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
    out.resize(out.len().max(start + WIDTH), b' ');
}

fn write_level(out: &mut Vec<u8>, flags: u64, number: u64, remote: bool, hops: u64) {
    let outcome = match flags {
        _ if flags & 2 != 0 => "hit",
        _ if flags & 4 != 0 => "miss",
        _ => "N/A",
    };
    // The number supersedes the flags, unless it is unset or says "not available".
    if !matches!(number, 0 | 15) {
        out.put(if remote { "Remote " } else { "" });
        out.put(HOPS.get(hops as usize).unwrap_or(&""));
        match number {
            1..=4 => out.put([b'L', b'0' + number as u8]),
            5..=14 => out.put(
                ["L2 MHB", "Memory-side Cache", "Unknown level 7", "Uncached", "CXL", "I/O"]
                    .iter()
                    .chain(&["Any cache", "LFB/MAB", "RAM", "PMEM"])
                    .nth(number as usize - 5)
                    .unwrap_or(&""),
            ),
            _ => {}
        }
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
    let Some(log) = size.checked_ilog(1024) else { return out.put("N/A") };
    let unit = log.min(3);
    out.decimal(size >> (10 * unit), 0, b' ');
    out.push(b"BKMG"[unit as usize]);
}
