//! `script` and `evlist` on recordings that perf made on many machines, from version 3.2 on.

mod support;

use std::fs::{self, File};
use std::io;
use std::path::Path;
use std::process::{Command, Output, Stdio};

use support::{public_recordings, skip};

const PROBELINE: &str = env!("CARGO_BIN_EXE_probeline");

fn run(program: &str, args: &[&str], recording: &Path) -> io::Result<Output> {
    Command::new(program).args(args).args(["-f", "-i"]).arg(recording).output()
}

fn text_of(output: Output) -> Option<String> {
    output.status.success().then(|| String::from_utf8_lossy(&output.stdout).into_owned())
}

fn probeline(args: &[&str], recording: &Path) -> String {
    let output = run(PROBELINE, args, recording).unwrap();
    let message = String::from_utf8_lossy(&output.stderr).into_owned();
    text_of(output).unwrap_or_else(|| panic!("{args:?} failed on {recording:?}: {message}"))
}

fn is_pipe_form(recording: &Path) -> bool {
    fs::read(recording).unwrap()[8] == 16
}

#[test]
fn every_sample_is_printed_and_every_event_listed() {
    for (recording, samples) in public_recordings() {
        assert_eq!(
            probeline(&["script", "-G"], &recording).lines().count(),
            samples,
            "{recording:?}"
        );
        assert!(probeline(&["evlist", "-v"], &recording).contains("sample_type: IP|TID"));
    }
}

#[test]
fn a_pipe_gives_what_its_saved_copy_gives() {
    for (recording, _) in public_recordings().into_iter().filter(|(path, _)| is_pipe_form(path)) {
        let (reader, mut writer) = io::pipe().unwrap();
        let mut file = File::open(&recording).unwrap();
        let feeder = std::thread::spawn(move || io::copy(&mut file, &mut writer));
        let piped = Command::new(PROBELINE).arg("script").stdin(reader).output().unwrap();
        feeder.join().unwrap().unwrap();
        assert_eq!(text_of(piped), Some(probeline(&["script"], &recording)), "{recording:?}");
    }
}

/// Runs the perf that `PERF` names, or the one on the path. Version 6.12 must match byte for
/// byte. Others differ in padding and in the addresses of call chains, so less is compared.
#[test]
fn the_text_is_what_perf_prints() {
    let perf = std::env::var("PERF").unwrap_or_else(|_| "perf".into());
    let Some(version) = Command::new(&perf).arg("version").output().ok().and_then(text_of) else {
        return skip("perf is not installed");
    };
    let exact = version.starts_with("perf version 6.12");
    let (recordings, mut compared) = (public_recordings(), 0);
    for (recording, _) in &recordings {
        let name = recording.file_name().unwrap().to_string_lossy();
        // perf adds samples that it decodes from the hardware trace.
        if name.contains("intel_pt") {
            continue;
        }
        // With no build id to stop it, perf takes names from the running kernel and its vDSO.
        let identified = !is_pipe_form(recording)
            && !name.contains("compressed")
            && !name.contains("and_branch");
        let args: &[&str] = match (exact, identified) {
            (true, true) => &["script"],
            (true, false) => &["script", "-F", "comm,pid,tid,time,period,event,ip,dso"],
            (false, _) => &["script", "-G", "-F", "pid,tid,time,event,ip"],
        };
        let whole_chains = [args, &["--max-stack", "1024"]].concat();
        // Each version of perf refuses some of the newer files.
        let Some(theirs) = text_of(run(&perf, &whole_chains, recording).unwrap()) else { continue };
        let ours = probeline(args, recording);
        assert_eq!(ours.lines().count(), theirs.lines().count(), "{name}");
        for (ours, theirs) in ours.lines().zip(theirs.lines()) {
            let same =
                ours == theirs || !exact && ours.split_whitespace().eq(theirs.split_whitespace());
            assert!(same, "{name}:\nprobeline: {ours:?}\n     perf: {theirs:?}");
        }
        compared += 1;
    }
    assert!(compared >= recordings.len() * 3 / 4, "perf read only {compared} recordings");
}

#[test]
fn a_closed_output_pipe_is_a_quiet_success() {
    for (recording, _) in public_recordings().into_iter().take(1) {
        for command in ["script", "evlist"] {
            let (_, writer) = io::pipe().unwrap();
            let mut probeline = Command::new(PROBELINE);
            probeline.args([command, "-f", "-i"]).arg(&recording).stdin(Stdio::null());
            let output = probeline.stdout(writer).output().unwrap();
            assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
        }
    }
}

#[test]
fn a_cut_recording_gives_its_samples_and_then_fails() {
    let folder = tempfile::tempdir().unwrap();
    let cut = folder.path().join("données coupées");
    for (recording, samples) in
        public_recordings().into_iter().filter(|&(_, samples)| samples > 3000)
    {
        let bytes = fs::read(recording).unwrap();
        fs::write(&cut, &bytes[..bytes.len() * 3 / 4]).unwrap();
        let output = run(PROBELINE, &["script", "-G"], &cut).unwrap();
        assert_eq!(output.status.code(), Some(255));
        assert!((1..samples).contains(&output.stdout.split_inclusive(|&it| it == b'\n').count()));
        assert!(
            String::from_utf8_lossy(&output.stderr)
                .contains("cut short in the records at offset 0x")
        );
    }
}
