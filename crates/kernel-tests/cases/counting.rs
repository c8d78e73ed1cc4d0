//! `stat`: exact counts of known workloads, in the layouts that other programs parse.

use probeline_kernel_tests::*;
use serde_json::Value;

use crate::reading::*;

cases![
    a_group_starts_at_the_commands_exec,
    stat_counts_exactly,
    stat_counts_what_programs_send,
    stat_follows_running_tasks_and_cpus,
    stat_has_perfs_layouts,
    stat_repeats_and_prints_intervals,
    stat_serves_other_tools_and_users,
    stat_refuses_what_it_cannot_do,
];

/// The first value of each line of `stat -x,`.
fn values_in(text: &str) -> Vec<String> {
    let lines = text.lines().filter(|line| line.matches(',').count() >= 6);
    lines.filter_map(|line| line.split(',').next()).map(Into::into).collect()
}

pub fn counts(arguments: &str) -> Vec<String> {
    values_in(&sh(format!("probeline stat -x, {arguments}")).ok().stderr)
}

fn stat_counts_exactly() {
    let _bystander = spawn("while :; do writes 10; sleep 0.1; done");
    let events = format!("-e large_writes.o -e {WRITE} -e {WRITE} --filter 'count < 100'");
    for (command, expected) in [
        ("writes", ["100", "1000", "900"]),
        ("forks 4 10", ["40", "40", "0"]),
        ("-i threads 3 100", ["0", "0", "0"]),
    ] {
        assert_eq!(counts(&format!("{events} {command}")), expected, "{command}");
    }
    let address = sh("stores --address").ok().stdout;
    let group = format!("'{{{WRITE},mem:{}/8:w:u,return_two.o}}'", address.trim());
    assert_eq!(counts(&format!("-e {group} stores 77")), ["0", "77", "0"]);
    assert_eq!(counts(&format!("-e {group} writes 9")), ["9", "0", "9"]);
}

fn stat_counts_what_programs_send() {
    // With us stopped the rings overflow, and what is lost must count too.
    let flood = "sh -c 'kill -STOP $PPID; writes 30000; kill -CONT $PPID'";
    assert_eq!(counts(&format!("-e return_two.o {flood}")), ["30000"]);
    assert_eq!(counts("-e perf_hello.c writes 5"), ["0", "15"]);
    assert_eq!(counts("-e execs sh -c '/bin/true; /bin/true; :'"), ["3"]);
    assert_eq!(counts("-e 'vfs_write count' --filter 'count > 4096' writes"), ["100"]);
    assert_eq!(counts("-a -e vfs_write --filter 'comm == writes' writes"), ["1000"]);
}

fn stat_follows_running_tasks_and_cpus() {
    let server = spawn("server 10");
    server.await_stdout("ready");
    let (pid, second) = (server.pid(), server.tids()[1]);
    for (target, expected) in [(format!("-p {pid}"), "40"), (format!("-t {second}"), "10")] {
        let timer = "sh -c 'echo started; read line'";
        let stat = spawn(format!("probeline stat -x, -e {WRITE},return_two.o {target} {timer}"));
        stat.await_stdout("started");
        for request in ["main", "thread", "new-thread", "child"] {
            server.send(request);
            server.await_stdout("done");
        }
        stat.send("");
        assert_eq!(values_in(&stat.wait().ok().stderr), [expected; 2], "{target}");
    }
    let stat = spawn(format!("probeline stat -I 50 -e cs -p {pid}"));
    stat.await_stderr("counts unit events");
    server.signal(Signal::KILL);
    stat.wait().ok();

    let events = format!("-e large_writes.o -e {WRITE} --filter 'count == 8192'");
    let text = sh(format!("probeline stat -x, -aA {events} taskset 2 writes")).ok().stderr;
    let starts = text.lines().filter_map(|line| Some(line.split_once(",,")?.0));
    assert_eq!(Vec::from_iter(starts), ["CPU0,0", "CPU1,100", "CPU0,0", "CPU1,100"]);
    assert_eq!(counts(&format!("-C 0 {events} taskset 2 writes")), ["0", "0"]);
}

fn stat_has_perfs_layouts() {
    // In text, times and rates vary in everything but the column where they end.
    let shape = |text: String| {
        let plain = |line: &str| match line.split_once('#') {
            Some((count, metric)) => {
                format!("{}#{}", &count[18..], metric.replace(|c: char| c.is_ascii_digit(), " "))
            }
            None => line.replace(|c: char| c.is_ascii_digit(), "0"),
        };
        text.lines().map(plain).collect::<Vec<_>>().join("\n")
    };
    let both = |arguments: &str| {
        ["probeline", "perf-6.12"].map(|tool| sh(format!("{tool} stat {arguments}")).ok().stderr)
    };
    let events = format!("-e task-clock,{WRITE},cycles");
    let [ours, theirs] = both(&format!("-ddd {events} writes 0")).map(shape);
    assert_same_lines(&ours, &theirs);

    let [ours, theirs] = both(&format!("-x, -r 2 {events} writes 7"));
    assert_eq!(values_in(&ours)[1..], ["7", "<not supported>"]);
    let columns = |text: &str| {
        // The unit of a rate depends on how fast the run was.
        let text = text.replace("K/sec", "/sec");
        let chosen = |line: &str| [1, 2, 5, 7].map(|at| line.split(',').nth(at).map(str::to_owned));
        text.lines().map(chosen).collect::<Vec<_>>()
    };
    assert_eq!(columns(&ours), columns(&theirs));

    let [ours, theirs] = both(&format!("--json {events} writes 7")).map(|text| {
        text.lines().map(|line| serde_json::from_str(line).unwrap()).collect::<Vec<Value>>()
    });
    assert_eq!((ours.len(), &ours[2]), (3, &theirs[2]));
    assert_eq!(ours[1]["counter-value"], theirs[1]["counter-value"]);
}

fn stat_repeats_and_prints_intervals() {
    write("grows", "read n < runs; echo $((n + 10)) > runs; exec writes $n");
    write("runs", "10\n");
    let text = sh("probeline stat -r 3 -e large_writes.o sh grows").ok().stderr;
    assert_has(&text, "'sh grows' (3 runs):");
    assert_has(&text, &format!("   2      {WRITE}"));
    assert_has(&text, "( +- 28.87% )");

    let stat = spawn(format!("probeline stat -x, -I 20 -e {WRITE},return_two.o server 10"));
    stat.await_stdout("ready");
    for _ in 0..3 {
        stat.send("main");
        stat.await_stdout("done");
        stat.await_stderr(WRITE);
    }
    stat.ctrl_c();
    let run = stat.wait();
    assert_eq!(run.signal, Some(Signal::INT));
    let column: Vec<u64> = (run.stderr.lines().filter_map(|line| line.split(',').nth(1)))
        .map(|count| count.parse().unwrap_or(0))
        .collect();
    assert_eq!([0, 1].map(|event| column.iter().skip(event).step_by(2).sum::<u64>()), [30, 30]);

    assert_eq!(counts("-a -I 10 --interval-count 3 -e cs").len(), 3);
    assert_eq!(counts("--timeout 10 -e cs sleep 1000").len(), 1);
    assert_eq!(counts(&format!("-D 100000 -e {WRITE},return_two.o writes")), ["<not counted>"; 2]);
    let delayed = spawn(format!("probeline stat -x, -D 1 -I 20 -e {WRITE} server 10"));
    delayed.await_stderr(WRITE);
    delayed.send("main");
    delayed.await_stdout("done");
    delayed.ctrl_c();
    let counted = |line: &str| line.split(',').nth(1)?.parse::<u64>().ok();
    assert_eq!(delayed.wait().stderr.lines().filter_map(counted).sum::<u64>(), 10);
}

fn stat_serves_other_tools_and_users() {
    let events = "instructions:u,cycles:u,task-clock,cpu-clock,faults,context-switches,branch-misses,cache-misses";
    let text = sh(format!("probeline stat '-x;' -e {events} --log-fd 1 true")).ok().stdout;
    let names = text.lines().filter_map(|line| line.split(';').nth(2));
    assert_eq!(Vec::from_iter(names).join(","), events);
    let long = "--log-fd 2 --field-separator , --detailed --detailed --detailed --delay 0 --interval-print 100000";
    let text = sh(format!("probeline stat {long} --event {WRITE} writes 3")).ok().stderr;
    assert_eq!(text.lines().count(), 13);
    assert_has(&text, &format!(",3,,{WRITE},"));

    let run = sh(format!(
        "probeline stat -B -o counts -e {WRITE},duration_time sh -c 'writes 1234; exit 3'"
    ));
    assert_eq!((run.status, &*run.stderr), (Some(3), ""));
    sh("probeline stat -o counts --append -n true").ok();
    sh("probeline stat -o counts -e cylces true").fails();
    let text = sh("cat counts").ok().stdout;
    assert_has(&text, &format!(" 1,234      {WRITE}"));
    assert_has(&text, " ns   duration_time");
    assert_eq!(text.matches("seconds time elapsed").count(), 2);

    sysctl("kernel.perf_event_paranoid", 2);
    let text = sh_as_nobody("probeline stat true").ok().stderr;
    assert_has(&text, " msec task-clock:u ");
    assert_has(&text, "<not supported>      cycles");
}

fn stat_refuses_what_it_cannot_do() {
    for (arguments, expected) in [
        ("-A true", "-A requires -a or -C"),
        ("-e cs --filter 'cpu == 0' true", "a counter takes none"),
        ("-e cs/call-graph=fp/ true", "for sampling"),
        ("-e return_two.o --filter 'comm ~ *a' true", "Add --by comm"),
        ("--log-fd 9 true", "--log-fd cannot use 9"),
        ("-I 0 true", "expected milliseconds"),
        ("-r 2 -a", "required"),
        ("-e cs absent", "cannot run 'absent'"),
    ] {
        assert_has(&sh(format!("probeline stat {arguments}")).fails().stderr, expected);
    }
    assert_has(&sh("probeline record -e user_time true").fails().stderr, "only stat");
}

/// The command is found on `PATH` by failed calls of execve, which are not its own.
fn a_group_starts_at_the_commands_exec() {
    let events = "syscalls:sys_enter_execve,syscalls:sys_enter_write";
    for list in [events.to_owned(), format!("{{{events}}}")] {
        assert_eq!(counts(&format!("-e '{list}' writes 5")), ["0", "5"], "{list}");
    }
}
