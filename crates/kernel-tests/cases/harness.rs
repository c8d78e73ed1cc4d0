//! The guest and the harness are what the other topics take them to be.

use std::path::Path;

use probeline_kernel_tests::*;

cases![
    programs_start,
    clang_has_only_its_own_headers,
    commands_report_how_they_ended,
    background_commands_take_input_and_signals,
    nobody_is_unprivileged,
];

fn programs_start() {
    assert!(sh("probeline --version").ok().stdout.starts_with("probeline "));
    assert!(sh("perf --version").ok().stdout.starts_with("perf version 6.1."));
    assert!(sh("perf-6.12 --version").ok().stdout.starts_with("perf version 6.12."));
    assert!(sh("env ls --version").ok().stdout.contains("GNU coreutils"));
    assert!(matches!(kernel(), (5, 10) | (6, 1 | 12 | 18) | (7, 3)));
}

fn clang_has_only_its_own_headers() {
    write("own.c", "#include <stddef.h>\nsize_t size;\n");
    sh("clang -target bpf -c own.c").ok();
    assert!(!Path::new("/usr/include").exists());
}

fn commands_report_how_they_ended() {
    let run = sh("echo out; echo err >&2; exit 3");
    assert_eq!((run.status, &*run.stdout, &*run.stderr), (Some(3), "out\n", "err\n"));
    assert_eq!(sh("sh -c 'kill -TERM $$'").signal, Some(Signal::TERM));
    sh("false | true").fails();
    write("~/note", "text");
    assert_eq!(sh("cat $HOME/note").ok().stdout, "text");
}

fn background_commands_take_input_and_signals() {
    let cat = spawn("cat");
    cat.send("one");
    assert_eq!(cat.await_stdout("on"), "one");
    assert_eq!(sh(format!("cat /proc/{}/comm", cat.pid())).ok().stdout, "cat\n");
    cat.ctrl_c();
    let run = cat.wait();
    assert_eq!((run.signal, &*run.stdout), (Some(Signal::INT), "one\n"));

    let parent = spawn("sleep 1000 & echo started >&2; wait");
    parent.await_stderr("started");
    parent.signal(Signal::KILL);
    assert_eq!(parent.wait().signal, Some(Signal::KILL));
}

fn nobody_is_unprivileged() {
    assert_eq!(sh_as_nobody("id -u; id -G").ok().stdout, "65534\n65534\n");
    sysctl("kernel.perf_event_paranoid", 2);
    sh_as_nobody("perf stat -a -e cpu-clock true").fails();
    sysctl("kernel.perf_event_paranoid", -1);
    sh_as_nobody("perf stat -a -e cpu-clock -o counts true").ok();
    assert!(Path::new("../nobody/counts").exists());
}
