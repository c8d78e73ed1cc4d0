//! What programs send: its fields, whose it is, and what is lost.

use probeline_kernel_tests::*;

use crate::reading::*;

cases![
    payloads_print_by_field,
    output_is_the_targets_alone,
    every_loss_is_counted,
    printk_text_is_recorded,
    the_summary_counts_runs,
];

const SENDERS: [(&str, &str); 3] =
    [("to_array", "array"), ("by_copy", "ring"), ("by_reserve", "ring")];

fn numbers(text: &str) -> Vec<usize> {
    values(text, "number").iter().map(|number| number.parse().unwrap()).collect()
}

fn payloads_print_by_field() {
    compile("senders.bpf.c/only=to_array/");
    for (program, map) in SENDERS {
        let events = format!("-e senders.bpf.o/only={program}/ -e large_writes.o");
        sh(format!("probeline record {events} taskset -c 1 writes 50 7")).ok();
        agreed_script();
        let text = script();
        assert_eq!(numbers(&text), [1, 2, 3, 4, 5, 6, 7], "{program}");
        // Each lies between its neighbours in time, and has their task and CPU.
        let lines: Vec<_> = text.lines().collect();
        for (number, pair) in (1..).zip(lines.chunks(2)) {
            let fields = "descriptor=3 bytes=8192 comm=\"writes\" extra={class=LARGE pair=[-1,2]}";
            assert!(pair[0].ends_with(&format!(" {map}: number={number} {fields}")), "{text}");
            assert_eq!(pair[0].split(']').next(), pair[1].split(']').next());
        }
    }
    let piped =
        "probeline record -o- -e senders.bpf.o/only=by_copy,map:ring.type=write/ writes 9 3";
    assert_eq!(numbers(&sh(format!("{piped} | probeline script -i-")).ok().stdout), [1, 2, 3]);
}

fn output_is_the_targets_alone() {
    compile("senders.bpf.c/only=to_array/");
    let (target, bystander) = (spawn("server 10"), spawn("server 7"));
    for server in [&target, &bystander] {
        server.await_stdout("ready");
    }
    let run = |terms: &str| {
        let recorder = start_recorder(&format!("-p {} -e senders.bpf.o/{terms}/", target.pid()));
        for who in ["main", "thread", "new-thread", "child"] {
            for server in [&target, &bystander] {
                server.send(who);
                server.await_stdout("done");
            }
        }
        stop_recorder(recorder);
        numbers(&script())
    };
    for (program, _) in SENDERS {
        assert_eq!(run(&format!("only={program}")), Vec::from_iter(1..=40), "{program}");
    }
    assert_eq!(run("only=to_array,no-inherit").len(), 20);
    assert_eq!(run("only=to_array,all-tasks").len(), 68);
    assert!(script().lines().all(|line| line.trim_start().starts_with("server ")));
}

fn every_loss_is_counted() {
    compile("senders.bpf.c/only=to_array/");
    // The command stops its recorder, so the rings must overflow.
    let flood = "sh -c 'kill -STOP $PPID; writes 3000 3000; kill -CONT $PPID'";
    for (program, map) in SENDERS {
        let event = format!("senders.bpf.o/only={program},map:ring.size=4096/");
        let messages = sh(format!("probeline record -m 1 -e {event} {flood}")).ok().stderr;
        let kept = numbers(&script()).len();
        let lost = 3000 - kept;
        assert!(kept > 0 && lost > 2000);
        assert_has(&messages, &format!("{program}: 3000 runs, {kept} emitted, {lost} lost, "));
        assert_has(&messages, &format!("warning: lost {lost} samples of {map} to "));
    }

    let event = "senders.bpf.o/only=to_first_slot/";
    let messages = sh(format!("probeline record -q -e {event} taskset -c 1 writes 50")).ok().stderr;
    assert_has(&messages, "lost 50 samples of array");
    assert_has(&messages, "with error -95: it names another CPU's slot; use BPF_F_CURRENT_CPU");
}

fn printk_text_is_recorded() {
    compile("senders.bpf.c/only=by_print/");
    let quiet = sh("probeline record -e senders.bpf.o/only=by_print/ writes 9 3").ok().stderr;
    assert_has(&quiet, "bpf_printk was called 3 times; the term printk records its text");

    // Another recording's program prints at the same moments, and is left out.
    let other = start_recorder("-a -o other.data -e senders.bpf.o/only=by_print,var:sent=500/");
    sh("probeline record -e senders.bpf.o/only=by_print,printk/ writes 9 3").ok();
    stop_recorder(other);
    let text = agreed_script();
    assert_eq!(text.lines().count(), 3, "{text}");
    for (number, line) in (1..).zip(text.lines()) {
        assert_has(line, &format!("bpf_trace:bpf_trace_printk: write {number} of 8192 bytes"));
    }
}

fn the_summary_counts_runs() {
    let messages = sh("probeline record -e large_writes.o writes 1000 100").ok().stderr;
    // Older kernels do not count the hits that a tracepoint's program misses.
    let missed = if kernel() < (6, 7) { "unknown" } else { "0" };
    let expected =
        format!("[ program large_writes: 1000 runs, 100 emitted, 0 lost, {missed} missed ]");
    assert_has(&messages, &expected);
}
