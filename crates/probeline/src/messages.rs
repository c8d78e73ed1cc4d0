//! What probeline says on stderr, and its results on stdout.

use std::fmt::Display;
use std::io::{self, BufWriter, Write};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use anstream::{AutoStream, ColorChoice};
use anyhow::Context;
use clap::builder::styling::AnsiColor;
use probeline_host::diagnostics::{Diagnostic, Level, Subscriber};
pub use probeline_host::diagnostics::{UsageError, note, say, warn};

const LABELS: [(&str, AnsiColor); 2] =
    [("error:", AnsiColor::Red), ("warning:", AnsiColor::Yellow)];

/// How much is said.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Verbosity {
    Quiet,
    Normal,
    Verbose,
}

static VERBOSITY: OnceLock<Verbosity> = OnceLock::new();

/// Follows a command's `-q`, and the count of its `-v`.
pub fn set_verbosity(is_quiet: bool, verbose: u8) {
    VERBOSITY.get_or_init(|| match (is_quiet, verbose) {
        (true, _) => Verbosity::Quiet,
        (false, 0) => Verbosity::Normal,
        (false, _) => Verbosity::Verbose,
    });
}

fn at_least(verbosity: Verbosity) -> bool {
    *VERBOSITY.get().unwrap_or(&Verbosity::Normal) >= verbosity
}

/// The messages that wait while a browser has the screen.
static WAITING: Mutex<Option<Vec<String>>> = Mutex::new(None);
const MOST_WAITING: usize = 1000;

fn waiting() -> MutexGuard<'static, Option<Vec<String>>> {
    WAITING.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Keeps the messages of all threads off the screen while `work` has it, and says them afterwards.
pub fn after<T>(work: impl FnOnce() -> T) -> T {
    *waiting() = Some(Vec::new());
    let result = work();
    let texts = waiting().take();
    texts.into_iter().flatten().for_each(always);
    result
}

/// Whether a browser has the screen.
pub fn are_waiting() -> bool {
    waiting().is_some()
}

/// The newest of the messages that wait, made harmless.
pub fn newest_waiting() -> Option<String> {
    Some(probeline_analysis::escaped(waiting().as_ref()?.last()?))
}

/// Says something that `-q` must not hide. Names inside it cannot act on the terminal.
pub fn always(text: impl Display) {
    if let Some(waiting) = &mut *waiting() {
        let text = text.to_string();
        if waiting.len() < MOST_WAITING && !waiting.contains(&text) {
            waiting.push(text);
        }
        return;
    }
    let mut bytes = harmless(text);
    let label = LABELS.iter().find(|(label, _)| bytes.starts_with(label.as_bytes()));
    if let Some((label, colour)) = label
        && AutoStream::choice(&io::stderr()) != ColorChoice::Never
    {
        let style = colour.on_default().bold();
        bytes.splice(..label.len(), format!("{style}{label}{style:#}").into_bytes());
    }
    // With stderr gone there is nowhere to complain, and no reason to spoil a recording.
    let _ = io::stderr().write_all(&bytes);
}

/// Writes a command's result to stdout, as safely.
pub fn print(text: impl Display) -> io::Result<()> {
    io::stdout().write_all(&harmless(text))
}

/// Has `write` send text that is already escaped to stdout, through a buffer.
pub fn print_with(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> anyhow::Result<()> {
    let mut out = BufWriter::with_capacity(64 << 10, io::stdout());
    write(&mut out).and_then(|()| out.flush()).context("cannot write the output")
}

fn harmless(text: impl Display) -> Vec<u8> {
    let mut bytes = Vec::new();
    for line in text.to_string().lines() {
        probeline_ctypes::payload::text::escape_into(
            &mut bytes,
            line.replace('\t', "    ").as_bytes(),
        );
        bytes.push(b'\n');
    }
    bytes
}

/// Shows the libraries' diagnostics on stderr.
pub struct Terminal;

impl Subscriber for Terminal {
    fn receive(&self, Diagnostic { level, text }: Diagnostic) {
        let (least, label) = match level {
            Level::Detail => (Verbosity::Verbose, ""),
            Level::Status => (Verbosity::Normal, ""),
            Level::Note => (Verbosity::Normal, "note: "),
            Level::Warning => (Verbosity::Normal, "warning: "),
            Level::Loss => (Verbosity::Quiet, "warning: "),
            Level::Reply => (Verbosity::Quiet, ""),
        };
        if at_least(least) {
            always(format_args!("{label}{text}"));
        }
    }

    fn wants_details(&self) -> bool {
        at_least(Verbosity::Verbose)
    }
}
