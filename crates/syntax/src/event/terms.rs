//! What the terms between an event's slashes mean.

use std::ops::RangeInclusive;

use super::Term;
use crate::{SyntaxError, number};

/// The terms that any event takes, for suggestions.
pub const COMMON: &[&str] = &[
    "name",
    "period",
    "freq",
    "time",
    "call-graph",
    "stack-size",
    "max-stack",
    "inherit",
    "no-inherit",
    "overwrite",
    "no-overwrite",
    "branch_type",
];

/// Positions are bit numbers in `branch_sample_type`.
const BRANCH_TYPES: &[&str] = &[
    "u",
    "k",
    "hv",
    "any",
    "any_call",
    "any_ret",
    "ind_call",
    "abort_tx",
    "in_tx",
    "no_tx",
    "cond",
    "stack",
    "ind_jmp",
    "call",
    "no_flags",
    "no_cycles",
    "save_type",
    "hw_index",
    "priv",
];

/// The branch type `any`.
pub const ANY_BRANCH: u64 = 1 << 3;

/// How often an event takes a sample.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rate {
    /// Once in this many occurrences.
    Period(u64),
    /// This many times a second.
    Frequency(u64),
}

/// How a sample's callers are found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CallGraph {
    /// They are not.
    Off,
    /// As [`Self::Full`] for an event that can afford that. For any other, the recorder unwinds a
    /// small copy, and follows frame pointers from there.
    Auto,
    /// The recorder unwinds a large copy of the stack.
    Full,
    /// The kernel follows frame pointers.
    FramePointer,
    /// The top of the stack is copied, and unwound when it is read.
    Dwarf,
    /// The processor keeps the calls in user space that have not returned.
    Branches,
}

/// The common terms of one event. The command line's options fill in what is `None`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[expect(missing_docs, reason = "each is named after its term")]
pub struct Settings {
    pub name: Option<String>,
    pub rate: Option<Rate>,
    pub time: Option<bool>,
    pub call_graph: Option<CallGraph>,
    pub stack_size: Option<u32>,
    pub max_stack: Option<u16>,
    pub inherit: Option<bool>,
    pub overwrite: Option<bool>,
    pub branch_type: Option<u64>,
}

impl CallGraph {
    /// Parses a mode's name.
    pub fn parse(mode: &str) -> Result<Self, String> {
        match mode {
            "auto" => Ok(Self::Auto),
            "full" => Ok(Self::Full),
            "fp" => Ok(Self::FramePointer),
            "dwarf" => Ok(Self::Dwarf),
            "no" => Ok(Self::Off),
            "lbr" => Ok(Self::Branches),
            _ => Err(format!("unknown call graph mode '{mode}'; use full, auto, fp, dwarf or lbr")),
        }
    }
}

/// The most bytes of stack that a sample can copy.
pub const LARGEST_STACK: u32 = u16::MAX as u32 & !7;

/// Checks how many bytes of stack a sample copies, and rounds up to whole words.
pub fn stack_size(text: &str) -> Result<u32, String> {
    number::unsigned(text)
        .filter(|size| (1..=LARGEST_STACK.into()).contains(size))
        .map(|size| size.next_multiple_of(8) as u32)
        .ok_or_else(|| {
            format!("the stack size must be from 1 to {LARGEST_STACK} bytes, without a unit")
        })
}

impl Settings {
    /// Takes the common terms, and returns the others. Of two that conflict, the later wins.
    pub fn take(terms: &[Term]) -> Result<(Self, Vec<&Term>), SyntaxError> {
        let mut settings = Self::default();
        let mut others = Vec::new();
        for term in terms {
            match term.key.as_str() {
                "name" => settings.name = Some(term.text()?.to_owned()),
                "period" => {
                    settings.rate = Some(Rate::Period(term.number_in(1..=i64::MAX as u64)?))
                }
                "freq" => settings.rate = Some(Rate::Frequency(term.number_in(1..=u64::MAX)?)),
                "time" => settings.time = Some(term.flag()?),
                "call-graph" => settings.call_graph = Some(term.parse_with(CallGraph::parse)?),
                "stack-size" => settings.stack_size = Some(term.parse_with(stack_size)?),
                "max-stack" => settings.max_stack = Some(term.number_in(1..=0xffff)? as u16),
                "inherit" => settings.inherit = Some(term.flag()?),
                "no-inherit" => settings.inherit = Some(!term.flag()?),
                "branch_type" => settings.branch_type = Some(term.parse_with(branch_type)?),
                "overwrite" => settings.overwrite = Some(term.flag()?),
                "no-overwrite" => settings.overwrite = Some(!term.flag()?),
                "nr" | "percore" | "aux-output" | "aux-sample-size" => {
                    return Err(term.fault(format!("perf's term '{}' is not supported", term.key)));
                }
                _ => others.push(term),
            }
        }
        Ok((settings, others))
    }
}

/// Reads such a list as `any_call,u`, for an attr's `branch_sample_type`.
pub fn branch_type(names: &str) -> Result<u64, String> {
    const PRIVILEGE_LEVELS: u64 = 0b111;
    if names == "no" {
        return Ok(0);
    }
    let mut mask = 0;
    for name in names.split(',') {
        let bit = BRANCH_TYPES.iter().position(|known| name.eq_ignore_ascii_case(known));
        let known = || BRANCH_TYPES.join(", ");
        mask |= 1 << bit.ok_or_else(|| format!("unknown branch type '{name}'; use {}", known()))?;
    }
    Ok(if mask & !PRIVILEGE_LEVELS == 0 { mask | ANY_BRANCH } else { mask })
}

impl Term {
    /// An error that points at this term.
    pub fn fault(&self, message: impl Into<String>) -> SyntaxError {
        SyntaxError::new(self.offset, message)
    }

    /// The value, which must be there.
    pub fn text(&self) -> Result<&str, SyntaxError> {
        (self.value.as_deref().filter(|value| !value.is_empty()))
            .ok_or_else(|| self.fault(format!("'{0}' requires a value, as in {0}=VALUE", self.key)))
    }

    /// The value as a number; a term with no value is 1.
    pub fn number_in(&self, range: RangeInclusive<u64>) -> Result<u64, SyntaxError> {
        let value = self.value.as_deref().map_or(Some(1), number::unsigned);
        value.filter(|value| range.contains(value)).ok_or_else(|| {
            let (first, last) = range.into_inner();
            self.fault(format!("'{}' requires a number from {first} to {last}", self.key))
        })
    }

    /// The value as 0 or 1.
    pub fn flag(&self) -> Result<bool, SyntaxError> {
        Ok(self.number_in(0..=1)? == 1)
    }

    fn parse_with<T>(&self, parse: fn(&str) -> Result<T, String>) -> Result<T, SyntaxError> {
        parse(self.text()?).map_err(|message| self.fault(message))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn term(text: &str) -> Term {
        let (key, value) = text.split_once('=').map_or((text, None), |(k, v)| (k, Some(v.into())));
        Term { offset: 7, key: key.into(), value }
    }

    #[test]
    fn common_terms_are_taken_and_the_rest_returned() {
        let terms = ["freq=9", "period=5", "no-inherit", "stack-size=9", "umask=1"].map(term);
        let (settings, others) = Settings::take(&terms).unwrap();
        let expected = Settings {
            rate: Some(Rate::Period(5)),
            inherit: Some(false),
            stack_size: Some(16),
            ..Settings::default()
        };
        assert_eq!((settings, others), (expected, vec![&terms[4]]));
    }

    #[test]
    fn terms_that_cannot_be_honoured_are_refused() {
        for bad in ["period=0", "time=2", "name", "call-graph=lb", "stack-size=65529", "nr"] {
            assert_eq!(Settings::take(&[term(bad)]).unwrap_err().offset, 7, "{bad}");
        }
    }
}
