//! A folder with a recording in it, and the programs that run there.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use tempfile::TempDir;

pub use crate::support::{page_folder, tool};

pub const PROBELINE: &str = env!("CARGO_BIN_EXE_probeline");

pub struct Workplace(TempDir);

impl Workplace {
    pub fn with(recording: &[u8]) -> Self {
        let place = Self(tempfile::Builder::new().prefix("données ").tempdir().unwrap());
        fs::write(place.path("perf.data"), recording).unwrap();
        place
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    /// Sorted, and without the recording.
    pub fn names(&self) -> Vec<String> {
        let names = fs::read_dir(&self.0).unwrap().map(|it| it.unwrap().file_name());
        let mut names: Vec<_> = names.map(|name| name.into_string().unwrap()).collect();
        names.retain(|name| name != "perf.data");
        names.sort();
        names
    }

    pub fn command(&self, program: impl AsRef<Path>, args: &str) -> Command {
        let mut command = Command::new(program.as_ref());
        command.args(args.split_whitespace()).current_dir(&self.0);
        command
    }

    /// Runs a program that must succeed, and gives its stdout and stderr.
    #[track_caller]
    pub fn run(&self, program: impl AsRef<Path>, args: &str) -> (String, String) {
        succeed(&mut self.command(program, args))
    }

    #[track_caller]
    pub fn probeline(&self, args: &str) -> (String, String) {
        let (text, messages) = self.run(PROBELINE, args);
        assert_harmless(&text);
        assert_harmless(&messages);
        (text, messages)
    }

    /// Requires an error, which is no crash, with this in its message.
    #[track_caller]
    pub fn refuses(&self, args: &str, expected: &str) {
        let output = self.command(PROBELINE, args).output().unwrap();
        let messages = String::from_utf8(output.stderr).unwrap();
        assert!(matches!(output.status.code(), Some(129 | 255)), "{args}: {messages}");
        assert!(messages.contains(expected), "{args}: {messages}");
    }
}

#[track_caller]
pub fn succeed(command: &mut Command) -> (String, String) {
    let Output { status, stdout, stderr } = command.output().unwrap();
    let [text, messages] = [stdout, stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert!(status.success(), "{command:?}: {status}\n{text}\n{messages}");
    (text, messages)
}

#[track_caller]
pub fn assert_harmless(text: &str) {
    assert!(!text.contains(|it: char| it.is_control() && !"\n\t".contains(it)), "{text:?}");
}

#[track_caller]
pub fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "no {part:?} in:\n{text}");
}
