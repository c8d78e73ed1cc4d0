//! A sample's fields as the arguments of a slice.

use probeline_analysis::walk::ResolvedSample;
use probeline_analysis::{FAULT_TEXT, escaped};
use probeline_ctypes::payload::Value;

use super::messages::{Annotation, Scalar};
use crate::MAX_FIELDS_SIZE;
use crate::json::Json;

pub fn scalar(name: &str, value: Scalar) -> Annotation {
    Annotation { name: name.into(), value: Some(value), ..Annotation::default() }
}

/// The fields, or else the raw data.
pub fn of_sample(sample: &ResolvedSample<'_>) -> Vec<Annotation> {
    let mut room = MAX_FIELDS_SIZE;
    let fields = sample.checked_fields().map(|(name, value)| {
        of_value(name, value.unwrap_or(Value::Text(FAULT_TEXT.as_bytes())), &mut room)
    });
    match fields.collect::<Option<Vec<_>>>() {
        Some(fields) if !fields.is_empty() || sample.raw.is_empty() => fields,
        _ => {
            let mut digits = Vec::new();
            digits.hex_bytes(sample.raw, "");
            vec![scalar("raw", Scalar::Text(escaped(digits)))]
        }
    }
}

/// Returns `None` if the value needs more bytes than there is `room` for.
fn of_value(name: &str, value: Value<'_>, room: &mut usize) -> Option<Annotation> {
    let length = match value {
        Value::Text(text) => text.len(),
        Value::Enum(_, Some(name)) => name.len(),
        _ => 0,
    };
    *room = room.checked_sub(size_of::<Annotation>() + name.len() + length)?;
    let mut annotation = Annotation { name: escaped(name), ..Annotation::default() };
    annotation.value = match value {
        Value::Unsigned(number) => Some(Scalar::Unsigned(number)),
        Value::Signed(number) => Some(Scalar::Signed(number)),
        Value::Wide(bits) => Some(Scalar::Text(format!("{bits:#x}"))),
        Value::Bool(truth) => Some(Scalar::Bool(truth)),
        Value::Float(number) => Some(Scalar::Double(number.into())),
        Value::Double(number) => Some(Scalar::Double(number)),
        Value::Pointer(address) => Some(Scalar::Pointer(address)),
        Value::Enum(_, Some(name)) => Some(Scalar::Text(escaped(name))),
        Value::Enum(number, None) => Some(Scalar::Text(number.to_string())),
        Value::Text(text) => Some(Scalar::Text(escaped(text))),
        Value::Array(elements) => {
            let elements = elements.map(|element| of_value("", element, room));
            annotation.elements = elements.collect::<Option<_>>()?;
            None
        }
        Value::Struct(members) => {
            let members = members.map(|(name, member)| of_value(name, member, room));
            annotation.members = members.collect::<Option<_>>()?;
            None
        }
    };
    Some(annotation)
}
