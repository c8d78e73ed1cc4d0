//! JSON Lines, and perf's document.

use probeline_perf_data::kind;
use serde_json::{Value, json};
use zerocopy::IntoBytes;

use crate::builder::at;
use crate::recordings::*;
use crate::support::{StockRecording, stock_recordings};
use crate::workplace::*;

/// [`HOSTILE`] as the value of a field, which keeps all that is valid text.
const TEXT: &str = "</script><b>\"';\\\n\x1b[2J\u{9b}\\xffé";

fn lines(place: &Workplace, args: &str) -> Vec<Value> {
    let (text, _) = place.probeline(&format!("data convert --to-jsonl - {args}"));
    text.lines().map(|line| serde_json::from_str(line).expect(line)).collect()
}

fn document(place: &Workplace, args: &str) -> Value {
    serde_json::from_str(&place.probeline(&format!("data convert --to-json - {args}")).0).unwrap()
}

#[test]
fn lines_have_typed_fields() {
    let lines = lines(&Workplace::with(&mixed().file()), "");
    let frame = json!({ "ip": "0xffffffffc0000300", "symbol": SHOWN, "offset": 0, "dso": SHOWN });
    let expected = json!({
        "type": "sample", "event": "cpu-clock", "time": START + 4 * MS, "pid": 43, "tid": 43,
        "cpu": 0, "comm": SHOWN, "period": MS, "ip": "0xffffffffc0000300", "stack": [frame],
    });
    assert_eq!((lines.len(), &lines[4]), (11, &expected));
    assert_eq!(
        lines[7]["fields"],
        json!({ "pid": 9, "string": TEXT, "bytes": -11, "args": [1, 255] })
    );
    assert_eq!((&lines[8]["type"], &lines[8]["count"]), (&json!("lost"), &json!(7)));
    let expected = json!({
        "off_cpu_ns": 30 * MS, "state": "sleeping", "low": -1, "high": 9, "Bool": true,
        "grid": [[1, 2], [3, -4]], "peers": [{ "port": 80, "name": "a" }, { "port": 443, "name": "bc" }],
        "ratio": 1.5, "owner": "0xffff000000000001", "path": TEXT,
    });
    assert_eq!(lines[9]["fields"], expected);
}

#[test]
fn lines_have_untyped_payloads_maps_and_tasks() {
    let mut recording = described();
    recording.records.push(at(42, 3).mmap([0x1000, 0x2000, 0], "/bin/sh"));
    recording.records.extend([sample(server(2, 0), 1, &[MAIN], &raw(&[b"hi"])), saved_map()]);
    let place = Workplace::with(&recording.file());
    let all = lines(&place, "--all");
    let types: Vec<_> = all.iter().map(|line| line["type"].as_str().unwrap()).collect();
    assert_eq!(types, ["comm", "comm", "mmap", "sample", "map"]);
    assert_eq!((&all[1]["comm"], &all[2]["path"]), (&json!(SHOWN), &json!("/bin/sh")));
    assert_eq!((&all[3]["raw"], all[3].get("fields")), (&json!("68690000"), None));
    assert_eq!(all[4]["entries"], json!([{ "key": 1, "values": [5, 6] }]));
    assert_eq!(lines(&place, ""), all[3..]);
    assert_has(
        &place.probeline("data convert --to-json -").1,
        "no place for the recording's saved",
    );
}

#[test]
fn lines_of_tasks_have_the_ids_of_the_task_that_they_are_about() {
    let mut recording = described();
    // A parent writes the record of its child. What was running before is described by nobody.
    let fork = [[44, 42, 44, 42].as_bytes(), START.as_bytes()].concat();
    recording.records.push(at(42, START).side_band(kind::FORK, 0, &[&fork]));
    recording.records.insert(1, attached(|records| records.name(50, 51, b"early")));
    let all = lines(&Workplace::with(&recording.file()), "--all");
    let early = json!({ "type": "comm", "pid": 50, "tid": 51, "comm": "early", "exec": false });
    let child = json!({
        "type": "fork", "time": START, "pid": 44, "tid": 44, "cpu": 0, "ppid": 42, "ptid": 42,
    });
    assert_eq!([&all[0], &all[3]], [&early, &child]);
}

/// DuckDB guesses the columns from the first 20,480 lines, unless it is told otherwise.
#[test]
fn the_manuals_query_loads_every_kind_of_line_into_duckdb() {
    let manual = include_str!("../../../../docs/exporting.md");
    let load = manual.lines().find(|line| line.contains("read_json(")).unwrap();
    let mut recording = described();
    recording.records.extend((0..30_000).map(|_| sample(server(0, 0), 1, &[MAIN], &[])));
    recording.records.extend(mixed().records.split_off(described().records.len()));
    recording.records.push(saved_map());
    let place = Workplace::with(&recording.file());
    place.probeline("data convert --all --to-jsonl samples.jsonl");
    let query =
        "SELECT count(event), sum(fields.bytes), sum(count), max(name), max(time) FROM lines";
    let mut duckdb = place.command(tool("duckdb"), "-csv -noheader -c");
    let (answer, _) = succeed(duckdb.arg(format!("{load} {query}")));
    assert_eq!(answer, format!("30010,4089,7,counts,{}\n", START + 80 * MS));
}

#[test]
fn inlined_frames_are_marked() {
    let place = inlined();
    for stack in
        [&lines(&place, INLINED)[0]["stack"], &document(&place, INLINED)["samples"][0]["callchain"]]
    {
        assert_eq!((&stack[0]["symbol"], &stack[0]["inlined"]), (&json!("inner"), &json!(true)));
        assert_eq!((&stack[1]["symbol"], stack[1].get("inlined")), (&json!("outer"), None));
    }
}

#[test]
fn the_document_names_events_and_keeps_every_field() {
    let place = Workplace::with(&mixed().file());
    let whole = document(&place, "");
    assert_eq!(whole["headers"]["cmdline"], json!(["record", SHOWN]));
    let expected = json!({
        "timestamp": START + 7 * MS, "pid": 42, "tid": 42, "cpu": 0, "comm": "server",
        "event": "app:write", "period": 1,
        "callchain": [{ "ip": "0xffffffffc0000000", "symbol": "main", "dso": "main" }],
        "field_pid": "0x0009", "string": TEXT, "bytes": "-11",
        "args": "ARRAY[01, 00, 00, 00, 00, 00, 00, 00, ff, 00, 00, 00, 00, 00, 00, 00]",
    });
    assert_eq!(whole["samples"][7], expected);
    assert_eq!(whole["samples"][8]["grid"], "[[1,2],[3,-4]]");
    assert_eq!(document(&place, "--pid 1")["samples"], json!([]));
    // The first of many runs can be empty.
    let mut long = described();
    long.records.extend((0..9000).map(|ms| sample(server(0, ms), 1, &[MAIN], &[])));
    let late = document(&Workplace::with(&long.file()), "--time 9,");
    assert_eq!(late["samples"].as_array().unwrap().len(), 1000);
}

/// Names are left out: perf takes them from whatever this machine has at the recorded paths.
#[test]
fn stock_recordings_give_perfs_document() {
    let perf = crate::support::perf_6_12();
    for StockRecording { path: recording, samples: count, is_extra } in &stock_recordings() {
        let place = Workplace::with(&std::fs::read(recording).unwrap());
        assert_eq!(lines(&place, "").iter().filter(|it| it["type"] == "sample").count(), *count);
        let ours = document(&place, "");
        let converted = place.command(&perf, "data convert --to-json theirs").output().unwrap();
        let may_fail =
            *is_extra || recording.file_name().unwrap().to_string_lossy().contains("piped");
        assert!(converted.status.success() || may_fail, "{recording:?}: {converted:?}");
        // perf crashes on pipes, refuses some of the extras, and adds samples that it decodes from a hardware trace.
        if !converted.status.success() || recording.to_string_lossy().contains("intel_pt") {
            continue;
        }
        let mut theirs: Value = serde_json::from_str(&place.read("theirs")).unwrap();
        // Where a recording has no CPU id, perf gives that of the machine that it runs on.
        if ours["headers"].get("cpuid").is_none() {
            theirs["headers"].as_object_mut().unwrap().remove("cpuid");
        }
        assert_eq!(ours["headers"], theirs["headers"], "{recording:?}");
        let essentials = |document: &Value| -> Vec<_> {
            let of_sample = |sample: &Value| {
                let chain =
                    sample["callchain"].as_array().unwrap().iter().map(|it| it["ip"].clone());
                // An old kernel can give the idle task a pid. `script` prints that, and so do we.
                let pid = if sample["tid"] == 0 { "tid" } else { "pid" };
                let members = ["timestamp", pid, "tid", "comm"].map(|key| sample[key].clone());
                (members, chain.collect::<Vec<_>>())
            };
            document["samples"].as_array().unwrap().iter().map(of_sample).collect()
        };
        let (ours, theirs) = (essentials(&ours), essentials(&theirs));
        assert_eq!(ours.len(), theirs.len(), "{recording:?}");
        assert_eq!(ours.iter().zip(&theirs).find(|(a, b)| a != b), None, "{recording:?}");
    }
}
