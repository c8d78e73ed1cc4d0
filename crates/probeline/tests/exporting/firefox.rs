//! Profiles, as the Firefox Profiler's command-line reader loads them.

use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::recordings::*;
use crate::workplace::*;

/// A loaded profile, which a background process holds.
struct Profiler {
    program: PathBuf,
    sessions: TempDir,
}

impl Profiler {
    fn load(place: &Workplace, name: &str, args: &str) -> Self {
        let profiler = Self { program: tool("profiler-cli"), sessions: TempDir::new().unwrap() };
        place.probeline(&format!("data convert --to-firefox {name} {args}"));
        let loading = profiler.command("load").arg(place.path(name)).output().unwrap();
        let mut messages = String::from_utf8(loading.stderr).unwrap();
        // `load` waits only half a second for that process, and there is nothing else to wait on.
        let mut is_ready = loading.status.success();
        assert!(is_ready || messages.contains("did not become ready"), "{messages}");
        let deadline = Instant::now() + Duration::from_secs(120);
        while !is_ready {
            assert!(Instant::now() < deadline, "{messages}");
            let status = profiler.command("thread list").output().unwrap();
            (is_ready, messages) =
                (status.status.success(), String::from_utf8(status.stderr).unwrap());
        }
        profiler
    }

    fn command(&self, args: &str) -> Command {
        let mut command = Command::new(&self.program);
        command.args(args.split(' ')).args(["--session", "test"]);
        command.env("PROFILER_CLI_SESSION_DIR", self.sessions.path());
        command.env("PROFILER_CLI_NO_SYMBOLICATE", "1");
        command
    }

    fn ask(&self, args: &str) -> Value {
        serde_json::from_str(&succeed(self.command(args).arg("--json")).0).unwrap()
    }

    /// The type of a track's weights, and a line for each node of its call tree.
    fn calls(&self, track: usize) -> (Value, Vec<String>) {
        let answer = self.ask(&format!("thread samples-top-down --thread t-{track}"));
        let mut lines = Vec::new();
        list(&answer["regularCallTree"], "", &mut lines);
        (answer["weightType"].clone(), lines)
    }
}

fn list(node: &Value, callers: &str, lines: &mut Vec<String>) {
    for child in node["children"].as_array().unwrap() {
        let path = format!("{callers}/{}", child["name"].as_str().unwrap());
        lines.push(format!("{path} {} {}", child["totalSamples"], child["selfSamples"]));
        list(child, &path, lines);
    }
}

impl Drop for Profiler {
    fn drop(&mut self) {
        let _ = self.command("stop").output();
    }
}

fn column(rows: &Value, key: &str) -> Value {
    rows.as_array().unwrap().iter().map(|row| row[key].clone()).collect()
}

#[test]
fn each_event_of_a_thread_is_a_track() {
    let place = Workplace::with(&mixed().file());
    let profiler = Profiler::load(&place, "profile.json", "");
    assert_harmless(&place.read("profile.json"));
    let tracks = [
        "server (cpu-clock)",
        "server (app:write)",
        "server (offcpu-time)",
        &format!("{SHOWN} (cpu-clock)"),
    ];
    assert_eq!(column(&profiler.ask("thread list --sort index")["threads"], "name"), json!(tracks));

    let (unit, calls) = profiler.calls(0);
    assert_eq!(unit, "tracing-ms");
    assert_eq!(
        calls,
        ["/main 9 0", "/main/parse 7 3", "/main/parse/parse 4 4", "/main/operator[] 2 2"]
    );
    assert_eq!(
        profiler.calls(1),
        (json!("samples"), vec!["/main 3 2".into(), "/main/parse 1 1".into()])
    );
    assert_eq!(profiler.calls(2).1, ["/main 40 0", "/main/parse 30 30", "/main/operator[] 10 10"]);
    assert_eq!(profiler.calls(3).1, [format!("/{SHOWN} 1 1")]);

    let waits = &profiler.ask("thread markers --list --thread t-2")["flatMarkers"];
    assert_eq!(
        [column(waits, "start"), column(waits, "duration")],
        [json!([10, 70]), json!([30, 10])]
    );
    assert_eq!(column(waits, "hasStack"), json!([true, true]));
    assert_has(waits[0]["label"].as_str().unwrap(), "off_cpu_ns=30000000 state=sleeping");

    let meta = profiler.ask("profile meta");
    assert_eq!(meta["startTimeFormatted"], "2001-09-09T01:46:40.000Z");
    assert_has(&meta["extra"].to_string(), "lost 7 records");
}

#[test]
fn a_compressed_profile_has_inlined_calls_and_libraries() {
    let profiler = Profiler::load(&inlined(), "profile.json.gz", INLINED);
    assert_eq!(profiler.calls(0).1, ["/outer 1 0", "/outer/inner 1 1"]);
    let functions = &profiler.ask("thread functions --thread t-0")["functions"];
    assert_eq!(column(functions, "library"), json!(["program", "program"]));
}

#[test]
fn frames_have_their_lines_and_the_symbol_that_holds_them() {
    let place = inlined();
    let (text, _) = place.probeline(&format!("data convert --to-firefox - {INLINED}"));
    let profile: Value = serde_json::from_str(&text).unwrap();
    let track = &profile["threads"][0];
    let string = |index: &Value| track["stringArray"][index.as_u64().unwrap() as usize].clone();
    let (frames, symbols) = (&track["frameTable"], &track["nativeSymbols"]);
    assert_eq!([&frames["line"], &frames["nativeSymbol"]], [&json!([3, 2]), &json!([0, 0])]);
    assert_eq!(string(&symbols["name"][0]), "outer");
    assert_eq!(frames["address"][1], symbols["address"][0].as_u64().unwrap() + 1);
    assert_has(string(&track["funcTable"]["fileName"][1]).as_str().unwrap(), "program.c");
    assert_eq!(profile["libs"][0]["codeId"], "ab".repeat(20));
}

#[test]
fn a_count_of_samples_is_not_multiplied_by_their_period() {
    let mut recording = described();
    recording.events[0].0.config = probeline_perf_data::attr::software::TASK_CLOCK + 1;
    for (ms, period, leaf) in [(0, 10, PARSE), (1, 10, PARSE), (2, 5, INDEX), (3, 15, INDEX)] {
        recording.records.push(sample(server(0, ms), period, &[MAIN + ms, leaf], &[]));
    }
    let place = Workplace::with(&recording.file());
    for (name, options, root) in [("plain", "", "/main 4 0"), ("asked", "-w period", "/main 40 0")]
    {
        let (unit, calls) = Profiler::load(&place, name, options).calls(0);
        assert_eq!((unit, &*calls[0]), (json!("samples"), root));
    }
}
