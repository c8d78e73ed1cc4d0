//! Comparisons of strings.

use probeline_ctypes::payload::text::until_nul;

use crate::SyntaxError;
use crate::filter::parser::{Comparison, Operator};

/// The kernel keeps this many bytes of a thread's name.
pub const LONGEST_NAME: usize = 15;

/// A test of a text.
#[derive(Clone, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "they stand for ==, != and ~")]
pub enum TextTest {
    Is(String),
    IsNot(String),
    Matches(glob::Pattern),
}

/// In the kernel's patterns, a backslash outside brackets makes the next character plain.
fn without_escapes(pattern: &str) -> String {
    let (mut plain, mut rest, mut is_in_brackets) = (String::new(), pattern.chars(), false);
    while let Some(next) = rest.next() {
        if next == '\\' && !is_in_brackets {
            plain += &glob::Pattern::escape(&String::from_iter(rest.next()));
        } else {
            is_in_brackets = next == '[' || (is_in_brackets && next != ']');
            plain.push(next);
        }
    }
    plain
}

impl TextTest {
    pub(super) fn new(typed: &Comparison) -> Result<Self, SyntaxError> {
        let mut text = typed.value.text.to_owned();
        match typed.operator {
            Operator::Equal => Ok(Self::Is(text)),
            Operator::NotEqual => Ok(Self::IsNot(text)),
            Operator::Matches => {
                // The glob crate gives `**` a special meaning for paths, which a filter does not
                // have.
                while text.contains("**") {
                    text = text.replace("**", "*");
                }
                let pattern = glob::Pattern::new(&without_escapes(&text));
                pattern.map(Self::Matches).map_err(|error| typed.value.fault(error.msg))
            }
            _ => Err(typed.wrong_operator("==, != and ~")),
        }
    }

    /// Some bytes, and whether a text passes by starting with them or by not doing so. A text
    /// includes its NUL. `None` for a pattern that is more than a text or the start of one.
    pub fn as_prefix(&self) -> Option<(Vec<u8>, bool)> {
        let whole = |text: &str| [text.as_bytes(), &[0]].concat();
        match self {
            Self::Is(text) => Some((whole(text), true)),
            Self::IsNot(text) => Some((whole(text), false)),
            Self::Matches(pattern) => {
                let pattern = pattern.as_str();
                match pattern.split_at(pattern.find(['*', '?', '[']).unwrap_or(pattern.len())) {
                    (text, "") => Some((whole(text), true)),
                    (start, "*") if !start.is_empty() => Some((start.into(), true)),
                    _ => None,
                }
            }
        }
    }

    /// The text ends at its first NUL.
    pub fn passes(&self, text: &[u8]) -> bool {
        let text = until_nul(text);
        match self {
            Self::Is(own) => text == own.as_bytes(),
            Self::IsNot(own) => text != own.as_bytes(),
            Self::Matches(pattern) => pattern.matches(&String::from_utf8_lossy(text)),
        }
    }
}
