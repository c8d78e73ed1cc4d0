//! The text of an address: `ip`, `sym`, `symoff`, `dso`, `dsoff` and `srcline`.

use probeline_analysis::{Frame, Location, file_name};
use probeline_ctypes::payload::text::escape_into;
use probeline_perf_data::kind::misc;

use super::fields::Fields;
use crate::text::Text;

/// The whole line of a frame in a call chain or, if not `in_chain`, the sampled address's part of one.
pub(super) fn text(frame: &Frame<'_>, fields: Fields, in_chain: bool) -> Box<[u8]> {
    let mut out = vec![if in_chain { b'\t' } else { b' ' }];
    out.hex(frame.address, 16, b' ');
    write_names(&mut out, frame, fields);
    if fields.contains(Fields::SRCLINE) {
        write_source_line(&mut out, frame);
    }
    out.put(if frame.inlined { " (inlined)" } else { "" });
    out.put(if in_chain { "\n" } else { "" });
    out.into()
}

pub(super) fn write_names(out: &mut Vec<u8>, frame: &Frame<'_>, fields: Fields) {
    if fields.contains(Fields::SYM) {
        out.push(b' ');
        write_symbol(out, frame.location, fields.contains(Fields::SYMOFF));
    }
    if fields.intersects(Fields::DSO | Fields::DSOFF) && !frame.inlined {
        write_object(out, frame, fields);
    }
}

pub(super) fn write_symbol(out: &mut Vec<u8>, location: Location<'_>, with_offset: bool) {
    let Some((name, offset)) = location.symbol else { return out.put("[unknown]") };
    escape_into(out, name.as_bytes());
    if with_offset {
        out.put("+0x");
        out.hex(offset, 0, b' ');
    }
}

pub(super) fn write_object(out: &mut Vec<u8>, frame: &Frame<'_>, fields: Fields) {
    out.put(" (");
    out.put(frame.location.object.unwrap_or("[unknown]"));
    // perf gives no offset into a kernel that it has symbols for.
    let is_listed = frame.cpumode == misc::KERNEL && frame.location.symbol.is_some();
    if fields.contains(Fields::DSOFF) && frame.location.object.is_some() && !is_listed {
        out.put("+0x");
        out.hex(frame.object_address, 0, b' ');
    }
    out.push(b')');
}

fn write_source_line(out: &mut Vec<u8>, frame: &Frame<'_>) {
    if let Some(source) = frame.line {
        out.put("\n  ");
        escape_into(out, file_name(source.path).as_bytes());
        out.push(b':');
        out.number(source.line);
    } else if let Some(object) = frame.location.object {
        out.put("\n  ");
        out.put(file_name(object));
        out.push(b'[');
        out.hex(frame.object_address, 0, b' ');
        out.push(b']');
    }
}
