//! What the reading commands say about input that is not a recording of ours.

mod support;

use std::path::Path;
use std::process::{Command, Stdio};
use std::{fs, io};

/// The message of a `script` that must fail.
fn refusal(folder: &Path, args: &[&str], input: impl Into<Stdio>) -> String {
    let mut command = Command::new(env!("CARGO_BIN_EXE_probeline"));
    let output =
        command.arg("script").args(args).current_dir(folder).stdin(input).output().unwrap();
    assert!(!output.status.success() && output.stdout.is_empty(), "{output:?}");
    String::from_utf8(output.stderr).unwrap()
}

#[test]
fn each_unusable_input_has_its_own_message() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("empty"), "").unwrap();
    fs::write(folder.path().join("notes"), "some ordinary text\n").unwrap();
    for (args, expected) in [
        (&[][..], "(try 'probeline record' first)"),
        (&["-i", "absent"], "failed to open absent: No such file or directory"),
        (&["-i", "empty"], "zero-sized data (empty), nothing to do!"),
        (&["-i", "notes"], "notes: not a perf.data recording"),
        (&["-i", "."], ". is a directory"),
        (&["--kallsyms", "notes"], "not a copy of /proc/kallsyms"),
        (&["-F", "+insn"], "perf's field \"insn\" is not supported"),
    ] {
        let message = refusal(folder.path(), args, Stdio::null());
        assert!(message.contains(expected), "{args:?}: {message}");
    }
}

#[test]
fn a_pipe_on_standard_input_is_the_default() {
    let folder = tempfile::tempdir().unwrap();
    let (reader, _) = io::pipe().unwrap();
    let message = refusal(folder.path(), &[], reader);
    assert!(message.contains("standard input: it ended before a recording began"), "{message}");
}

#[test]
fn another_users_file_needs_force() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("perf.data");
    fs::write(&path, "some ordinary text\n").unwrap();
    if !rustix::process::geteuid().is_root() {
        return support::skip("only root can give a file away");
    }
    std::os::unix::fs::chown(&path, Some(65534), None).unwrap();
    assert!(refusal(folder.path(), &[], Stdio::null()).contains("use -f to override"));
    assert!(refusal(folder.path(), &["-f"], Stdio::null()).contains("not a perf.data recording"));
}
