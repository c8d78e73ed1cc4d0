//! The code around a program keeps its counts right where the kernel would not.

use probeline_kernel_tests::*;

use crate::builtins::histogram_total;
use crate::reading::*;

cases![
    programs_run_only_on_the_chosen_cpus,
    an_oversized_payload_is_counted_as_lost,
    fentry_knows_its_function,
    a_program_can_throw,
];

fn programs_run_only_on_the_chosen_cpus() {
    compile("senders.bpf.c/only=to_array/");
    let events = "-e syscall-counts -e latency/func=ksys_write/ -e senders.bpf.o/only=to_array/";
    let work = "sh -c 'taskset -c 0 writes 400 400; taskset -c 1 writes 23 23'";
    // Everything else stays on the first CPU.
    let run = sh(format!("taskset -c 0 probeline record -C 1 {events} -e {WRITE} {work}")).ok();
    let text = script();
    let all = samples_of(WRITE, &text);
    assert!((23..100).contains(&all), "{all}");
    assert_has(&text, &format!("[write] = {all}\n"));
    assert_eq!(histogram_total(&text, "latency"), all as u64);
    assert_has(&run.stderr, &format!("[ program to_array: {all} runs, 23 emitted, 0 lost"));
}

fn an_oversized_payload_is_counted_as_lost() {
    compile("endings.bpf.c/only=at_entry/");
    for (size, options, lost) in
        [(65_000, "", 0), (65_470, "", 1), (65_520, "--overwrite", 1), (65_000, "-g", 1)]
    {
        let event = format!("endings.bpf.o/only=sends_blob,var:size={size}/");
        let messages = sh(format!("probeline record {options} -e {event} writes 12")).ok().stderr;
        assert_has(&messages, &format!("{} recorded + {lost} lost", 12 - lost));
        assert_eq!(messages.contains("longer than the 64 KiB"), lost == 1);
        assert_eq!(sh("perf script -G -F tid").ok().stdout.lines().count(), 12 - lost);
    }
}

fn fentry_knows_its_function() {
    compile("endings.bpf.c/only=at_entry/");
    sh("probeline record -e endings.bpf.o/only=at_entry/ writes 3").ok();
    let symbol = sh("grep ' ksys_write$' /proc/kallsyms").ok().stdout;
    assert_eq!(script().matches(&format!("({})", &symbol[..16])).count(), 3);
}

fn a_program_can_throw() {
    if kernel() < (6, 7) {
        skip("BPF exceptions came with Linux 6.7");
    }
    compile("throwing.bpf.c/only=plainly/");
    for (program, thrown, lost) in
        [("plainly", 0, 0), ("plainly", 1, 18), ("with_callback", 1, 0), ("with_callback", 2, 18)]
    {
        let event = format!("throwing.bpf.o/only={program},var:thrown={thrown},name=own/");
        let messages =
            sh(format!("probeline record -e {event} -e {WRITE} writes 20 2")).ok().stderr;
        assert_has(&messages, &format!("own: {} produced = 2 recorded + {lost} lost", 2 + lost));
        // What it throws does not reach the hook, where a zero would hide the hit from others.
        assert_eq!(samples_of(WRITE, &script()), 20);
    }
}
