//! What the unwind tables say of functions and their frames.

use std::ops::Range;

use gimli::{BaseAddresses, CfaRule, Register, UnwindContext, UnwindSection};

use super::DebugInfo;
use crate::cfi::{self, debug_frame, eh_frame};

impl DebugInfo<'_> {
    /// The addresses of the function that holds `address`, by `.eh_frame`.
    pub fn fde_range(&self, address: u64) -> Option<Range<u64>> {
        let (bytes, start) = self.sections.eh_frame;
        let bases = BaseAddresses::default().set_eh_frame(start);
        let fde = eh_frame(bytes).fde_for_address(&bases, address, UnwindSection::cie_from_offset);
        fde.ok()
            .and_then(|it| Some(it.initial_address()..it.initial_address().checked_add(it.len())?))
    }

    /// The register and offset that give the canonical frame address, which is the stack pointer as
    /// it was before the call.
    pub fn cfa(&self, address: u64) -> Option<(Register, i64)> {
        let (bytes, start) = self.sections.eh_frame;
        let bases = BaseAddresses::default().set_eh_frame(start);
        cfa_in(eh_frame(bytes), &bases, address)
            .or_else(|| cfa_in(debug_frame(&self.sections.debug_frame), &bases, address))
    }
}

fn cfa_in<'a, S: UnwindSection<cfi::Reader<'a>>>(
    table: S,
    bases: &BaseAddresses,
    address: u64,
) -> Option<(Register, i64)> {
    let mut context = UnwindContext::new();
    let row = table.unwind_info_for_address(bases, &mut context, address, S::cie_from_offset);
    match *row.ok()?.cfa() {
        CfaRule::RegisterAndOffset { register, offset } => Some((register, offset)),
        CfaRule::Expression(_) => None,
    }
}
