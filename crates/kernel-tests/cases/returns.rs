//! Functions are seen to return, however they end, and no program is harmed by it.

use probeline_kernel_tests::*;

use crate::builtins::histogram_total;
use crate::reading::*;

cases![
    exceptions_pass_through_every_kind_of_return,
    a_users_uretprobe_is_held_to_the_same_rule,
    an_unsafe_tail_call_is_refused_before_the_start,
    tail_calls_and_loops_count_once,
    long_jumps_leave_unfinished_calls,
    deep_recursion_is_timed_whole,
    returns_beyond_the_kernels_depth_are_counted,
    results_follow_their_types,
    stacks_start_at_the_caller,
    other_stacks_stay_whole_under_a_timed_call,
    only_the_target_is_armed,
    exiting_children_disarm_nobody,
    a_killed_recorder_leaves_no_probe,
    without_tracefs_probes_still_count,
    kernel_calls_need_no_slots,
    packaged_programs_are_timed,
    namesakes_are_told_apart,
];

const PARSE: &str = "/usr/bin/throws:parse";

/// Records a command that must succeed without a warning. Gives the messages and the script.
fn record(arguments: &str) -> (String, String) {
    let messages = sh(format!("probeline record {arguments}")).ok().stderr;
    assert!(!messages.contains("warning"), "{messages}");
    (messages, script())
}

fn record_throws(events: &str) -> (String, String) {
    let run = sh(format!("probeline record {events} throws")).ok();
    assert_eq!(run.stdout, "caught 4\n");
    (run.stderr, script())
}

const PARSED: [&str; 8] = ["1", "2", "4", "5", "7", "8", "10", "11"];

fn exceptions_pass_through_every_kind_of_return() {
    let (messages, text) = record_throws(&format!("-e slow-calls/func={PARSE},min=0/"));
    assert_eq!(values(&text, "result"), PARSED);
    assert_has(&messages, "[ unfinished calls: 4 left by an exception or a long jump ]");
    assert_has(&text, "unfinished_calls:\n  [left_without_returning] = 4\n");

    let (_, text) = record_throws("-e 'exec=throws;parse%return $retval'");
    assert_eq!(values(&text, "retval"), PARSED);

    sh("probeline probe -x /usr/bin/throws 'parse%return $retval'").ok();
    let (_, text) = record_throws("-e probe_throws:parse__return");
    sh("probeline probe -d 'probe_throws:*'").ok();
    assert_eq!(values(&text, "retval"), PARSED);
}

fn a_users_uretprobe_is_held_to_the_same_rule() {
    compile("endings.bpf.c/only=at_entry/");
    let (_, text) = record_throws("-e endings.bpf.o/only=keeps_even/");
    assert_eq!(samples_of("perf_bpf_probe:keeps_even", &text), 4, "{text}");

    let (_, text) = record_throws("-e endings.bpf.o/only=sends_caller,map:sent.type=returned/ -g");
    assert_eq!(chains(&text).iter().map(|chain| chain[0]).collect::<Vec<_>>(), ["main"; 8]);
    let number = |field| values(&text, field)[0].parse::<u64>().expect("an address");
    assert_has(&text, &format!("{:x} main+", number("caller")));
    record_throws("-e 'exec=throws;parse'");
    // Each run loads the program somewhere else, but at the same place in a page.
    assert_has(&script(), &format!("{:03x})", number("function") % 4096));
}

fn an_unsafe_tail_call_is_refused_before_the_start() {
    for command in [
        "record -e latency/func=/usr/bin/throws:forward/ throws",
        "record -e 'exec=throws;forward%return' throws",
        "probe -x /usr/bin/throws forward%return",
    ] {
        let run = sh(format!("probeline {command}")).fails();
        assert_has(&run.stderr, "an exception or a panic may pass through it");
        assert_eq!(run.stdout, "");
    }
}

fn tail_calls_and_loops_count_once() {
    for (function, calls) in [
        ("outer_step", 50),
        ("inner_step", 80),
        ("*_step", 130),
        ("to_library", 7),
        ("by_pointer", 7),
        ("count_down", 3),
    ] {
        let events = format!(
            "-e 'latency/func=exits:{function}/' -e 'exec=exits;in={function}' -e 'exec=exits;out={function}%return'"
        );
        let (messages, text) = record(&format!("{events} exits tail_calls"));
        let counts =
            ["in", "out__return"].map(|it| samples_of(&format!("probe_exits:{it}"), &text));
        assert_eq!(
            (histogram_total(&text, "latency") as usize, counts),
            (calls, [calls; 2]),
            "{function}"
        );
        assert!(!messages.contains("unfinished"), "{messages}");
    }
    // The file is position-independent, and the return instruction is another function's.
    let (_, text) = record("-e 'exec=exits;outer_step%return $retval calls_made' exits tail_calls");
    assert_eq!(values(&text, "retval")[..3], ["1", "3", "5"]);
    assert_eq!(values(&text, "calls_made")[..3], ["1", "2", "3"]);

    sh("probeline probe -x /usr/bin/exits outer_step%return").ok();
    let count = recorded("probe_exits:outer_step__return", "-e 'probe_exits:*' exits tail_calls");
    sh("probeline probe -d 'probe_exits:*'").ok();
    assert_eq!(count, 50);
}

fn long_jumps_leave_unfinished_calls() {
    let (messages, text) = record("-e latency/func=/usr/bin/exits:may_jump/ exits long_jumps");
    assert_eq!(histogram_total(&text, "latency"), 8);
    assert_has(&messages, "[ unfinished calls: 4 left by an exception or a long jump ]");
}

fn deep_recursion_is_timed_whole() {
    let (_, text) =
        record("-e latency/func=exits:descend/ -e 'exec=exits;descend%return' exits descend");
    assert_eq!(histogram_total(&text, "latency"), 201);
    assert_eq!(samples_of("probe_exits:descend__return", &text), 201);
}

fn returns_beyond_the_kernels_depth_are_counted() {
    let messages = sh("probeline record -e 'exec=exits;visit%return' exits visit").ok().stderr;
    assert_has(&messages, "64 runs, 64 emitted, 0 lost, 137 missed");
    assert_has(&messages, "too many calls were waiting to return");

    let refused = sh("probeline record -e latency/func=exits:is_even/ true").fails().stderr;
    assert_has(&refused, "end by jumping to each other");
}

fn results_follow_their_types() {
    let (_, text) = record("-e 'slow-calls/func=/usr/bin/exits:gives_*,min=0/' exits results");
    assert_eq!(samples_of("slow-calls", &text), 4);
    let mut results = values(&text, "result");
    results.sort();
    assert_eq!(results, ["-1", "0x1234", "4294967295"]);

    let (_, text) = record("-e slow-calls/func=__x64_sys_close,min=0/ exits results");
    assert_eq!(values(&text, "result").last(), Some(&"-9"));
    let (_, text) = record("-e slow-calls/func=fput,min=0/ exits results");
    assert!(samples_of("slow-calls", &text) > 0 && !text.contains("result="), "{text}");
}

fn stacks_start_at_the_caller() {
    for event in
        ["slow-calls/func=requests:handle_request,min=0/", "'exec=requests;handle_request%return'"]
    {
        for stacks in ["fp", "dwarf"] {
            record(&format!("--call-graph {stacks} -e {event} requests"));
            for reader in ["probeline", "perf-6.12"] {
                let text = sh(format!("{reader} script --no-inline -F tid,ip,sym")).ok().stdout;
                let chains = chains(&text);
                assert_eq!(chains.len(), 20);
                assert!(chains.iter().all(|chain| chain[..2] == ["serve", "main"]), "{text}");
            }
        }
    }
    let (_, text) = record("-e slow-calls/func=vfs_write,min=0/ writes 5");
    assert_eq!(chains(&text).iter().map(|chain| chain[0]).collect::<Vec<_>>(), ["ksys_write"; 5]);
    agreed_script();
}

fn other_stacks_stay_whole_under_a_timed_call() {
    let timing = "-e latency/func=/usr/bin/spin-nofp:spin_middle/";
    let (_, text) =
        record(&format!("-F 200 -e cpu-clock:u --call-graph dwarf {timing} spin-nofp 300"));
    let inner: Vec<_> =
        chains(&text).into_iter().filter(|it| it.first() == Some(&"spin_inner")).collect();
    let is_whole =
        |chain: &Vec<_>| chain.starts_with(&["spin_inner", "spin_middle", "spin_outer", "main"]);
    assert!(!inner.is_empty() && inner.iter().all(is_whole), "{text}");
}

fn code_of(watcher: &Background) -> String {
    watcher.send("");
    watcher.await_stdout("code ")
}

fn only_the_target_is_armed() {
    let [target, bystander] = [(); 2].map(|()| spawn("exits watch_code"));
    [&target, &bystander].iter().for_each(|it| _ = it.await_stdout("ready"));
    for event in ["latency/func=/usr/bin/exits:inner_step/", "'exec=exits;inner_step'"] {
        let recorder = start_recorder(&format!("-e {event} -p {}", target.pid()));
        assert_eq!([code_of(&target), code_of(&bystander)], ["code changed", "code clean"]);
        assert_eq!(sh("probeline probe -l").ok().stdout, "");
        assert_has(&stop_recorder(recorder), ": 1 runs");
        assert_eq!(code_of(&target), "code clean");
    }
}

fn exiting_children_disarm_nobody() {
    sh("probeline probe -x /usr/bin/exits inner_step").ok();
    for event in ["'exec=exits;own=inner_step'", "probe_exits:inner_step"] {
        // On one CPU, parent and child follow each other, and that is when the kernel swaps their events.
        let messages =
            sh(format!("probeline record -e {event} taskset -c 0 exits family")).ok().stderr;
        let count = script().lines().count();
        // An older kernel cannot be kept from it in a process that is only a moment old.
        let is_excused = kernel() < (6, 12) && messages.contains("missed in a new process");
        assert!(count == 421 || (is_excused && count > 421 / 2), "{count}: {messages}");
    }
    sh("probeline probe -d 'probe_exits:*'").ok();
}

const PRIVATE_PROBES: &str = "grep -c probeline_run /sys/kernel/tracing/dynamic_events || true";

fn a_killed_recorder_leaves_no_probe() {
    let target = spawn("exits watch_code");
    target.await_stdout("ready");
    let arguments = format!("-e 'exec=exits;inner_step' -e vfs_read%return -p {}", target.pid());
    let janitor_of = |recorder: &Background| {
        sh(format!("cat /proc/{0}/task/{0}/children", recorder.pid())).ok().stdout.trim().to_owned()
    };

    let recorder = start_recorder(&arguments);
    assert_eq!(sh(PRIVATE_PROBES).ok().stdout, "2\n");
    let janitor = janitor_of(&recorder);
    // Another run leaves these alone.
    sh("probeline record -o other.data -e vfs_write%return true").ok();
    assert_eq!(sh(PRIVATE_PROBES).ok().stdout, "2\n");
    recorder.signal(Signal::KILL);
    assert_eq!(recorder.wait().signal, Some(Signal::KILL));
    sh(format!("while [ -e /proc/{janitor}/exe ]; do :; done")).ok();
    assert_eq!(sh(PRIVATE_PROBES).ok().stdout, "0\n");

    let recorder = start_recorder(&arguments);
    sh(format!("kill -KILL {} {}", janitor_of(&recorder), recorder.pid())).ok();
    assert_eq!(recorder.wait().signal, Some(Signal::KILL));
    assert_eq!(code_of(&target), "code clean");
    sh("probeline record -e vfs_write%return true").ok();
    assert_eq!(sh(PRIVATE_PROBES).ok().stdout, "0\n");
}

fn without_tracefs_probes_still_count() {
    let record = "probeline record -e latency/func=/usr/bin/exits:outer_step/ exits tail_calls";
    let run =
        sh(format!("unshare -m sh -c 'umount -l /sys/kernel/tracing /sys/kernel/debug; {record}'"))
            .ok();
    assert_has(&run.stderr, "also slow down the processes that are not recorded");
    assert_eq!(histogram_total(&script(), "latency"), 50);
}

fn kernel_calls_need_no_slots() {
    let (stuck, bystander) = (spawn("stuck"), spawn("stuck"));
    [&stuck, &bystander].iter().for_each(|it| _ = it.await_stdout("ready"));
    // A function with `...` can have no fexit, and so is timed with kprobes.
    let read = if kernel() < (6, 15) { "pipe_read" } else { "anon_pipe_read" };
    let events = format!(
        "-e slow-calls/func={read},min=0/ -e '{read}%return $retval' -e latency/func=seq_printf/ -e seq_printf"
    );
    let recorder = start_recorder(&format!("{events} -p {}", stuck.pid()));
    for (process, order) in [(&bystander, "read 50"), (&stuck, "read 50"), (&stuck, "release")] {
        process.send(order);
        process.await_stdout("done");
    }
    let (messages, text) = (stop_recorder(recorder), script());
    // A kernel that preempts fentry and fexit programs skips them meanwhile, and that must be told.
    let skips = |line: &str| {
        let rest = line.strip_prefix("warning: the kernel skipped program 'on_")?;
        rest.split_once("@anon_pipe_read' ")?.1.split(' ').next()?.parse::<usize>().ok()
    };
    let mut others = messages.lines().filter(|line| skips(line).is_none());
    assert!(!others.any(|line| line.contains("warning")), "{messages}");
    let skipped: usize = messages.lines().filter_map(skips).sum();
    let at_end = |field| values(&text, field).iter().filter(|&&result| result == "0").count();
    assert_eq!(at_end("retval"), 50, "{text}");
    // The skipped runs include those of the bystander.
    assert!((50_usize.saturating_sub(skipped)..=50).contains(&at_end("result")), "{text}");
    let printed = samples_of("probe:seq_printf", &text);
    assert!(printed > 0 && histogram_total(&text, "latency") == printed as u64, "{text}");
}

fn packaged_programs_are_timed() {
    let work = "bash -c 'for i in 1 2 3; do true; done; ls /usr/bin >/dev/null'";
    for (file, function) in
        [("libc.so.6", "malloc"), ("libc.so.6", "free"), ("bash", "execute_command")]
    {
        let (_, text) = record(&format!(
            "-e latency/func={file}:{function}/ -e 'exec={file};in={function}' {work}"
        ));
        let entries = text.lines().filter(|line| line.contains(":in:")).count() as u64;
        let timed =
            histogram_total(&text, "latency") + histogram_total(&text, "latency_unfinished");
        assert!(entries > 0 && timed == entries, "{function}: {timed} of {entries}");
    }
    sh("probeline probe -x libc.so.6 malloc%return && probeline probe -d 'probe_libc:*'").ok();
}

fn namesakes_are_told_apart() {
    let slow = "-e slow-calls/func=vfs_read,min=0/ -e slow-calls/func=vfs_write,min=0/";
    let timed =
        "-e latency/func=vfs_read/ -e latency/func=ksys_write/ -e latency/func=vfs_write,name=out/";
    let (messages, text) = record(&format!("{slow} {timed} writes 5"));
    assert_eq!(samples_of("slow-calls@vfs_write", &text), 5);
    assert_eq!(["latency@ksys_write", "out"].map(|map| histogram_total(&text, map)), [5; 2]);
    assert_has(&messages, "[ program on_return@");
    let folded = sh("probeline flamegraph --folded -w samples -e slow-calls@vfs_write").ok().stdout;
    // On an old kernel, the other kretprobe on the function has hidden the caller.
    let caller = if kernel() < (5, 15) { "kretprobe_trampoline" } else { "ksys_write" };
    assert!(folded.replace("_[k]", "").ends_with(&format!("{caller} 5\n")), "{folded}");

    let program = |name| {
        format!("SEC(\"tp/syscalls/sys_enter_write\") int {name}(void *ctx) {{ return 1; }}\n")
    };
    write("two.c", format!("#include <bpf.h>\n{}{}", program("first"), program("second")));
    let (_, text) = record("-e two.c writes 5");
    assert_eq!(["first", "second"].map(|it| samples_of(&format!("{WRITE}@{it}"), &text)), [5; 2]);
}
