//! Filters on what a BPF program sends: the fields of its payloads, and the terms of its samples.

use std::sync::Arc;

use probeline_ctypes::payload::{Field, Payload, Shape, Type, Value};
use probeline_perf_data::Sample;

use crate::filter::parser::{Comparison, Operator};
use crate::filter::sample::TERMS;
use crate::filter::{Expression, TextTest, fields, parser, sample};
use crate::{SyntaxError, suggestion};

/// A comparison of a term or of a field.
#[derive(Clone, Debug)]
#[expect(missing_docs, reason = "the names say it")]
pub enum Test {
    Term(sample::Test),
    Field(FieldTest),
}

/// A comparison that a payload without the field does not pass.
#[derive(Clone, Debug)]
pub struct FieldTest {
    payload: Arc<Payload>,
    /// The field in each of the payload's types.
    places: Vec<Option<Field>>,
    condition: Condition,
}

#[derive(Clone, Debug)]
enum Condition {
    Number(Operator, i128),
    Text(TextTest),
}

/// Parses a filter. A field that has a term's name is written with a dot in front.
pub fn parse(
    text: &str,
    payload: &Payload,
    cgroup_id: &dyn Fn(&str) -> Result<u64, String>,
) -> Result<Expression<Test>, SyntaxError> {
    let payload = Arc::new(payload.clone());
    parser::parse(text, |typed| {
        if TERMS.iter().any(|term| term.name.eq_ignore_ascii_case(typed.name.text)) {
            return sample::bind(typed, cgroup_id).map(Test::Term);
        }
        bind_field(typed, &payload).map(Test::Field)
    })
}

fn bind_field(typed: &Comparison, payload: &Arc<Payload>) -> Result<FieldTest, SyntaxError> {
    let path = typed.name.text.strip_prefix('.').unwrap_or(typed.name.text);
    let types = || payload.variants().iter().map(|variant| &variant.of);
    let places: Vec<_> = types().map(|of| of.place(path).ok()?.to_field()).collect();
    let Some(first) = places.iter().flatten().next() else {
        let mut names: Vec<_> = types().flat_map(Type::fields).map(|it| &*it.name).collect();
        names.sort_unstable();
        names.dedup();
        let advice = suggestion(path, names.iter().copied().chain(TERMS.iter().map(|it| it.name)))
            .unwrap_or_else(|| format!("Its fields are {}.", names.join(", ")));
        return Err(typed.name.fault(format!("the event has no term or field '{path}'\n{advice}")));
    };
    let number = |value| Condition::Number(typed.operator, value);
    let condition = match first.of.shape() {
        _ if first.of.is_byte_array() => Condition::Text(TextTest::new(typed)?),
        Shape::Enum { values, .. } if typed.value.text.starts_with(char::is_alphabetic) => {
            typed.require_numeric_operator()?;
            let found = values.iter().find(|(name, _)| name == typed.value.text);
            number(found.map(|&(_, value)| value.into()).ok_or_else(|| {
                let names = values.iter().map(|(name, _)| name.as_str());
                let advice = suggestion(typed.value.text, names).unwrap_or_default();
                typed.value.fault(format!("{path} has no such value\n{advice}").trim_end())
            })?)
        }
        Shape::Bool if let Ok(truth) = typed.value.text.parse::<bool>() => {
            typed.require_numeric_operator()?;
            number(truth.into())
        }
        _ if first.of.is_whole_number() || *first.of.shape() == Shape::Pointer => {
            let is_signed = places.iter().flatten().any(|it| it.of.is_signed());
            number(fields::integer(typed, is_signed)?)
        }
        _ => return Err(typed.name.fault(format!("{path} is neither an integer nor a string"))),
    };
    Ok(FieldTest { payload: Arc::clone(payload), places, condition })
}

impl Test {
    /// Tests a sample of the thread with this name.
    pub fn passes(&self, sample: &Sample, name: &[u8]) -> bool {
        match self {
            Self::Term(test) => test.passes(sample, name),
            Self::Field(test) => test.passes(sample.raw) == Some(true),
        }
    }
}

impl FieldTest {
    fn passes(&self, raw: &[u8]) -> Option<bool> {
        let (variant, bytes) = self.payload.identify(raw)?;
        match (&self.condition, self.places[variant].as_ref()?.read(bytes)?) {
            (Condition::Text(test), Value::Text(text)) => Some(test.passes(text)),
            (Condition::Text(_), _) => None,
            (&Condition::Number(operator, wanted), Value::Pointer(address)) => {
                Some(operator.compare(address.into(), wanted))
            }
            (&Condition::Number(operator, wanted), value) => {
                Some(operator.compare(value.as_integer()?, wanted))
            }
        }
    }
}
