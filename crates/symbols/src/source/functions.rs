//! A unit's functions, and the calls that were inlined into each.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use gimli::{Abbreviation, AttributeValue, EntriesRaw, UnitOffset, UnitRef};

use super::is_linked;
use crate::dwarf::Reader;
use crate::range_map::RangeMap;

/// Deeper calls are left out. Real programs reach a few dozen levels.
const MAX_DEPTH: usize = 512;

pub(super) struct Functions {
    list: Vec<Function>,
    by_address: RangeMap<usize>,
}

struct Function {
    die: UnitOffset,
    body: OnceLock<Body>,
}

#[derive(Default)]
struct Body {
    /// The function itself, and then what was inlined into it.
    calls: Vec<Call>,
    /// The code of each inlined call, in order of caller and then of address.
    inlined: Vec<InlinedRange>,
}

pub(super) struct Call {
    pub die: UnitOffset,
    pub site: CallSite,
    pub name: OnceLock<Option<Arc<str>>>,
}

/// Where a function was inlined. Both parts are unset for a function that was not.
#[derive(Default)]
pub(super) struct CallSite {
    /// An index in the line table's files.
    pub file: Option<u64>,
    pub line: u32,
}

struct InlinedRange {
    caller: usize,
    addresses: Range<u64>,
    call: usize,
}

impl Functions {
    pub fn parse(unit: UnitRef<Reader>) -> Self {
        let (mut list, mut ranges) = (Vec::new(), Vec::new());
        let mut walk = || -> gimli::Result<()> {
            let mut entries = unit.entries_raw(None)?;
            while !entries.is_empty() {
                let die = entries.next_offset();
                let Some(abbreviation) = entries.read_abbreviation()? else { continue };
                // Most functions are only declared, or only inlined.
                if abbreviation.tag() == gimli::DW_TAG_subprogram && has_code(abbreviation) {
                    let add = |range| ranges.push((range, list.len()));
                    read_code(unit, &mut entries, abbreviation, add)?;
                    list.push(Function { die, body: OnceLock::new() });
                } else {
                    entries.skip_attributes(abbreviation.attributes())?;
                }
            }
            Ok(())
        };
        // The functions before any damage are kept.
        let _ = walk();
        ranges.retain(|&(_, index)| index < list.len());
        Self { list, by_address: ranges.into_iter().collect() }
    }

    /// The function that holds `address` and the calls inlined there, outermost first.
    pub fn calls(&self, unit: UnitRef<Reader>, address: u64) -> Vec<&Call> {
        let Some((&index, _)) = self.by_address.find(address).next() else { return Vec::new() };
        let function = &self.list[index];
        let body = function.body.get_or_init(|| {
            let mut body = Body::default();
            let _ = body.read(unit, function.die);
            body.inlined.sort_by_key(|range| (range.caller, range.addresses.start));
            body
        });
        let chain = std::iter::successors(Some(0), |&caller| body.called_by(caller, address));
        chain.map_while(|call| body.calls.get(call)).take(MAX_DEPTH).collect()
    }
}

impl Body {
    fn read(&mut self, unit: UnitRef<Reader>, function: UnitOffset) -> gimli::Result<()> {
        let mut entries = unit.entries_raw(Some(function))?;
        // The enclosing functions and calls, with their depths. A nested function has no number.
        let mut open: Vec<(isize, Option<usize>)> = Vec::new();
        while self.calls.is_empty() || entries.next_depth() > 0 {
            let (die, depth) = (entries.next_offset(), entries.next_depth());
            let Some(abbreviation) = entries.read_abbreviation()? else { continue };
            while open.pop_if(|(enclosing, _)| *enclosing >= depth).is_some() {}
            let call = self.calls.len();
            let site = match (abbreviation.tag(), open.last()) {
                (gimli::DW_TAG_subprogram, None) => {
                    read_code(unit, &mut entries, abbreviation, drop)?
                }
                (gimli::DW_TAG_inlined_subroutine, Some(&(_, Some(caller)))) => {
                    let add =
                        |addresses| self.inlined.push(InlinedRange { caller, addresses, call });
                    read_code(unit, &mut entries, abbreviation, add)?
                }
                (tag, _) => {
                    if tag == gimli::DW_TAG_subprogram {
                        open.push((depth, None));
                    }
                    entries.skip_attributes(abbreviation.attributes())?;
                    continue;
                }
            };
            self.calls.push(Call { die, site, name: OnceLock::new() });
            open.push((depth, Some(call)));
        }
        Ok(())
    }

    fn called_by(&self, caller: usize, address: u64) -> Option<usize> {
        let key = |range: &InlinedRange| (range.caller, range.addresses.start);
        let after = self.inlined.partition_point(|range| key(range) <= (caller, address));
        let range = self.inlined[..after].last()?;
        (range.caller == caller && address < range.addresses.end).then_some(range.call)
    }
}

fn has_code(abbreviation: &Abbreviation) -> bool {
    let mut names = abbreviation.attributes().iter().map(|attribute| attribute.name());
    names.any(|name| matches!(name, gimli::DW_AT_low_pc | gimli::DW_AT_ranges))
}

/// Reads a DIE's attributes, gives each range of its code to `add`, and returns its call site.
fn read_code<'a>(
    unit: UnitRef<Reader<'a>>,
    entries: &mut EntriesRaw<Reader<'a>>,
    abbreviation: &Abbreviation,
    mut add: impl FnMut(Range<u64>),
) -> gimli::Result<CallSite> {
    let mut add = |range: Range<u64>| {
        if is_linked(&range) {
            add(range);
        }
    };
    let (mut start, mut end, mut site) = (None, None, CallSite::default());
    for &specification in abbreviation.attributes() {
        let attribute = entries.read_attribute(specification)?;
        match attribute.name() {
            gimli::DW_AT_low_pc => start = unit.attr_address(attribute.value())?,
            gimli::DW_AT_high_pc => end = Some(attribute.value()),
            gimli::DW_AT_ranges => {
                if let Some(mut ranges) = unit.attr_ranges(attribute.value())? {
                    while let Some(range) = ranges.next()? {
                        add(range.begin..range.end);
                    }
                }
            }
            gimli::DW_AT_call_file => site.file = attribute.udata_value(),
            gimli::DW_AT_call_line => site.line = attribute.udata_value().unwrap_or(0) as u32,
            _ => {}
        }
    }
    if let (Some(start), Some(end)) = (start, end) {
        let end = match end {
            AttributeValue::Udata(size) => start.checked_add(size),
            address => unit.attr_address(address)?,
        };
        add(start..end.unwrap_or(start));
    }
    Ok(site)
}
