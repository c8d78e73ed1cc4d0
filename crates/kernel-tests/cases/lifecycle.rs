//! How a recording starts and ends, where it goes, and what it loses.

use probeline_kernel_tests::*;

use crate::reading::*;

cases![
    the_commands_ending_is_ours,
    signals_finish_the_file,
    the_previous_recording_is_kept,
    pipes_are_read_by_all,
    a_closed_pipe_ends_the_run_quietly,
    every_lost_sample_is_counted,
    another_users_link_is_not_followed,
];

fn the_commands_ending_is_ours() {
    assert_eq!(sh("probeline record -e cs sh -c 'exit 7'").status, Some(7));
    assert_eq!(sh("probeline record -e cs sh -c 'kill -USR1 $$'").signal, Some(Signal::USR1));
    let run = sh("probeline record -q -e cycles echo -a --quiet").ok();
    assert_eq!((&*run.stdout, &*run.stderr), ("-a --quiet\n", ""));
    // The command gets our surroundings, and nothing of ours.
    // The C library keeps signal 33 for itself, so only the first 32 are compared.
    let surroundings =
        "sh -c 'ls /proc/self/fd; ulimit -n; grep ^Sig[BI] /proc/self/status | cut -c -8,17-'";
    let recorded = sh(format!("probeline record -e large_writes.o {surroundings}")).ok().stdout;
    assert_eq!(recorded, sh(surroundings).ok().stdout);
}

fn signals_finish_the_file() {
    for signal in [Signal::INT, Signal::TERM, Signal::HUP] {
        let recorder = spawn(
            "probeline record -e large_writes.o sh -c 'writes 100; echo done; exec sleep 1000'",
        );
        recorder.await_stdout("done");
        recorder.signal(Signal::USR2);
        recorder.signal(signal);
        recorder.await_stderr("[ perf record: Woken up ");
        recorder.await_stderr("perf.data (10 samples) ]");
        // The recorder passes SIGTERM on to the command, and ends as that does.
        assert_eq!(recorder.wait().signal, Some(Signal::TERM));
        assert_eq!(sh("perf script").ok().stdout.lines().count(), 10);
    }
}

fn the_previous_recording_is_kept() {
    sh("probeline record -e return_two.o writes 1; probeline record -e return_two.o writes 2").ok();
    let lines = |file| sh(format!("probeline script -i {file}")).ok().stdout.lines().count();
    assert_eq!((lines("perf.data"), lines("perf.data.old")), (2, 1));
    assert_eq!(sh("stat -c %a perf.data").ok().stdout, "600\n");

    let run = sh("probeline record -e return_two.o no-such-command");
    assert_eq!(run.status, Some(255));
    assert_has(&run.stderr, "cannot run 'no-such-command': No such file or directory");
    assert_eq!((lines("perf.data"), lines("perf.data.old")), (2, 1));
    assert!(!sh("ls -A").ok().stdout.contains(".probeline"));

    sh("probeline record -e cs -o /dev/null true; test -c /dev/null").ok();
    // A pipe that carries the messages too is a log, not a reader.
    sh("probeline record -e return_two.o writes 3 2>&1 | cat").ok();
    assert_eq!(lines("perf.data"), 3);
}

fn pipes_are_read_by_all() {
    let run =
        sh("probeline record -o- -e cycles:u sh -c 'echo hello; spin 100' | probeline script -i-")
            .ok();
    assert_has(&run.stdout, " spin_inner+0x");
    assert_has(&run.stderr, "hello\n");
    assert_has(&run.stderr, " MB - ]");

    sh("probeline record -g -e large_writes.o -e old_names.o forks 3 5 | cat > piped").ok();
    for reader in ["probeline", "perf", "perf-6.12"] {
        let text = sh(format!("cat piped | {reader} script -i-")).ok().stdout;
        assert_eq!(
            [WRITE, "perf_bpf_probe:fork"].map(|event| samples_of(event, &text)),
            [15, 3],
            "{reader}"
        );
        assert_has(&text, " kernel_clone");
        assert_has(
            &sh(format!("cat piped | {reader} evlist -v -i-")).ok().stdout,
            "sample_type: IP|TID",
        );
    }
    for perf in ["perf", "perf-6.12"] {
        assert_has(
            &sh(format!("cat piped | {perf} report --stdio -i-")).ok().stdout,
            "Event count (approx.): 15\n",
        );
    }
}

fn a_closed_pipe_ends_the_run_quietly() {
    let run = sh("probeline record -o- -e cpu-clock spin 1000000 | head -c 20000 >/dev/null");
    assert_eq!((run.status, &*run.stderr), (Some(128 + 13), ""));
}

fn every_lost_sample_is_counted() {
    for event in [WRITE, "return_two.o"] {
        // The recorder is stopped while the ring overflows, and no later record reports the loss.
        let server = spawn("server 5000");
        server.await_stdout("ready");
        let recorder = start_recorder(&format!("-m 1 -e {event} -p {}", server.pid()));
        recorder.signal(Signal::STOP);
        server.send("main");
        server.await_stdout("done");
        recorder.signal(Signal::INT);
        recorder.signal(Signal::CONT);
        let messages = recorder.wait().stderr;

        let read = sh("probeline script").ok();
        let lost = 5000 - samples_of(WRITE, &read.stdout);
        assert!(lost > 4000);
        assert_has(&messages, &format!("warning: lost {lost} samples of {WRITE}"));
        assert_has(&read.stderr, &lost.to_string());
        assert_has(
            &sh("perf report --stdio").ok().stdout,
            &format!("Total Lost Samples: {lost}\n"),
        );
    }
}

fn another_users_link_is_not_followed() {
    sh("echo precious > target; ln -s target theirs; chown -h nobody theirs").ok();
    assert_has(&sh("probeline record -e cs -o theirs true").fails().stderr, "another user's link");
    assert_eq!(sh("cat target").ok().stdout, "precious\n");

    sh("mkfifo ~/.perfconfig; chown nobody ~/.perfconfig").ok();
    let messages = sh("probeline record --dry-run -e large_writes.c").ok().stderr;
    assert_has(&messages, ".perfconfig is ignored, because another user can write it");

    sysctl("kernel.perf_event_paranoid", 2);
    sh("echo mine > /tmp/roots.data").ok();
    let refused = sh_as_nobody("probeline record -e cs:u -o /tmp/roots.data echo ran").fails();
    assert_eq!(refused.stdout, "");
    assert_has(&refused.stderr, "'/tmp/roots.data' is another user's");
}
