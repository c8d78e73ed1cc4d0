//! Turns a payload into the text that its format describes.

use std::sync::Arc;

use crate::tracepoint::compile::compile;
use crate::tracepoint::field_list::FieldList;
use crate::tracepoint::tree::{Sample, Template};
use crate::tracepoint::{CompileError, ConstantStrings, Field, Format, KernelSymbols, Machine};

/// Prints the payloads of one tracepoint, as `perf script` does.
///
/// Expressions have C's meaning, as they do in the kernel, so a negative `short` stays negative
/// where perf shows it as a large number. Strings pass through [`escape_into`](probeline_ctypes::payload::text::escape_into).
///
/// Every field prints as `name=value` instead when the format needs something that only the kernel
/// has, such as a variable or a function, when the payload is too short, or past a limit:
///
/// | Limit | Value |
/// | --- | --- |
/// | Arguments | 1,024 |
/// | Nesting of an expression | 128 |
/// | Operators in one argument that depend on the payload | 512 |
/// | A string literal | 16 KiB |
/// | A width, or a number's precision | 4,096 |
/// | A sample's text | 1 MiB |
#[derive(Debug)]
pub struct Printer {
    template: Result<Template, CompileError>,
    fields: FieldList,
    machine: Machine,
    strings: Arc<ConstantStrings>,
}

impl Printer {
    /// Compiles a format.
    pub fn new(format: &Format, machine: Machine, strings: Arc<ConstantStrings>) -> Self {
        let fields = FieldList::new(format, machine);
        Self { template: compile(format, machine), fields, machine, strings }
    }

    /// Why every payload prints as `name=value`, if that is so.
    pub fn compile_error(&self) -> Option<&CompileError> {
        self.template.as_ref().err()
    }

    /// Appends one field as the format prints it, if it prints it as a number by itself.
    pub fn print_number(&self, out: &mut Vec<u8>, field: &Field, payload: &[u8]) -> Option<()> {
        let sample = Sample { payload, machine: self.machine, strings: &self.strings };
        self.template.as_ref().ok()?.print_number(out, field.offset, &sample)
    }

    /// Appends a payload's text, adding no newline. The payload starts at `common_type`.
    pub fn print(&self, out: &mut Vec<u8>, payload: &[u8], symbols: &mut KernelSymbols<'_>) {
        let sample = Sample { payload, machine: self.machine, strings: &self.strings };
        let start = out.len();
        let template = self.template.as_ref().ok();
        if template.and_then(|template| template.print(out, &sample, symbols)).is_none() {
            out.truncate(start);
            self.fields.print(out, &sample);
        }
    }
}
