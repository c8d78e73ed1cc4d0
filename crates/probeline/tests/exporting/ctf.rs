//! Traces, as babeltrace2 prints them.

use probeline_perf_data::attr::{SampleType, pmu};
use probeline_perf_data::kind;
use probeline_perf_data::tracepoint::tracing_data;
use zerocopy::IntoBytes;

use crate::builder::{Recording, at, attr, round};
use crate::recordings::*;
use crate::support::{StockRecording, payload_types, stock_recordings};
use crate::workplace::*;

/// The events, one a line, and then all messages.
pub fn print(place: &Workplace, args: &str) -> (Vec<String>, String) {
    let babeltrace = tool("babeltrace2");
    let (_, ours) = place.probeline(&format!("data convert -f --to-ctf trace {args}"));
    let (text, theirs) = place.run(babeltrace, "--clock-seconds --no-delta --color never trace");
    assert_harmless(&text);
    (text.lines().map(String::from).collect(), ours + &theirs)
}

/// A string as babeltrace2 quotes it.
fn quoted() -> String {
    format!("\"{}\"", SHOWN.replace('\\', "\\\\").replace('"', "\\\"").replace('\'', "\\'"))
}

#[test]
fn every_kind_of_field_is_read_back() {
    let place = Workplace::with(&mixed().file());
    let (lines, messages) = print(&place, "");
    assert_eq!(lines.len(), 10);
    assert_has(&lines[2], "cpu-clock: { cpu_id = 1 }");
    let expected = format!(
        "[1.007000000] app:write: {{ cpu_id = 0 }}, {{ perf_ip = 0xFFFFFFFFC0000000, \
         perf_tid = 42, perf_pid = 42, perf_id = 2, perf_period = 1, perf_callchain_size = 2, \
         perf_callchain = [ [0] = 0xFFFFFFFFFFFFFF80, [1] = 0xFFFFFFFFC0000000 ], common_type = 7, \
         pid = 9, string = {}, bytes = -11, args = [ [0] = 0x1, [1] = 0xFF ] }}",
        quoted()
    );
    assert_eq!(lines[7], expected);
    assert_has(
        &lines[8],
        "raw_len = 21, raw_data = [ [0] = 0x1C9C380, [1] = 0x0, [2] = 0x1, [3] = 0x1019F,",
    );
    let expected = format!(
        "off_cpu_ns = 30000000, state = ( \"sleeping\" : container = 1 ), low = -1, high = 9, \
         Bool = 1, grid = [ [0] = [ [0] = 1, [1] = 2 ], [1] = [ [0] = 3, [1] = -4 ] ], \
         peers = [ [0] = {{ port = 80, name = \"a\" }}, [1] = {{ port = 443, name = \"bc\" }} ], \
         ratio = 1.5, owner = 0xFFFF000000000001, path = {} }}",
        quoted()
    );
    assert_has(&lines[8], &expected);
    assert_has(&messages, "discarded 7 events between [1.007000000] and [1.008000000]");
    assert_has(&messages, "(10 samples) ]");

    let metadata = place.read("trace/metadata");
    assert_eq!(
        metadata.matches("align = 8;").count() + 1,
        metadata.matches("byte_order = le;").count()
    );
}

#[test]
fn payloads_of_varying_size_keep_what_they_have() {
    const EVENT: &str = "struct event { __int128 wide; double real; int counts[8]; };";
    let mut recording = described();
    let types = payload_types(EVENT, "*ctx & 63");
    recording.records[0] = attached(|records| records.payload_types(3, &types).unwrap());
    let whole = [(5_u128 << 64 | 6).as_bytes(), 0.25_f64.as_bytes(), [7, 8, 9].as_bytes()].concat();
    recording.records.extend([
        sample(server(2, 0), 1, &[MAIN], &raw(&[&whole])),
        sample(server(2, 1), 1, &[MAIN], &raw(&[b"\x01\x02\x03\x04"])),
        sample(server(1, 2), 1, &[MAIN], &raw(&[b"\x07"])),
    ]);
    let (lines, messages) = print(&Workplace::with(&recording.file()), "");
    let expected = "wide = { low = 0x6, high = 0x5 }, real = 0.25, counts_len = 3, \
        counts = [ [0] = 7, [1] = 8, [2] = 9 ] }";
    assert_has(&lines[0], expected);
    assert_has(&lines[1], "raw_len = 1, raw_data = [ [0] = 0x4030201 ] }");
    assert_has(&lines[2], "raw_len = 1, raw_data = [ [0] = 0x7 ] }");
    assert_has(&messages, "2 samples do not fit their types");
}

#[test]
fn any_name_of_an_event_or_field_is_declared() {
    let fields =
        ["struct", "struct", "_", "__nr", "perf_ip", "9x", "_id", "id", "__x", "_x", "u32"]
            .iter()
            .enumerate();
    let fields =
        fields.map(|(at, name)| format!("\tfield:u8 {name};\toffset:{at};\tsize:1;\tsigned:0;\n"));
    let format =
        format!("name: w\nID: 7\nformat:\n{}\nprint fmt: \"\"\n", fields.collect::<String>());
    let mut recording = described();
    recording.features[0].1 = tracing_data::encode(4096, &[("app", &format)], b"");
    recording.events[1].1 = "a\"; };\\\n\x1b";
    recording.records.push(sample(
        server(1, 0),
        1,
        &[MAIN],
        &raw(&[&[1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11]]),
    ));
    let (lines, _) = print(&Workplace::with(&recording.file()), "");
    assert_has(&lines[0], r#" a"; };\\x0a\x1b: { cpu_id"#);
    assert_has(
        &lines[0],
        "struct = 1, struct_dupl_1 = 2, _ = 3, _nr = 4, perf_ip_dupl_2 = 5, 9x = 6, _id = 7, id = 8, __x = 9, _x_dupl_3 = 10, u32 = 11 }",
    );
}

#[test]
fn a_field_keeps_its_name_beside_one_that_is_made_up() {
    let mut recording = described();
    let event = "struct event { int counts_len; int _counts; int counts[2]; };";
    let types = payload_types(event, "*ctx & 15");
    recording.records[0] = attached(|records| records.payload_types(3, &types).unwrap());
    recording.records.push(sample(server(2, 0), 1, &[MAIN], &raw(&[[5, 6, 7].as_bytes()])));
    let (lines, _) = print(&Workplace::with(&recording.file()), "");
    assert_has(
        &lines[0],
        "counts_len = 5, _counts = 6, counts_len_dupl_1 = 1, counts = [ [0] = 7 ]",
    );
}

#[test]
fn losses_that_no_ring_reported_are_discarded_events_too() {
    let mut recording = mixed();
    recording.records.push(at(0, 0).side_band(kind::LOST_SAMPLES, 0, &[12_u64.as_bytes()]));
    let (_, messages) = print(&Workplace::with(&recording.file()), "");
    assert_has(&messages, "discarded 7 events between [1.007000000] and [1.008000000]");
    assert_has(&messages, "discarded 5 events between [1.000000000] and [1.080000000]");
}

#[test]
fn a_weight_is_the_one_that_script_prints() {
    let event = attr(pmu::HARDWARE, 0, SampleType::WEIGHT_STRUCT);
    let records = vec![at(42, START).sample(MAIN, [70_u32, 9].as_bytes())];
    let recording = Recording { events: vec![(event, "loads")], features: vec![], records };
    let place = Workplace::with(&recording.file());
    assert_eq!(place.probeline("script -F weight").0.trim(), "70");
    assert_has(&print(&place, "").0[0], "perf_weight = 70 }");
}

#[test]
fn late_samples_and_many_packets_come_out_in_order() {
    let mut recording = described();
    for ms in 100..9100 {
        recording.records.extend([sample(server(0, ms), 1, &[MAIN], &[]), round()]);
    }
    recording.records.extend([sample(server(0, 50), 1, &[MAIN], &[]), round()]);
    let place = Workplace::with(&recording.file());
    let (lines, _) = print(&place, "");
    assert_eq!((lines.len(), &lines[0][..13]), (9001, "[1.050000000]"));
    assert!(place.path("trace/perf_stream_0_1").exists());
}

#[test]
fn options_add_tasks_and_the_time_of_day() {
    let mut recording = mixed();
    recording.records.push(at(44, START + 90 * MS).task_event(kind::FORK, 42));
    let (lines, messages) = print(&Workplace::with(&recording.file()), "--all --tod");
    assert_has(
        &lines[1],
        &format!("perf_comm: {{ cpu_id = 0 }}, {{ pid = 43, tid = 43, comm = {}", quoted()),
    );
    assert_has(&lines[2], "[1000000000.000000000]");
    assert_has(&lines[12], "{ pid = 44, ppid = 42, tid = 44, ptid = 42, time = 1090000000 }");
    assert_has(&messages, "(10 samples, 3 non-samples) ]");

    recording.features.pop();
    Workplace::with(&recording.file()).refuses("data convert --to-ctf t --tod", "record with -k");
}

#[test]
fn stock_recordings_give_perfs_trace() {
    let (perf, babeltrace) = (tool("perf"), tool("babeltrace2"));
    for StockRecording { path: recording, samples: count, is_extra } in &stock_recordings() {
        let place = Workplace::with(&std::fs::read(recording).unwrap());
        let (mut ours, messages) = print(&place, "");
        assert_eq!(ours.len(), *count, "{recording:?}");
        let converted = place.command(&perf, "data convert --to-ctf theirs").output().unwrap();
        // Only perf 6.1 has this converter, and it takes neither pipes nor the attrs of 6.12.
        let name = recording.file_name().unwrap().to_string_lossy();
        let may_fail = *is_extra || name.contains("6.12") || name.contains("piped");
        assert!(converted.status.success() || may_fail, "{recording:?}: {converted:?}");
        // perf leaves out the addresses and weights of that one.
        if !converted.status.success() || recording.ends_with("perf.data.weight_struct") {
            continue;
        }
        let (theirs, _) = place.run(&babeltrace, "--clock-seconds --no-delta theirs");
        let mut theirs: Vec<_> = theirs.lines().map(String::from).collect();
        // perf gives no root to a stack that was cut short.
        if messages.contains(" stacks ") {
            for line in ours.iter_mut().chain(&mut theirs) {
                line.truncate(line.find("perf_callchain_size").unwrap_or(line.len()));
            }
        }
        ours.sort();
        theirs.sort();
        assert_eq!(ours.len(), theirs.len(), "{recording:?}");
        assert_eq!(ours.iter().zip(&theirs).find(|(a, b)| a != b), None, "{recording:?}");
    }
}
