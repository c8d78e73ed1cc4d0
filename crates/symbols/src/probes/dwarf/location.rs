//! From DWARF's location expressions to fetches.

use gimli::{Expression, Operation, RawLocListEntry as Raw};
use probeline_ctypes::payload::little_endian;

use super::{AttributeValue, DebugInfo, Die};
use crate::dwarf::Reader;
use crate::probes::Architecture;
use crate::probes::arguments::types::Location;
use crate::probes::error::Unreadable;
use crate::probes::fetch::{Fetch, Memory, Start};

/// A longer expression would not fit in a BPF program's prologue.
const MAX_OPERATIONS: usize = 128;

/// The state of a function at one instruction.
pub(crate) struct Frame<'a, 'b> {
    pub debug: &'a DebugInfo<'a>,
    pub architecture: &'b Architecture,
    pub memory: Memory,
    pub address: u64,
    pub is_entry: bool,
    /// Finds the data that is linked at an address.
    pub locate: &'b dyn Fn(u64) -> Result<Fetch, Unreadable>,
}

fn too_complex() -> Unreadable {
    Unreadable::not_here(
        "it is optimised out here, and cannot be recomputed",
        "Probe another line, or rebuild with -Og.",
    )
}

fn as_constant(fetch: &Fetch) -> Option<u64> {
    match fetch.start {
        Start::Constant(value) if fetch.steps.is_empty() => Some(value),
        _ => None,
    }
}

fn from_bytes(bytes: &[u8]) -> Location {
    let piece = |word| (64, Location::Value(Fetch::constant(little_endian(word) as u64)));
    Location::Pieces(bytes.chunks(8).map(piece).collect())
}

impl<'a> Frame<'a, '_> {
    /// `function` owns the stack frame.
    pub(super) fn location(&self, variable: &Die<'a>, function: Option<&Die<'a>>) -> Location {
        // An inlined function's statics are described once, at its origin.
        let has_value =
            |die: &Die| die.has(gimli::DW_AT_location) || die.has(gimli::DW_AT_const_value);
        let origin = &variable.origins().find(has_value).unwrap_or_else(|| variable.clone());
        let location = match origin.attr(gimli::DW_AT_const_value) {
            Some(AttributeValue::Block(bytes)) => Ok(from_bytes(&bytes)),
            Some(AttributeValue::Sdata(value)) => {
                Ok(Location::Value(Fetch::constant(value as u64)))
            }
            Some(value) => value
                .udata_value()
                .map(Fetch::constant)
                .map(Location::Value)
                .ok_or_else(too_complex),
            None => {
                Evaluator { frame: self, die: origin, function }.evaluate(gimli::DW_AT_location)
            }
        };
        location.unwrap_or_else(Location::Missing)
    }
}

/// Turns the location expressions of one DIE into fetches.
struct Evaluator<'a, 'b> {
    frame: &'b Frame<'a, 'b>,
    die: &'b Die<'a>,
    /// The function whose frame base the expressions may refer to.
    function: Option<&'b Die<'a>>,
}

impl<'a> Evaluator<'a, '_> {
    /// If one piece of a variable cannot be located, the others can still be read.
    fn evaluate(&self, attribute: gimli::DwAt) -> Result<Location, Unreadable> {
        let expression = self.die.expression_at(attribute, self.frame.address);
        let operations =
            expression.ok_or_else(Unreadable::optimised_out)?.operations(self.die.unit.encoding());
        let operations = match operations.take(MAX_OPERATIONS + 1).collect::<Result<Vec<_>, _>>() {
            Ok(all) if all.len() <= MAX_OPERATIONS => all,
            _ => return Err(too_complex()),
        };
        let mut pieces = Vec::new();
        for part in operations.split_inclusive(|it| matches!(it, Operation::Piece { .. })) {
            let [before @ .., Operation::Piece { size_in_bits, bit_offset }] = part else {
                return self.simple(&operations);
            };
            let piece =
                if bit_offset.unwrap_or(0) == 0 { self.simple(before) } else { Err(too_complex()) };
            pieces.push((*size_in_bits, piece.unwrap_or_else(Location::Missing)));
        }
        Ok(Location::Pieces(pieces))
    }

    /// Evaluates an expression that has no pieces.
    fn simple(&self, operations: &[Operation<Reader<'a>>]) -> Result<Location, Unreadable> {
        let compute = |operations: &[Operation<Reader<'a>>]| {
            let mut stack = Vec::new();
            for operation in operations {
                let value = self.operate(operation, &mut stack)?;
                stack.push(value);
            }
            stack.pop().ok_or_else(Unreadable::optimised_out)
        };
        match operations {
            [Operation::Register { register }] => self.register(*register).map(Location::Value),
            [Operation::ImplicitValue { data }] => Ok(from_bytes(data)),
            [.., Operation::TLS] => {
                Err(Unreadable::new("it is thread-local", "Read it through a pointer to it."))
            }
            [before @ .., Operation::StackValue] => compute(before).map(Location::Value),
            _ => compute(operations).map(|address| Location::Memory(address, self.frame.memory)),
        }
    }

    fn operate(
        &self,
        operation: &Operation<Reader<'a>>,
        stack: &mut Vec<Fetch>,
    ) -> Result<Fetch, Unreadable> {
        let Self { frame, die, function } = *self;
        let mut pop = || stack.pop().ok_or_else(too_complex);
        Ok(match *operation {
            Operation::UnsignedConstant { value } => Fetch::constant(value),
            Operation::SignedConstant { value } => Fetch::constant(value as u64),
            Operation::Address { address } => (frame.locate)(address)?,
            Operation::AddressIndex { index } => {
                (frame.locate)(die.unit.address(index).map_err(|_| too_complex())?)?
            }
            Operation::RegisterOffset { register, offset, .. } => {
                self.register(register)?.plus(offset)
            }
            Operation::FrameOffset { offset } => {
                let die = function.ok_or_else(too_complex)?;
                match (Self { frame, die, function: None }).evaluate(gimli::DW_AT_frame_base)? {
                    Location::Value(base) | Location::Memory(base, _) => base.plus(offset),
                    _ => return Err(too_complex()),
                }
            }
            Operation::CallFrameCFA => {
                let Some((register, offset)) = frame.debug.cfa(frame.address) else {
                    let advice = "Rebuild with -fasynchronous-unwind-tables.";
                    return Err(Unreadable::new("no unwind table says where its frame is", advice));
                };
                self.register(register)?.plus(offset)
            }
            Operation::EntryValue { expression } if frame.is_entry => {
                match Expression(expression).operations(die.unit.encoding()).next() {
                    Ok(Some(Operation::Register { register })) => self.register(register)?,
                    _ => return Err(too_complex()),
                }
            }
            Operation::Deref { size: size @ (1 | 2 | 4 | 8), space: false, .. } => {
                pop()?.load(frame.memory, size)
            }
            Operation::PlusConstant { value } => pop()?.plus(value as i64),
            Operation::Plus
            | Operation::Minus
            | Operation::And
            | Operation::Shr
            | Operation::Shra => {
                let (number, value) = (as_constant(&pop()?).ok_or_else(too_complex)?, pop()?);
                match (operation, number) {
                    (Operation::Plus, _) => value.plus(number as i64),
                    (Operation::Minus, _) => value.plus(number.wrapping_neg() as i64),
                    (Operation::And, 1..) if number & number.wrapping_add(1) == 0 => {
                        value.bits(0, number.count_ones() as u8, false)
                    }
                    (Operation::Shr | Operation::Shra, ..64) => {
                        value.bits(number as u8, 64 - number as u8, *operation == Operation::Shra)
                    }
                    _ => return Err(too_complex()),
                }
            }
            _ => return Err(too_complex()),
        })
    }

    fn register(&self, number: gimli::Register) -> Result<Fetch, Unreadable> {
        let register = self.frame.architecture.dwarf_register(number.0);
        register.map(Fetch::register).ok_or_else(Unreadable::float_register)
    }
}

impl<'a> Die<'a> {
    /// The expression that an attribute gives for the code at an address.
    pub(super) fn expression_at(
        &self,
        name: gimli::DwAt,
        address: u64,
    ) -> Option<Expression<Reader<'a>>> {
        match self.attr(name)? {
            AttributeValue::Exprloc(expression) => Some(expression),
            list => self.in_location_list(list, address),
        }
    }

    /// The entry of a location list for an address. gcc gives an empty range for a value that
    /// lives only between two instructions, which is where a probe sees it, and gimli drops those.
    fn in_location_list(
        &self,
        list: AttributeValue<'a>,
        address: u64,
    ) -> Option<Expression<Reader<'a>>> {
        let offset = self.unit.attr_locations_offset(list).ok()??;
        let indexed = |index| self.unit.address(index).ok();
        let (mut base, mut in_empty_range) = (self.unit.low_pc, None);
        for entry in self.unit.raw_locations(offset).ok()?.map_while(Result::ok) {
            let (begin, end, data) = match entry {
                Raw::BaseAddress { addr } => {
                    base = addr;
                    continue;
                }
                Raw::BaseAddressx { addr } => {
                    base = indexed(addr)?;
                    continue;
                }
                Raw::AddressOrOffsetPair { begin, end, data }
                | Raw::OffsetPair { begin, end, data } => {
                    (base.wrapping_add(begin), base.wrapping_add(end), data)
                }
                Raw::StartEnd { begin, end, data } => (begin, end, data),
                Raw::StartxEndx { begin, end, data } => (indexed(begin)?, indexed(end)?, data),
                Raw::StartLength { begin, length, data } => {
                    (begin, begin.wrapping_add(length), data)
                }
                Raw::StartxLength { begin, length, data } => {
                    (indexed(begin)?, indexed(begin)?.wrapping_add(length), data)
                }
                Raw::DefaultLocation { data } => (address, address, data),
            };
            if (begin..end).contains(&address) {
                return Some(data);
            }
            if begin == address && end == address {
                in_empty_range.get_or_insert(data);
            }
        }
        in_empty_range
    }
}
