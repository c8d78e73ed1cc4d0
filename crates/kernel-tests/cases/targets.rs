//! Which tasks and CPUs are recorded. A program's events must follow the kernel's own exactly.

use probeline_kernel_tests::*;

use crate::reading::*;

cases![
    a_command_and_its_children,
    running_processes_and_threads,
    recording_ends_with_the_process,
    chosen_cpus,
    running_programs_resolve,
    a_command_in_a_pid_namespace,
];

const BOTH: &str = "-e return_two.o/name=selected/ -e syscalls:sys_enter_write/name=plain/";

fn both_counts(text: &str) -> [usize; 2] {
    ["selected", "plain"].map(|event| samples_of(event, text))
}

fn a_command_and_its_children() {
    let _bystander = spawn("while :; do writes 10; sleep 0.1; done");
    for (arguments, expected) in
        [("forks 4 10", 40), ("threads 3 100", 300), ("-i forks 4 10", 0), ("-i writes 7", 7)]
    {
        sh(format!("probeline record {BOTH} {arguments}")).ok();
        assert_eq!(both_counts(&script()), [expected; 2], "{arguments}");
    }
}

fn running_processes_and_threads() {
    let server = spawn("server 10");
    server.await_stdout("ready");
    let (pid, second) = (server.pid(), server.tids()[1]);
    for (target, expected) in [
        (format!("-p {pid}"), 40),
        (format!("-p {pid},{pid} -t {second}"), 40),
        (format!("-i -p {pid}"), 20),
        (format!("-t {second}"), 10),
    ] {
        let recorder = start_recorder(&format!("{BOTH} {target}"));
        sh("writes").ok();
        for request in ["main", "thread", "new-thread", "child"] {
            server.send(request);
            server.await_stdout("done");
        }
        stop_recorder(recorder);
        let text = agreed_script();
        assert_eq!(both_counts(&text), [expected; 2], "{target}");
        assert!(text.lines().all(|sample| sample.trim_start().starts_with("server ")));
    }
}

fn recording_ends_with_the_process() {
    for timer in ["", "-- sh -c 'echo Press Ctrl-C >&2; exec sleep 1000'"] {
        let server = spawn("server 10");
        server.await_stdout("ready");
        let recorder = start_recorder(&format!("{BOTH} -p {} {timer}", server.pid()));
        server.send("thread");
        server.wait().ok();
        recorder.wait().ok();
        assert_eq!(both_counts(&script()), [10; 2]);
    }
}

fn chosen_cpus() {
    let workload = "sh -c 'taskset -c 0 writes 30; taskset -c 1 writes 50'";
    for (target, expected) in [("-C 0", 30), ("-C1", 50), ("-C 0-1", 80), ("-a", 80)] {
        let run = sh(format!("probeline record {target} {BOTH} {workload}")).ok();
        assert_none_lost(&run.stderr);
        let text = sh("probeline script | grep '^ *writes '").ok().stdout;
        assert_eq!(both_counts(&text), [expected; 2], "{target}");
    }
}

fn running_programs_resolve() {
    let spinner = spawn("spin 1000000 --ready");
    spinner.await_stdout("ready");
    for target in ["-ag -F99".to_owned(), format!("-g -F 99 -p {}", spinner.pid())] {
        sh(format!("probeline record {target} spin 500")).ok();
        let text = agreed_script();
        let own =
            text.split("\n\n").filter(|sample| sample.contains(&format!(" {} ", spinner.pid())));
        let own = own.collect::<Vec<_>>().join("\n\n");
        assert!(own.starts_with("spin "));
        assert!(chains(&own).iter().any(|chain| chain.starts_with(&[
            "spin_inner",
            "spin_middle",
            "spin_outer",
            "main"
        ])));
    }
}

fn a_command_in_a_pid_namespace() {
    let inside = "unshare --pid --fork --mount-proc probeline record";
    sh(format!("{inside} {BOTH} forks 4 10")).ok();
    assert_eq!(both_counts(&script()), [40; 2]);
}
