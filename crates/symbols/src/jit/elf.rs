//! One generated function as a shared library, whose addresses equal its offsets.

use object::write::elf::{FileHeader, ProgramHeader, SectionHeader, SinglePhase, Sym, Writer};
use object::{Endianness, elf};

use super::dwarf;

/// After the file's header and those of two segments.
pub(super) const CODE_OFFSET: u64 = 0x100;

pub(super) struct Function<'a> {
    /// Zero if the compiler did not say.
    pub machine: u16,
    pub build_id: &'a [u8],
    pub name: &'a [u8],
    pub code: &'a [u8],
    pub lines: &'a [dwarf::LineRow<'a>],
    /// `.eh_frame` and its index, which expect to follow the code at the next multiple of 8.
    pub unwinding: (&'a [u8], &'a [u8]),
}

pub(super) fn write(function: &Function) -> Option<Vec<u8>> {
    let native = probeline_ctypes::arch::Architecture::NATIVE.elf_machine;
    let mut bytes = Vec::new();
    let writer = Writer::new_single_phase(Endianness::Little, true, &mut bytes);
    let mut file = File { writer, sections: Vec::new() };
    let header = FileHeader {
        e_type: elf::ET_DYN,
        e_machine: elf::Machine(if function.machine == 0 { native } else { function.machine }),
        e_entry: CODE_OFFSET,
        ..FileHeader::default()
    };
    file.writer.write_file_header(&header).ok()?;
    file.writer.write_program_headers_placeholder(2);
    file.writer.pad_until(CODE_OFFSET);

    let (code_size, (table, index)) = (function.code.len() as u64, function.unwinding);
    file.add(".text", elf::SHT_PROGBITS, elf::SHF_ALLOC | elf::SHF_EXECINSTR, 16, function.code);
    let mut index_segment = segment(elf::PT_NULL, 0, 0);
    if !table.is_empty() {
        file.add(".eh_frame", elf::SHT_PROGBITS, elf::SHF_ALLOC, 8, table);
        index_segment = segment(elf::PT_GNU_EH_FRAME, file.writer.offset(), index.len() as u64);
        file.add(".eh_frame_hdr", elf::SHT_PROGBITS, elf::SHF_ALLOC, 1, index);
    }
    let code_segment = segment(elf::PT_LOAD, CODE_OFFSET, file.writer.offset() - CODE_OFFSET);

    let not_loaded = elf::SectionFlags::default();
    let note = [4, function.build_id.len() as u32, elf::NT_GNU_BUILD_ID.0].map(u32::to_le_bytes);
    let note = [note.as_flattened(), b"GNU\0", function.build_id].concat();
    file.add(".note.gnu.build-id", elf::SHT_NOTE, not_loaded, 4, &note);
    if !function.lines.is_empty() {
        for (name, contents) in dwarf::sections(CODE_OFFSET, code_size, function.lines)? {
            file.add(name, elf::SHT_PROGBITS, not_loaded, 1, &contents);
        }
    }
    let headers = file.finish(function, &[code_segment, index_segment])?;
    bytes[..headers.len()].copy_from_slice(&headers);
    Some(bytes)
}

fn segment(p_type: elf::ProgramType, offset: u64, size: u64) -> ProgramHeader {
    ProgramHeader {
        p_type,
        p_flags: elf::PF_R | elf::PF_X,
        p_offset: offset,
        p_vaddr: offset,
        p_paddr: offset,
        p_filesz: size,
        p_memsz: size,
        p_align: 1,
    }
}

struct File<'a> {
    writer: Writer<'a, SinglePhase>,
    sections: Vec<SectionHeader>,
}

impl<'a> File<'a> {
    fn add(
        &mut self,
        name: &'static str,
        sh_type: elf::SectionType,
        sh_flags: elf::SectionFlags,
        sh_addralign: u64,
        contents: &[u8],
    ) {
        let sh_offset = self.writer.write_align(sh_addralign);
        self.writer.write(contents);
        let name = self.writer.add_section_name(name.as_bytes());
        self.sections.push(SectionHeader {
            sh_name: self.writer.section_name_offset(Some(name)),
            sh_type,
            sh_flags,
            sh_addr: if sh_flags.contains(elf::SHF_ALLOC) { sh_offset } else { 0 },
            sh_offset,
            sh_size: contents.len() as u64,
            sh_addralign,
            ..SectionHeader::default()
        });
    }

    /// Writes the symbol and the tables, and returns the headers that the file must start with.
    fn finish(self, function: &Function<'a>, segments: &[ProgramHeader]) -> Option<Vec<u8>> {
        let Self { mut writer, sections } = self;
        let name = writer.add_string(function.name);
        writer.write_null_symbol();
        writer.write_symbol(&Sym {
            section: Some(1),
            st_name: writer.string_offset(Some(name)),
            st_info: elf::SymbolInfo::new(elf::STB_GLOBAL, elf::STT_FUNC),
            st_other: Default::default(),
            st_shndx: Default::default(),
            st_value: CODE_OFFSET,
            st_size: function.code.len() as u64,
        });
        writer.write_strtab().ok()?;
        writer.write_shstrtab().ok()?;
        writer.write_null_section_header();
        for section in &sections {
            writer.write_section_header(section);
        }
        writer.write_strtab_section_header();
        writer.write_symtab_section_header(1);
        writer.write_shstrtab_section_header();
        let mut headers = Vec::new();
        writer.write_headers_to(&mut headers, segments).ok()?;
        Some(headers)
    }
}
