//! `brstack`, `brstacksym` and `brstackoff`.

use probeline_analysis::walk::ResolvedSample;
use probeline_perf_data::Branch;

use super::fields::Fields;
use super::location::{write_object, write_symbol};
use crate::text::Text;

const KINDS: [&str; 15] = [
    "",
    "COND",
    "UNCOND",
    "IND",
    "CALL",
    "IND_CALL",
    "RET",
    "SYSCALL",
    "SYSRET",
    "COND_CALL",
    "COND_RET",
    "ERET",
    "IRQ",
    "SERROR",
    "NO_TX",
];
/// For the kind after the last of [`KINDS`].
const NEW_KINDS: [&str; 8] =
    ["FAULT_ALGN", "FAULT_DATA", "FAULT_INST", "ARCH_1", "ARCH_2", "ARCH_3", "ARCH_4", "ARCH_5"];
const SPECULATIONS: [&str; 4] =
    ["-", "SPEC_WRONG_PATH", "NON_SPEC_CORRECT_PATH", "SPEC_CORRECT_PATH"];

/// Appends the branch stack in the first of the three forms that `fields` has.
pub(super) fn write(out: &mut Vec<u8>, sample: &ResolvedSample<'_>, fields: Fields) {
    let by_name = !fields.contains(Fields::BRSTACK) && fields.contains(Fields::BRSTACKSYM);
    let by_offset = !fields.intersects(Fields::BRSTACK | Fields::BRSTACKSYM);
    let write_end = |out: &mut Vec<u8>, address| {
        let cpumode = sample.resolver.cpumode_of(address);
        let frame = || sample.resolver.frame(cpumode, address);
        if by_name {
            write_symbol(out, frame().location, true);
        } else {
            let shown = by_offset.then(|| sample.resolver.offset_in_object(cpumode, address));
            out.put("0x");
            out.hex(shown.flatten().unwrap_or(address), 0, b' ');
        }
        if fields.intersects(Fields::DSO | Fields::DSOFF) {
            write_object(out, &frame(), fields);
        }
        out.push(b'/');
    };
    for branch in sample.branches.iter().map(Branch::from) {
        out.put(if by_name { "" } else { " " });
        write_end(out, branch.from);
        write_end(out, branch.to);
        let flag = |is_set, letter| if is_set { letter } else { b'-' };
        let guess = if branch.mispredicted { b'M' } else { flag(branch.predicted, b'P') };
        for letter in [guess, flag(branch.in_transaction, b'X'), flag(branch.aborted, b'A')] {
            out.put([letter, b'/']);
        }
        out.number(branch.cycles);
        out.push(b'/');
        let kind =
            KINDS.get(usize::from(branch.kind)).or(NEW_KINDS.get(usize::from(branch.new_kind)));
        out.put(kind.unwrap_or(&""));
        out.push(b'/');
        out.put(SPECULATIONS[usize::from(branch.speculation)]);
        out.push(b' ');
    }
}
