//! `script`, `report` and `evlist` on recordings that perf made on many machines, from version 3.2 on.

mod support;

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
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

fn perf_6_12() -> Option<String> {
    std::env::var("PROBELINE_PERF_6_12").ok()
}

/// With no build id to stop it, perf takes names from the running kernel and its vDSO.
fn is_identified(recording: &Path) -> bool {
    let name = recording.file_name().unwrap().to_string_lossy();
    !is_pipe_form(recording) && !name.contains("compressed") && !name.contains("and_branch")
}

/// Compares the `comparable` form of both texts wherever perf can read the recording.
fn compare(
    perf: &str,
    args: impl Fn(&Path) -> Option<String>,
    comparable: fn(&str) -> Vec<String>,
) -> usize {
    let compare = |(recording, _): &(PathBuf, usize)| {
        let args = args(recording)?;
        // perf cuts the names of a branch's objects unless it is given widths.
        let widths = args.ends_with("dso_to").then_some("--column-widths=0,0,0,0,40,40");
        let args: Vec<_> = args.split(' ').collect();
        let whole = ["--no-itrace", "--max-stack", "1024"];
        let perf_args = [&args[..], &whole, widths.as_slice()].concat();
        let theirs = comparable(&text_of(run(perf, &perf_args, recording).unwrap())?);
        // On a pipe that is too new for it, perf's report prints nothing and still succeeds.
        if theirs.is_empty() && recording.ends_with("sleep.compressed2.pipe.data") {
            return None;
        }
        let ours = comparable(&probeline(&args, recording));
        let difference = ours.iter().zip(&theirs).find(|(ours, theirs)| ours != theirs);
        assert_eq!((difference, ours.len()), (None, theirs.len()), "{args:?} {recording:?}");
        Some(())
    };
    public_recordings().iter().filter_map(compare).count()
}

fn lines(text: &str) -> Vec<String> {
    text.lines().map(String::from).collect()
}

/// Rows and call graphs, but for padding and the order of equals.
fn report_lines(text: &str) -> Vec<String> {
    let is_remark =
        |line: &str| ["To display", "tips.txt", "Tip:", "....."].iter().any(|it| line.contains(it));
    // perf adds a column for IPC, which is empty here.
    let bare = |line: &str| {
        line.replace([' ', '|', '#'], "")
            .replace("IPC[IPCCoverage]", "")
            .trim_end_matches('-')
            .to_owned()
    };
    let mut lines: Vec<_> = text.lines().filter(|line| !is_remark(line)).map(bare).collect();
    lines.retain(|line| !line.is_empty());
    // Only rows of one weight may change places, each with its graph.
    let weight = |line: &String| line.split_once('%').map(|it| it.0.to_owned());
    let is_row = |line: &&String| line.starts_with(|it: char| it.is_ascii_digit());
    let weights: Vec<_> = lines.iter().filter(is_row).filter_map(weight).collect();
    lines.sort();
    [lines, weights].concat()
}

#[test]
fn reports_are_perfs() {
    let Some(perf) = perf_6_12().filter(|_| !public_recordings().is_empty()) else {
        return skip("there are no recordings, or PROBELINE_PERF_6_12 is not set");
    };
    let by_symbol = |recording: &Path| {
        // perf shows a count of cycles from 32,768 on as negative.
        let has_branches = recording.to_string_lossy().contains("branch");
        let sort = match (is_identified(recording), has_branches) {
            (true, true) => " -s comm,dso_from,symbol_from,symbol_to,mispredict",
            (true, false) => "",
            (false, true) => " -s comm,dso_from,dso_to",
            (false, false) => " -s pid,dso",
        };
        Some(format!("report --stdio --no-children -n --show-total-period{sort}"))
    };
    assert!(compare(&perf, by_symbol, report_lines) >= public_recordings().len() - 2);
    // perf 6.12 gives an unnamed caller another row than a sample at the same address.
    let with_children = |recording: &Path| {
        recording
            .to_string_lossy()
            .contains("callgraph-")
            .then(|| "report --stdio -s comm,dso".into())
    };
    assert_eq!(compare(&perf, with_children, report_lines), 1);
    let stats = |recording: &Path| {
        (!recording.to_string_lossy().contains("intel_pt")).then(|| "report --stats".into())
    };
    let without_additions = |text: &str| {
        let counts = text.lines().take_while(|&line| line != "Accounts:");
        counts.filter(|it| !it.contains("THROTTLE") || it.contains('%')).map(String::from).collect()
    };
    assert!(compare(&perf, stats, without_additions) >= public_recordings().len() - 2);
}

#[test]
fn other_records_branches_and_headers_are_perfs() {
    let Some(perf) = perf_6_12().filter(|_| !public_recordings().is_empty()) else {
        return skip("there are no recordings, or PROBELINE_PERF_6_12 is not set");
    };
    let records = |_: &Path| {
        let kinds = "task mmap switch namespace cgroup lost bpf".split(' ');
        let shown: String = kinds.map(|kind| format!(" --show-{kind}-events")).collect();
        Some(format!("script -G -F pid,tid,misc,time,event,ip{shown}"))
    };
    assert!(compare(&perf, records, lines) >= public_recordings().len() - 1);
    for fields in ["brstack", "brstacksym,dso", "brstackoff,dsoff"] {
        let args = |recording: &Path| {
            recording.ends_with("perf.data.branch-4.14").then(|| format!("script -F ip,{fields}"))
        };
        assert_eq!(compare(&perf, args, lines), 1);
    }
    let header =
        |recording: &Path| (!is_pipe_form(recording)).then(|| "script --header-only".into());
    let described = |text: &str| {
        let varies = [
            "use -I",
            "missing features",
            "pmu mappings",
            " : 0.000000",
            " 0.000 ms",
            "intel_pt//",
        ];
        lines(text).into_iter().filter(|line| !varies.iter().any(|it| line.contains(it))).collect()
    };
    assert!(compare(&perf, header, described) >= public_recordings().len() * 3 / 4);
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

/// Runs perf 6.12, or else the one on the path. Version 6.12 must match byte for
/// byte. Others differ in padding and in the addresses of call chains, so less is compared.
#[test]
fn the_text_is_what_perf_prints() {
    let perf = perf_6_12().unwrap_or("perf".into());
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
        let args: &[&str] = match (exact, is_identified(recording)) {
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
        for command in ["script", "report", "evlist"] {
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
        let report = run(PROBELINE, &["report"], &cut).unwrap();
        assert_eq!((report.status.code(), report.stdout.contains(&b'%')), (Some(255), true));
        for messages in [output.stderr, report.stderr] {
            let messages = String::from_utf8_lossy(&messages);
            assert!(messages.contains("cut short in the records at offset 0x"), "{messages}");
        }
    }
}
