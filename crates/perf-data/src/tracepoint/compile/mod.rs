//! Compiles a `print fmt`: a printf format string, then C expressions over the fields.

mod helpers;
mod lexer;
mod parser;
mod printf;
mod value;

use crate::tracepoint::tree::Template;
use crate::tracepoint::{Format, Machine};

/// Why a format's `print fmt` cannot be evaluated outside the kernel.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CompileError {
    /// It uses a variable, a function or a field that the format does not define.
    #[error("`{0}` is not defined")]
    Undefined(String),
    /// It is not C, or not the part of C that expressions are made of.
    #[error("expected {0}")]
    Expected(&'static str),
    /// It has a printf conversion that is not known.
    #[error("the conversion {0:?} is not supported")]
    Conversion(String),
    /// It is past one of the limits that [`Printer`](crate::tracepoint::Printer) lists.
    #[error("it is past the limit on {0}")]
    Limit(&'static str),
}

type Result<T> = std::result::Result<T, CompileError>;

pub fn compile(format: &Format, machine: Machine) -> Result<Template> {
    let tokens = lexer::tokenize(&format.print_fmt, machine)?;
    let (text, arguments) = parser::Parser::new(&tokens, format, machine).print_fmt()?;
    printf::template(&text, arguments, machine)
}
