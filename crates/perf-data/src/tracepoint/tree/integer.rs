//! Expressions that give a number, or point into the payload.

use probeline_ctypes::payload::IntType;

use super::Sample;
use crate::tracepoint::field::FieldLocation;

#[derive(Debug)]
pub enum Integer {
    Constant(u64),
    Field {
        offset: usize,
        of: IntType,
    },
    /// The first element at a pointer.
    Element(Box<Memory>, IntType),
    /// The bytes in a dynamic array.
    Length(FieldLocation),
    Cast(Box<Integer>, IntType),
    /// An operator, its operands and the type that it computes in.
    Binary(Operator, Box<[Integer; 2]>, IntType),
    /// A condition, then the values for true and for false.
    Choice(Box<[Integer; 3]>),
}

impl Integer {
    /// Most arguments are a bare field, which is worth reading without a call.
    #[inline(always)]
    pub fn evaluate(&self, sample: &Sample<'_>) -> Option<u64> {
        match *self {
            Self::Field { offset, of } => load(sample.payload.get(offset..)?, of, sample),
            Self::Constant(value) => Some(value),
            _ => self.compute(sample),
        }
    }

    /// Whether this is the field at `start`, cast or not.
    pub fn is_field_at(&self, start: usize) -> bool {
        match self {
            Self::Field { offset, .. } => *offset == start,
            Self::Cast(operand, _) => operand.is_field_at(start),
            _ => false,
        }
    }

    fn compute(&self, sample: &Sample<'_>) -> Option<u64> {
        match self {
            Self::Constant(value) => Some(*value),
            Self::Field { offset, of } => load(sample.payload.get(*offset..)?, *of, sample),
            Self::Element(memory, of) => load(memory.bytes(sample)?, *of, sample),
            Self::Length(location) => {
                Some(location.bytes(sample.payload, sample.machine)?.len() as u64)
            }
            Self::Cast(operand, to) => Some(to.wrap(operand.evaluate(sample)?)),
            Self::Binary(operator, operands, of) => {
                let [left, right] = &**operands;
                operator.apply(left.evaluate(sample)?, right.evaluate(sample)?, *of)
            }
            Self::Choice(operands) => {
                let [condition, yes, no] = &**operands;
                if condition.evaluate(sample)? != 0 { yes } else { no }.evaluate(sample)
            }
        }
    }
}

#[inline]
fn load(bytes: &[u8], of: IntType, sample: &Sample<'_>) -> Option<u64> {
    // Where a whole word can be read, one load serves every size.
    match bytes.first_chunk() {
        Some(&word) if !sample.machine.big_endian => Some(of.wrap(u64::from_le_bytes(word))),
        _ => sample.machine.integer(bytes.get(..of.size())?, of.signed),
    }
}

/// A pointer into a field's data. Nothing past the end of that data can be read through it.
#[derive(Debug)]
pub struct Memory {
    pub location: FieldLocation,
    /// Bytes from the start of the data.
    pub skip: Integer,
}

impl Memory {
    pub fn at(location: FieldLocation) -> Self {
        Self { location, skip: Integer::Constant(0) }
    }

    #[inline]
    pub fn bytes<'a>(&self, sample: &Sample<'a>) -> Option<&'a [u8]> {
        let skip = usize::try_from(self.skip.evaluate(sample)?).ok()?;
        self.location.bytes(sample.payload, sample.machine)?.get(skip..)
    }
}

/// The binary operators that evaluate both operands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operator {
    Multiply,
    Divide,
    Remainder,
    Add,
    Subtract,
    ShiftLeft,
    ShiftRight,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
    Equal,
    NotEqual,
    And,
    Xor,
    Or,
    /// The smaller operand, which C has no operator for.
    Minimum,
}

impl Operator {
    pub fn apply(self, left: u64, right: u64, of: IntType) -> Option<u64> {
        let (a, b) = (of.wrap(left), of.wrap(right));
        let (signed_a, signed_b) = (a.cast_signed(), b.cast_signed());
        let order = || if of.signed { signed_a.cmp(&signed_b) } else { a.cmp(&b) };
        let shift = || u32::try_from(right).ok();
        Some(of.wrap(match self {
            Self::Multiply => a.wrapping_mul(b),
            Self::Divide if of.signed => signed_a.checked_div(signed_b)?.cast_unsigned(),
            Self::Divide => a.checked_div(b)?,
            Self::Remainder if of.signed => signed_a.checked_rem(signed_b)?.cast_unsigned(),
            Self::Remainder => a.checked_rem(b)?,
            Self::Add => a.wrapping_add(b),
            Self::Subtract => a.wrapping_sub(b),
            Self::ShiftLeft => a.checked_shl(shift()?)?,
            Self::ShiftRight if of.signed => signed_a.checked_shr(shift()?)?.cast_unsigned(),
            Self::ShiftRight => a.checked_shr(shift()?)?,
            Self::Less => order().is_lt().into(),
            Self::LessOrEqual => order().is_le().into(),
            Self::Greater => order().is_gt().into(),
            Self::GreaterOrEqual => order().is_ge().into(),
            Self::Equal => (a == b).into(),
            Self::NotEqual => (a != b).into(),
            Self::And => a & b,
            Self::Xor => a ^ b,
            Self::Or => a | b,
            Self::Minimum if order().is_lt() => a,
            Self::Minimum => b,
        }))
    }
}
