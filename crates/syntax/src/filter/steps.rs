//! A sample filter as the kernel runs it: range checks that jump forwards.

use std::convert::Infallible;

use crate::filter::Expression;
use crate::filter::parser::Operator;
use crate::filter::sample::{Condition, Term, Test, Word};
use crate::filter::value::LONGEST_NAME;

/// Whether `word & mask` is from `low` to `high`. Every comparison becomes one or two of these.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the formula says it")]
pub struct Check {
    pub word: Word,
    pub mask: u64,
    pub low: u64,
    pub high: u64,
}

/// Where a step leads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Next {
    /// To a later step, by its index.
    Step(usize),
    /// To a verdict: whether the sample is kept.
    Verdict(bool),
}

/// A check and what follows from it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the names say it")]
pub struct Step {
    pub check: Check,
    pub if_inside: Next,
    pub if_outside: Next,
}

/// A filter, divided between the kernel and user space.
#[derive(Debug)]
pub struct Division {
    /// The kernel's steps. They keep at least what the filter keeps, and each can be reached from
    /// the first. There are none if the kernel can drop nothing.
    pub steps: Vec<Step>,
    /// What a sample that the steps keep must pass as well.
    pub rest: Expression<Test>,
    /// The terms that the kernel cannot evaluate, each listed once.
    pub deferred: Vec<&'static str>,
}

/// Gives the kernel as much of `filter` as it can evaluate with the words that it `knows`.
pub fn divide(filter: &Expression<Test>, knows: &dyn Fn(Word) -> bool) -> Division {
    let checks_of = |test: &Test| checks(test).filter(|_| knows(test.term.word));
    // Only single tests are negated, so one that is assumed to hold can only keep more.
    let Ok(lenient) = filter.substitute(&|test, wanted| {
        let checks = checks_of(test).map(|checks| if wanted { checks } else { !checks });
        Ok::<_, Infallible>(checks.unwrap_or(Expression::ALWAYS))
    });
    let mut steps = Vec::new();
    if !lenient.is_always() {
        append(&mut steps, &lenient, Next::Verdict(true), Next::Verdict(false));
    }

    let (mut rest, mut deferred) = (Vec::new(), Vec::new());
    for clause in filter.clone().into_clauses() {
        let unknown = clause.tests().into_iter().filter(|test| checks_of(test).is_none());
        let unknown: Vec<_> = unknown.map(|test| test.term.name).collect();
        if !unknown.is_empty() {
            rest.push(clause);
        }
        deferred.extend(unknown);
    }
    deferred.sort_unstable();
    deferred.dedup();
    Division { steps, rest: Expression::all(rest), deferred }
}

fn append(steps: &mut Vec<Step>, expression: &Expression<Check>, yes: Next, no: Next) {
    match expression {
        &Expression::Test(check, wanted) => {
            let (if_inside, if_outside) = if wanted { (yes, no) } else { (no, yes) };
            steps.push(Step { check, if_inside, if_outside });
        }
        Expression::All(members) | Expression::Any(members) => {
            for (index, member) in members.iter().enumerate() {
                let following = Next::Step(steps.len() + member.tests().len());
                match expression {
                    _ if index + 1 == members.len() => append(steps, member, yes, no),
                    Expression::All(_) => append(steps, member, following, no),
                    _ => append(steps, member, yes, following),
                }
            }
        }
    }
}

/// `None` for a pattern that is more than a name or the start of one.
fn checks(test: &Test) -> Option<Expression<Check>> {
    match &test.condition {
        &Condition::Number(operator, value) => Some(range(test.term, operator, value)),
        Condition::Name(test) => {
            let (start, wanted) = test.as_prefix()?;
            name_starts(&start).map(|checks| if wanted { checks } else { !checks })
        }
    }
}

fn name_starts(bytes: &[u8]) -> Option<Expression<Check>> {
    let check = |(word, part): (Word, &[u8])| {
        let (mut value, mut mask) = ([0; 8], [0; 8]);
        value[..part.len()].copy_from_slice(part);
        mask[..part.len()].fill(0xff);
        let [value, mask] = [value, mask].map(u64::from_ne_bytes);
        Expression::Test(Check { word, mask, low: value, high: value }, true)
    };
    let parts = [Word::NameStart, Word::NameEnd].into_iter().zip(bytes.chunks(8));
    (1..=LONGEST_NAME + 1).contains(&bytes.len()).then(|| Expression::all(parts.map(check)))
}

/// The term's bits stay where they are in their word, which keeps the order of its values.
fn range(term: &Term, operator: Operator, value: u64) -> Expression<Check> {
    let (word, largest) = (term.word, term.extract(u64::MAX));
    let none_of = |mask| Check { word, mask, low: 0, high: 0 };
    let (low, high) = match operator {
        Operator::SharesBit => return Expression::Test(none_of(term.deposit(value)), false),
        Operator::Equal | Operator::NotEqual | Operator::Matches => (value, value),
        Operator::AtMost | Operator::Above => (0, value),
        Operator::AtLeast | Operator::Below => (value, largest),
    };
    let inside = !matches!(operator, Operator::NotEqual | Operator::Above | Operator::Below);
    if low > largest {
        return Expression::Test(none_of(0), !inside);
    }
    let [low, high] = [low, high.min(largest)].map(|bound| term.deposit(bound));
    Expression::Test(Check { word, mask: term.mask, low, high }, inside)
}
