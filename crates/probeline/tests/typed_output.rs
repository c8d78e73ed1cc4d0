//! From a program's source to the text of `script` and `evlist`, through a made-up recording.

mod support;

use std::process::Command;

use probeline_ctypes::payload::{MapKind, SavedMap, Style};
use probeline_perf_data::attr::{Attr, Flags, SampleType, pmu, software};
use probeline_perf_data::write::{
    EventEntry, Features, OutputSample, SyntheticRecords, pipe_start,
};

fn types() -> Vec<u8> {
    support::payload_types(
        "struct event { long bytes; int descriptor; char comm[4]; };",
        "sizeof e",
    )
}

fn counts() -> Vec<u8> {
    let map = SavedMap {
        name: "counts".into(),
        kind: MapKind::Hash,
        key_type: None,
        value_type: None,
        key_size: 1,
        value_size: 1,
        copies: 1,
        style: Style::Plain,
        entries: vec![3, 9],
    };
    map.encode()
}

/// A typed sample, one of another size, and a map.
fn recording(more: SampleType, types: &[u8], map: &[u8]) -> Vec<u8> {
    use SampleType as S;
    let attr = Attr {
        sample_type: S::IDENTIFIER | S::IP | S::TID | S::TIME | S::CPU | S::PERIOD | S::RAW | more,
        flags: Flags::SAMPLE_ID_ALL,
        ..Attr::new(pmu::SOFTWARE, software::BPF_OUTPUT)
    };
    let mut records = SyntheticRecords::new(&attr);
    records.payload_types(1, types).unwrap();
    records.name(42, 42, b"dd");
    for payload in [&b"\x88\x13\0\0\0\0\0\0\x03\0\0\0dd\0\0"[..], b"hi"] {
        let sample = OutputSample { id: 1, pid: 42, tid: 42, time: 1_000, cpu: 1, payload };
        records.output_sample(&attr, &sample).unwrap();
    }
    records.saved_map(1, map).unwrap();
    let events = [EventEntry { attr: &attr, name: "events", ids: &[1] }];
    [&pipe_start(&events, &Features::default()), records.as_bytes()].concat()
}

/// The exit status, the lines with single spaces, and the messages.
fn run(program: &str, args: &str, recording: &[u8]) -> (i32, Vec<String>, String) {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("perf.data"), recording).unwrap();
    let output = Command::new(program).args(args.split(' ')).current_dir(&folder).output().unwrap();
    let text = String::from_utf8(output.stdout).unwrap();
    let lines = text.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" "));
    (output.status.code().unwrap(), lines.collect(), String::from_utf8(output.stderr).unwrap())
}

const PROBELINE: &str = env!("CARGO_BIN_EXE_probeline");
const TYPED: &str = "dd 42 [001] 0.000001: events: bytes=5000 descriptor=3 comm=\"dd\"";
const UNTYPED: &str = "dd 42 [001] 0.000001: 1 events: 0 [unknown] ([unknown])";

fn lines(args: &str, recording: &[u8]) -> Vec<String> {
    let (status, lines, messages) = run(PROBELINE, args, recording);
    assert_eq!((status, &*messages), (0, ""));
    lines
}

#[test]
fn a_report_groups_and_weighs_by_typed_fields() {
    let plain = recording(SampleType::empty(), &types(), &counts());
    let fields = "bytes=5000 descriptor=3 comm=\"dd\"";
    assert_eq!(lines("report -q", &plain)[..2], ["50.00% N/A", &format!("50.00% {fields}")]);
    let weighed = "report -q -s descriptor,events.comm,period --weight bytes";
    let (status, rows, messages) = run(PROBELINE, weighed, &plain);
    assert_eq!((status, &*rows[0]), (0, "100.00% 5000 3 dd"));
    assert!(messages.contains("left out 1 samples of 'events'"), "{messages}");
    let histogram = lines("report -q --histogram bytes", &plain);
    assert_eq!(
        histogram[2..4],
        [&format!("[4096, 8192) 1 {}", "#".repeat(40)), "and 1 with no value"]
    );
}

#[test]
fn typed_samples_print_like_tracepoints() {
    let (types, map) = (types(), counts());
    let plain = recording(SampleType::empty(), &types, &map);
    let hex = "BPF output: 0000: 68 69 00 00 hi..";
    assert_eq!(
        lines("script", &plain),
        [TYPED, UNTYPED, hex, "BPF string: \"hi\"", "", "", "counts:", "[3] = 9"]
    );
    assert_eq!(
        lines("script -F +bpf-output", &plain)[..2],
        [TYPED, "BPF output: 0000: 88 13 00 00 00 00 00 00 ........"]
    );
    assert_eq!(
        lines("script -F tid,trace", &plain),
        ["42 bytes=5000 descriptor=3 comm=\"dd\"", "42"]
    );
    assert_eq!(
        lines("evlist --trace-fields", &plain),
        ["events: trace_fields: bytes,descriptor,comm"]
    );

    let chained = recording(SampleType::CALLCHAIN, &types, &map);
    assert_eq!(lines("script", &chained)[..2], [TYPED, ""]);
    assert_eq!(lines("script -G", &chained)[..2], [TYPED, UNTYPED]);
}

#[test]
fn untyped_text_is_perfs() {
    let Ok(perf) = std::env::var("PROBELINE_PERF_6_12") else {
        return support::skip("PROBELINE_PERF_6_12 is not set");
    };
    let plain = recording(SampleType::empty(), &types(), &counts());
    assert_eq!(lines("script --untyped", &plain), run(&perf, "script", &plain).1);
}

#[test]
fn damage_is_reported_after_what_can_be_printed() {
    let (types, map) = (types(), counts());
    let of = |types, map| recording(SampleType::empty(), types, map);
    let (status, lines, messages) = run(PROBELINE, "script", &of(&types[..20], &map));
    assert_eq!((status, &*lines[0]), (0, UNTYPED));
    assert!(messages.contains("cannot read the payload types of 'events'"), "{messages}");

    let (status, lines, messages) = run(PROBELINE, "script", &of(&types, &map[..20]));
    assert_eq!((status, &*lines[0]), (255, TYPED));
    assert!(messages.contains("cannot read a saved map"), "{messages}");

    let whole = of(&types, &map);
    let (status, lines, messages) = run(PROBELINE, "script", &whole[..whole.len() - 4]);
    assert_eq!((status, &*lines[0]), (255, TYPED));
    assert!(messages.contains("cut short"), "{messages}");
}

#[test]
fn a_big_endian_field_has_one_value_in_text_and_in_exports() {
    let types = support::payload_types(
        "typedef unsigned short __be16; struct event { __be16 port; char rest[14]; };",
        "sizeof e",
    );
    let recording = recording(SampleType::empty(), &types, &counts());
    let probeline = env!("CARGO_BIN_EXE_probeline");
    // The payload starts with the bytes 0x88 and 0x13.
    for (args, expected) in
        [("script", "port=34835 "), ("data convert --to-jsonl -", "\"port\":34835,")]
    {
        let (status, lines, messages) = run(probeline, args, &recording);
        assert_eq!(status, 0, "{messages}");
        assert!(lines.iter().any(|line| line.contains(expected)), "{args}: {lines:?}");
    }
}
