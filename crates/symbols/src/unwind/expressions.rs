//! framehop runs DWARF expressions with no limit on their steps, so tables are checked first.

use gimli::{
    BaseAddresses, CallFrameInstruction, CallFrameInstructionIter, CieOrFde, Encoding, EndianSlice,
    LittleEndian, Operation, UnwindSection,
};
use rustc_hash::FxHashSet;

type Reader<'a> = EndianSlice<'a, LittleEndian>;

/// Whether the table is unreadable or holds an expression that branches, which no compiler emits.
pub(super) fn may_loop<'a, S: UnwindSection<Reader<'a>>>(section: &S) -> bool {
    any_entry_branches(section).unwrap_or(true)
}

fn any_entry_branches<'a, S: UnwindSection<Reader<'a>>>(section: &S) -> gimli::Result<bool> {
    // Only the layout of entries matters here, not the addresses they cover.
    let bases = BaseAddresses::default().set_eh_frame(0).set_text(0).set_got(0);
    let mut checked = FxHashSet::default();
    let mut entries = section.entries(&bases);
    while let Some(entry) = entries.next()? {
        let CieOrFde::Fde(partial) = entry else { continue };
        let fde = partial.parse(S::cie_from_offset)?;
        let (cie, encoding) = (fde.cie(), fde.cie().encoding());
        if (checked.insert(cie.offset())
            && branches(section, cie.instructions(section, &bases), encoding))
            || branches(section, fde.instructions(section, &bases), encoding)
        {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Evaluation stops at the first thing it cannot decode, so the search can too.
fn branches<'a>(
    section: &impl UnwindSection<Reader<'a>>,
    mut instructions: CallFrameInstructionIter<Reader<'a>>,
    encoding: Encoding,
) -> bool {
    while let Ok(Some(instruction)) = instructions.next() {
        if let CallFrameInstruction::DefCfaExpression { expression }
        | CallFrameInstruction::Expression { expression, .. }
        | CallFrameInstruction::ValExpression { expression, .. } = instruction
            && let Ok(expression) = expression.get(section)
        {
            let mut operations = expression.operations(encoding);
            while let Ok(Some(operation)) = operations.next() {
                if matches!(operation, Operation::Skip { .. } | Operation::Bra { .. }) {
                    return true;
                }
            }
        }
    }
    false
}
