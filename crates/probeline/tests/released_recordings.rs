//! What a released probeline recorded reads the same in every later one.
//!
//! Each folder in `recordings/released` is of one release. Beside a recording is what that release
//! printed for it, under the name of the command.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

fn released() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/recordings/released")
}

/// Gives stdout and stderr. No symbol comes from this machine's files.
fn read(command: &str, recording: &Path) -> (String, String) {
    let empty = tempfile::tempdir().unwrap();
    let mut probeline = Command::new(env!("CARGO_BIN_EXE_probeline"));
    probeline.args(command.split(' ')).arg("--symfs").arg(empty.path());
    let output = probeline.args(["-f", "-i"]).arg(recording).output().unwrap();
    let [text, messages] = [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
    assert!(output.status.success(), "{command} {recording:?}: {messages}");
    (text, messages)
}

#[test]
fn each_prints_what_its_release_printed() {
    let mut compared = 0;
    for release in fs::read_dir(released()).unwrap() {
        for entry in fs::read_dir(release.unwrap().path()).unwrap() {
            let path = entry.unwrap().path();
            let command = path.extension().unwrap().to_str().unwrap();
            if command != "data" {
                let (text, messages) = read(command, &path.with_extension("data"));
                assert_eq!(text, fs::read_to_string(&path).unwrap(), "{path:?}");
                assert!(!messages.contains("skipped"), "{path:?}: {messages}");
                compared += 1;
            }
        }
    }
    assert!(compared >= 11, "only {compared} texts were found");
}

#[test]
fn what_they_lack_is_still_told() {
    for (name, expected) in [
        ("filtered", "a filter dropped 6 samples of event 'page-faults'"),
        ("killed", "the recorder was killed"),
        ("lossy", "lost 966 records of event 'syscalls:sys_enter_write'"),
    ] {
        let (_, messages) = read("script", &released().join(format!("3d3496e/{name}.data")));
        assert!(messages.contains(expected), "{name}: {messages}");
    }
}
