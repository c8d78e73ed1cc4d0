//! Folded stacks, and the page in a browser.

use std::collections::BTreeMap;

use probeline_perf_data::attr::SampleType;

use crate::builder::{at, attr};
use crate::recordings::*;
use crate::support::{StockRecording, stock_recordings};
use crate::workplace::*;

fn folded(place: &Workplace, args: &str) -> Vec<String> {
    place.probeline(&format!("flamegraph --folded {args}")).0.lines().map(String::from).collect()
}

#[test]
fn stacks_merge_by_name_and_weigh_their_periods() {
    let name = SHOWN.replace(';', ":");
    let expected = [
        &format!("{name};{name} 1000000"),
        "server;main;operator[] 2000000",
        "server;main;parse 3000000",
        "server;main;parse;parse 4000000",
    ];
    for recording in [mixed().file(), mixed().pipe()] {
        assert_eq!(folded(&Workplace::with(&recording), "-e cpu-clock"), expected);
    }
}

#[test]
fn options_choose_weights_groups_and_direction() {
    let place = Workplace::with(&mixed().file());
    let cases: [(&str, &[&str]); _] = [
        ("-e offcpu-time", &["server;main;operator[] 10000000", "server;main;parse 30000000"]),
        ("-e offcpu-time -w period --group-by none", &["main;operator[] 1", "main;parse 1"]),
        ("-e offcpu-time -w peers[1].port --max-stack 0", &["server;[unknown] 886"]),
        (
            "-e offcpu-time -w samples --group-by tgid,state --reverse",
            &["tgid=42;state=runnable;operator[];main 1", "tgid=42;state=sleeping;parse;main 1"],
        ),
        ("-e write -w .pid --group-by .pid,cpu --max-stack 0", &["pid=9;cpu=0;[unknown] 27"]),
        ("-e write -w write.pid --group-by pid --max-stack 0", &["tid=42;[unknown] 27"]),
        (
            "-e offcpu-time -w state --group-by sym",
            &["sym=[k]_operator[];main;operator[] 0", "sym=[k]_parse;main;parse 1"],
        ),
        ("-e cpu-clock --cpu 1", &["server;main;parse;parse 3000000"]),
    ];
    for (args, expected) in cases {
        assert_eq!(folded(&place, args), expected, "{args}");
    }
}

#[test]
fn samples_without_the_weight_are_counted_and_told() {
    let place = Workplace::with(&mixed().file());
    let (text, messages) = place.probeline("flamegraph --folded --weight bytes");
    assert_eq!(text, "server;main 4000\nserver;main;parse 100\n");
    assert_has(
        &messages,
        "left out 5 samples of 'cpu-clock': the event has no integer field 'bytes'",
    );
    assert_has(
        &messages,
        "left out 1 samples of 'app:write': their 'bytes' is missing or negative",
    );
    assert_has(&messages, "lost 7 records");
    place.probeline("flamegraph --weight bytes");
    assert_has(&place.read("flamegraph.html"), "left out 5 samples of 'cpu-clock'");
}

#[test]
fn events_share_a_graph_only_on_request_and_in_one_unit() {
    let place = Workplace::with(&mixed().file());
    place.refuses("flamegraph --folded", "cpu-clock (5), app:write (3), offcpu-time (2); choose");
    place.refuses("flamegraph --combine", "cpu-clock (nanoseconds), app:write (count)");
    assert_eq!(
        folded(&place, "-e cpu-clock,offcpu-time --combine --pid 42 --max-stack 0"),
        ["cpu-clock;server;[unknown] 9000000", "offcpu-time;server;[unknown] 40000000"]
    );
    assert_eq!(place.names(), [""; 0]);
}

#[test]
fn what_cannot_be_drawn_is_refused() {
    let place = Workplace::with(&mixed().file());
    place.refuses("flamegraph -w byte", "'byte'; the fields are pid, bytes, off");
    place.refuses("flamegraph -w string", "no selected event has an integer field 'string'");
    place.refuses("flamegraph -e cpu-clock --group-by state", "no selected event has 'state'");
    place.refuses("flamegraph --pid 1", "perf.data has no samples, or none that were selected");
    place.refuses("flamegraph -o graph.svg", "not SVG");
    assert_eq!(place.names(), [""; 0]);
}

#[test]
fn a_recording_without_chains_is_flat_and_says_so() {
    let mut recording = described();
    recording.events[0].0 = attr(0, 0, SampleType::empty());
    recording.records.push(at(42, 3).mmap([0x1000, 0x1000, 0], "/opt/a b; 7"));
    recording.records.extend([server(0, 0).sample(0x1008, &[]), at(7, START).sample(8, &[])]);
    let (text, messages) = Workplace::with(&recording.file()).probeline("flamegraph --folded");
    assert_eq!(text, ":7;[unknown] 1\nserver;[a b: 7] 1\n");
    assert_has(&messages, "'cpu-clock' has no call chains");
}

#[test]
fn sums_do_not_overflow() {
    let mut recording = described();
    recording.records.extend([0, 1].map(|ms| sample(server(0, ms), u64::MAX, &[MAIN], &[])));
    let place = Workplace::with(&recording.file());
    assert_eq!(folded(&place, ""), ["server;main 36893488147419103230"]);
    place.refuses("data convert --to-pprof out", "more than pprof can hold");
}

#[test]
fn inlined_functions_are_frames() {
    assert_eq!(folded(&inlined(), INLINED), ["server;outer;inner 1000000"]);
}

#[test]
fn stock_recordings_weigh_what_script_prints() {
    for StockRecording { path: recording, .. } in stock_recordings() {
        let place = Workplace::with(&std::fs::read(&recording).unwrap());
        let (mut ours, mut printed) = (BTreeMap::new(), BTreeMap::new());
        for line in place.probeline("script -F tid").0.lines() {
            *printed.entry(format!("tid={}", line.trim())).or_insert(0) += 1;
        }
        for line in folded(&place, "--combine -w samples --group-by tid") {
            let (stack, count) = line.rsplit_once(' ').unwrap();
            let thread = stack.split(';').nth(1).unwrap().to_owned();
            *ours.entry(thread).or_insert(0) += count.parse::<u64>().unwrap();
        }
        assert_eq!(ours, printed, "{recording:?}");
    }
}

/// From `base.data` to `perf.data`, one function grows, one stays and one goes.
fn two_runs() -> Workplace {
    let run = |counts: [usize; 3]| {
        let mut recording = described();
        for (leaf, count) in [PARSE, INDEX, ODD].into_iter().zip(counts) {
            recording.records.extend(vec![sample(server(0, 0), MS, &[MAIN, leaf], &[]); count]);
        }
        recording.file()
    };
    let place = Workplace::with(&run([400, 100, 0]));
    std::fs::write(place.path("base.data"), run([100; 3])).unwrap();
    place
}

#[test]
fn a_difference_has_the_mean_weight_of_each_side() {
    let place = two_runs();
    let lines = folded(&place, "--base base.data");
    assert_eq!(
        lines[1..],
        ["main;operator[] 100000000 100000000", "main;parse 100000000 400000000"]
    );
    assert!(lines[0].ends_with(" 100000000 0"), "{lines:?}");
    let lines = folded(&place, "--base base.data --new base.data perf.data --reverse");
    assert_eq!(lines[2], "parse;main 100000000 250000000");
    place.refuses("flamegraph --base base.data perf.data", "name the new side");
    place.refuses("flamegraph --base base.data --combine", "cannot be used with");
}

#[test]
fn the_page_works_in_a_browser() {
    let chromium = tool("chromium");
    let place = Workplace::with(&mixed().file());
    let title = String::from_utf8_lossy(HOSTILE).replace('\u{fffd}', "\\xff");
    succeed(place.command(PROBELINE, "flamegraph --title").arg(title));
    assert_harmless(&place.read("flamegraph.html"));

    let mut deep = described();
    deep.records.push(sample(server(0, 0), MS, &[PARSE; 8000], &[]));
    deep.records.push(sample(server(0, 1), 100, &[INDEX], &[]));
    let deep = Workplace::with(&deep.file());
    deep.probeline("flamegraph");

    let changed = two_runs();
    changed.probeline("flamegraph --base base.data");

    let mut node = place.command("node", "");
    node.arg(page_folder().join("flamegraph.test.js")).env("CHROMIUM", chromium).env("NAME", SHOWN);
    node.env("PAGE", place.path("flamegraph.html")).env("DEEP_PAGE", deep.path("flamegraph.html"));
    node.env("DIFF_PAGE", changed.path("flamegraph.html"));
    assert_has(&succeed(&mut node).0, " pass 9\n");
}
