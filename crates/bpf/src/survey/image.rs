//! An object's code, and what its relocations make of it.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use object::read::elf::{FileHeader, SectionHeader};
use object::{LittleEndian, SymbolIndex, elf};
use probeline_ctypes::btf::Btf;
use probeline_sys::bpf::instruction::Instruction;
use zerocopy::transmute;

use super::{Address, address};
use crate::object::{ObjectError, limits};

const LE: LittleEndian = LittleEndian;
/// No real name is longer, and each use of one is a copy.
const NAME_LIMIT: usize = 512;
pub(super) const SLOT: u64 = 8;

/// Where the instruction at `at` leads, if it is a jump.
pub(super) fn jump_target(instruction: Instruction, at: Address) -> Option<Address> {
    if instruction.names_function() {
        return None;
    }
    Some(after(at, instruction.distance()?))
}

/// The instruction that is `distance` past the next one.
pub(super) fn after(at: Address, distance: i32) -> Address {
    at.wrapping_add_signed((i64::from(distance) + 1) * SLOT as i64)
}

/// What the loader does to an instruction.
#[derive(Clone, Copy)]
pub(super) enum Patch {
    /// Adds a symbol's address.
    Symbol(Address),
    /// Puts in something of the kernel's: a function, a variable or a CO-RE value.
    Kernel,
    /// Calls `bpf_throw`, which ends the program with a result of its own.
    Throw,
}

#[derive(Default)]
pub(super) struct Image<'a> {
    pub programs: Vec<(String, Address)>,
    pub maps: BTreeMap<Address, String>,
    pub patches: HashMap<Address, Patch>,
    pub jump_targets: HashSet<Address>,
    /// The name of each section, and its instructions.
    sections: Vec<(String, &'a [[u8; 8]])>,
}

fn text(name: &[u8]) -> String {
    String::from_utf8_lossy(&name[..name.len().min(NAME_LIMIT)]).into()
}

impl<'a> Image<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Self, ObjectError> {
        let sections = elf::FileHeader64::<LittleEndian>::parse(bytes)?.sections(LE, bytes)?;
        let symbols = sections.symbols(LE, bytes, elf::SHT_SYMTAB)?;
        limits::check(bytes, &sections, &symbols)?;

        let mut image = Self::default();
        for (index, section) in sections.iter().enumerate() {
            let is_code = section.sh_flags(LE).contains(elf::SHF_EXECINSTR);
            let code = if is_code { section.data(LE, bytes)?.as_chunks().0 } else { &[] };
            let slots = code.iter().zip((address(index, 0)..).step_by(SLOT as usize));
            image
                .jump_targets
                .extend(slots.filter_map(|(slot, at)| jump_target(transmute!(*slot), at)));
            image.sections.push((text(sections.section_name(LE, section)?), code));
        }

        for (index, symbol) in symbols.enumerate() {
            let Some(section) = symbols.symbol_section(LE, symbol, index)? else { continue };
            let at = address(section.0, symbol.st_value.get(LE));
            let name = || symbols.symbol_name(LE, symbol).map(text);
            if matches!(image.section_name(at), "maps" | ".maps") {
                if symbol.st_type() != elf::STT_SECTION {
                    image.maps.insert(at, name()?);
                }
            } else if image.instruction(at).is_some() && symbol.st_bind() != elf::STB_LOCAL {
                image.programs.push((name()?, at));
            }
        }
        // The functions in `.text` are programs only where there is nothing to call them.
        let (called, programs): (Vec<_>, Vec<_>) = std::mem::take(&mut image.programs)
            .into_iter()
            .partition(|(_, at)| image.section_name(*at) == ".text");
        image.programs = if programs.is_empty() { called } else { programs };

        for section in sections.iter() {
            let Some((relocations, _)) = section.rel(LE, bytes)? else { continue };
            for relocation in relocations {
                let at = address(section.info_link(LE).0, relocation.r_offset.get(LE));
                if image.instruction(at).is_none() {
                    continue;
                }
                let index = SymbolIndex(relocation.r_sym(LE) as usize);
                let symbol = symbols.symbol(index)?;
                let patch = match symbols.symbol_section(LE, symbol, index)? {
                    Some(home) => Patch::Symbol(address(home.0, symbol.st_value.get(LE))),
                    None if symbols.symbol_name(LE, symbol)? == b"bpf_throw" => Patch::Throw,
                    None => Patch::Kernel,
                };
                image.patches.insert(at, patch);
            }
        }

        let data = |name| sections.section_by_name(LE, name)?.1.data(LE, bytes).ok();
        if let Some((btf, extension)) = data(b".BTF").zip(data(b".BTF.ext")) {
            let btf = Btf::parse(btf).map_err(|error| ObjectError::Damaged(error.to_string()))?;
            let indexes: HashMap<_, _> =
                image.sections.iter().zip(0..).map(|((name, _), index)| (&**name, index)).collect();
            let places = btf.core_relocations(extension).into_iter().filter_map(|relocation| {
                Some(address(*indexes.get(relocation.section)?, relocation.offset.into()))
            });
            let places: BTreeSet<_> = places.collect();
            image.patches.extend(places.into_iter().map(|at| (at, Patch::Kernel)));
        }
        Ok(image)
    }

    pub fn instruction(&self, at: Address) -> Option<Instruction> {
        let (_, code) = self.sections.get((at >> 32) as usize)?;
        code.get(at as u32 as usize / SLOT as usize).map(|slot| transmute!(*slot))
    }

    pub fn section_name(&self, at: Address) -> &str {
        self.sections.get((at >> 32) as usize).map_or("", |(name, _)| name)
    }
}
