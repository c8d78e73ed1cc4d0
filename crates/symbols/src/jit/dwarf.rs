//! A generated function's source lines as one unit of DWARF 4.

use gimli::constants as dw;
use rustc_hash::FxHashMap;

use super::elf::put;

const VERSION: u64 = 4;

/// The offset in the code at which a line begins, its file and its number.
pub(super) type Line<'a> = (u64, &'a [u8], u32);

/// The sections for code of `size` bytes at `start`. `lines` are in order, and inside the code.
pub(super) fn sections(start: u64, size: u64, lines: &[Line]) -> [(&'static str, Vec<u8>); 3] {
    let attributes = [
        (dw::DW_AT_stmt_list, dw::DW_FORM_sec_offset),
        (dw::DW_AT_low_pc, dw::DW_FORM_addr),
        (dw::DW_AT_high_pc, dw::DW_FORM_data8),
    ];
    let mut abbreviations = vec![1, dw::DW_TAG_compile_unit.0 as u8, dw::DW_CHILDREN_no.0];
    abbreviations.extend(attributes.iter().flat_map(|(name, form)| [name.0 as u8, form.0 as u8]));
    abbreviations.extend([0; 3]);

    let mut unit = Vec::new();
    put(&mut unit, &[(VERSION, 2), (0, 4), (8, 1)]);
    put(&mut unit, &[(1, 1), (0, 4), (start, 8), (size, 8)]);
    [
        (".debug_abbrev", abbreviations),
        (".debug_info", with_length(&unit)),
        (".debug_line", with_length(&line_table(start, size, lines))),
    ]
}

fn line_table(start: u64, size: u64, lines: &[Line]) -> Vec<u8> {
    // Steps of one byte, no special opcodes in use, the standard ones' operands, and no folders.
    let mut header = vec![1, 1, 1, 0, 1, 13, 0, 1, 1, 1, 1, 0, 0, 0, 1, 0, 0, 1, 0];
    let mut program = vec![0, 9, dw::DW_LNE_set_address.0];
    program.extend(start.to_le_bytes());
    let (mut files, mut last_offset, mut last_line) = (FxHashMap::default(), 0, 1);
    for &(offset, path, line) in lines {
        let next = files.len() as i64 + 1;
        let file = *files.entry(path).or_insert_with(|| {
            header.extend([path, &[0; 4]].concat());
            next
        });
        operate(&mut program, dw::DW_LNS_set_file, file);
        operate(&mut program, dw::DW_LNS_advance_pc, (offset - last_offset) as i64);
        operate(&mut program, dw::DW_LNS_advance_line, i64::from(line) - last_line);
        program.push(dw::DW_LNS_copy.0);
        (last_offset, last_line) = (offset, line.into());
    }
    header.push(0);
    operate(&mut program, dw::DW_LNS_advance_pc, (size - last_offset) as i64);
    program.extend([0, 1, dw::DW_LNE_end_sequence.0]);
    [&VERSION.to_le_bytes()[..2], &with_length(&header), &program].concat()
}

/// A positive number in signed LEB128 reads the same as an unsigned one.
fn operate(program: &mut Vec<u8>, opcode: dw::DwLns, operand: i64) {
    program.push(opcode.0);
    program.extend(gimli::leb128::write::Leb128::signed(operand).bytes());
}

fn with_length(contents: &[u8]) -> Vec<u8> {
    [&(contents.len() as u32).to_le_bytes(), contents].concat()
}
