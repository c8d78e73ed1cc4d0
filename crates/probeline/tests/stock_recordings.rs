//! `script`, `report` and `evlist` on recordings that stock perf made.

#[path = "../../perf-data/tests/builder/mod.rs"]
mod builder;
mod support;

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::path::Path;
use std::process::{Command, Output, Stdio};
use std::sync::LazyLock;

use probeline_perf_data::attr::{Attr, SampleType, pmu};
use probeline_perf_data::feature;
use support::{StockRecording, perf_6_12, stock_recordings};
use zerocopy::IntoBytes;

const PROBELINE: &str = env!("CARGO_BIN_EXE_probeline");

static RECORDINGS: LazyLock<Vec<StockRecording>> =
    LazyLock::new(|| stock_recordings().into_iter().chain([made_up_branches()]).collect());

/// A guest has no hardware that records branches, so perf cannot make this one.
fn made_up_branches() -> StockRecording {
    const ANY_BRANCH: u64 = 8;
    let sampled = builder::attr(pmu::HARDWARE, 0, SampleType::PERIOD | SampleType::BRANCH_STACK);
    let mut records = vec![
        builder::at(7, 1).comm(b"jumper"),
        builder::at(7, 2).mmap([0x1000, 0x1000, 0], "/absent/jumper"),
        builder::at(7, 3).mmap([0x8000, 0x1000, 0x3000], "/absent/libjump.so"),
    ];
    // From, to, and the flags: mispredicted or predicted, and the cycles from bit 4 on.
    let branches: [[u64; 3]; 2] = [[0x1010, 0x8020, 1 | 9 << 4], [0x8040, 0x1018, 2 | 300 << 4]];
    for (time, count) in [(1000, 2), (2000, 1), (3000, 2)] {
        let fields = [[100, count as u64].as_bytes(), branches[..count].as_bytes()].concat();
        records.push(builder::at(7, time).sample(0x8024, &fields));
    }
    let recording = builder::Recording {
        events: vec![(Attr { branch_sample_type: ANY_BRANCH, ..sampled }, "cycles")],
        features: vec![(feature::BRANCH_STACK, Vec::new())],
        records,
    };
    let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join("made-up-branch.data");
    fs::write(&path, recording.file()).unwrap();
    StockRecording { path, samples: 3, is_extra: false }
}

fn run(program: impl AsRef<OsStr>, args: &[&str], recording: &Path) -> io::Result<Output> {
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

fn is_named(recording: &Path, part: &str) -> bool {
    recording.file_name().unwrap().to_string_lossy().contains(part)
}

/// With no build id to stop it, perf takes names from the running kernel and its vDSO.
fn is_identified(recording: &Path) -> bool {
    let name = recording.file_name().unwrap().to_string_lossy();
    !is_pipe_form(recording) && !name.contains("compressed") && !name.contains("and_branch")
}

/// Compares the `comparable` form of our text and perf's, for each recording that `args` has a
/// command for. Only an extra recording is passed over if perf cannot read it.
fn compare(args: impl Fn(&Path) -> Option<String>, comparable: fn(&str) -> Vec<String>) {
    let mut compared = 0;
    for StockRecording { path: recording, is_extra, .. } in &*RECORDINGS {
        let Some(args) = args(recording) else { continue };
        // perf cuts the names of a branch's objects unless it is given widths.
        let widths = args.ends_with("dso_to").then_some("--column-widths=0,0,0,0,40,40");
        let args: Vec<_> = args.split(' ').collect();
        let whole = ["--no-itrace", "--max-stack", "1024"];
        let perf_args = [&args[..], &whole, widths.as_slice()].concat();
        let theirs = text_of(run(perf_6_12(), &perf_args, recording).unwrap());
        let theirs = comparable(&theirs.unwrap_or_default());
        if theirs.is_empty() {
            assert!(is_extra, "perf printed nothing for {args:?} {recording:?}");
            continue;
        }
        let ours = comparable(&probeline(&args, recording));
        let difference = ours.iter().zip(&theirs).find(|(ours, theirs)| ours != theirs);
        assert_eq!((difference, ours.len()), (None, theirs.len()), "{args:?} {recording:?}");
        compared += usize::from(!is_extra);
    }
    assert!(compared > 0, "none of our own recordings was compared");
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
        // For code without a name, perf gives the address, and we give the start of its function.
        let line = line.split_once("[.] 0x").map_or(line, |(before, _)| before);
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
    let by_symbol = |recording: &Path| {
        // perf shows a count of cycles from 32,768 on as negative.
        let has_branches = is_named(recording, "branch");
        let sort = match (is_identified(recording), has_branches) {
            (true, true) => " -s comm,dso_from,symbol_from,symbol_to,mispredict",
            (true, false) => "",
            (false, true) => " -s comm,dso_from,dso_to",
            (false, false) => " -s pid,dso",
        };
        Some(format!("report --stdio --no-children -n --show-total-period{sort}"))
    };
    compare(by_symbol, report_lines);
    // perf 6.12 gives an unnamed caller another row than a sample at the same address.
    let with_children = |recording: &Path| {
        recording
            .to_string_lossy()
            .contains("callgraph-")
            .then(|| "report --stdio -s comm,dso".into())
    };
    compare(with_children, report_lines);
    // perf's count stops at the tracepoint formats of a pipe, and includes a hardware trace's.
    let stats = |recording: &Path| {
        let is_miscounted = is_named(recording, "intel_pt") || is_named(recording, "piped-6.1.");
        (!is_miscounted).then(|| "report --stats".into())
    };
    let without_additions = |text: &str| {
        let counts = text.lines().take_while(|&line| line != "Accounts:");
        counts.filter(|it| !it.contains("THROTTLE") || it.contains('%')).map(String::from).collect()
    };
    compare(stats, without_additions);
}

#[test]
fn other_records_branches_and_headers_are_perfs() {
    let records = |_: &Path| {
        let kinds = "task mmap switch namespace cgroup lost bpf".split(' ');
        let shown: String = kinds.map(|kind| format!(" --show-{kind}-events")).collect();
        Some(format!("script -G -F pid,tid,misc,time,event,ip{shown}"))
    };
    compare(records, lines);
    for fields in ["brstack", "brstacksym,dso", "brstackoff,dsoff"] {
        let args = |recording: &Path| {
            (is_named(recording, "branch") && is_identified(recording))
                .then(|| format!("script -F ip,{fields}"))
        };
        compare(args, lines);
    }
    // In a header, perf names a tracepoint by the reading machine's ids.
    let header = |recording: &Path| {
        let is_comparable = !is_pipe_form(recording) && !is_named(recording, "tracepoints");
        is_comparable.then(|| "script --header-only".into())
    };
    let described = |text: &str| {
        let varies = [
            "use -I",
            "capabilities: not available",
            "missing features",
            "pmu mappings",
            " : 0.000000",
            " 0.000 ms",
            "intel_pt//",
        ];
        lines(text).into_iter().filter(|line| !varies.iter().any(|it| line.contains(it))).collect()
    };
    compare(header, described);
}

#[test]
fn every_sample_is_printed_and_every_event_listed() {
    for StockRecording { path: recording, samples, .. } in &*RECORDINGS {
        assert_eq!(
            probeline(&["script", "-G"], recording).lines().count(),
            *samples,
            "{recording:?}"
        );
        assert!(probeline(&["evlist", "-v"], recording).contains("sample_type: IP|TID"));
    }
}

#[test]
fn a_pipe_gives_what_its_saved_copy_gives() {
    let pipes: Vec<_> = RECORDINGS.iter().filter(|it| is_pipe_form(&it.path)).collect();
    assert!(!pipes.is_empty());
    for StockRecording { path: recording, .. } in pipes {
        let (reader, mut writer) = io::pipe().unwrap();
        let mut file = File::open(recording).unwrap();
        let feeder = std::thread::spawn(move || io::copy(&mut file, &mut writer));
        let piped = Command::new(PROBELINE).arg("script").stdin(reader).output().unwrap();
        feeder.join().unwrap().unwrap();
        assert_eq!(text_of(piped), Some(probeline(&["script"], recording)), "{recording:?}");
    }
}

#[test]
fn the_text_is_what_perf_prints() {
    let args = |recording: &Path| {
        let fields =
            if is_identified(recording) { "" } else { " -F comm,pid,tid,time,period,event,ip,dso" };
        Some(format!("script{fields}"))
    };
    compare(args, lines);
}

#[test]
fn a_closed_output_pipe_is_a_quiet_success() {
    for command in ["script", "report", "evlist"] {
        let (_, writer) = io::pipe().unwrap();
        let mut probeline = Command::new(PROBELINE);
        probeline.args([command, "-f", "-i"]).arg(&RECORDINGS[0].path).stdin(Stdio::null());
        let output = probeline.stdout(writer).output().unwrap();
        let messages = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success() && !messages.contains("error"), "{output:?}");
    }
}

#[test]
fn a_cut_recording_gives_its_samples_and_then_fails() {
    let folder = tempfile::tempdir().unwrap();
    let cut = folder.path().join("données coupées");
    // Most of such a file is samples, so the cut falls among them.
    let is_long = |it: &&StockRecording| it.samples > if it.is_extra { 3000 } else { 500 };
    let long: Vec<_> = RECORDINGS.iter().filter(is_long).collect();
    assert!(!long.is_empty());
    for &StockRecording { path: ref recording, samples, .. } in long {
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
