//! Recordings that go to the newest perf and the older ones, and those that only the newest writes.

#[path = "../../../perf-data/tests/builder/mod.rs"]
mod builder;
mod reading;
#[path = "../support/mod.rs"]
mod support;
mod writing;

use std::ffi::OsStr;
use std::path::Path;
use std::process::Command;

const PROBELINE: &str = env!("CARGO_BIN_EXE_probeline");

struct Outcome {
    is_success: bool,
    text: String,
    messages: String,
}

fn run(program: impl AsRef<OsStr>, args: &str, recording: &Path) -> Outcome {
    let mut command = Command::new(program);
    command.args(args.split(' ')).arg("-i").arg(recording).current_dir(recording.parent().unwrap());
    let output = command.output().expect("scripts/test installs it");
    let [text, messages] =
        [output.stdout, output.stderr].map(|it| String::from_utf8_lossy(&it).into_owned());
    Outcome { is_success: output.status.success(), text, messages }
}

/// The output of a command that must succeed without a warning.
#[track_caller]
fn quiet(program: impl AsRef<OsStr>, args: &str, recording: &Path) -> String {
    let Outcome { is_success, text, messages } = run(&program, args, recording);
    assert!(is_success && messages.is_empty(), "{:?} {args}: {messages}", program.as_ref());
    text
}

/// Each line without its padding.
fn rows(text: &str) -> Vec<String> {
    text.lines().map(|line| Vec::from_iter(line.split_whitespace()).join(" ")).collect()
}

#[track_caller]
fn assert_has(text: &str, expected: &str) {
    assert!(text.contains(expected), "expected {expected:?} in:\n{text}");
}
