//! One binary's unwind tables: `.eh_frame`, and `.debug_frame` for the code that it leaves out.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, Ordering};

use gimli::{
    BaseAddresses, CieOrFde, DebugFrame, EhFrame, LittleEndian, UnwindContext, UnwindSection,
    Vendor,
};
use probeline_ctypes::arch::Architecture;

use super::rule::{Reader, Rule};
use crate::Bytes;
use crate::image::{Image, Slice};
use crate::range_map::RangeMap;

/// The assumed size of the code at a program's entry point. The dynamic loader has no unwind table
/// for it.
const ENTRY_CODE_SIZE: u64 = 80;

/// arm64 has an instruction of its own, which marks a signed return address. x86-64 does not use its
/// opcode.
const VENDOR: Vendor = Vendor::AArch64;

static NEXT_NUMBER: AtomicU32 = AtomicU32::new(0);

pub(crate) struct FrameInfo {
    /// Tells this binary's rules from all others' in a cache.
    pub(crate) number: u32,
    machine: u16,
    entry_point: u64,
    eh_frame: Table,
    /// The program and its debug file, either of which can have a `.debug_frame`.
    files: Vec<Bytes>,
    /// This is loaded on first use, because it is often compressed and seldom needed.
    debug_frame: OnceLock<Table>,
}

#[derive(Default)]
struct Table {
    bytes: Slice,
    bases: BaseAddresses,
    /// The offset of each function's frame description entry (FDE).
    fdes: RangeMap<usize>,
}

impl FrameInfo {
    pub fn new(file: &Bytes, debug_file: Option<&Bytes>) -> Self {
        let mut info = Self {
            number: NEXT_NUMBER.fetch_add(1, Ordering::Relaxed),
            machine: 0,
            entry_point: 0,
            eh_frame: Table::default(),
            files: [file].into_iter().chain(debug_file).cloned().collect(),
            debug_frame: OnceLock::new(),
        };
        let Ok(image) = Image::parse(file) else { return info };
        (info.machine, info.entry_point) = (image.machine.0, image.entry_point);
        if let Some(section) = image.section(".eh_frame") {
            let bases = BaseAddresses::default().set_eh_frame(section.address);
            let fdes = index(&eh_frame(&section.data), &bases);
            info.eh_frame = Table { bytes: section.data.clone(), bases, fdes };
        }
        info
    }

    pub(crate) fn rule_at(
        &self,
        address: u64,
        arch: &Architecture,
        context: &mut UnwindContext<usize>,
    ) -> Rule {
        if self.machine != arch.elf_machine {
            return Rule::Unknown;
        }

        let table = &self.eh_frame;
        if let Some(rule) = table.rule_at(&eh_frame(&table.bytes), address, arch, context) {
            return rule;
        }
        let table = self.debug_frame.get_or_init(|| self.load_debug_frame().unwrap_or_default());
        let section = debug_frame(&table.bytes);
        if let Some(rule) = table.rule_at(&section, address, arch, context) {
            rule
        } else if self.eh_frame.fdes.is_empty() && table.fdes.is_empty() {
            Rule::FramePointer
        } else if address.wrapping_sub(self.entry_point) < ENTRY_CODE_SIZE {
            Rule::FirstFunction
        } else {
            Rule::Uncovered
        }
    }

    /// How far an address lies into the code that one entry of `.eh_frame` describes.
    pub(crate) fn offset_in_function(&self, address: u64) -> Option<u64> {
        self.eh_frame.fdes.find(address).next().map(|(_, offset)| offset)
    }

    fn load_debug_frame(&self) -> Option<Table> {
        let in_file = |file| Image::parse(file).ok()?.unpacked(".debug_frame");
        let (bytes, bases) = (self.files.iter().find_map(in_file)?, BaseAddresses::default());
        let fdes = index(&debug_frame(&bytes), &bases);
        Some(Table { bytes, bases, fdes })
    }
}

impl Table {
    /// `section` is the table's own bytes. `None` if no entry covers the address.
    fn rule_at<'a, S: UnwindSection<Reader<'a>>>(
        &self,
        section: &S,
        address: u64,
        arch: &Architecture,
        context: &mut UnwindContext<usize>,
    ) -> Option<Rule> {
        let (&offset, _) = self.fdes.find(address).next()?;
        let mut decode = || {
            let entry = section.fde_from_offset(&self.bases, offset.into(), S::cie_from_offset);
            let entry = entry.ok()?;
            let row = entry.unwind_info_for_address(section, &self.bases, context, address).ok()?;
            Rule::of_row(section, entry.cie(), row, arch)
        };
        Some(decode().unwrap_or(Rule::Unknown))
    }
}

/// Maps each function's addresses to the offset of its FDE, up to any damage.
fn index<'a, S: UnwindSection<Reader<'a>>>(section: &S, bases: &BaseAddresses) -> RangeMap<usize> {
    let mut ranges = Vec::new();
    let mut entries = section.entries(bases);
    while let Ok(Some(entry)) = entries.next() {
        // Linkers leave the entries of functions that they discard at address 0.
        if let CieOrFde::Fde(entry) = entry
            && let Ok(entry) = entry.parse(S::cie_from_offset)
            && entry.initial_address() != 0
        {
            ranges.push((entry.initial_address()..entry.end_address(), entry.offset()));
        }
    }
    ranges.into_iter().collect()
}

pub(crate) fn eh_frame(bytes: &[u8]) -> EhFrame<Reader<'_>> {
    let mut section = EhFrame::new(bytes, LittleEndian);
    section.set_vendor(VENDOR);
    section
}

pub(crate) fn debug_frame(bytes: &[u8]) -> DebugFrame<Reader<'_>> {
    let mut section = DebugFrame::new(bytes, LittleEndian);
    section.set_vendor(VENDOR);
    section
}
