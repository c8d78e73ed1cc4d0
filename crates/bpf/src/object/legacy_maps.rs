//! Reads the `maps` section, which libbpf 1.0 stopped supporting, and hides it from libbpf.

use std::os::fd::RawFd;

use object::elf::{self, Rel64};
use object::read::elf::SectionHeader;
use object::{LittleEndian, SectionIndex, SymbolIndex};
use probeline_ctypes::btf::{Btf, Kind};
use probeline_sys::bpf::MapDefinition;
use probeline_sys::bpf::instruction::{BPF_PSEUDO_MAP_FD, Instruction, Register, opcode};
use zerocopy::{FromBytes, transmute};

use super::{Editor, LE, ObjectError, Section};

const SECTION_NAME: &str = "maps";

/// A source register that the kernel does not define. In a 64-bit load, it marks the constant as an
/// index into an object's legacy maps.
const LEGACY_MAP: Register = Register(15);

fn fault(message: impl Into<String>) -> ObjectError {
    ObjectError::LegacyMaps(message.into())
}

pub(super) fn extract(editor: &mut Editor) -> Result<Vec<MapDefinition>, ObjectError> {
    let Some((index, section)) = editor.sections.section_by_name(LE, SECTION_NAME.as_bytes())
    else {
        return Ok(Vec::new());
    };
    let data = section.data(LE, editor.bytes)?;
    let symbols = editor.symbols_in(index);
    let starts: Vec<_> = symbols.iter().map(|symbol| symbol.st_value.get(LE)).collect();
    let mut maps = Vec::new();
    for (position, symbol) in symbols.into_iter().enumerate() {
        let name = String::from_utf8_lossy(editor.symbols.symbol_name(LE, symbol)?);
        let start = starts[position];
        let end = match symbol.st_size.get(LE) {
            0 => starts.get(position + 1).copied().unwrap_or(data.len() as u64),
            size => start.saturating_add(size),
        };
        let bytes = data.get(start as usize..end as usize).unwrap_or_default();
        maps.push(definition(&name, bytes)?);
    }

    for (_, relocations) in editor.sections.enumerate() {
        mark_references(editor, relocations, index, &starts)?;
    }
    hide(editor, section)?;
    Ok(maps)
}

/// Definitions have four words, or more of which only the fifth matters.
fn definition(name: &str, bytes: &[u8]) -> Result<MapDefinition, ObjectError> {
    let ([map_type, key_size, value_size, max_entries], rest) = <[u32; 4]>::read_from_prefix(bytes)
        .map_err(|_| fault(format!("'{name}' is too short to define a map")))?;
    let flags = u32::read_from_prefix(rest).map_or(0, |(flags, _)| flags);
    Ok(MapDefinition { name: name.into(), map_type, key_size, value_size, max_entries, flags })
}

/// Replaces each relocation against a map by that map's index, in the instruction itself.
fn mark_references<'a>(
    editor: &mut Editor<'a>,
    section: &'a Section,
    maps: SectionIndex,
    starts: &[u64],
) -> Result<(), ObjectError> {
    let Some((relocations, _)) = section.rel(LE, editor.bytes)? else { return Ok(()) };
    let target = editor.sections.section(section.info_link(LE))?;
    if !target.sh_flags(LE).contains(elf::SHF_EXECINSTR) {
        return Ok(());
    }
    let code = target.data(LE, editor.bytes)?;
    let mut kept: Vec<Rel64<LittleEndian>> = Vec::new();
    for relocation in relocations {
        let index = SymbolIndex(relocation.r_sym(LE) as usize);
        let symbol = editor.symbols.symbol(index)?;
        if editor.symbols.symbol_section(LE, symbol, index)? != Some(maps) {
            kept.push(*relocation);
            continue;
        }
        let misplaced = || fault("the code refers to something in it that is not a map");
        let slot =
            code.get(relocation.r_offset.get(LE) as usize..).and_then(<[u8]>::first_chunk::<8>);
        let slot = slot.ok_or_else(misplaced)?;
        let load: Instruction = transmute!(*slot);
        // A static map is reached through its section's symbol, with its offset in the instruction.
        let address = symbol.st_value.get(LE).wrapping_add(load.immediate as u64);
        let map = starts.binary_search(&address).ok().filter(|_| load.opcode == opcode::LD_IMM64);
        let map = map.ok_or_else(misplaced)? as i32;
        let marked = Instruction::new(load.opcode, load.destination(), LEGACY_MAP, 0, map);
        editor.replace(slot, transmute!(marked));
    }

    let mut shortened = *section;
    shortened.sh_size.set(LE, size_of_val(&*kept) as u64);
    editor.replace(section, shortened);
    relocations.iter().zip(kept).for_each(|(old, new)| editor.replace(old, new));
    Ok(())
}

/// Renames the section by skipping its first letter, both in ELF and in BTF, which must agree.
fn hide<'a>(editor: &mut Editor<'a>, section: &'a Section) -> Result<(), ObjectError> {
    let mut renamed = *section;
    renamed.sh_name.set(LE, section.sh_name(LE) + 1);
    editor.replace(section, renamed);

    let Some((_, types)) = editor.sections.section_by_name(LE, b".BTF") else { return Ok(()) };
    let bytes = types.data(LE, editor.bytes)?;
    let btf = Btf::parse(bytes).map_err(|error| ObjectError::Damaged(error.to_string()))?;
    for found in btf.named(SECTION_NAME).filter(|found| matches!(found.kind, Kind::Section(_))) {
        if let Some(name) = btf.position(found.id).and_then(|at| bytes[at..].first_chunk()) {
            editor.replace(name, (u32::from_le_bytes(*name) + 1).to_le_bytes());
        }
    }
    Ok(())
}

/// Points the references that [`super::Object`] left in `code` at the maps made for them.
pub fn link_legacy_maps(code: &mut [Instruction], maps: &[RawFd]) {
    for load in code {
        if load.opcode == opcode::LD_IMM64
            && load.source() == LEGACY_MAP
            && let Some(&map) = maps.get(load.immediate as usize)
        {
            *load = Instruction::new(load.opcode, load.destination(), BPF_PSEUDO_MAP_FD, 0, map);
        }
    }
}
