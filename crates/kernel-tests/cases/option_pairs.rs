//! Options that are each right alone are right together.

use probeline_kernel_tests::*;

use crate::confinement::Cgroups;
use crate::reading::*;

cases![
    a_context_switch_is_in_only_one_file,
    a_delayed_cgroup_has_its_switches,
    a_filter_belongs_to_the_trigger_before_it,
    a_rate_for_one_event_is_no_fault_of_another,
    a_refused_clock_is_named,
];

const SWITCHES: &str = "--show-switch-events --ns";

fn a_context_switch_is_in_only_one_file() {
    for options in ["", "--overwrite"] {
        sh("rm -f perf.data*").ok();
        let server = spawn("server 1");
        server.await_stdout("ready");
        let target = format!("-e {WRITE} -p {}", server.pid());
        let recorder =
            start_recorder(&format!("--switch-events --switch-output {options} {target}"));
        for _ in 0..2 {
            server.send("thread");
            server.await_stdout("done");
            recorder.signal(Signal::USR2);
            recorder.await_stderr("[ perf record: Dump ");
        }
        stop_recorder(recorder);
        let read =
            format!("for file in perf.data.2*; do probeline script {SWITCHES} -i $file; done");
        let text = sh(format!("{read} | grep PERF_RECORD_SWITCH")).ok().stdout;
        let distinct: std::collections::BTreeSet<_> = text.lines().collect();
        assert!(distinct.len() >= 4 && distinct.len() == text.lines().count(), "{text}");
    }
}

fn a_delayed_cgroup_has_its_switches() {
    let _cgroups = Cgroups::new();
    let recorder = start_recorder(&format!("-G a --switch-events -D 1 -e {WRITE}"));
    recorder.await_stderr("Events enabled");
    sh("within a threads 2 1").ok();
    stop_recorder(recorder);
    assert_has(&sh(format!("probeline script {SWITCHES}")).ok().stdout, "PERF_RECORD_SWITCH");
}

fn a_filter_belongs_to_the_trigger_before_it() {
    let trigger = format!("--trigger {WRITE}/name=large/ --filter 'count == 8192'");
    sh(format!("probeline record -e {WRITE}/name=every/ {trigger} writes 20 1")).ok();
    let text = sh("for file in perf.data.2*; do probeline script -i $file; done").ok().stdout;
    assert_eq!(["every", "large"].map(|event| samples_of(event, &text)), [20, 1]);
}

fn a_rate_for_one_event_is_no_fault_of_another() {
    let messages = |options| sh(format!("probeline record -F 299 {options} true")).ok().stderr;
    assert!(!messages("--off-cpu -e cpu-clock").contains("warning"));
    assert_has(&messages("-e off-cpu"), "whatever the sampling rate");
}

fn a_refused_clock_is_named() {
    let refusal = sh(format!("probeline record -k realtime -e {WRITE} true")).fails();
    assert_has(&refusal.stderr, "gives that clock only to software events\nUse -k mono.");
    sh("probeline record -k realtime -e cpu-clock true").ok();
}
