//! What differs between kernels: their features, the fallbacks, and the lack of BTF.

use probeline_kernel_tests::*;

use crate::reading::*;

cases![
    the_manual_has_this_kernels_features,
    each_hook_of_a_program_has_its_own_event,
    a_period_keeps_every_nth_hit,
    the_threads_of_built_in_programs_are_forgotten,
    programs_without_kernel_types_need_no_btf,
    a_named_btf_file_serves_for_the_rest,
];

/// Hides the kernel's BTF from what follows, and leaves a copy in `kernel.btf`.
const WITHOUT_BTF: &str = "cp /sys/kernel/btf/vmlinux kernel.btf; unshare -m bash -c \
    'mount -t tmpfs none /sys/kernel/btf && exec \"$@\"' -";

fn the_manual_has_this_kernels_features() {
    let manual = std::fs::read_to_string("/opt/manual/kernels.md").expect("the manual");
    let rows = manual.lines().filter_map(|line| line.strip_prefix("| ")?.strip_suffix(" |"));
    let rows: Vec<Vec<_>> = rows.map(|row| row.split(" | ").collect()).collect();
    let series = format!("{}.{}", kernel().0, kernel().1);
    let column = rows[0].iter().position(|name| *name == series).expect("this kernel's column");
    let expected = rows[2..].iter().map(|row| match row[column] {
        "yes" => format!("{} : Ok", row[0]),
        _ => format!("{} : Skip the kernel lacks this {}.", row[0], row[row.len() - 1]),
    });
    let expected: Vec<_> = expected.map(|line| line.replace('`', "")).collect();

    let text = sh("probeline test Feature").ok().stdout;
    let words = |check: &str| {
        let is_number =
            |word: &&str| word.strip_suffix(':').is_some_and(|it| it.parse::<u8>().is_ok());
        check.split_whitespace().filter(|word| !is_number(word)).collect::<Vec<_>>().join(" ")
    };
    assert_eq!(text.split("Feature: ").skip(1).map(words).collect::<Vec<_>>(), expected);
}

/// Without cookies, a stub tells the program which hook it was reached from.
fn each_hook_of_a_program_has_its_own_event() {
    write(
        "both.c",
        r#"__attribute__((section("syscalls:sys_e*_write"), used)) int keep(void *c) { return 1; }
        __attribute__((section("license"), used)) char licence[] = "GPL";"#,
    );
    sh("probeline record -e both.c -e 'returns=[kv]*s_write%return' -- writes 50").ok();
    let text = script();
    for event in ["syscalls:sys_enter_write", "syscalls:sys_exit_write"] {
        assert_eq!(samples_of(event, &text), 50, "{text}");
    }
    for function in ["vfs_write", "ksys_write"] {
        let address = sh(format!("awk '$3 == \"{function}\" {{ print $1 }}' /proc/kallsyms")).ok();
        assert_eq!(text.matches(&format!("({} <- ", address.stdout.trim())).count(), 50, "{text}");
    }
}

fn a_period_keeps_every_nth_hit() {
    let arguments = "-e large_writes.o/period=7/ -- taskset -c 1 writes 1000 100";
    assert_eq!(recorded("syscalls:sys_enter_write", arguments), 100 / 7);
}

/// A new thread can have the memory of one that has exited, and must not find its state.
fn the_threads_of_built_in_programs_are_forgotten() {
    let messages = sh("probeline record -e slow-syscalls/min=1ns/ -- forks 200").ok().stderr;
    assert!(!messages.contains("warning"), "{messages}");
    let text = script();
    assert!(!values(&text, "syscall").contains(&"exit_group"), "{text}");
    assert_eq!(values(&text, "syscall").iter().filter(|&&it| it == "clone").count(), 200);
}

fn programs_without_kernel_types_need_no_btf() {
    let record = |arguments| sh(format!("{WITHOUT_BTF} probeline record {arguments}"));
    for (event, arguments, count) in [
        ("syscalls:sys_enter_write", "-e large_writes.c -- forks 5 3", 15),
        ("syscalls:sys_enter_write", "-e large_writes.o/no-inherit/ -- forks 5 3", 0),
        ("sched:sched_process_fork", "-e sched:sched_process_fork -- forks 5", 5),
        ("probe:wrote", "-e wrote=vfs_write -- writes 30", 30),
        ("minor-faults:u", "-e minor-faults:u -c 1 --filter 'uid != 0' -- true", 0),
    ] {
        record(arguments).ok();
        assert_eq!(samples_of(event, &script()), count, "{arguments}");
    }
    for arguments in ["-e 'vfs_write count' -- true", "-e off-cpu -- true"] {
        assert_has(&record(arguments).fails().stderr, "PROBELINE_BTF");
    }
}

fn a_named_btf_file_serves_for_the_rest() {
    let run =
        |arguments| sh(format!("{WITHOUT_BTF} env PROBELINE_BTF=kernel.btf probeline {arguments}"));
    run("record -e 'vfs_write count:u64' -- writes 30 4").ok();
    assert_eq!(values(&script(), "count").iter().filter(|&&it| it == "8192").count(), 4);

    let calls = run("trace -e write -- writes 30 4").ok().stderr;
    let is_large = |call: &&str| {
        call.contains("write(fd: 3</dev/null>")
            && call.contains("count: 8192)")
            && call.ends_with("= 8192")
    };
    assert_eq!(calls.lines().filter(is_large).count(), 4, "{calls}");
    let messages = run("record -e off-cpu/min=150ms/ -- requests").ok().stderr;
    assert_has(&messages, "under way when the recording starts or stops are not recorded");
    assert!(values(&script(), "off_cpu_ns").len() >= 5);
    assert_has(&run("record -e opens -- true").fails().stderr, "a kernel with its own BTF");

    write("text.btf", "not types");
    sh("cp kernel.btf open.btf; chmod 666 open.btf").ok();
    for (file, cause) in [
        ("text.btf", "not a BTF file"),
        ("open.btf", "another user can write it"),
        ("absent.btf", "No such file"),
    ] {
        let record = format!("env PROBELINE_BTF={file} probeline record -e execs -- true");
        assert_has(&sh(format!("{WITHOUT_BTF} {record}")).fails().stderr, cause);
        // A kernel's own types come first.
        sh(record).ok();
    }
}
