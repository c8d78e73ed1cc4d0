//! Finds the unit that holds an address, and the frames and their names in that unit.

use std::ops::Range;
use std::sync::{Arc, OnceLock, RwLock};

use rustc_hash::{FxHashMap, FxHashSet};

use super::functions::Functions;
use super::lines::Lines;
use super::{Detail, SourceFrame, is_linked};
use crate::Files;
use crate::demangle::Spelling;
use crate::dwarf::{DieId, Dwarf, SplitDwarf, Unit, Units};
use crate::range_map::RangeMap;

/// How many references lead to a name at most, since forged ones can loop.
const MAX_REFERENCES: usize = 16;

pub(crate) struct UnitIndex<'a> {
    pub(super) units: Units<'a, Tables>,
    split: &'a SplitDwarf,
    by_address: RangeMap<usize>,
    spelling: Spelling,
    /// A function is inlined in many places, and demangled once.
    names: RwLock<FxHashMap<&'a [u8], Arc<str>>>,
}

#[derive(Default)]
pub(super) struct Tables {
    functions: OnceLock<Functions>,
    lines: OnceLock<Lines>,
}

impl<'a> UnitIndex<'a> {
    pub(super) fn new(dwarf: Dwarf<'a>, split: &'a SplitDwarf, spelling: Spelling) -> Self {
        let (units, mut ranges) = (Units::new(dwarf), Vec::new());
        // `.debug_aranges` spares parsing the units that it lists.
        for header in units.dwarf.debug_aranges.headers().map_while(Result::ok) {
            if let Some(index) = units.index_at(false, header.debug_info_offset()) {
                let entries = header.entries().map_while(Result::ok);
                ranges.extend(entries.map(|it| (it.range().begin..it.range().end, index)));
            }
        }
        let listed: FxHashSet<_> = ranges.iter().map(|&(_, index)| index).collect();
        for (index, unit) in units.list.iter().enumerate() {
            if !unit.is_supplement && !listed.contains(&index) {
                ranges.extend(ranges_of(unit).into_iter().map(|range| (range, index)));
            }
        }
        // Of units that share one copy of a function, the first is searched first.
        let by_address = ranges.into_iter().rev().filter(|(range, _)| is_linked(range)).collect();
        Self { units, split, by_address, spelling, names: RwLock::default() }
    }

    pub(super) fn frames(
        &self,
        files: &dyn Files,
        address: u64,
        detail: Detail,
    ) -> Vec<SourceFrame<'_>> {
        for (&index, _) in self.by_address.find(address) {
            let unit = &self.units.list[index];
            unit.load_split(self.split, files);
            let Some(dies) = unit.dies() else { continue };
            let functions = unit.cache.functions.get_or_init(|| Functions::parse(dies));
            let lines = if detail == Detail::Lines { lines_of(unit) } else { None };
            let mut line = lines.and_then(|lines| lines.at(address));
            let mut frames = Vec::new();
            for call in functions.calls(dies, address).into_iter().rev() {
                let name = || self.name(DieId { unit: index, offset: call.die });
                frames.push(SourceFrame { function: call.name.get_or_init(name).as_deref(), line });
                line = lines.and_then(|lines| lines.source_line(call.site.file?, call.site.line));
            }
            if !frames.is_empty() {
                return frames;
            }
            if line.is_some() {
                // Assembly has lines and no functions.
                return vec![SourceFrame { function: None, line }];
            }
        }
        Vec::new()
    }

    fn name(&self, function: DieId) -> Option<Arc<str>> {
        let raw = self.raw_name(function)?;
        if let Some(name) = self.names.read().ok()?.get(raw) {
            return Some(Arc::clone(name));
        }
        let name: Arc<str> = self.spelling.apply(raw).into();
        self.names.write().ok()?.insert(raw, Arc::clone(&name));
        Some(name)
    }

    /// The linker's name for the function if any of its DIEs has one, or else the source's.
    fn raw_name(&self, function: DieId) -> Option<&'a [u8]> {
        let (mut next, mut plain) = (Some(function), None);
        for _ in 0..MAX_REFERENCES {
            let Some(id) = next.take() else { break };
            let unit = self.units.list[id.unit].dies()?;
            let text = |value| unit.attr_string(value).ok().map(|text| text.slice());
            for attribute in unit.entry(id.offset).ok()?.attrs() {
                match attribute.name() {
                    gimli::DW_AT_linkage_name | gimli::DW_AT_MIPS_linkage_name => {
                        return text(attribute.value());
                    }
                    gimli::DW_AT_name => plain = plain.or_else(|| text(attribute.value())),
                    gimli::DW_AT_abstract_origin | gimli::DW_AT_specification => {
                        next = self.units.follow(id.unit, unit, attribute.value());
                    }
                    _ => {}
                }
            }
        }
        plain
    }
}

fn lines_of<'u>(unit: &'u Unit<Tables>) -> Option<&'u Lines> {
    unit.parsed().map(|parsed| unit.cache.lines.get_or_init(|| Lines::parse(parsed)))
}

fn ranges_of(unit: &Unit<Tables>) -> Vec<Range<u64>> {
    let stated = unit.ranges();
    if !stated.is_empty() {
        return stated;
    }
    // A unit need not state its ranges, and those from `perf inject` do not.
    lines_of(unit).into_iter().flat_map(Lines::ranges).collect()
}
