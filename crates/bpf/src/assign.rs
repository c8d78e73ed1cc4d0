//! Sets a value, or a part of one, from a user's text.

use probeline_ctypes::payload::text::{escaped, listed};
use probeline_ctypes::payload::{PathError, Shape, Type};
use probeline_syntax::number::{Dimension, quantity};

/// Why a value cannot be set. Names and text are already escaped.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[expect(missing_docs, reason = "each message documents its variant")]
pub enum AssignError {
    #[error(transparent)]
    Path(#[from] PathError),
    #[error("'{0}' is not an integer; write one such as 42, -1, 0x2a, 10ms or 4k")]
    NotAnInteger(String),
    #[error("'{0}' is not a time; write one such as 500us, 1.5ms or 30s")]
    NotATime(String),
    #[error("{text} is out of range: it must be from {least} to {most}")]
    OutOfRange { text: String, least: i128, most: i128 },
    #[error("'{0}' is not a bool; write true, false, 1 or 0")]
    NotABool(String),
    #[error("'{0}' is not a number")]
    NotAFloat(String),
    #[error("'{text}' is neither a number nor one of: {known}")]
    NotAnEnumerator { text: String, known: String },
    #[error("the text has {length} bytes, and {room} fit before the NUL")]
    TooLong { length: usize, room: u32 },
    #[error("it is a struct; set one of its fields: {0}")]
    Struct(String),
    #[error("it is an array of {0}; set one element, such as [0]")]
    Array(u32),
    #[error("it has no type, and {0} bytes are not the size of an integer; compile with -g")]
    NoIntegerSize(usize),
    #[error("it has no type, so '{0}' cannot be found in it; compile with -g")]
    NoType(String),
    #[error("its type has {needs} bytes, but it has {has}")]
    WrongSize { needs: u32, has: usize },
}

/// Sets the part that `path` names, such as `.field[2]` or nothing, of the value in `bytes`.
/// After an error they are unchanged.
pub fn assign(of: &Type, path: &str, text: &str, bytes: &mut [u8]) -> Result<(), AssignError> {
    assign_typed(of, path, text, Dimension::of_name(path), bytes)
}

pub(crate) fn assign_typed(
    of: &Type,
    path: &str,
    text: &str,
    dimension: Dimension,
    bytes: &mut [u8],
) -> Result<(), AssignError> {
    if bytes.len() < of.size() as usize {
        return Err(AssignError::WrongSize { needs: of.size(), has: bytes.len() });
    }
    let place = of.place(path)?;
    let in_range = |number| check(number, text, place.width(), Some(place.of.is_signed()));
    let number = match place.of.shape() {
        Shape::Integer { .. } | Shape::Char { .. } | Shape::Pointer => {
            in_range(integer(text, dimension)?)?
        }
        Shape::Bool => match text {
            "true" | "1" => 1,
            "false" | "0" => 0,
            _ => return Err(AssignError::NotABool(escaped(text))),
        },
        Shape::Float => match place.of.size() {
            4 => text.parse().map(|number: f32| number.to_bits().into()),
            _ => text.parse().map(|number: f64| number.to_bits().into()),
        }
        .map_err(|_| AssignError::NotAFloat(escaped(text)))?,
        Shape::Enum { signed, values } => match values.iter().find(|(name, _)| name == text) {
            Some(&(_, value)) if *signed => in_range(value.into())?,
            Some(&(_, value)) => in_range((value as u64).into())?,
            None => {
                in_range(integer(text, dimension).map_err(|_| AssignError::NotAnEnumerator {
                    text: escaped(text),
                    known: listed(values.iter().map(|(name, _)| &**name)),
                })?)?
            }
        },
        Shape::Array { element, length } if element.is_byte() => {
            if text.len() >= *length as usize {
                let room = length.saturating_sub(1);
                return Err(AssignError::TooLong { length: text.len(), room });
            }
            let array = &mut bytes[place.start()..][..*length as usize];
            array.fill(0);
            array[..text.len()].copy_from_slice(text.as_bytes());
            return Ok(());
        }
        Shape::Array { length, .. } => return Err(AssignError::Array(*length)),
        Shape::Struct(fields) => {
            return Err(AssignError::Struct(listed(fields.iter().map(|field| &*field.name))));
        }
    };
    place.store(number, bytes);
    Ok(())
}

/// Sets bytes that have no type as an integer, signed or not.
pub fn assign_integer(text: &str, bytes: &mut [u8]) -> Result<(), AssignError> {
    assign_untyped(text, Dimension::Count, bytes)
}

pub(crate) fn assign_untyped(
    text: &str,
    dimension: Dimension,
    bytes: &mut [u8],
) -> Result<(), AssignError> {
    let size = bytes.len();
    if !matches!(size, 1 | 2 | 4 | 8) {
        return Err(AssignError::NoIntegerSize(size));
    }
    let number = check(integer(text, dimension)?, text, 8 * size as u32, None)?;
    bytes.copy_from_slice(&number.to_le_bytes()[..size]);
    Ok(())
}

/// Sets the bytes of a map's key to a number. A key that is no integer is set as if it had no type.
pub fn assign_key(of: Option<&Type>, number: i128, key: &mut [u8]) -> Result<(), AssignError> {
    match of.filter(|of| of.is_whole_number() && of.size() as usize == key.len()) {
        Some(of) => assign(of, "", &number.to_string(), key),
        None => assign_integer(&number.to_string(), key),
    }
}

fn integer(text: &str, dimension: Dimension) -> Result<i128, AssignError> {
    let (sign, digits) = text.strip_prefix('-').map_or((1, text), |digits| (-1, digits));
    match quantity(digits, dimension) {
        Some(magnitude) => Ok(sign * i128::from(magnitude)),
        // It is too long for 64 bits, so the caller reports it as out of range.
        None if !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit()) => {
            Ok(i128::MAX)
        }
        None if dimension == Dimension::Time => Err(AssignError::NotATime(escaped(text))),
        None => Err(AssignError::NotAnInteger(escaped(text))),
    }
}

/// Checks that a number fits in `width` bits, or in 64 if that is less. If `signed` is `None`, it
/// may fit either way.
fn check(number: i128, text: &str, width: u32, signed: Option<bool>) -> Result<i128, AssignError> {
    let half = 1_i128 << (width.min(64) - 1);
    let least = if signed == Some(false) { 0 } else { -half };
    let most = if signed == Some(true) { half - 1 } else { 2 * half - 1 };
    if (least..=most).contains(&number) {
        Ok(number)
    } else {
        Err(AssignError::OutOfRange { text: escaped(text), least, most })
    }
}
