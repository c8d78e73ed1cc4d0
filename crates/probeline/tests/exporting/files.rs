//! What every format does about its files, damage and signals.

use std::fs;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::fs::{MetadataExt, lchown, symlink};
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Stdio};

use rustix::process::{Pid, Signal, kill_process};

use crate::builder::{mutate, round};
use crate::recordings::*;
use crate::support::skip;
use crate::workplace::*;

const FILES: [&str; 7] = [
    "flamegraph -f -o",
    "data convert -f --to-json",
    "data convert -f --to-jsonl",
    "data convert -f --to-pprof",
    "data convert -f --to-firefox",
    "data convert -f --to-perfetto",
    "data convert -f --to-parquet",
];
const FOLDER: &str = "data convert -f --to-ctf";

fn mode(place: &Workplace, name: &str) -> u32 {
    fs::metadata(place.path(name)).unwrap().mode() & 0o777
}

/// A place where `out` is an earlier export, and the path of a file of that.
fn with_earlier(command: &str, recording: &[u8]) -> (Workplace, &'static str) {
    let (place, file) =
        (Workplace::with(recording), if command == FOLDER { "out/metadata" } else { "out" });
    fs::create_dir_all(place.path(file).parent().unwrap()).unwrap();
    fs::write(place.path(file), "earlier").unwrap();
    (place, file)
}

#[test]
fn output_is_private_and_replaces_what_was_there() {
    for command in FILES.into_iter().chain([FOLDER]) {
        let (place, file) = with_earlier(command, &mixed().file());
        if command.starts_with("data") {
            place.refuses(
                &format!("{} out", command.replace("-f ", "")),
                "use --force to replace it",
            );
        }
        place.probeline(&format!("{command} out"));
        assert_ne!(fs::read(place.path(file)).unwrap(), b"earlier");
        assert_eq!((mode(&place, file), mode(&place, "out") & 0o077), (0o600, 0), "{command}");
        assert_eq!(place.names(), ["out"]);
    }
}

#[test]
fn a_failure_leaves_earlier_output_intact() {
    for command in FILES.into_iter().chain([FOLDER]) {
        let (place, file) = with_earlier(command, &mixed().file());
        place.refuses(&format!("{command} out -e absent"), "no event matches");
        let mut limited = place.command("sh", "-c");
        limited.args(["trap '' XFSZ; ulimit -f 0; exec \"$@\"", "sh", PROBELINE]);
        let output = limited.args(command.split(' ')).arg("out").output().unwrap();
        assert_eq!(output.status.code(), Some(255));
        assert_has(&String::from_utf8_lossy(&output.stderr), "File too large");
        assert_eq!((&*place.read(file), place.names()), ("earlier", vec!["out".into()]));
    }
}

#[test]
fn a_cut_recording_gives_what_can_be_read_and_replaces_nothing() {
    let whole = mixed().pipe();
    for command in FILES.into_iter().chain([FOLDER]) {
        let (place, file) = with_earlier(command, &whole[..whole.len() - 8]);
        place.refuses(&format!("{command} out"), "partial-out' has only what could be read");
        place.refuses(&format!("{command} new"), "at offset 0x");
        assert_eq!(place.read(file), "earlier");
        assert_eq!(place.names(), ["new", "out", "partial-out"]);
        match command.rsplit('-').next() {
            Some("o") => assert_has(&place.read("new"), "incomplete: perf.data"),
            Some("json") => {
                let document: serde_json::Value = serde_json::from_str(&place.read("new")).unwrap();
                assert_eq!(document["samples"].as_array().unwrap().len(), 9);
            }
            _ => {}
        }
    }
}

#[test]
fn recordings_and_other_folders_are_never_replaced() {
    let place = Workplace::with(&mixed().file());
    fs::create_dir(place.path("notes")).unwrap();
    fs::write(place.path("notes/plan"), "mine").unwrap();
    for command in FILES {
        place.refuses(&format!("{command} perf.data"), "it is a recording");
        place.refuses(&format!("{command} notes"), "it is a folder");
        place.refuses(&format!("{command} absent/out"), "No such file");
    }
    place.refuses(&format!("{FOLDER} notes"), "it holds \"plan\"");
    place.refuses(&format!("{FOLDER} perf.data"), "it is not a folder");
    place.refuses(&format!("{FOLDER} -"), "cannot go down a pipe");
    assert_eq!(place.names(), ["notes"]);
}

#[test]
fn only_our_own_links_are_followed() {
    for command in FILES.into_iter().chain([FOLDER]) {
        let (place, file) = with_earlier(command, &mixed().file());
        symlink("out", place.path("link")).unwrap();
        symlink("out", place.path("theirs")).unwrap();
        if rustix::process::geteuid().is_root() {
            lchown(place.path("theirs"), Some(65534), None).unwrap();
            place.refuses(&format!("{command} theirs"), "another user's");
            place.refuses(&format!("{command} theirs/"), "cannot write");
            assert_eq!(place.read(file), "earlier");
        } else {
            skip("only root can make another user's link");
        }
        place.probeline(&format!("{command} link"));
        assert!(place.path("link").is_symlink());
        assert_ne!(fs::read(place.path(file)).unwrap(), b"earlier");
    }
}

#[test]
fn options_that_a_format_cannot_honour_are_refused() {
    let place = Workplace::with(&mixed().file());
    for args in [
        "--to-json a --all",
        "--to-jsonl a --tod",
        "--to-perfetto a --all",
        "--to-parquet a --weight bytes",
        "--to-ctf a -w x",
        "--to-ctf a --inline",
        "--to-json a --to-pprof b",
    ] {
        place.refuses(&format!("data convert {args}"), "cannot be used with");
    }
    place.refuses("data convert", "--to-ctf");
}

#[test]
fn a_closed_pipe_is_a_quiet_success() {
    let mut recording = described();
    recording.records.push(write(0, 1, &[MAIN]));
    let place = Workplace::with(&recording.file());
    for command in FILES {
        let (_, writer) = io::pipe().unwrap();
        let messages = succeed(place.command(PROBELINE, command).arg("-").stdout(writer)).1;
        assert_eq!(messages, "", "{command}");
    }
}

/// Starts a conversion from a pipe, and returns once that has read more than a pipe can hold.
fn start_reading(place: &Workplace, command: &str) -> Child {
    let mut command =
        place.command("env", &format!("--default-signal=INT {PROBELINE} {command} out"));
    let mut child = command.stdin(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let start = [mixed().pipe(), round().repeat(1 << 18)].concat();
    child.stdin.as_mut().unwrap().write_all(&start).unwrap();
    child
}

#[test]
fn a_signal_leaves_nothing_unfinished() {
    for command in [FILES[2], FOLDER] {
        let (place, file) = with_earlier(command, &[]);
        let mut child = start_reading(&place, command);
        let _open = child.stdin.take();
        assert_eq!(place.names().len(), 2);
        kill_process(Pid::from_child(&child), Signal::TERM).unwrap();
        assert_eq!(child.wait().unwrap().signal(), Some(Signal::TERM.as_raw()));
        assert_eq!((&*place.read(file), place.names()), ("earlier", vec!["out".into()]));
    }
}

#[test]
fn the_interrupt_that_ends_a_piped_recording_still_gives_its_graph() {
    let place = Workplace::with(&[]);
    let mut child = start_reading(&place, FILES[0]);
    kill_process(Pid::from_child(&child), Signal::INT).unwrap();
    let (mut messages, mut text) = (BufReader::new(child.stderr.take().unwrap()), String::new());
    messages.read_line(&mut text).unwrap();
    assert_has(&text, "reading on until the recording ends");
    assert!(child.wait().unwrap().success());
    messages.read_to_string(&mut text).unwrap();
    assert_has(&text, "[ offcpu-time: 2 samples, weighted by off_cpu_ns ]");
    assert_eq!(place.names(), ["out"]);
}

#[test]
fn no_damage_crashes_a_conversion() {
    let (whole, mut rng) = (mixed().file(), fastrand::Rng::with_seed(6));
    for _ in 0..40 {
        let place = Workplace::with(&mutate(&mutate(&whole, &mut rng), &mut rng));
        for (command, name) in FILES.into_iter().map(|it| (it, "-")).chain([(FOLDER, "out")]) {
            let output = place.command(PROBELINE, command).arg(name).output().unwrap();
            let messages = String::from_utf8(output.stderr).unwrap();
            assert!(matches!(output.status.code(), Some(0 | 255)), "{command}: {messages}");
            assert_harmless(&messages);
        }
    }
}
