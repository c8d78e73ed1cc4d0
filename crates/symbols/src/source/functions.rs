//! A unit's functions, and the calls that were inlined into each.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use gimli::{Abbreviation, AttributeValue, EntriesRaw, UnitOffset, UnitRef};

use super::{Reader, is_linked};
use crate::range_map::RangeMap;

/// Deeper calls are left out. Real programs reach a few dozen levels.
const MAX_DEPTH: usize = 512;

pub(super) struct Functions {
    list: Vec<Function>,
    by_address: RangeMap<usize>,
}

struct Function {
    entry: UnitOffset,
    body: OnceLock<Body>,
}

#[derive(Default)]
struct Body {
    /// The function itself, and then what was inlined into it.
    calls: Vec<Call>,
    /// The code of each inlined call, in order of caller and then of address.
    pieces: Vec<InlinedRange>,
}

pub(super) struct Call {
    pub entry: UnitOffset,
    /// The file's number and the line from which it was called.
    pub site: Option<(u64, u32)>,
    pub name: OnceLock<Option<Arc<str>>>,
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
                let entry = entries.next_offset();
                let Some(shape) = entries.read_abbreviation()? else { continue };
                // Most functions are only declared, or only inlined.
                if shape.tag() == gimli::DW_TAG_subprogram && has_code(shape) {
                    let add = |range| ranges.push((range, list.len()));
                    read_code(unit, &mut entries, shape, add)?;
                    list.push(Function { entry, body: OnceLock::new() });
                } else {
                    entries.skip_attributes(shape.attributes())?;
                }
            }
            Ok(())
        };
        // What comes before any damage still counts.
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
            let _ = body.read(unit, function.entry);
            body.pieces.sort_by_key(|piece| (piece.caller, piece.addresses.start));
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
            let (entry, depth) = (entries.next_offset(), entries.next_depth());
            let Some(shape) = entries.read_abbreviation()? else { continue };
            while open.pop_if(|(enclosing, _)| *enclosing >= depth).is_some() {}
            let call = self.calls.len();
            let site = match (shape.tag(), open.last()) {
                (gimli::DW_TAG_subprogram, None) => read_code(unit, &mut entries, shape, drop)?,
                (gimli::DW_TAG_inlined_subroutine, Some(&(_, Some(caller)))) => {
                    let add =
                        |addresses| self.pieces.push(InlinedRange { caller, addresses, call });
                    read_code(unit, &mut entries, shape, add)?
                }
                (tag, _) => {
                    if tag == gimli::DW_TAG_subprogram {
                        open.push((depth, None));
                    }
                    entries.skip_attributes(shape.attributes())?;
                    continue;
                }
            };
            self.calls.push(Call { entry, site, name: OnceLock::new() });
            open.push((depth, Some(call)));
        }
        Ok(())
    }

    fn called_by(&self, caller: usize, address: u64) -> Option<usize> {
        let key = |piece: &InlinedRange| (piece.caller, piece.addresses.start);
        let after = self.pieces.partition_point(|piece| key(piece) <= (caller, address));
        let piece = self.pieces[..after].last()?;
        (piece.caller == caller && address < piece.addresses.end).then_some(piece.call)
    }
}

fn has_code(shape: &Abbreviation) -> bool {
    let mut names = shape.attributes().iter().map(|attribute| attribute.name());
    names.any(|name| matches!(name, gimli::DW_AT_low_pc | gimli::DW_AT_ranges))
}

/// Reads an entry's attributes, gives each range of its code to `add`, and returns its call site.
fn read_code<'a>(
    unit: UnitRef<Reader<'a>>,
    entries: &mut EntriesRaw<Reader<'a>>,
    shape: &Abbreviation,
    mut add: impl FnMut(Range<u64>),
) -> gimli::Result<Option<(u64, u32)>> {
    let mut add = |range: Range<u64>| is_linked(&range).then(|| add(range));
    let (mut start, mut end, mut file, mut line) = (None, None, None, 0);
    for &specification in shape.attributes() {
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
            gimli::DW_AT_call_file => file = attribute.udata_value(),
            gimli::DW_AT_call_line => line = attribute.udata_value().unwrap_or(0) as u32,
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
    Ok(file.map(|file| (file, line)))
}
