//! One type, decoded.

use crate::btf::{Btf, word};

/// A type's position in its blob, from 1. Zero is `void`.
pub type TypeId = u32;

const INT: u32 = 1;
const POINTER: u32 = 2;
const ARRAY: u32 = 3;
const STRUCT: u32 = 4;
const UNION: u32 = 5;
const ENUM: u32 = 6;
const FORWARD: u32 = 7;
const TYPEDEF: u32 = 8;
const VOLATILE: u32 = 9;
const CONST: u32 = 10;
const RESTRICT: u32 = 11;
const FUNCTION: u32 = 12;
const PROTOTYPE: u32 = 13;
const VARIABLE: u32 = 14;
const SECTION: u32 = 15;
const FLOAT: u32 = 16;
const DECLARATION_TAG: u32 = 17;
const TYPE_TAG: u32 = 18;
const ENUM64: u32 = 19;

/// A C type or declaration.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Type<'a> {
    /// Its id.
    pub id: TypeId,
    /// Its name; empty if it has none.
    pub name: &'a str,
    /// What it is.
    pub kind: Kind<'a>,
}

/// What a [`Type`] is. Sizes are in bytes.
#[derive(Clone, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the names are C's")]
pub enum Kind<'a> {
    /// `void`, or something with no layout, such as a struct that is only declared.
    Opaque,
    Int {
        size: u32,
        signed: bool,
    },
    Float {
        size: u32,
    },
    Pointer(TypeId),
    Array {
        element: TypeId,
        length: u32,
    },
    /// A struct or a union.
    Composite {
        size: u32,
        members: Vec<Member<'a>>,
    },
    Enum {
        size: u32,
        signed: bool,
        values: Vec<(&'a str, i64)>,
    },
    Typedef(TypeId),
    /// `const`, `volatile`, `restrict` or a tag. Only a tag has a name.
    Qualified(TypeId),
    /// A function, with its [`Kind::Prototype`].
    Function(TypeId),
    Prototype {
        returns: TypeId,
        parameters: Vec<(&'a str, TypeId)>,
    },
    Variable(TypeId),
    /// An ELF section, with the offset of each of its [`Kind::Variable`]s.
    Section(Vec<(TypeId, u32)>),
}

/// What an integer stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding {
    /// A number. Compilers mostly give `char` this encoding too, and only its name tells.
    Number,
    /// A character.
    Char,
    /// `_Bool`.
    Bool,
}

/// A member of a struct or union.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Member<'a> {
    /// Its name; empty for an unnamed struct or union, and for padding.
    pub name: &'a str,
    /// Its type.
    pub type_id: TypeId,
    /// Where it starts.
    pub bit_offset: u32,
    /// The width of a bit-field; otherwise 0.
    pub bit_size: u32,
}

impl Type<'_> {
    pub(crate) const VOID: Self = Self { id: 0, name: "void", kind: Kind::Opaque };
}

fn kind_and_count(info: u32) -> (u32, usize) {
    (info >> 24 & 0x1f, info as u16 as usize)
}

/// How many bytes a type takes, from its second word.
pub(crate) fn encoded_size(info: u32) -> Option<usize> {
    let (kind, count) = kind_and_count(info);
    let extra = match kind {
        POINTER | FORWARD..=FUNCTION | FLOAT | TYPE_TAG => 0,
        INT | VARIABLE | DECLARATION_TAG => 4,
        ARRAY => 12,
        ENUM | PROTOTYPE => 8 * count,
        STRUCT | UNION | SECTION | ENUM64 => 12 * count,
        _ => return None,
    };
    Some(12 + extra)
}

pub(crate) fn encoding(bytes: &[u8]) -> Option<Encoding> {
    let is_int = kind_and_count(word(bytes, 4)?).0 == INT;
    is_int.then_some(match word(bytes, 12)? >> 24 {
        bits if bits & 4 != 0 => Encoding::Bool,
        bits if bits & 2 != 0 => Encoding::Char,
        _ => Encoding::Number,
    })
}

pub(crate) fn is_union(bytes: &[u8]) -> bool {
    word(bytes, 4).is_some_and(|info| kind_and_count(info).0 == UNION)
}

/// The word that C puts in front of the type's name, or of what it qualifies.
pub(crate) fn keyword(bytes: &[u8]) -> Option<&'static str> {
    let info = word(bytes, 4)?;
    Some(match kind_and_count(info).0 {
        UNION => "union",
        FORWARD if info >> 31 == 1 => "union",
        STRUCT | FORWARD => "struct",
        ENUM | ENUM64 => "enum",
        CONST => "const",
        VOLATILE => "volatile",
        _ => return None,
    })
}

pub(crate) fn has_members(bytes: &[u8]) -> bool {
    word(bytes, 4)
        .is_some_and(|info| matches!(kind_and_count(info).0, STRUCT | UNION | ENUM | ENUM64))
}

pub(crate) fn decode<'a>(btf: &Btf<'a>, id: TypeId) -> Option<Type<'a>> {
    let bytes = btf.encoded(id)?;
    let field = |index: usize| word(bytes, 4 * index);
    let text = |index| btf.string(field(index)?);
    let (info, size) = (field(1)?, field(2)?);
    let target = size; // One word serves as either.
    let (kind, count) = kind_and_count(info);
    let flag = info >> 31 == 1;
    let entries = |words: usize| (3..).step_by(words).take(count);

    let kind = match kind {
        INT => Kind::Int { size, signed: field(3)? >> 24 & 1 == 1 },
        FLOAT => Kind::Float { size },
        POINTER => Kind::Pointer(target),
        ARRAY => Kind::Array { element: field(3)?, length: field(5)? },
        STRUCT | UNION => {
            let member = |at| {
                let place = field(at + 2)?;
                let (bit_offset, bit_size) =
                    if flag { (place & 0xff_ffff, place >> 24) } else { (place, 0) };
                Some(Member { name: text(at)?, type_id: field(at + 1)?, bit_offset, bit_size })
            };
            Kind::Composite { size, members: entries(3).map(member).collect::<Option<_>>()? }
        }
        ENUM | ENUM64 => {
            let value = |at| {
                let low = field(at + 1)?;
                let value = match kind {
                    ENUM64 => i64::from(field(at + 2)?) << 32 | i64::from(low),
                    _ if flag => i64::from(low as i32),
                    _ => i64::from(low),
                };
                Some((text(at)?, value))
            };
            let values = entries(if kind == ENUM { 2 } else { 3 }).map(value);
            Kind::Enum { size, signed: flag, values: values.collect::<Option<_>>()? }
        }
        TYPEDEF => Kind::Typedef(target),
        VOLATILE | CONST | RESTRICT | TYPE_TAG => Kind::Qualified(target),
        FUNCTION => Kind::Function(target),
        PROTOTYPE => {
            let parameters = entries(2).map(|at| Some((text(at)?, field(at + 1)?)));
            Kind::Prototype { returns: target, parameters: parameters.collect::<Option<_>>()? }
        }
        VARIABLE => Kind::Variable(target),
        SECTION => {
            let variables = entries(3).map(|at| Some((field(at)?, field(at + 1)?)));
            Kind::Section(variables.collect::<Option<_>>()?)
        }
        _ => Kind::Opaque,
    };
    Some(Type { id, name: text(0)?, kind })
}
