//! Profiles, as Go's pprof shows them.

use crate::recordings::*;
use crate::support::{StockRecording, stock_recordings};
use crate::workplace::*;

/// Its lines with single spaces.
fn show(place: &Workplace, converting: &str, showing: &str) -> String {
    let pprof = tool("pprof");
    place.probeline(&format!("data convert -f --to-pprof profile {converting}"));
    let (text, messages) = place.run(pprof, &format!("{showing} profile"));
    assert_eq!(messages, "");
    assert_harmless(&text);
    text.lines().map(|it| it.split_whitespace().collect::<Vec<_>>().join(" ") + "\n").collect()
}

#[test]
fn each_event_is_a_sample_type_with_its_unit() {
    let place = Workplace::with(&mixed().file());
    let top = show(&place, "", "-top");
    assert_has(&top, "Type: cpu-clock\n");
    assert_has(&top, "Duration: 80ms, Total samples = 10ms");
    assert_has(
        &top,
        "\n7ms 70.00% 70.00% 7ms 70.00% parse\n2ms 20.00% 90.00% 2ms 20.00% operator[]\n",
    );
    assert_has(&top, "\n0 0% 100% 9ms 90.00% main\n");
    assert_has(&top, "lost 7 records");

    let top = |converting, index| show(&place, converting, &format!("-top -sample_index={index}"));
    assert_has(&top("", "offcpu-time"), "\n30ms 75.00% 75.00% 30ms 75.00% parse\n");
    assert_has(&top("", "cpu-clock_samples"), "\n3 60.00% 60.00% 3 60.00% parse\n");
    assert_has(&top("-w bytes", "app:write"), "\n100B 2.44% 100% 100B 2.44% parse\n");
}

#[test]
fn threads_are_labels_and_names_stay_text() {
    let raw = show(&Workplace::with(&mixed().file()), "", "-raw");
    assert_has(&raw, &format!("\ncomm:[{SHOWN}] pid:[43] tid:[43]\n"));
    assert_has(&raw, &format!(" {SHOWN} :0 s=0"));
    assert_has(&raw, "Time: 2001-09-");
}

#[test]
fn inlined_calls_share_a_location_and_have_lines() {
    let top = show(&inlined(), INLINED, "-top -lines");
    assert_has(&top, "File: program\n");
    let rows: Vec<_> = top.lines().rev().take(2).collect();
    assert!(rows[1].starts_with("1ms 100% 100% 1ms 100% inner /"), "{top}");
    assert!(rows[1].ends_with("program.c:2 (inline)") && rows[0].ends_with("program.c:3"), "{top}");
}

#[test]
fn stock_recordings_keep_every_sample() {
    for StockRecording { path: recording, samples: count, .. } in stock_recordings() {
        let place = Workplace::with(&std::fs::read(&recording).unwrap());
        let raw = show(&place, "", "-raw");
        let rows =
            raw.lines().skip_while(|&line| line != "Samples:").take_while(|&it| it != "Locations");
        let values =
            rows.filter_map(|row| row.split_once(": ")).flat_map(|it| it.0.split(' ').step_by(2));
        assert_eq!(
            values.filter_map(|it| it.parse::<usize>().ok()).sum::<usize>(),
            count,
            "{recording:?}"
        );
    }
}
