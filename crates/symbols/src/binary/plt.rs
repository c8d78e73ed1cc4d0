//! The stubs of the procedure linkage table, which have no symbols of their own.

use std::ops::Range;
use std::sync::OnceLock;

use object::elf;
use rustc_hash::FxHashMap;

use crate::image::{Image, Section, Target};

const ENDBR64: &[u8] = &[0xf3, 0x0f, 0x1e, 0xfa];
const BND_PREFIX: &[u8] = &[0xf2];
const JMP_RIP_RELATIVE: &[u8] = &[0xff, 0x25];

pub(super) struct Stub {
    pub addresses: Range<u64>,
    /// `None` for the code that calls the dynamic linker, which is shown as `.plt`.
    pub target: Option<Target>,
    pub name: OnceLock<Box<str>>,
}

impl Stub {
    fn new(start: u64, size: u64, target: Option<Target>) -> Self {
        Self { addresses: start..start.saturating_add(size), target, name: OnceLock::new() }
    }
}

/// Every stub in the file, sorted by address.
pub(super) fn stubs(image: &Image) -> object::Result<Vec<Stub>> {
    let Some(plt) = image.section(".plt") else { return Ok(Vec::new()) };
    let mut stubs = match image.machine {
        elf::EM_X86_64 => by_jump_target(image)?,
        elf::EM_386 => by_position(image, plt, 16, 16)?,
        elf::EM_ARM => by_position(image, plt, 20, 12)?,
        elf::EM_AARCH64 | elf::EM_RISCV | elf::EM_LOONGARCH => by_position(image, plt, 32, 16)?,
        _ => return Ok(Vec::new()),
    };
    let inside = stubs
        .iter()
        .map(|stub| stub.addresses.start)
        .filter(|start| plt.addresses().contains(start));
    let header_size = inside.min().unwrap_or(plt.addresses().end) - plt.address;
    if header_size > 0 {
        stubs.push(Stub::new(plt.address, header_size, None));
    }
    stubs.sort_by_key(|stub| stub.addresses.start);
    Ok(stubs)
}

/// x86-64 has many layouts, but in each a stub jumps through the slot that its relocation fills.
fn by_jump_target(image: &Image) -> object::Result<Vec<Stub>> {
    let lazy = image.relocations(".rela.plt")?;
    let eager = image.relocations(".rela.dyn")?;
    let imports = eager.iter().filter(|relocation| matches!(relocation.target, Target::Import(_)));
    let targets: FxHashMap<_, _> =
        imports.chain(&lazy).map(|relocation| (relocation.slot, relocation.target)).collect();

    let mut stubs = Vec::new();
    for section in
        [".plt", ".plt.sec", ".plt.got"].into_iter().filter_map(|name| image.section(name))
    {
        let size = if section.entry_size == 8 || (section.entry_size == 0 && section.align == 8) {
            8
        } else {
            16
        };
        for (code, start) in section.data.chunks_exact(size).zip(section.addresses().step_by(size))
        {
            if let Some(&target) = jump_slot(code, start).and_then(|slot| targets.get(&slot)) {
                stubs.push(Stub::new(start, size as u64, Some(target)));
            }
        }
    }
    Ok(stubs)
}

fn jump_slot(code: &[u8], address: u64) -> Option<u64> {
    let rest = code.strip_prefix(ENDBR64).unwrap_or(code);
    let rest = rest.strip_prefix(BND_PREFIX).unwrap_or(rest);
    let (displacement, rest) = rest.strip_prefix(JMP_RIP_RELATIVE)?.split_first_chunk()?;
    let next_instruction = address.checked_add((code.len() - rest.len()) as u64)?;
    next_instruction.checked_add_signed(i32::from_le_bytes(*displacement).into())
}

/// Elsewhere stubs follow a header, in the order of their slots.
fn by_position(
    image: &Image,
    plt: &Section,
    header_size: u64,
    size: usize,
) -> object::Result<Vec<Stub>> {
    let mut relocations = image.relocations(".rela.plt")?;
    relocations.extend(image.relocations(".rel.plt")?);
    relocations.sort_by_key(|relocation| relocation.slot);
    let addresses = match image.section(".plt.sec") {
        Some(second) => second.addresses(),
        // A static program never calls the dynamic linker, so has no header.
        None if image.section(".dynamic").is_none() => plt.addresses(),
        None => plt.address.saturating_add(header_size)..plt.addresses().end,
    };
    let stubs = addresses.step_by(size).zip(relocations);
    Ok(stubs
        .map(|(start, relocation)| Stub::new(start, size as u64, Some(relocation.target)))
        .collect())
}
