//! Each built-in program gives exact counts and values.
//!
//! Guests are slow and noisy, so a slow call takes 300 ms and the threshold is half of that.

use probeline_kernel_tests::*;

use crate::reading::{assert_has, chains, script, values};

cases![
    slow_calls_of_a_user_function,
    slow_calls_in_threads,
    slow_calls_under_recursion,
    slow_calls_of_a_kernel_function,
    latency_counts_every_call,
    off_cpu_has_the_waiters_stack,
    runqueue_latency_counts_only_the_target,
    slow_syscalls_are_named,
    syscall_counts_are_exact,
    opens_have_paths_flags_and_results,
    opens_through_io_uring_are_seen_once,
    execs_have_arguments,
];

const SLEEP_NS: u64 = 300_000_000;
const HANDLER: &str = "func=/usr/bin/requests:handle_request";

fn record(event: &str, workload: &str) -> String {
    let messages = sh(format!("probeline record -e {event} -- {workload}")).ok().stderr;
    assert!(!messages.contains("warning"), "{messages}");
    script()
}

fn times(text: &str, field: &str) -> Vec<u64> {
    values(text, field).iter().map(|value| value.parse().expect("a time")).collect()
}

#[track_caller]
fn assert_slept(text: &str, field: &str, count: usize) {
    let times = times(text, field);
    assert_eq!(times.len(), count, "{text}");
    assert!(times.iter().all(|time| (SLEEP_NS..20 * SLEEP_NS).contains(time)), "{times:?}");
}

#[track_caller]
fn assert_every_stack_has(text: &str, function: &str) {
    let chains = chains(text);
    assert!(!chains.is_empty() && chains.iter().all(|chain| chain.contains(&function)), "{text}");
}

/// The count in each row of the recording's one histogram, with the row's lower bound.
fn histogram(text: &str) -> Vec<(&str, u64)> {
    text.lines().filter_map(|line| histogram_row(line)).collect()
}

/// The sum of the histogram with this name, or 0 if the recording has none.
pub fn histogram_total(text: &str, name: &str) -> u64 {
    let rows = text.lines().skip_while(|line| *line != format!("{name}:")).skip(1);
    rows.take_while(|line| line.starts_with(' ')).filter_map(histogram_row).map(|row| row.1).sum()
}

fn histogram_row(line: &str) -> Option<(&str, u64)> {
    let (bounds, rest) = line.trim().strip_prefix('[')?.split_once(')')?;
    Some((bounds.split(',').next()?, rest.split_whitespace().next()?.parse().ok()?))
}

fn total(rows: &[(&str, u64)]) -> u64 {
    rows.iter().map(|(_, count)| count).sum()
}

fn slow_calls_of_a_user_function() {
    let text = record(&format!("slow-calls/{HANDLER},min=150ms/"), "requests");
    assert_eq!(values(&text, "result"), ["3", "7", "11", "15", "19"]);
    assert_slept(&text, "latency_ns", 5);
    assert_every_stack_has(&text, "serve");
}

fn slow_calls_in_threads() {
    let text = record(&format!("slow-calls/{HANDLER},min=150ms/"), "requests 4");
    assert_slept(&text, "latency_ns", 20);
    let results = values(&text, "result");
    for slow in ["3", "7", "11", "15", "19"] {
        assert_eq!(results.iter().filter(|&&result| result == slow).count(), 4);
    }
}

fn slow_calls_under_recursion() {
    let text = record("slow-calls/func=/usr/bin/requests:descend,min=150ms/", "requests nested");
    assert_eq!(values(&text, "result"), ["1", "2", "3"]);
    let times = times(&text, "latency_ns");
    assert!(times[0] >= SLEEP_NS && times.windows(2).all(|two| two[1] >= two[0] + SLEEP_NS));
}

fn slow_calls_of_a_kernel_function() {
    let _bystander = spawn("while :; do sleep 0.2; done");
    let text = record("slow-calls/func=hrtimer_nanosleep,min=150ms/", "requests");
    assert_eq!(values(&text, "result"), ["0"; 5]);
    assert_slept(&text, "latency_ns", 5);
    // An old kernel cannot unwind from a kretprobe, so only the caller is known.
    let outer = if kernel() < (5, 16) { "common_nsleep_timens" } else { "do_syscall_64" };
    assert_every_stack_has(&text, outer);
}

fn latency_counts_every_call() {
    let text = record(&format!("latency/{HANDLER}/"), "requests");
    let rows = histogram(&text);
    assert_eq!(total(&rows), 20, "{text}");
    // 300 ms is in the slot from 2^28 ns.
    let slow = rows.iter().position(|(from, _)| from.starts_with("268")).expect(&text);
    assert_eq!(total(&rows[slow..]), 5, "{text}");
}

fn off_cpu_has_the_waiters_stack() {
    let _bystander = spawn("while :; do sleep 0.2; done");
    let text = record("off-cpu/min=150ms/", "requests");
    assert_eq!(text.matches(" offcpu-time:").count(), 5, "{text}");
    assert_eq!(values(&text, "state"), ["sleeping"; 5]);
    assert_eq!(values(&text, "waker"), ["\"[timer]\""; 5]);
    // The timer starts a moment before the thread leaves the CPU.
    assert!(times(&text, "off_cpu_ns").iter().all(|&time| time > SLEEP_NS * 2 / 3), "{text}");
    assert_every_stack_has(&text, "do_nanosleep");
    assert_every_stack_has(&text, "serve");
}

fn runqueue_latency_counts_only_the_target() {
    let _bystander = spawn("while :; do sleep 0.01; done");
    let text = record("runqueue-latency -e sched:sched_switch", "requests");
    // The thread waited once after each time that it left the CPU alive.
    let left_alive = |line: &&str| {
        line.contains("prev_comm=requests")
            && !line.contains("prev_state=Z")
            && !line.contains("prev_state=X")
    };
    let departures = text.lines().filter(left_alive).count() as u64;
    let waits = total(&histogram(&text));
    // While it exits, its perf events end a little before the programs stop running for it.
    assert!(departures >= 5 && (departures..=departures + 3).contains(&waits), "{text}");
}

fn slow_syscalls_are_named() {
    let text = record("slow-syscalls/min=150ms/", "requests");
    assert_eq!(values(&text, "syscall"), ["clock_nanosleep"; 5]);
    assert_eq!(values(&text, "result"), ["0"; 5]);
    assert_slept(&text, "latency_ns", 5);
    assert_every_stack_has(&text, "serve");
}

fn syscall_counts_are_exact() {
    let text = record("syscall-counts", "requests 3");
    assert_has(&text, "syscall_counts:\n  [getppid] = 60\n  [clock_nanosleep] = 15\n");
    assert!(!text.contains("[reboot]"), "{text}");
}

fn opens_have_paths_flags_and_results() {
    let long = "x".repeat(300);
    let workload = format!("sh -c 'true >made; true <absent; true <{long}; true'");
    let text = record("opens", &workload);
    // O_WRONLY | O_CREAT | O_TRUNC, and O_LARGEFILE from the kernel.
    assert_has(&text, "path=\"made\" flags=33345 result=3");
    assert_has(&text, "path=\"absent\" flags=32768 result=-2");
    assert_has(&text, &format!("path=\"{}...\" flags=32768 result=-36", &long[..252]));

    let text = record("opens/failed=1/", &workload);
    assert_has(&text, "path=\"absent\"");
    assert!(values(&text, "result").iter().all(|result| result.starts_with('-')), "{text}");
}

/// The kernel tries each at once, gives up since it may have to wait, and hands it to a worker.
fn opens_through_io_uring_are_seen_once() {
    let text = record("opens", "uring made absent/file");
    for open in ["\"made\" flags=32833 result=4", "\"absent/file\" flags=32833 result=-2"] {
        assert_eq!(text.matches(&format!("path={open}")).count(), 1, "{text}");
    }
    assert!(!text.contains("result=-11"), "{text}");
    assert_eq!(
        values(&record("opens/failed=1/", "uring made absent/file"), "flags").pop(),
        Some("32833")
    );
}

fn execs_have_arguments() {
    let long = "x".repeat(600);
    let workload = format!("sh -c '/usr/bin/true {long}; /usr/bin/true one two; /absent; true'");
    let text = record("execs", &workload);
    assert_eq!(text.matches("filename=\"/usr/bin/true\"").count(), 2, "{text}");
    assert_has(&text, &format!("arguments=\"/usr/bin/true {}...\"", &long[..494]));
    assert_has(&text, "arguments=\"/usr/bin/true one two\"");
    assert!(!text.contains("filename=\"/absent\""), "{text}");
}
