//! Profiles, as Go's pprof shows them.

use probeline_perf_data::kind;

use crate::builder::at;
use crate::recordings::*;
use crate::support::{StockRecording, stock_recordings};
use crate::workplace::*;

/// Its lines with single spaces.
pub fn show(place: &Workplace, converting: &str, showing: &str) -> String {
    let pprof = tool("pprof");
    place.probeline(&format!("data convert -f --to-pprof profile {converting}"));
    let (text, messages) = place.run(pprof, &format!("{showing} profile"));
    assert!(messages.lines().all(|line| line.ends_with("as range, not regexp")), "{messages}");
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
    assert_has(&raw, &format!("\ncomm:[{SHOWN}]\npid:[43] tid:[43]\n"));
    assert_has(&raw, &format!(" {SHOWN} :0 s=0"));
    assert_has(&raw, "Time: 2001-09-");
}

#[test]
fn samples_are_chosen_by_their_ids_as_numbers() {
    let mut recording = mixed();
    recording.records.push(sample(at(0, START + 90 * MS), 4 * MS, &[MAIN], &[]));
    let place = Workplace::with(&recording.file());
    for (focus, time) in [("tid=43", "1ms"), ("pid=42:43", "10ms"), ("tid=0", "4ms")] {
        let top = show(&place, "", &format!("-top -tagfocus {focus}"));
        assert_has(&top, &format!("accounting for {time},"));
    }
    assert_has(&show(&place, "--time ,1.003", "-top"), "Duration: 3ms,");
}

#[test]
fn the_main_binary_is_the_program_even_without_a_sample_in_it() {
    let mut recording = described();
    recording.records.extend([
        at(42, 3).mmap([0x1000, 0x1000, 0], "/absent/my.solver/solve"),
        at(42, 4).mmap([0x8000, 0x1000, 0x2000], "/absent/loader"),
        at(44, 5).task_event(kind::FORK, 42),
        sample(at(44, START), MS, &[0x8010], &[]),
    ]);
    let place = Workplace::with(&recording.file());
    assert_has(&show(&place, "", "-top"), "File: solve\n");
    assert_has(&show(&place, "", "-raw"), "2: 0x8000/0x9000/0x2000 /absent/loader ");
}

#[test]
fn mappings_and_functions_are_described_in_full() {
    let raw = show(&inlined(), INLINED, "-raw");
    assert_has(&raw, "PeriodType: cpu-clock nanoseconds\nPeriod: 1000000\n");
    assert_has(&raw, "program.c:3 s=3");
    let build_id = "ab".repeat(20);
    assert_has(&raw, &format!("1: 0x100000/0x110000/0x0 /program {build_id} [FN][FL][LN][IN]"));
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
