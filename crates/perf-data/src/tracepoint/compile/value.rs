//! Gives expressions their C types, and computes the constant ones.

use probeline_ctypes::payload::IntType;

use super::{CompileError, Result};
use crate::tracepoint::field::FieldLocation;
use crate::tracepoint::tree::{Integer, Memory, Operator, Text};
use crate::tracepoint::{Field, FieldKind, Machine};

/// A compiled expression.
#[derive(Debug)]
pub enum Expression {
    Number(Number),
    /// An address in the kernel. Arithmetic on it would need the size of what it points to.
    Address(Number),
    /// A pointer into the payload, with the type of its elements if they are integers.
    Pointer(Box<Memory>, Option<IntType>),
    Text(Box<Text>),
    /// An undefined name. It is not yet an error, because a table of names is still useful without
    /// that entry.
    Unknown(CompileError),
}

/// The type in a cast or a `sizeof`. `None` stands for one that the format does not define.
#[derive(Clone, Copy)]
pub enum TypeName {
    Plain(Option<IntType>),
    Bool,
    PointerTo(Option<IntType>),
}

#[derive(Debug)]
pub struct Number {
    pub node: Integer,
    pub of: IntType,
}

impl Number {
    pub fn constant(value: u64, of: IntType) -> Self {
        Self { node: Integer::Constant(of.wrap(value)), of }
    }

    pub fn int(value: i32) -> Self {
        Self::constant(i64::from(value).cast_unsigned(), IntType::INT)
    }

    pub fn as_constant(&self) -> Option<u64> {
        if let Integer::Constant(value) = self.node { Some(value) } else { None }
    }

    pub fn cast(self, to: IntType) -> Self {
        let widens = to.size() > self.of.size() && (to.signed || !self.of.signed);
        let node = match self.node {
            Integer::Constant(value) => Integer::Constant(to.wrap(value)),
            node if widens || to == self.of || to.size() == 8 => node,
            Integer::Field { offset, of } if of.size() == to.size() => {
                Integer::Field { offset, of: to }
            }
            node => Integer::Cast(Box::new(node), to),
        };
        Self { node, of: to }
    }

    /// The same bits without a sign, so that widening adds zeros.
    pub fn unsigned(self) -> Self {
        let to = self.of.unsigned();
        self.cast(to)
    }

    pub fn binary(self, operator: Operator, right: Self) -> Self {
        use Operator::*;
        let within = match operator {
            ShiftLeft | ShiftRight => self.of.promoted(),
            _ => self.of.common(right.of),
        };
        let of = match operator {
            Less | LessOrEqual | Greater | GreaterOrEqual | Equal | NotEqual => IntType::INT,
            _ => within,
        };
        let constants = self.as_constant().zip(right.as_constant());
        let node = match constants.and_then(|(left, right)| operator.apply(left, right, within)) {
            Some(value) => Integer::Constant(value),
            None => Integer::Binary(operator, Box::new([self.node, right.node]), within),
        };
        Self { node, of }
    }

    /// 1 or 0, as `!!` gives.
    pub fn truth(self) -> Self {
        self.binary(Operator::NotEqual, Self::int(0))
    }

    pub fn choose(self, yes: Self, no: Self) -> Self {
        let of = yes.of.common(no.of);
        let (yes, no) = (yes.cast(of), no.cast(of));
        match self.as_constant() {
            Some(0) => no,
            Some(_) => yes,
            None => Self { node: Integer::Choice(Box::new([self.node, yes.node, no.node])), of },
        }
    }
}

impl From<Text> for Expression {
    fn from(text: Text) -> Self {
        Self::Text(Box::new(text))
    }
}

impl Expression {
    /// A pointer to the start of a field's data.
    pub fn pointer(location: FieldLocation, element: Option<IntType>) -> Self {
        Self::Pointer(Box::new(Memory::at(location)), element)
    }

    /// The value of `REC->field`. For an array, that is a pointer to its data.
    pub fn field(field: &Field, machine: Machine) -> Self {
        let int_type = |size| IntType::new(size, field.signed);
        let (FieldKind::Scalar, Some(of)) = (field.kind, int_type(field.size)) else {
            return Self::pointer(field.location(), field.element_size(machine).and_then(int_type));
        };
        let number = Number { node: Integer::Field { offset: field.offset, of }, of };
        if field.is_pointer() { Self::Address(number) } else { Self::Number(number) }
    }

    fn mismatch(self, expected: &'static str) -> CompileError {
        if let Self::Unknown(error) = self { error } else { CompileError::Expected(expected) }
    }

    pub fn number(self) -> Result<Number> {
        match self {
            Self::Number(number) | Self::Address(number) => Ok(number),
            other => Err(other.mismatch("a number")),
        }
    }

    pub fn memory(self) -> Result<Memory> {
        match self {
            Self::Pointer(memory, _) => Ok(*memory),
            other => Err(other.mismatch("an array")),
        }
    }

    /// What `%s` makes of the value.
    pub fn text(self) -> Result<Text> {
        match self {
            Self::Text(text) => Ok(*text),
            Self::Pointer(memory, _) => Ok(Text::String(*memory)),
            other => Ok(Text::Constant(other.number()?.unsigned().node)),
        }
    }

    pub fn literal(self) -> Result<Vec<u8>> {
        match self.text()? {
            Text::Literal(text) => Ok(text),
            _ => Err(CompileError::Expected("a string literal")),
        }
    }

    pub fn unary(self, operator: &str) -> Result<Self> {
        Ok(Self::Number(match operator {
            "*" => return self.dereference(),
            "&" => return self.reference(),
            "-" => Number::int(0).binary(Operator::Subtract, self.number()?),
            "~" => self.number()?.binary(Operator::Xor, Number::int(-1)),
            "!" => self.number()?.binary(Operator::Equal, Number::int(0)),
            _ => self.number()?,
        }))
    }

    pub fn dereference(self) -> Result<Self> {
        match self {
            Self::Pointer(memory, Some(of)) => {
                Ok(Self::Number(Number { node: Integer::Element(memory, of), of }))
            }
            other => Err(other.mismatch("an array of integers")),
        }
    }

    fn reference(self) -> Result<Self> {
        if let Self::Pointer(..) = self {
            return Ok(self);
        }
        match self.number()?.node {
            Integer::Element(memory, of) => Ok(Self::Pointer(memory, Some(of))),
            Integer::Field { offset, of } => {
                let location = FieldLocation { offset, size: of.size(), kind: FieldKind::Scalar };
                Ok(Self::pointer(location, Some(of)))
            }
            _ => Err(CompileError::Expected("a field after `&`")),
        }
    }

    pub fn binary(self, operator: Operator, right: Self) -> Result<Self> {
        use Operator::{Add, Multiply, Subtract};
        match (self, operator, right) {
            (Self::Unknown(error), ..) | (.., Self::Unknown(error)) => Err(error),
            (Self::Pointer(memory, Some(element)), Add | Subtract, right) => {
                let Memory { location, skip } = *memory;
                let of = IntType::LONG_LONG;
                let step = Number::constant(element.size() as u64, of);
                let skip = Number { node: skip, of }
                    .binary(operator, right.number()?.binary(Multiply, step));
                Ok(Self::Pointer(Box::new(Memory { location, skip: skip.node }), Some(element)))
            }
            (Self::Address(_), Add | Subtract, _) | (_, Add | Subtract, Self::Address(_)) => {
                Err(CompileError::Expected("no arithmetic on the kernel's pointers"))
            }
            (left, _, right) => Ok(Self::Number(left.number()?.binary(operator, right.number()?))),
        }
    }

    /// `self ? yes : no`
    pub fn choose(self, yes: Self, no: Self) -> Result<Self> {
        let condition = self.number()?;
        Ok(match (yes, no, condition.as_constant()) {
            (Self::Number(yes), Self::Number(no), _) => Self::Number(condition.choose(yes, no)),
            (_, no, Some(0)) => no,
            (yes, _, Some(_)) => yes,
            (Self::Number(yes) | Self::Address(yes), Self::Number(no) | Self::Address(no), _) => {
                Self::Address(condition.choose(yes, no))
            }
            (yes, no, _) => {
                Text::Choice(condition.node, Box::new([yes.text()?, no.text()?])).into()
            }
        })
    }

    pub fn cast(self, to: TypeName, machine: Machine) -> Result<Self> {
        Ok(match (self, to) {
            (Self::Pointer(memory, _), TypeName::PointerTo(element)) => {
                Self::Pointer(memory, element)
            }
            (text @ Self::Text(_), TypeName::PointerTo(_)) => text,
            (value, TypeName::PointerTo(_)) => {
                Self::Address(value.number()?.cast(IntType::unsigned_long(machine.long_size)))
            }
            (value, TypeName::Bool) => Self::Number(value.number()?.truth()),
            (value, TypeName::Plain(Some(to))) => Self::Number(value.number()?.cast(to)),
            // Formats cast to the kernel's own typedefs to mark flags, not to change their value.
            (value, TypeName::Plain(None)) => value,
        })
    }

    pub fn size(self) -> Result<usize> {
        match self {
            Self::Pointer(memory, _) if memory.location.kind == FieldKind::Array => {
                Ok(memory.location.size)
            }
            other => Ok(other.number()?.of.size()),
        }
    }
}

impl TypeName {
    pub fn size(self, machine: Machine) -> Result<usize> {
        match self {
            Self::Plain(of) => of.map(IntType::size).ok_or(CompileError::Expected("a known type")),
            Self::Bool => Ok(1),
            Self::PointerTo(_) => Ok(machine.long_size),
        }
    }
}
