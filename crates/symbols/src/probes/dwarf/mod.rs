//! Functions, lines, variables and types from DWARF. What is damaged counts as missing.

mod functions;
mod lines;
mod location;
mod passing;
mod type_units;
mod types;
mod unwind;
mod variables;

use std::borrow::Cow;
use std::cell::{OnceCell, RefCell};
use std::collections::HashMap;
use std::ops::Range;
use std::path::Path;

use functions::Index;
pub(crate) use functions::Instance;
use gimli::{DwAt, DwarfSections, RunTimeEndian};
pub(crate) use location::Frame;
use type_units::TypeUnits;

use crate::Files;
use crate::dwarf::{DieId, Reader, SplitDwarf, Units};
use crate::probes::Error;
use crate::probes::elf::Elf;

type AttributeValue<'a> = gimli::AttributeValue<Reader<'a>>;
type Unit<'a> = crate::dwarf::Unit<'a, UnitCache>;

/// How far references and nesting are followed, since forged ones can loop.
const MAX_DEPTH: usize = 32;

/// The bytes that a [`DebugInfo`] reads.
pub(crate) struct Sections<'a> {
    own: DwarfSections<Cow<'a, [u8]>>,
    /// The sections that `dwz` moved to another file.
    supplement: DwarfSections<Cow<'a, [u8]>>,
    debug_frame: Cow<'a, [u8]>,
    /// Its contents and its address.
    eh_frame: (&'a [u8], u64),
    /// The way to the `.dwo` and `.dwp` files. The kernel has none.
    split: Option<(&'a dyn Files, SplitDwarf)>,
}

impl<'a> Sections<'a> {
    pub fn load(elf: &Elf<'a>) -> Result<Self, Error> {
        let split = |(path, files)| (files, SplitDwarf::new(path, RunTimeEndian::Little));
        Ok(Self {
            own: DwarfSections::load(|id| elf.debug_section(id.name()))?,
            supplement: DwarfSections::load(|id| elf.supplement_section(id.name()))?,
            debug_frame: elf.debug_section(".debug_frame")?,
            eh_frame: elf.section(".eh_frame").unwrap_or_default(),
            split: elf.origin.map(split),
        })
    }
}

pub(crate) struct DebugInfo<'a> {
    sections: &'a Sections<'a>,
    units: Units<'a, UnitCache>,
    type_units: OnceCell<TypeUnits<'a>>,
    /// The definitions that were found for declarations, since each search reads every unit.
    definitions: RefCell<HashMap<DieId, Option<DieId>>>,
}

#[derive(Default)]
struct UnitCache {
    ranges: OnceCell<Vec<Range<u64>>>,
    index: OnceCell<Index>,
}

/// A debugging information entry.
#[derive(Clone)]
struct Die<'a> {
    debug: &'a DebugInfo<'a>,
    unit_index: usize,
    unit: gimli::UnitRef<'a, Reader<'a>>,
    entry: gimli::DebuggingInformationEntry<Reader<'a>>,
}

impl<'a> DebugInfo<'a> {
    pub fn new(sections: &'a Sections<'a>) -> Self {
        let read = |bytes: &'a Cow<[u8]>| Reader::new(bytes, RunTimeEndian::Little);
        let units = Units::new(sections.own.borrow_with_sup(Some(&sections.supplement), read));
        Self { sections, units, type_units: OnceCell::new(), definitions: RefCell::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.units.list.is_empty()
    }

    /// The first `.dwo` file that was needed and not found.
    pub fn missing_dwo(&self) -> Option<&Path> {
        self.units.missing_dwo()
    }

    /// A compilation unit or a type unit, with its split unit loaded.
    fn unit(&self, index: usize) -> Option<&Unit<'a>> {
        let unit = match index.checked_sub(self.units.list.len()) {
            None => &self.units.list[index],
            Some(index) => self.type_units().list.get(index)?,
        };
        if let Some((files, split)) = &self.sections.split {
            unit.load_split(split, *files);
        }
        Some(unit)
    }

    fn die(&'a self, id: DieId) -> Option<Die<'a>> {
        let unit = self.unit(id.unit)?.dies()?;
        Some(Die { debug: self, unit_index: id.unit, unit, entry: unit.entry(id.offset).ok()? })
    }

    fn root(&'a self, unit: usize) -> Option<Die<'a>> {
        self.die(DieId { unit, offset: self.unit(unit)?.dies()?.header.root_offset() })
    }
}

impl<'a> Die<'a> {
    fn id(&self) -> DieId {
        DieId { unit: self.unit_index, offset: self.entry.offset() }
    }

    fn tag(&self) -> gimli::DwTag {
        self.entry.tag()
    }

    fn has(&self, name: DwAt) -> bool {
        self.entry.has_attr(name)
    }

    /// An attribute of this DIE itself. [`Self::number`] and [`Self::text`] also search its origins.
    fn attr(&self, name: DwAt) -> Option<AttributeValue<'a>> {
        self.entry.attr_value(name)
    }

    fn attr_number(&self, name: DwAt) -> Option<u64> {
        self.entry.attr(name)?.udata_value()
    }

    /// The DIE that an attribute refers to.
    fn follow(&self, name: DwAt) -> Option<Self> {
        let id = match self.attr(name)? {
            AttributeValue::DebugTypesRef(key) => {
                *self.debug.type_units().by_signature.get(&key)?
            }
            reference => self.debug.units.follow(self.unit_index, self.unit, reference)?,
        };
        self.debug.die(id)
    }

    /// This DIE, and then each that it inherits attributes from: its abstract origin, its
    /// declaration, or its definition in a type unit.
    fn origins(&self) -> impl Iterator<Item = Self> + use<'a> {
        let next = |die: &Self| {
            die.follow(gimli::DW_AT_abstract_origin)
                .or_else(|| die.follow(gimli::DW_AT_specification))
                .or_else(|| die.follow(gimli::DW_AT_signature))
        };
        std::iter::successors(Some(self.clone()), next).take(MAX_DEPTH)
    }

    /// The first of its origins to have an attribute.
    fn origin_with(&self, name: DwAt) -> Option<Self> {
        self.origins().find(|die| die.has(name))
    }

    fn number(&self, name: DwAt) -> Option<u64> {
        self.origin_with(name)?.attr_number(name)
    }

    fn text(&self, name: DwAt) -> Option<&'a str> {
        let origin = self.origin_with(name)?;
        origin.unit.attr_string(origin.attr(name)?).ok()?.to_string().ok()
    }

    fn name(&self) -> Option<&'a str> {
        self.text(gimli::DW_AT_name)
    }

    fn children(&self) -> Vec<Self> {
        let mut found = Vec::new();
        if let Ok(mut tree) = self.unit.unit.entries_tree(Some(self.entry.offset()))
            && let Ok(root) = tree.root()
        {
            let mut children = root.children();
            while let Ok(Some(child)) = children.next() {
                found.push(Self { entry: child.entry().clone(), ..*self });
            }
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
