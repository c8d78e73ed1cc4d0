//! Kills, full disks, overload and CPUs that come and go.

use probeline_kernel_tests::*;

use crate::numbered::*;
use crate::reading::*;

cases![
    a_hundred_kills_leave_whole_files => 1500,
    a_quiet_event_reaches_the_file_unasked,
    a_full_disk_leaves_a_whole_file,
    a_killed_perfs_file_is_read_as_far_as_it_can_be,
    a_one_page_ring_accounts_for_every_event,
    a_cpu_that_returns_is_recorded_again,
    the_targets_exit_ends_a_flight,
];

fn a_hundred_kills_leave_whole_files() {
    let (mut random, mut with_samples) = (fastrand::Rng::with_seed(5), 0);
    for round in 0..100 {
        let options = ["", "-z", "--switch-output=64K"][round % 3];
        let workload = Numbered::start();
        let recorder = workload.record(&format!("-m 16 {options} -e {WRITE}"));
        workload.make(format!("{} slowly", random.u32(..3000)));
        // The kill comes while the recorder is busy.
        workload.0.send("1000 slowly");
        recorder.signal(Signal::KILL);
        assert_eq!(recorder.wait().signal, Some(Signal::KILL));
        workload.0.signal(Signal::KILL);

        // Between two renames there is no live file, and then the last finished one stands in.
        let read = |reader: &str, files: &str| {
            sh(format!("for f in {files}; do {reader} script -F trace -i $f || exit; done")).ok()
        };
        let (live, perf) = ("$(ls -t perf.data* | head -1)", ["perf", "perf-6.12"][round % 2]);
        let [theirs, own] = [perf, "probeline"].map(|reader| read(reader, live));
        assert_numbers(&numbers_in(&theirs.stdout), &numbers_in(&own.stdout));
        let ours = if round % 3 == 2 { read("probeline", "perf.data*") } else { own };
        let mut found = numbers_in(&ours.stdout);
        found.sort_unstable();
        assert!(found.is_sorted_by(|a, b| a < b));
        if !ours.stderr.contains("warning: lost") {
            assert_run(&found, 1..=found.len() as u64);
        }
        with_samples += u32::from(!found.is_empty());
        sh("rm perf.data*").ok();
    }
    assert!(with_samples >= 20, "{with_samples}");
}

fn a_quiet_event_reaches_the_file_unasked() {
    let workload = Numbered::start();
    let recorder = workload.record("-g -e return_two.o");
    workload.make(7);
    while numbers("perf.data").len() < 7 {}
    recorder.signal(Signal::KILL);
    assert_eq!(recorder.wait().signal, Some(Signal::KILL));
    assert_run(&agreed_numbers("perf.data"), 1..=7);
    let read = sh("probeline script").ok();
    assert_has(&read.stdout, " main+0x");
    assert_has(&read.stderr, "the recorder was killed or is still running");
    assert_has(
        &sh("probeline report --stats").ok().stdout,
        "7 recorded + 0 lost + an unknown number",
    );
    for perf in ["perf", "perf-6.12"] {
        assert_has(
            &sh(format!("{perf} report --stdio --header")).ok().stdout,
            "Event count (approx.): 7\n",
        );
    }
}

fn a_full_disk_leaves_a_whole_file() {
    let record = format!(
        "echo 100000 slowly | probeline record -m 32 -o small/perf.data -e {WRITE} numbered"
    );
    let script = format!(
        "mount -t tmpfs -o size=600k none small; {record}; echo status $?; cp small/perf.data ."
    );
    let run = sh(format!("mkdir small; unshare -m sh -c '{script}'")).ok();
    assert_has(&run.stdout, "status 255");
    assert_has(&run.stderr, "No space left on device");
    assert_has(&run.stderr, "whole up to its last flush");
    let found = agreed_numbers("perf.data");
    assert!(found.len() > 2000 && found[0] == 1 && found.is_sorted_by(|a, b| a < b));
}

fn a_killed_perfs_file_is_read_as_far_as_it_can_be() {
    let workload = Numbered::start();
    sh("mkfifo control acks").ok();
    let pid = workload.0.pid();
    let perf = spawn(format!(
        "perf record -o perf.data -p {pid} -m 1M -e {WRITE} --no-buffering --control fifo:control,acks"
    ));
    let ping = || sh("for i in 1 2; do echo ping > control; head -c 5 acks; done").ok();
    ping();
    workload.make(50);
    ping();
    perf.signal(Signal::KILL);
    assert_eq!(perf.wait().signal, Some(Signal::KILL));
    let read = sh("probeline script").fails();
    assert_run(&numbers_in(&read.stdout), 1..=50);
    assert_eq!(samples_of(WRITE, &read.stdout), 50);
    assert_has(&read.stderr, "did not finish the file");
    assert_has(&sh("probeline report --stdio").fails().stdout, "# Samples: 50 ");
}

fn a_one_page_ring_accounts_for_every_event() {
    for options in
        [&format!("-e {WRITE}"), "-e return_two.o", "-e return_two.o --switch-output=100ms"]
    {
        let workload = Numbered::start();
        let recorder = workload.record(&format!("-m 1 {options}"));
        workload.make(60000);
        // No later record reports this last loss.
        recorder.signal(Signal::STOP);
        workload.make(1000);
        recorder.signal(Signal::INT);
        recorder.signal(Signal::CONT);
        let messages = recorder.wait().stderr;
        assert_has(&messages, "use larger rings, such as -m 4");

        let files =
            if options.contains("switch") { stamped_files() } else { vec!["perf.data".into()] };
        let found: Vec<_> = files.iter().flat_map(|file| numbers(file)).collect();
        assert!(found.is_sorted_by(|a, b| a < b));
        let sum =
            format!("61000 produced = {} recorded + {} lost", found.len(), 61000 - found.len());
        assert_has(&messages, &sum);
        let stats: String = files
            .iter()
            .map(|file| sh(format!("probeline report --stats -i {file}")).ok().stdout)
            .collect();
        let produced = stats
            .split(" produced = ")
            .filter_map(|before| before.rsplit(' ').next()?.parse::<u64>().ok());
        assert_eq!(produced.sum::<u64>(), 61000, "{stats}");
        assert_has(&stats, " -m");
    }
}

fn a_cpu_that_returns_is_recorded_again() {
    let set = |state| format!("echo {state} > /sys/devices/system/cpu/cpu1/online");
    let large = format!("-a -e {WRITE} --filter 'count == 8192'");
    for (options, starts_offline) in [
        (&*large, false),
        ("-a -e large_writes.o --overwrite", false),
        (&large, true),
        ("-a -e large_writes.o", true),
    ] {
        sh(set(u8::from(!starts_offline))).ok();
        let recorder = start_recorder(options);
        sh(format!("{}; writes 20 3; {}", set(0), set(1))).ok();
        recorder.await_stderr("note: CPU 1 has come online");
        sh("taskset -c 1 writes 20 5").ok();
        let messages = stop_recorder(recorder);
        assert_eq!(
            messages.contains("missed as a CPU came online"),
            options == large,
            "{messages}"
        );
        assert_eq!(
            sh("probeline script").ok().stderr.contains("that came online"),
            options == large
        );
        let text = agreed_script();
        assert_eq!(["[000]", "[001]"].map(|cpu| text.matches(cpu).count()), [3, 5], "{text}");
    }

    // A task's own events need no reopening.
    let command = format!("{}; {}; exec taskset -c 1 writes 20 5", set(0), set(1));
    sh(format!("probeline record -e {WRITE} --filter 'count == 8192' sh -c '{command}'")).ok();
    assert_eq!(samples_of(WRITE, &script()), 5);
}

fn the_targets_exit_ends_a_flight() {
    let workload = Numbered::start();
    let recorder = workload.record(&format!("--overwrite --switch-output -e {WRITE}"));
    workload.make(9);
    workload.0.wait().ok();
    recorder.wait().ok();
    assert_run(&agreed_numbers(&stamped_files()[0]), 1..=9);
}
