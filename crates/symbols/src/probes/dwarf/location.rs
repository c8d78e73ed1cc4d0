//! From DWARF's location expressions to fetches.

use gimli::{Expression, Operation, RawLocListEntry as Raw};

use super::{AttributeValue, Debug, Die, Reader};
use crate::probes::Architecture;
use crate::probes::arguments::types::Location;
use crate::probes::error::Unreadable;
use crate::probes::fetch::{Fetch, Memory, Start};

/// A longer expression would not fit in a BPF program's prologue.
const MAX_OPERATIONS: usize = 128;

/// The state of a function at one instruction.
pub(crate) struct Frame<'a, 'b> {
    pub debug: &'a Debug<'a>,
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

fn constant(value: u64) -> Fetch {
    Fetch::new(Start::Constant(value))
}

fn as_constant(fetch: &Fetch) -> Option<u64> {
    match fetch.start {
        Start::Constant(value) if fetch.steps.is_empty() => Some(value),
        _ => None,
    }
}

fn from_bytes(bytes: &[u8]) -> Location {
    let word = |chunk: &[u8]| chunk.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte));
    Location::Pieces(
        bytes.chunks(8).map(|chunk| (64, Location::Value(constant(word(chunk))))).collect(),
    )
}

impl<'a> Frame<'a, '_> {
    /// `function` owns the stack frame.
    pub(super) fn location(&self, variable: &Die<'a>, function: Option<&Die<'a>>) -> Location {
        // An inlined function's statics are described once, at its origin.
        let holder = variable.origins().find(|die| {
            die.entry.has_attr(gimli::DW_AT_location)
                || die.entry.has_attr(gimli::DW_AT_const_value)
        });
        let holder = holder.as_ref().unwrap_or(variable);
        match holder.own(gimli::DW_AT_const_value) {
            Some(AttributeValue::Block(bytes)) => from_bytes(&bytes),
            Some(AttributeValue::Sdata(value)) => Location::Value(constant(value as u64)),
            Some(value) => value
                .udata_value()
                .map_or(Location::Missing(too_complex()), |value| Location::Value(constant(value))),
            None => self
                .attribute(holder, gimli::DW_AT_location, function)
                .unwrap_or_else(Location::Missing),
        }
    }

    fn attribute(
        &self,
        die: &Die<'a>,
        name: gimli::DwAt,
        function: Option<&Die<'a>>,
    ) -> Result<Location, Unreadable> {
        let expression = die.expression_at(name, self.address);
        self.evaluate(expression.ok_or_else(Unreadable::optimised_out)?, die, function)
    }

    /// If one piece of a variable cannot be located, the others can still be read.
    fn evaluate(
        &self,
        expression: Expression<Reader<'a>>,
        die: &Die<'a>,
        function: Option<&Die<'a>>,
    ) -> Result<Location, Unreadable> {
        let operations = expression.operations(die.unit.encoding()).take(MAX_OPERATIONS + 1);
        let operations = operations
            .collect::<Result<Vec<_>, _>>()
            .ok()
            .filter(|all| all.len() <= MAX_OPERATIONS)
            .ok_or_else(too_complex)?;
        let mut pieces = Vec::new();
        for part in
            operations.split_inclusive(|operation| matches!(operation, Operation::Piece { .. }))
        {
            let [before @ .., Operation::Piece { size_in_bits, bit_offset }] = part else {
                return self.simple(&operations, die, function);
            };
            let piece = if bit_offset.unwrap_or(0) == 0 {
                self.simple(before, die, function)
            } else {
                Err(too_complex())
            };
            pieces.push((*size_in_bits, piece.unwrap_or_else(Location::Missing)));
        }
        Ok(Location::Pieces(pieces))
    }

    fn simple(
        &self,
        operations: &[Operation<Reader<'a>>],
        die: &Die<'a>,
        function: Option<&Die<'a>>,
    ) -> Result<Location, Unreadable> {
        let compute = |operations: &[Operation<Reader<'a>>]| {
            let mut stack = Vec::new();
            for operation in operations {
                let value = self.operate(operation, &mut stack, die, function)?;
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
            _ => compute(operations).map(|address| Location::Memory(address, self.memory)),
        }
    }

    fn operate(
        &self,
        operation: &Operation<Reader<'a>>,
        stack: &mut Vec<Fetch>,
        die: &Die<'a>,
        function: Option<&Die<'a>>,
    ) -> Result<Fetch, Unreadable> {
        let mut pop = || stack.pop().ok_or_else(too_complex);
        Ok(match *operation {
            Operation::UnsignedConstant { value } => constant(value),
            Operation::SignedConstant { value } => constant(value as u64),
            Operation::Address { address } => (self.locate)(address)?,
            Operation::AddressIndex { index } => {
                (self.locate)(die.unit.address(index).map_err(|_| too_complex())?)?
            }
            Operation::RegisterOffset { register, offset, .. } => {
                self.register(register)?.plus(offset)
            }
            Operation::FrameOffset { offset } => {
                match self.attribute(
                    function.ok_or_else(too_complex)?,
                    gimli::DW_AT_frame_base,
                    None,
                )? {
                    Location::Value(base) | Location::Memory(base, _) => base.plus(offset),
                    _ => return Err(too_complex()),
                }
            }
            Operation::CallFrameCFA => {
                let missing = || {
                    Unreadable::new(
                        "no unwind table says where its frame is",
                        "Rebuild with -fasynchronous-unwind-tables.",
                    )
                };
                let (register, offset) =
                    self.debug.frame_address(self.address).ok_or_else(missing)?;
                self.register(register)?.plus(offset)
            }
            Operation::EntryValue { expression } if self.is_entry => {
                match Expression(expression).operations(die.unit.encoding()).next() {
                    Ok(Some(Operation::Register { register })) => self.register(register)?,
                    _ => return Err(too_complex()),
                }
            }
            Operation::Deref { size: size @ (1 | 2 | 4 | 8), space: false, .. } => {
                pop()?.load(self.memory, size)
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
        self.architecture
            .dwarf_register(number.0)
            .map(Fetch::register)
            .ok_or_else(Unreadable::float_register)
    }
}

impl<'a> Die<'a> {
    /// The expression that an attribute gives for the code at an address.
    pub(super) fn expression_at(
        &self,
        name: gimli::DwAt,
        address: u64,
    ) -> Option<Expression<Reader<'a>>> {
        match self.own(name)? {
            AttributeValue::Exprloc(expression) => Some(expression),
            list => self.listed(list, address),
        }
    }

    /// The entry of a location list for an address. gcc gives an empty range for a value that
    /// lives only between two instructions, which is where a probe sees it, and gimli drops those.
    fn listed(&self, list: AttributeValue<'a>, address: u64) -> Option<Expression<Reader<'a>>> {
        let offset = self.unit.attr_locations_offset(list).ok()??;
        let indexed = |index| self.unit.address(index).ok();
        let (mut base, mut fleeting) = (self.unit.low_pc, None);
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
            fleeting = fleeting.or((begin == address && end == address).then_some(data));
        }
        fleeting
    }
}
