//! What a name is compared with: a number with a unit, or a text.

use probeline_payload::text::until_nul;
use probeline_syntax::{SyntaxError, number};

use crate::parser::{Comparison, Operator};

/// The kernel keeps this many bytes of a thread's name.
pub const LONGEST_NAME: usize = 15;
pub const NUMBER_EXAMPLES: &str = "Numbers look like 4096, 0x1000, 4k or 1.5ms.";

/// A number whose unit, if it has one, makes it whole. Times become nanoseconds.
pub fn quantity(text: &str) -> Option<u64> {
    if let Some(plain) = number::unsigned(text) {
        return Some(plain);
    }
    let (digits, unit) = text.split_at(text.find(char::is_alphabetic)?);
    let scale: u128 = match &*unit.to_lowercase() {
        "ns" | "b" => 1,
        "us" | "µs" | "μs" => 1_000,
        "ms" => 1_000_000,
        "s" => 1_000_000_000,
        "k" | "kb" | "kib" => 1 << 10,
        "m" | "mb" | "mib" => 1 << 20,
        "g" | "gb" | "gib" => 1 << 30,
        "t" | "tb" | "tib" => 1 << 40,
        _ => return None,
    };
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    let scaled = u128::from(number::unsigned(&[whole, fraction].concat())?) * scale;
    let divisor = 10_u128.checked_pow(fraction.len().try_into().ok()?)?;
    (scaled / divisor).try_into().ok().filter(|_| scaled.is_multiple_of(divisor))
}

/// A test of a text.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum TextTest {
    Is(String),
    IsNot(String),
    Matches(glob::Pattern),
}

impl TextTest {
    pub fn new(typed: &Comparison) -> Result<Self, SyntaxError> {
        let mut text = typed.value.text.to_owned();
        match typed.operator {
            Operator::Equal => Ok(Self::Is(text)),
            Operator::NotEqual => Ok(Self::IsNot(text)),
            Operator::Matches => {
                // In a path two stars mean more than one, but not here.
                while text.contains("**") {
                    text = text.replace("**", "*");
                }
                let pattern = glob::Pattern::new(&text);
                pattern.map(Self::Matches).map_err(|error| typed.value.fault(error.msg))
            }
            _ => Err(typed.wrong_operator("==, != and ~")),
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
