//! BPF programs as events.

use probeline_kernel_tests::*;

use crate::reading::*;

cases![
    the_example_keeps_exactly_the_large_writes,
    any_non_zero_result_keeps_the_sample,
    old_function_names_find_todays,
    programs_in_the_first_syntax_load,
    an_output_program_in_the_first_syntax_loads,
    legacy_maps_work_in_objects_of_any_age,
    btf_maps_and_kernel_types_work,
    a_crowded_program_keeps_its_context,
    payloads_equal_the_tracepoints_own,
    stacks_equal_the_tracepoints_own,
    terms_and_modifiers_apply_to_a_programs_events,
    samples_inside_a_program_have_its_name,
    a_filter_hides_nothing_from_other_tracers,
    a_killed_recorder_leaves_nothing_behind,
];

const FORK: &str = "perf_bpf_probe:fork";

fn the_example_keeps_exactly_the_large_writes() {
    let run = sh("probeline record -e large_writes.c -- writes 1000 100").ok();
    assert_has(&run.stderr, " MB perf.data (100 samples) ]\n");
    let text = agreed_script();
    assert_eq!((text.lines().count(), samples_of(WRITE, &text)), (100, 100));
    assert!(text.lines().all(|sample| sample.ends_with("count: 0x00002000")));
    for perf in ["perf", "perf-6.12"] {
        assert_has(
            &sh(format!("{perf} report --stdio")).ok().stdout,
            "Event count (approx.): 100\n",
        );
        assert_has(&sh(format!("{perf} evlist -v")).ok().stdout, &format!("{WRITE}: type: 2"));
    }
    let ours = sh("probeline evlist -v | grep -v Tip").ok().stdout;
    assert_eq!(ours, sh("perf-6.12 evlist -v | grep -v Tip").ok().stdout);
}

fn any_non_zero_result_keeps_the_sample() {
    assert_eq!(recorded(WRITE, "-e return_two.o writes 50"), 50);
    assert_eq!(recorded(WRITE, "-e drop_all.o writes 50"), 0);
}

fn old_function_names_find_todays() {
    let notes = sh("probeline record -g -e old_names.nobtf.o forks 7 3").ok().stderr;
    assert_has(&notes, "no do_fork; probing kernel_clone");
    assert_has(&notes, "no _do_fork; probing kernel_clone");
    assert!(!notes.contains("sys_write"), "{notes}");
    let text = agreed_script();
    let counts = ["oldest", "fork", "write"]
        .map(|name| samples_of(&format!("perf_bpf_probe:{name}"), &text));
    assert_eq!(counts, [7, 7, 21]);
    assert_eq!(chains(&text).iter().filter(|chain| chain[0] == "kernel_clone").count(), 14);
    let address = sh("awk '$3 == \"kernel_clone\" { print $1 }' /proc/kallsyms").ok().stdout;
    assert_has(&text, &format!("{FORK}: ({})", address.trim()));
}

fn programs_in_the_first_syntax_load() {
    write(
        "keeps.c",
        sh("sed 's/return 0/return 1/; s/\"do_fork/\"fork=_do_fork/' first_syntax.c").ok().stdout,
    );
    check_first_syntax("first_syntax", "keeps.c");
}

/// The first program, given without `.c`, keeps no fork. The second keeps every one.
pub fn check_first_syntax(rejects: &str, keeps: &str) {
    sh(format!("clang -target bpf -O2 -c {rejects}.c -o {rejects}.o")).ok();
    assert_eq!(recorded(FORK, &format!("--event {rejects}.o forks 1")), 0);
    assert_has(&sh("probeline evlist").ok().stdout, &format!("{FORK}\n"));

    let recorder = start_recorder(&format!("-g --event {rejects}.o -e {keeps} -a"));
    sh("exec forks 5").ok();
    stop_recorder(recorder);
    assert_eq!(agreed_script().lines().filter(|line| line.starts_with("forks ")).count(), 5);
}

fn an_output_program_in_the_first_syntax_loads() {
    check_first_output("first_output.c");
}

/// The program sends a record to its map `channel` for each write.
pub fn check_first_output(source: &str) {
    let events = format!("-e bpf-output/no-inherit,name=evt/ -e ./{source}/map:channel.event=evt/");
    sh(format!("echo > /sys/kernel/tracing/trace; probeline record -a {events} ls /")).ok();
    let text = agreed_script();
    assert_eq!(text.lines().filter(|line| line.trim_start().starts_with("ls ")).count(), 1);
    assert_has(&text, "__x64_sys_write+");
    assert!(!sh("cat /sys/kernel/tracing/trace").ok().stdout.contains("failed to output"));
}

/// Makes an object look like early LLVM's: no machine, and no type or size on any symbol.
fn age(path: &str) {
    let mut bytes = std::fs::read(path).unwrap();
    let number = |bytes: &[u8], at: usize| {
        u64::from_le_bytes(bytes[at..at + 8].try_into().unwrap()) as usize
    };
    let mut sections = (number(&bytes, 40)..).step_by(64);
    let table = sections.find(|&section| bytes[section + 4..][..4] == 2_u32.to_le_bytes()).unwrap();
    let (start, size) = (number(&bytes, table + 24), number(&bytes, table + 32));
    for symbol in bytes[start..start + size].chunks_mut(24).filter(|s| matches!(s[4] & 0xf, 1 | 2))
    {
        symbol[4] &= 0xf0;
        symbol[16..].fill(0);
    }
    bytes[18..20].fill(0);
    write("aged.o", bytes);
}

fn legacy_maps_work_in_objects_of_any_age() {
    age("legacy_maps.nobtf.o");
    for object in ["legacy_maps.o", "legacy_maps.nobtf.o", "aged.o"] {
        // The event comes after its use, and the writes are a child's, on the last CPU.
        let events = format!(
            "-e {object}/map:limit.value[1]=4096,map:channel.event=evt/ -e bpf-output/name=evt/"
        );
        sh(format!("probeline record {events} sh -c 'taskset -c 1 writes 100 10; true'")).ok();
        let text = agreed_script();
        let payloads: Vec<_> =
            text.lines().filter_map(|line| line.split_once("BPF output: 0000: ")).collect();
        let expected = (1..=10).map(|number| format!("{number:02x} 00 00 00 00 20 00 00"));
        assert_eq!(
            payloads.iter().map(|(_, hex)| &hex[..23]).collect::<Vec<_>>(),
            expected.collect::<Vec<_>>()
        );
    }
}

fn btf_maps_and_kernel_types_work() {
    assert_eq!(recorded(WRITE, "-e btf_maps.bpf.c/map:every.value=8/ writes 1000"), 125);
}

fn a_crowded_program_keeps_its_context() {
    assert_eq!(recorded(WRITE, "-e crowded.o writes 1000 100"), 100);
}

/// Records `program` beside plain `tracepoints`, and requires each hit to print the same in both.
fn assert_twins(options: &str, program: &str, tracepoints: &str, workload: &str, hits: usize) {
    sh(format!("probeline record {options} -e {program} -e '{tracepoints}' {workload}")).ok();
    agreed_script();
    let (fields, separator) = if options.is_empty() { ("", "\n") } else { (",ip,sym,dso", "\n\n") };
    let text = sh(format!("probeline script -F comm,tid,cpu,event,trace{fields}")).ok().stdout;
    // The program's events bear a label, and the names are padded to one width.
    let unlabelled = |sample: &str| -> Vec<String> {
        let words = sample.split_whitespace();
        words
            .map(|word| word.split_once('@').map_or(word.into(), |it| format!("{}:", it.0)))
            .collect()
    };
    let mut samples: Vec<_> = text.split_terminator(separator).map(unlabelled).collect();
    samples.sort_unstable();
    assert_eq!(samples.len(), 2 * hits);
    samples.chunks(2).for_each(|pair| assert_eq!(pair[0], pair[1]));
}

fn payloads_equal_the_tracepoints_own() {
    // Names of every length modulo 8 try each amount of padding.
    sh("for name in a bb ccc dddd eeeee ffffff ggggggg hhhhhhhh; do cp /usr/bin/true bin-$name; done").ok();
    let workload = "sh -c 'for program in ./bin-*; do $program; done; exit'";
    assert_twins(
        "",
        "keep_process_events.o",
        "sched:sched_process_[ef][xo][er]*",
        workload,
        2 * 8 + 1,
    );
    assert_has(&script(), "filename=./bin-hhhhhhhh pid=");
}

fn stacks_equal_the_tracepoints_own() {
    for options in ["-g", "--call-graph dwarf"] {
        assert_twins(options, "return_two.o", WRITE, "writes 5", 5);
    }
    assert!(chains(&script()).iter().all(|chain| chain.contains(&"main")));
}

fn terms_and_modifiers_apply_to_a_programs_events() {
    sh("mkdir 'my programs é'; cp large_writes.o 'my programs é/a.bpf.o'").ok();
    assert_eq!(recorded("big", "-e \"$PWD/my programs é/a.bpf.o/name=big,period=4/u\" writes"), 25);
    assert_eq!(recorded(WRITE, "-c 10 -e large_writes.o writes"), 10);
    assert_has(&sh("perf-6.12 report --stdio").ok().stdout, "Event count (approx.): 100\n");

    let run =
        sh("probeline record -F 99 -e '{large_writes.o/call-graph=fp/,cpu-clock}' writes").ok();
    assert!(!run.stderr.contains("warning"), "{}", run.stderr);
    assert_eq!(samples_of(WRITE, &agreed_script()), 100);
    assert_has(&sh("perf-6.12 evlist -g").ok().stdout, &format!("{{{WRITE},cpu-clock}}"));

    let messages = sh("probeline record -F 99 -e large_writes.o writes").ok().stderr;
    assert_has(&messages, "keeps every sample that its program gives");
    assert_has(&sh("probeline record -e keep_forks.o//u forks 3").ok().stderr, "exclude all of it");
    assert_eq!(script(), "");
}

fn samples_inside_a_program_have_its_name() {
    sh("probeline record -F 2000 -e cpu-clock:k -e crowded.o writes 100000 0").ok();
    for reader in ["probeline", "perf", "perf-6.12"] {
        assert_has(
            &sh(format!("{reader} script -F ip,sym | grep bpf_prog_")).ok().stdout,
            "_crowded",
        );
    }
}

fn a_filter_hides_nothing_from_other_tracers() {
    let dropping = start_recorder("-a -o dropping.data -e drop_all.o");
    let counted = sh(format!("perf stat -x, -e {WRITE} writes 300")).ok().stderr;
    // An old perf first complains of a new kernel's format.
    assert!(counted.lines().any(|line| line.starts_with("300,")), "{counted}");
    assert_eq!(recorded(WRITE, "-e large_writes.o writes"), 100);
    assert_eq!(recorded("perf_bpf_probe:forks", "-e keep_forks.o forks 9"), 9);
    stop_recorder(dropping);
    assert_eq!(sh("probeline script -i dropping.data").ok().stdout, "");
}

/// The harness looks for leftovers after every case.
fn a_killed_recorder_leaves_nothing_behind() {
    let server = spawn("server 1");
    server.await_stdout("ready");
    let recorder = start_recorder(&format!("-p {} -e old_names.o -e large_writes.o", server.pid()));
    assert_has(&sh("cat /sys/kernel/debug/kprobes/list").ok().stdout, "kernel_clone");
    recorder.signal(Signal::KILL);
    assert_eq!(recorder.wait().signal, Some(Signal::KILL));
    assert_eq!(recorded(FORK, "-e old_names.o forks 2"), 2);
}
