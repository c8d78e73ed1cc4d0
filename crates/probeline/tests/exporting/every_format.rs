//! What every format must show alike.

use crate::recordings::*;
use crate::support::payload_types;
use crate::workplace::*;
use crate::{ctf, pprof};

#[test]
fn a_stack_that_was_cut_short_has_a_root_that_says_so() {
    let mut recording = described();
    recording.records.push(sample(server(0, 0), MS, &[PARSE; 127], &[]));
    recording.records.push(sample(server(0, 1), MS, &[INDEX; 126], &[]));
    let place = Workplace::with(&recording.file());

    let (folded, _) = place.probeline("flamegraph --folded");
    assert_has(&folded, "server;[truncated];parse;");
    assert_has(&folded, "server;operator[];");
    for (format, root) in [
        ("jsonl", r#""symbol":"[truncated]""#),
        ("json", r#""symbol": "[truncated]""#),
        ("firefox", r#""stringArray":["[truncated]""#),
    ] {
        let (text, _) = place.probeline(&format!("data convert --to-{format} -"));
        assert_eq!(text.matches(root).count(), 1, "{text}");
    }
    assert_has(&pprof::show(&place, "", "-top"), " 1ms 50.00% [truncated]\n");
    let (lines, _) = ctf::print(&place, "");
    assert!(lines[0].ends_with("[128] = 0x0 ] }") && !lines[1].contains("0x0 "), "{lines:?}");
}

#[test]
fn a_big_endian_field_has_the_value_that_script_prints() {
    let event = "typedef unsigned short __be16; struct event { __be16 port, others[3]; };";
    let types = payload_types(event, "sizeof e");
    let mut recording = described();
    recording.records[0] = attached(|records| records.payload_types(3, &types).unwrap());
    recording.records.push(sample(server(2, 0), 1, &[MAIN], &raw(&[&[1, 187, 0, 80, 0, 0, 0, 0]])));
    let place = Workplace::with(&recording.file());
    for (command, expected) in [
        ("script", "port=443 others=[80,"),
        ("data convert --to-jsonl -", r#""port":443,"others":[80,"#),
        ("data convert --to-json -", r#""port": "443""#),
        ("data convert --to-firefox -", "port=443 others=[80,"),
        ("flamegraph --folded --group-by port -w others[0]", "port=443;main 80\n"),
    ] {
        assert_has(&place.probeline(command).0, expected);
    }
    assert_has(&pprof::show(&place, "-w port", "-top"), "of 443 total");
    assert_has(&ctf::print(&place, "").0[0], "port = 443, others = [ [0] = 80,");
}

/// The names in order of their weights, heaviest first.
fn ranking(weights: impl IntoIterator<Item = (String, f64)>) -> Vec<String> {
    let mut sums = std::collections::BTreeMap::<String, f64>::new();
    for (name, weight) in weights {
        *sums.entry(name).or_default() += weight;
    }
    let mut names: Vec<_> = sums.keys().cloned().collect();
    names.sort_by(|a, b| sums[b].total_cmp(&sums[a]));
    names
}

#[test]
fn one_recording_ranks_the_same_everywhere() {
    let types = payload_types("struct event { unsigned long latency_ns, bytes; };", "sizeof e");
    let mut recording = described();
    recording.records[0] = attached(|records| records.payload_types(3, &types).unwrap());
    // By time, by size and by count, a different function comes first.
    let (slow, large, frequent) = ((PARSE, [9 * MS, 20]), (INDEX, [MS, 500]), (MAIN, [MS, 1]));
    let calls = [slow, large, large, frequent, frequent, frequent];
    for (ms, (function, fields)) in (10..).zip(calls) {
        let payload = raw(&[&fields.map(u64::to_le_bytes).concat()]);
        recording.records.push(sample(server(2, ms), 1, &[MAIN, function], &payload));
    }
    let place = Workplace::with(&recording.file());
    for (weight, expected) in [
        ("", ["parse", "main", "operator[]"]),
        ("--weight bytes", ["operator[]", "parse", "main"]),
        ("--weight samples", ["main", "operator[]", "parse"]),
    ] {
        let output = |command: &str| place.probeline(&format!("{command} {weight}")).0;
        let last_words = |text: &str| -> Vec<String> {
            let rows = text.lines().filter(|line| line.contains('%'));
            let words = rows.filter_map(|line| line.split_whitespace().last());
            words.filter(|word| expected.contains(word)).map(String::from).collect()
        };
        let report = output("report -q --no-children -g none -s sym");
        assert_eq!(last_words(&report), expected, "{report}");
        let top = pprof::show(&place, weight, "-top");
        assert_eq!(last_words(&top), expected, "{top}");

        let folded = output("flamegraph --folded");
        let leaves = folded.lines().filter_map(|line| line.rsplit(';').next()?.split_once(' '));
        let leaves = leaves.map(|(name, weight)| (name.into(), weight.parse().unwrap()));
        assert_eq!(ranking(leaves), expected, "{folded}");

        let firefox: serde_json::Value =
            serde_json::from_str(&output("data convert --to-firefox -")).unwrap();
        let track = &firefox["threads"][0];
        let leaves = (0..calls.len()).map(|sample| {
            let links = ["samples/stack", "stackTable/frame", "frameTable/func", "funcTable/name"];
            let name = links.iter().fold(sample, |row, column| {
                track.pointer(&format!("/{column}/{row}")).unwrap().as_u64().unwrap() as usize
            });
            let weight = track["samples"]["weight"][sample].as_f64().unwrap();
            (track["stringArray"][name].as_str().unwrap().into(), weight)
        });
        assert_eq!(ranking(leaves), expected, "{firefox}");
    }
}
