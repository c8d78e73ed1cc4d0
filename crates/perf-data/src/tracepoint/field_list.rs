//! Prints a payload as `name=value` pairs, which needs nothing from `print fmt`.

use probeline_ctypes::payload::IntType;
use probeline_ctypes::payload::text::{escape_into, until_nul};

use crate::tracepoint::field::FieldLocation;
use crate::tracepoint::render::{bytes, number};
use crate::tracepoint::tree::{MAX_OUTPUT, Sample};
use crate::tracepoint::{Field, FieldKind, Format, Machine};

#[derive(Debug)]
pub struct FieldList(Vec<LabeledField>);

#[derive(Debug)]
struct LabeledField {
    /// The separator, the name and `=`.
    label: String,
    location: FieldLocation,
    shape: Shape,
}

#[derive(Clone, Copy, Debug)]
enum Shape {
    Scalar(Number),
    Array(Number),
    String,
    /// A structure, or an array of bytes or of an unknown type.
    Opaque,
}

#[derive(Clone, Copy, Debug)]
struct Number {
    of: IntType,
    byte_order: Machine,
    /// Pointers and unsigned longs, which mostly hold addresses and flags.
    hex: bool,
    /// Whether the value may be the address of a constant string.
    text: bool,
}

impl FieldList {
    pub fn new(format: &Format, machine: Machine) -> Self {
        let fields = format.own_fields().enumerate().map(|(index, field)| LabeledField {
            label: [if index == 0 { "" } else { " " }, &field.name, "="].concat(),
            location: field.location(),
            shape: Shape::of(field, machine).unwrap_or(Shape::Opaque),
        });
        Self(fields.collect())
    }

    pub fn print(&self, out: &mut Vec<u8>, sample: &Sample<'_>) {
        let start = out.len();
        for field in &self.0 {
            out.extend_from_slice(field.label.as_bytes());
            match field.location.bytes(sample.payload, sample.machine) {
                Some(data) if out.len() - start <= MAX_OUTPUT => {
                    field.shape.print(out, data, sample)
                }
                _ => out.extend_from_slice(b"<truncated>"),
            }
        }
    }
}

impl Shape {
    fn of(field: &Field, machine: Machine) -> Option<Self> {
        let number = |size| {
            let hex = field.is_pointer() || field.type_name == "unsigned long";
            let text = field.type_name.ends_with("char *");
            let of = IntType::new(size, field.signed && !hex)?;
            Some(Number { of, byte_order: field.byte_order(machine), hex, text })
        };
        match field.kind {
            FieldKind::Scalar => number(field.size).map(Self::Scalar),
            _ if field.is_string() => Some(Self::String),
            _ => number(field.element_size(machine).filter(|&size| size > 1)?).map(Self::Array),
        }
    }

    fn print(self, out: &mut Vec<u8>, data: &[u8], sample: &Sample<'_>) {
        match self {
            Self::Scalar(number) => number.print(out, data, sample),
            Self::Array(number) => {
                out.push(b'{');
                bytes::join(out, data.chunks(number.of.size()), b",", |out, element| {
                    number.print(out, element, sample);
                });
                out.push(b'}');
            }
            Self::String => escape_into(out, until_nul(data)),
            Self::Opaque => {
                out.push(b'[');
                bytes::hex(out, data, b"");
                out.push(b']');
            }
        }
    }
}

impl Number {
    fn print(self, out: &mut Vec<u8>, data: &[u8], sample: &Sample<'_>) {
        let whole = data.len() == self.of.size();
        let Some(value) = self.byte_order.integer(data, self.of.signed).filter(|_| whole) else {
            return out.extend_from_slice(b"<truncated>");
        };
        if self.text
            && let Some(text) = sample.strings.get(value)
        {
            escape_into(out, text);
        } else if self.hex {
            number::prefixed_hex(out, value);
        } else if self.of.signed {
            number::decimal(out, value.cast_signed());
        } else {
            number::decimal(out, value);
        }
    }
}
