//! Why a probe cannot be made.

/// One probe may cover this many places.
pub const MAX_PLACES: usize = 1024;

/// Why a probe cannot be made. It displays as the cause, and on a second line the next step.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[expect(missing_docs, reason = "the messages show the fields")]
pub enum Error {
    /// No function has the name.
    #[error("{}function '{name}' not found{}\n{advice}",
        if file.is_none() { "kernel " } else { "" },
        file.as_ref().map(|file| format!(" in {file}")).unwrap_or_default())]
    NotFound { name: String, file: Option<String>, advice: String },
    /// The probe covers more than [`MAX_PLACES`].
    #[error("the probe matches {0} places, and the limit is {MAX_PLACES}\nUse a narrower pattern.")]
    TooManyPlaces(usize),
    /// The place does not exist, or cannot be probed.
    #[error("{cause}\n{advice}")]
    Place { cause: String, advice: String },
    /// An argument cannot be read.
    #[error("cannot read '{argument}' in {function}: {cause}\n{advice}")]
    Argument { argument: String, function: String, cause: String, advice: String },
    /// A file is unreadable, damaged or for another machine.
    #[error(
        "cannot use {file}: {cause}\nIt must be an intact program or library for this machine."
    )]
    File { file: String, cause: String },
}

impl Error {
    pub(crate) fn place(cause: impl Into<String>, advice: impl Into<String>) -> Self {
        Self::Place { cause: cause.into(), advice: advice.into() }
    }
}

/// Why a value cannot be read, and the next step.
#[derive(Clone, Debug)]
pub(crate) struct Unreadable {
    pub cause: String,
    pub advice: String,
    /// Whether the variable exists, but has no readable value at this instruction.
    pub is_elsewhere: bool,
}

impl Unreadable {
    pub fn new(cause: impl Into<String>, advice: impl Into<String>) -> Self {
        Self { cause: cause.into(), advice: advice.into(), is_elsewhere: false }
    }

    pub fn not_here(cause: &str, advice: &str) -> Self {
        Self { is_elsewhere: true, ..Self::new(cause, advice) }
    }

    pub fn optimised_out() -> Self {
        Self::not_here("it is optimised out here", "Probe another line, or rebuild with -Og.")
    }

    pub fn float_register() -> Self {
        Self::not_here(
            "it is in a floating-point or vector register, which probes cannot see",
            "Probe a place where it is in memory.",
        )
    }

    /// Nothing of some `kind` has this name.
    pub fn unknown<'a>(kind: &str, name: &str, known: impl Iterator<Item = &'a str>) -> Self {
        let known: Vec<_> = known.collect();
        let advice = match probeline_syntax::suggestion(name, &known) {
            _ if known.is_empty() => "There are none.".into(),
            Some(near) => format!("{near} There are: {}.", known.join(", ")),
            None => format!("There are: {}.", known.join(", ")),
        };
        Self::new(format!("there is no {kind} '{name}'"), advice)
    }
}
