//! Every example in the manual and in `--help`.

use std::fs;

use probeline_kernel_tests::*;

use crate::reading::*;

cases![
    the_manuals_examples_run => 1200,
    the_examples_in_help_run => 900,
    bpftraces_questions_are_answered => 600,
];

/// What the examples call the user's own programs and files.
const STAND_INS: &str = r#"
    mkdir bin
    printf '#!/bin/sh\nwrites 20; spin 30; exec /usr/bin/sleep 0.03\n' >workload
    chmod +x workload
    for name in make sleep node go babeltrace2; do cp workload bin/$name; done
    printf '#!/bin/sh\nexec cat\n' >bin/jq
    chmod +x bin/jq
    ln -s /usr/bin/orders /usr/bin/shop /usr/bin/writes .
    cp /usr/bin/orders server
    probeline record -o old.data -e syscalls:sys_enter_write writes 1
    probeline record -g -o base.data -e cpu-clock spin 500
    for name in new base-1 base-2 new-1 new-2; do cp base.data $name.data; done
"#;
/// For a page or a command that reads without having recorded.
const RECORD: &str =
    "probeline record -g -e cpu-clock -e syscalls:sys_enter_write -e sched:sched_switch ./workload";
/// The words that tell that a run ends by itself.
const ENDINGS: &str = "./workload ./server ./orders ./shop ./writes make sleep ls node leafloop -- --dry-run --setup-filter";

/// The indented or prompted commands that start with our name. One with brackets is a synopsis.
fn examples(text: &str) -> Vec<String> {
    let example = |line: &str| {
        let command = line.strip_prefix("$ ").or(line.strip_prefix("  "))?.trim_start();
        let command = command.split(" # ").next()?.trim_end();
        let is_synopsis = command.contains("]...") || command.ends_with("<COMMAND>");
        (command.starts_with("probeline ") && !is_synopsis).then(|| command.into())
    };
    text.replace("\\\n", "").lines().filter_map(example).collect()
}

/// Runs each text's examples in order, and returns how many there were.
fn run_all(texts: impl Iterator<Item = String>) -> usize {
    let _cgroups = crate::confinement::Cgroups::new();
    sh(format!("set -e; {STAND_INS} {RECORD} && cp perf.data first.data")).ok();
    let running = spawn("while :; do writes 1; sleep 0.05; done");
    let (mut count, mut failures) = (0, Vec::new());
    for text in texts {
        sh("cp first.data perf.data").ok();
        // A page names each whole program in its first line.
        for program in text.split("```c\n// ").skip(1).filter_map(|it| it.split("```").next()) {
            write(program.split(':').next().unwrap(), format!("// {program}"));
        }
        for example in examples(&text) {
            let words: Vec<_> = example.split(' ').collect();
            let needs_ending = ["record", "trace", "stat", "top"].contains(&words[1])
                && !words.iter().any(|it| *it == "-i" || ENDINGS.split(' ').any(|end| end == *it));
            let ending = if needs_ending { " -- ./workload" } else { "" };
            let line = example.replace("1234", &running.pid().to_string());
            let line = line.replace("system.slice/nginx.service", "a");
            let run = sh(format!("PATH=$PWD/bin:$PATH; {line}{ending}"));
            failures.extend((run.status != Some(0)).then(|| format!("{example}\n{}", run.stderr)));
            count += 1;
        }
    }
    let _ = sh("probeline probe -d '*:*'");
    assert!(failures.is_empty(), "{}", failures.join("\n"));
    count
}

fn the_manuals_examples_run() {
    let pages = sh("ls /opt/manual/*.md").ok().stdout;
    let count = run_all(pages.lines().map(|page| fs::read_to_string(page).unwrap()));
    assert!(count > 80, "{count}");
}

/// The workload gives every question an answer, except those about disks and hardware counters.
fn bpftraces_questions_are_answered() {
    let _cgroups = crate::confinement::Cgroups::new();
    let page = fs::read_to_string("/opt/manual/from-bpftrace.md").unwrap();
    let commands: Vec<_> =
        page.lines().filter_map(|row| row.split_once(" | `")?.1.strip_suffix("` |")).collect();
    assert!(commands.len() > 25, "{commands:?}");
    let running = spawn("while :; do head -c1 /dev/zero >/dev/null; spin 20; done");
    let workload = "-- within a sh -c 'threads 1 1; spin 200; sleep 0.3'";
    for command in commands {
        let line = command.replace("1234", &running.pid().to_string());
        let line = line.replace("system.slice/nginx.service", "a");
        let run = sh(format!("{line} {}", if line.contains(" list ") { "" } else { workload }));
        if line.contains("cache-misses") {
            assert_has(&run.fails().stderr, "this machine cannot sample cache-misses");
            continue;
        }
        let run = run.ok();
        let text = run.stdout + &run.stderr;
        let has_answer = !text.contains("no hits") && text.lines().any(|it| it.starts_with("  "));
        assert!(has_answer || line.contains("block:") || line.contains("major-"), "{line}");
    }
}

fn the_examples_in_help_run() {
    let help = |command: &str| sh(format!("probeline {command} --help")).ok().stdout;
    let top = help("");
    let listed = top.split("Commands:\n").nth(1).unwrap().lines().take_while(|it| !it.is_empty());
    let names =
        listed.filter(|it| !it.starts_with("   ")).filter_map(|it| it.split_whitespace().next());
    let names = names.filter(|name| *name != "help").chain(["", "data convert", "trace record"]);
    let count = run_all(names.map(help).inspect(|text| assert_has(text, "Examples:\n  probeline")));
    assert!(count > 50, "{count}");
}
