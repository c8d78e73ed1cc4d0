//! Inlined calls and source lines, from DWARF. What is damaged counts as missing.
//!
//! Each unit, function and line table is parsed when an address first needs it, and is then read
//! by all threads without a lock. The `addr2line` crate can do neither that nor give functions
//! without parsing lines, and those two costs would decide the speed of `script --inline`.

mod functions;
mod lines;
mod units;

use std::path::Path;

use gimli::{DwarfSections, RunTimeEndian, SectionId};
use object::Endianness;

use self::units::UnitIndex;
use crate::demangle::Spelling;
use crate::dwarf::{Reader, SplitDwarf};
use crate::image::{Image, Slice};
use crate::{Bytes, Files};

/// One of the functions that are active at an address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SourceFrame<'a> {
    /// The demangled name, which for the outermost frame can differ from the symbol's.
    pub function: Option<&'a str>,
    /// The address's own line for the innermost frame, and the line of the call for the others.
    pub line: Option<SourceLine<'a>>,
}

/// A line of source code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SourceLine<'a> {
    /// As the compiler knew it, joined to the folder that it ran in.
    pub path: &'a str,
    /// From 1, or 0 for code that belongs to no line.
    pub line: u32,
}

/// How much of a [`SourceFrame`] is wanted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Detail {
    /// No lines, which is much quicker.
    Functions,
    /// Functions and lines.
    Lines,
}

/// All that the units are read from.
struct Sections {
    own: DwarfSections<Slice>,
    /// Those that `dwz` moved to another file.
    supplement: DwarfSections<Slice>,
    split: SplitDwarf,
}

self_cell::self_cell!(
    pub(crate) struct DebugInfo {
        owner: Sections,
        #[not_covariant]
        dependent: UnitIndex,
    }
);

impl DebugInfo {
    /// `file` is the program at `program`, or its debug file.
    pub fn load(
        program: &Path,
        file: &Bytes,
        supplement: Option<&Bytes>,
        spelling: Spelling,
    ) -> Option<Self> {
        let image = Image::parse(file).ok()?;
        let supplement = supplement.and_then(|file| Image::parse(file).ok());
        let endian = match image.endian {
            Endianness::Little => RunTimeEndian::Little,
            Endianness::Big => RunTimeEndian::Big,
        };
        let sections = Sections {
            own: sections(Some(&image))?,
            supplement: sections(supplement.as_ref())?,
            split: SplitDwarf::new(program, endian),
        };
        Some(Self::new(sections, |Sections { own, supplement, split }| {
            let read = |bytes| Reader::new(Slice::as_ref(bytes), endian);
            UnitIndex::new(own.borrow_with_sup(Some(supplement), read), split, spelling)
        }))
    }

    pub fn frames(&self, files: &dyn Files, address: u64, detail: Detail) -> Vec<SourceFrame<'_>> {
        self.with_dependent(|_, index| index.frames(files, address, detail))
    }

    /// The first `.dwo` file that was needed and not found.
    pub fn missing_dwo(&self) -> Option<&Path> {
        self.with_dependent(|_, index| index.units.missing_dwo())
    }
}

fn sections(image: Option<&Image>) -> Option<DwarfSections<Slice>> {
    use SectionId as S;
    // The sections that are read. The others are large, and distributions compress them.
    const USED: [SectionId; 10] = [
        S::DebugAbbrev,
        S::DebugAddr,
        S::DebugAranges,
        S::DebugInfo,
        S::DebugLine,
        S::DebugLineStr,
        S::DebugRanges,
        S::DebugRngLists,
        S::DebugStr,
        S::DebugStrOffsets,
    ];
    let load = |id: SectionId| {
        let section = image.filter(|_| USED.contains(&id)).and_then(|it| it.unpacked(id.name()));
        Ok::<_, ()>(section.unwrap_or_default())
    };
    DwarfSections::load(load).ok()
}

/// Linkers leave the entries of code that they discard at address 0 or 1.
fn is_linked(range: &std::ops::Range<u64>) -> bool {
    range.start > 1 && range.start < range.end
}
