//! The events that are not BPF programs, and the options that shape their samples.

use probeline_kernel_tests::*;

use crate::reading::*;

cases![
    cycles_falls_back_and_says_so,
    tracepoints_with_globs_and_periods,
    breakpoints_count_exactly,
    pmu_terms_and_data_addresses,
    groups_and_sampled_counts,
    dwarf_unwinds_code_without_frame_pointers,
    attrs_follow_the_options,
    an_ordinary_user_samples_user_space,
];

fn cycles_falls_back_and_says_so() {
    for (events, name) in [("", "cpu-clock"), ("-e cycles:u", "cpu-clock:u")] {
        let run = sh(format!("probeline record -F 200 {events} spin 200")).ok();
        assert_has(&run.stderr, "falls back to cpu-clock");
        let text = agreed_script();
        assert_eq!(samples_of(name, &text), text.lines().count());
        assert_has(&text, " spin_inner+0x");
    }
}

fn tracepoints_with_globs_and_periods() {
    sh("probeline record -e 'syscalls:sys_e*_writ?,sched:sched_process_exec' writes 40").ok();
    let text = agreed_script();
    let counts = [WRITE, "syscalls:sys_exit_write", "sched:sched_process_exec"]
        .map(|e| samples_of(e, &text));
    assert_eq!(counts, [40, 40, 1]);
    // Each CPU counts its own period.
    let arguments = format!("-c 8 -e {WRITE} taskset -c 1 writes 80");
    let ours = recorded(WRITE, &arguments);
    if kernel() < (6, 1) {
        // Such a kernel does not start a tracepoint with a whole period.
        sh(format!("perf-6.12 record -B --no-bpf-event --no-period -o perf.data {arguments}")).ok();
        assert_eq!(ours, samples_of(WRITE, &script()));
    } else {
        assert_eq!(ours, 10);
    }
}

fn breakpoints_count_exactly() {
    let event = format!("mem:{}/8:w", sh("stores --address").ok().stdout.trim());
    sh(format!("probeline record -e {event}:u stores 123")).ok();
    assert_eq!(samples_of(&event, &agreed_script()), 123);
}

fn pmu_terms_and_data_addresses() {
    sh("probeline record -d -e software/config=2,period=1,name=by-pmu/u -e minor-faults/period=1/u true")
        .ok();
    let text = agreed_script();
    assert!(samples_of("by-pmu", &text) > 10);
    assert_eq!(samples_of("by-pmu", &text), samples_of("minor-faults/period=1/u", &text));
    let addresses = |reader| sh(format!("{reader} script -F addr")).ok().stdout;
    assert_eq!(addresses("probeline"), addresses("perf-6.12"));
    assert!(addresses("probeline").lines().all(|address| address.trim() != "0"));
}

fn groups_and_sampled_counts() {
    sh(format!("probeline record -e 'pair{{{WRITE},syscalls:sys_exit_write}}' writes 30")).ok();
    assert_eq!(agreed_script().lines().count(), 60);
    assert_has(
        &sh("perf evlist -g").ok().stdout,
        &format!("pair{{{WRITE},syscalls:sys_exit_write}}"),
    );

    sh("probeline record -e '{cpu-clock/period=5000000/,page-faults}:S' spin 100").ok();
    let text = agreed_script();
    assert!(
        samples_of("cpu-clock/period=5000000/", &text) > 0 && samples_of("page-faults", &text) > 0
    );
    let dumped = |reader| sh(format!("{reader} script -D | grep -c 'PERF_RECORD_SAMPLE('")).ok();
    assert_eq!(dumped("probeline").stdout, dumped("perf").stdout);
}

fn dwarf_unwinds_code_without_frame_pointers() {
    sh("probeline record -F 99 -e cpu-clock:u --call-graph dwarf,4096 -g spin-nofp 300").ok();
    for reader in ["probeline script", "perf script --no-inline", "perf-6.12 script --no-inline"] {
        let text = sh(reader).ok().stdout;
        let expected = ["spin_inner", "spin_middle", "spin_outer", "main"];
        assert!(chains(&text).iter().any(|chain| chain.starts_with(&expected)), "{reader}");
    }
}

fn attrs_follow_the_options() {
    for (arguments, expected) in [
        ("-F99 -e cpu-clock", "sample_freq }: 99, sample_type: IP|TID|TIME|PERIOD|IDENTIFIER,"),
        ("-c 5 -e cs/period=7/", "sample_freq }: 7, sample_type: IP|TID|TIME|IDENTIFIER,"),
        ("-e cs:kI", "exclude_user: 1, exclude_hv: 1, exclude_idle: 1,"),
        ("-k boot -e cs", "clockid: 7"),
        ("-e cs/max-stack=5/", "sample_max_stack: 5"),
        ("-e cs/call-graph=dwarf,stack-size=100/", "sample_stack_user: 104"),
        (
            "-g -e cs/call-graph=no,time=0,no-inherit/",
            "IP|TID|PERIOD|IDENTIFIER, read_format: ID|LOST, disabled: 1, freq",
        ),
    ] {
        let shown = sh(format!("probeline record -v {arguments} true")).ok().stderr;
        assert_has(&shown, expected);
        let ours = sh("probeline evlist -v").ok().stdout;
        assert_has(&ours, expected);
        assert_eq!(ours, sh("perf-6.12 evlist -v").ok().stdout);
    }
    sysctl("kernel.perf_event_max_sample_rate", 1000);
    assert_has(
        &sh("probeline record -F 5000 -k mono -e cs true").ok().stderr,
        "sampling at 1000 Hz, not 5000 Hz",
    );
    assert_has(&sh("perf script --header-only").ok().stdout, "clockid: monotonic (1)");
}

fn an_ordinary_user_samples_user_space() {
    sysctl("kernel.perf_event_paranoid", 2);
    assert_has(
        &sh_as_nobody("probeline record -F 200 spin 200").ok().stderr,
        "samples only user space",
    );
    let text = sh_as_nobody("probeline script").ok().stdout;
    assert_eq!(samples_of("cpu-clock:u", &text), text.lines().count());
    assert_has(&text, " spin_inner+0x");
    let only_kernel = sh_as_nobody("probeline record --all-kernel -e cpu-clock true").fails();
    assert_has(&only_kernel.stderr, "sysctl kernel.perf_event_paranoid=1");
}
