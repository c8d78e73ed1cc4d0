//! A stack is whole, or has a root frame that says that it is not.

use probeline_kernel_tests::*;

use crate::reading::*;

cases![
    the_kernels_frame_limit_is_marked,
    the_end_of_the_copy_is_marked,
    a_missing_file_ends_a_stack_with_a_mark
];

const CALLS: &str = "-e syscalls:sys_enter_sched_yield";

/// Records with these arguments. Returns the one stack of the ten calls, root first, and the warnings.
fn stack_of(arguments: &str) -> (Vec<String>, String) {
    sh(format!("probeline record {CALLS} {arguments}")).ok();
    recorded_stack()
}

fn recorded_stack() -> (Vec<String>, String) {
    let run = sh("probeline flamegraph --folded --group-by none -w samples").ok();
    let stack = run.stdout.strip_suffix(" 10\n").expect(&run.stdout);
    (stack.split(';').map(String::from).collect(), run.stderr)
}

fn depth(stack: &[String]) -> usize {
    stack.iter().filter(|frame| *frame == "descend").count()
}

fn the_kernels_frame_limit_is_marked() {
    let (stack, warnings) = stack_of("--call-graph fp stacks 100 0");
    assert!(!stack.contains(&"[truncated]".into()) && stack.contains(&"main".into()), "{stack:?}");
    assert_eq!((depth(&stack), &*warnings), (100, ""));

    let (stack, warnings) = stack_of("--call-graph fp stacks 200 0");
    assert_eq!((&*stack[0], &*stack[1], stack.len()), ("[truncated]", "descend", 128));
    assert_has(&warnings, "10 of 10 stacks are truncated: they have as many frames as");
    assert!(!agreed_script().contains("truncated"));
    assert_has(&sh("probeline script").ok().stderr, "10 of 10 stacks are truncated");
    let report = sh("probeline report -q -s sym -g none").ok().stdout;
    let words = report.split_whitespace().collect::<Vec<_>>().join(" ");
    assert_has(&words, "100.00% 0.00% [.] [truncated]");
    for export in ["json", "jsonl", "firefox"] {
        assert_has(
            &sh(format!("probeline data convert --to-{export} -")).ok().stdout,
            "[truncated]",
        );
    }
    sh("probeline data convert --to-pprof out.gz; gzip -dc out.gz | grep -aF '[truncated]'").ok();

    // The recording says what the limit was.
    sysctl("kernel.perf_event_max_stack", "150");
    let (stack, _) = stack_of("--call-graph fp stacks 200 0");
    assert_eq!((&*stack[0], stack.len()), ("[truncated]", 151));
}

fn the_end_of_the_copy_is_marked() {
    let (stack, warnings) = stack_of("--call-graph dwarf stacks 200 0");
    assert_eq!((&*stack[0], depth(&stack), &*warnings), ("_start", 200, ""));

    let (stack, warnings) = stack_of("--call-graph dwarf stacks 1 16384");
    assert_eq!(stack[..3], ["[truncated]", "wide", "descend"]);
    assert_has(&warnings, "10 of 10 stacks are truncated: they go on past the part");

    let (stack, warnings) = stack_of("--call-graph dwarf,32768 stacks 1 16384");
    assert_eq!((&*stack[0], &*warnings), ("_start", ""));
}

fn a_missing_file_ends_a_stack_with_a_mark() {
    sh(format!("cp /usr/bin/stacks app; probeline record -B --call-graph dwarf {CALLS} ./app 3 0"))
        .ok();
    sh("rm app").ok();
    let (stack, warnings) = recorded_stack();
    assert_eq!(stack[..2], ["[truncated]", "[app]"]);
    assert_has(&warnings, "10 of 10 stacks are truncated: they lead into code whose file");
}
