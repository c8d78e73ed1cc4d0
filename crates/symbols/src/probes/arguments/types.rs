//! Types and locations of variables, whether BTF or DWARF describes them.

use crate::probes::error::Unreadable;
use crate::probes::fetch::{Fetch, Memory, Start, Step};

/// A type without its typedefs and qualifiers. Sizes are in bytes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Type {
    Int {
        size: u64,
        signed: bool,
    },
    /// An integer of 2, 4 or 8 bytes whose most significant byte comes first.
    BigEndian {
        size: u64,
        signed: bool,
    },
    Float {
        size: u64,
    },
    Pointer {
        target: Box<Type>,
        user: bool,
    },
    /// A length of 0 is unknown.
    Array {
        element: Box<Type>,
        length: u64,
    },
    /// A struct or union, whose members [`Types`] knows.
    Composite {
        id: u64,
        size: u64,
    },
    Opaque,
}

impl Type {
    pub const WORD: Self = Self::Int { size: 8, signed: false };

    /// The same type with its most significant byte first, if it is an integer that has several.
    pub fn big_endian(self) -> Self {
        match self {
            Self::Int { size: size @ (2 | 4 | 8), signed } => Self::BigEndian { size, signed },
            other => other,
        }
    }

    pub fn size(&self) -> u64 {
        match self {
            Self::Int { size, .. }
            | Self::BigEndian { size, .. }
            | Self::Float { size }
            | Self::Composite { size, .. } => *size,
            Self::Pointer { .. } => 8,
            Self::Array { element, length } => element.size().saturating_mul(*length),
            Self::Opaque => 0,
        }
    }
}

/// A variable or parameter.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Declaration {
    /// Its name.
    pub name: String,
    /// Its type, as C spells it.
    pub c_type: String,
}

pub(crate) struct Member {
    pub name: String,
    pub ty: Type,
    pub bit_offset: u64,
    /// The width of a bit-field; otherwise 0.
    pub bit_size: u64,
}

pub(crate) trait Types {
    /// A composite's members, with those of unnamed members and base classes in their place.
    fn members(&self, id: u64) -> Vec<Member>;
}

/// For code that has no type information.
impl Types for () {
    fn members(&self, _: u64) -> Vec<Member> {
        Vec::new()
    }
}

#[derive(Clone, Debug)]
pub(crate) enum Location {
    /// The fetch gives the value itself.
    Value(Fetch),
    /// The fetch gives its address.
    Memory(Fetch, Memory),
    /// It is spread over several places, each with its size in bits.
    Pieces(Vec<(u64, Location)>),
    Missing(Unreadable),
}

#[derive(Clone, Debug)]
pub(crate) struct Variable {
    pub name: String,
    pub ty: Type,
    /// Its type as C spells it. Empty if nothing declares it.
    pub c_type: String,
    pub location: Location,
    pub is_parameter: bool,
}

impl Variable {
    /// A global that only a symbol table knows.
    pub fn of_symbol(name: &str, ty: Type, location: Location) -> Self {
        Self { name: name.into(), ty, c_type: String::new(), location, is_parameter: false }
    }
}

impl Fetch {
    pub(crate) fn constant(value: u64) -> Self {
        Self::new(Start::Constant(value))
    }

    pub(crate) fn new(start: Start) -> Self {
        Self { start, steps: Vec::new() }
    }

    pub(crate) fn register(offset: u16) -> Self {
        Self::new(Start::Register(offset))
    }

    pub(crate) fn plus(mut self, mut number: i64) -> Self {
        if let Some(&Step::Add(earlier)) = self.steps.last() {
            number = number.wrapping_add(earlier);
            self.steps.pop();
        }
        match &mut self.start {
            Start::Constant(value) if self.steps.is_empty() => {
                *value = value.wrapping_add_signed(number);
            }
            _ if number != 0 => self.steps.push(Step::Add(number)),
            _ => {}
        }
        self
    }

    pub(crate) fn load(mut self, memory: Memory, size: u8) -> Self {
        self.steps.push(Step::Load(memory, size));
        self
    }

    /// Keeps some bits, unless that would change nothing.
    pub(crate) fn bits(mut self, shift: u8, width: u8, signed: bool) -> Self {
        let step = Step::Bits { shift, width, signed };
        let is_extended = match self.steps.last() {
            Some(&Step::Load(_, size)) => !signed && size * 8 <= width,
            last => last == Some(&step),
        };
        if shift != 0 || (width < 64 && !is_extended) {
            self.steps.push(step);
        }
        self
    }
}
