//! The static probes that `<sys/sdt.h>` notes in a program or library.

use std::path::Path;

use probeline_symbols::Files;
use probeline_syntax::number;

use crate::fetch::{Argument, Fetch, Memory, Shape, Start};
use crate::program::Elf;
use crate::user::with_elf;
use crate::{Architecture, Error};

/// One place of a USDT probe.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Usdt {
    /// The first half of its name.
    pub provider: String,
    /// The second half.
    pub name: String,
    /// Its instruction's offset in the file.
    pub offset: u64,
    /// That of the count by which the program tells whether it is traced.
    pub semaphore: Option<u64>,
    /// Each argument's size and place, as the assembler spells them: `-4@%eax`.
    pub operands: Vec<String>,
}

/// Every place of every probe in a file, by name.
pub fn in_file(
    path: &Path,
    files: &dyn Files,
    architecture: &Architecture,
) -> Result<Vec<Usdt>, Error> {
    with_elf(path, files, architecture, |elf| {
        let (mut notes, _) = elf.section(".note.stapsdt").unwrap_or_default();
        let descriptions = std::iter::from_fn(|| {
            let size =
                |at: usize| Some(u32::from_le_bytes(*notes.get(at..)?.first_chunk()?) as usize);
            let start = 12 + size(0)?.next_multiple_of(4);
            let description = notes.get(start..start + size(4)?)?;
            notes = notes.get(start + description.len().next_multiple_of(4)..).unwrap_or_default();
            Some(description)
        });
        let mut found: Vec<_> = descriptions.filter_map(|note| parse(elf, note)).collect();
        found.sort_by(|a, b| (&a.provider, &a.name).cmp(&(&b.provider, &b.name)));
        Ok(found)
    })
}

fn parse(elf: &Elf, note: &[u8]) -> Option<Usdt> {
    let word = |index: usize| Some(u64::from_le_bytes(*note.get(8 * index..)?.first_chunk()?));
    // Prelinking moves the code, but not the notes.
    let base = word(1)?;
    let moved = elf.section(".stapsdt.base").map_or(0, |(_, address)| address.wrapping_sub(base));
    let offset = |address: u64| elf.offset_of(address.wrapping_add(moved));
    let mut texts = note.get(24..)?.split(|&byte| byte == 0).map(String::from_utf8_lossy);
    Some(Usdt {
        provider: texts.next()?.into(),
        name: texts.next()?.into(),
        offset: offset(word(0)?)?,
        semaphore: word(2).filter(|&address| address != 0).and_then(offset),
        operands: texts.next()?.replace(", ", ",").split_whitespace().map(Into::into).collect(),
    })
}

impl Usdt {
    /// `arg1`, `arg2` and so on; `None` for those that are not in a register, at an offset from one, or constant.
    pub fn arguments(&self, architecture: &Architecture) -> Vec<Option<Argument>> {
        let numbered = (1..).zip(&self.operands).map(|(number, text)| {
            let (fetch, shape) = operand(text, architecture)?;
            Some(Argument { name: format!("arg{number}"), fetch, shape })
        });
        numbered.collect()
    }
}

/// The type of one of [`Usdt::operands`], such as `s32`.
pub fn operand_type(text: &str) -> String {
    let size = text.split_once('@').map_or("8", |(size, _)| size);
    let kind = if size.ends_with('f') {
        'f'
    } else if size.starts_with('-') {
        's'
    } else {
        'u'
    };
    format!("{kind}{}", 8 * u32::from(size.trim_matches(['-', 'f']).parse::<u8>().unwrap_or(8)))
}

fn operand(text: &str, architecture: &Architecture) -> Option<(Fetch, Shape)> {
    let (size, place) = text.split_once('@')?;
    let bytes =
        size.trim_start_matches('-').parse().ok().filter(|it| matches!(it, 1 | 2 | 4 | 8))?;
    let register = |name: &str| {
        // The names of a register's low parts: eax, al, sil, r8d.
        let low = name.trim_start_matches('%').trim_start_matches('e');
        let spellings =
            [low.into(), low.replace('l', "x"), low.trim_end_matches(['l', 'b', 'w', 'd']).into()];
        let found = spellings.iter().find_map(|name: &String| architecture.register(name));
        found.filter(|&register| register != architecture.ip).map(Fetch::register)
    };
    let number = |text: &str| {
        if text.is_empty() { Some(0) } else { number::signed(text).map(|it| it as i64) }
    };
    let indirect = match place.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
        Some(inner) => Some(inner.split_once(',').unwrap_or((inner, ""))),
        None => {
            place.strip_suffix(')').and_then(|it| it.split_once('(')).map(|(at, base)| (base, at))
        }
    };
    let fetch = match indirect {
        Some((base, offset)) => register(base)?.plus(number(offset)?).load(Memory::User, bytes),
        None => register(place).or_else(|| {
            Some(Fetch::new(Start::Constant(number(place.trim_start_matches('$'))? as u64)))
        })?,
    };
    let is_signed = size.starts_with('-');
    Some((
        fetch.bits(0, 8 * bytes, is_signed),
        if is_signed { Shape::Signed(bytes) } else { Shape::Hex(bytes) },
    ))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Place, definition};

    #[test]
    fn operands_are_read_in_both_assemblers_spellings() {
        let (x86, arm) = (&Architecture::X86_64, &Architecture::ARM64);
        for (text, architecture, expected) in [
            ("-4@%eax", x86, Some("%ax:s32")),
            ("1@%sil", x86, Some("%si:x8")),
            ("1@%dl", x86, Some("%dx:x8")),
            ("4@%r8d", x86, Some("%r8:x32")),
            ("8@-24(%rbp)", x86, Some("-24(%bp):x64")),
            ("-4@$7", x86, Some(r"\0x7:s32")),
            ("-8@[sp,16]", arm, Some("+16(%sp):s64")),
            ("8@count(%rip)", x86, None),
            ("8@(%rax,%rbx,8)", x86, None),
            ("8f@%xmm0", x86, None),
        ] {
            let spelled = operand(text, architecture).and_then(|(fetch, shape)| {
                let argument = Argument { name: String::new(), fetch, shape };
                definition::argument(&argument, &Place::FileOffset(0), architecture)
            });
            assert_eq!(spelled.as_deref(), expected, "{text}");
        }
    }
}
