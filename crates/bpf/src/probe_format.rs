//! The format that tracefs would give a probe.
//!
//! A probe that is created through `perf_event_open` has no format in tracefs, but readers require
//! one.

use std::fmt::Write;

pub(crate) use probeline_perf_data::tracepoint::FAULTS;
use probeline_symbols::probes::fetch::{Argument, Shape};

/// The most fields that a probe may have: one for each bit of [`FAULTS`].
pub const MOST_FIELDS: usize = 64;

/// What is printed in front of a probe's arguments.
#[derive(Clone, Copy)]
pub enum Heading {
    /// The first field: `(ADDRESS)`.
    Entry,
    /// The first two: `(FUNCTION <- CALLER)`.
    Return,
    /// The first, which is a string.
    Text,
    /// Nothing.
    None,
}

/// The fields that a probe's format is made from, given those at each of its places. A field gets a
/// mark for a failed read if the read can fail at any place.
pub fn merge<'a>(mut places: impl Iterator<Item = &'a [Argument]>) -> Option<Vec<Argument>> {
    let mut merged = places.next()?.to_vec();
    for fields in places {
        for (known, field) in merged.iter_mut().zip(fields).filter(|(_, it)| it.fetch.can_fail()) {
            known.clone_from(field);
        }
    }
    Some(merged)
}

/// The text of the format. Only the first [`MOST_FIELDS`] of `fields` are in it.
pub fn text(name: &str, id: u16, heading: Heading, fields: &[Argument]) -> String {
    let fields = &fields[..fields.len().min(MOST_FIELDS)];
    let (mut print, headed) = match heading {
        Heading::Entry => ("(%lx)".to_owned(), 1),
        Heading::Return => ("(%lx <- %lx)".to_owned(), 2),
        Heading::Text => ("%s".to_owned(), 1),
        Heading::None => (String::new(), 0),
    };
    let mut layout = Fields { text: format!("name: {name}\nID: {id}\nformat:\n"), end: 0 };
    layout.add("unsigned short", "common_type", 2, false);
    layout.add("unsigned char", "common_flags", 1, false);
    layout.add("unsigned char", "common_preempt_count", 1, false);
    layout.add("int", "common_pid", 4, true);
    layout.text.push('\n');

    let (mut values, mut has_faults) = (String::new(), false);
    for (number, Argument { name, fetch, shape, .. }) in fields.iter().enumerate() {
        let long = |size| if size == 8 { "L" } else { "" };
        let (c_type, size, conversion) = match *shape {
            Shape::Signed(size) => {
                (format!("s{}", 8 * size), size, signed_conversion(size).to_owned())
            }
            Shape::Unsigned(size) => (format!("u{}", 8 * size), size, format!("%{}u", long(size))),
            Shape::Hex(_) if number < headed => ("unsigned long".to_owned(), 8, String::new()),
            Shape::Hex(size) => (format!("u{}", 8 * size), size, format!("0x%{}x", long(size))),
            Shape::String(_) => ("__data_loc char[]".to_owned(), 4, "\\\"%s\\\"".to_owned()),
        };
        let is_string = matches!(shape, Shape::String(_));
        layout.add(&c_type, name, size.into(), matches!(shape, Shape::Signed(_)));
        values +=
            &if is_string { format!(", __get_str({name})") } else { format!(", REC->{name}") };
        if number < headed {
            continue;
        }
        let _ = write!(print, " {name}={conversion}");
        if is_string || fetch.can_fail() {
            has_faults = true;
            print += "%s";
            let _ =
                write!(values, ", (REC->{FAULTS} & {:#x}) ? \"(fault)\" : \"\"", 1_u64 << number);
        }
    }
    if has_faults {
        layout.add("u64", FAULTS, 8, false);
    }
    format!("{}\nprint fmt: \"{print}\"{values}\n", layout.text)
}

fn signed_conversion(size: u8) -> &'static str {
    match size {
        1 => "%hhd",
        2 => "%hd",
        4 => "%d",
        _ => "%Ld",
    }
}

struct Fields {
    text: String,
    end: usize,
}

impl Fields {
    /// Unlike the kernel's, fields are aligned, since the verifier demands that on the stack.
    fn add(&mut self, c_type: &str, name: &str, size: usize, signed: bool) {
        let (offset, signed) = (self.end.next_multiple_of(size), u8::from(signed));
        let _ = writeln!(
            self.text,
            "\tfield:{c_type} {name};\toffset:{offset};\tsize:{size};\tsigned:{signed};"
        );
        self.end = offset + size;
    }
}
