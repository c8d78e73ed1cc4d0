//! arm64 code that signs its return address says so with `DW_CFA_AARCH64_negate_ra_state`, which
//! framehop cannot decode. Signatures are always masked off, so a no-op can take its place.

use gimli::{
    BaseAddresses, CallFrameInstruction, CieOrFde, EhFrame, EhFrameOffset, EndianSlice,
    LittleEndian, UnwindSection, Vendor,
};

/// Bounds the work on one entry. A function has one marker, and another for each return.
const MAX_TRIES: usize = 128;

/// A copy of `.eh_frame` with no-ops for its markers, or `None` if it has none.
pub(super) fn without_markers(table: &[u8]) -> Option<Vec<u8>> {
    let (section, bases) = open(table);
    let mut copy = None;
    let mut entries = section.entries(&bases);
    while let Ok(Some(entry)) = entries.next() {
        let CieOrFde::Fde(entry) = entry else { continue };
        let start = entry.offset();
        let Some((mut markers @ 1.., total)) = count(table, start) else { continue };
        let copy = copy.get_or_insert_with(|| table.to_vec());
        // gimli does not say where an instruction is, and operands can hold the same byte. So
        // try each, past the length and the link to the common entry, and see what changed.
        let body = start + 8..start + 4 + entry.entry_len();
        for at in body
            .filter(|&at| table.get(at) == Some(&gimli::DW_CFA_AARCH64_negate_ra_state.0))
            .take(MAX_TRIES)
        {
            copy[at] = gimli::DW_CFA_nop.0;
            if markers > 0 && count(copy, start) == Some((markers - 1, total)) {
                markers -= 1;
            } else {
                copy[at] = table[at];
            }
        }
    }
    copy
}

fn open(table: &[u8]) -> (EhFrame<EndianSlice<'_, LittleEndian>>, BaseAddresses) {
    let mut section = EhFrame::new(table, LittleEndian);
    section.set_vendor(Vendor::AArch64);
    (section, BaseAddresses::default().set_eh_frame(0))
}

/// The markers, and all the instructions, in the entry at `offset`.
fn count(table: &[u8], offset: usize) -> Option<(usize, usize)> {
    let (section, bases) = open(table);
    let entry =
        section.fde_from_offset(&bases, EhFrameOffset(offset), EhFrame::cie_from_offset).ok()?;
    let mut instructions = entry.instructions(&section, &bases);
    let (mut markers, mut total) = (0, 0);
    while let Some(instruction) = instructions.next().ok()? {
        markers += usize::from(matches!(instruction, CallFrameInstruction::NegateRaState));
        total += 1;
    }
    Some((markers, total))
}
