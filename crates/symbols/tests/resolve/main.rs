//! Probes resolved in compiled code, and checked by following their fetches.

mod kernel;
#[cfg(target_arch = "x86_64")]
mod parameters;
#[cfg(target_arch = "x86_64")]
mod user;

use std::path::Path;
use std::process::Command;

/// Runs a command line, in which `@` stands for the folder of fixtures.
fn run(folder: &Path, line: &str) {
    let fixtures = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/");
    let mut words = line.split_whitespace().map(|word| word.replace('@', fixtures));
    let output =
        Command::new(words.next().unwrap()).args(words).current_dir(folder).output().unwrap();
    assert!(output.status.success(), "{line}: {}", String::from_utf8_lossy(&output.stderr));
}
