//! `report --by`, and `--filter` in the commands that read, against what `script` prints.

use std::collections::BTreeMap;
use std::process::Command;

use serde_json::{Value, json};

const WRITES: &str = "-i perf/tracepoints-6.1.data -e sys_enter_write";
/// It has one sample, with `duration_ns=189511343 result=0`, from `cat` on CPU 1.
const TYPED: &str = "-i released/3d3496e/typed.data";

/// The output, or the messages of a run that fails.
fn run(words: &str) -> Result<String, String> {
    let output = Command::new(env!("CARGO_BIN_EXE_probeline"))
        .args(shlex::split(words).unwrap())
        .current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/recordings"))
        .output()
        .unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
}

fn rows(words: &str) -> Vec<Value> {
    let text = run(&format!("report --json {words}")).unwrap();
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn totals_are_those_of_the_samples() {
    for file in ["callgraph-6.12", "systemwide-6.1", "piped-6.12", "compressed-6.12"] {
        let mut expected = BTreeMap::<u64, [u64; 2]>::new();
        for line in run(&format!("script -G -F tid,period -i perf/{file}.data")).unwrap().lines() {
            let mut numbers = line.split_whitespace().map(|word| word.parse().unwrap());
            let [count, sum] = expected.entry(numbers.next().unwrap()).or_default();
            (*count, *sum) = (*count + 1, *sum + numbers.next().unwrap());
        }
        let mut seen = BTreeMap::<u64, [u64; 2]>::new();
        for row in rows(&format!("--by tid --sum period -i perf/{file}.data")) {
            let number = |value: &Value| value.as_u64().unwrap();
            let [count, sum] = seen.entry(number(&row["key"]["tid"])).or_default();
            (*count, *sum) = (*count + number(&row["count"]), *sum + number(&row["sum"]));
        }
        assert!(!seen.is_empty() && seen == expected, "{file}: {seen:?} {expected:?}");
    }
}

#[test]
fn totals_are_printed_as_csv_and_json() {
    assert_eq!(
        run(&format!("report {WRITES} --by pid --sum count -x,")).unwrap(),
        "pid,count,sum,kind\n226,10,81920,\n227,10,81920,\n228,10,81920,\n"
    );
    assert_eq!(
        rows(&format!("{TYPED} --by comm,result --max duration_ns")),
        [json!({"key": {"comm": "cat", "result": 0}, "count": 1, "max": 189_511_343})]
    );
}

#[test]
fn a_filter_chooses_the_same_samples_in_every_reader() {
    for (input, filter, expected) in [
        (WRITES, "count == 8k && common_pid != 227", 20),
        (WRITES, "comm ~ \"*rks\"", 30),
        (WRITES, "count > 8k", 0),
        (TYPED, "duration_ns > 189ms, result == 0, cpu == 1", 1),
        (TYPED, "duration_ns > 190ms || result < 0", 0),
        (TYPED, "!(comm == cat)", 0),
    ] {
        let input = format!("{input} --filter '{filter}'");
        let printed = run(&format!("script -G {input}")).unwrap().lines().count();
        let totalled = rows(&format!("--by comm {input}")).first().map(|row| row["count"].clone());
        assert_eq!(
            (printed, totalled.unwrap_or(json!(0))),
            (expected, json!(expected)),
            "{filter}"
        );
        if expected > 0 {
            let folded =
                run(&format!("flamegraph --folded --weight samples -o - {input}")).unwrap();
            let weights =
                folded.lines().filter_map(|it| it.rsplit(' ').next()?.parse::<usize>().ok());
            assert_eq!(weights.sum::<usize>(), expected, "{filter}");
        }
    }
}

#[test]
fn a_question_that_the_recording_cannot_answer_is_refused() {
    for (words, expected) in [
        (format!("report {WRITES} --by size"), "fd, buf, count"),
        (format!("report {TYPED} --sum size"), "duration_ns, result"),
        (format!("script {TYPED} --filter 'size > 1'"), "duration_ns, result"),
        (format!("report {WRITES} --by uid"), "uid"),
        (format!("report {WRITES} --by cgroup"), "--all-cgroups"),
        ("script -i perf/tracepoints-6.1.data --filter 'count > 1'".into(), "-e chooses"),
    ] {
        let said = run(&words).unwrap_err();
        assert!(said.contains(expected), "{words}: {said}");
    }
}
