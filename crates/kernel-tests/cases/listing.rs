//! `list`, `probe -V`, and the checks of `probeline test`.

use probeline_kernel_tests::*;
use serde_json::{Value, json};

use crate::reading::*;

cases![
    list_shows_this_machines_events,
    list_shows_what_can_be_probed,
    list_agrees_with_recordings,
    checks_say_what_is_missing
];

fn listed(arguments: &str) -> Vec<Value> {
    serde_json::from_str(&sh(format!("probeline list --json {arguments}")).ok().stdout).unwrap()
}

/// The lines of a command's output, without their indentation.
fn lines(command: &str) -> Vec<String> {
    sh(command)
        .ok()
        .stdout
        .lines()
        .map(|line| line.split_whitespace().collect::<Vec<_>>().join(" "))
        .collect()
}

fn list_shows_this_machines_events() {
    let [ours, theirs] =
        ["probeline", "perf-6.12"].map(|tool| sh(format!("{tool} list 'sched:*'")).ok().stdout);
    assert_same_lines(&ours, &theirs);
    let all = listed("");
    let count = |kind: &str| all.iter().filter(|entry| entry["EventType"] == kind).count();
    let tracepoints = sh("cat /sys/kernel/tracing/available_events").ok().stdout.lines().count();
    assert_eq!(
        ["Tracepoint event", "Software event", "Hardware event"].map(count),
        [tracepoints, 12, 0]
    );
    assert_eq!(lines("probeline list sw cs"), ["context-switches OR cs [Software event]"]);
    let software = sh("probeline list --raw-dump sw").ok().stdout.trim().replace(' ', ",");
    let counts = sh(format!("probeline stat -e {software} true")).ok().stderr;
    // cgroup-switches came with Linux 5.13.
    assert_eq!(counts.matches("<not").count(), usize::from(kernel() < (5, 13)), "{counts}");

    let fields = &listed(&format!("--fields {WRITE} sys_enter_nothing"))[0]["Fields"];
    assert_eq!(fields[2], json!({ "Name": "buf", "Type": "const char *" }));
    assert_has(&sh("probeline list 'absent:*'").fails().stderr, "nothing matches");
    let theirs = sh_as_nobody("probeline list").ok();
    assert_has(&theirs.stdout, "slow-calls");
    assert_has(&theirs.stderr, "tracepoints are left out");
}

fn list_shows_what_can_be_probed() {
    let read = ["struct file *file", "char *buf", "size_t count", "loff_t *pos"];
    let shown = lines("probeline list function 'vfs_rea[d]'");
    assert_eq!(shown[..2], ["vfs_read [Function]", "[returns ssize_t]"]);
    assert_eq!(shown[2..], read);
    assert_eq!(lines("probeline probe -V vfs_read")[2..], read);
    assert_eq!(
        lines("probeline probe -V sys_close")[1..],
        ["@<__x64_sys_close>", "unsigned int fd"]
    );
    load_module();
    let found = listed("-m binfmt_misc load_misc_binary");
    let parameters = json!([{ "Name": "bprm", "Type": "struct linux_binprm *" }]);
    // Modules have had BTF since Linux 5.11.
    assert_eq!(found[0]["Fields"], if kernel() < (5, 11) { Value::Null } else { parameters });

    let order = ["struct order *order", "long int quantity", "const char *note"];
    let shown = lines("probeline list -x orders place");
    assert_eq!(shown[2..5], order);
    assert_eq!(shown[5..], ["sdt_shop:placed [SDT event]", "s32 arg1", "u64 arg2"]);
    assert_has(
        &sh("probeline probe -x orders -V place_order:6").ok().stdout,
        " volatile long int result\n",
    );
    assert_eq!(lines("probeline probe -x orders -F '*_work'"), ["idle_work"]);
}

fn list_agrees_with_recordings() {
    let folder = sh_as_nobody("pwd").ok().stdout;
    for program in ["large_writes.o", "old_names.c", "perf_hello.c", "senders.bpf.c/only=*/"] {
        let file = program.split('/').next().unwrap();
        sh(format!("cp {file} {folder}")).ok();
        let text = sh_as_nobody(format!("probeline list --json {file}")).ok().stdout;
        let entries: Vec<Value> = serde_json::from_str(&text).unwrap();
        let events =
            entries.iter().filter(|entry| entry["EventType"].as_str().unwrap().ends_with("event"));
        let mut events: Vec<_> = events.map(|entry| entry["EventName"].as_str().unwrap()).collect();
        events.push("dummy:u");
        events.dedup();
        sh(format!("probeline record -e '{program}' true")).ok();
        let mut recorded = lines("probeline evlist | grep -v '^#'");
        recorded.dedup();
        assert_eq!(events, recorded, "{program}");
    }
}

fn checks_say_what_is_missing() {
    let verdicts = |text: &str| {
        let numbered = text.lines().filter(|line| line.get(3..5) == Some(": "));
        numbered.filter_map(|line| line.rsplit(": ").next()).collect::<Vec<_>>().join(" ")
    };
    let text = sh("probeline test LLVM BPF Events Limits Filters").ok().stdout;
    assert_eq!(verdicts(&text), "Ok ".repeat(13) + "Skip");
    assert_eq!(text.contains("probeline record --setup-filter pin"), kernel() >= (5, 14), "{text}");
    let pinned = sh(
        "probeline record --setup-filter pin && probeline test pinned; probeline record --setup-filter unpin",
    );
    assert_eq!(verdicts(&pinned.ok().stdout), if kernel() < (5, 15) { "" } else { "Ok" });

    let text = sh("PATH=/absent \"$(type -P probeline)\" test LLVM").fails().stdout;
    assert_eq!(verdicts(&text), "FAILED! FAILED!");
    assert_has(&text, "apt install clang");
    assert_eq!(
        verdicts(&sh_as_nobody("probeline test BPF").fails().stdout),
        "Ok Ok FAILED! FAILED!"
    );
    assert_eq!(
        verdicts(&sh_as_nobody("probeline test events").fails().stdout),
        "FAILED! Ok Ok FAILED! FAILED!"
    );
    sysctl("kernel.perf_event_mlock_kb", 8);
    assert_eq!(
        verdicts(&sh("ulimit -n 64; probeline test 12 13").fails().stdout),
        "FAILED! FAILED!"
    );
    assert_has(&sh("probeline test absent").fails().stderr, "no check is named");
}
