//! Errors that point into an `-e` argument, laid out as perf lays them out.

use std::fmt::{self, Display};

use probeline_host::diagnostics::wants_details;
use probeline_syntax::SyntaxError;
use probeline_sys::bpf::LibbpfError;

/// A place in an `-e` argument.
#[derive(Clone, Debug, Default)]
pub struct Span {
    /// The whole argument.
    pub argument: String,
    /// The byte in it.
    pub offset: usize,
}

impl Span {
    /// The first line of `message` goes under the place, and the others below as advice.
    pub fn error(&self, message: impl Display) -> EventError {
        EventError { subject: "event", span: self.clone(), message: format!("{message:#}") }
    }

    /// Another place in the same argument.
    pub fn at(&self, offset: usize) -> Self {
        Self { argument: self.argument.clone(), offset }
    }

    /// The parser's error, at its place in the argument.
    pub fn syntax(&self, error: SyntaxError) -> EventError {
        self.at(error.offset).error(error.message)
    }
}

/// An error that is shown under the argument that caused it.
#[derive(Debug)]
pub struct EventError {
    subject: &'static str,
    span: Span,
    message: String,
}

impl EventError {
    /// Marks the error as one in a `--filter` argument.
    pub fn in_filter(self) -> Self {
        Self { subject: "filter", ..self }
    }
}

/// The first line of an error, without the argument that caused it.
pub fn reason_of(error: &anyhow::Error) -> String {
    let text = error.downcast_ref().map_or(error.to_string(), |it: &EventError| it.message.clone());
    text.lines().next().unwrap_or_default().to_owned()
}

impl std::error::Error for EventError {}

impl Display for EventError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lead = format!("{} syntax error: '", self.subject);
        let Span { argument, offset } = &self.span;
        let column = lead.len() + argument.char_indices().take_while(|(at, _)| at < offset).count();
        let (reason, advice) = self.message.split_once('\n').unwrap_or((&self.message, ""));
        write!(f, "{lead}{argument}'\n{:column$}\\___ {reason}", "")?;
        if advice.is_empty() { Ok(()) } else { write!(f, "\n\n{advice}") }
    }
}

/// `reason`, and on the next line `advice` if there is any.
pub fn with_advice(reason: impl Display, advice: Option<String>) -> String {
    format!("{reason}\n{}", advice.unwrap_or_default())
}

/// libbpf's first warning, which is nearest to the cause, and with `-v` all of them.
pub fn libbpf_reason(error: &LibbpfError) -> String {
    let first = error.log.lines().next().map(|line| line.trim_start_matches("libbpf: ").to_owned());
    format!(
        "{}\n{}",
        first.unwrap_or_else(|| error.cause.to_string()),
        details(&error.log, "libbpf's")
    )
}

/// A log if details are wanted, and otherwise how to see it.
pub fn details(log: &str, whose: &str) -> String {
    if wants_details() { log.to_owned() } else { format!("Add -v to see {whose} whole log.") }
}
