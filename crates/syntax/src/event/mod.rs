//! The argument of `-e`.

mod modifiers;
pub mod names;
pub mod object_terms;
mod parser;
pub mod terms;

pub use modifiers::Modifiers;
pub use parser::parse;

use crate::Span;
use crate::probe::Probe;

/// One of the comma-separated parts of the argument.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Item {
    /// An event by itself.
    Single(Event),
    /// `name{a,b}:modifiers`. The modifiers are already added to each member's own.
    Group {
        /// The text in front of the braces, if any.
        name: Option<String>,
        /// The members, leader first.
        members: Vec<Event>,
    },
}

impl Item {
    /// The event, or the group's members.
    pub fn events(&self) -> &[Event] {
        match self {
            Self::Single(event) => std::slice::from_ref(event),
            Self::Group { members, .. } => members,
        }
    }
}

/// An event as it was typed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    /// All of it, with terms and modifiers.
    pub span: Span,
    /// What it observes.
    pub source: EventSource,
    /// The settings between slashes.
    pub terms: Vec<Term>,
    /// The letters at its end.
    pub modifiers: Modifiers,
}

/// What an event observes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum EventSource {
    /// A hardware, software, cache, raw or numeric event.
    Known {
        /// The attr's type.
        pmu: u32,
        /// The attr's config.
        config: u64,
    },
    /// A PMU, or one of the events that a PMU names. Only sysfs can tell.
    Named(String),
    /// Tracepoints.
    Tracepoint(TracepointPattern),
    /// `mem:ADDRESS/LENGTH:rwx`.
    Breakpoint {
        /// The address to watch.
        address: u64,
        /// How many bytes.
        length: u64,
        /// The kernel's `HW_BREAKPOINT_*` bits.
        access: u32,
    },
    /// The path of a BPF program's C source.
    BpfSource(String),
    /// The path of a compiled BPF program.
    BpfObject(String),
    /// A probe's definition. A function's bare name is [`Self::Named`].
    Probe(Box<Probe>),
}

/// `system:name`, where each half may be a glob.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TracepointPattern {
    /// The part before the colon.
    pub system: String,
    /// The part after it.
    pub name: String,
}

impl std::fmt::Display for TracepointPattern {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}:{}", self.system, self.name)
    }
}

/// `key` or `key=value`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Term {
    /// Where it starts.
    pub offset: usize,
    /// Its name.
    pub key: String,
    /// Its value, without quotes.
    pub value: Option<String>,
}
