//! Writes long JSON arrays without holding them in memory.

use std::io::{self, Write};

use serde_json::Value;

/// Writes `,"name":[…]`, as a further member of an object that is already open.
pub(crate) fn write_array<T: Into<Value>>(
    out: &mut dyn Write,
    name: &str,
    items: impl IntoIterator<Item = T>,
) -> io::Result<()> {
    write!(out, ",\"{name}\":[")?;
    for (index, item) in items.into_iter().enumerate() {
        if index > 0 {
            out.write_all(b",")?;
        }
        serde_json::to_writer(&mut *out, &item.into())?;
    }
    out.write_all(b"]")
}

/// The text of an object that has members, without its closing brace.
pub(crate) fn open_object(object: &Value) -> String {
    let mut text = object.to_string();
    text.pop();
    text
}
