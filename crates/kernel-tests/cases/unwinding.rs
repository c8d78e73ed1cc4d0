//! The recorder unwinds stacks, and a recording names them without the programs.

use probeline_kernel_tests::*;

use crate::reading::*;

cases![
    samples_are_whole_without_frame_pointers,
    deep_and_wide_stacks_are_whole,
    no_stack_memory_is_stored,
    a_small_copy_never_skips_a_caller,
    a_burst_that_frame_pointers_survive_loses_nothing,
    waits_name_the_function_that_slept,
    every_sink_has_whole_stacks,
    a_flight_keeps_seconds_of_whole_stacks,
    ordinary_users_get_whole_stacks,
    a_rust_release_build_is_whole,
    names_outlive_the_programs,
    a_killed_recording_has_the_names_so_far,
    stripped_code_is_grouped_by_function,
];

const SPINNING: &str = "main;spin_outer;spin_middle;spin_inner";

/// Each stack of the recording with its number of samples, the most frequent first.
pub fn folded(options: &str) -> Vec<(String, u64)> {
    let text = sh(format!("probeline flamegraph --folded --group-by none -w samples {options}"));
    let parse = |line: &str| {
        let (stack, count) = line.rsplit_once(' ').unwrap();
        (stack.to_owned(), count.parse().unwrap())
    };
    let mut stacks: Vec<(String, u64)> = text.ok().stdout.lines().map(parse).collect();
    stacks.sort_by_key(|&(_, count)| std::cmp::Reverse(count));
    stacks
}

pub fn assert_hottest(end: &str) {
    let stacks = folded("");
    let hottest = &stacks[0].0;
    assert!(hottest.ends_with(end) && !hottest.contains("[truncated]"), "{hottest}");
}

fn samples_are_whole_without_frame_pointers() {
    sh("probeline record -g spin-nofp 500").ok();
    assert_hottest(SPINNING);
    for (stack, _) in folded("").iter().filter(|(stack, _)| stack.contains("spin_inner")) {
        assert!(stack.starts_with("_start;") && stack.contains(SPINNING), "{stack}");
    }
    let attr = sh("probeline evlist -v").ok().stdout;
    assert!(attr.contains(": 999,") && !attr.contains("STACK_USER"), "{attr}");
    let theirs = sh(format!("{} script -F ip,sym", oracle())).ok().stdout;
    let is_whole = |chain: &&Vec<&str>| chain.starts_with(&["spin_inner", "spin_middle"]);
    assert!(chains(&theirs).iter().filter(is_whole).count() > 50, "{theirs}");
}

fn deep_and_wide_stacks_are_whole() {
    let record = "probeline record -e syscalls:sys_enter_sched_yield";
    for (arguments, depth) in [("600 0", 600), ("3 24000", 3)] {
        let messages = sh(format!("{record} --call-graph full stacks {arguments}")).ok().stderr;
        assert!(!messages.contains("cut"), "{messages}");
        let [(stack, 10)] = &folded("")[..] else { panic!("the ten stacks differ") };
        assert!(stack.starts_with("_start;"), "{stack}");
        assert_eq!(stack.matches(";descend").count(), depth);
    }
    let messages = sh(format!("{record}/max-stack=20/ --call-graph full stacks 50 0")).ok().stderr;
    assert_has(&messages, "[ stacks: 0 whole, 10 cut at the limit on frames ]");
    assert!(folded("")[0].0.starts_with("[truncated];descend"));
}

fn no_stack_memory_is_stored() {
    // The environment lies at the top of the stack.
    let secrets = |mode| {
        let record = format!("probeline record --call-graph {mode} -e syscalls:sys_enter_write");
        sh(format!("KEY=a-secret {record} writes 10; grep -ac a-secret perf.data || true")).ok()
    };
    assert_ne!(secrets("dwarf,32768").stdout, "0\n");
    assert_eq!(secrets("full").stdout, "0\n");
}

fn a_small_copy_never_skips_a_caller() {
    let record = "probeline record -e syscalls:sys_enter_write";
    let stacks = |options| {
        let messages = sh(format!("{record} {options} seq 3")).ok().stderr;
        (folded("").remove(0).0, messages)
    };
    let ((whole, _), (top, messages)) =
        (stacks("--call-graph full"), stacks("--call-graph auto,64"));
    assert!(!whole.contains("[truncated]"), "{whole}");
    let known = top.strip_prefix("[truncated];").expect(&top);
    assert!(whole.ends_with(known) && known.contains(';'), "{whole}\n{top}");
    assert_has(&messages, "[ stacks: 0 whole, 1 cut at the end of the copy ]");
    assert_has(&messages, "--call-graph full copies more");

    // Past the copy, frame pointers lead on through the code that keeps them.
    sh("probeline record -g -e syscalls:sys_enter_sched_yield stacks 80 0").ok();
    let stack = folded("").remove(0).0;
    assert!(stack.contains("main;wide;") && stack.matches(";descend").count() == 80, "{stack}");
}

fn a_burst_that_frame_pointers_survive_loses_nothing() {
    for mode in ["--call-graph fp", "-g"] {
        let burst = "sh -c 'kill -STOP $PPID; taskset -c 1 writes 9000; kill -CONT $PPID'";
        let run = sh(format!("probeline record {mode} -e syscalls:sys_enter_write {burst}")).ok();
        assert_has(&run.stderr, "9000 produced = 9000 recorded + 0 lost");
    }
}

fn waits_name_the_function_that_slept() {
    sh("probeline record -e off-cpu/min=250ms/ requests").ok();
    let sleeps = folded("").into_iter().filter(|(stack, _)| stack.contains("nanosleep"));
    let (stacks, counts): (Vec<_>, Vec<u64>) = sleeps.unzip();
    assert_eq!(counts.iter().sum::<u64>(), 5);
    let is_right = |it: &String| it.contains(";handle_request;") && !it.contains("[truncated]");
    assert!(stacks.iter().all(is_right), "{stacks:?}");
}

fn every_sink_has_whole_stacks() {
    for options in ["-z", "--aio", "-a", "-m 4"] {
        sh(format!("probeline record -g -e cpu-clock:u {options} spin-nofp 300")).ok();
        assert_hottest(SPINNING);
    }
    sh("probeline record -g -o- spin-nofp 300 | cat > perf.data").ok();
    assert_hottest(SPINNING);
    let totals = sh("probeline stat -e cpu-clock --by ustack spin-nofp 300").ok().stderr;
    assert_has(&totals, "spin_middle");
    let traced = sh("probeline trace --call-graph full -e sched_yield stacks 200 0 2>&1").ok();
    assert_eq!(traced.stdout.matches("descend").count(), 2000);
}

fn a_flight_keeps_seconds_of_whole_stacks() {
    sh("probeline record --overwrite --call-graph full -F 200 -e cpu-clock:u spin-nofp 3000").ok();
    assert_hottest(SPINNING);
    // The kernel's ring has room for 250 such samples.
    assert!(samples_of("cpu-clock:u", &script()) > 400);
}

fn ordinary_users_get_whole_stacks() {
    sysctl("kernel.perf_event_paranoid", "2");
    sh_as_nobody("probeline record -g spin-nofp 300").ok();
    sh("cp ../nobody/perf.data .").ok();
    assert_hottest(SPINNING);
}

fn a_rust_release_build_is_whole() {
    sh("probeline record -o big.data -e syscalls:sys_enter_write writes 20000").ok();
    // Its main thread uses more than 32 KiB of stack.
    let work = "probeline data convert --to-json out -i big.data";
    sh(format!("probeline record --call-graph full,65528 -e cpu-clock:u {work}")).ok();
    let stacks = folded("");
    let count = |is_cut| -> u64 {
        stacks.iter().filter(|it| it.0.starts_with("[truncated]") == is_cut).map(|it| it.1).sum()
    };
    assert!(count(true) * 20 < count(false), "{stacks:?}");
}

fn names_outlive_the_programs() {
    sh("cp /usr/bin/maze app; probeline record -g -e cpu-clock:u ./app 300").ok();
    let read = || sh("probeline script --inline -F ip,sym,symoff,srcline").ok();
    let before = read().stdout;
    assert!(before.contains("pace") && before.contains("maze.c:"), "{before}");
    sh("cp /usr/bin/spin app; rm -rf ~/.debug").ok();
    let after = read();
    assert_same_lines(&after.stdout, &before);
    assert!(!after.stderr.contains("build id"), "{}", after.stderr);

    // These mappings are stored only at the end.
    let program = spawn("./app 100000 --ready");
    program.await_stdout("ready");
    let options = format!("-N -g -e cpu-clock:u --tail-synthesize -p {}", program.pid());
    sh(format!("probeline record {options} sleep 2")).ok();
    program.signal(Signal::KILL);
    assert_eq!(program.wait().signal, Some(Signal::KILL));
    assert!(!sh("rm app; probeline script").ok().stdout.contains("[unknown] (/case"));
}

fn a_killed_recording_has_the_names_so_far() {
    sh("cp /usr/bin/spin-nofp app").ok();
    let program = spawn("./app 100000 --ready");
    program.await_stdout("ready");
    let recorder = start_recorder(&format!("-g -e cpu-clock:u -p {}", program.pid()));
    // This reader can find neither the file nor the process.
    let read = "unshare -pf --mount-proc probeline script --symfs empty 2>/dev/null";
    sh(format!("mkdir empty; until [[ $({read}) == *spin_middle* ]]; do :; done")).ok();
    recorder.signal(Signal::KILL);
    assert_eq!(recorder.wait().signal, Some(Signal::KILL));
    assert_has(&sh("rm app; probeline flamegraph --folded").stdout, SPINNING);
}

fn stripped_code_is_grouped_by_function() {
    sh("probeline record -g -e cpu-clock:u spin-stripped 500").ok();
    let rows = sh("probeline report -q --no-children -g none -s dso,sym").ok().stdout;
    let own: Vec<_> = rows.lines().filter(|row| row.contains("spin-stripped")).collect();
    assert!((1..=4).contains(&own.len()), "{rows}");
    let hottest = folded("").remove(0).0;
    assert_eq!(hottest.matches(";[spin-stripped+0x").count(), 4, "{hottest}");
}
