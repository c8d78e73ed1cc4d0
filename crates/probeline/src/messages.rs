//! What probeline says on stderr, and its short results.

use std::fmt::Display;
use std::io::Write;
use std::sync::OnceLock;

use anstream::{AutoStream, ColorChoice};
use clap::builder::styling::AnsiColor;

const LABELS: [(&str, AnsiColor); 2] =
    [("error:", AnsiColor::Red), ("warning:", AnsiColor::Yellow)];

/// Options that are wrong in a way that their parser cannot see. It has an exit status of its own.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct UsageError(pub String);

/// How much is said.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verbosity {
    Quiet,
    Normal,
    Verbose,
}

static VERBOSITY: OnceLock<Verbosity> = OnceLock::new();

pub fn set_verbosity(verbosity: Verbosity) {
    VERBOSITY.get_or_init(|| verbosity);
}

pub fn at_least(verbosity: Verbosity) -> bool {
    *VERBOSITY.get().unwrap_or(&Verbosity::Normal) >= verbosity
}

/// Says something that `-q` must not hide. Names inside it cannot act on the terminal.
pub fn always(text: impl Display) {
    let mut bytes = harmless(text);
    let label = LABELS.iter().find(|(label, _)| bytes.starts_with(label.as_bytes()));
    if let Some((label, colour)) = label
        && AutoStream::choice(&std::io::stderr()) != ColorChoice::Never
    {
        let style = colour.on_default().bold();
        bytes.splice(..label.len(), format!("{style}{label}{style:#}").into_bytes());
    }
    // With stderr gone there is nowhere to complain, and no reason to spoil a recording.
    let _ = std::io::stderr().write_all(&bytes);
}

/// Writes a command's result to stdout, as safely.
pub fn print(text: impl Display) -> std::io::Result<()> {
    std::io::stdout().write_all(&harmless(text))
}

fn harmless(text: impl Display) -> Vec<u8> {
    let mut bytes = Vec::new();
    for line in text.to_string().lines() {
        probeline_tracepoint::escape_into(&mut bytes, line.replace('\t', "    ").as_bytes());
        bytes.push(b'\n');
    }
    bytes
}

pub fn say(text: impl Display) {
    if at_least(Verbosity::Normal) {
        always(text);
    }
}

/// Something was done differently from how it was typed, to the same end.
pub fn note(text: impl Display) {
    say(format_args!("note: {text}"));
}

/// The result may not be what the user expects.
pub fn warn(text: impl Display) {
    say(format_args!("warning: {text}"));
}

pub fn verbose(text: impl Display) {
    if at_least(Verbosity::Verbose) {
        always(text);
    }
}
