//! Waits and calls that span the start or the end of a recording are in it, and are marked.

use probeline_kernel_tests::*;

use crate::builtins::histogram_total;
use crate::confinement::Cgroups;
use crate::numbered::next_dump;
use crate::reading::*;

cases![
    a_wait_is_recorded_whichever_end_it_spans,
    a_system_call_is_too,
    open_calls_have_samples_with_stacks,
    a_killed_thread_reports_its_calls,
    a_hang_pulls_the_trigger_once,
    a_hang_that_a_filter_drops_lets_its_return_pull_the_trigger,
    a_hang_that_never_returns_hides_no_later_call,
    a_pause_is_part_of_no_wait,
    a_cgroups_waits_are_its_own,
    leaving_the_cgroup_is_no_hang,
];

const TAKE_LOCK: &str = "func=/usr/bin/stuck:take_lock";

fn start_stuck() -> Background {
    let stuck = spawn("stuck");
    stuck.await_stdout("ready");
    stuck
}

fn order(stuck: &Background, order: &str) {
    stuck.send(order);
    stuck.await_stdout("done");
}

/// The samples of the threads with this name, each with its stack.
fn samples_from<'a>(thread: &str, text: &'a str) -> Vec<&'a str> {
    text.split("\n\n").filter(|sample| sample.trim_start().starts_with(thread)).collect()
}

/// Whether each sample began before the recording and whether it outlasted it, in sorted order.
fn marks(samples: &[&str]) -> Vec<[bool; 2]> {
    let of =
        |sample: &&str| ["began_earlier=true", "unfinished=true"].map(|it| sample.contains(it));
    let mut marks: Vec<_> = samples.iter().map(of).collect();
    marks.sort();
    marks
}

/// Records one thread that blocks before the start and one that blocks after it.
fn record_blocked(event: &str, releases: bool) -> String {
    let stuck = start_stuck();
    order(&stuck, "block");
    let recorder = start_recorder(&format!("{event} -p {}", stuck.pid()));
    order(&stuck, "block");
    if releases {
        order(&stuck, "release");
    }
    assert_none_lost(&stop_recorder(recorder));
    script()
}

fn a_wait_is_recorded_whichever_end_it_spans() {
    for (stacks, releases) in [("fp", false), ("dwarf", false), ("dwarf", true)] {
        let text = record_blocked(&format!("--call-graph {stacks} -e off-cpu/min=0/"), releases);
        let mut waits = samples_from("blocked", &text);
        // A released thread can also wait for the other, and that wait is whole.
        waits.retain(|wait| wait.contains("futex_wait") && wait.contains("state=sleeping"));
        waits.retain(|wait| wait.contains("be_blocked"));
        let mut found = marks(&waits);
        found.dedup();
        assert_eq!(found, [[false, !releases], [true, !releases]], "{text}");
    }
    // Stock perf reads the samples that the recorder has made.
    record_blocked("-e off-cpu/min=0/", false);
    agreed_script();
}

fn a_system_call_is_too() {
    for releases in [false, true] {
        let text = record_blocked("-e slow-syscalls/min=0/", releases);
        let mut calls = samples_from("blocked", &text);
        calls.retain(|call| call.contains("syscall=futex") && call.contains("be_blocked"));
        let mut found = marks(&calls);
        found.dedup();
        assert_eq!(found, [[false, !releases], [true, !releases]], "{text}");
        assert!(calls.iter().all(|call| call.contains("result=") == releases), "{text}");
    }
}

fn open_calls_have_samples_with_stacks() {
    let stuck = start_stuck();
    let events = format!(
        "-e slow-calls/{TAKE_LOCK},min=0,name=user/ -e slow-calls/func=do_futex,min=0,name=kernel/ \
         -e slow-calls/func=/usr/bin/stuck:spin_forever,min=0,name=busy/ -e latency/{TAKE_LOCK}/"
    );
    let recorder = start_recorder(&format!("{events} -p {}", stuck.pid()));
    ["block", "spin"].iter().for_each(|it| order(&stuck, it));
    let (messages, text) = (stop_recorder(recorder), script());
    assert_has(&messages, "[ unfinished calls: 1 still under way ]");
    assert_eq!(histogram_total(&text, "latency_unfinished"), 1);
    for (thread, event, caller) in [
        ("blocked", "user", "be_blocked"),
        ("blocked", "kernel", "do_futex"),
        ("spinner", "busy", "be_spinner"),
    ] {
        let mut samples = samples_from(thread, &text);
        samples.retain(|it| it.contains(&format!(" {event}:")) && it.contains("unfinished=true"));
        assert!(samples.len() == 1 && samples[0].contains(caller), "{event}: {text}");
    }
}

fn a_killed_thread_reports_its_calls() {
    let recorder = spawn(format!("probeline record -e slow-calls/{TAKE_LOCK},min=0/ stuck"));
    recorder.await_stdout("ready");
    order(&recorder, "block");
    let (messages, text) = (stop_recorder(recorder), script());
    assert_has(&messages, "[ unfinished calls: 1 ");
    let samples = samples_from("blocked", &text);
    assert!(marks(&samples) == [[false, true]], "{text}");
    // If the recorder gets to the dying thread first, its memory may be gone before it is read.
    assert!(samples[0].contains("be_blocked") || messages.contains("1 still under way"), "{text}");
}

fn a_hang_pulls_the_trigger_once() {
    for trigger in [
        format!("slow-calls/{TAKE_LOCK},min=50ms/"),
        "slow-syscalls/min=50ms/ --filter 'comm == blocked'".into(),
    ] {
        let stuck = start_stuck();
        let options = format!("--overwrite -e cs --trigger {trigger} --trigger-interval 1ms");
        let recorder = start_recorder(&format!("{options} -p {}", stuck.pid()));
        order(&stuck, "block");
        let text = sh(format!("probeline script -i {}", next_dump(&recorder))).ok().stdout;
        let is_hang =
            |sample: &str| sample.contains("unfinished=true") && sample.contains("be_blocked");
        assert_eq!(text.split("\n\n").filter(|it| is_hang(it)).count(), 1, "{text}");
        order(&stuck, "release");
        // The other is the last file.
        assert_eq!(stop_recorder(recorder).matches("Dump ").count(), 2);
    }
}

fn a_hang_that_a_filter_drops_lets_its_return_pull_the_trigger() {
    let stuck = start_stuck();
    // A blocked thread is in the kernel, and the return is in user space.
    let filtered = format!("--trigger slow-calls/{TAKE_LOCK},min=10ms,name=returns/");
    let filter = "--filter 'ip < 0x800000000000'";
    // The file of this one shows that the other's hang has been found too.
    let witness = format!("--trigger slow-calls/{TAKE_LOCK},min=50ms,name=hangs/");
    let recorder = start_recorder(&format!(
        "--overwrite -e cs {filtered} {filter} {witness} -p {}",
        stuck.pid()
    ));
    order(&stuck, "block");
    next_dump(&recorder);
    order(&stuck, "release");
    let text = sh(format!("probeline script -i {}", next_dump(&recorder))).ok().stdout;
    assert_eq!(text.matches(" returns:").count(), 1, "{text}");
    assert_has(&stop_recorder(recorder), "kept 1, dropped 1");
}

fn a_hang_that_never_returns_hides_no_later_call() {
    let target = spawn("exits time_out");
    target.await_stdout("ready");
    let trigger = "--trigger slow-calls/func=exits:may_time_out,min=50ms/";
    let recorder = start_recorder(&format!("--overwrite -e cs {trigger} -p {}", target.pid()));
    for _ in ["the hang", "the slow call"] {
        target.send("");
        assert_has(
            &sh(format!("probeline script -i {}", next_dump(&recorder))).ok().stdout,
            "latency_ns=",
        );
    }
    stop_recorder(recorder);
}

fn a_pause_is_part_of_no_wait() {
    let stuck = start_stuck();
    sh("mkfifo orders answers").ok();
    let events = format!("-e slow-syscalls/min=0/ -e latency/{TAKE_LOCK}/");
    let recorder =
        start_recorder(&format!("{events} --control fifo:orders,answers -p {}", stuck.pid()));
    let control = |command| sh(format!("echo {command} >orders; read -r <answers")).ok();
    order(&stuck, "block");
    control("disable");
    order(&stuck, "block");
    control("enable");
    order(&stuck, "release");
    stop_recorder(recorder);
    let text = script();
    let mut calls = samples_from("blocked", &text);
    calls.retain(|call| call.contains("syscall=futex") && call.contains("=true"));
    // The first thread's wait is cut in two, and the second's starts when the recording does again.
    assert_eq!(marks(&calls), [[false, true], [true, false], [true, false]], "{text}");
    assert_eq!(["latency", "latency_unfinished"].map(|it| histogram_total(&text, it)), [0, 1]);
}

fn a_cgroups_waits_are_its_own() {
    let _cgroups = Cgroups::new();
    let (inside, outside) = (spawn("within a stuck"), start_stuck());
    inside.await_stdout("ready");
    [&inside, &outside].iter().for_each(|it| order(it, "block"));
    stop_recorder(start_recorder("-e off-cpu/min=0/ -G a"));
    let pids = sh("probeline script -G -F pid").ok().stdout;
    assert_eq!(pids.split_whitespace().collect::<Vec<_>>(), [&inside.pid().to_string(); 2]);
    inside.wait().ok();
}

fn leaving_the_cgroup_is_no_hang() {
    let _cgroups = Cgroups::new();
    let recorder = start_recorder("-e slow-calls/func=vfs_write,min=0/ -G a");
    let leave = "echo $$ > /sys/fs/cgroup/cgroup.procs; echo left; cat";
    let leaver = spawn(format!("within a sh -c '{leave}'"));
    leaver.await_stdout("left");
    assert!(!stop_recorder(recorder).contains("unfinished"));
    assert!(!script().contains("unfinished"));
    leaver.wait().ok();
}
