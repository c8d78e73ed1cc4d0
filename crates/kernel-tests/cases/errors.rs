//! A failed start says exactly why, runs no command and keeps the previous recording.

use probeline_kernel_tests::*;

use crate::reading::*;

cases![
    bad_files,
    bad_sections,
    bad_events_and_terms,
    bad_targets,
    the_verifier_names_the_source_line,
    missing_privileges,
    the_locked_memory_limit,
];

/// The message of a start that fails, after checking that it did no harm.
fn refusal_from(shell: fn(String) -> Run, prefix: &str, arguments: &str) -> String {
    shell("echo previous > perf.data".into()).ok();
    let message =
        shell(format!("{prefix} probeline record {arguments} -- touch ran")).fails().stderr;
    let after =
        shell("cat perf.data; ls -A | grep -E '^(ran|perf.data.old|.probeline.*)$'; true".into());
    assert_eq!(after.ok().stdout, "previous\n");
    message
}

fn refusal(arguments: &str) -> String {
    refusal_from(sh, "", arguments)
}

fn assert_refusals(table: &[(&str, &str)]) {
    table.iter().for_each(|(arguments, expected)| assert_has(&refusal(arguments), expected));
}

fn bad_files() {
    let expected = "event syntax error: 'foo.o'\n                     \\___ BPF object file 'foo.o' not found\n";
    assert!(refusal("--event foo.o").starts_with(expected));
    sh("cp /usr/bin/true native.o; head -c 500 large_writes.o > cut.o; cp large_writes.c text.o; mkdir d.o").ok();
    assert_refusals(&[
        (
            "-e cs,sub/foo.c",
            "'cs,sub/foo.c'\n                        \\___ BPF source file 'sub/foo.c' not found",
        ),
        (
            "-e native.o",
            "\\___ BPF object file 'native.o' is an ordinary ELF file for x86-64, not a BPF object",
        ),
        ("-e cut.o", "\\___ BPF object file 'cut.o' is truncated: it has 500 bytes"),
        ("-e text.o", "\\___ BPF object file 'text.o' is not an ELF file"),
        ("-e d.o", "\\___ BPF object file 'd.o' is not a regular file"),
        ("-e cs -o no/folder", "cannot write the recording to 'no/folder': No such file"),
        ("-e cs -o d.o", "it is a folder"),
    ]);
}

fn bad_sections() {
    let program = |name: &str, section: &str, body: &str| {
        write(
            name,
            format!("__attribute__((section(\"{section}\"))) int f(long *c) {{ return {body}; }}"),
        );
    };
    program("typo.c", "f=kernel_clnoe", "1");
    program("tracepoint.c", "syscalls:sys_enter_wrte", "1");
    program("section.c", "xdp/devmap", "1");
    program("past.c", "syscalls:sys_enter_write", "c[20]");
    write("none.c", "int unused;");
    assert_refusals(&[
        (
            "-e typo.c",
            "\\___ kernel function 'kernel_clnoe' not found\n\nDid you mean kernel_clone?",
        ),
        (
            "-e tracepoint.c",
            "unknown tracepoint 'syscalls:sys_enter_wrte'\n\nDid you mean syscalls:sys_enter_write,",
        ),
        ("-e section.c", "program 'f' is in the unknown section 'xdp/devmap'"),
        ("-e past.c", "it reads past the tracepoint's last field"),
        ("-e none.c", "'none.c' has no program to attach"),
    ]);
}

fn bad_events_and_terms() {
    assert_refusals(&[
        ("-e cylces", "unknown event or PMU 'cylces'\n\nDid you mean cycles?"),
        ("-e instructions", "cannot open instructions: this machine does not have the event"),
        ("-e cs/perod=1/", "unknown term 'perod' for this event\n\nDid you mean period?"),
        ("-e mem:0x1001/8:w", "the CPU cannot watch that"),
        ("-c 1 -F 1", "cannot be used with"),
        ("-e legacy_maps.o/map:nope.value=1/", "no map 'nope'\n\nIt has limit, sequence, channel."),
        ("-e legacy_maps.o/map:limit.value[3]=1/", "index 3 is outside map 'limit'"),
        ("-e legacy_maps.o/map:limit.value=0x100000000/", "0x100000000 is out of range"),
        ("-e legacy_maps.o/map:limit.event=cs/", "map 'limit' is not a perf event array"),
        ("-e legacy_maps.o/map:channel.event=evt/", "no event is named 'evt'"),
    ]);
}

fn bad_targets() {
    assert_refusals(&[
        ("-p 99999", "there is no process 99999"),
        ("-t 99999", "there is no thread 99999"),
        ("-C 0-4000000000", "CPU 2 is not online"),
    ]);
}

fn the_verifier_names_the_source_line() {
    let message = refusal("-e unchecked_pointer.c");
    assert_has(
        &message,
        "\\___ the verifier rejected program 'unchecked': R1 invalid mem access '",
    );
    assert_has(&message, "unchecked_pointer.c:9: return buffer[0] == 'x';\n");
    assert!(!message.contains("processed "));
    assert_has(&refusal("-v -e unchecked_pointer.o"), "processed ");
    assert_has(&refusal("-e unchecked_pointer.nobtf.o"), "At instruction 1: r1 = *(u8 *)(r1 +0)");
}

fn missing_privileges() {
    for (paranoia, arguments, expected) in [
        (
            2,
            "-e large_writes.o",
            "\\___ no permission to load BPF programs\n\nRun probeline as root",
        ),
        (2, "-e sched:sched_switch", "no permission to read /sys/kernel/tracing"),
        (2, "-a -e cs", "sysctl kernel.perf_event_paranoid=0"),
        (2, "-p 1 -e cs", "Another user's tasks"),
        (3, "-e cs:u", "no permission, since kernel.perf_event_paranoid is 3"),
    ] {
        sysctl("kernel.perf_event_paranoid", paranoia);
        assert_has(&refusal_from(sh_as_nobody, "", arguments), expected);
    }
}

fn the_locked_memory_limit() {
    sysctl("kernel.perf_event_paranoid", 2);
    let message = refusal_from(sh_as_nobody, "ulimit -l 64;", "-e cs:u -m 4M");
    assert_has(&message, "cannot map 2 rings of 4100 KiB: that is over the locked-memory limit");
    assert_has(&message, "ulimit -l (64 KiB)");
}
