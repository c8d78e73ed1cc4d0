//! The static probes that `<sys/sdt.h>` notes in a program or library.

mod arguments;
mod operand;
mod resolve;
mod semaphore;

use std::path::Path;

pub use self::arguments::resolve_static;
use self::operand::Dialect;
use self::resolve::Resolver;
pub use self::semaphore::{Miscounted, Start, miscounted};
use crate::Files;
use crate::probes::elf::Elf;
use crate::probes::fetch::Argument;
use crate::probes::user::with_elf;
use crate::probes::{Architecture, Error, Kernel};

/// One place of a USDT probe.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Usdt {
    /// The first half of its name.
    pub provider: String,
    /// The second half.
    pub name: String,
    /// Its instruction's offset in the file.
    pub offset: u64,
    /// The file offset of the semaphore, a counter that tells the program whether the probe is in
    /// use.
    pub semaphore: Option<u64>,
    /// Its arguments, in order.
    pub operands: Vec<Operand>,
}

/// One argument of a USDT probe.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Operand {
    /// Its size and place, as the assembler spells them: `-4@%eax`.
    pub text: String,
    /// How to read it, under a name such as `arg1`, or why it cannot be read.
    pub argument: Result<Argument, String>,
}

impl Operand {
    /// Its size in bytes.
    pub fn size(&self) -> u32 {
        operand::split_type(&self.text).0.size
    }

    /// Its type, such as `s32`.
    pub fn type_name(&self) -> String {
        let (of, _) = operand::split_type(&self.text);
        let kind = match (of.is_float, of.is_signed) {
            (true, _) => 'f',
            (false, true) => 's',
            (false, false) => 'u',
        };
        format!("{kind}{}", 8 * u64::from(of.size))
    }
}

/// What a note in `.note.stapsdt` says. Its addresses are those that the file is linked at.
struct Note {
    address: u64,
    semaphore: Option<u64>,
    provider: String,
    name: String,
    operands: Vec<String>,
}

/// Every place of the probes in a file whose provider and name are wanted, sorted by those names.
/// The kernel is asked only for its BTF, and only for thread-local variables.
pub fn in_file(
    path: &Path,
    is_wanted: &dyn Fn(&str, &str) -> bool,
    files: &dyn Files,
    kernel: &dyn Kernel,
    architecture: &Architecture,
) -> Result<Vec<Usdt>, Error> {
    with_elf(path, files, architecture, |elf| {
        let mut notes = read_notes(elf);
        let every_operand = notes.iter().flat_map(|note| &note.operands);
        let dialect = Dialect::of(architecture, every_operand.map(String::as_str));
        let resolver = Resolver::new(elf, kernel, architecture, dialect);
        notes.retain(|note| is_wanted(&note.provider, &note.name));
        notes.sort_by(|a, b| (&a.provider, &a.name).cmp(&(&b.provider, &b.name)));
        Ok(notes.into_iter().filter_map(|note| place(elf, &resolver, note)).collect())
    })
}

/// Returns `None` for a probe in code that the linker dropped.
fn place(elf: &Elf, resolver: &Resolver, note: Note) -> Option<Usdt> {
    let (offset, _) = elf.code(note.address).filter(|_| note.address != 0)?;
    let operands = (1..).zip(note.operands).map(|(number, text)| {
        let argument = resolver
            .read(&text, note.address)
            .map(|(fetch, shape)| Argument::new(format!("arg{number}"), fetch, shape));
        Operand { text, argument }
    });
    Some(Usdt {
        provider: note.provider,
        name: note.name,
        offset,
        semaphore: note.semaphore.and_then(|address| elf.offset_of(address)),
        operands: operands.collect(),
    })
}

fn read_notes(elf: &Elf) -> Vec<Note> {
    let (mut rest, _) = elf.section(".note.stapsdt").unwrap_or_default();
    let descriptions = std::iter::from_fn(|| {
        let size = |at: usize| Some(u32::from_le_bytes(*rest.get(at..)?.first_chunk()?) as usize);
        let start = 12 + size(0)?.next_multiple_of(4);
        let description = rest.get(start..start + size(4)?)?;
        rest = rest.get(start + description.len().next_multiple_of(4)..).unwrap_or_default();
        Some(description)
    });
    descriptions.filter_map(|description| parse_note(elf, description)).collect()
}

fn parse_note(elf: &Elf, note: &[u8]) -> Option<Note> {
    let word = |index: usize| Some(u64::from_le_bytes(*note.get(8 * index..)?.first_chunk()?));
    let (address, base, semaphore) = (word(0)?, word(1)?, word(2)?);
    // Prelinking moves the code, but not the notes.
    let moved = elf.section(".stapsdt.base").map_or(0, |(_, actual)| actual.wrapping_sub(base));
    let mut texts = note.get(24..)?.split(|&byte| byte == 0).map(String::from_utf8_lossy);
    Some(Note {
        address: address.wrapping_add(moved),
        semaphore: (semaphore != 0).then(|| semaphore.wrapping_add(moved)),
        provider: texts.next()?.into(),
        name: texts.next()?.into(),
        operands: operand::split_list(&texts.next()?),
    })
}
