//! A run always ends when it is told to, and leaves the machine as it found it.

use probeline_kernel_tests::*;

use crate::confinement::Cgroups;
use crate::reading::*;

cases![
    nothing_holds_the_cgroup_or_the_mount,
    a_stalled_reader_does_not_keep_the_run,
    a_slow_reader_gets_the_whole_recording,
    a_command_that_ignores_signals_does_not_keep_the_run,
    a_cgroups_recording_names_no_outsider,
    a_process_that_joins_a_cgroup_is_named,
];

fn nothing_holds_the_cgroup_or_the_mount() {
    let events = "-e 'syscalls:sys_enter_[a-c]*' -e 'exec=disk/orders;place_order' -e keep_forks.o";
    for command in ["record", "stat", "record -a"] {
        let steps = format!(
            "mkdir -p disk /sys/fs/cgroup/own; mount -t tmpfs none disk; cp /usr/bin/orders disk
            (echo $BASHPID >/sys/fs/cgroup/own/cgroup.procs; exec probeline {command} {events} disk/orders)
            umount disk; rmdir /sys/fs/cgroup/own"
        );
        write("steps", steps);
        sh("bash -e steps").ok();
    }
}

/// A command that fills any pipe with its events, and then tells its id and waits.
const FLOOD: &str = "sh -c 'writes 20000; echo $$ >pid; exec sleep 1000'";

fn a_stalled_reader_does_not_keep_the_run() {
    let recording = format!("record -o- -e {WRITE} {FLOOD} >pipe");
    let tracing = format!("trace -e write {FLOOD} 2>pipe");
    for (run, signals) in [
        (&recording, &[Signal::TERM][..]),
        (&recording, &[Signal::INT, Signal::INT]),
        (&tracing, &[Signal::TERM]),
    ] {
        sh("rm -f pipe pid; mkfifo pipe pid").ok();
        let _reader = spawn("exec sleep 1000 <pipe");
        let recorder = spawn(format!("exec probeline {run}"));
        let command = sh("cat pid").ok().stdout;
        for &signal in signals {
            recorder.signal(signal);
            await_delivery(&recorder);
        }
        assert_eq!(recorder.wait().signal, Some(signals[0]));
        let state = format!("/proc/{}/status", command.trim());
        sh(format!("while grep -sq '^State:.[^Z]' {state}; do :; done")).ok();
    }
}

/// The reader takes 16 KiB ten times a second, so the last snapshot needs several seconds.
fn a_slow_reader_gets_the_whole_recording() {
    sh("mkfifo pipe pid").ok();
    let piece = "dd bs=16k count=1 iflag=fullblock status=none | tee -a copy | wc -c";
    let reader = spawn(format!("while [ $({piece}) != 0 ]; do sleep 0.1; done <pipe"));
    let command = "sh -c 'writes 20000; echo >pid; exec sleep 1000'";
    let recorder =
        spawn(format!("exec probeline record -o- --overwrite -m 256 -e {WRITE} {command} >pipe"));
    sh("cat pid").ok();
    recorder.signal(Signal::TERM);
    assert_has(&recorder.wait().stderr, "Captured and wrote");
    reader.wait().ok();
    assert!(!sh("probeline script -i copy").ok().stderr.contains("finish"));
}

/// Waits until a process has taken its signals, since two that are pending count as one.
fn await_delivery(process: &Background) {
    sh(format!("while grep -sq '^ShdPnd:.*[1-9a-f]' /proc/{}/status; do :; done", process.pid()))
        .ok();
}

fn a_command_that_ignores_signals_does_not_keep_the_run() {
    let command = "sh -c 'trap \"\" TERM; writes 100; echo done; exec sleep 1000'";
    let recorder = spawn(format!("probeline record -e large_writes.o {command}"));
    recorder.await_stdout("done");
    recorder.signal(Signal::TERM);
    let run = recorder.wait();
    assert_eq!(run.signal, Some(Signal::TERM));
    assert_has(&run.stderr, "perf.data (10 samples) ]");
}

fn a_cgroups_recording_names_no_outsider() {
    let _cgroups = Cgroups::new();
    sh("cp /usr/bin/server outsider; cp /usr/bin/writes latecomer").ok();
    let outsider = spawn("./outsider 1");
    outsider.await_stdout("ready");
    let workload = "sh -c './latecomer 10; within a writes 30'";
    for options in ["", "--overwrite", "--tail-synthesize", "-e runqueue-latency", "--buildid-all"]
    {
        // The recording has its own command line.
        write("workload", workload);
        sh(format!("probeline record -g -e {WRITE} {options} -G a sh workload")).ok();
        assert_eq!(samples_of(WRITE, &sh("probeline script --comms writes").ok().stdout), 30);
        let found = sh("grep -a -o 'outsider\\|latecomer' perf.data || true").ok().stdout;
        assert_eq!(found, "", "{options}");
    }
}

fn a_process_that_joins_a_cgroup_is_named() {
    let _cgroups = Cgroups::new();
    for options in ["", "--overwrite"] {
        let server = spawn("server 10");
        server.await_stdout("ready");
        let recorder = start_recorder(&format!("-g -e {WRITE} {options} -G a"));
        write("/sys/fs/cgroup/a/cgroup.procs", server.pid().to_string());
        server.send("main");
        server.await_stdout("done");
        stop_recorder(recorder);
        let text = sh("probeline script --comms server").ok().stdout;
        assert_eq!(samples_of(WRITE, &text), 10, "{options}");
        assert_has(&text, " write+0x");
        server.wait().ok();
    }
}
