//! A part of a value, such as `.peer.port`: found once, then read from any number of values.

use crate::payload::text::{escaped, listed};
use crate::payload::{Field, Shape, Type};

/// Where in a value one of its parts is.
#[derive(Clone, Copy, Debug)]
pub struct FieldRef<'a> {
    /// The part's type.
    pub of: &'a Type,
    pub(crate) bit_offset: u64,
    /// The width of a bit-field; otherwise 0.
    pub(crate) bits: u32,
}

/// Why a path leads nowhere. Names are already escaped.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[expect(missing_docs, reason = "each message documents its variant")]
pub enum PathError {
    #[error("there is no field '{name}'; the fields are: {known}")]
    NoField { name: String, known: String },
    #[error("'.{0}' follows something that is not a struct")]
    NotAStruct(String),
    #[error("'[{0}]' follows something that is not an array")]
    NotAnArray(u64),
    #[error("index {index} is past the end of an array of {length}")]
    PastTheEnd { index: u64, length: u32 },
    #[error("expected .FIELD or [INDEX] at '{0}'")]
    Syntax(String),
}

impl Type {
    /// The part that a path such as `peers[2].port` names. The empty path names the whole.
    pub fn place(&self, path: &str) -> Result<FieldRef<'_>, PathError> {
        let (mut place, mut rest) = (FieldRef::whole(self), path);
        while !rest.is_empty() {
            let syntax = PathError::Syntax(escaped(rest));
            if let Some(inside) = rest.strip_prefix('[') {
                let (index, after) = inside.split_once(']').ok_or(syntax.clone())?;
                let index = match index.strip_prefix("0x") {
                    Some(digits) => u64::from_str_radix(digits, 16),
                    None => index.parse(),
                };
                let index = index.map_err(|_| syntax)?;
                (place, rest) = (place.index(index)?, after);
            } else {
                let first = (rest.len() == path.len()).then_some(rest);
                let text = rest.strip_prefix('.').or(first).ok_or(syntax)?;
                let (name, after) = text.split_at(text.find(['.', '[']).unwrap_or(text.len()));
                (place, rest) = (place.named(name)?, after);
            }
        }
        Ok(place)
    }
}

impl<'a> FieldRef<'a> {
    /// A value that is not part of another.
    pub fn whole(of: &'a Type) -> Self {
        Self { of, bit_offset: 0, bits: 0 }
    }

    /// One of the fields of the struct that is here.
    pub fn field(self, field: &'a Field) -> Self {
        let bit_offset = self.bit_offset + u64::from(field.bit_offset);
        Self { of: &field.of, bit_offset, bits: field.bits }
    }

    fn named(self, name: &str) -> Result<Self, PathError> {
        let Shape::Struct(fields) = self.of.shape() else {
            return Err(PathError::NotAStruct(escaped(name)));
        };
        let found = fields.iter().find(|field| field.name == name).ok_or_else(|| {
            let known = listed(fields.iter().map(|field| &*field.name));
            PathError::NoField { name: escaped(name), known }
        })?;
        Ok(self.field(found))
    }

    fn index(self, index: u64) -> Result<Self, PathError> {
        let Shape::Array { element, length } = self.of.shape() else {
            return Err(PathError::NotAnArray(index));
        };
        if index >= u64::from(*length) {
            return Err(PathError::PastTheEnd { index, length: *length });
        }
        let bit_offset = self.bit_offset + index * u64::from(element.size()) * 8;
        Ok(Self { of: element, bit_offset, bits: 0 })
    }

    /// The same part as an unnamed member of the whole, which borrows nothing.
    pub fn to_field(self) -> Option<Field> {
        let bit_offset = self.bit_offset.try_into().ok()?;
        Some(Field { name: String::new(), bit_offset, bits: self.bits, of: self.of.clone() })
    }

    /// The offset of its first byte.
    pub fn start(self) -> usize {
        (self.bit_offset / 8) as usize
    }

    /// How many bits a number here has.
    pub fn width(self) -> u32 {
        if self.bits == 0 { self.of.size() * 8 } else { self.bits }
    }

    /// The bytes that a number here has bits in.
    pub(crate) fn span(self) -> std::ops::Range<usize> {
        self.start()..(self.bit_offset + u64::from(self.width())).div_ceil(8) as usize
    }

    /// Converts a number between its value and the form that it has here, in either direction.
    /// A bit-field has no bytes of its own to put in order.
    #[inline]
    pub(crate) fn in_own_byte_order(self, word: u64) -> u64 {
        if self.of.is_big_endian() && self.bits == 0 {
            word.swap_bytes() >> (64 - self.width())
        } else {
            word
        }
    }

    /// Writes a number here, and leaves the bits around it as they are.
    pub fn store(self, mut number: i128, bytes: &mut [u8]) {
        if self.of.is_big_endian() {
            number = self.in_own_byte_order(number as u64).into();
        }
        let (bytes, shift) = (&mut bytes[self.span()], self.bit_offset % 8);
        let mask = u128::MAX >> (128 - self.width()) << shift;
        let merged = little_endian(bytes) & !mask | (number as u128) << shift & mask;
        bytes.copy_from_slice(&merged.to_le_bytes()[..bytes.len()]);
    }

    /// The bits of a number of up to 64, with its sign extended.
    #[inline]
    pub(crate) fn word(self, bytes: &[u8]) -> Option<u64> {
        let shift = self.bit_offset % 8;
        let word = match bytes.get(self.start()..)?.first_chunk() {
            Some(word) if shift == 0 => u64::from_le_bytes(*word),
            _ => (little_endian(bytes.get(self.span())?) >> shift) as u64,
        };
        let (word, spare) = (self.in_own_byte_order(word), 64 - self.width());
        Some(if self.of.is_signed() {
            ((word << spare) as i64 >> spare) as u64
        } else {
            word << spare >> spare
        })
    }
}

/// The number in up to 16 bytes.
#[inline]
pub fn little_endian(bytes: &[u8]) -> u128 {
    bytes.iter().rev().fold(0, |number, &byte| number << 8 | u128::from(byte))
}
