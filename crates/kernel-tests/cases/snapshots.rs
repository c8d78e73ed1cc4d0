//! Overwritten rings, and the triggers that dump them.

use std::time::{Duration, Instant};

use probeline_kernel_tests::*;

use crate::numbered::*;
use crate::reading::*;

cases![
    snapshots_end_with_the_newest_and_repeat_nothing,
    snapshots_under_fire_tear_nothing,
    overwritten_and_ordinary_events_share_a_run,
    a_ring_buffer_is_overwritten_too,
    a_snapshot_names_processes_that_have_gone,
    a_program_pulls_the_trigger,
    a_trigger_waits_and_rests,
    an_idle_flight_recorder_never_wakes,
];

const SLOW_CALL: &str = "slow-calls/func=/usr/bin/numbered:handle_request,min=150ms/";

fn snapshots_end_with_the_newest_and_repeat_nothing() {
    for event in [WRITE, "return_two.o"] {
        let workload = Numbered::start();
        let recorder = workload.record(&format!("--overwrite --switch-output -m 2 -e {event}"));
        let (mut last, mut kept) = (0, 0);
        // The ring holds about 90, or about 50 that have the written bytes.
        let most = if kernel() < (6, 19) { 70 } else { 45 };
        for (count, wraps) in
            [(10, false), (0, false), (most, false), (1000, true), (40, false), (333, true)]
        {
            workload.make(count);
            let file = switch(&recorder);
            let found = if count > 300 { agreed_numbers(&file) } else { numbers(&file) };
            let length = found.len() as u64;
            assert!(
                if wraps { (most..most + 40).contains(&length) } else { length == count },
                "{length}"
            );
            last += count;
            kept += length;
            assert_run(&found, last + 1 - length..=last);
        }
        let sum =
            format!("{last} produced = {kept} recorded + 0 lost + {} overwritten ]", last - kept);
        assert_has(&stop_recorder(recorder), &sum);
    }
}

fn snapshots_under_fire_tear_nothing() {
    let workload = Numbered::start();
    let recorder = workload.record(&format!("-g --overwrite --switch-output -m 1 -e {WRITE}"));
    workload.make("0 endless");
    let files: Vec<_> = (0..25).map(|_| switch(&recorder)).collect();
    let messages = stop_recorder(recorder);
    workload.0.signal(Signal::KILL);
    let all: Vec<_> = stamped_files().iter().map(|file| numbers(file)).collect();
    assert!(all.iter().all(|one| one.is_sorted_by(|a, b| a + 1 == *b)), "{all:?}");
    assert!(all.concat().is_sorted_by(|a, b| a < b) && all.concat().len() > 100);
    agreed_numbers(&files[24]);
    assert_eq!(accounted(&messages, "recorded"), all.concat().len() as u64);
    let parts = ["recorded", "lost", "overwritten"].map(|word| accounted(&messages, word));
    assert_eq!(accounted(&messages, "produced"), parts.iter().sum::<u64>());
}

fn overwritten_and_ordinary_events_share_a_run() {
    let exit = "syscalls:sys_exit_write";
    for events in [
        format!("-e {WRITE}/overwrite/ -e {exit}"),
        format!("--overwrite --tail-synthesize -e {WRITE} -e {exit}/no-overwrite/"),
    ] {
        let workload = "sh -c 'echo 1500 slowly | taskset -c 1 numbered; sleep 0.5'";
        sh(format!("probeline record -m 16 {events} {workload}")).ok();
        let text = agreed_script();
        let of_workload: String = text
            .lines()
            .filter(|line| line.contains(" numbered "))
            .flat_map(|line| [line, "\n"])
            .collect();
        let found = numbers_in(&of_workload);
        // The ring holds only about 390 where samples have the written bytes.
        assert!((350..1000).contains(&found.len()));
        assert_run(&found, 1501 - found.len() as u64..=1500);
        assert_eq!(samples_of(exit, &of_workload), 1500);
        assert_has(&sh("probeline report --stats").ok().stdout, " overwritten\n");
    }
}

fn a_ring_buffer_is_overwritten_too() {
    let event = "senders.bpf.c/only=by_copy,map:ring.size=0x400000/";
    let server = spawn("server 200");
    server.await_stdout("ready");
    let recorder = start_recorder(&format!("-p {} --overwrite -m 1 -e {event}", server.pid()));
    for _ in 0..20 {
        server.send("main");
        server.await_stdout("done");
    }
    assert_has(&stop_recorder(recorder), " overwritten ]");
    let found: Vec<u64> =
        values(&script(), "number").iter().map(|it| it.parse().unwrap()).collect();
    assert!((50..2000).contains(&found.len()), "{}", found.len());
    assert_run(&found, 4001 - found.len() as u64..=4000);
}

fn a_snapshot_names_processes_that_have_gone() {
    let early = Numbered::start();
    let recorder =
        start_recorder("-a -g --overwrite --switch-output -e syscalls:sys_enter_getppid");
    switch(&recorder);
    let late = spawn("sh -c 'echo ready; read line; exec requests'");
    late.await_stdout("ready");
    // So many records about tasks that the description of the machine is replaced.
    sh("for i in $(seq 400); do /usr/bin/true; done").ok();
    switch(&recorder);
    late.send("");
    late.wait().ok();
    early.0.wait().ok();
    let file = switch(&recorder);
    stop_recorder(recorder);
    for reader in ["probeline", "perf-6.12"] {
        let text = sh(format!("{reader} script -i {file}")).ok().stdout;
        assert_eq!(text.lines().filter(|line| line.starts_with("requests ")).count(), 20, "{text}");
        assert_eq!(text.matches(" serve+0x").count(), 20, "{text}");
    }
}

fn a_program_pulls_the_trigger() {
    for rings in ["--overwrite", ""] {
        let workload = Numbered::start();
        let recorder = workload.record(&format!("{rings} -m 1 -e {WRITE} --trigger {SLOW_CALL}"));
        // The rings are full when the trigger comes.
        recorder.signal(Signal::STOP);
        workload.make(5000);
        workload.make("0 slow");
        recorder.signal(Signal::CONT);
        let file = next_dump(&recorder);
        let found = agreed_numbers(&file);
        assert_eq!(
            if rings.is_empty() { found[0] } else { found[found.len() - 1] },
            if rings.is_empty() { 1 } else { 5000 }
        );
        let text = sh(format!("probeline script -i {file}")).ok().stdout;
        assert_eq!(samples_of("slow-calls", &text), 1, "{text}");
        assert_has(&text, " main+0x");
        assert_eq!(stop_recorder(recorder).matches("Dump ").count(), 2);
    }
}

fn a_trigger_waits_and_rests() {
    let workload = Numbered::start();
    let record = |options: &str| {
        let trigger = "--switch-output-event syscalls:sys_enter_clock_nanosleep";
        workload.record(&format!("--overwrite -F 1 -e {WRITE}/period=1/ {trigger} {options}"))
    };
    // Recording goes on after a pull, so the first dump is the one that is asked for.
    let recorder = record("--trigger-after 1h");
    workload.make("10 slow");
    workload.make(10);
    assert_run(&numbers(&switch(&recorder)), 1..=20);
    stop_recorder(recorder);

    let recorder = record("--trigger-after 2s --trigger-interval 1h");
    let start = Instant::now();
    workload.make("10 slow");
    let file = next_dump(&recorder);
    assert!(start.elapsed() >= Duration::from_secs(2));
    assert_run(&numbers(&file), 21..=30);
    workload.make("5 slow");
    // The switch shows that the recorder has seen the second pull, which began no dump of its own.
    let text = sh(format!("probeline script -i {}", switch(&recorder))).ok().stdout;
    assert_eq!(samples_of("syscalls:sys_enter_clock_nanosleep", &text), 1);
    let messages = stop_recorder(recorder);
    assert_has(&messages, "also pulled within --trigger-interval");
    assert_eq!(messages.matches("Dump ").count(), 3);
}

fn an_idle_flight_recorder_never_wakes() {
    let workload = Numbered::start();
    let recorder = workload
        .record(&format!("--overwrite -m 1 -e {WRITE} --trigger syscalls:sys_enter_reboot"));
    let status = format!("/proc/{}/status", recorder.pid());
    let switches = || {
        sh(format!("until grep -q 'State:.S' {status}; do :; done; grep ^voluntary {status}"))
            .ok()
            .stdout
    };
    let before = switches();
    (0..4).for_each(|_| workload.make("5000 slow"));
    assert_eq!(switches(), before);
    stop_recorder(recorder);
}
