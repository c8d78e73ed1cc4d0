//! Reads the `format` file that tracefs has for each tracepoint.

use crate::tracepoint::{Field, FieldKind};

/// The longest format that is read. Real ones take a few kilobytes.
const MAX_TEXT: usize = 1 << 20;
/// The most fields in a format.
const MAX_FIELDS: usize = 1024;
/// The highest offset or size of a field, since a record's own size has 16 bits.
const MAX_EXTENT: usize = u16::MAX as usize;

/// Why a text is not a tracepoint format.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum FormatError {
    /// The text is over the limit of size.
    #[error("the format is longer than {MAX_TEXT} bytes")]
    TooLong,
    /// The text is over the limit of fields.
    #[error("the format has more than {MAX_FIELDS} fields")]
    TooManyFields,
    /// The `name:` or `ID:` line is absent.
    #[error("the format has no `{0}:` line")]
    Missing(&'static str),
    /// The line with this number, counted from 1, is not understood.
    #[error("line {0} of the format is malformed")]
    Malformed(usize),
}

/// A tracepoint's name, id and payload layout.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Format {
    /// The name, without the system.
    pub name: String,
    /// The `config` that opens the tracepoint, and the `common_type` of its payloads.
    pub id: u64,
    /// Every field in the order declared, the common ones included.
    pub fields: Vec<Field>,
    /// What follows `print fmt:`, unparsed. Empty if there is no such line.
    pub print_fmt: String,
}

impl Format {
    /// Reads a format of up to 1 MiB and 1,024 fields. `print fmt` is left to
    /// [`Printer`](crate::tracepoint::Printer).
    pub fn parse(text: &str) -> Result<Self, FormatError> {
        if text.len() > MAX_TEXT {
            return Err(FormatError::TooLong);
        }
        // A `print fmt` can hold newlines, so it is everything that remains.
        let (head, print_fmt) = text.split_once("\nprint fmt:").unwrap_or((text, ""));
        let (mut name, mut id, mut fields) = (None, None, Vec::new());
        for (index, line) in head.lines().enumerate() {
            let malformed = FormatError::Malformed(index + 1);
            match line.trim().split_once(':') {
                Some(("name", value)) => name = Some(value.trim().to_owned()),
                Some(("ID", value)) => id = Some(value.trim().parse().or(Err(malformed))?),
                Some(("field" | "field special", _)) if fields.len() == MAX_FIELDS => {
                    return Err(FormatError::TooManyFields);
                }
                Some(("field" | "field special", value)) => {
                    fields.push(parse_field(value).ok_or(malformed)?);
                }
                Some(("format", "")) => {}
                None if line.trim().is_empty() => {}
                _ => return Err(malformed),
            }
        }
        Ok(Self {
            name: name.ok_or(FormatError::Missing("name"))?,
            id: id.ok_or(FormatError::Missing("ID"))?,
            fields,
            print_fmt: print_fmt.trim().to_owned(),
        })
    }

    /// The field with this name.
    pub fn field(&self, name: &str) -> Option<&Field> {
        self.fields.iter().find(|field| field.name == name)
    }

    /// The fields that are not common to all tracepoints.
    pub fn own_fields(&self) -> impl Iterator<Item = &Field> {
        self.fields.iter().filter(|field| !field.is_common())
    }
}

/// Reads `DECLARATION; offset:N; size:N; signed:N;`. Old kernels leave out the last part.
fn parse_field(line: &str) -> Option<Field> {
    let (declaration, numbers) = line.rsplit_once("offset:")?;
    let mut numbers = numbers.split(';').map(str::trim);
    let extent = |text: &str| text.trim().parse().ok().filter(|&value| value <= MAX_EXTENT);
    let offset = extent(numbers.next()?)?;
    let size = extent(numbers.next()?.strip_prefix("size:")?)?;
    let signed = numbers.next().and_then(|part| part.strip_prefix("signed:"));
    let signed = signed.is_some_and(|flag| flag.trim() != "0");

    let declaration = declaration.trim().strip_suffix(';')?.trim_end();
    let (declaration, dynamic) = match declaration.split_once(' ') {
        Some(("__data_loc", rest)) => (rest, Some(FieldKind::DataLoc)),
        Some(("__rel_loc", rest)) => (rest, Some(FieldKind::RelLoc)),
        _ => (declaration, None),
    };
    // Bounds follow the name in `char comm[16]`, and the type in `char[] path`.
    let (declaration, name_bounds) = split_bounds(declaration);
    let type_name = declaration.trim_end_matches(|c: char| c.is_ascii_alphanumeric() || c == '_');
    let name = declaration.strip_prefix(type_name).filter(|name| !name.is_empty())?;
    let (type_name, type_bounds) = split_bounds(type_name.trim());
    let bounds = name_bounds.or(type_bounds);

    let (kind, type_name) = match (dynamic, bounds) {
        // A probe's array of strings is an array of locations, not of characters.
        (Some(_), _) if declaration.contains("[][") => (FieldKind::Array, "u32"),
        (Some(kind), _) => (kind, type_name),
        (None, Some(_)) => (FieldKind::Array, type_name),
        (None, None) if size == 0 => (FieldKind::Array, type_name),
        (None, None) => (FieldKind::Scalar, type_name),
    };
    Some(Field {
        name: name.to_owned(),
        type_name: type_name.to_owned(),
        length: bounds.and_then(|bounds| bounds.trim().parse().ok()),
        offset,
        size,
        signed,
        kind,
    })
}

/// Splits `text[bounds]`. The bounds may hold brackets, or several dimensions.
fn split_bounds(text: &str) -> (&str, Option<&str>) {
    let Some(inner) = text.strip_suffix(']') else { return (text, None) };
    let mut depth = 1_usize;
    for (at, character) in inner.char_indices().rev() {
        match character {
            ']' => depth += 1,
            '[' if depth > 1 || inner[..at].ends_with(']') => depth = depth.saturating_sub(1),
            '[' => return (inner[..at].trim_end(), Some(&inner[at + 1..])),
            _ => {}
        }
    }
    (text, None)
}
