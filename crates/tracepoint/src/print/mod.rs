//! Turns a payload into the text that its format describes.

mod fields;

use std::sync::Arc;

use crate::{ConstantStrings, Format, Machine};
use fields::FieldList;

/// Names kernel addresses for `%ps` and `%pS`.
///
/// Given an address, it appends the name of the symbol that holds it and returns the offset into
/// that symbol. For an unknown address it appends nothing and returns `None`.
pub type KernelSymbols<'a> = dyn FnMut(u64, &mut Vec<u8>) -> Option<u64> + 'a;

/// Prints the payloads of one tracepoint.
#[derive(Debug)]
pub struct Printer {
    fields: FieldList,
    machine: Machine,
    strings: Arc<ConstantStrings>,
}

impl Printer {
    /// Compiles a format.
    pub fn new(format: &Format, machine: Machine, strings: Arc<ConstantStrings>) -> Self {
        Self { fields: FieldList::new(format), machine, strings }
    }

    /// Appends a payload's text, with no newline. The payload starts at `common_type`.
    pub fn print(&self, out: &mut Vec<u8>, payload: &[u8], _symbols: &mut KernelSymbols<'_>) {
        self.fields.print(out, payload, self.machine, &self.strings);
    }
}
