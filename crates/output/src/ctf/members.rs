//! C types as the members of a CTF struct, and values in the layout that is declared for them.

use probeline_analysis::escaped;
use probeline_ctypes::payload::text::{escape_into, until_nul};
use probeline_ctypes::payload::{FieldRef, Shape, Type, Value};
use rustc_hash::FxHashSet;

// The metadata defines these.
pub(super) const S32: &str = "s32";
pub(super) const U32: &str = "u32";
pub(super) const U64: &str = "u64";
pub(super) const HEX32: &str = "hex32";
pub(super) const HEX64: &str = "hex64";
pub(super) const STRING: &str = "string";

/// The words that a name cannot be: those of the metadata's language, and our types.
const KEYWORDS: &str = "align callsite char clock const double enum env event float floating_point \
    int integer long short signed stream string struct trace typealias typedef unsigned variant \
    void _Bool _Complex _Imaginary clock_time hex32 hex64 s32 u32 u64";

/// A struct that is being declared.
#[derive(Clone, Default)]
pub(super) struct Members {
    text: String,
    /// The names that are in use, as readers show them.
    names: FxHashSet<String>,
    /// The names of the event's own fields, which a generated or changed name must avoid.
    reserved: FxHashSet<String>,
    duplicates: usize,
}

impl Members {
    pub fn into_struct(self) -> String {
        format!("struct {{\n{}\t}} align(8)", self.text)
    }

    pub fn add(&mut self, of: &str, name: &str) {
        self.declare(of, name, "");
    }

    /// A 32-bit count, and that many elements.
    pub fn add_sequence(&mut self, of: &str, count: &str, name: &str) {
        let count = self.declare(U32, count, "");
        self.declare(of, name, &format!("[{count}]"));
    }

    /// Keeps these names for the fields that will be added with them.
    pub fn reserve<'a>(&mut self, names: impl Iterator<Item = &'a str>) {
        self.reserved.extend(names.map(String::from));
    }

    /// The fields of a struct. If it `is_open`, its data may end within the last.
    pub fn add_fields(&mut self, of: &Type, is_open: bool) {
        self.reserve(of.fields().iter().map(|field| &*field.name));
        for (field, left) in of.fields().iter().zip((0..of.fields().len()).rev()) {
            self.add_typed(&field.name, &field.of, is_open && left == 0, false);
        }
    }

    pub fn add_typed(&mut self, name: &str, of: &Type, is_open: bool, hex: bool) {
        let (base, bounds) = match sequence_element(of, is_open) {
            Some(element) => {
                let count = self.declare(U32, &format!("{name}_len"), "");
                let (base, bounds) = declaration(element, false, hex);
                (base, format!("[{count}]{bounds}"))
            }
            None => declaration(of, is_open, hex),
        };
        self.reserved.remove(name);
        // In perf's traces, names such as `__syscall_nr` lose an underscore.
        let shorter = name.strip_prefix('_').filter(|it| it.starts_with('_') && self.is_free(it));
        self.declare(&base, shorter.unwrap_or(name), &bounds);
    }

    fn is_free(&self, name: &str) -> bool {
        // babeltrace2 also compares a name's spelling with the names before it.
        let is_taken = self.names.contains(name) || self.names.contains(&spelling(name));
        !name.is_empty() && !is_taken && !self.reserved.contains(name)
    }

    /// Returns the spelling of the name that it has given.
    fn declare(&mut self, of: &str, name: &str, bounds: &str) -> String {
        let wanted = name.replace(|it: char| !it.is_ascii_alphanumeric(), "_");
        let mut name = wanted.clone();
        while !self.is_free(&name) {
            self.duplicates += 1;
            name = format!("{wanted}_dupl_{}", self.duplicates);
        }
        let spelled = spelling(&name);
        self.names.insert(name);
        self.text += &format!("\t\t{of} {spelled}{bounds};\n");
        spelled
    }
}

/// Readers drop one underscore from the front of a name, which lets it start in any way.
fn spelling(name: &str) -> String {
    let is_keyword = KEYWORDS.split(' ').any(|keyword| keyword == name);
    if name.starts_with(|it: char| it.is_ascii_alphabetic()) && !is_keyword {
        name.into()
    } else {
        format!("_{name}")
    }
}

/// A string literal.
pub(super) fn quoted(escaped_text: &str) -> String {
    format!("\"{}\"", escaped_text.replace('\\', "\\\\").replace('"', "\\\""))
}

pub(super) fn integer(bytes: u32, signed: bool, hex: bool) -> String {
    let (bits, base) = (bytes * 8, if hex { 16 } else { 10 });
    format!(
        "integer {{ size = {bits}; align = 8; signed = {signed}; base = {base}; byte_order = le; }}"
    )
}

fn is_text(element: &Type) -> bool {
    matches!(element.shape(), Shape::Char { .. })
}

/// The elements' type, if this is an array whose length each value has to give.
fn sequence_element(of: &Type, is_open: bool) -> Option<&Type> {
    match of.shape() {
        Shape::Array { element, .. } if !is_text(element) && (is_open || of.size() == 0) => {
            Some(element)
        }
        _ => None,
    }
}

/// What goes before a member's name, and what goes after it.
fn declaration(of: &Type, is_open: bool, hex: bool) -> (String, String) {
    let size = of.size();
    let base = match of.shape() {
        Shape::Array { element, .. } if is_text(element) => STRING.into(),
        Shape::Array { element, length } => {
            let (base, bounds) = declaration(element, false, hex);
            return (base, format!("[{length}]{bounds}"));
        }
        Shape::Struct(_) => {
            let mut members = Members::default();
            members.add_fields(of, is_open);
            members.into_struct()
        }
        Shape::Integer { .. } if size > 8 => format!("struct {{ {HEX64} low; {HEX64} high; }}"),
        Shape::Enum { signed, values } if !values.is_empty() => {
            let labels = values.iter().map(|(name, value)| {
                let value = if *signed { i128::from(*value) } else { (*value as u64).into() };
                format!("{} = {value}", quoted(&escaped(name)))
            });
            let labels = labels.collect::<Vec<_>>().join(", ");
            format!("enum : {} {{ {labels} }}", integer(8, *signed, false))
        }
        Shape::Enum { signed, .. } => integer(8, *signed, false),
        Shape::Integer { signed } | Shape::Char { signed } => integer(size, *signed, hex),
        Shape::Bool => integer(size, false, false),
        Shape::Pointer => HEX64.into(),
        Shape::Float => {
            let (exponent, mantissa) = if size == 4 { (8, 24) } else { (11, 53) };
            let digits = format!("exp_dig = {exponent}; mant_dig = {mantissa}");
            format!("floating_point {{ {digits}; align = 8; byte_order = le; }}")
        }
    };
    (base, String::new())
}

/// Appends the text before the first NUL, escaped.
pub(super) fn string(out: &mut Vec<u8>, bytes: &[u8]) {
    escape_into(out, until_nul(bytes));
    out.push(0);
}

/// Appends the value at `place`. `None` if `bytes` lack a part of it, or `out` passes `limit`.
pub(super) fn encode(
    out: &mut Vec<u8>,
    place: FieldRef<'_>,
    bytes: &[u8],
    is_open: bool,
    limit: usize,
) -> Option<()> {
    let size = place.of.size() as usize;
    match place.of.shape() {
        Shape::Struct(fields) => {
            for (field, left) in fields.iter().zip((0..fields.len()).rev()) {
                encode(out, place.field(field), bytes, is_open && left == 0, limit)?;
            }
        }
        Shape::Array { element, length } => {
            let rest = bytes.get(place.start()..).unwrap_or_default();
            let held = if *length == 0 { rest } else { &rest[..size.min(rest.len())] };
            if is_text(element) {
                string(out, held);
            } else {
                let stride = element.size() as usize;
                let count = held.len().checked_div(stride).unwrap_or(0);
                if sequence_element(place.of, is_open).is_some() {
                    out.extend((count as u32).to_le_bytes());
                } else if held.len() < size {
                    return None;
                }
                for index in 0..count {
                    let bytes = &held[index * stride..][..stride];
                    encode(out, FieldRef::whole(element), bytes, false, limit)?;
                }
            }
        }
        _ => {
            let (bits, size) = match place.read(bytes)? {
                Value::Wide(bits) => (bits, size),
                Value::Pointer(address) => (address.into(), size),
                Value::Float(number) => (number.to_bits().into(), size),
                Value::Double(number) => (number.to_bits().into(), size),
                Value::Enum(number, _) => (number as u128, 8),
                number => (number.as_integer()? as u128, size),
            };
            out.extend_from_slice(&bits.to_le_bytes()[..size]);
        }
    }
    (out.len() <= limit).then_some(())
}
