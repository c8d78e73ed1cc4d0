//! Memory that a JIT compiler uses again has the right name or none.

use probeline_kernel_tests::*;

use crate::changed_code::{CALLS, callers};
use crate::reading::*;

cases![
    every_dump_of_a_process_is_read,
    a_child_keeps_the_code_that_it_was_forked_with,
    a_reused_address_in_a_map_is_not_guessed,
    a_reused_pid_has_its_own_code,
    a_live_trace_reads_what_is_generated_later,
    code_without_a_description_is_reported,
    code_on_huge_pages_keeps_its_names,
];

fn recorded_callers(steps: &str) -> Vec<String> {
    sh(format!("rm -f /tmp/perf-*.map; probeline record {CALLS} compiler {steps}")).ok();
    callers("")
}

fn every_dump_of_a_process_is_read() {
    let steps = "dump:a:first call next dump:b:second call dump:a:third call";
    assert_eq!(recorded_callers(steps), ["first", "second", "third"]);
    sh("probeline inject --jit -i perf.data -o jit.data; rm */*.dump").ok();
    assert_eq!(callers("-i jit.data"), ["first", "second", "third"]);
}

fn a_child_keeps_the_code_that_it_was_forked_with() {
    assert_eq!(recorded_callers("dump:a:first fork dump:a:second call"), ["second", "first"]);
    assert_eq!(recorded_callers("map:first fork next map:second call"), ["second", "first"]);
}

fn a_reused_address_in_a_map_is_not_guessed() {
    let names = recorded_callers("map:first call map:second call next map:third call");
    assert!(["first", "[unknown]"].contains(&&*names[0]), "{names:?}");
    assert!(["second", "[unknown]"].contains(&&*names[1]), "{names:?}");
    assert_eq!(names[2], "third");
    let warnings = sh("probeline script").ok().stderr;
    assert_eq!(warnings.contains("several functions"), names.contains(&"[unknown]".into()));

    // Lines from before and after the recording are no cause for doubt.
    for output in ["-o perf.data", "-o- > perf.data"] {
        let compiler = spawn("compiler map:before map:during wait call wait map:after wait");
        compiler.await_stdout("ready");
        let recorder = start_recorder(&format!("{CALLS} -p {} {output}", compiler.pid()));
        compiler.send("");
        compiler.await_stdout("ready");
        stop_recorder(recorder);
        compiler.send("");
        compiler.await_stdout("ready");
        assert_eq!(callers(""), ["during"]);
    }
}

fn a_reused_pid_has_its_own_code() {
    let twice = |first: &str, second: &str| {
        let run = |step| format!("echo 29999 > /proc/sys/kernel/ns_last_pid; compiler {step} call");
        sh(format!("probeline record {CALLS} sh -c '{}; {}; :'", run(first), run(second))).ok();
        assert_eq!(sh("probeline script -G -F tid | uniq").ok().stdout.trim(), "30000");
        callers("")
    };
    assert_eq!(twice("dump:a:first", "dump:b:second"), ["first", "second"]);
    assert_eq!(twice("map:first", "map:second"), ["[unknown]", "second"]);

    // This map is what an earlier process left.
    sh("touch -d 2020-01-01 /tmp/perf-30000.map").ok();
    assert_eq!(twice("bare", "bare"), ["[unknown]", "[unknown]"]);
    assert_has(&sh("probeline script").ok().stderr, "written by another process of that id");
    sh("rm /tmp/perf-30000.map").ok();
}

fn a_live_trace_reads_what_is_generated_later() {
    for kind in ["map", "dump:a"] {
        let compiler =
            spawn(format!("compiler wait {kind}:first call wait next {kind}:second call wait"));
        compiler.await_stdout("ready");
        let trace = spawn(format!(
            "probeline trace -e sched_yield --call-graph fp -p {} 2>&1",
            compiler.pid()
        ));
        trace.await_stdout("Press Ctrl-C");
        for name in ["first", "second"] {
            compiler.send("");
            trace.await_stdout(name);
        }
        trace.ctrl_c();
        // A sample can land in code without frame pointers, whose stack may then be cut.
        let is_unexpected = |line: &str| line.contains("warning") && !line.contains("truncated");
        assert!(!trace.wait().stdout.lines().any(is_unexpected));
    }
}

fn code_without_a_description_is_reported() {
    assert_eq!(recorded_callers("bare call"), ["[unknown]"]);
    assert_has(&sh("probeline script").ok().stderr, "left no perf map or jitdump file");
}

fn code_on_huge_pages_keeps_its_names() {
    assert_eq!(recorded_callers("huge map:generated call"), ["moved", "generated"]);

    // Here no record tells of the mapping that the anonymous one replaced.
    let compiler = spawn("compiler huge wait huge wait");
    compiler.await_stdout("ready");
    let recorder = start_recorder(&format!("{CALLS} -p {}", compiler.pid()));
    compiler.send("");
    compiler.await_stdout("ready");
    stop_recorder(recorder);
    assert_eq!(callers(""), ["moved"]);
}
