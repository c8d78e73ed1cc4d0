//! Compilation units: which of them holds an address, and the names that they refer to.

use std::iter;
use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, OnceLock, RwLock};

use gimli::{
    AttributeValue, DebugInfoOffset, Dwarf, RunTimeEndian, UnitHeader, UnitOffset, UnitRef,
};
use rustc_hash::{FxHashMap, FxHashSet};

use super::functions::{Call, Functions};
use super::lines::Lines;
use super::{Detail, Reader, SourceFrame, is_linked};
use crate::Files;
use crate::demangle::Spelling;
use crate::range_map::RangeMap;
use crate::split_dwarf::{MissingSplitUnit, SplitDwarf, SplitUnit};

/// How many references lead to a name at most, since forged ones can loop.
const MAX_REFERENCES: usize = 16;

pub(crate) struct Units<'a> {
    dwarf: Dwarf<Reader<'a>>,
    split: &'a SplitDwarf,
    /// In order of offset, with the supplement's last.
    units: Vec<Unit<'a>>,
    by_address: RangeMap<usize>,
    spelling: Spelling,
    /// A function is inlined in many places, and demangled once.
    names: RwLock<FxHashMap<&'a [u8], Arc<str>>>,
}

struct Unit<'a> {
    is_supplement: bool,
    header: UnitHeader<Reader<'a>>,
    parsed: OnceLock<Option<Box<gimli::Unit<Reader<'a>>>>>,
    /// The unit that it stands for, if it is a skeleton.
    split: OnceLock<Result<Option<Box<SplitUnit<'a, RunTimeEndian>>>, MissingSplitUnit>>,
    functions: OnceLock<Functions>,
    lines: OnceLock<Lines>,
}

impl<'a> Unit<'a> {
    fn split_unit(&self) -> Option<UnitRef<'_, Reader<'a>>> {
        Some(self.split.get()?.as_ref().ok()?.as_ref()?.unit_ref())
    }
}

impl<'a> Units<'a> {
    pub(super) fn new(dwarf: Dwarf<Reader<'a>>, split: &'a SplitDwarf, spelling: Spelling) -> Self {
        let files = iter::once((false, &dwarf)).chain(dwarf.sup().map(|sup| (true, sup)));
        let units = files.flat_map(|(is_supplement, dwarf)| {
            dwarf.units().map_while(Result::ok).map(move |header| Unit {
                is_supplement,
                header,
                parsed: OnceLock::new(),
                split: OnceLock::new(),
                functions: OnceLock::new(),
                lines: OnceLock::new(),
            })
        });
        let (units, by_address, names) = (units.collect(), RangeMap::default(), RwLock::default());
        let unindexed = Self { dwarf, split, units, by_address, spelling, names };
        Self { by_address: unindexed.index(), ..unindexed }
    }

    /// `.debug_aranges` spares parsing the units that it lists.
    fn index(&self) -> RangeMap<usize> {
        let mut ranges = Vec::new();
        for header in self.dwarf.debug_aranges.headers().map_while(Result::ok) {
            if let Some((number, _)) = self.holding(false, header.debug_info_offset()) {
                let entries = header.entries().map_while(Result::ok);
                ranges.extend(entries.map(|it| (it.range().begin..it.range().end, number)));
            }
        }
        let listed: FxHashSet<_> = ranges.iter().map(|&(_, number)| number).collect();
        for (number, unit) in self.units.iter().enumerate() {
            if !unit.is_supplement && !listed.contains(&number) {
                ranges.extend(self.ranges_of(unit).into_iter().map(|range| (range, number)));
            }
        }
        // Of units that share one copy of a function, the first is searched first.
        ranges.into_iter().rev().filter(|(range, _)| is_linked(range)).collect()
    }

    fn ranges_of(&self, unit: &Unit<'a>) -> Vec<Range<u64>> {
        let Some(parsed) = self.parsed(unit) else { return Vec::new() };
        let stated = parsed.unit_ranges().into_iter().flatten().map_while(Result::ok);
        let stated: Vec<_> = stated.map(|range| range.begin..range.end).collect();
        if !stated.is_empty() {
            return stated;
        }
        // A unit need not state its ranges, and those from `perf inject` do not.
        unit.lines.get_or_init(|| Lines::parse(parsed)).ranges().collect()
    }

    /// The number of the unit that holds an offset in `.debug_info`, and the offset within it.
    fn holding(&self, is_supplement: bool, at: DebugInfoOffset) -> Option<(usize, UnitOffset)> {
        let key = |unit: &Unit| (unit.is_supplement, unit.header.offset().0);
        let after = self.units.partition_point(|unit| key(unit) <= (is_supplement, at.0));
        let number = after.checked_sub(1)?;
        let (file, start) = key(&self.units[number]);
        (file == is_supplement).then(|| (number, UnitOffset(at.0 - start)))
    }

    fn parsed<'s>(&'s self, unit: &'s Unit<'a>) -> Option<UnitRef<'s, Reader<'a>>> {
        let dwarf = if unit.is_supplement { self.dwarf.sup()? } else { &self.dwarf };
        let parsed = unit.parsed.get_or_init(|| dwarf.unit(unit.header).ok().map(Box::new));
        Some(parsed.as_ref()?.unit_ref(dwarf))
    }

    pub(super) fn missing_split_unit(&self) -> Option<&Path> {
        self.units.iter().find_map(|unit| Some(&*unit.split.get()?.as_ref().err()?.path))
    }

    pub(super) fn frames(
        &self,
        files: &dyn Files,
        address: u64,
        detail: Detail,
    ) -> Vec<SourceFrame<'_>> {
        let mut units = self.by_address.find(address);
        let found = units.find_map(|(&number, _)| self.frames_in(files, number, address, detail));
        found.unwrap_or_default()
    }

    fn frames_in(
        &self,
        files: &dyn Files,
        number: usize,
        address: u64,
        detail: Detail,
    ) -> Option<Vec<SourceFrame<'_>>> {
        let unit = &self.units[number];
        let parsed = self.parsed(unit)?;
        unit.split.get_or_init(|| Ok(self.split.load(files, parsed)?.map(Box::new)));
        let entries = unit.split_unit().unwrap_or(parsed);
        let functions = unit.functions.get_or_init(|| Functions::parse(entries));
        let calls = functions.calls(entries, address);
        let lines =
            (detail == Detail::Lines).then(|| unit.lines.get_or_init(|| Lines::parse(parsed)));
        let mut line = lines.and_then(|lines| lines.at(address));
        if calls.is_empty() {
            // Assembly has lines and no functions.
            return line.map(|line| vec![SourceFrame { function: None, line: Some(line) }]);
        }
        let frames = calls.into_iter().rev().map(|call: &Call| {
            let function = call.name.get_or_init(|| self.name(number, call.entry)).as_deref();
            let frame = SourceFrame { function, line };
            line = lines.zip(call.site).and_then(|(lines, (file, line))| lines.place(file, line));
            frame
        });
        Some(frames.collect())
    }

    fn name(&self, number: usize, entry: UnitOffset) -> Option<Arc<str>> {
        let raw = self.raw_name(number, entry)?;
        if let Some(name) = self.names.read().ok()?.get(raw) {
            return Some(Arc::clone(name));
        }
        let name: Arc<str> = self.spelling.apply(raw).into();
        self.names.write().ok()?.insert(raw, Arc::clone(&name));
        Some(name)
    }

    /// The linker's name for the function if any of its entries has one, or else the source's.
    fn raw_name(&self, number: usize, entry: UnitOffset) -> Option<&'a [u8]> {
        let (mut next, mut plain) = (Some((number, entry)), None);
        for _ in 0..MAX_REFERENCES {
            let Some((number, offset)) = next.take() else { break };
            let unit = &self.units[number];
            let parsed = unit.split_unit().or_else(|| self.parsed(unit))?;
            let text = |value| parsed.attr_string(value).ok().map(|text| text.slice());
            for attribute in parsed.entry(offset).ok()?.attrs() {
                match attribute.name() {
                    gimli::DW_AT_linkage_name | gimli::DW_AT_MIPS_linkage_name => {
                        return text(attribute.value());
                    }
                    gimli::DW_AT_name => plain = plain.or_else(|| text(attribute.value())),
                    gimli::DW_AT_abstract_origin | gimli::DW_AT_specification => {
                        next = match attribute.value() {
                            AttributeValue::UnitRef(offset) => Some((number, offset)),
                            // In a split unit the offset is one in its own file.
                            AttributeValue::DebugInfoRef(at) if unit.split_unit().is_some() => {
                                at.to_unit_offset(&parsed.header).map(|offset| (number, offset))
                            }
                            AttributeValue::DebugInfoRef(at) => {
                                self.holding(unit.is_supplement, at)
                            }
                            AttributeValue::DebugInfoRefSup(at) => self.holding(true, at),
                            _ => None,
                        };
                    }
                    _ => {}
                }
            }
        }
        plain
    }
}
