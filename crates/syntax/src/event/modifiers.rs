//! The letters after an event's colon or closing slash.

use crate::SyntaxError;

const LETTERS: &str = "ukhGHpPIDeSW";
/// perf's modifiers for counting through BPF and for retirement latencies.
const COUNTING_LETTERS: &str = "bR";
const MAX_PRECISION: usize = 3;

/// A checked string of modifier letters.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Modifiers(String);

impl Modifiers {
    pub(super) fn parse(text: &str, offset: usize) -> Result<Self, SyntaxError> {
        for (index, letter) in text.char_indices() {
            let earlier = text[..index].matches(letter).count();
            let fault = if COUNTING_LETTERS.contains(letter) {
                format!("perf's modifier '{letter}' is not supported")
            } else if !LETTERS.contains(letter) {
                format!("unknown modifier '{letter}'; the modifiers are {LETTERS}")
            } else if letter == 'p' && earlier == MAX_PRECISION {
                "the highest precision is 'ppp'".to_owned()
            } else if letter != 'p' && earlier > 0 {
                format!("modifier '{letter}' is repeated")
            } else {
                continue;
            };
            return Err(SyntaxError::new(offset + index, fault));
        }
        Ok(Self(text.to_owned()))
    }

    /// Whether `text` is more likely modifiers than the name of a tracepoint.
    pub(super) fn could_be(text: &str) -> bool {
        text.chars().all(|letter| LETTERS.contains(letter) || COUNTING_LETTERS.contains(letter))
    }

    pub(super) fn add(&mut self, group: &Self) {
        let added: String = group.0.chars().filter(|&l| l == 'p' || !self.has(l)).collect();
        self.0 += &added;
    }

    /// Whether `letter` was given.
    pub fn has(&self, letter: char) -> bool {
        self.0.contains(letter)
    }

    /// The number of `p`s.
    pub fn precision(&self) -> u8 {
        self.0.matches('p').count().min(MAX_PRECISION) as u8
    }

    /// The letters.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}
