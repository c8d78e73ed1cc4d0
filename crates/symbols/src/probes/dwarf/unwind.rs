//! What the unwind tables say of functions and their frames.

use gimli::{BaseAddresses, CfaRule, LittleEndian, UnwindContext, UnwindSection};

use super::{Debug, Reader};

impl<'a> Debug<'a> {
    fn eh_frame(&self) -> (gimli::EhFrame<Reader<'a>>, BaseAddresses) {
        let (bytes, address) = self.sections.eh_frame;
        (gimli::EhFrame::new(bytes, LittleEndian), BaseAddresses::default().set_eh_frame(address))
    }

    /// The start and size of the function at an address, by the unwind table.
    pub fn unwound_function(&self, address: u64) -> Option<(u64, u64)> {
        let (table, bases) = self.eh_frame();
        let entry = table.fde_for_address(&bases, address, UnwindSection::cie_from_offset).ok()?;
        Some((entry.initial_address(), entry.len()))
    }

    /// The register and offset that give the stack pointer as it was before the call.
    pub fn frame_address(&self, address: u64) -> Option<(gimli::Register, i64)> {
        fn look_up<'a>(
            table: impl UnwindSection<Reader<'a>>,
            bases: &BaseAddresses,
            address: u64,
        ) -> Option<(gimli::Register, i64)> {
            let mut context = UnwindContext::new();
            let row = table.unwind_info_for_address(
                bases,
                &mut context,
                address,
                UnwindSection::cie_from_offset,
            );
            match *row.ok()?.cfa() {
                CfaRule::RegisterAndOffset { register, offset } => Some((register, offset)),
                CfaRule::Expression(_) => None,
            }
        }
        let (table, bases) = self.eh_frame();
        look_up(table, &bases, address).or_else(|| {
            look_up(
                gimli::DebugFrame::new(&self.sections.debug_frame, LittleEndian),
                &bases,
                address,
            )
        })
    }
}
