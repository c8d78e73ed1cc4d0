//! Errors that point into an `-e` argument, laid out as perf lays them out.

use std::fmt::{self, Display};

use probeline_syntax::SyntaxError;

/// A place in an `-e` argument.
#[derive(Clone, Debug)]
pub struct Place {
    pub argument: String,
    pub offset: usize,
}

impl Place {
    /// The first line of `message` goes under the place, and the others below as advice.
    pub fn fault(&self, message: impl Display) -> EventError {
        EventError { subject: "event", place: self.clone(), message: format!("{message:#}") }
    }

    /// Another place in the same argument.
    pub fn at(&self, offset: usize) -> Self {
        Self { argument: self.argument.clone(), offset }
    }

    pub fn syntax(&self, error: SyntaxError) -> EventError {
        self.at(error.offset).fault(error.message)
    }
}

#[derive(Debug)]
pub struct EventError {
    subject: &'static str,
    place: Place,
    message: String,
}

impl EventError {
    /// The same fault, in a `--filter` argument.
    pub fn in_filter(self) -> Self {
        Self { subject: "filter", ..self }
    }
}

impl std::error::Error for EventError {}

impl Display for EventError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lead = format!("{} syntax error: '", self.subject);
        let Place { argument, offset } = &self.place;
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
