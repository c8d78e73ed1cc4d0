//! What a built-in program's own terms ask for, and what planning its hooks has found.

use anyhow::{Result, ensure};
use probeline_bpf::builtins::{ALLOCATOR, ARGUMENTS, FROM, Setting, TO};
use probeline_symbols::probes::fetch::Argument;
use probeline_syntax::event::Term;

use super::allocators::Allocators;
use super::timing::TimedFunctions;
use crate::plan::static_probes::TargetFiles;

#[derive(Default)]
pub struct BuiltinRequest<'a> {
    pub files: TargetFiles<'a>,
    /// The text of `args=`.
    pub arguments: Option<&'a str>,
    /// The events at which a span begins and ends.
    pub span: Option<[&'a str; 2]>,
    pub allocator: Option<&'a str>,
}

/// What the programs of one object share, once one of them has found it.
#[derive(Default)]
pub struct Findings {
    pub timed: Option<TimedFunctions>,
    pub allocators: Option<Allocators>,
    /// What `args=` stands for at the first place.
    pub arguments: Vec<Argument>,
    pub call_name: Option<String>,
}

impl<'a> BuiltinRequest<'a> {
    pub fn new(terms: &[&'a Term], files: TargetFiles<'a>) -> Result<Self> {
        let last = |key: &str| terms.iter().rfind(|it| it.key == key)?.value.as_deref();
        let [arguments, from, to, allocator] =
            [ARGUMENTS, FROM, TO, ALLOCATOR].map(|Setting { term, .. }| last(term));
        ensure!(
            from.is_some() == to.is_some() && (from.is_none() || last("attach").is_none()),
            "a call is either a function's or a span\nWrite func=, or both from= and to=."
        );
        Ok(Self { files, arguments, span: from.zip(to).map(Into::into), allocator })
    }
}
