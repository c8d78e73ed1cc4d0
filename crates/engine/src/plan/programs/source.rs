//! Where an object comes from: a source, an object file, or probeline itself.

use std::fs;
use std::io::ErrorKind;

use anyhow::{Context, Result, bail, ensure};
use probeline_bpf::builtins::{Builtin, FROM, Setting, TIMED_CALLS, Timing};
use probeline_bpf::object::SIZE_LIMIT;
use probeline_syntax::event::object_terms::{FORMS, ObjectTerm};
use probeline_syntax::event::{self as syntax, EventSource, Item, Term, TracepointPattern};
use probeline_syntax::number::{self, Dimension};
use probeline_syntax::probe::Probe;

use crate::compile::Compiler;
use crate::event::attr::Sampling;
use crate::event::{EventError, Span};

/// What an event names.
#[derive(Clone, Copy)]
pub enum Program<'a> {
    /// A `.c` file.
    Source(&'a str),
    /// A `.o` file.
    Object(&'a str),
    /// A program that ships inside probeline.
    Builtin(&'static Builtin),
    /// A probe that is an event by itself, behind a program that keeps every hit.
    Probe(&'a Probe),
    /// A tracepoint, behind that same program.
    Tracepoint(&'a TracepointPattern),
}

impl<'a> Program<'a> {
    /// `None` for an event that is no program.
    pub fn named(source: &'a EventSource) -> Option<Self> {
        match source {
            EventSource::BpfSource(path) => Some(Self::Source(path)),
            EventSource::BpfObject(path) => Some(Self::Object(path)),
            EventSource::Named(name) => probeline_bpf::builtins::find(name).map(Self::Builtin),
            EventSource::Probe(probe) => Some(Self::Probe(probe)),
            _ => None,
        }
    }

    /// `None` for a path that is not named as a program's is.
    pub fn in_file(path: &'a str) -> Option<Self> {
        match path.rsplit_once('.')?.1 {
            "c" => Some(Self::Source(path)),
            "o" | "obj" => Some(Self::Object(path)),
            _ => None,
        }
    }

    /// Its path, or the name of the built-in program behind it.
    pub fn name(self) -> &'a str {
        match self {
            Self::Source(path) | Self::Object(path) => path,
            Self::Builtin(builtin) => builtin.name,
            Self::Probe(_) | Self::Tracepoint(_) => probeline_bpf::builtins::PROBE.name,
        }
    }

    /// What it times, if it is a built-in program that does.
    pub fn timing(self) -> Option<Timing> {
        if let Self::Builtin(builtin) = self { builtin.timing } else { None }
    }

    /// Whether the time of each call is its result, for a tally.
    pub fn returns_latency(self) -> bool {
        self.is(&TIMED_CALLS)
    }

    /// Whether it is this built-in program.
    pub(crate) fn is(self, other: &Builtin) -> bool {
        matches!(self, Self::Builtin(builtin) if builtin.source == other.source)
    }

    /// The terms that were typed. A built-in program's follow its defaults, and are spelled out.
    pub fn terms(
        self,
        span: &Span,
        typed: &syntax::Event,
        sampling: &Sampling,
    ) -> Result<Vec<Term>, EventError> {
        let Self::Builtin(builtin) = self else { return Ok(typed.terms.clone()) };
        let is_given = |key| typed.terms.iter().any(|term| term.key == key);
        let is_missing = |it: &&Setting| it.required && !is_given(it.term) && !is_given(FROM.term);
        if let Some(missing) = builtin.settings.iter().find(is_missing) {
            let (name, term, meaning) = (builtin.name, missing.term, missing.meaning);
            return Err(span.error(format_args!(
                "{name} requires {term}=\nWrite {name}/{term}=…/, with {meaning}."
            )));
        }
        let is_bare = |value: &String| value.parse::<u64>().is_ok_and(|number| number > 0);
        let mut times = typed.terms.iter().filter(|it| it.key == "min" || it.key == "age");
        if let Some(Term { key, .. }) = times.find(|it| it.value.as_ref().is_some_and(is_bare)) {
            return Err(span.error(format_args!("{key}= requires a unit, as in 500us, 10ms or 1s")));
        }
        let parsed = syntax::parse(&format!("{}/{}/", builtin.name, builtin.terms), |_| false);
        let Ok([Item::Single(defaults)]) = parsed.as_deref() else {
            return Err(span.error("the built-in program's own terms are damaged"));
        };
        let defaults = (defaults.terms.iter())
            .filter(|term| {
                term.value.as_deref() != Some("auto") || sampling.defaults.call_graph.is_none()
            })
            .map(|term| Term { offset: span.offset, ..term.clone() });
        let spell_out = |term: &Term| {
            let setting = builtin.settings.iter().find(|setting| setting.term == term.key);
            Term { key: setting.map_or(&*term.key, |s| s.stands_for).into(), ..term.clone() }
        };
        Ok(defaults.chain(typed.terms.iter().map(spell_out)).collect())
    }

    /// Its `min=`, if it is a built-in program that has one.
    pub(crate) fn threshold_ns(self, terms: &[Term]) -> Option<u64> {
        const DEFAULT_NS: u64 = 1_000_000;
        let Self::Builtin(builtin) = self else { return None };
        builtin.settings.iter().find(|setting| setting.term == "min")?;
        let given = terms.iter().rfind(|term| term.key == "min" || term.key == "var:min_ns");
        let nanoseconds =
            given.and_then(|it| number::quantity(it.value.as_ref()?, Dimension::of_name("min_ns")));
        Some(nanoseconds.unwrap_or(DEFAULT_NS))
    }

    /// Parses the terms that are not common to all events.
    pub(crate) fn object_terms(
        self,
        span: &Span,
        terms: &[&Term],
    ) -> Result<Vec<(Span, ObjectTerm)>, EventError> {
        if let Self::Probe(_) | Self::Tracepoint(_) = self {
            return crate::event::lookup::apply(span, terms, &[], |_| Ok(false))
                .map(|()| Vec::new());
        }
        let short = if let Self::Builtin(builtin) = self { builtin.settings } else { &[] };
        let known: Vec<_> =
            short.iter().map(|s| s.term).chain(FORMS.iter().copied()).map(Into::into).collect();
        let mut parsed = Vec::new();
        crate::event::lookup::apply(span, terms, &known, |term| {
            if short.iter().any(|setting| setting.term == term.key) {
                return Ok(term.text().map(|_| true)?);
            }
            Ok(ObjectTerm::parse(term)?
                .map(|own| parsed.push((span.at(term.offset), own)))
                .is_some())
        })?;
        Ok(parsed)
    }

    /// The ELF file.
    pub(crate) fn object<'c>(
        self,
        compiler: impl FnOnce() -> Result<&'c Compiler>,
    ) -> Result<Vec<u8>> {
        match self {
            Self::Source(path) => {
                let text = read("source", path)?;
                compiler()?.compile(path, &text)
            }
            Self::Object(path) => read("object", path),
            Self::Probe(_) | Self::Tracepoint(_) => {
                Ok(probeline_bpf::builtins::PROBE.object.to_vec())
            }
            Self::Builtin(builtin) => Ok(builtin.object.to_vec()),
        }
    }
}

fn read(kind: &str, path: &str) -> Result<Vec<u8>> {
    let file = format!("BPF {kind} file '{path}'");
    let status = match fs::metadata(path) {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            bail!(
                "{file} not found\nCheck the path. A relative one starts from the current folder."
            )
        }
        status => status.with_context(|| format!("{file} cannot be read"))?,
    };
    ensure!(status.is_file(), "{file} is not a regular file");
    ensure!(
        status.len() <= SIZE_LIMIT,
        "{file} is larger than the limit of {} MiB",
        SIZE_LIMIT >> 20
    );
    fs::read(path).with_context(|| format!("{file} cannot be read"))
}
