//! Prints a payload as `name=value` pairs, which needs nothing from `print fmt`.

use crate::escape::{hex_pair, until_nul};
use crate::{ConstantStrings, Field, FieldKind, Format, Machine, escape_into};

#[derive(Debug)]
pub struct FieldList(Vec<Field>);

impl FieldList {
    pub fn new(format: &Format) -> Self {
        Self(format.own_fields().cloned().collect())
    }

    pub fn print(
        &self,
        out: &mut Vec<u8>,
        payload: &[u8],
        machine: Machine,
        strings: &ConstantStrings,
    ) {
        for (index, field) in self.0.iter().enumerate() {
            if index > 0 {
                out.push(b' ');
            }
            out.extend_from_slice(field.name.as_bytes());
            out.push(b'=');
            let Some(bytes) = field.bytes(payload, machine) else {
                out.extend_from_slice(b"<truncated>");
                continue;
            };
            match machine.integer(bytes, field.signed).filter(|_| field.kind == FieldKind::Scalar) {
                Some(value) if field.is_pointer() => match strings.get(value) {
                    Some(text) => escape_into(out, text),
                    None => out.extend_from_slice(format!("{value:#x}").as_bytes()),
                },
                Some(value) if field.signed => out
                    .extend_from_slice(itoa::Buffer::new().format(value.cast_signed()).as_bytes()),
                Some(value) => out.extend_from_slice(itoa::Buffer::new().format(value).as_bytes()),
                None if field.is_string() => escape_into(out, until_nul(bytes)),
                None => out.extend(bytes.iter().flat_map(|&byte| hex_pair(byte))),
            }
        }
    }
}
