//! One generated function as a shared library, whose addresses equal its offsets.

use super::dwarf;

const FILE_HEADER_SIZE: u64 = 64;
const SEGMENT_HEADER_SIZE: u64 = 56;
const SECTION_HEADER_SIZE: u64 = 64;
const SYMBOL_SIZE: u64 = 24;
/// After the file's header and those of two segments.
pub(super) const CODE_OFFSET: u64 = 0x100;

// Types and flags of sections.
const DATA: u64 = 1;
const SYMBOLS: u64 = 2;
const STRINGS: u64 = 3;
const NOTE: u64 = 7;
const LOADED: u64 = 2;
const EXECUTABLE: u64 = 4;

pub(super) struct Function<'a> {
    /// Zero if the compiler did not say.
    pub machine: u16,
    pub build_id: &'a [u8],
    pub name: &'a [u8],
    pub code: &'a [u8],
    pub lines: &'a [dwarf::Line<'a>],
    /// `.eh_frame` and its index, which expect to follow the code at the next multiple of 8.
    pub unwinding: (&'a [u8], &'a [u8]),
}

/// Appends little-endian values, each with its width.
pub(super) fn put(bytes: &mut Vec<u8>, fields: &[(u64, usize)]) {
    for &(value, width) in fields {
        bytes.extend(&value.to_le_bytes()[..width]);
    }
}

pub(super) fn write(function: &Function) -> Vec<u8> {
    const GLOBAL_FUNCTION: u64 = 0x12;
    const BUILD_ID: u64 = 3;
    const LOAD: u64 = 1;
    const UNWIND_INDEX: u64 = 0x6474_e550;

    let (code_size, (table, index)) = (function.code.len() as u64, function.unwinding);
    let mut file = File::new();
    file.add(".text", DATA, LOADED | EXECUTABLE, 16, function.code);
    let mut index_segment = (0, 0, 0);
    if !table.is_empty() {
        file.add(".eh_frame", DATA, LOADED, 8, table);
        index_segment = (UNWIND_INDEX, file.bytes.len() as u64, index.len() as u64);
        file.add(".eh_frame_hdr", DATA, LOADED, 1, index);
    }
    let segments = [(LOAD, CODE_OFFSET, file.bytes.len() as u64 - CODE_OFFSET), index_segment];

    let mut note = Vec::new();
    put(&mut note, &[(4, 4), (function.build_id.len() as u64, 4), (BUILD_ID, 4)]);
    file.add(".note.gnu.build-id", NOTE, 0, 4, &[&note, &b"GNU\0"[..], function.build_id].concat());
    let mut symbols = vec![0; SYMBOL_SIZE as usize];
    put(&mut symbols, &[(1, 4), (GLOBAL_FUNCTION, 2), (1, 2), (CODE_OFFSET, 8), (code_size, 8)]);
    file.add(".symtab", SYMBOLS, 0, 8, &symbols);
    file.add(".strtab", STRINGS, 0, 1, &[&[0], function.name, &[0]].concat());
    if !function.lines.is_empty() {
        for (name, contents) in dwarf::sections(CODE_OFFSET, code_size, function.lines) {
            file.add(name, DATA, 0, 1, &contents);
        }
    }
    let native = probeline_arch::Architecture::NATIVE.elf_machine;
    file.finish(if function.machine == 0 { native } else { function.machine }, segments)
}

struct File {
    bytes: Vec<u8>,
    section_headers: Vec<u8>,
    section_names: Vec<u8>,
}

impl File {
    fn new() -> Self {
        let [bytes, section_headers, section_names] =
            [CODE_OFFSET, SECTION_HEADER_SIZE, 1].map(|size| vec![0; size as usize]);
        Self { bytes, section_headers, section_names }
    }

    fn sections(&self) -> u64 {
        self.section_headers.len() as u64 / SECTION_HEADER_SIZE
    }

    fn align(&mut self, alignment: u64) -> u64 {
        self.bytes.resize(self.bytes.len().next_multiple_of(alignment as usize), 0);
        self.bytes.len() as u64
    }

    fn add(&mut self, name: &str, kind: u64, flags: u64, alignment: u64, contents: &[u8]) {
        let offset = self.align(alignment);
        let address = if flags & LOADED != 0 { offset } else { 0 };
        // Symbols have their strings in the next section, and only the first is local.
        let (link, info, entry) =
            if kind == SYMBOLS { (self.sections() + 1, 1, SYMBOL_SIZE) } else { (0, 0, 0) };
        let header = &mut self.section_headers;
        put(header, &[(self.section_names.len() as u64, 4), (kind, 4), (flags, 8), (address, 8)]);
        put(header, &[(offset, 8), (contents.len() as u64, 8), (link, 4), (info, 4)]);
        put(header, &[(alignment, 8), (entry, 8)]);
        self.section_names.extend(name.bytes().chain([0]));
        self.bytes.extend(contents);
    }

    /// Each segment is a type, an offset and a size.
    fn finish(mut self, machine: u16, segments: [(u64, u64, u64); 2]) -> Vec<u8> {
        const SHARED_LIBRARY: u64 = 3;
        const READ_AND_EXECUTE: u64 = 5;

        let names = [&self.section_names[..], b".shstrtab\0"].concat();
        self.add(".shstrtab", STRINGS, 0, 1, &names);
        let (sections, sections_at) = (self.sections(), self.align(8));
        self.bytes.append(&mut self.section_headers);

        let mut header = b"\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0".to_vec();
        put(&mut header, &[(SHARED_LIBRARY, 2), (machine.into(), 2), (1, 4), (CODE_OFFSET, 8)]);
        put(&mut header, &[(FILE_HEADER_SIZE, 8), (sections_at, 8), (0, 4), (FILE_HEADER_SIZE, 2)]);
        put(&mut header, &[(SEGMENT_HEADER_SIZE, 2), (segments.len() as u64, 2)]);
        put(&mut header, &[(SECTION_HEADER_SIZE, 2), (sections, 2), (sections - 1, 2)]);
        for (kind, at, size) in segments {
            put(&mut header, &[(kind, 4), (READ_AND_EXECUTE, 4)]);
            put(&mut header, &[at, at, at, size, size, 1].map(|value| (value, 8)));
        }
        self.bytes[..header.len()].copy_from_slice(&header);
        self.bytes
    }
}
