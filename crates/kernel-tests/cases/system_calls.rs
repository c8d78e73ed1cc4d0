//! The system calls that are easily missed or miscounted, in `trace` and the built-in programs.

use probeline_kernel_tests::*;
use serde_json::json;

use crate::reading::*;
use crate::tracing::{assert_lines, bodies, objects};

cases![
    calls_of_32_bit_programs_are_decoded,
    calls_of_32_bit_programs_are_named_by_programs,
    calls_that_seccomp_refuses_are_counted,
    an_exec_from_a_thread_is_one_call,
    a_return_probe_adds_no_call,
    a_pause_gives_no_call_anothers_result,
    a_selected_call_prints_what_its_tracepoint_does,
    a_selected_call_holds_nothing_of_the_kernels_stack,
    preemption_hides_no_call,
    calls_that_find_their_program_preempted_are_counted,
    a_call_of_32_bits_is_not_selected_by_its_number,
    every_call_of_the_kernel_has_a_name,
];

/// The rows of `trace -s` for a stored trace, as `name calls errors`, in order of name.
fn summary(file: &str) -> Vec<String> {
    let text = sh(format!("probeline trace -s --json -i {file}")).ok().stdout;
    let row = |row: &serde_json::Value| {
        format!("{} {} {}", row["name"].as_str().unwrap(), row["calls"], row["errors"])
    };
    let mut rows: Vec<_> = objects(&text).iter().map(row).collect();
    rows.sort();
    rows
}

fn calls_of_32_bit_programs_are_decoded() {
    let text = sh("probeline trace record calls32 && probeline trace -i perf.data").ok().stdout;
    assert_lines(
        &text,
        &[
            "... [continued]: execve()) = 0",
            "open(filename: \"/absent\", flags: RDONLY, mode: 0) = -1 ENOENT",
            "open(filename: \"made\", flags: RDWR|CREAT|LARGEFILE, mode: 0640) = 3</…/made>",
            "writev(fd: 3<…>, vec: [\"two \", \"parts\"], vlen: 2) = 9",
            "lseek(fd: 3<…>, offset: -5, whence: CUR) = 4",
            "buf: \"parts\", count: 8) = 5",
            "buf: \"far\", count: 3, pos: 4294967301) = 3",
            "fstat64(…st_mode: 0100640, …st_size: 4294967304, ",
            "socketpair(family: LOCAL, type: DGRAM, protocol: 0, usockvec: [3, 4]) = 0",
            "sendmsg(fd: 3<socket:…msg: { msg_name: NULL, msg_iov: [\"two \", \"parts\"] }, flags: 0) = 9",
            "nanosleep(rqtp: { tv_nsec: 300000000 }, rmtp: 0) = 0",
            "clock_nanosleep_time64(which_clock: MONOTONIC, flags: 0, rqtp: { tv_nsec: 7 }",
            "execve(filename: \"/usr/bin/true\", argv: [\"true\", \"from 32 bits\"], envp: 0) = 0",
        ],
    );
    sh("probeline trace record -e 'open,getppid,fstat6?,sendmsg' calls32").ok();
    assert_eq!(summary("perf.data"), ["fstat64 1 0", "getppid 7 0", "open 2 1", "sendmsg 1 0"]);
}

fn calls_of_32_bit_programs_are_named_by_programs() {
    sh("probeline record -e syscall-counts,slow-syscalls/min=250ms/,opens calls32").ok();
    let text = script();
    for row in ["[getppid] = 7", "[open] = 2", "[fstat64] = 1", "[sendmsg] = 1", "[execve] = 2"] {
        assert_has(&text, &format!("  {row}\n"));
    }
    assert!(values(&text, "syscall").contains(&"nanosleep"), "{text}");
    assert_has(&text, "path=\"/absent\" flags=0 result=-2");
}

fn calls_that_seccomp_refuses_are_counted() {
    sh("probeline trace record -e rmdir,chdir,clone unpaired refused").ok();
    assert_eq!(summary("perf.data"), ["chdir 1 1", "clone 1 0", "rmdir 4 4"]);
    let text = sh("probeline trace -S -i perf.data").ok().stdout;
    assert_eq!(
        bodies(&text)[..4],
        ["rmdir(pathname: \"forbidden\") = -1 EACCES (Permission denied)"; 4]
    );
    assert_lines(&text, &["chdir(filename: \"forbidden\") = -1 ENOSYS"]);
    assert_has(&text, "\n   rmdir                  4      4 ");
    let first = objects(&sh("probeline trace --json -i perf.data").ok().stdout).remove(0);
    assert_eq!((&first["errno"], first.get("duration")), (&json!("EACCES"), None));

    sh("perf record -e 'raw_syscalls:*' -o theirs.data unpaired refused").ok();
    assert!(summary("theirs.data").contains(&"rmdir 4 4".into()));

    sh("probeline record -e syscall-counts,opens unpaired refused").ok();
    let text = script();
    for row in ["[rmdir] = 4", "[chdir] = 1", "[clone] = 1", "[rt_sigreturn] = 1"] {
        assert_has(&text, &format!("  {row}\n"));
    }
    assert_eq!(text.matches("path=\"forbidden\" flags=1 result=-13").count(), 2, "{text}");
}

fn an_exec_from_a_thread_is_one_call() {
    sh("probeline trace record -e execve unpaired exec").ok();
    sh("perf record -e 'raw_syscalls:*' -o theirs.data unpaired exec").ok();
    for file in ["perf.data", "theirs.data"] {
        let calls = objects(&sh(format!("probeline trace --json -e execve -i {file}")).ok().stdout);
        // The first is the command's own.
        let [_, exec] = &calls[..] else { panic!("{calls:?}") };
        assert!(exec["result"] == 0 && exec["duration"].as_u64() > Some(0), "{exec}");
        assert_ne!(exec["tid"], exec["pid"]);
    }
    let text = sh("probeline trace -i perf.data").ok().stdout;
    assert_lines(&text, &["argv: [\"true\", \"from a thread\"], envp: 0x…) = 0"]);
    assert_eq!(summary("perf.data"), ["execve 1 0"; 2]);
}

/// From Linux 6.11, the trampoline of a return probe makes a system call.
fn a_return_probe_adds_no_call() {
    sh("perf probe -x /usr/bin/numbered 'handle_request%return'").ok();
    let under_probe = |command: &str| {
        let probing = "perf stat -a -e probe_numbered:handle_request__return";
        sh(format!("echo 1 | {probing} probeline {command} numbered")).ok();
    };
    under_probe("record -o counts.data -e syscall-counts");
    under_probe("trace record -o all.data");
    under_probe("trace record -o named.data -e uretprobe");
    sh("perf probe -d 'probe_numbered:*'").ok();

    let counts = sh("probeline script -i counts.data").ok().stdout;
    let trace = sh("probeline trace -S -i all.data").ok().stdout;
    for text in [counts, trace] {
        assert_has(&text, "write");
        assert!(!text.contains("uretprobe") && !text.contains("-1]"), "{text}");
    }
    let named = sh("probeline trace -e uretprobe -i named.data").ok().stdout;
    assert_eq!(named.matches("uretprobe(").count(), usize::from(kernel() >= (6, 11)), "{named}");
}

fn a_pause_gives_no_call_anothers_result() {
    sh("mkfifo control acks").ok();
    let tell = |command| sh(format!("echo {command} >control; head -c 5 acks")).ok();
    let shell = spawn("sh -c 'echo ready; read a; echo next; read b; (read c); echo done'");
    let await_call = |number| {
        sh(format!("until grep -q '^{number} ' /proc/{}/syscall; do :; done", shell.pid())).ok();
    };
    shell.await_stdout("ready");
    let options = format!("-t {} --no-inherit --control fifo:control,acks", shell.pid());
    let recorder = spawn(format!("probeline trace record -e read,wait4 {options}"));
    tell("ping");
    shell.send("");
    shell.await_stdout("next");
    await_call(0);
    tell("disable");
    shell.send("");
    await_call(61);
    tell("enable");
    shell.send("");
    recorder.wait().ok();
    let text = sh("probeline trace -i perf.data").ok().stdout;
    assert_lines(&text, &["read(fd: 0<…) ...", "[continued]: wait4("]);
}

fn calls_with_tracepoints() -> Vec<String> {
    let all = std::fs::read_to_string("/sys/kernel/tracing/available_events").unwrap();
    all.lines().filter_map(|line| Some(line.strip_prefix("syscalls:sys_enter_")?.into())).collect()
}

/// Writes `keep.c`, which selects each entry of those of these calls that the kernel has, and
/// returns their tracepoints.
fn select_entries(calls: &str) -> Vec<String> {
    let known = calls_with_tracepoints();
    let calls = calls.split(' ').filter(|call| known.iter().any(|it| it == call));
    let events: Vec<_> = calls.map(|call| format!("syscalls:sys_enter_{call}")).collect();
    let program = |(number, event)| {
        format!(
            "__attribute__((section(\"{event}\"), used)) int keep{number}(void *c) {{ return 1; }}\n"
        )
    };
    write("keep.c", events.iter().enumerate().map(program).collect::<String>());
    events
}

fn a_selected_call_prints_what_its_tracepoint_does() {
    const DATA: [&str; 8] = [
        "\"paged out\"\n",
        "\"in two pages\"\n",
        "hijk\"\n",
        "hijk...\", dir_name: 0x10002000 \"\", type: 0x10001000 \"third\"",
        "\"/absent\", flags: O_WRONLY|O_CREAT|O_DIRECTORY, mode: 0640\n",
        "({}), count: 0x00000004",
        "({0x68,0x69,0xa,0x0})",
        "\"count\", len",
    ];
    let plain = select_entries("chdir openat mount setxattrat pwrite64 setdomainname").join(",");
    sh(format!("probeline record -e keep.c -e {plain} texts")).ok();
    for reader in ["probeline", oracle()] {
        // perf prints bytes that are not UTF-8 as they are.
        let text = sh(format!("{reader} script | cat -v")).ok().stdout;
        let fields = |is_selected| {
            let samples =
                text.lines().filter_map(|it| it.split_once("syscalls:")?.1.split_once(": "));
            let samples = samples.filter(|(event, _)| event.contains('@') == is_selected);
            samples.map(|(_, fields)| format!("{fields}\n")).collect::<String>()
        };
        let selected = fields(true);
        assert_same_lines(&selected, &fields(false));
        assert_has(&selected, "filename: 0x10000ffd");
        for data in DATA.iter().filter(|_| kernel() >= (6, 19)) {
            assert_has(&selected, data);
        }
    }
}

/// The context of `setxattrat` ends where the places of its strings would be.
fn a_selected_call_holds_nothing_of_the_kernels_stack() {
    let events = select_entries("setdomainname setxattrat");
    sh("probeline record -e keep.c texts").ok();
    let file = std::fs::read("perf.data").unwrap();
    let calls: [(&[u64], &[&[u8]]); 2] = [
        (&[if cfg!(target_arch = "x86_64") { 171 } else { 162 }, 0x1000_0000, 5], &[b"count"]),
        (&[463, u64::MAX, 0x1000_0000, 2, 0x1000_1000, 4, 5], &[b"file\0", b"user.name\0"]),
    ];
    for &(words, data) in &calls[..events.len()] {
        const COMMON: usize = 8;
        let data = if kernel() >= (6, 19) { data } else { &[] };
        let mut expected: Vec<_> = words.iter().flat_map(|word| word.to_ne_bytes()).collect();
        let mut offset = COMMON + expected.len() + 4 * data.len();
        for bytes in data {
            expected.extend(((bytes.len() << 16 | offset) as u32).to_ne_bytes());
            offset += bytes.len();
        }
        expected.extend(data.concat());
        expected.resize((expected.len() + 4).next_multiple_of(8) - 4, 0);

        let at = file.windows(expected.len()).position(|bytes| bytes == expected);
        let at = at.unwrap_or_else(|| panic!("no payload ends in {expected:x?}"));
        let size = u32::from_ne_bytes(*file[..at - COMMON].last_chunk().unwrap());
        assert_eq!(size as usize, COMMON + expected.len());
    }
}

/// From Linux 7.2, the kernel skips a program on a system call while a task is preempted in it.
fn preemption_hides_no_call() {
    select_entries("getppid");
    let events = "-e keep.c -e syscall-counts -e slow-syscalls/min=1s/";
    let run = sh(format!("probeline record {events} taskset -c 1 rivals 200")).ok();
    let calls = run.stdout.trim();
    assert_has(&run.stderr, &format!("[ program keep0: {calls} runs"));
    assert_has(&sh("probeline script | grep -F '[getppid]'").ok().stdout, &format!(" = {calls}\n"));
    assert!(!run.stderr.contains("skipped"), "{}", run.stderr);

    let run = sh("probeline trace record -m 64M -e getppid taskset -c 1 rivals 200").ok();
    assert!(summary("perf.data").contains(&"getppid 200 0".into()));
    assert!(!run.stderr.contains("skipped"), "{}", run.stderr);
}

/// A program on so many calls gets no relays, so it can be preempted.
fn calls_that_find_their_program_preempted_are_counted() {
    write(
        "all.c",
        "__attribute__((section(\"syscalls:sys_enter_get*\"), used))\n\
         int all(void *ctx) { return 1; }",
    );
    let run = sh("probeline record -e all.c taskset -c 1 rivals 500").ok();
    let count = |what| {
        let before = run.stderr.split_once(what).unwrap().0;
        before.rsplit(' ').next().unwrap().parse::<u64>().unwrap_or(0)
    };
    let (runs, missed) = (count(" runs,"), count(" missed ]"));
    // The workload's start makes a few other calls that match.
    let others = (runs + missed).checked_sub(run.stdout.trim().parse().unwrap());
    assert!(others.is_some_and(|others| others < 10), "{others:?}");
    if kernel() >= (7, 2) {
        assert_has(&run.stderr, &format!("skipped program 'all' {missed} times"));
        assert_has(&run.stderr, "preempted");
    }
}

fn a_call_of_32_bits_is_not_selected_by_its_number() {
    // The number of x86's 32-bit getppid is that of the native semget.
    select_entries("semget");
    assert_has(&sh("probeline record -e keep.c calls32").ok().stderr, "[ program keep0: 0 runs");
}

fn every_call_of_the_kernel_has_a_name() {
    let calls = calls_with_tracepoints();
    // A tracepoint is named after the call's function.
    let names = calls.iter().map(|call| match call.as_str() {
        "newstat" | "newlstat" | "newfstat" | "newuname" => &call["new".len()..],
        "sendfile64" => "sendfile",
        "umount" => "umount2",
        _ => call,
    });
    sh(format!("probeline trace record -e {} texts", names.collect::<Vec<_>>().join(","))).ok();
    assert_lines(
        &sh("probeline trace -i perf.data").ok().stdout,
        &["openat(dfd: CWD, filename: \"/absent\""],
    );
    assert_lines(
        &sh("probeline trace -e setxattrat texts").ok().stderr,
        &[
            "setxattrat(dfd: -1, pathname: \"file\", at_flags: …, name: \"user.name\", uargs: 0x4, size: 5)",
        ],
    );
}
