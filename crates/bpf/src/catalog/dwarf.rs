//! Reads the local variables of an object's functions from DWARF, since BTF leaves them out.

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;

use gimli::{AttributeValue, Operation, UnitOffset};
use probeline_symbols::probes::dwarf_type::{Kind, TypeEntry};

use crate::survey::Address;

pub(super) type Bytes<'a> = gimli::EndianSlice<'a, gimli::LittleEndian>;
pub(super) type Die<'a> = gimli::DebuggingInformationEntry<Bytes<'a>>;
pub(super) type Unit<'a, 'b> = gimli::UnitRef<'b, Bytes<'a>>;

/// Identifies a type by the index of its unit and its offset in that unit.
pub(super) type TypeId = (usize, UnitOffset);

/// A compiler writes one unit. The limit keeps a forged file from making us parse the same tables
/// many times.
const MAX_UNITS: usize = 64;
/// The most address ranges that are read.
const MAX_RANGES: usize = 1 << 20;
const FRAME_POINTER: u16 = 10;

pub(super) struct Dwarf<'a> {
    sections: gimli::Dwarf<Bytes<'a>>,
    units: Vec<gimli::Unit<Bytes<'a>>>,
}

/// A variable or parameter of a function, or of one that was inlined in it.
pub(super) struct Local<'a> {
    pub name: &'a str,
    pub of: TypeId,
    /// Where it is kept while each range of instructions runs.
    pub locations: Vec<(Range<Address>, VariableLocation)>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum VariableLocation {
    Register(u16),
    /// An offset in the stack frame. A negative one counts from the frame pointer. Older LLVM
    /// counts upwards from the bottom of the frame.
    Frame(i64),
    /// DWARF gives no location. The variable was optimized away, or clang lost track of it on the
    /// stack.
    Unknown,
}

impl<'a> Dwarf<'a> {
    /// Parses the units, and stops at the first that is damaged.
    pub fn new(sections: &'a gimli::DwarfSections<Vec<u8>>) -> Self {
        let sections = sections.borrow(|bytes| Bytes::new(bytes, gimli::LittleEndian));
        let mut headers = sections.units();
        let units = std::iter::from_fn(|| sections.unit(headers.next().ok()??).ok());
        Self { units: units.take(MAX_UNITS).collect(), sections }
    }

    pub fn unit(&self, index: usize) -> Unit<'a, '_> {
        self.units[index].unit_ref(&self.sections)
    }

    fn for_each(&self, mut visit: impl FnMut(usize, &Die<'a>)) {
        for (index, unit) in self.units.iter().enumerate() {
            let mut entries = unit.entries();
            while let Ok(Some(entry)) = entries.next_dfs() {
                visit(index, entry);
            }
        }
    }

    /// The types with this name, and the names of all structs.
    pub fn types_named(&self, wanted: &str) -> (Vec<TypeId>, BTreeSet<String>) {
        let (mut found, mut structs) = (Vec::new(), BTreeSet::new());
        self.for_each(|index, entry| {
            let unit = self.unit(index);
            let name = name(unit, entry);
            let is_typedef = entry.kind() == Kind::Typedef;
            let target = reference(entry, gimli::DW_AT_type).filter(|_| is_typedef);
            let target = target.and_then(|target| unit.entry(target).ok());
            let is_unnamed = |it: Die<'a>| is_struct(&it) && self::name(unit, &it).is_empty();
            if is_struct(entry) || target.is_some_and(is_unnamed) {
                structs.insert(name.to_owned());
            }
            let is_scalar = matches!(entry.kind(), Kind::Base | Kind::Enum);
            if name == wanted && (is_struct(entry) || is_typedef || is_scalar) {
                found.push((index, entry.offset()));
            }
        });
        (found, structs)
    }

    /// Every enum.
    pub fn enums(&self) -> Vec<TypeId> {
        let mut found = Vec::new();
        self.for_each(|index, entry| {
            if entry.tag() == gimli::DW_TAG_enumeration_type {
                found.push((index, entry.offset()));
            }
        });
        found
    }

    /// The locals of each function, by its start.
    pub fn locals(&self) -> HashMap<Address, Vec<Local<'a>>> {
        let mut functions: HashMap<_, Vec<_>> = HashMap::new();
        let mut scopes: Vec<(isize, Vec<Range<Address>>)> = Vec::new();
        let mut left = MAX_RANGES;
        self.for_each(|index, entry| {
            let unit = self.unit(index);
            while scopes.pop_if(|(depth, _)| *depth >= entry.depth()).is_some() {}
            match entry.tag() {
                gimli::DW_TAG_subprogram
                | gimli::DW_TAG_lexical_block
                | gimli::DW_TAG_inlined_subroutine => {
                    let mut all = unit.die_ranges(entry).ok();
                    let all = std::iter::from_fn(|| all.as_mut()?.next().ok()?);
                    let ranges: Vec<_> = all.take(left).map(|it| it.begin..it.end).collect();
                    left -= ranges.len();
                    scopes.push((entry.depth(), ranges));
                }
                gimli::DW_TAG_variable | gimli::DW_TAG_formal_parameter => {
                    let function = scopes.first().and_then(|(_, ranges)| ranges.first());
                    let Some((function, (_, scope))) = function.zip(scopes.last()) else { return };
                    let origin = reference(entry, gimli::DW_AT_abstract_origin);
                    let origin = origin.and_then(|origin| unit.entry(origin).ok());
                    let declared = origin.as_ref().unwrap_or(entry);
                    let Some(of) = reference(declared, gimli::DW_AT_type) else { return };
                    let locations = locations(unit, entry, scope, &mut left);
                    let local = Local { name: name(unit, declared), of: (index, of), locations };
                    functions.entry(function.start).or_default().push(local);
                }
                _ => {}
            }
        });
        functions
    }
}

fn locations<'a>(
    unit: Unit<'a, '_>,
    entry: &Die<'a>,
    scope: &[Range<Address>],
    left: &mut usize,
) -> Vec<(Range<Address>, VariableLocation)> {
    let all: Vec<_> = match entry.attr_value(gimli::DW_AT_location) {
        None if entry.attr(gimli::DW_AT_const_value).is_some() => Vec::new(),
        None => {
            let ranges = &scope[..scope.len().min(*left)];
            *left -= ranges.len();
            return ranges.iter().map(|range| (range.clone(), VariableLocation::Unknown)).collect();
        }
        Some(AttributeValue::Exprloc(expression)) => {
            scope.iter().take(*left).map(|range| (range.clone(), expression)).collect()
        }
        Some(list) => {
            let mut list = unit.attr_locations(list).ok().flatten();
            let list = std::iter::from_fn(|| list.as_mut()?.next().ok()?);
            list.take(*left).map(|it| (it.range.begin..it.range.end, it.data)).collect()
        }
    };
    *left -= all.len();
    let location = |expression: gimli::Expression<Bytes<'a>>| {
        let mut operations = expression.operations(unit.encoding());
        let location = match operations.next().ok()?? {
            Operation::Register { register } => VariableLocation::Register(register.0),
            Operation::FrameOffset { offset } => VariableLocation::Frame(offset),
            Operation::RegisterOffset { register, offset, .. } if register.0 == FRAME_POINTER => {
                VariableLocation::Frame(offset)
            }
            _ => return None,
        };
        operations.next().ok()?.is_none().then_some(location)
    };
    all.into_iter().filter_map(|(range, expression)| Some((range, location(expression)?))).collect()
}

pub(super) fn is_struct(entry: &Die) -> bool {
    entry.kind() == Kind::Composite && entry.byte_size().is_some()
}

pub(super) fn name<'a>(unit: Unit<'a, '_>, entry: &Die<'a>) -> &'a str {
    let text = entry.attr_value(gimli::DW_AT_name).and_then(|name| unit.attr_string(name).ok());
    text.and_then(|text| text.to_string().ok()).unwrap_or_default()
}

pub(super) fn reference(entry: &Die, attribute: gimli::DwAt) -> Option<UnitOffset> {
    match entry.attr_value(attribute)? {
        AttributeValue::UnitRef(offset) => Some(offset),
        _ => None,
    }
}
