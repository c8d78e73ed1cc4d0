//! The compilation units of a file, for both `source` and `probes`. Each unit is parsed on first
//! use, and what is damaged counts as missing.

mod split;

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use gimli::{
    AttributeValue, DebugInfoOffset, EndianSlice, RunTimeEndian, UnitHeader, UnitOffset, UnitRef,
    UnitType,
};

pub(crate) use self::split::{SplitDwarf, SplitUnit};
use crate::Files;

pub(crate) type Reader<'a> = EndianSlice<'a, RunTimeEndian>;
pub(crate) type Dwarf<'a> = gimli::Dwarf<Reader<'a>>;

/// A forged line table could otherwise name one long string as each of many files.
const MAX_PATH: usize = 4096;

/// Identifies a debugging information entry (DIE) by the index of its unit and its offset there.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct DieId {
    pub unit: usize,
    pub offset: UnitOffset,
}

/// A compilation unit or a type unit.
pub(crate) struct Unit<'a, Cache> {
    dwarf: Arc<Dwarf<'a>>,
    header: UnitHeader<Reader<'a>>,
    /// Whether it is in the file that `dwz` shares among several programs.
    pub is_supplement: bool,
    parsed: OnceLock<Option<Box<gimli::Unit<Reader<'a>>>>>,
    /// For a skeleton, its split unit, or else the path of the `.dwo` file that is missing.
    split: OnceLock<Result<Option<Box<SplitUnit<'a>>>, PathBuf>>,
    /// What the unit's user has derived from it.
    pub cache: Cache,
}

impl<'a, Cache: Default> Unit<'a, Cache> {
    pub fn new(dwarf: &Arc<Dwarf<'a>>, header: UnitHeader<Reader<'a>>) -> Self {
        let (parsed, split, cache) = (OnceLock::new(), OnceLock::new(), Cache::default());
        Self { dwarf: Arc::clone(dwarf), header, is_supplement: false, parsed, split, cache }
    }

    /// The unit as the program has it, which may be only a skeleton.
    pub fn parsed(&self) -> Option<UnitRef<'_, Reader<'a>>> {
        let parsed = self.parsed.get_or_init(|| self.dwarf.unit(self.header).ok().map(Box::new));
        Some(parsed.as_ref()?.unit_ref(&self.dwarf))
    }

    /// The addresses of its code. A skeleton has them too, so no split file is read.
    pub fn ranges(&self) -> Vec<Range<u64>> {
        let ranges = self.parsed().and_then(|unit| unit.unit_ranges().ok());
        ranges.into_iter().flatten().map_while(Result::ok).map(|it| it.begin..it.end).collect()
    }

    /// Loads its split unit, if it is a skeleton and that has not been tried.
    pub fn load_split(&self, split: &'a SplitDwarf, files: &dyn Files) {
        if let Some(skeleton) = self.parsed() {
            self.split.get_or_init(|| Ok(split.load(files, skeleton)?.map(Box::new)));
        }
    }

    /// The split unit that [`Self::load_split`] found.
    pub fn split(&self) -> Option<&SplitUnit<'a>> {
        self.split.get()?.as_ref().ok()?.as_deref()
    }

    /// The unit that has the DIEs: the split unit if one is loaded, and otherwise this one.
    pub fn dies(&self) -> Option<UnitRef<'_, Reader<'a>>> {
        self.split().map(|split| split.unit.unit_ref(&split.dwarf)).or_else(|| self.parsed())
    }
}

pub(crate) struct Units<'a, Cache> {
    pub dwarf: Arc<Dwarf<'a>>,
    /// The compilation units in order of offset, with the supplement's last.
    pub list: Vec<Unit<'a, Cache>>,
}

impl<'a, Cache: Default> Units<'a, Cache> {
    pub fn new(dwarf: Dwarf<'a>) -> Self {
        let (dwarf, mut list) = (Arc::new(dwarf), Vec::new());
        for (file, is_supplement) in [(Some(&dwarf), false), (dwarf.sup.as_ref(), true)] {
            let Some(file) = file else { continue };
            for header in file.units().map_while(Result::ok) {
                if !matches!(header.type_(), UnitType::Type { .. } | UnitType::SplitType { .. }) {
                    list.push(Unit { is_supplement, ..Unit::new(file, header) });
                }
            }
        }
        Self { dwarf, list }
    }

    /// The index of the unit that holds an offset in the file's or the supplement's `.debug_info`.
    pub fn index_at(&self, is_supplement: bool, offset: DebugInfoOffset) -> Option<usize> {
        let key = |unit: &Unit<Cache>| (unit.is_supplement, unit.header.offset().0);
        let after = self.list.partition_point(|unit| key(unit) <= (is_supplement, offset.0));
        after.checked_sub(1).filter(|&index| self.list[index].is_supplement == is_supplement)
    }

    /// The DIE that an attribute refers to. The attribute is in `unit`, whose index is `from`.
    pub fn follow(
        &self,
        from: usize,
        unit: UnitRef<Reader>,
        reference: AttributeValue<Reader>,
    ) -> Option<DieId> {
        let (is_supplement, offset) = match reference {
            AttributeValue::UnitRef(offset) => return Some(DieId { unit: from, offset }),
            AttributeValue::DebugInfoRef(offset) => match self.list.get(from) {
                Some(own) if own.split().is_none() => (own.is_supplement, offset),
                // In a split unit or a type unit, the offset is one in that unit's own file.
                _ => {
                    return Some(DieId {
                        unit: from,
                        offset: offset.to_unit_offset(&unit.header)?,
                    });
                }
            },
            AttributeValue::DebugInfoRefSup(offset) => (true, offset),
            _ => return None,
        };
        let unit = self.index_at(is_supplement, offset)?;
        Some(DieId { unit, offset: offset.to_unit_offset(&self.list[unit].header)? })
    }

    /// The first `.dwo` file that was needed and not found.
    pub fn missing_dwo(&self) -> Option<&Path> {
        self.list.iter().find_map(|unit| Some(unit.split.get()?.as_ref().err()?.as_path()))
    }
}

/// The path of a file in a line table, joined to the folder that the compiler ran in.
pub(crate) fn file_path<'a>(
    unit: UnitRef<Reader<'a>>,
    header: &gimli::LineProgramHeader<Reader<'a>>,
    index: u64,
) -> Option<PathBuf> {
    let file = header.file(index)?;
    // Folder 0 is the one that the compiler ran in, and must not be joined twice.
    let repeats_comp_dir = file.directory_index() == 0 && unit.comp_dir.is_some();
    let folder = if repeats_comp_dir { None } else { file.directory(header) };
    let parts = [folder, Some(file.path_name())].map(|part| unit.attr_string(part?).ok());
    let parts = unit.comp_dir.iter().chain(parts.iter().flatten());
    parts
        .map(|part| (part.len() <= MAX_PATH).then(|| part.to_string_lossy().into_owned()))
        .collect()
}
