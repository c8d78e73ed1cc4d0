//! `trace`, with strace as the oracle.

use probeline_kernel_tests::*;
use serde_json::{Value, json};

use crate::reading::*;

cases![
    the_first_threads_command_works,
    calls_agree_with_strace,
    arguments_are_shown_by_content,
    options_choose_calls_live_and_stored,
    running_tasks_are_traced_as_it_happens,
    a_blocked_call_is_shown,
    a_trace_does_not_feed_itself,
    programs_mix_with_calls_in_time_order,
    augmented_calls_are_traced_and_recorded,
    lost_calls_are_shown,
    a_loss_is_told_once,
    a_probe_shows_only_its_arguments,
    bad_traces_are_refused,
];

pub fn objects(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).expect(line)).collect()
}

/// What follows each line's thread, with single spaces.
pub fn bodies(text: &str) -> Vec<String> {
    let after_time = text.lines().filter_map(|line| Some(line.split_once("): ")?.1));
    after_time.map(|rest| rest.split_whitespace().skip(1).collect::<Vec<_>>().join(" ")).collect()
}

/// Requires a line for each pattern, in order. `…` stands for any text.
#[track_caller]
pub fn assert_lines(text: &str, patterns: &[&str]) {
    let mut lines = bodies(text).into_iter();
    for pattern in patterns {
        let fits = |line: String| {
            pattern
                .split('…')
                .try_fold(&*line, |rest, part| Some(rest.split_once(part)?.1))
                .is_some()
        };
        assert!(lines.any(fits), "no line like {pattern:?} in its place:\n{text}");
    }
}

fn the_first_threads_command_works() {
    let command = "probeline record -g --event keep_forks.o -a -o inner.data forks 2";
    let text = sh(format!("probeline trace -e bpf,perf_event_open {command}")).ok().stderr;
    assert_lines(
        &text,
        &[
            "bpf(cmd: BPF_MAP_CREATE, uattr: { map_type: BPF_MAP_TYPE_ARRAY, key_size: 4, …<anon_inode:bpf-map>",
            "bpf(cmd: BPF_PROG_LOAD, uattr: { prog_type: BPF_PROG_TYPE_KPROBE, …prog_name: \"keep_forks\"…<anon_inode:bpf-prog>",
            "perf_event_open(attr_uptr: { type: PERF_TYPE_SOFTWARE, …config: 0xa, sample_period: 1, sample_type: PERF_SAMPLE_IP|…PERF_SAMPLE_CALLCHAIN…pid: -1, cpu: 1, group_fd: -1, flags: FD_CLOEXEC) = …<anon_inode:[perf_event]>",
        ],
    );
    assert!(
        bodies(&text).iter().all(|line| line.contains("bpf(") || line.contains("perf_event_open("))
    );
    assert_has(&sh("probeline script -i inner.data").ok().stdout, "perf_bpf_probe:forks");
}

fn calls_agree_with_strace() {
    sh("strace -qq -y -xx -s 4096 -o strace.txt calls").ok();
    let theirs = sh("sed '2,${/^execve/q}' strace.txt").ok().stdout;
    let mut ours = objects(&sh("probeline trace --json calls").ok().stdout);
    // What the next program calls depends on whether the kernel has random numbers yet.
    ours.truncate(ours.iter().rposition(|call| call["name"] == "execve").unwrap() + 1);
    let names: Vec<_> = theirs.lines().map(|line| line.split('(').next().unwrap()).collect();
    assert_eq!(ours.iter().map(|call| call["name"].as_str().unwrap()).collect::<Vec<_>>(), names);

    let hex = |text: &str| text.bytes().map(|byte| format!("\\x{byte:02x}")).collect::<String>();
    let mut paths = 0;
    for (call, line) in ours.iter().zip(theirs.lines()) {
        let (arguments, result) = line.rsplit_once(" = ").unwrap();
        let expected = match (&call["errno"], &call["result"], &call["path"]) {
            (Value::String(errno), ..) => format!("-1 {errno} "),
            (_, Value::Null, _) => "?".into(),
            // Addresses and ids differ from run to run.
            (_, Value::String(_), _) => "0x".into(),
            _ if call["name"] == "set_tid_address" => String::new(),
            (_, fd, Value::String(path)) if !path.contains(':') => format!("{fd}<{}>", hex(path)),
            (_, number, _) => number.to_string(),
        };
        let rest = result.strip_prefix(&expected).unwrap_or_else(|| panic!("{call}\n{line}"));
        let is_whole = !expected.ends_with(|it: char| it.is_ascii_digit());
        assert!(is_whole || !rest.starts_with(|it: char| it.is_ascii_digit()), "{call}\n{line}");

        for (name, value) in call["args"].as_object().into_iter().flatten() {
            let path = if ["filename", "pathname", "path", "oldname", "newname"].contains(&&**name)
            {
                format!("\"{}\"", hex(value.as_str().unwrap()))
            } else if let Some(path) = value["path"].as_str().filter(|path| !path.contains(':')) {
                if value["fd"].is_null() {
                    continue;
                } else {
                    format!("{}<{}>", value["fd"], hex(path))
                }
            } else {
                continue;
            };
            assert!(arguments.contains(&path), "{name} of {call}\n{line}");
            paths += 1;
        }
    }
    assert!(paths > 30, "{paths}");
}

fn arguments_are_shown_by_content() {
    // Live, a slow machine would split some of these lines.
    let text = sh("probeline trace record calls && probeline trace -i perf.data").ok().stdout;
    assert!(!text.contains('\x1b'));
    assert_lines(
        &text,
        &[
            "... [continued]: execve()) = 0",
            "newfstatat(dfd: 3<…>, filename: \"\", statbuf: { …flag: EMPTY_PATH) = 0",
            "mkdir(pathname: \"scratch\", mode: 0750) = 0",
            "openat(dfd: CWD, filename: \"scratch\", flags: RDONLY|DIRECTORY, mode: 0) = 3</…/scratch>",
            "flags: RDWR|CREAT|CLOEXEC, mode: 0640) = 4</…/scratch/café \\x1b[0m>",
            "write(fd: 4<…>, buf: \"hello\", count: 5) = 5",
            "vec: [\"two \", \"parts\"], vlen: 2) = 9",
            "buf: \"01234567890123456789012345678901\"..., count: 40) = 40",
            "offset: 0, whence: SET) = 0",
            "buf: \"hellotwo parts\", count: 14) = 14",
            "fstat(…st_mode: 0100640, st_size: 54, ",
            "readlink(path: \"scratch/link\", buf: \"moved\", bufsiz: 100) = 5",
            "filename: \"/no/such/file\", …= -1 ENOENT (No such file or directory)",
            "close(fd: 99) = -1 EBADF",
            "socket(family: INET, type: DGRAM|CLOEXEC, protocol: 0) = 3<socket:[",
            "umyaddr: { family: INET, port: 4321, addr: 0.0.0.0 }, addrlen: 16) = 0",
            "usockaddr: { family: INET, port: 4321, addr: 0.0.0.0 }, usockaddr_len: [16]) = 0",
            "uservaddr: { family: LOCAL, path: \"no-such-socket\" }",
            "usockvec: [3, 4]) = 0",
            "buff: \"ping\", len: 4, flags: DONTWAIT, addr: NULL",
            "poll(ufds: [{ fd: 4, events: IN, revents: IN }], nfds: 1",
            "msg: { msg_name: NULL, msg_iov: [\"ping\"] }",
            "rqtp: { tv_nsec: 300000000 }",
            "execve(filename: \"/usr/bin/true\", argv: [\"true\", \"an argument\"], envp: 0x…) = 0",
            "exit_group(error_code: 0) = ?",
        ],
    );
}

fn options_choose_calls_live_and_stored() {
    // Only the wanted calls leave the kernel: an entry and a return for each.
    let saved = sh("probeline trace record -g -e 'write*,rmdir,*nanosleep,!writev' calls").ok();
    assert_has(&saved.stderr, "(10 samples)");
    assert_eq!(sh("perf script -F event -G").ok().stdout.lines().count(), 10);
    for source in ["--call-graph fp -e 'write,rmdir,*nanosleep' calls", "-i perf.data"] {
        let trace = |options| {
            sh(format!("rm -rf scratch; probeline trace -o - {options} {source}")).ok().stdout
        };
        let failed = trace("--failure");
        assert_eq!(
            bodies(&failed),
            ["rmdir(pathname: \"scratch\") = -1 ENOTEMPTY (Directory not empty)"]
        );
        assert_has(&failed, "rmdir (/usr/lib/x86_64-linux-gnu/libc.so.6)\n");
        let first = trace("-S --max-events 2");
        assert_eq!(bodies(&first).len(), 2);
        assert_has(&first, "\n   write                  2      0 ");
    }
    let slow = |least| sh(format!("probeline trace -i perf.data --duration {least}")).ok().stdout;
    assert_lines(&slow(300), &["clock_nanosleep("]);
    assert_eq!(slow(100_000), "");
    let summary = sh("probeline trace -i perf.data -s -e rmdir").ok().stdout;
    assert_has(&summary, "4 events, 100.0%");
    assert_has(&summary, "\n   rmdir                  2      1 ");
    assert_eq!(bodies(&summary).len(), 0);

    sh("perf record -e raw_syscalls:sys_enter,raw_syscalls:sys_exit -o theirs.data writes 7").ok();
    let writes = bodies(&sh("probeline trace -i theirs.data -e write").ok().stdout);
    assert_eq!(writes.iter().filter(|line| line.starts_with("write(fd: 3, buf: 0x")).count(), 7);
}

fn running_tasks_are_traced_as_it_happens() {
    let server = spawn("server 3");
    server.await_stdout("ready");
    for (target, expected) in [("-p", 9), ("-t", 3)] {
        let tracer = spawn(format!("probeline trace --json -e write {target} {}", server.pid()));
        tracer.await_stderr("Tracing. Press Ctrl-C");
        for place in ["thread", "child", "main"] {
            server.send(place);
            server.await_stdout("done");
        }
        // Nothing more happens, so only time can bring the last lines out.
        for _ in 0..3 {
            tracer.await_stdout(&format!("\"tid\":{},", server.pid()));
        }
        tracer.ctrl_c();
        let calls = objects(&tracer.wait().stdout);
        assert_eq!(calls.len(), expected);
        assert!(calls.iter().all(|call| call["args"]["fd"]["path"] == "/dev/null"));
    }
    let on_one = "taskset -c 0 writes 5; taskset -c 1 writes 7";
    let text = sh(format!("probeline trace -C 1 -e write -o - sh -c '{on_one}'")).ok().stdout;
    assert_eq!(text.lines().filter(|it| it.contains(" writes/") && it.contains("= ")).count(), 7);
}

fn a_blocked_call_is_shown() {
    let tracer = spawn("probeline trace -o - -e '*nanosleep' sleep 1000");
    tracer.await_stdout("rqtp: { tv_sec: 1000 }");
    tracer.ctrl_c();
    // Whether the interrupted call's end follows depends on who gets the signal first.
    assert!(tracer.wait().stdout.lines().next().unwrap().ends_with("..."));

    let server = spawn("server 1");
    server.await_stdout("ready");
    let options = format!("-o - -e read,write --duration 100000 -p {}", server.pid());
    let tracer = spawn(format!("probeline trace {options}"));
    tracer.await_stderr("Tracing. Press Ctrl-C");
    server.send("main");
    server.await_stdout("done");
    sh(format!("until grep -q '^0 ' /proc/{}/syscall; do :; done", server.pid())).ok();
    tracer.ctrl_c();
    let lines = bodies(&tracer.wait().stdout);
    assert!(matches!(&lines[..], [it] if it.starts_with("read(fd: 0<")), "{lines:?}");
}

fn a_trace_does_not_feed_itself() {
    let command = format!("probeline trace -a -e write,{WRITE} sh -c 'writes 5; sleep 1'");
    let run = sh(format!("{command} 2>&1 | cat | tr a a")).ok();
    assert_has(&run.stdout, "note: not tracing the readers of this output: ");
    assert_eq!(run.stdout.matches(&format!("{WRITE}(")).count(), 5, "{}", run.stdout);
    let piped = "probeline trace record -a -e write -o - sh -c 'writes 5; sleep 1' | cat >piped";
    assert_has(&sh(piped).ok().stderr, "not tracing the readers of this output: cat/");
    assert!(!sh("probeline trace -i piped").ok().stdout.contains(" cat/"));
    sh("unshare -pf --mount-proc probeline trace record -a -e write sleep 1").ok();
    assert!(!sh("probeline trace -i perf.data").ok().stdout.contains(" probeline/"));
}

fn programs_mix_with_calls_in_time_order() {
    let events = "perf_hello.c,senders.bpf.c/only=to_array/,write,execve,sched:sched_process_exec";
    sh(format!("probeline trace -o trace.txt -e {events} sh -c 'exec writes 2 2'")).ok();
    let text = sh("cat trace.txt").ok().stdout;
    assert_lines(
        &text,
        &[
            "argv: [\"writes\", \"2\", \"2\"], envp: 0x…) ...",
            "sched:sched_process_exec(filename: \"…/writes\", pid: ",
            "... [continued]: execve()) = 0",
            "__bpf_stdout__(Hello, world!)",
            "array(number=1 descriptor=3 bytes=8192",
            " = 8192",
            "__bpf_stdout__(Hello, world!)",
            "array(number=2 descriptor=3 bytes=8192",
            " = 8192",
        ],
    );
    let time = |line: &str| line.split_whitespace().next().unwrap().parse::<f64>().unwrap();
    assert!(text.lines().map(time).is_sorted(), "{text}");

    let lines = objects(&sh("probeline trace --json -e perf_hello.c writes 1").ok().stdout);
    let texts: Vec<_> = lines.iter().map(|line| &line["text"]).collect();
    assert_eq!(texts, [&json!("seven!!"), &json!("Hello, world!"), &json!("abc")]);
}

fn augmented_calls_are_traced_and_recorded() {
    let expected = [
        "openat(dfd: CWD, filename: \"scratch\", flags: RDONLY|DIRECTORY, mode: 0) = 3",
        // This call borrows the program of another that has a path in the same place.
        "unlinkat(dfd: 3, pathname: \"moved\", flag: 0) = 0",
        "connect(fd: 3, uservaddr: { family: LOCAL, path: \"no-such-socket\" }, addrlen: 110) = -1 ENOENT",
        "socketpair(family: LOCAL, type: DGRAM, protocol: 0, usockvec: 0x",
    ];
    let wanted = "openat,unlinkat,connect,socketpair";
    let text = sh(format!("probeline trace -e augmented_calls.c,{wanted} calls")).ok().stderr;
    assert_lines(&text, &expected);
    assert!(!text.contains("write("));
    sh("probeline record -e augmented_calls.c calls").ok();
    let stored = sh("probeline trace -i perf.data").ok().stdout;
    assert_lines(&stored, &expected);
    assert_lines(&stored, &["write(fd: 4, buf: 0x…, count: 5) = 5"]);
}

fn lost_calls_are_shown() {
    let server = spawn("server 2000");
    server.await_stdout("ready");
    let tracer = spawn(format!("probeline trace -o - -m 1 -e write -p {}", server.pid()));
    tracer.await_stderr("Tracing. Press Ctrl-C");
    tracer.signal(Signal::STOP);
    server.send("main");
    server.await_stdout("done");
    tracer.signal(Signal::CONT);
    tracer.await_stdout("write(");
    // A ring reports its loss in front of the next record.
    server.send("main");
    server.await_stdout("done");
    tracer.ctrl_c();
    let run = tracer.wait();
    let halves = run.stdout.matches("write(fd").count() + run.stdout.matches(" = 8192").count();
    assert_has(&run.stderr, &format!("warning: lost {} samples of system-calls", 8000 - halves));
}

fn a_loss_is_told_once() {
    // Each record goes to the other CPU's slot, which the kernel refuses.
    sh("sed 's/= current_cpu()/& ^ 1/' first_output.c >astray.c").ok();
    for term in ["no-overwrite", "overwrite"] {
        let messages = sh(format!("probeline trace -e astray.c/{term}/ writes 5")).ok().stderr;
        assert_eq!(messages.matches("warning: lost 5 ").count(), 1, "{messages}");
    }
}

fn a_probe_shows_only_its_arguments() {
    let events = "-e 'vfs_write count' -e 'vfs_write%return'";
    sh(format!("probeline trace record {events} writes 1 1")).ok();
    let lines = bodies(&sh("probeline trace -i perf.data").ok().stdout);
    let fields: Vec<_> = lines.iter().map(|line| line.split_once('(').unwrap().1).collect();
    assert_eq!(fields, ["count: 8192)", ")"]);
    let lines = objects(&sh("probeline trace -i perf.data --json").ok().stdout);
    assert_eq!([&lines[0]["fields"], &lines[1]["fields"]], [&json!({ "count": 8192 }), &json!({})]);
}

fn bad_traces_are_refused() {
    write("kept.txt", "earlier");
    for (options, message) in [
        ("-e 'opne*' true", "no system call matches this"),
        ("-e opne true", "unknown event"),
        ("--duration=-1 true", "expected milliseconds"),
        ("-i kept.txt", "kept.txt"),
        ("-i absent.data true", "cannot be used with"),
    ] {
        assert_has(&sh(format!("probeline trace -o kept.txt {options}")).fails().stderr, message);
    }
    assert_eq!(sh("cat kept.txt").ok().stdout, "earlier");
    let onto_itself = "probeline trace record true && probeline trace -i perf.data -o perf.data";
    assert_has(&sh(onto_itself).fails().stderr, "it is a recording");
    assert_has(&sh("probeline trace -o /dev/full true").fails().stderr, "No space left");
    assert_has(&sh_as_nobody("probeline trace true").fails().stderr, "no permission");
    assert_eq!(sh("probeline trace -e write sh -c 'exit 7'").status, Some(7));
}
