//! C types as self-contained trees, whatever they were read from.

mod from_btf;
mod to_btf;

pub use from_btf::from_btf;
pub(crate) use to_btf::to_btf;

/// The most fields and enumerators in one type, counting those of the types inside it.
pub const MAX_PARTS: usize = 1 << 16;
const MAX_NAME: usize = 256;
/// BTF has 24 bits for the offsets in a struct that has bit-fields.
const MAX_BIT_FIELD_STRUCT: u32 = 2 << 20;

/// A type without typedefs or qualifiers. Every part of it lies within its size.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Type {
    name: String,
    size: u32,
    shape: Shape,
    is_big_endian: bool,
}

/// What a [`Type`] is.
#[derive(Clone, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the names are C's")]
pub enum Shape {
    Integer {
        signed: bool,
    },
    /// Plain `char`, arrays of which are text.
    Char {
        signed: bool,
    },
    Bool,
    Float,
    Pointer,
    /// With its enumerators in order of value.
    Enum {
        signed: bool,
        values: Vec<(String, i64)>,
    },
    /// An array of length 0 at the end of a payload covers all the remaining bytes.
    Array {
        element: Box<Type>,
        length: u32,
    },
    /// A struct or union, with the fields of its unnamed members in their place.
    Struct(Vec<Field>),
}

/// A member of a struct or union.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Field {
    /// Its name, not yet escaped.
    pub name: String,
    /// Where it starts.
    pub bit_offset: u32,
    /// The width of a bit-field; otherwise 0.
    pub bits: u32,
    /// Its type.
    pub of: Type,
}

/// Limits the work of reading one type, since a forged type can nest or repeat without end.
pub struct Budget {
    /// How many more types, fields and enumerators may be read.
    pub parts: usize,
    depth: usize,
}

impl Budget {
    /// Allows this many parts, up to [`MAX_PARTS`].
    pub fn new(parts: usize) -> Self {
        Self { parts: parts.min(MAX_PARTS), depth: 0 }
    }

    /// Returns `None` if fewer than `parts` are left.
    pub fn spend(&mut self, parts: usize) -> Option<()> {
        let left = self.parts.checked_sub(parts);
        self.parts = left.unwrap_or(0);
        left.map(drop)
    }

    /// Reads a type that is inside another.
    pub fn nested(&mut self, read: impl FnOnce(&mut Self) -> Option<Type>) -> Option<Type> {
        self.spend(1)?;
        if self.depth >= crate::btf::MAX_DEPTH {
            return None;
        }
        self.depth += 1;
        let inner = read(self);
        self.depth -= 1;
        inner
    }
}

impl Field {
    fn fits(&self, size: u32) -> bool {
        let whole = u64::from(self.of.size) * 8;
        let (bits, is_sound) = match u64::from(self.bits) {
            0 => (whole, self.bit_offset.is_multiple_of(8)),
            bits => (bits, bits <= whole.min(64) && size < MAX_BIT_FIELD_STRUCT),
        };
        is_sound
            && (self.bits == 0 || self.of.is_whole_number() && self.of.size <= 8)
            && self.name.len() <= MAX_NAME
            && u64::from(self.bit_offset) + bits <= u64::from(size) * 8
    }
}

impl Type {
    /// `None` if no compiler would describe such a type.
    pub fn new(name: &str, size: u32, mut shape: Shape) -> Option<Self> {
        let is_word = matches!(size, 1 | 2 | 4 | 8);
        let is_sound = match &mut shape {
            Shape::Integer { .. } => is_word || size == 16,
            Shape::Char { .. } => size == 1,
            Shape::Bool => is_word,
            Shape::Pointer => size == 8,
            Shape::Float => matches!(size, 4 | 8),
            Shape::Enum { values, .. } => {
                values.sort_by_key(|(_, value)| *value);
                is_word && values.iter().all(|(name, _)| name.len() <= MAX_NAME)
            }
            Shape::Array { element, length } => element.size.checked_mul(*length) == Some(size),
            Shape::Struct(fields) => {
                if !fields.iter().all(|field| field.fits(size)) {
                    return None;
                }
                *fields = flatten(std::mem::take(fields))?;
                // An empty array is only a marker, unless it is the last member.
                let last = fields.pop();
                fields.retain(|field| field.of.size > 0);
                fields.extend(last);
                fields.iter().all(|field| field.fits(size))
            }
        };
        let new = || Self { name: name.into(), size, shape, is_big_endian: false };
        (is_sound && name.len() <= MAX_NAME).then(new)
    }

    /// `None` if it would take over 4 GiB.
    pub fn array(element: Self, length: u32) -> Option<Self> {
        let size = element.size.checked_mul(length)?;
        Self::new("", size, Shape::Array { element: element.into(), length })
    }

    /// The type that is assumed where none is known: an unsigned integer, if one has this size.
    pub fn unsigned(size: u32) -> Option<Self> {
        Self::new("", size, Shape::Integer { signed: false }).filter(|_| size <= 8)
    }

    /// Names an anonymous struct or enum after its typedef.
    pub fn known_as(mut self, typedef: &str) -> Self {
        let can_be_named = matches!(self.shape, Shape::Struct(_) | Shape::Enum { .. });
        if self.name.is_empty() && can_be_named && typedef.len() <= MAX_NAME {
            self.name = typedef.into();
        }
        self
    }

    /// The same type with its most significant byte first, if it is an integer of 2, 4 or 8 bytes.
    pub fn big_endian(mut self) -> Self {
        self.is_big_endian = self.is_integer() && self.size > 1;
        self
    }

    /// Whether it is an integer such as `__be16`. A [`crate::payload::Value`] of it is already converted.
    pub fn is_big_endian(&self) -> bool {
        self.is_big_endian
    }

    /// Replaces each enum in it for which `find` has a better description of the same size.
    pub fn replace_enums<'a>(&mut self, find: &impl Fn(&str) -> Option<&'a Self>) {
        match &mut self.shape {
            Shape::Enum { values, .. } => {
                let better = values.first().and_then(|(enumerator, _)| find(enumerator));
                if let Some(better) = better.filter(|better| better.size == self.size) {
                    self.shape = better.shape.clone();
                }
            }
            Shape::Array { element, .. } => element.replace_enums(find),
            Shape::Struct(fields) => {
                fields.iter_mut().for_each(|field| field.of.replace_enums(find));
            }
            _ => {}
        }
    }

    /// This type if it is a struct, or else a struct with it as the only field.
    pub fn into_struct(self, field: &str) -> Option<Self> {
        if matches!(self.shape, Shape::Struct(_)) {
            return Some(self);
        }
        let (name, size) = (self.name.clone(), self.size);
        let field = Field { name: field.into(), bit_offset: 0, bits: 0, of: self };
        Self::new(&name, size, Shape::Struct(vec![field]))
    }

    /// Its name without `struct` or `enum`, not yet escaped. Empty if it has none.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its size in bytes.
    pub fn size(&self) -> u32 {
        self.size
    }

    /// What it is.
    pub fn shape(&self) -> &Shape {
        &self.shape
    }

    /// Its fields, if it is a struct or union.
    pub fn fields(&self) -> &[Field] {
        if let Shape::Struct(fields) = &self.shape { fields } else { &[] }
    }

    /// How many types and enumerators it is made of.
    pub fn parts(&self) -> usize {
        1 + match &self.shape {
            Shape::Enum { values, .. } => values.len(),
            Shape::Array { element, .. } => element.parts(),
            _ => self.fields().iter().map(|field| field.of.parts()).sum(),
        }
    }

    /// Whether its fields share bits, as those of a union do.
    pub(crate) fn has_overlap(&self) -> bool {
        let end = |field: &Field| match field.bits {
            0 => u64::from(field.bit_offset) + u64::from(field.of.size) * 8,
            bits => u64::from(field.bit_offset) + u64::from(bits),
        };
        self.fields().windows(2).any(|pair| end(&pair[0]) > pair[1].bit_offset.into())
    }

    /// Whether it is an integer, a character, a `bool` or an enum.
    pub fn is_whole_number(&self) -> bool {
        use Shape::{Bool, Char, Enum, Integer};
        matches!(self.shape, Integer { .. } | Char { .. } | Bool | Enum { .. })
    }

    pub(crate) fn is_integer(&self) -> bool {
        matches!(self.shape, Shape::Integer { .. }) && self.size <= 8
    }

    /// Adds up each CPU's copy of an integer. The sum of narrow counters may exceed their type. The
    /// sum of unsigned 64-bit ones wraps, because a CPU that only decrements holds a huge value.
    pub(crate) fn sum(&self, copies: impl Iterator<Item = i128>) -> i128 {
        let sum: i128 = copies.sum();
        if self.size == 8 && !self.is_signed() { (sum as u64).into() } else { sum }
    }

    /// Whether it is a signed integer, character or enum.
    pub fn is_signed(&self) -> bool {
        use Shape::{Char, Enum, Integer};
        matches!(self.shape, Integer { signed } | Char { signed } | Enum { signed, .. } if signed)
    }

    /// Whether it is a character or an integer of one byte.
    pub fn is_byte(&self) -> bool {
        self.size == 1 && matches!(self.shape, Shape::Integer { .. } | Shape::Char { .. })
    }

    /// Whether it is an array of such bytes.
    pub fn is_byte_array(&self) -> bool {
        matches!(&self.shape, Shape::Array { element, .. } if element.is_byte())
    }
}

/// Replaces unnamed members by their fields, and so drops padding.
fn flatten(members: Vec<Field>) -> Option<Vec<Field>> {
    let mut fields = Vec::new();
    for member in members {
        if !member.name.is_empty() {
            fields.push(member);
        } else if let Shape::Struct(inner) = member.of.shape {
            for field in inner {
                let bit_offset = field.bit_offset.checked_add(member.bit_offset)?;
                fields.push(Field { bit_offset, ..field });
            }
        }
    }
    Some(fields)
}
