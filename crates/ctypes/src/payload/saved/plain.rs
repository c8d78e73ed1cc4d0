//! A map as `[key] = value` lines.

use std::cmp::Reverse;

use super::{MapEntry, MapKind, SavedMap};
use crate::payload::printer::put;
use crate::payload::text::{escaped, hex_pair};
use crate::payload::{FieldRef, Printer, Shape, Type};

/// Forged types can make each entry long, so the text of one map ends here.
const MAX_TEXT: usize = 256 << 20;

/// Prints keys or values: by their type, or else in hexadecimal.
pub(super) struct Column {
    of: Option<Type>,
    printer: Option<Printer>,
}

impl Column {
    pub fn new(of: Option<Type>) -> Self {
        Self { printer: of.as_ref().map(Printer::new), of }
    }

    /// A key is in brackets already, so it needs no braces.
    pub fn of_keys(map: &SavedMap) -> Self {
        match map.key_or_integer() {
            Some(of) if !of.fields().is_empty() => {
                Self { printer: Some(Printer::of_fields(&of)), of: Some(of) }
            }
            other => Self::new(other),
        }
    }

    pub fn write(&self, out: &mut Vec<u8>, bytes: &[u8]) {
        match &self.printer {
            Some(printer) => printer.print(out, bytes),
            None => out.extend(bytes.iter().copied().flat_map(hex_pair)),
        }
    }

    /// The sum of the copies of an integer.
    pub fn total(&self, copies: &[u8], size: u32) -> Option<i128> {
        let of = self.of.as_ref().filter(|of| of.is_integer())?;
        let copies = copies.chunks(size.max(1) as usize);
        Some(of.sum(copies.filter_map(|copy| of.read(copy)?.as_integer())))
    }
}

/// The entries in order of their keys, without an array's empty slots.
pub(super) fn by_key<'a>(map: &'a SavedMap, keys: &Column) -> Vec<MapEntry<'a>> {
    let is_shown = |(_, value): &MapEntry| map.kind != MapKind::Array || !is_zero(value);
    let mut entries: Vec<_> = map.iter().filter(is_shown).collect();
    entries.sort_by_cached_key(|&(key, _)| (keys.total(key, map.key_size), key));
    entries
}

/// Ends a map's text if it has grown too long since `start`.
pub(super) fn is_cut(out: &mut Vec<u8>, start: usize) -> bool {
    let is_full = out.len() - start > MAX_TEXT;
    if is_full {
        put(out, format_args!("  (the rest is left out after {} MiB of text)\n", MAX_TEXT >> 20));
    }
    is_full
}

pub(super) fn write(out: &mut Vec<u8>, map: &SavedMap) {
    let (keys, values) = (Column::of_keys(map), Column::new(map.value_or_integer()));
    let (start, size) = (out.len(), map.value_size as usize);
    if let Some(section) = map.value_type.as_ref().filter(|_| map.kind == MapKind::Globals) {
        let variables = map.iter().flat_map(|(_, bytes)| {
            section.fields().iter().map(move |field| (field, &bytes[..size]))
        });
        for (field, bytes) in variables {
            let Some(value) = FieldRef::whole(section).field(field).read(bytes) else { continue };
            put(out, format_args!("  {} = ", escaped(&field.name)));
            value.write(out);
            out.push(b'\n');
            if is_cut(out, start) {
                break;
            }
        }
        return;
    }

    let mut entries = by_key(map, &keys);
    if map.kind == MapKind::Hash {
        entries.sort_by_cached_key(|(_, copies)| Reverse(values.total(copies, map.value_size)));
    }
    let adder = values.printer.as_ref().filter(|_| values.of.as_ref().is_some_and(can_be_added));
    for (key, copies) in entries {
        let is_apart = adder.is_none() && map.copies > 1;
        for (cpu, copy) in copies.chunks(if is_apart { size } else { copies.len() }).enumerate() {
            if is_apart && is_zero(copy) && (cpu > 0 || !is_zero(copies)) {
                continue;
            }
            out.extend_from_slice(b"  [");
            keys.write(out, key);
            if is_apart {
                put(out, format_args!("] on CPU {cpu} = "))
            } else {
                out.extend_from_slice(b"] = ")
            }
            match adder {
                Some(printer) => printer.print_sum(out, copy, size),
                None => values.write(out, copy),
            }
            out.push(b'\n');
            if is_cut(out, start) {
                return;
            }
        }
    }
}

fn is_zero(bytes: &[u8]) -> bool {
    bytes.iter().all(|&byte| byte == 0)
}

fn can_be_added(of: &Type) -> bool {
    match of.shape() {
        Shape::Array { element, .. } => !element.is_byte() && can_be_added(element),
        Shape::Struct(fields) => !of.has_overlap() && fields.iter().all(|it| can_be_added(&it.of)),
        // A big-endian integer is an address or a port, so adding it up makes no sense.
        _ => of.is_integer() && !of.is_big_endian(),
    }
}
