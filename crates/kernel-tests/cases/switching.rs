//! Runs that write one file after another, and that are steered from outside.

use std::time::{Duration, Instant};

use probeline_kernel_tests::*;

use crate::numbered::*;
use crate::reading::*;

cases![
    switching_loses_and_repeats_nothing,
    every_file_stands_alone,
    sizes_and_counts_are_capped,
    a_cap_deletes_only_the_files_of_capped_runs,
    a_timestamp_leaves_earlier_recordings_alone,
    another_recorders_file_gets_no_timestamp,
    switched_files_have_build_ids,
    five_hundred_switches_take_no_more_room => 900,
    a_command_gets_each_file_and_holds_nothing_up,
    a_stopped_run_waits_for_its_command_until_a_second_signal,
    commands_steer_a_run,
    a_delay_leaves_out_the_start,
    compressed_files_are_read_by_all,
    options_that_cannot_work_are_refused,
];

fn switching_loses_and_repeats_nothing() {
    for (when, event) in [("=100K", WRITE), ("=300ms -z", "return_two.o")] {
        let workload = Numbered::start();
        let recorder = workload.record(&format!("-m 4M --switch-output{when} -e {event}"));
        for _ in 0..4 {
            workload.make("2000 slowly");
            workload.0.send("2000 slowly");
            next_dump(&recorder);
            workload.0.await_stdout("done");
        }
        let messages = stop_recorder(recorder);
        assert_has(&messages, "16000 produced = 16000 recorded + 0 lost ]");
        assert_has(&messages, " MB perf.data.<timestamp> ");
        let files = stamped_files();
        assert_run(&files.iter().flat_map(|file| numbers(file)).collect::<Vec<_>>(), 1..=16000);
        agreed_numbers(&files[2]);
        sh("test ! -e perf.data && rm perf.data.*").ok();
    }
}

fn every_file_stands_alone() {
    // The second server is an orphan of the command's, and `cat` holds the command open.
    sh("mkfifo first second").ok();
    let command = "sh -c 'server 3 <first & (server 3 <second &); exec cat'";
    let recorder = spawn(format!(
        "probeline record --call-graph fp --switch-output -e legacy_maps.o/map:limit.value=1/ {command}"
    ));
    let inputs = spawn("exec 3>first 4>second; while read; do echo main >&3; echo child >&4; done");
    recorder.await_stdout("ready");
    recorder.await_stdout("ready");
    for _ in 0..2 {
        switch(&recorder);
    }
    inputs.send("");
    recorder.await_stdout("done");
    recorder.await_stdout("done");
    let file = switch(&recorder);
    sh(format!("mv {file} perf.data.kept")).ok();
    inputs.wait().ok();
    recorder.wait().ok();
    sh("mv perf.data.kept perf.data").ok();
    let text = agreed_script();
    assert_eq!(text.lines().filter(|line| line.starts_with("server ")).count(), 6, "{text}");
    assert_eq!(text.matches("(/usr/lib/x86_64-linux-gnu/libc.so.6)").count(), 12, "{text}");
    assert_has(&script(), "payload=[");
}

fn sizes_and_counts_are_capped() {
    let workload = Numbered::start();
    let recorder = workload.record(&format!("--switch-output --switch-max-files 3 -e {WRITE}"));
    for _ in 0..5 {
        workload.make(10);
        switch(&recorder);
    }
    stop_recorder(recorder);
    let kept: Vec<_> = stamped_files().iter().flat_map(|file| numbers(file)).collect();
    assert_run(&kept, 31..=50);

    sh("rm perf.data.*").ok();
    let total = "cat $(ls | grep -E '^perf.data(.[0-9]{16})?$') | wc -c";
    workload.make("0 endless");
    // The cap holds across restarts, after a kill too.
    for ending in [Signal::KILL, Signal::TERM, Signal::KILL] {
        let recorder = workload.record(&format!("--max-total-size 2M -m 16 -e {WRITE}"));
        for _ in 0..5 {
            next_dump(&recorder);
            recorder.signal(Signal::STOP);
            let bytes: u64 = sh(total).ok().stdout.trim().parse().unwrap();
            assert!(bytes <= 2 << 20, "{bytes}");
            recorder.signal(Signal::CONT);
        }
        recorder.signal(ending);
        assert_eq!(recorder.wait().signal, Some(ending));
    }
    sh("test ! -e perf.data.old").ok();

    let stopped =
        sh(format!("probeline record -p {} --max-size 1M -e {WRITE}", workload.0.pid())).ok();
    assert_has(&stopped.stderr, "perf size limit reached (");
    let bytes = std::fs::metadata("perf.data").unwrap().len();
    assert!((1 << 20..2 << 20).contains(&bytes), "{bytes}");
}

fn a_cap_deletes_only_the_files_of_capped_runs() {
    let record = |options| sh(format!("probeline record -e cs -m 16 {options} true")).ok();
    let capped = "--max-total-size 2M";
    record(capped);
    let ours = stamped_files().remove(0);
    // Its own file is kept by a new name. The others only have names like those of capped runs.
    sh(format!("cp {ours} kept; cp {ours} perf.data.2001010100000000")).ok();
    sh("chown nobody perf.data.2001010100000000; echo notes >perf.data.2001010100000001").ok();
    record("--switch-output");
    record("--max-total-size 2M -o other");
    sh("mv other.* perf.data.2001010100000002").ok();
    record("");
    sh("truncate -s 3M kept perf.data perf.data.*").ok();
    let mut others = stamped_files();
    others.retain(|name| *name != ours);
    let sums = |plain| sh(format!("cat kept {plain} {} | sha256sum", others.join(" "))).ok().stdout;
    let before = sums("perf.data");

    record(capped);
    record(capped);
    assert_eq!(sums("perf.data.old"), before);
    assert_eq!((others.len(), stamped_files().len()), (4, 6));
    assert!(!stamped_files().contains(&ours));
}

fn a_timestamp_leaves_earlier_recordings_alone() {
    write("perf.data", "newer");
    write("perf.data.old", "older");
    for options in ["", "--switch-output"] {
        let workload = Numbered::start();
        let recorder = workload.record(&format!("--timestamp-filename {options} -e {WRITE}"));
        if !options.is_empty() {
            switch(&recorder);
        }
        workload.make(10);
        assert_has(&stop_recorder(recorder), "'perf.data-2'");
        assert_run(&numbers(&stamped_files().pop().unwrap()), 1..=10);
        let left = sh("rm perf.data.2*; ls perf.data*; cat perf.data*").ok().stdout;
        assert_eq!(left, "perf.data\nperf.data.old\nnewerolder");
    }
}

fn another_recorders_file_gets_no_timestamp() {
    let workload = Numbered::start();
    let recorder = workload.record(&format!("--timestamp-filename -e {WRITE}"));
    workload.make(10);
    sh(format!("echo 3 | probeline record -e {WRITE} numbered")).ok();
    assert_has(&stop_recorder(recorder), "'perf.data' was moved or deleted");
    assert_run(&numbers("perf.data"), 1..=3);
    assert_run(&numbers("perf.data.old"), 1..=10);
}

fn switched_files_have_build_ids() {
    for (options, is_listed, is_cached) in [
        ("--switch-output -B", false, false),
        ("--timestamp-filename -N", true, false),
        ("--switch-output", true, true),
        ("--switch-output --no-no-buildid --no-no-buildid-cache", true, true),
    ] {
        sh(format!("rm -f perf.data.*; probeline record -e cpu-clock {options} spin 50")).ok();
        let listed = sh(format!("perf buildid-list -i {}", stamped_files()[0])).ok().stdout;
        assert_eq!(listed.contains("/usr/bin/spin"), is_listed, "{options}");
        let copy = "~/.debug/.probeline/$(probeline buildid-list -i /usr/bin/spin)/elf";
        assert_eq!(
            sh(format!("cmp /usr/bin/spin {copy}")).status == Some(0),
            is_cached,
            "{options}"
        );
    }
    if kernel() < (5, 12) {
        return; // Its mappings cannot have build ids.
    }
    sh("probeline record -e cpu-clock --buildid-mmap spin 50").ok();
    assert_has(
        &sh("perf-6.12 script --show-mmap-events | grep /usr/bin/spin | grep MMAP2").ok().stdout,
        " <",
    );
}

fn five_hundred_switches_take_no_more_room() {
    let _churn = spawn("while :; do /usr/bin/true; done");
    let events = "-e sched:sched_process_exec/overwrite/ -e sched:sched_process_fork";
    let recorder =
        start_recorder(&format!("-a -m 16 --switch-output --switch-max-files 2 {events}"));
    // The least of several looks, since a file is being finished or /proc read during some.
    let usage_over = |switches| {
        let usage = |_| {
            switch(&recorder);
            let status =
                std::fs::read_to_string(format!("/proc/{}/status", recorder.pid())).unwrap();
            let kib = status
                .split("RssAnon:")
                .nth(1)
                .and_then(|rest| rest.split_whitespace().next()?.parse::<u64>().ok());
            (
                kib.unwrap(),
                std::fs::read_dir(format!("/proc/{}/fd", recorder.pid())).unwrap().count(),
            )
        };
        (0..switches).map(usage).reduce(|a, b| (a.0.min(b.0), a.1.min(b.1))).unwrap()
    };
    let [_, early, _, late] = [150, 50, 250, 50].map(usage_over);
    assert!(late.0 < early.0 + 2048 && late.1 <= early.1, "{early:?} {late:?}");
    stop_recorder(recorder);
    assert_eq!(stamped_files().len(), 2);
}

/// A command that copies its file, and then ends with the status that it reads from `gate`.
fn write_gated_command() {
    let lines = [
        "#!/bin/sh",
        r#"cp "$2" "$3" && ls -l /proc/$$/fd >descriptors"#,
        r#"echo "took $1 $2""#,
        "read status <gate",
        r#"exit "$status""#,
    ];
    write("ship", lines.join("\n"));
    sh("chmod +x ship && mkfifo gate").ok();
}

fn a_command_gets_each_file_and_holds_nothing_up() {
    write_gated_command();
    // While this holds the FIFO open, no line is lost between two runs of the command.
    let gate = spawn("exec cat 1<>gate");
    let workload = Numbered::start();
    let recorder = workload.record(&format!(
        "-e {WRITE} --switch-output --switch-max-files 2 --switch-command './ship $HOME {{}} {{}}.copy'"
    ));
    let next_file = || {
        workload.make(10);
        switch(&recorder)
    };
    let first = next_file();
    let took = recorder.await_stderr("took $HOME /");
    assert!(took.trim_end().ends_with(&first), "{took}");
    let descriptors = sh("cat descriptors").ok().stdout;
    assert!(!descriptors.contains("anon_inode") && !descriptors.contains("perf.data"));

    // The command is stuck. Files go on being finished, and the second is deleted before its turn.
    let [second, third, fourth] = [(); 3].map(|()| next_file());
    gate.send("3");
    assert_has(&recorder.await_stderr(&format!("failed for '{first}'")), "exit status: 3");
    assert_has(
        &recorder.await_stderr(&format!("failed for '{second}'")),
        "deleted before its turn",
    );
    recorder.await_stderr(&third);
    gate.send("0\n0\n0");
    let messages = stop_recorder(recorder);
    assert_has(&messages, "40 produced = 40 recorded + 0 lost ]");
    assert_has(&messages, "--switch-command failed for 2 of 5 files");
    for (file, expected) in [(first, 1..=10), (third, 21..=30), (fourth, 31..=40)] {
        assert_run(&numbers(&format!("{file}.copy")), expected);
    }
    assert_eq!(sh("ls *.copy").ok().stdout.lines().count(), 4);
}

fn a_stopped_run_waits_for_its_command_until_a_second_signal() {
    write_gated_command();
    let gate = spawn("exec cat 1<>gate");
    let workload = Numbered::start();
    let options = "-e cs --timestamp-filename --switch-command './ship last {} copy'";
    let stopped = || {
        let recorder = workload.record(options);
        recorder.signal(Signal::TERM);
        recorder.await_stderr("took last");
        recorder
    };
    let patient = stopped();
    gate.send("4");
    assert_has(&patient.wait().stderr, "exit status: 4");

    let hurried = stopped();
    hurried.signal(Signal::TERM);
    hurried.await_stderr("gave up waiting");
    gate.send("0");
    assert_eq!(hurried.wait().signal, Some(Signal::TERM));
}

fn commands_steer_a_run() {
    sh("mkfifo control acks").ok();
    let tell = |command: &str| {
        assert_eq!(
            sh(format!("echo '{command}' > control; head -c 5 acks")).ok().stdout,
            "ack\n\0"
        );
    };
    for (event, channel) in
        [(WRITE, "fifo:control,acks"), ("return_two.o", "fd:7,8 7<>control 8<>acks")]
    {
        let workload = Numbered::start();
        let pid = workload.0.pid();
        let recorder = spawn(format!(
            "exec probeline record -p {pid} --overwrite -D -1 -e {event} --control {channel}"
        ));
        recorder.await_stderr("Events disabled");
        for command in ["ping", "enable", "disable", &format!("enable {WRITE}")] {
            tell(command);
            workload.make(10);
        }
        let expected: Vec<_> = (11..=20).chain(31..=45).collect();
        tell("snapshot");
        assert_numbers(&numbers("perf.data"), &expected[..20]);
        workload.make(5);
        sh("echo nonsense > control").ok();
        tell("evlist -F");
        tell("stop");
        let messages = recorder.wait().ok().stderr;
        assert_has(&messages, "unknown control command 'nonsense'");
        assert_has(&messages, &format!("{WRITE}: sample_period=1\n"));
        assert_numbers(&agreed_numbers("perf.data"), &expected);
    }
}

fn a_delay_leaves_out_the_start() {
    for event in [WRITE, "return_two.o"] {
        sh(format!("echo 10 | probeline record -D 3600000 -e {event} numbered")).ok();
        assert_numbers(&numbers("perf.data"), &[]);

        let start = Instant::now();
        let recorder = spawn(format!("probeline record -D 2000 -e {event} numbered"));
        recorder.await_stderr("Events enabled");
        assert!(start.elapsed() >= Duration::from_secs(2));
        recorder.send("10");
        recorder.wait().ok();
        assert_run(&numbers("perf.data"), 1..=10);
        assert!(script().lines().all(|line| line.trim_start().starts_with("numbered ")));
    }
    let messages = sh("probeline record -D 0-50,100-150 -e cs sleep 1000").ok().stderr;
    assert!(messages.starts_with("Events disabled\nEvents enabled\n[ perf record: "), "{messages}");
}

fn compressed_files_are_read_by_all() {
    let workload = "sh -c 'echo 20000 | exec numbered'";
    let record = |options| format!("probeline record -m 8M -e {WRITE}/no-inherit/ -e cs {options}");
    let messages = sh(format!("echo 20000 | {} numbered", record("-gz3 -o perf.data"))).ok().stderr;
    assert_has(&messages, ", compressed (original ");
    assert_run(&agreed_numbers("perf.data"), 1..=20000);
    assert!(std::fs::metadata("perf.data").unwrap().len() < 20000 * 30);
    assert_has(&sh("perf report --header-only").ok().stdout, "compressed : Zstd, level = 3");

    sh(format!("{} {workload} > piped", record("-z -o-").replace("/no-inherit/", ""))).ok();
    for reader in ["probeline", "perf", "perf-6.12"] {
        let text = sh(format!("cat piped | {reader} script -i- | grep ' numbered '")).ok().stdout;
        assert_run(&numbers_in(&text), 1..=20000);
    }
}

fn options_that_cannot_work_are_refused() {
    sh("touch plain; mkfifo theirs; chown nobody theirs").ok();
    for (options, expected) in [
        ("--switch-output -o-", "can be neither switched"),
        ("--switch-output=10", "expected signal, a size"),
        ("--switch-max-files 3", "requires --switch-output"),
        ("--switch-command true", "requires --switch-output"),
        ("--switch-output --switch-command absent", "not an executable file"),
        ("--trigger-after 1s", "--switch-output-event"),
        ("--trigger syscall-counts", "can never pull the trigger"),
        ("--max-total-size 1M", "must be at least "),
        ("-D -1", "only --control can start"),
        ("--control fifo:plain", "it is not a FIFO"),
        ("--control fifo:theirs", "it is another user's"),
        ("--control fd:3", "cannot use '3'"),
        ("-z23", "0..=22"),
        ("--overwrite -m 512G", "cannot map 2 rings of"),
    ] {
        assert_has(
            &sh(format!("probeline record -e cs {options} touch ran")).fails().stderr,
            expected,
        );
        sh("test ! -e ran && test ! -e perf.data").ok();
    }
}
