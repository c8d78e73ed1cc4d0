//! Functions, lines, variables and types from DWARF. What is damaged counts as missing.

mod functions;
mod lines;
mod location;
mod package;
mod passing;
mod types;
mod units;
mod unwind;
mod variables;

use std::borrow::Cow;
use std::cell::{OnceCell, RefCell};
use std::collections::HashMap;
use std::ops::Range;
use std::path::Path;

use functions::Index;
pub(crate) use functions::Instance;
use gimli::{DwAt, LittleEndian, UnitOffset};
pub(crate) use location::Frame;
use units::{TypeUnits, Unit, UnitOrigin};

use crate::Files;
use crate::probes::Error;
use crate::probes::elf::Elf;
use crate::split_dwarf::SplitDwarf;

type Reader<'a> = gimli::EndianSlice<'a, LittleEndian>;
type AttributeValue<'a> = gimli::AttributeValue<Reader<'a>>;

/// How far references and nesting are followed, since forged ones can loop.
const MAX_DEPTH: usize = 32;

/// The bytes that a [`Debug`] reads.
pub(crate) struct Sections<'a> {
    /// The file's own, and those of its `dwz` supplement.
    dwarf: [gimli::DwarfSections<Cow<'a, [u8]>>; 2],
    debug_frame: Cow<'a, [u8]>,
    eh_frame: (&'a [u8], u64),
    /// The file's path, and the way to its `.dwo` and `.dwp` files. The kernel has none.
    path: Option<&'a Path>,
    split: Option<(&'a dyn Files, SplitDwarf)>,
    package: OnceCell<Option<gimli::DwarfPackageSections<Vec<u8>>>>,
}

impl<'a> Sections<'a> {
    pub fn load(elf: &Elf<'a>) -> Result<Self, Error> {
        let load =
            |supplement| gimli::DwarfSections::load(|id| elf.debug_section(id.name(), supplement));
        Ok(Self {
            dwarf: [load(false)?, load(true)?],
            debug_frame: elf.debug_section(".debug_frame", false)?,
            eh_frame: elf.section(".eh_frame").unwrap_or_default(),
            path: elf.origin.map(|(path, _)| path),
            split: elf.origin.map(|(path, files)| (files, SplitDwarf::new(path))),
            package: OnceCell::new(),
        })
    }
}

pub(crate) struct Debug<'a> {
    sections: &'a Sections<'a>,
    dwarf: gimli::Dwarf<Reader<'a>>,
    /// The compilation units in order of offset, with the supplement's last.
    units: Vec<Unit<'a>>,
    type_units: OnceCell<TypeUnits<'a>>,
    /// The definitions that were found for declarations, since each search reads every unit.
    definitions: RefCell<HashMap<Id, Option<Id>>>,
}

/// The number of a unit, and an offset in it.
type Id = (usize, UnitOffset);

/// A debugging information entry.
#[derive(Clone)]
struct Die<'a> {
    debug: &'a Debug<'a>,
    number: usize,
    unit: gimli::UnitRef<'a, Reader<'a>>,
    entry: gimli::DebuggingInformationEntry<Reader<'a>>,
}

impl<'a> Debug<'a> {
    pub fn new(sections: &'a Sections<'a>) -> Self {
        let [mut dwarf, supplement] = sections
            .dwarf
            .each_ref()
            .map(|all| all.borrow(|bytes| Reader::new(bytes, LittleEndian)));
        let headers = |dwarf: &gimli::Dwarf<Reader<'a>>| {
            dwarf.units().map_while(Result::ok).filter(|header| !units::is_type_unit(header))
        };
        let own = headers(&dwarf).map(|header| Unit::new(UnitOrigin::Own, header));
        let shared = headers(&supplement).map(|header| Unit::new(UnitOrigin::Supplement, header));
        let units = own.chain(shared).collect();
        dwarf.set_sup(supplement);
        Self {
            sections,
            dwarf,
            units,
            type_units: OnceCell::new(),
            definitions: RefCell::default(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.units.is_empty()
    }

    fn die(&'a self, (number, offset): Id) -> Option<Die<'a>> {
        let unit = self.entries_of(self.unit(number)?)?;
        Some(Die { debug: self, number, unit, entry: unit.entry(offset).ok()? })
    }

    fn root(&'a self, number: usize) -> Option<Die<'a>> {
        self.die((number, self.entries_of(self.unit(number)?)?.header.root_offset()))
    }
}

impl<'a> Die<'a> {
    fn id(&self) -> Id {
        (self.number, self.entry.offset())
    }

    fn tag(&self) -> gimli::DwTag {
        self.entry.tag()
    }

    fn own(&self, name: DwAt) -> Option<AttributeValue<'a>> {
        self.entry.attr_value(name)
    }

    fn own_number(&self, name: DwAt) -> Option<u64> {
        self.entry.attr(name)?.udata_value()
    }

    fn follow(&self, name: DwAt) -> Option<Self> {
        let units = &self.debug.units;
        let (is_supplement, offset) = match self.own(name)? {
            AttributeValue::UnitRef(offset) => return self.debug.die((self.number, offset)),
            AttributeValue::DebugTypesRef(signature) => {
                return self.debug.die(self.debug.type_with_signature(signature)?);
            }
            AttributeValue::DebugInfoRef(offset) => match units.get(self.number) {
                Some(own) if !own.is_split() => (own.is_supplement(), offset),
                _ => {
                    return self
                        .debug
                        .die((self.number, offset.to_unit_offset(&self.unit.header)?));
                }
            },
            AttributeValue::DebugInfoRefSup(offset) => (true, offset),
            _ => return None,
        };
        let after = units.partition_point(|unit| {
            (unit.is_supplement(), unit.header.offset().0) <= (is_supplement, offset.0)
        });
        let number = after.checked_sub(1)?;
        self.debug.die((number, offset.to_unit_offset(&units[number].header)?))
    }

    /// The entry, and then those that it is an instance, a definition or a stand-in of.
    fn origins(&self) -> impl Iterator<Item = Self> + use<'a> {
        let next = |die: &Self| {
            die.follow(gimli::DW_AT_abstract_origin)
                .or_else(|| die.follow(gimli::DW_AT_specification))
                .or_else(|| die.follow(gimli::DW_AT_signature))
        };
        std::iter::successors(Some(self.clone()), next).take(MAX_DEPTH)
    }

    /// The first of its origins to have an attribute.
    fn holder(&self, name: DwAt) -> Option<Self> {
        self.origins().find(|die| die.entry.has_attr(name))
    }

    fn number(&self, name: DwAt) -> Option<u64> {
        self.holder(name)?.own_number(name)
    }

    fn text(&self, name: DwAt) -> Option<&'a str> {
        let holder = self.holder(name)?;
        holder.unit.attr_string(holder.own(name)?).ok()?.to_string().ok()
    }

    fn name(&self) -> Option<&'a str> {
        self.text(gimli::DW_AT_name)
    }

    fn children(&self) -> Vec<Self> {
        let mut found = Vec::new();
        let Ok(mut tree) = self.unit.unit.entries_tree(Some(self.entry.offset())) else {
            return found;
        };
        let Ok(mut children) = tree.root().map(gimli::EntriesTreeNode::children) else {
            return found;
        };
        while let Ok(Some(child)) = children.next() {
            found.push(Self { entry: child.entry().clone(), ..*self });
        }
        found
    }

    /// The addresses of its code.
    fn ranges(&self) -> Vec<Range<u64>> {
        let ranges = self.unit.die_ranges(&self.entry).into_iter().flatten().map_while(Result::ok);
        ranges.map(|range| range.begin..range.end).collect()
    }
}

fn covers(ranges: &[Range<u64>], address: u64) -> bool {
    ranges.iter().any(|range| range.contains(&address))
}
