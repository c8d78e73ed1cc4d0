//! Deferred call chains, BPF metadata and folders, with the newest perf as the oracle.

use std::fs;
use std::path::{Path, PathBuf};

use probeline_perf_data::attr::{Flags, SampleType, pmu, software};
use probeline_perf_data::{context, feature, kind};
use tempfile::{TempDir, tempdir};
use zerocopy::IntoBytes;

use crate::builder::{At, Recording, at, attr, record, round};
use crate::support::newest_perf;
use crate::{PROBELINE, assert_has, quiet, rows, run};

const SCRIPT: &str = "script -F comm,tid,time,ip,sym";

fn recording(records: Vec<Vec<u8>>) -> Recording {
    let mut attr = attr(pmu::SOFTWARE, software::CPU_CLOCK, SampleType::CALLCHAIN);
    attr.flags |= Flags::DEFER_CALLCHAIN | Flags::DEFER_OUTPUT;
    let names = [at(7, 0).comm(b"seven"), at(8, 0).comm(b"eight")];
    Recording {
        events: vec![(attr, "ticks")],
        features: vec![(feature::NRCPUS, [2_u32, 2].as_bytes().to_vec())],
        records: [&names[..], &records].concat(),
    }
}

/// Times are in microseconds, which `script` shows.
fn sample(tid: i32, time: u64, cookie: u64) -> Vec<u8> {
    let chain = [4, context::USER, 0x100 + time, context::USER_DEFERRED, cookie];
    at(tid, 1000 * time).sample(0x100 + time, chain.as_bytes())
}

fn chain(tid: i32, time: u64, cookie: u64) -> Vec<u8> {
    let fields = [cookie, 2, cookie << 12, (cookie << 12) + 1];
    at(tid, 1000 * time).side_band(kind::CALLCHAIN_DEFERRED, kind::misc::USER, &[fields.as_bytes()])
}

fn saved(bytes: &[u8]) -> (TempDir, PathBuf) {
    let folder = tempdir().unwrap();
    let path = folder.path().join("perf.data");
    fs::write(&path, bytes).unwrap();
    (folder, path)
}

/// Each sample on one line.
fn samples(text: &str) -> Vec<String> {
    rows(&text.replace(" [unknown]", "").replace("\n\t", " ").replace("\n\n", "\n"))
}

/// Checks that each command that reads samples finds this many, with the frame at 0xa001.
#[track_caller]
fn assert_every_command_reads(recording: &Path, count: usize) {
    let read = |args| quiet(PROBELINE, args, recording);
    assert_has(&read("report --stdio"), &format!("# Samples: {count} "));
    assert_has(&read("report --stdio"), "0xa001");
    assert_has(&read("report --stats"), "CALLCHAIN_DEFERRED events:");
    assert_has(&read("script -D"), "PERF_RECORD_CALLCHAIN_DEFERRED cookie 0xa\n");
    assert_has(&read("evlist -v"), "defer_callchain: 1, defer_output: 1");
    assert_eq!(read("buildid-list"), "");
    let folded = run(PROBELINE, "flamegraph --folded --group-by none", recording).text;
    assert_eq!(folded, format!("[unknown];[unknown];[unknown] {count}\n"));

    let exported = |option: &str, name: &str| {
        let outcome = run(PROBELINE, &format!("{option} {name}"), recording);
        assert!(outcome.is_success && !outcome.messages.contains("warn"), "{}", outcome.messages);
        recording.with_file_name(name)
    };
    let json = fs::read_to_string(exported("data convert --to-json", "json")).unwrap();
    assert_has(&json, "0xa001");
    let stream = fs::read(exported("data convert --to-ctf", "ctf").join("perf_stream_0")).unwrap();
    let frames = [0xa000_u64, 0xa001];
    assert!(stream.windows(16).any(|bytes| bytes == frames.as_bytes()));
    let copy = exported("inject --jit -o", "copy");
    assert_eq!(quiet(newest_perf(), SCRIPT, &copy), read(SCRIPT));
}

#[test]
fn samples_get_their_deferred_frames_and_come_when_those_do() {
    let recording = recording(vec![
        sample(7, 1, 0xa),
        sample(8, 2, 0xb),
        round(),
        sample(7, 3, 0xa),
        chain(8, 4, 0xb),
        round(),
        round(),
        chain(7, 5, 0xa),
        sample(7, 6, 0xc),
        chain(7, 7, 0xc),
    ]);
    for bytes in [recording.file(), recording.pipe()] {
        let (_folder, path) = saved(&bytes);
        let text = quiet(PROBELINE, SCRIPT, &path);
        assert_eq!(text, quiet(newest_perf(), SCRIPT, &path));
        let expected = [
            "eight 8 0.000002: 102 b000 b001",
            "seven 7 0.000001: 101 a000 a001",
            "seven 7 0.000003: 103 a000 a001",
            "seven 7 0.000006: 106 c000 c001",
        ];
        assert_eq!(samples(&text), expected);
        assert_every_command_reads(&path, 4);
        for depth in [1, 2] {
            let cut = format!("{SCRIPT} --max-stack {depth}");
            assert_eq!(quiet(PROBELINE, &cut, &path), quiet(newest_perf(), &cut, &path));
        }
    }
}

/// perf shows the cookie as a frame in all of these.
#[test]
fn a_sample_whose_frames_never_come_is_kept_and_told_of() {
    let exit = |tid, time: u64| at(tid, 1000 * time).task_event(kind::EXIT, 1);
    let (_folder, path) = saved(
        &recording(vec![
            sample(7, 1, 0xa), // Its chain was lost.
            sample(7, 2, 0xb),
            chain(7, 3, 0xb),
            sample(7, 4, 0xb), // The thread had not quite left the kernel.
            sample(7, 5, 0xc), // Only a recording of all tasks has the chain of an exit.
            exit(7, 6),
            sample(8, 7, 0xd),
            exit(8, 8),
            chain(8, 9, 0xd),
        ])
        .file(),
    );
    let ours = run(PROBELINE, SCRIPT, &path);
    let expected = [
        "seven 7 0.000001: 101",
        "seven 7 0.000002: 102 b000 b001",
        "seven 7 0.000004: 104 b000 b001",
        "eight 8 0.000007: 107 d000 d001",
        "seven 7 0.000005: 105",
    ];
    assert_eq!(samples(&ours.text), expected);
    assert_has(&ours.messages, "2 of 5 stacks are truncated: their user frames were deferred");
}

#[test]
fn bpf_metadata_is_shown_on_request() {
    let field = |text: &str, size| [text.as_bytes(), &vec![0; size - text.len()]].concat();
    let variables = [field("version", 64), field("1.2", 256), field("n", 64), field("7", 256)];
    let fields = [&field("bpf_prog_0_on_write", 512), 2_u64.as_bytes(), &variables.concat()];
    let metadata = record(kind::BPF_METADATA, 0, &fields);
    let (_folder, path) =
        saved(&recording(vec![metadata, sample(7, 1, 0xa), chain(7, 2, 0xa)]).file());
    assert_eq!(quiet(PROBELINE, SCRIPT, &path), quiet(newest_perf(), SCRIPT, &path));
    let shown = format!("{SCRIPT} --show-bpf-events");
    assert_has(&quiet(PROBELINE, &shown, &path), " version = 1.2\n");
    assert_eq!(quiet(PROBELINE, &shown, &path), quiet(newest_perf(), &shown, &path));
    assert_every_command_reads(&path, 1);
}

/// A folder of `perf record --threads` in which a thread moves between two rings of three.
fn folder() -> (TempDir, PathBuf) {
    let (outer, mut head) = (tempdir().unwrap(), recording(Vec::new()));
    head.features.push((feature::DIR_FORMAT, 1_u64.as_bytes().to_vec()));
    let renamed = At { time: 2500, ..at(7, 0) }.comm(b"renamed");
    let files = [
        ("data", head.file()),
        ("data.0", [sample(7, 1, 0xa), sample(7, 3, 0xb), chain(7, 4, 0xb)].concat()),
        ("data.1", Vec::new()),
        ("data.2", [chain(7, 2, 0xa), renamed, sample(8, 5, 0xc), chain(8, 6, 0xc)].concat()),
    ];
    let path = outer.path().join("perf.data");
    fs::create_dir(&path).unwrap();
    files.iter().for_each(|(name, bytes)| fs::write(path.join(name), bytes).unwrap());
    (outer, path)
}

#[test]
fn a_folder_is_read_as_one_recording() {
    let (_outer, path) = folder();
    let text = quiet(PROBELINE, SCRIPT, &path);
    assert_eq!(text, quiet(newest_perf(), SCRIPT, &path));
    assert_eq!(samples(&text)[1], "renamed 7 0.000003: 103 b000 b001");
    assert_every_command_reads(&path, 3);
}

#[test]
fn what_is_wrong_with_a_folder_is_told_by_file() {
    let (_outer, path) = folder();
    let failure = |path: &Path| {
        let outcome = run(PROBELINE, SCRIPT, path);
        assert!(!outcome.is_success);
        (samples(&outcome.text).len(), outcome.messages)
    };
    assert_has(&failure(&path.join("data")).1, "name the whole folder with -i");

    let (whole, size) = (fs::read(path.join("data.0")).unwrap(), sample(7, 1, 0xa).len());
    fs::write(path.join("data.0"), &whole[..size + 20]).unwrap();
    let (count, messages) = failure(&path);
    assert_eq!(count, 2, "the other files are read to their ends");
    let place = format!("data.0: the recording is cut short in a record at offset {size:#x}");
    assert_has(&messages, &place);

    fs::remove_file(path.join("data.1")).unwrap();
    assert_has(&failure(&path).1, "it lacks data.1");
}
