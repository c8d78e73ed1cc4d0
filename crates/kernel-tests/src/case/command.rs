//! Running a shell line to its end.

use std::fs::{self, File};
use std::os::unix::fs::chown;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::PathBuf;
use std::process::{Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering};

use rustix::process::Signal;

use crate::layout::{self, state};

const NOBODY: u32 = 65534;

/// A command that has ended. When a case fails, all of its commands and their output are shown.
#[derive(Debug)]
#[must_use = "check how the command ended, with `ok` or `fails`"]
pub struct Run {
    line: String,
    ended: ExitStatus,
    /// The exit status, unless a signal killed the command.
    pub status: Option<i32>,
    /// The signal that killed the command.
    pub signal: Option<Signal>,
    /// Its standard output, with invalid UTF-8 replaced.
    pub stdout: String,
    /// Its standard error, likewise.
    pub stderr: String,
}

/// What a command printed, once its status has been checked.
#[derive(Debug)]
pub struct Output {
    /// The standard output, with invalid UTF-8 replaced.
    pub stdout: String,
    /// The standard error, likewise.
    pub stderr: String,
}

impl Run {
    /// Requires an exit status of 0.
    #[track_caller]
    pub fn ok(self) -> Output {
        assert!(self.ended.success(), "`{}` should succeed: {}", self.line, self.ended);
        Output { stdout: self.stdout, stderr: self.stderr }
    }

    /// Requires an orderly failure: no signal, no panic (101), and no command that could not run.
    #[track_caller]
    pub fn fails(self) -> Output {
        // Bash reports a signal in a longer line as 128 + N. perf exits with 129 on bad usage.
        let orderly = matches!(self.status, Some(1..=100 | 102..=125 | 128 | 129 | 193..));
        assert!(orderly, "`{}` should fail in an orderly way: {}", self.line, self.ended);
        Output { stdout: self.stdout, stderr: self.stderr }
    }
}

/// Runs a line of bash, with `pipefail`, and waits for it.
///
/// Neither its input nor its output is a pipe, which would make perf and probeline use them
/// in place of `perf.data`.
#[track_caller]
pub fn sh(line: impl AsRef<str>) -> Run {
    let line = line.as_ref();
    run(bash(line), Entry::new("$", line))
}

/// Like [`sh`], as the user `nobody`, in a directory of that user's with its own copy of the
/// programs. Root finds that directory at `../nobody`, and `nobody` finds root's at `../work`.
#[track_caller]
pub fn sh_as_nobody(line: impl AsRef<str>) -> Run {
    if fs::create_dir(layout::NOBODY).is_ok() {
        super::copy_files(layout::PROGRAMS, layout::NOBODY);
        chown(layout::NOBODY, Some(NOBODY), Some(NOBODY)).expect("chown");
    }
    let line = line.as_ref();
    let mut command = bash(line);
    command.uid(NOBODY).gid(NOBODY).current_dir(layout::NOBODY).env("HOME", layout::NOBODY);
    run(command, Entry::new("nobody$", line))
}

#[track_caller]
fn run(mut command: Command, entry: Entry) -> Run {
    command.stdin(Stdio::null()).stdout(entry.create("stdout")).stderr(entry.create("stderr"));
    entry.finish(command.status().expect("running bash"))
}

/// Bash replaces itself with a line that is one command, so that signals go to and come from it.
pub(super) fn bash(line: &str) -> Command {
    assert!(crate::guest::is_throwaway(), "commands run only in a throwaway guest");
    let mut command = Command::new("bash");
    command.args(["--norc", "-o", "pipefail", "-c", line]).process_group(0);
    command
}

/// One command's place in the case's transcript.
pub(super) struct Entry {
    pub line: String,
    directory: PathBuf,
}

impl Entry {
    pub fn new(prompt: &str, line: &str) -> Self {
        static NEXT: AtomicUsize = AtomicUsize::new(0);
        let directory = format!("{}/{}", state::COMMANDS, NEXT.fetch_add(1, Ordering::Relaxed));
        super::write(&format!("{directory}/line"), format!("{prompt} {line}"));
        Self { line: line.to_owned(), directory: directory.into() }
    }

    pub fn create(&self, stream: &str) -> File {
        File::create(self.directory.join(stream)).expect(stream)
    }

    pub fn finish(self, ended: ExitStatus) -> Run {
        fs::write(self.directory.join("status"), ended.to_string()).expect("status");
        let read = |stream| {
            let bytes = fs::read(self.directory.join(stream)).expect(stream);
            String::from_utf8_lossy(&bytes).into_owned()
        };
        Run {
            ended,
            status: ended.code(),
            signal: ended.signal().and_then(Signal::from_named_raw),
            stdout: read("stdout"),
            stderr: read("stderr"),
            line: self.line,
        }
    }
}
