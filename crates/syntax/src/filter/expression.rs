//! Tests joined by and, or and not.

use std::ops::Not;

/// A Boolean expression in which only single tests are negated.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Expression<T> {
    /// Holds if the test has this result.
    Test(T, bool),
    /// Holds if each member does.
    All(Vec<Self>),
    /// Holds if some member does.
    Any(Vec<Self>),
}

impl<T> Expression<T> {
    /// Holds for everything.
    pub const ALWAYS: Self = Self::All(Vec::new());

    /// Whether this is [`Self::ALWAYS`].
    pub fn is_always(&self) -> bool {
        matches!(self, Self::All(members) if members.is_empty())
    }

    /// The members joined by "and".
    pub fn all(members: impl IntoIterator<Item = Self>) -> Self {
        let clauses: Vec<_> = members.into_iter().flat_map(Self::into_clauses).collect();
        <[Self; 1]>::try_from(clauses).map_or_else(Self::All, |[only]| only)
    }

    /// The members joined by "or".
    pub fn any(members: impl IntoIterator<Item = Self>) -> Self {
        let members: Vec<_> = members.into_iter().collect();
        if members.iter().any(Self::is_always) {
            return Self::ALWAYS;
        }
        <[Self; 1]>::try_from(members).map_or_else(Self::Any, |[only]| only)
    }

    /// The parts that must all hold.
    pub fn into_clauses(self) -> Vec<Self> {
        match self {
            Self::All(members) => members,
            other => vec![other],
        }
    }

    /// Evaluates it, given the result of each test.
    pub fn holds(&self, passes: &impl Fn(&T) -> bool) -> bool {
        match self {
            Self::Test(test, wanted) => passes(test) == *wanted,
            Self::All(members) => members.iter().all(|member| member.holds(passes)),
            Self::Any(members) => members.iter().any(|member| member.holds(passes)),
        }
    }

    /// Its tests, from left to right.
    pub fn tests(&self) -> Vec<&T> {
        match self {
            Self::Test(test, _) => vec![test],
            Self::All(members) | Self::Any(members) => {
                members.iter().flat_map(Self::tests).collect()
            }
        }
    }

    /// Replaces each test, and the result that is wanted of it, with an expression.
    pub(crate) fn substitute<U, E>(
        &self,
        replace: &impl Fn(&T, bool) -> Result<Expression<U>, E>,
    ) -> Result<Expression<U>, E> {
        let each = |members: &[Self]| {
            members.iter().map(|member| member.substitute(replace)).collect::<Result<Vec<_>, _>>()
        };
        match self {
            Self::Test(test, wanted) => replace(test, *wanted),
            Self::All(members) => each(members).map(Expression::all),
            Self::Any(members) => each(members).map(Expression::any),
        }
    }
}

impl<T> Not for Expression<T> {
    type Output = Self;

    fn not(self) -> Self {
        match self {
            Self::Test(test, wanted) => Self::Test(test, !wanted),
            Self::All(members) => Self::any(members.into_iter().map(Self::not)),
            Self::Any(members) => Self::all(members.into_iter().map(Self::not)),
        }
    }
}
