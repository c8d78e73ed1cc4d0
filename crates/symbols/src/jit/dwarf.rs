//! A generated function's source lines as one unit of DWARF 4.

use gimli::write::{
    Address, AttributeValue, DwarfUnit, EndianVec, LineProgram, LineString, Sections,
};
use gimli::{Encoding, Format, LineEncoding, LittleEndian};

/// The offset in the code at which a line begins, its file and its number.
pub(super) type LineRow<'a> = (u64, &'a [u8], u32);

/// The name and contents of each section, for code of `size` bytes at `start`. `lines` are in order
/// and inside the code, and each names a file.
pub(super) fn sections(
    start: u64,
    size: u64,
    lines: &[LineRow],
) -> Option<Vec<(&'static str, Vec<u8>)>> {
    let encoding = Encoding { format: Format::Dwarf32, version: 4, address_size: 8 };
    let string = |text: &[u8]| LineString::String(text.to_vec());
    // DWARF 4 stores neither the unit's folder nor its name in the line table.
    let mut program =
        LineProgram::new(encoding, LineEncoding::default(), string(b"."), None, string(b"."), None);
    program.begin_sequence(Some(Address::Constant(start)));
    for &(offset, path, line) in lines {
        let file = program.add_file(string(path), program.default_directory(), None);
        let row = program.row();
        (row.address_offset, row.file, row.line) = (offset, file, line.into());
        program.generate_row();
    }
    program.end_sequence(size);

    let mut dwarf = DwarfUnit::new(encoding);
    dwarf.unit.line_program = program;
    let root = dwarf.unit.get_mut(dwarf.unit.root());
    root.set(gimli::DW_AT_low_pc, AttributeValue::Address(Address::Constant(start)));
    root.set(gimli::DW_AT_high_pc, AttributeValue::Data8(size));
    let mut sections = Sections::new(EndianVec::new(LittleEndian));
    dwarf.write(&mut sections).ok()?;
    let (abbreviations, info, lines) =
        (sections.debug_abbrev.0, sections.debug_info.0, sections.debug_line.0);
    Some(vec![
        (".debug_abbrev", abbreviations.into_vec()),
        (".debug_info", info.into_vec()),
        (".debug_line", lines.into_vec()),
    ])
}
