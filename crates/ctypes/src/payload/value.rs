//! Bytes seen through their type. Nothing is copied or allocated.

use crate::payload::field_ref::little_endian;
use crate::payload::{Field, FieldRef, Shape, Type};

/// A value, or as much of one as there were bytes for.
#[derive(Clone, Debug)]
pub enum Value<'a> {
    /// An unsigned integer of up to 64 bits.
    Unsigned(u64),
    /// A signed integer of up to 64 bits.
    Signed(i64),
    /// The bits of a 128-bit integer, which is seldom a quantity.
    Wide(u128),
    /// A `bool`.
    Bool(bool),
    /// A `float`.
    Float(f32),
    /// A `double`.
    Double(f64),
    /// An address.
    Pointer(u64),
    /// An enum's number, and its name if it has one, not yet escaped.
    Enum(i128, Option<&'a str>),
    /// A string without its NUL, not yet escaped.
    Text(&'a [u8]),
    /// Any other array.
    Array(Elements<'a>),
    /// A struct or union.
    Struct(Fields<'a>),
}

/// The elements of an array.
#[derive(Clone, Debug)]
pub struct Elements<'a> {
    of: &'a Type,
    bytes: &'a [u8],
}

/// The names and values of a struct's fields.
#[derive(Clone, Debug)]
pub struct Fields<'a> {
    fields: std::slice::Iter<'a, Field>,
    place: FieldRef<'a>,
    bytes: &'a [u8],
}

impl<'a> Iterator for Elements<'a> {
    type Item = Value<'a>;

    fn next(&mut self) -> Option<Value<'a>> {
        let size = (self.of.size() as usize).min(self.bytes.len());
        self.of.read(self.bytes.split_off(..size).filter(|bytes| !bytes.is_empty())?)
    }
}

impl<'a> Iterator for Fields<'a> {
    type Item = (&'a str, Value<'a>);

    fn next(&mut self) -> Option<Self::Item> {
        let (place, bytes) = (self.place, self.bytes);
        self.fields.find_map(|field| Some((&*field.name, place.field(field).read(bytes)?)))
    }
}

impl Value<'_> {
    /// The number that an integer, bool or enum stands for.
    pub fn as_integer(&self) -> Option<i128> {
        match *self {
            Self::Unsigned(number) => Some(number.into()),
            Self::Signed(number) => Some(number.into()),
            Self::Bool(truth) => Some(truth.into()),
            Self::Enum(number, _) => Some(number),
            _ => None,
        }
    }
}

impl Field {
    /// Its value, in the bytes of the struct that it is a member of.
    pub fn read<'a>(&'a self, bytes: &'a [u8]) -> Option<Value<'a>> {
        FieldRef { of: &self.of, bit_offset: self.bit_offset.into(), bits: self.bits }.read(bytes)
    }
}

impl<'a> FieldRef<'a> {
    /// This part of the value in `bytes`, or `None` if they end too soon for any of it.
    #[inline]
    pub fn read(self, bytes: &'a [u8]) -> Option<Value<'a>> {
        Some(match self.of.shape() {
            Shape::Integer { .. } if self.of.size() > 8 => {
                Value::Wide(little_endian(bytes.get(self.span())?))
            }
            Shape::Integer { signed } | Shape::Char { signed } => match self.word(bytes)? {
                word if *signed => Value::Signed(word as i64),
                word => Value::Unsigned(word),
            },
            Shape::Bool => Value::Bool(self.word(bytes)? != 0),
            Shape::Pointer => Value::Pointer(self.word(bytes)?),
            Shape::Float => match self.word(bytes)? {
                word if self.of.size() == 4 => Value::Float(f32::from_bits(word as u32)),
                word => Value::Double(f64::from_bits(word)),
            },
            Shape::Enum { signed, values } => {
                let word = self.word(bytes)?;
                let first = values.get(values.partition_point(|(_, value)| *value < word as i64));
                let name =
                    first.filter(|(_, value)| *value == word as i64).map(|(name, _)| &**name);
                Value::Enum(if *signed { (word as i64).into() } else { word.into() }, name)
            }
            Shape::Array { element, length } => {
                let rest = bytes.get(self.start()..).filter(|rest| !rest.is_empty())?;
                let size = if *length == 0 { rest.len() } else { self.of.size() as usize };
                let bytes = &rest[..size.min(rest.len())];
                text(element, bytes)
                    .map_or(Value::Array(Elements { of: element, bytes }), Value::Text)
            }
            Shape::Struct(fields) => {
                bytes.get(self.start())?;
                Value::Struct(Fields { fields: fields.iter(), place: self, bytes })
            }
        })
    }
}

/// Returns the string in an array. An array of `char` always holds one, and an array of other bytes
/// does if it looks like text.
#[inline]
fn text<'a>(element: &Type, bytes: &'a [u8]) -> Option<&'a [u8]> {
    /// Shorter arrays are network addresses, and look like text by chance.
    const SHORTEST: usize = 8;
    /// An IPv6 address may be all zeros.
    const LONGEST_ADDRESS: usize = 16;
    /// This many printable bytes count as a string, even if stale bytes follow the NUL.
    const CONVINCING: usize = 4;
    if !element.is_byte() {
        return None;
    }
    let (text, rest) = bytes.split_at(bytes.iter().position(|&b| b == 0).unwrap_or(bytes.len()));
    let is_text = matches!(element.shape(), Shape::Char { .. })
        || bytes.len() >= SHORTEST
            && !rest.is_empty()
            && (!text.is_empty() || bytes.len() > LONGEST_ADDRESS)
            && text.iter().all(|byte| matches!(byte, b' '..=b'~' | b'\t' | b'\n'))
            && (text.len() >= CONVINCING || rest.iter().all(|&byte| byte == 0));
    is_text.then_some(text)
}

impl Type {
    /// The value that `bytes` start with, or `None` if they end too soon for any of it.
    pub fn read<'a>(&'a self, bytes: &'a [u8]) -> Option<Value<'a>> {
        FieldRef::whole(self).read(bytes)
    }
}
