//! `diff`, on made-up recordings whose every figure is known.

#[path = "../../perf-data/tests/builder/mod.rs"]
mod builder;
mod support;

use std::fs;
use std::path::Path;
use std::process::Command;

use builder::{Recording, at, attr, padded};
use probeline_perf_data::attr::{Attr, Flags, SampleType as S, pmu, software};
use probeline_perf_data::tracepoint::tracing_data;
use probeline_perf_data::{context, feature, kind};
use serde_json::{Value, json};
use tempfile::TempDir;
use zerocopy::IntoBytes;

const MS: u64 = 1_000_000;
const CODE: u64 = 0xffff_ffff_c000_0000;

/// Each function has so many samples, and is called by `main`. Its address depends on its position.
fn recording(event: (Attr, &'static str), functions: &[(&str, usize)], raw: &[u8]) -> Recording {
    let mut records = vec![at(7, 1).comm(b"app")];
    for (index, (name, count)) in (0..).zip([("main", 0)].iter().chain(functions)) {
        let address = CODE + 0x100 * index;
        let parts = [address.as_bytes(), [0x100_u32, 1].as_bytes(), &padded(name.as_bytes())];
        records.push(at(7, 2).side_band(kind::KSYMBOL, 0, &parts));
        let words = [event.0.sample_period, 3, context::KERNEL, address, CODE + 8];
        records.extend(vec![at(7, 3).sample(address, &[words.as_bytes(), raw].concat()); *count]);
    }
    Recording { events: vec![event], features: Vec::new(), records }
}

fn clock(period: u64, name: &'static str) -> (Attr, &'static str) {
    let attr = attr(pmu::SOFTWARE, software::CPU_CLOCK, S::PERIOD | S::CALLCHAIN);
    (Attr { sample_period: period, ..attr }, name)
}

/// A sample for each millisecond.
fn timed(functions: &[(&str, usize)]) -> Recording {
    recording(clock(MS, "cpu-clock"), functions, &[])
}

/// A sample for each wait, all of the same length.
fn waits(functions: &[(&str, usize)], length: u64) -> Recording {
    const FORMAT: &str = "name: wait\nID: 7\nformat:\n\
        \tfield:unsigned short common_type;\toffset:0;\tsize:2;\tsigned:0;\n\n\
        \tfield:u64 off_cpu_ns;\toffset:4;\tsize:8;\tsigned:0;\n\
        \tfield:u32 bytes;\toffset:12;\tsize:4;\tsigned:0;\n\n\
        print fmt: \"%llu\", REC->off_cpu_ns\n";
    let event = (attr(pmu::TRACEPOINT, 7, S::PERIOD | S::CALLCHAIN | S::RAW), "app:wait");
    let raw = [[20_u32, 7].as_bytes(), length.as_bytes(), [512_u32, 0].as_bytes()].concat();
    let features =
        vec![(feature::TRACING_DATA, tracing_data::encode(4096, &[("app", FORMAT)], b""))];
    Recording { features, ..recording(event, functions, &raw) }
}

/// A folder with the recordings `0`, `1` and so on.
struct Runs(TempDir);

impl Runs {
    fn new(recordings: impl IntoIterator<Item = Recording>) -> Self {
        let folder = tempfile::tempdir().unwrap();
        for (index, recording) in recordings.into_iter().enumerate() {
            fs::write(folder.path().join(index.to_string()), recording.file()).unwrap();
        }
        Self(folder)
    }

    /// The status, the lines with single spaces, and the messages.
    fn run(&self, program: &Path, args: &str) -> (i32, Vec<String>, String) {
        let mut command = Command::new(program);
        let output =
            command.arg("diff").args(args.split(' ')).current_dir(&self.0).output().unwrap();
        let [text, messages] =
            [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
        let lines = text.lines().map(|line| Vec::from_iter(line.split_whitespace()).join(" "));
        (output.status.code().unwrap(), lines.collect(), messages)
    }

    fn diff(&self, args: &str) -> (i32, Vec<String>, String) {
        self.run(env!("CARGO_BIN_EXE_probeline").as_ref(), args)
    }

    #[track_caller]
    fn json(&self, args: &str) -> Value {
        let (status, lines, messages) = self.diff(&format!("--json {args}"));
        let document: Value = serde_json::from_str(lines.first().expect(&messages)).unwrap();
        assert_eq!(document["fails"], status == 1, "{messages}");
        document
    }

    /// The name, the weights and the verdict of each row of the first event.
    #[track_caller]
    fn rows(&self, args: &str) -> Value {
        let row = |it: &Value| json!([it["keys"]["sym"], it["base"], it["new"], it["verdict"]]);
        self.json(args)["events"][0]["rows"].as_array().unwrap().iter().map(row).collect()
    }

    #[track_caller]
    fn refuses(&self, args: &str, expected_status: i32, expected: &str) {
        let (status, lines, messages) = self.diff(args);
        assert!(status == expected_status && messages.contains(expected), "{status}: {messages}");
        assert_eq!(lines, [""; 0]);
    }
}

#[test]
fn changes_beyond_the_noise_are_set_apart_and_fail_the_build() {
    let runs = Runs::new([
        timed(&[("parse", 399), ("find", 199), ("rare", 1)]),
        timed(&[("parse", 409), ("find", 699)]),
    ]);
    let (status, lines, messages) = runs.diff("--fail-above 20% 0 1");
    assert!(lines[2].contains("only the sampling noise is known"), "{lines:?}");
    let expected = [
        "# Beyond the noise:",
        "599.00 ms 1.11 s +85.0% +509.00 ms +384.98 ms +633.02 ms [total]",
        "199.00 ms 699.00 ms +251.3% +500.00 ms +410.00 ms +590.00 ms find find",
        "#",
        "# Within the noise:",
        "399.00 ms 409.00 ms +2.5% +10.00 ms -75.38 ms +95.38 ms parse parse",
        "#",
        "# Not shown: 1 row below --percent-limit 0.5.",
    ];
    assert_eq!(lines[6..14], expected);
    assert!(
        status == 1 && messages.contains("20%: find grew from 199.00 ms to 699.00 ms"),
        "{messages}"
    );
    for args in
        ["0 1", "--fail-above 20% 1 0", "--fail-above 300 0 1", "--fail-above 0 -S parse 0 1"]
    {
        assert_eq!(runs.diff(args).0, 0, "{args}");
    }
    let noisy = runs.diff("--fail-above 240% 0 1");
    assert!(noisy.0 == 0 && noisy.2.contains("(+251.3%), which only more"), "{noisy:?}");
}

#[test]
fn a_program_that_is_slower_everywhere_is_slower_at_any_rate() {
    let slower =
        recording(clock(4 * MS, "cpu-clock/period=4000000/"), &[("a", 300), ("b", 100)], &[]);
    let runs = Runs::new([timed(&[("a", 600), ("b", 200)]), slower]);
    assert_eq!(runs.rows("0 1"), json!([["a", 6e8, 12e8, "more"], ["b", 2e8, 4e8, "more"]]));
    assert_eq!(runs.rows("--children 0 1")[0], json!(["main", 8e8, 16e8, "more"]));
    runs.refuses("-w samples 0 1", 129, "different rates");
}

#[test]
fn functions_match_across_builds_and_their_names_stay_text() {
    let runs = Runs::new([
        timed(&[("f.isra.0", 90), ("f.cold", 10), ("g\x1b[2J", 50)]),
        timed(&[("g\x1b[2J", 51), ("f", 100)]),
    ]);
    let rows = json!([[r"g\x1b[2J", 5e7, 5.1e7, "within_noise"], ["f", 1e8, 1e8, "within_noise"]]);
    assert_eq!(runs.rows("0 1"), rows);
    for args in ["0 1", "-p 0 1"] {
        assert!(!runs.diff(args).1.concat().contains('\x1b'));
    }
}

#[test]
fn only_a_function_that_matters_to_the_total_fails() {
    let run = |small| waits(&[("large", 1000), ("small", small)], MS);
    let runs = Runs::new([run(2), run(8), run(20)]);
    assert_eq!([1, 2].map(|new| runs.diff(&format!("--fail-above 20% 0 {new}")).0), [0, 1]);
}

#[test]
fn events_that_are_all_recorded_have_no_sampling_noise() {
    let runs = Runs::new([waits(&[("lock", 2)], 100 * MS), waits(&[("lock", 2)], 200 * MS)]);
    let event = &runs.json("--fail-above 50% 0 1")["events"][0];
    assert_eq!([&event["weight"], &event["unit"]], ["off_cpu_ns", "nanoseconds"]);
    assert_eq!(event["total"]["interval"], json!([2e8, 2e8]));
    assert_eq!([&event["total"]["fails"], &event["knows_noise_between_runs"]], [true, false]);
    assert_eq!(runs.rows("-w bytes 0 1"), json!([["lock", 1024.0, 1024.0, "within_noise"]]));
    assert_eq!(
        runs.json("-s bytes 0 1")["events"][0]["rows"][0]["keys"],
        json!({ "bytes": "512" })
    );
}

#[test]
fn what_cannot_be_judged_is_an_error_with_another_status() {
    let mut lossy = timed(&[("a", 100)]);
    lossy.records.push(at(7, 4).side_band(kind::LOST, 0, &[[1_u64, 50].as_bytes()]));
    let mut wider = timed(&[("a", 150)]);
    wider.events.push((attr(pmu::SOFTWARE, 2, S::empty()), "faults"));
    wider.records.push(builder::At { id: 2, ..at(7, 4) }.sample(CODE, &[]));
    let runs = Runs::new([timed(&[("a", 150)]), lossy, waits(&[("a", 1)], MS), wider, timed(&[])]);
    let whole = fs::read(runs.0.path().join("0")).unwrap();
    fs::write(runs.0.path().join("cut"), &whole[..whole.len() / 2]).unwrap();

    runs.refuses("--fail-above 20% 0 1", 255, "no verdict, because 1 lost 50 samples");
    runs.refuses("--fail-above 20% 0 4", 255, "only the base has selected samples");
    runs.refuses("0 cut", 255, "cut");
    runs.refuses("0 absent", 255, "absent");
    runs.refuses("-S absent 0 0", 255, "no sample is in");
    runs.refuses("0 2", 129, "no event with samples in common");
    runs.refuses("0 1 2", 129, "--base FILE... --new FILE...");
    runs.refuses("-c ratio --fail-above 5 0 1", 129, "cannot be used with");
    runs.refuses("--fail-above NaN 0 1", 129, "such as 20%");
    runs.refuses("-o 2 0 1", 129, "below 2");
    for (new, warning) in [(1, "lost 50"), (3, "'faults' is left out"), (4, "has no samples")] {
        let warnings = runs.json(&format!("0 {new}"))["warnings"].to_string();
        assert!(warnings.contains(warning), "{warnings}");
    }
}

#[test]
fn a_recording_that_would_pass_for_a_quicker_run_gets_no_verdict() {
    let mut throttled = timed(&[("a", 100)]);
    let throttle = at(7, 4).side_band(kind::THROTTLE, 0, &[[4_u64, 1, 1].as_bytes()]);
    throttled.records.extend(vec![throttle; 5]);
    let mut overwritten = timed(&[("a", 100)]);
    overwritten.events[0].0.flags |= Flags::WRITE_BACKWARD;
    let runs = Runs::new([timed(&[("a", 150)]), throttled, overwritten, timed(&[("b", 900)])]);
    runs.refuses("--fail-above 20% 0 1", 255, "throttled 5 times");
    runs.refuses("--fail-above 20% 0 2", 255, "only the latest samples");
    runs.refuses("--fail-above 20% -S a 0 3", 255, "only the base has selected samples");
}

#[test]
fn generated_code_matches_whatever_its_process() {
    let run = |pid| {
        let mut recording = timed(&[]);
        let words = [MS, 2, context::USER, 0x1010];
        recording.records.push(at(pid, 4).mmap([0x1000, 0x1000, 0], "//anon"));
        recording.records.extend(vec![at(pid, 5).sample(0x1010, words.as_bytes()); 500]);
        recording
    };
    let runs = Runs::new([run(100), run(200)]);
    assert_eq!(runs.rows("--fail-above 20% 0 1"), json!([["[JIT]", 5e8, 5e8, "within_noise"]]));
}

/// The machine's speed differs by up to a tenth from run to run, each function's by up to a twentieth
/// more, and the samples fall at random.
fn noisy_run(random: &mut fastrand::Rng, doubled: Option<usize>) -> Recording {
    const USUAL: [(&str, f64); 6] =
        [("a", 800.0), ("b", 500.0), ("c", 300.0), ("d", 200.0), ("e", 150.0), ("f", 50.0)];
    let speed = 0.9 + 0.2 * random.f64();
    let functions = USUAL.iter().enumerate().map(|(index, &(name, usual))| {
        let factor = if doubled == Some(index) { 2.0 } else { 1.0 };
        let mean = usual * factor * speed * (0.95 + 0.1 * random.f64());
        (name, (0..20_000).filter(|_| random.f64() < mean / 20_000.0).count())
    });
    timed(&functions.collect::<Vec<_>>())
}

#[test]
fn of_a_hundred_comparisons_unchanged_runs_pass_and_a_doubled_function_is_caught() {
    let mut false_alarms = [0; 2];
    for seed in 0..100 {
        let (mut random, doubled) = (fastrand::Rng::with_seed(seed), seed as usize % 5);
        let run = |index| noisy_run(&mut random, (index >= 6).then_some(doubled));
        let runs = Runs::new((0..9).map(run));
        for (count, limit) in false_alarms.iter_mut().zip([20, 5]) {
            let status = runs.diff(&format!("--fail-above {limit}% --base 0 1 2 --new 3 4 5")).0;
            *count += status;
        }
        let event = &runs.json("--fail-above 20% --base 0 1 2 --new 6 7 8")["events"][0];
        let name = ["a", "b", "c", "d", "e"][doubled];
        let row = event["rows"].as_array().unwrap().iter().find(|it| it["keys"]["sym"] == name);
        assert_eq!(row.unwrap()["fails"], true, "seed {seed}: {event}");
    }
    assert!(false_alarms.iter().all(|&count| count <= 2), "{false_alarms:?}");
}

#[test]
fn perfs_columns_are_as_in_perf() {
    let run = |counts: [usize; 4]| {
        let mut recording = timed(&[]);
        for ((pid, comm), count) in
            [(1, "aa"), (2, "bb"), (3, "cc"), (4, "dd")].into_iter().zip(counts)
        {
            let words = [MS, 2, context::USER, 0x1010];
            let library = format!("/absent/lib{comm}.so");
            recording.records.push(at(pid, 4).comm(comm.as_bytes()));
            recording.records.push(at(pid, 4).mmap([0x1000, 0x1000, 0], &library));
            recording.records.extend(vec![at(pid, 5).sample(0x1010, words.as_bytes()); count]);
        }
        recording
    };
    let runs = Runs::new([run([50, 30, 20, 0]), run([21, 65, 0, 11]), run([9, 4, 33, 2])]);
    let cases = [
        "-c delta-abs",
        "-c delta",
        "-c ratio",
        "-c wdiff:2,3",
        "-p -F",
        "-c ratio -p -F",
        "-c wdiff:1,2 -F",
        "-o 0",
        "-p -q",
        "-p -d libaa.so,libbb.so",
        "-p -d libaa.so",
        "-d libaa.so,libbb.so --percentage relative",
        "-C aa,bb --percentage absolute",
        "-C aa,bb --percentage relative",
        "-t , -p",
        "-p -o 2 2",
    ];
    for case in cases {
        let args = format!("0 1 -s comm,dso {case}");
        let (ours, theirs) = (runs.diff(&args), runs.run(&support::perf_6_12(), &args));
        // perf pads its cells even where it has a separator, and its columns can be wider.
        let unpadded = |lines: &[String]| {
            let cells = |it: &String| Vec::from_iter(it.split(',').map(str::trim)).join(",");
            Vec::from_iter(lines.iter().filter(|it| !it.starts_with("# ..")).map(cells))
        };
        assert!(ours.1.len() > 2, "{case}: {ours:?}");
        assert_eq!(unpadded(&ours.1), unpadded(&theirs.1), "{case}");
    }
    let matched = ["30.00% +37.01% bb", "50.00% -28.35% aa"];
    assert_eq!(runs.diff("0 1 -s comm -b -q").1, matched);
}
