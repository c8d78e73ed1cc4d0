//! Says why libbpf or the verifier refused an object.

use std::fmt::Write;

use probeline_bpf::code::wrapper::Wrapped;
use probeline_bpf::verifier::Rejection;
use probeline_sys::bpf::{LibbpfError, SourceLine};

use crate::messages::{Verbosity, at_least};

const LOG_START: &str = "-- BEGIN PROG LOAD LOG --\n";
const LOG_END: &str = "-- END PROG LOAD LOG --";

/// What it takes to trace an instruction of a wrapped program back to the source.
pub struct Listing {
    pub program: String,
    pub wrapped: Wrapped,
    pub lines: Vec<SourceLine>,
}

/// libbpf's first warning, which is nearest to the cause, and with `-v` all of them.
pub fn libbpf_reason(error: &LibbpfError) -> String {
    let first = error.log.lines().next().map(|line| line.trim_start_matches("libbpf: ").to_owned());
    format!(
        "{}\n{}",
        first.unwrap_or_else(|| error.cause.to_string()),
        details(&error.log, "libbpf's")
    )
}

fn details(log: &str, whose: &str) -> String {
    if at_least(Verbosity::Verbose) {
        log.to_owned()
    } else {
        format!("Add -v to see {whose} whole log.")
    }
}

/// Explains a failed load.
pub fn explain(path: &str, error: &LibbpfError, listings: &[Listing]) -> String {
    let found = error.log.split_once(LOG_START).and_then(|(before, rest)| {
        let listing =
            listings.iter().find(|l| before.ends_with(&format!("prog '{}': ", l.program)))?;
        Some((listing, rest.split(LOG_END).next()?))
    });
    let Some((listing, log)) = found else {
        return format!("cannot load '{path}': {}", libbpf_reason(error));
    };
    let Rejection { instruction, reason } = Rejection::find(log, |at| listing.wrapped.original(at));
    let mut text = format!("the verifier rejected program '{}': {reason}\n", listing.program);
    if let Some((index, code)) = instruction {
        let line = listing.lines.iter().rfind(|line| line.instruction <= index && line.line != 0);
        let _ = match line {
            Some(SourceLine { file, line, text: source, .. }) => {
                writeln!(text, "{file}:{line}: {}", source.trim())
            }
            None => writeln!(
                text,
                "At instruction {index}: {code}\nCompile with -g to see the source line."
            ),
        };
    }
    text + &details(log, "the verifier's")
}
