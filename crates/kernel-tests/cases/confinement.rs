//! Cgroups as targets, and running with less than root.

use probeline_kernel_tests::*;

use crate::reading::*;

cases![
    a_cgroup_confines_events_and_programs,
    a_cgroup_confines_context_switches,
    each_event_can_have_its_own_cgroup,
    programs_follow_a_process_in_a_pid_namespace,
    two_capabilities_do_for_root,
];

const BOTH: &str = "-e return_two.o/name=selected/ -e syscalls:sys_enter_write/name=plain/";
/// 30 writes in `a`, 7 below it, 50 in `b` and 100 in neither.
const WORKLOAD: &str =
    "sh -c 'within a writes 30; within a/below writes 7; within b writes 50; writes 100'";

/// Makes those cgroups, and the command `within`. Both last as long as the result.
pub struct Cgroups;

impl Cgroups {
    pub fn new() -> Self {
        // The move is a write too, which is made by a subshell that stays outside.
        write(
            "within",
            "#!/bin/sh\n(echo $$ >/sys/fs/cgroup/$1/cgroup.procs)\nshift\nexec \"$@\"\n",
        );
        sh("chmod +x within && mv within /usr/bin && cd /sys/fs/cgroup && \
            echo +pids >cgroup.subtree_control && mkdir -p a/below b")
        .ok();
        Self
    }
}

impl Drop for Cgroups {
    fn drop(&mut self) {
        let _ = sh(
            "rm /usr/bin/within; cd /sys/fs/cgroup; rmdir a/below a b; echo -pids >cgroup.subtree_control",
        );
    }
}

fn a_cgroup_confines_events_and_programs() {
    let _cgroups = Cgroups::new();
    for (options, expected) in [("-G a", 37), ("-a --cgroup /sys/fs/cgroup/a/below", 7)] {
        sh(format!("probeline record {BOTH} {options} {WORKLOAD}")).ok();
        let text = agreed_script();
        assert_eq!(["selected", "plain"].map(|it| samples_of(it, &text)), [expected; 2]);
    }
    let counts = sh(format!("probeline stat -x, {BOTH} -G b {WORKLOAD}")).ok().stderr;
    assert_has(&counts, "50,,selected,b,");
    assert_has(&counts, "50,,plain,b,");
    let calls = sh(format!("probeline trace -o - -G a -e write {WORKLOAD}")).ok().stdout;
    assert_eq!(calls.matches("write(fd: ").count(), 37, "{calls}");

    // Inside a cgroup namespace, the cgroup seems to be at another level.
    let inside = "umount /sys/fs/cgroup; mount -t cgroup2 none /sys/fs/cgroup; probeline record";
    let workload = "sh -c \"within below writes 9; writes 20\"";
    sh(format!("within a unshare -Cm sh -c '{inside} {BOTH} -G below {workload}'")).ok();
    assert_eq!(["selected", "plain"].map(|it| samples_of(it, &script())), [9; 2]);
}

fn a_cgroup_confines_context_switches() {
    let _cgroups = Cgroups::new();
    let workload = "sh -c 'within a threads 2 1; within b forks 2'";
    sh(format!("probeline record -e {WRITE} --switch-events -G a {workload}")).ok();
    let text = sh("probeline script --show-switch-events | grep PERF_RECORD_SWITCH").ok().stdout;
    let has = |name| text.lines().any(|line| line.trim_start().starts_with(name));
    assert!(has("threads ") && !has("forks "), "{text}");
}

fn each_event_can_have_its_own_cgroup() {
    let _cgroups = Cgroups::new();
    let events = ["one", "two", "three"].map(|name| format!("-e {WRITE}/name={name}/")).join(" ");
    sh(format!("probeline record -a {events} -G a,,b {WORKLOAD}")).ok();
    let text = sh("probeline script --comms writes").ok().stdout;
    assert_eq!(["one", "two", "three"].map(|it| samples_of(it, &text)), [37, 187, 50]);
    for (options, message) in [
        ("-G absent".into(), "there is no such cgroup"),
        (format!("{events} -G a,b"), "2 cgroups for 3 events"),
        (format!("{BOTH} -G a,b"), "only one cgroup"),
        ("-G a -p 1".into(), "cannot be used with"),
    ] {
        assert_has(&sh(format!("probeline record {options} true")).fails().stderr, message);
    }
}

fn programs_follow_a_process_in_a_pid_namespace() {
    let steps = format!(
        "mkfifo in out
        server 10 <in >out &
        exec 3>in 4<out
        read -r _ <&4
        probeline record {BOTH} -p $! -- sh -c '
            for place in main thread new-thread child; do echo $place >&3; read -r _ <&4; done
            writes 100'"
    );
    write("steps", steps);
    sh("unshare -pf --mount-proc bash -e steps").ok();
    assert_eq!(["selected", "plain"].map(|it| samples_of(it, &script())), [40; 2]);
    let with_hosts_proc = sh("unshare -pf probeline record -e cpu-clock -p 1").fails();
    assert_has(&with_hosts_proc.stderr, "/proc is not that of this pid namespace");
}

fn two_capabilities_do_for_root() {
    sh_as_nobody("test -e keep_forks.o").ok();
    let run_with = |limit: &str, command: &str| {
        let user = "--reuid 65534 --regid 65534 --clear-groups";
        let capabilities = "--inh-caps +bpf,+perfmon --ambient-caps +bpf,+perfmon";
        sh(format!(
            "cd ../nobody && {limit} && HOME=$PWD setpriv {user} {capabilities} probeline {command}"
        ))
    };
    let are_maps_locked = kernel() < (5, 11);
    let run = |command| run_with(if are_maps_locked { "ulimit -l 131072" } else { ":" }, command);
    sysctl("kernel.perf_event_paranoid", 3);
    assert_has(&run("record true").fails().stderr, "kernel.perf_event_paranoid=2");
    sysctl("kernel.perf_event_paranoid", 2);
    let count = |event| samples_of(event, &run("script").ok().stdout);

    if are_maps_locked {
        let refused = run_with("ulimit -l 64", "record -e keep_forks.o forks 4").fails();
        assert_has(&refused.stderr, "Raise ulimit -l");
    }
    run("record -e keep_forks.o forks 4").ok();
    assert_eq!(count("perf_bpf_probe:forks"), 4);
    run("record -a -e faults:u -c 1 --filter 'comm == renamed && addr >= 0x10000000 && addr < 0x10100000' faults").ok();
    assert_eq!(count("faults:u"), 80);
    let calls = run("trace -o - -e write writes 5").ok().stdout;
    assert_eq!(calls.matches("write(fd: 3</dev/null>").count(), 5);
    run("record -e off-cpu/min=150ms/ requests").ok();
    assert_eq!(count("offcpu-time"), 5);

    assert_has(&run("record -e large_writes.c writes").fails().stderr, "gid=GROUP");
    sh("mount -o remount,gid=65534,mode=750 /sys/kernel/tracing").ok();
    let recorded = run("record -e large_writes.c writes");
    sh("mount -o remount,gid=0,mode=700 /sys/kernel/tracing").ok();
    recorded.ok();
    assert_eq!(count(WRITE), 100);
}
