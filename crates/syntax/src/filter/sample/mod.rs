//! Filters on the terms of a sample.

mod terms;

use probeline_perf_data::Sample;

pub use self::terms::{TERMS, Term, Word};
use crate::filter::parser::{Comparison, Operator};
use crate::filter::value::{LONGEST_NAME, TextTest};
use crate::filter::{Expression, parser};
use crate::number::{Dimension, quantity};
use crate::{SyntaxError, suggestion};

/// A comparison of one term.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Test {
    /// What is compared.
    pub term: &'static Term,
    pub(crate) condition: Condition,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Condition {
    Number(Operator, u64),
    Name(TextTest),
}

/// Parses a filter. `cgroup_id` finds a cgroup by its path, or says why it cannot.
pub fn parse(
    text: &str,
    cgroup_id: &dyn Fn(&str) -> Result<u64, String>,
) -> Result<Expression<Test>, SyntaxError> {
    parser::parse(text, |typed| bind(typed, cgroup_id))
}

pub(super) fn bind(
    typed: &Comparison,
    cgroup_id: &dyn Fn(&str) -> Result<u64, String>,
) -> Result<Test, SyntaxError> {
    let term = term(typed)?;
    let condition = match term.word {
        Word::NameStart => Condition::Name(name(typed)?),
        Word::Cgroup if typed.operator.is_equality() => {
            let id = cgroup_id(typed.value.text).map_err(|reason| typed.value.fault(reason))?;
            Condition::Number(typed.operator, id)
        }
        Word::Cgroup => return Err(typed.wrong_operator("== and !=")),
        _ => Condition::Number(typed.operator, number(term, typed)?),
    };
    Ok(Test { term, condition })
}

fn term(typed: &Comparison) -> Result<&'static Term, SyntaxError> {
    let name = typed.name.text;
    TERMS.iter().find(|term| term.name.eq_ignore_ascii_case(name)).ok_or_else(|| {
        let names: Vec<_> = TERMS.iter().map(|term| term.name).collect();
        let advice = suggestion(name, &names)
            .unwrap_or_else(|| format!("The terms are {}.", names.join(", ")));
        typed.name.fault(format!("unknown term '{name}'\n{advice}"))
    })
}

fn name(typed: &Comparison) -> Result<TextTest, SyntaxError> {
    let text = typed.value.text;
    if typed.operator.is_equality() && text.len() > LONGEST_NAME {
        let start = &text[..text.floor_char_boundary(LONGEST_NAME)];
        return Err(typed.value.fault(format!(
            "the kernel keeps only {LONGEST_NAME} bytes of a name\nWrite comm ~ \"{start}*\"."
        )));
    }
    TextTest::new(typed)
}

fn number(term: &'static Term, typed: &Comparison) -> Result<u64, SyntaxError> {
    typed.require_numeric_operator()?;
    let text = typed.value.text;
    let dimension = Dimension::of_name(term.name);
    // As in perf, any constant goes with any term.
    let mut constants = [term].into_iter().chain(&TERMS).flat_map(|term| term.constants);
    let constant = constants.find(|(name, _)| name.eq_ignore_ascii_case(text));
    constant.map(|&(_, value)| value).or_else(|| quantity(text, dimension)).ok_or_else(|| {
        let own: Vec<_> = term.constants.iter().map(|&(name, _)| name).collect();
        let advice = if own.is_empty() {
            dimension.examples().to_owned()
        } else {
            format!("The constants of {} are {}.", term.name, own.join(", "))
        };
        typed.value.fault(format!("'{text}' is not an unsigned 64-bit number\n{advice}"))
    })
}

impl Test {
    /// Whether only the kernel can evaluate it, because no record holds the value of its term.
    pub fn needs_kernel(&self) -> bool {
        matches!(self.term.word, Word::Uid | Word::Gid)
    }

    /// Tests a sample of the thread with this name. It must not [need the kernel](Self::needs_kernel).
    pub fn passes(&self, sample: &Sample, name: &[u8]) -> bool {
        match &self.condition {
            Condition::Name(test) => test.passes(name),
            &Condition::Number(operator, value) => (self.term.word.of(sample))
                .is_some_and(|word| operator.compare(self.term.extract(word).into(), value.into())),
        }
    }
}
