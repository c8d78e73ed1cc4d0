//! The events stay with the target wherever it goes, or the gap is shown.

use probeline_kernel_tests::*;

use crate::numbered::next_dump;
use crate::reading::*;

cases![
    threads_born_while_attaching_count_once,
    children_born_while_attaching_have_names,
    a_thread_that_execs_is_followed,
    root_follows_a_set_uid_program,
    a_set_uid_program_keeps_its_name_system_wide,
    a_user_is_told_of_a_set_uid_program,
    set_uid_programs_are_followed_in_flat_resources,
    a_task_is_recorded_on_a_cpu_that_was_offline,
    counting_and_a_late_recorder_notice_a_cpu,
    exits_are_recorded,
    twin_events_keep_their_own_samples,
    common_pid_is_the_namespaces,
    a_damaged_offset_is_not_used,
];

const BOTH: &str = "-e return_two.o/name=selected/ -e syscalls:sys_enter_write/name=plain/";

fn both_counts(text: &str) -> [usize; 2] {
    ["selected", "plain"].map(|event| samples_of(event, text))
}

/// Lets the workers of a `spawner` write, and returns their number.
fn release(spawner: Background) -> usize {
    spawner.send("go");
    let line = spawner.await_stdout("workers ");
    spawner.wait().ok();
    line["workers ".len()..].parse().expect("a count")
}

fn threads_born_while_attaching_count_once() {
    for _ in 0..3 {
        let spawner = spawn("spawner threads");
        spawner.await_stdout("ready");
        let recorder = start_recorder(&format!("{BOTH} -p {}", spawner.pid()));
        let workers = release(spawner);
        assert_none_lost(&recorder.wait().ok().stderr);
        assert_eq!(both_counts(&script()), [workers; 2]);
    }
    let spawner = spawn("spawner threads");
    spawner.await_stdout("ready");
    let timer = "sh -c 'echo counting >&2; exec sleep 1000'";
    let counter = spawn(format!("probeline stat -x, -e {WRITE} -p {} -- {timer}", spawner.pid()));
    counter.await_stderr("counting");
    let workers = release(spawner);
    assert_has(&counter.wait().stderr, &format!("\n{workers},,{WRITE}"));
}

fn children_born_while_attaching_have_names() {
    let spawner = spawn("spawner processes");
    spawner.await_stdout("ready");
    let recorder = start_recorder(&format!("{BOTH} -p {}", spawner.pid()));
    release(spawner);
    recorder.wait().ok();
    // Those from before the recorder's start are not the target's.
    let text = script();
    let [selected, plain] = both_counts(&text);
    assert!(plain > 0 && selected == plain, "{text}");
    assert!(text.lines().all(|line| line.trim_start().starts_with("spawner ")), "{text}");
}

fn a_thread_that_execs_is_followed() {
    for option in ["-p", "-t"] {
        let target = spawn("reexec writes 7");
        target.await_stdout("ready");
        let recorder = start_recorder(&format!("{BOTH} {option} {}", target.tids()[1]));
        target.send("go");
        target.wait().ok();
        assert_none_lost(&recorder.wait().ok().stderr);
        assert_eq!(both_counts(&script()), [7; 2], "{option}");
    }
}

/// Makes a copy of a workload that runs as this user.
fn set_uid_copy(workload: &str, user: &str) {
    sh(format!("cp /usr/bin/{workload} {user}s && chown {user} {user}s && chmod 4755 {user}s"))
        .ok();
}

fn root_follows_a_set_uid_program() {
    set_uid_copy("server", "nobody");
    let serve = |server: &Background, recorder: &Background| {
        recorder.await_stderr("has started a set-uid program, and is recorded again");
        for place in ["main", "thread", "new-thread", "child"] {
            server.send(place);
            server.await_stdout("done");
        }
    };
    let check = |messages: &str| {
        assert_has(messages, "plain: 40 recorded + an unknown number missed after a set-uid exec");
        let read = sh("probeline script").ok();
        assert_eq!(both_counts(&read.stdout), [40; 2]);
        assert_has(&read.stderr, "'plain' missed an unknown number of samples after a set-uid");
        let by_perf = sh("perf script -F comm").ok().stdout;
        let names = [&read.stdout, &by_perf].into_iter().flat_map(|text| text.lines());
        assert!(names.into_iter().all(|line| line.trim_start().starts_with("nobodys")));
    };
    for command in ["./nobodys 10", "sh -c './nobodys 10; true'"] {
        let recorder = spawn(format!("probeline record {BOTH} {command}"));
        serve(&recorder, &recorder);
        check(&recorder.wait().ok().stderr);
    }

    let target = spawn("reexec ./nobodys 10");
    target.await_stdout("ready");
    let recorder = start_recorder(&format!("{BOTH} -p {}", target.pid()));
    target.send("go");
    serve(&target, &recorder);
    target.wait().ok();
    check(&recorder.wait().ok().stderr);

    let counter = spawn(format!("probeline stat -x, -e {WRITE} sh -c './nobodys 10; true'"));
    serve(&counter, &counter);
    let messages = counter.wait().ok().stderr;
    assert_has(&messages, &format!("\n40,,{WRITE}"));
    assert_has(&messages, "missed after a set-uid exec");
}

fn a_set_uid_program_keeps_its_name_system_wide() {
    set_uid_copy("writes", "nobody");
    let run = sh(format!("probeline record -a -e {WRITE} --filter 'count == 8192' ./nobodys 50"));
    assert_none_lost(&run.ok().stderr);
    assert_eq!(samples_of(WRITE, &sh("probeline script --comms nobodys").ok().stdout), 5);
}

fn a_user_is_told_of_a_set_uid_program() {
    sysctl("kernel.perf_event_paranoid", 2);
    set_uid_copy("faults", "root");
    sh("mv roots /tmp/roots").ok();
    let gap = "missed after a set-uid exec";
    let run = sh_as_nobody("probeline record -e faults:u -c 1 sh -c '/tmp/roots; true'").ok();
    assert_has(&run.stderr, gap);
    assert!(!run.stderr.contains(" 0 lost"), "{}", run.stderr);
    assert_has(&sh_as_nobody("probeline report --stats").ok().stdout, gap);
    assert_has(&sh_as_nobody("probeline stat -e faults:u /tmp/roots").ok().stderr, gap);
    assert!(!sh_as_nobody("probeline stat -e faults:u faults").ok().stderr.contains(gap));
    sh("rm /tmp/roots").ok();

    // The process goes on, so each file lacks its samples.
    set_uid_copy("server", "root");
    sh("mv roots /tmp/roots").ok();
    let as_nobody = "setpriv --reuid 65534 --regid 65534 --clear-groups";
    let options = "-N --switch-output -e faults:u -c 1 -o ../nobody/perf.data";
    let recorder = spawn(format!("exec {as_nobody} probeline record {options} /tmp/roots 1"));
    recorder.await_stderr("is no longer recorded");
    for _ in 0..2 {
        recorder.signal(Signal::USR2);
        let stats = sh(format!("probeline report -f --stats -i {}", next_dump(&recorder)));
        assert_has(&stats.ok().stdout, gap);
    }
    recorder.wait().ok();
    sh("rm /tmp/roots").ok();
}

/// Nothing but the records of tasks wakes a flight recorder.
fn set_uid_programs_are_followed_in_flat_resources() {
    set_uid_copy("server", "nobody");
    let shell = spawn("echo ready; while read -r _; do head -1 | ./nobodys 1; echo ended; done");
    shell.await_stdout("ready");
    let recorder = start_recorder(&format!("--overwrite {BOTH} -p {}", shell.pid()));
    let descriptors = [(); 5].map(|()| {
        shell.send("");
        recorder.await_stderr("is recorded again");
        let count = sh(format!("ls /proc/{}/fd | wc -l", recorder.pid())).ok().stdout;
        shell.send("main");
        shell.await_stdout("ended");
        count.trim().parse::<usize>().expect("a number")
    });
    stop_recorder(recorder);
    // Each program takes at least two events on two CPUs, and an anchor.
    assert!(descriptors[4] < descriptors[1] + 5, "{descriptors:?}");
    // In each round, head, the program and the shell write once.
    assert_eq!(both_counts(&script()), [15; 2]);
}

/// The command that takes CPU 1 offline, or brings it back.
fn set_online(is_online: bool) -> String {
    format!("echo {} > /sys/devices/system/cpu/cpu1/online", u8::from(is_online))
}

fn a_task_is_recorded_on_a_cpu_that_was_offline() {
    sh(set_online(false)).ok();
    let command = format!("{}; exec taskset -c 1 writes 20 5", set_online(true));
    let run = sh(format!("probeline record -e {WRITE} --filter 'count == 8192' sh -c '{command}'"));
    sh(set_online(true)).ok();
    assert_has(&run.ok().stderr, "5 produced = 5 recorded + 0 lost");
    assert_eq!(agreed_script().matches("[001]").count(), 5);
}

fn counting_and_a_late_recorder_notice_a_cpu() {
    let (large, gap) = (format!("-a -e {WRITE} --filter 'count == 8192'"), "as a CPU came online");
    let flap = format!("{}; {}", set_online(false), set_online(true));
    let command = format!("writes 20 3; {flap}; read -r _; taskset -c 1 writes 20 5");
    let counter = spawn(format!("probeline stat -x, {large} sh -c '{command}'"));
    counter.await_stderr("CPU 1 has come online");
    counter.send("go");
    let messages = counter.wait().ok().stderr;
    assert_has(&messages, &format!("\n8,,{WRITE}"));
    assert_has(&messages, gap);

    let recorder = start_recorder(&large);
    recorder.signal(Signal::STOP);
    sh(format!("{flap}; taskset -c 1 writes 20 5")).ok();
    recorder.signal(Signal::INT);
    recorder.signal(Signal::CONT);
    assert_has(&recorder.wait().stderr, gap);
}

fn exits_are_recorded() {
    const EXIT: &str = "sched:sched_process_exit";
    for events in [EXIT, "'sched:sched_process_*'"] {
        assert_none_lost(&sh(format!("probeline record -e {events} forks 2")).ok().stderr);
        assert_eq!(samples_of(EXIT, &script()), 3, "{events}");
    }
    assert_has(
        &sh(format!("probeline stat -x, -e {EXIT} forks 2")).ok().stderr,
        &format!("3,,{EXIT}"),
    );
}

fn twin_events_keep_their_own_samples() {
    let own = "--filter 'addr >= 0x10000000 && addr < 0x10100000'";
    let twin = |name| format!("-e page-faults/period=1,name={name}/ {own}");
    for options in ["", "--overwrite"] {
        let run = sh(format!("probeline record {options} {} {} faults", twin("one"), twin("two")));
        assert!(!run.ok().stderr.contains("warning"));
        for reader in ["probeline", "perf"] {
            let text = sh(format!("{reader} script -F comm,event")).ok().stdout;
            assert_eq!(["one:", "two:"].map(|name| text.matches(name).count()), [320; 2]);
        }
    }
}

fn common_pid_is_the_namespaces() {
    let steps = format!(
        "mkfifo in out
        server 10 <in >out &
        exec 3>in 4<out
        read -r _ <&4
        probeline record -a -e {WRITE} --filter \"common_pid == $! && count == 8192\" -- sh -c '
            for place in main thread; do echo $place >&3; read -r _ <&4; done'"
    );
    write("steps", steps);
    sh("unshare -pf --mount-proc bash -e steps").ok();
    assert_eq!(samples_of(WRITE, &script()), 10);
}

fn a_damaged_offset_is_not_used() {
    let record = "probeline record -e return_two.o threads 3 10";
    sh(record).ok();
    let entries = sh("ls ~/.cache/probeline/kernel-offsets/*").ok().stdout;
    for path in entries.lines() {
        let mut entry = std::fs::read(path).expect(path);
        entry[0] ^= 0x40;
        write(path, entry);
    }
    sh(record).ok();
    assert_eq!(samples_of(WRITE, &script()), 30);
}
