//! Values as text: `bytes=5000 peer={port=80} comm="dd"`.

use std::io::Write;

use crate::payload::text::{escape_into, escaped};
use crate::payload::{FieldRef, Shape, Type, Value};

/// Unions of arrays can repeat a few bytes any number of times, so text ends here with `...`.
const MAX_TEXT: usize = 1 << 20;

/// A type, laid out as the steps that print it.
#[derive(Clone, Debug)]
pub struct Printer {
    steps: Vec<Step>,
}

#[derive(Clone, Debug)]
struct Step {
    /// ` name=`, escaped, or nothing.
    label: Box<[u8]>,
    bit_offset: u64,
    action: Action,
}

#[derive(Clone, Debug)]
enum Action {
    /// A number, a string, or an array of numbers.
    Plain {
        of: Type,
        bits: u32,
    },
    /// Starts a struct. The number is how many steps follow, up to and including its end.
    Open(usize),
    Close,
    /// An array of structs or of arrays. No length means all that is left.
    Repeat {
        element: Printer,
        stride: usize,
        length: Option<usize>,
    },
}

/// The bytes of one value, or of each CPU's copy of it, whose integers are then added up.
#[derive(Clone, Copy)]
struct ValueBytes<'a> {
    first: &'a [u8],
    others: &'a [u8],
    /// The size of each copy.
    size: usize,
    /// Where `first` starts in its copy.
    skipped: usize,
}

impl ValueBytes<'_> {
    fn part(self, start: usize, length: usize) -> Self {
        let first = &self.first[start..self.first.len().min(start + length)];
        Self { first, skipped: self.skipped + start, ..self }
    }
}

impl Printer {
    /// Prints a whole value. A struct is in braces.
    pub fn new(of: &Type) -> Self {
        let mut printer = Self { steps: Vec::new() };
        printer.add("", FieldRef::whole(of));
        printer
    }

    /// Prints a struct's fields with no braces around them.
    pub fn of_fields(of: &Type) -> Self {
        let mut printer = Self { steps: Vec::new() };
        printer.add_fields(FieldRef::whole(of));
        printer
    }

    fn add_fields(&mut self, place: FieldRef) {
        for field in place.of.fields() {
            self.add(&format!(" {}=", escaped(&field.name)), place.field(field));
        }
    }

    fn add(&mut self, label: &str, place: FieldRef) {
        let step = |label: &str, action| Step {
            label: label.as_bytes().into(),
            bit_offset: place.bit_offset,
            action,
        };
        match place.of.shape() {
            Shape::Struct(_) => {
                let open = self.steps.len();
                self.steps.push(step(label, Action::Open(0)));
                self.add_fields(place);
                self.steps[open].action = Action::Open(self.steps.len() - open);
                self.steps.push(step("", Action::Close));
            }
            Shape::Array { element, length } if !element.is_byte() => {
                let (stride, length) = (element.size() as usize, *length as usize);
                let length = (length > 0).then_some(length);
                let element = Self::new(element);
                self.steps.push(step(label, Action::Repeat { element, stride, length }));
            }
            _ => {
                let action = Action::Plain { of: place.of.clone(), bits: place.bits };
                self.steps.push(step(label, action));
            }
        }
    }

    /// Appends as much of a value as `bytes` hold.
    pub fn print(&self, out: &mut Vec<u8>, bytes: &[u8]) {
        self.print_sum(out, bytes, bytes.len());
    }

    /// Appends the sum of copies of a value that has only integers in it.
    pub(crate) fn print_sum(&self, out: &mut Vec<u8>, copies: &[u8], size: usize) {
        let (first, others) = copies.split_at(size);
        if self
            .run(out, ValueBytes { first, others, size, skipped: 0 }, out.len() + MAX_TEXT)
            .is_none()
        {
            out.extend_from_slice(b"...");
        }
    }

    /// Returns `None` if the text reached `limit`.
    fn run(&self, out: &mut Vec<u8>, data: ValueBytes, limit: usize) -> Option<()> {
        let (mut index, mut is_first) = (0, true);
        while let Some(Step { label, bit_offset, action }) = self.steps.get(index) {
            index += 1;
            if out.len() >= limit {
                return None;
            }
            let start = (bit_offset / 8) as usize;
            let label = label.get(usize::from(is_first)..).unwrap_or_default();
            match action {
                Action::Plain { of, bits } => {
                    let place = FieldRef { of, bit_offset: *bit_offset, bits: *bits };
                    let Some(value) = place.read(data.first) else { continue };
                    out.extend_from_slice(label);
                    if data.others.is_empty() {
                        value.write(out);
                    } else {
                        let others = data.others.chunks(data.size);
                        let others = others.filter_map(|copy| place.read(&copy[data.skipped..]));
                        let all = others.chain([value]).filter_map(|value| value.as_integer());
                        decimal(out, of.sum(all));
                    }
                }
                Action::Close => out.push(b'}'),
                Action::Open(steps) if start >= data.first.len() => {
                    index += steps;
                    continue;
                }
                Action::Open(_) => {
                    out.extend_from_slice(label);
                    out.push(b'{');
                }
                Action::Repeat { .. } if start >= data.first.len() => continue,
                Action::Repeat { element, stride, length } => {
                    out.extend_from_slice(label);
                    let data = data.part(start, length.map_or(data.first.len(), |n| n * stride));
                    element.repeat(out, data, *stride, limit)?;
                }
            }
            is_first = matches!(action, Action::Open(_));
        }
        Some(())
    }

    fn repeat(
        &self,
        out: &mut Vec<u8>,
        data: ValueBytes,
        stride: usize,
        limit: usize,
    ) -> Option<()> {
        out.push(b'[');
        let end = if stride == 0 { 0 } else { data.first.len() };
        for start in (0..end).step_by(stride.max(1)) {
            let before = out.len();
            self.run(out, data.part(start, stride), limit)?;
            if out.len() > before {
                out.push(b',');
            }
        }
        out.pop_if(|last| *last == b',');
        out.push(b']');
        Some(())
    }
}

#[inline]
pub(crate) fn decimal(out: &mut Vec<u8>, number: impl itoa::Integer) {
    out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
}

/// Writing to a vector cannot fail.
pub(crate) fn put(out: &mut Vec<u8>, text: std::fmt::Arguments) {
    let _ = out.write_fmt(text);
}

impl Value<'_> {
    /// Appends its text, fit for a terminal. For whole values a [`Printer`] is quicker.
    #[inline]
    pub fn write(self, out: &mut Vec<u8>) {
        match self {
            Self::Unsigned(number) => decimal(out, number),
            Self::Signed(number) => decimal(out, number),
            Self::Wide(bits) => put(out, format_args!("{bits:#x}")),
            Self::Bool(truth) => out.extend_from_slice(if truth { b"true" } else { b"false" }),
            Self::Float(number) => put(out, format_args!("{number:?}")),
            Self::Double(number) => put(out, format_args!("{number:?}")),
            Self::Pointer(address) => put(out, format_args!("{address:#x}")),
            Self::Enum(_, Some(name)) => escape_into(out, name.as_bytes()),
            Self::Enum(number, None) => decimal(out, number),
            Self::Text(text) => quote(out, text),
            Self::Array(elements) => {
                write_list(out, *b"[,]", elements, |out, element| element.write(out));
            }
            Self::Struct(fields) => write_list(out, *b"{ }", fields, |out, (name, value)| {
                escape_into(out, name.as_bytes());
                out.push(b'=');
                value.write(out);
            }),
        }
    }
}

fn write_list<T>(
    out: &mut Vec<u8>,
    [open, between, close]: [u8; 3],
    items: impl Iterator<Item = T>,
    write: fn(&mut Vec<u8>, T),
) {
    let limit = out.len() + MAX_TEXT;
    out.push(open);
    for (index, item) in items.enumerate() {
        if index > 0 {
            out.push(between);
        }
        if out.len() >= limit {
            out.extend_from_slice(b"...");
            break;
        }
        write(out, item);
    }
    out.push(close);
}

fn quote(out: &mut Vec<u8>, mut text: &[u8]) {
    out.push(b'"');
    while let Some(at) = text.iter().position(|byte| matches!(byte, b'"' | b'\\')) {
        escape_into(out, &text[..at]);
        out.extend_from_slice(&[b'\\', text[at]]);
        text = &text[at + 1..];
    }
    escape_into(out, text);
    out.push(b'"');
}
