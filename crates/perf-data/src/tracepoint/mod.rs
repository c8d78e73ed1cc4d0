//! Tracepoint formats: their fields, and the text that they print.
//!
//! A [`Printer`] is made in `compile`, which turns a format's `print fmt` into the typed nodes of
//! `tree`. Those are evaluated for each payload and write their text through `render`.
//!
//! ```
//! use probeline_perf_data::tracepoint::{TracingData, tracing_data};
//!
//! let format = "name: tick\nID: 7\nformat:\n\
//!     \tfield:u8 count;\toffset:0;\tsize:1;\tsigned:0;\n\n\
//!     print fmt: \"count=%u\", REC->count\n";
//! let stored = tracing_data::encode(4096, &[("demo", format)], b"");
//!
//! let data = TracingData::parse(&stored)?;
//! let printer = data.printer(7).expect("the format was stored");
//! let mut text = Vec::new();
//! printer.print(&mut text, &[42], &mut |_address, _out| None);
//! assert_eq!(text, b"count=42");
//! # Ok::<(), probeline_perf_data::tracepoint::TracingDataError>(())
//! ```

mod compile;
mod constant_strings;
mod faults;
mod field;
mod field_list;
mod format;
mod machine;
mod printer;
mod render;
pub mod tracing_data;
mod tree;

pub use compile::CompileError;
pub use constant_strings::ConstantStrings;
pub use faults::{FAULTS, FaultMark};
pub use field::{Field, FieldKind};
pub use format::{Format, FormatError};
pub use machine::Machine;
pub use printer::Printer;
pub use tracing_data::{Tracepoint, TracingData, TracingDataError};
pub use tree::KernelSymbols;
