//! The units that a file's DWARF is made of: its own, those in split files, and type units.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::ops::Range;
use std::path::Path;

use gimli::{DebugTypeSignature, LittleEndian, UnitRef, UnitType};

use super::{Debug, Id, Index, Reader};
use crate::split_dwarf::{MissingSplitUnit, SplitUnit};

type Dwarf<'a> = gimli::Dwarf<Reader<'a>>;
type Header<'a> = gimli::UnitHeader<Reader<'a>>;

/// A compilation unit or a type unit, parsed as far as it is needed.
pub(super) struct Unit<'a> {
    pub home: UnitOrigin<'a>,
    pub header: Header<'a>,
    parsed: OnceCell<Option<gimli::Unit<Reader<'a>>>>,
    /// The unit that it stands for, if it is a skeleton.
    split: OnceCell<Result<Option<Box<SplitUnit<'a, LittleEndian>>>, MissingSplitUnit>>,
    ranges: OnceCell<Vec<Range<u64>>>,
    pub index: OnceCell<Index>,
}

/// The sections that a unit is in.
pub(super) enum UnitOrigin<'a> {
    Own,
    /// The file that `dwz` shares among several programs.
    Supplement,
    /// A type unit beside a split unit, in a `.dwo` file.
    Dwo(&'a Dwarf<'a>),
    /// A type unit in a `.dwp` package, which has its own part of each section.
    Package(Box<Dwarf<'a>>),
}

/// The units that `-fdebug-types-section` moves types to. They are numbered after the others.
#[derive(Default)]
pub(super) struct TypeUnits<'a> {
    units: Vec<Unit<'a>>,
    by_signature: HashMap<DebugTypeSignature, Id>,
}

impl<'a> Unit<'a> {
    pub fn new(home: UnitOrigin<'a>, header: Header<'a>) -> Self {
        let (parsed, split, ranges, index) = Default::default();
        Self { home, header, parsed, split, ranges, index }
    }

    pub fn is_supplement(&self) -> bool {
        matches!(self.home, UnitOrigin::Supplement)
    }

    pub fn is_split(&self) -> bool {
        matches!(self.split.get(), Some(Ok(Some(_))))
    }
}

pub(super) fn is_type_unit(header: &Header) -> bool {
    matches!(header.type_(), UnitType::Type { .. } | UnitType::SplitType { .. })
}

impl<'a> Debug<'a> {
    pub(super) fn unit(&'a self, number: usize) -> Option<&'a Unit<'a>> {
        match number.checked_sub(self.units.len()) {
            None => self.units.get(number),
            Some(index) => self.type_units().units.get(index),
        }
    }

    /// The unit that has the entries: for a skeleton, its split unit if that can be found.
    pub(super) fn entries_of(&'a self, unit: &'a Unit<'a>) -> Option<UnitRef<'a, Reader<'a>>> {
        self.split_unit(unit).map(SplitUnit::unit_ref).or_else(|| self.parse(unit))
    }

    /// The addresses of a unit's code. A skeleton has them too, so no split file is read.
    pub(super) fn ranges_of(&'a self, unit: &'a Unit<'a>) -> &'a [Range<u64>] {
        unit.ranges.get_or_init(|| {
            let ranges = self.parse(unit).and_then(|unit| unit.unit_ranges().ok());
            ranges.into_iter().flatten().map_while(Result::ok).map(|it| it.begin..it.end).collect()
        })
    }

    /// A split file that was needed and not found.
    pub fn missing_split_file(&self) -> Option<&Path> {
        self.units.iter().find_map(|unit| Some(unit.split.get()?.as_ref().err()?.path.as_path()))
    }

    fn parse(&'a self, unit: &'a Unit<'a>) -> Option<UnitRef<'a, Reader<'a>>> {
        let dwarf = match &unit.home {
            UnitOrigin::Own => &self.dwarf,
            UnitOrigin::Supplement => self.dwarf.sup()?,
            UnitOrigin::Dwo(dwarf) => *dwarf,
            UnitOrigin::Package(dwarf) => dwarf,
        };
        Some(unit.parsed.get_or_init(|| dwarf.unit(unit.header).ok()).as_ref()?.unit_ref(dwarf))
    }

    fn split_unit(&'a self, unit: &'a Unit<'a>) -> Option<&'a SplitUnit<'a, LittleEndian>> {
        let load = || {
            let (Some((files, split)), Some(skeleton)) = (&self.sections.split, self.parse(unit))
            else {
                return Ok(None);
            };
            let Some(mut found) = split.load(*files, skeleton)? else { return Ok(None) };
            // Its lines, and the names of its files, stay with the skeleton.
            found.unit.line_program = skeleton.line_program.clone();
            found.unit.comp_dir = skeleton.comp_dir;
            found.dwarf.debug_line_str = skeleton.dwarf.debug_line_str;
            Ok(Some(Box::new(found)))
        };
        unit.split.get_or_init(load).as_ref().ok()?.as_deref()
    }

    /// The type that a type unit with this signature defines.
    pub(super) fn type_with_signature(&'a self, signature: DebugTypeSignature) -> Option<Id> {
        self.type_units().by_signature.get(&signature).copied()
    }

    pub(super) fn type_unit_numbers(&'a self) -> Range<usize> {
        self.units.len()..self.units.len() + self.type_units().units.len()
    }

    fn type_units(&'a self) -> &'a TypeUnits<'a> {
        self.type_units.get_or_init(|| {
            let mut all = TypeUnits::default();
            let mut add = |home, header: Header<'a>| {
                if let UnitType::Type { type_signature, type_offset }
                | UnitType::SplitType { type_signature, type_offset } = header.type_()
                    && !all.by_signature.contains_key(&type_signature)
                {
                    let number = self.units.len() + all.units.len();
                    all.by_signature.insert(type_signature, (number, type_offset));
                    all.units.push(Unit::new(home, header));
                }
            };
            headers(&self.dwarf).for_each(|header| add(UnitOrigin::Own, header));
            for split in self.units.iter().filter_map(|unit| self.split_unit(unit)) {
                headers(&split.dwarf).for_each(|header| add(UnitOrigin::Dwo(&split.dwarf), header));
            }
            for dwarf in self.packaged_type_units().unwrap_or_default() {
                if let Some(header) = headers(&dwarf).next() {
                    add(UnitOrigin::Package(Box::new(dwarf)), header);
                }
            }
            all
        })
    }

    fn packaged_type_units(&'a self) -> Option<Vec<Dwarf<'a>>> {
        if !self.units.iter().any(Unit::is_split) {
            return None;
        }
        let read = |bytes| Reader::new(bytes, LittleEndian);
        let package = self.sections.package()?.borrow(|bytes| read(bytes), read(&[])).ok()?;
        let rows = 1..=package.tu_index.unit_count();
        Some(rows.map_while(|row| package.tu_sections(row, &self.dwarf).ok()).collect())
    }
}

/// DWARF 4 has a section of its own for type units, and DWARF 5 has them among the others.
fn headers<'a>(dwarf: &Dwarf<'a>) -> impl Iterator<Item = Header<'a>> + use<'a> {
    dwarf.type_units().map_while(Result::ok).chain(dwarf.units().map_while(Result::ok))
}
