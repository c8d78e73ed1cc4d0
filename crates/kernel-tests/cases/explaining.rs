//! `explain` names the true cause of each kind of stall, and `slow-calls` says which call it was.

use probeline_kernel_tests::*;
use serde_json::Value;

use crate::confinement::Cgroups;
use crate::numbered::next_dump;
use crate::reading::*;

cases![
    the_readmes_example,
    a_lock_behind_a_lock,
    a_busy_neighbour,
    a_throttled_cgroup,
    a_slow_disk,
    a_slow_peer,
    a_sleep_and_plain_computing,
    a_deadlock_pulls_the_trigger_and_is_a_cycle,
    the_sender_of_a_signal_has_released_no_lock,
    slow_calls_are_compared_with_typical_ones,
    another_tasks_story_is_never_told,
    a_recording_without_switches_gets_its_command,
    wakers_are_followed_in_a_pid_namespace,
    arguments_are_kept_from_the_entry,
    samples_have_the_arguments_of_their_calls,
    lock_waits_name_the_releaser_and_leave_out_idle_waits,
    pythons_locks_are_told_from_its_idle_waits,
];

const HANDLER: &str = "func=/usr/bin/stalls:handle_request";

/// The slowest call of a file, after checking that its parts add up and that little is unknown.
fn slowest(file: &str) -> Value {
    let text = sh(format!("probeline explain -i {file}")).ok().stdout;
    let lines = sh(format!("probeline explain --json -i {file}")).ok().stdout;
    let call: Value = serde_json::from_str(lines.lines().next().unwrap()).unwrap();
    assert_eq!(call["answer"], text.lines().next().unwrap());
    let parts = ["running_ns", "runnable_ns", "blocked_ns", "unrecorded_ns"];
    let parts = parts.map(|part| call["time"][part].as_u64().unwrap());
    assert_eq!(call["duration_ns"], parts.iter().sum::<u64>());
    assert!(parts[3] * 4 < parts.iter().sum(), "{text}");
    call
}

fn explained(workload: &str) -> Value {
    sh(format!("probeline record --explain -e slow-calls/{HANDLER},min=100ms/ -- {workload}")).ok();
    slowest("perf.data")
}

fn has_frame(stack: &Value, function: &str) -> bool {
    stack.as_array().unwrap().iter().any(|frame| frame == function)
}

fn the_readmes_example() {
    sh("probeline record --explain -e slow-calls/func=/usr/bin/shop:checkout,min=200ms,args=order/ shop").ok();
    let call = slowest("perf.data");
    assert_eq!(
        call["cause"],
        "waiting for a lock released by `backup`, which was running `compress_log`"
    );
    assert_eq!(call["fields"]["order"], 17);
}

const BEHIND_A_LOCK: &str = "waiting for a lock released by `middle`, which was waiting for a lock \
                             released by `backup`, which was running `compress_log`";

fn a_lock_behind_a_lock() {
    let call = explained("stalls lock");
    assert_eq!(call["cause"], BEHIND_A_LOCK);
    assert!(call["answer"].as_str().unwrap().starts_with("`handle_request` took "), "{call}");
    let wait = &call["time"]["blocked"][0];
    assert!(
        has_frame(&wait["stack"], "take_outer") && has_frame(&wait["waker"]["stack"], "middle")
    );
    // Stock perf reads the file, in which switches have no stacks.
    let switches =
        sh("perf script -F event,ip | grep -A1 ' switches:' | head -3; true").ok().stdout;
    assert!(switches.lines().count() == 3 && !switches.contains('\t'), "{switches}");
}

fn a_busy_neighbour() {
    assert_eq!(explained("stalls neighbour")["cause"], "waiting for a CPU while `hog` had it");
}

fn a_throttled_cgroup() {
    let _cgroups = Cgroups::new();
    sh("cd /sys/fs/cgroup; echo +cpu >cgroup.subtree_control; echo 10000 100000 >b/cpu.max").ok();
    let event = format!("slow-calls/{HANDLER},min=100ms/");
    let run = sh(format!("probeline record --explain -e {event} -G b -- within b stalls little"));
    sh("echo -cpu >/sys/fs/cgroup/cgroup.subtree_control").ok();
    run.ok();
    assert_eq!(slowest("perf.data")["cause"], "waiting for a CPU while its cgroup was throttled");
}

/// The disk's interrupt and the timer's hit a busy thread, which must not get the credit.
fn a_slow_disk() {
    let _bystanders =
        [0, 1].map(|cpu| spawn(format!("taskset -c {cpu} nice -n 19 sh -c 'while :; do :; done'")));
    let disk = sh("grep -l slow /sys/block/nvme*/device/serial | cut -d/ -f4").ok().stdout;
    let call = explained(&format!("stalls disk /dev/{}", disk.trim()));
    assert_eq!(call["cause"], "waiting for the disk in `read_blocks`");
    let interrupt = call["time"]["blocked"][0]["waker"]["interrupt"].as_str().unwrap();
    assert!(interrupt.starts_with("[nvme") || interrupt == "[disk]", "{call}");
    assert_eq!(explained("stalls sleep")["time"]["blocked"][0]["waker"]["interrupt"], "[timer]");
}

fn a_slow_peer() {
    let cause = "waiting on a socket for `peer`, which was running `compress_log`";
    assert_eq!(explained("stalls socket")["cause"], cause);
}

fn a_sleep_and_plain_computing() {
    assert_eq!(explained("stalls compute")["cause"], "running `checksum`");
    sh("probeline record --explain -e slow-syscalls/min=250ms/ stalls sleep").ok();
    let call = slowest("perf.data");
    assert_eq!([&call["name"], &call["cause"]], ["clock_nanosleep", "sleeping in `nap`"]);
}

fn a_deadlock_pulls_the_trigger_and_is_a_cycle() {
    const CYCLE: &str = "a deadlock, in which `stalls` waits for a lock held by `other`, which waits \
                         for a lock held by `stalls`";
    let trigger = format!("--trigger slow-calls/{HANDLER},min=500ms,args=path:string/");
    let recorder =
        spawn(format!("probeline record --explain --overwrite {trigger} stalls deadlock"));
    let call = slowest(&next_dump(&recorder));
    stop_recorder(recorder);
    assert_eq!([&call["cause"], &call["fields"]["path"]], [CYCLE, "/cart"]);
    assert!(
        call["unfinished"] == true && has_frame(&call["deadlock"][1]["stack"], "middle"),
        "{call}"
    );

    // One that began before the recording is seen through its system calls.
    let stuck = spawn("stalls deadlock");
    stuck.await_stdout("stuck");
    sh(format!(
        "probeline record --explain -e slow-syscalls/min=0/ -p {} -- sleep 0.2",
        stuck.pid()
    ))
    .ok();
    assert_has(&sh("probeline explain -c stalls").ok().stdout, CYCLE);
}

fn the_sender_of_a_signal_has_released_no_lock() {
    let trigger = format!("--trigger slow-calls/{HANDLER},min=500ms/");
    let recorder = start_recorder(&format!("-a --explain -e lock-waits/min=400ms/ {trigger}"));
    let stuck = spawn("stalls deadlock");
    next_dump(&recorder);
    stuck.signal(Signal::TERM);
    assert_eq!(stuck.wait().signal, Some(Signal::TERM));
    stop_recorder(recorder);
    let read = |command| {
        sh(format!("for file in perf.data.*; do probeline {command} -i $file; done")).ok().stdout
    };
    assert_has(
        &read("script -c stalls,other -e lock-waits"),
        r#"releaser_tid=0 releaser="[signal]""#,
    );
    let text = read("explain -c stalls");
    assert_has(&text, "until a signal cut that short");
    assert!(!text.contains("released by"), "{text}");
}

fn slow_calls_are_compared_with_typical_ones() {
    sh(format!(
        "probeline record --explain -e slow-calls/{HANDLER},min=0,args=order/ stalls mixed"
    ))
    .ok();
    let text = sh("probeline explain --min 250ms").ok().stdout;
    for expected in [
        "2 slow calls, by cause:",
        "`handle_request`: running `checksum`\n",
        "`handle_request`: sleeping in `nap`\n",
        "There are also 30 typical calls of `handle_request`",
        " running `checksum`, and a typical one 0 ns.",
        "The call of `handle_request` with result=3 order=2\n",
    ] {
        assert_has(&text, expected);
    }
    assert_has(&sh("probeline explain").ok().stdout, " typical calls of ");
    assert_has(&sh("probeline explain --min 0 --all").ok().stdout, "32 slow calls, by cause:");
}

fn another_tasks_story_is_never_told() {
    let go = "/opt/runtimes/bin/goroutines";
    for (function, workload) in
        [(HANDLER.into(), "stalls coroutine"), (format!("func={go}:main.main"), &format!("{go} 5"))]
    {
        sh(format!("probeline record --explain -e slow-calls/{function},min=150ms/ -- {workload}"))
            .ok();
        let text = sh("probeline explain").ok().stdout;
        assert_has(text.lines().next().unwrap(), "cannot be followed");
        assert!(!text.contains("compress_log"), "{text}");
    }
}

fn a_recording_without_switches_gets_its_command() {
    sh(format!("probeline record -e slow-calls/{HANDLER}/ stalls sleep")).ok();
    let messages = sh("probeline explain").fails().stderr;
    let command = messages.split_once("Record again: ").expect(&messages).1;
    sh(command.trim()).ok();
    assert_eq!(slowest("perf.data")["cause"], "sleeping in `nap`");

    sh("probeline record --explain true").ok();
    assert_has(&sh("probeline explain").fails().stderr, "has a duration to explain");
    assert_has(
        &sh("probeline record --explain -C 0 true").fails().stderr,
        "cannot be used with -C",
    );
}

fn wakers_are_followed_in_a_pid_namespace() {
    let record =
        format!("probeline record --explain -e slow-calls/{HANDLER},min=100ms/ stalls lock");
    sh(format!("unshare --pid --fork --mount-proc {record}")).ok();
    assert_eq!(slowest("perf.data")["cause"], BEHIND_A_LOCK);
}

fn arguments_are_kept_from_the_entry() {
    let events = format!(
        "-e \"slow-calls/{HANDLER},min=0,args='order path:string lost=+0(%di):string'/\" \
         -e slow-calls/from=sdt_stalls:begin,to=sdt_stalls:end,min=0,args=url=arg1:string/ \
         -e slow-calls/func=hrtimer_nanosleep,min=250ms,args=rqtp/"
    );
    sh(format!("probeline record {events} stalls mixed")).ok();
    agreed_script();
    let text = script();
    assert_eq!(values(&text, "order"), Vec::from_iter((1..=32).map(|it: u32| it.to_string())));
    let paths = [&["\"/search\"", "\"/pay\""][..], &["\"/ping\""; 30]].concat();
    assert_eq!([values(&text, "path"), values(&text, "url")], [paths.clone(), paths]);
    assert_eq!(values(&text, "lost"), ["\"(fault)\""; 32]);
    assert_has(&values(&text, "rqtp").join(" "), "300000000");

    for (terms, expected) in [
        (format!("{HANDLER},args=nothing"), "order"),
        (format!("{HANDLER},args=result=order"), "has a field 'result' of its own"),
        (format!("{HANDLER},args='order order order order order'"), "at most 4 arguments"),
        ("from=sdt_stalls:begin".into(), "both from= and to="),
        ("from=sched:sched_switch,to=sdt_stalls:end,args=prev_pid".into(), "is a tracepoint"),
    ] {
        assert_has(
            &sh(format!("probeline record -e \"slow-calls/{terms}/\" stalls sleep")).fails().stderr,
            expected,
        );
    }
}

fn samples_have_the_arguments_of_their_calls() {
    let span = "slow-calls/from=sdt_stalls:begin,to=sdt_stalls:end,min=250ms,args=url=arg1:string/";
    sh(format!("probeline record -g -e cpu-clock -e off-cpu/min=250ms/ -e {span} stalls mixed"))
        .ok();
    for (event, function, url) in
        [("cpu-clock", ";checksum", "/search"), ("offcpu-time", ";nap", "/pay")]
    {
        let folded =
            sh(format!("probeline flamegraph --folded -e {event} --group-by url")).ok().stdout;
        let stacks = Vec::from_iter(folded.lines().filter(|it| it.contains(function)));
        assert!(
            !stacks.is_empty()
                && stacks.iter().all(|it| it.split(';').next().unwrap().contains(url)),
            "{folded}"
        );
        let report =
            sh(format!("probeline report --stdio -q -g none --no-children -e {event} --sort url"))
                .ok()
                .stdout;
        assert_has(&report, url);
    }
    let piped = format!(
        "probeline record -o - -e cpu-clock -e {span} stalls compute | probeline report --sort url"
    );
    assert_has(&sh(piped).ok().stderr, "a stream is read only once");
}

fn lock_waits_name_the_releaser_and_leave_out_idle_waits() {
    sh("probeline record -e lock-waits/min=200ms/ stalls lock").ok();
    let Output { stdout: text, stderr } = sh("probeline script").ok();
    assert_eq!(values(&text, "releaser"), ["\"backup\"", "\"middle\""]);
    assert_has(&stderr, "left out 1 idle waits");
    let functions = chains(&text).into_iter().map(|chain| {
        ["take_outer", "middle", "backup", "idler"].into_iter().find(|it| chain.contains(it))
    });
    assert_eq!(Vec::from_iter(functions.flatten()), ["backup", "middle", "middle", "take_outer"]);
    let all = sh("probeline script --idle-waits").ok().stdout;
    assert_eq!(["lock-waits", "lock-releases"].map(|it| samples_of(it, &all)), [3, 3]);
    assert_has(&sh("probeline explain").ok().stdout, "waiting for a lock released by `backup`");
}

fn pythons_locks_are_told_from_its_idle_waits() {
    // The guest has no threading.py, and its waits are known by that file's name.
    write("threading.py", "def wait(lock):\n    lock.acquire()\n");
    write(
        "locks.py",
        "import _thread, threading, time\n\
         def take(lock):\n    lock.acquire()\n\
         def release(lock):\n    time.sleep(0.5)\n    lock.release()\n\
         print('ready', flush=True)\ninput()\n\
         for waiter in take, threading.wait:\n    \
             lock = _thread.allocate_lock()\n    lock.acquire()\n    \
             _thread.start_new_thread(release, (lock,))\n    waiter(lock)\n\
         print('done', flush=True)\ninput()\n",
    );
    let python = spawn("/opt/runtimes/bin/python3.11 -S locks.py");
    python.await_stdout("ready");
    let recorder = start_recorder(&format!("-e lock-waits/min=300ms/ -p {}", python.pid()));
    python.send("");
    python.await_stdout("done");
    stop_recorder(recorder);
    let Output { stdout: text, stderr } = sh("probeline script -e lock-waits").ok();
    assert!(matches!(&chains(&text)[..], [only] if only.contains(&"take")), "{text}");
    assert_has(&stderr, "left out 1 idle waits");
}
