//! The C types of a BPF object's output, variables and maps, and values of them.
//!
//! A [`Catalog`] finds [`Type`]s in an object. Those of its output travel in a recording as a
//! [`Payload`], and those of its maps in a [`SavedMap`]. Bytes of a type are read as a [`Value`],
//! printed by a [`Printer`] and set by [`assign`]. Nothing here makes a system call.

mod assign;
mod kernel_types;
mod object;
mod payload;
mod place;
mod printer;
mod saved;
mod types;
mod value;
mod wire;

pub use assign::{AssignError, assign, assign_integer, assign_key};
pub use kernel_types::KernelTypes;
pub use object::{Catalog, Inference, MapTypes, TypeError, Variable};
pub use payload::{Payload, PayloadPrinter, Variant};
pub use place::{PathError, Place};
pub use printer::Printer;
pub use saved::{MapKind, NotAHistogram, SavedMap, Style, write_bars};
pub use types::{Field, Shape, Type};
pub use value::{Elements, Fields, Value};
pub use wire::Malformed;

/// A name from an object or a user, fit for a terminal.
fn escaped(name: &str) -> String {
    let mut text = Vec::new();
    probeline_tracepoint::escape_into(&mut text, name.as_bytes());
    String::from_utf8_lossy(&text).into()
}

/// Names for a message.
fn listed<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    const MOST: usize = 40;
    let mut names = names.into_iter();
    let mut shown: Vec<_> = names.by_ref().take(MOST).map(escaped).collect();
    match names.count() {
        0 if shown.is_empty() => return "none".into(),
        0 => {}
        more => shown.push(format!("and {more} more")),
    }
    shown.join(", ")
}
