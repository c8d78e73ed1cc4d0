//! The core of probeline on arm64. Only `scripts/test-arm64` runs these.

use probeline_kernel_tests::*;

use crate::builtins::histogram_total;
use crate::reading::*;
use crate::tracing::assert_lines;

cases![
    a_c_program_selects => 400,
    output_is_typed => 400,
    kernel_probes_read_arguments,
    user_probes_read_arguments,
    usdt_probes_read_operands => 400,
    a_filter_keeps_its_samples,
    trace_decodes_calls,
    slow_calls_of_a_user_function,
    slow_calls_of_a_kernel_function,
    waits_have_stacks,
    system_calls_are_named,
    opens_have_paths_and_flags,
    stacks_are_whole,
    cycles_are_counted_and_sampled,
];

/// Records without a warning, and returns the text, once Debian's perf has found the same samples.
fn record(arguments: &str) -> String {
    let messages = sh(format!("probeline record {arguments}")).ok().stderr;
    assert!(!messages.contains("warning"), "{messages}");
    let samples = |reader| {
        let listing = sh(format!("{reader} script -G -F tid,time,event")).ok().stdout;
        listing.split_whitespace().map(str::to_owned).collect::<Vec<_>>()
    };
    assert_eq!(samples("probeline"), samples("perf"));
    script()
}

/// Requires this many stacks, each with these functions in a row, leaf first.
#[track_caller]
fn assert_stacks(text: &str, count: usize, functions: &[&str]) {
    let has_them = |chain: &&Vec<&str>| chain.windows(functions.len()).any(|it| it == functions);
    assert_eq!(chains(text).iter().filter(has_them).count(), count, "{functions:?} in:\n{text}");
}

#[track_caller]
fn assert_five_sleeps(text: &str, field: &str) {
    let times: Vec<u64> = values(text, field).iter().map(|it| it.parse().unwrap()).collect();
    let is_a_sleep = |time| (200_000_000..6_000_000_000).contains(time);
    assert!(times.len() == 5 && times.iter().all(is_a_sleep), "{text}");
}

fn a_c_program_selects() {
    let text = record("-e large_writes.c writes 1000 100");
    assert_eq!((text.lines().count(), samples_of(WRITE, &text)), (100, 100));
    assert!(text.lines().all(|sample| sample.ends_with("count: 0x00002000")), "{text}");
}

fn output_is_typed() {
    compile("senders.bpf.c/only=to_array/");
    for program in ["to_array", "by_copy", "by_reserve"] {
        let text = record(&format!("-e senders.bpf.o/only={program}/ writes 50 3"));
        assert_eq!(values(&text, "number"), ["1", "2", "3"]);
        let fields = "descriptor=3 bytes=8192 comm=\"writes\" extra={class=LARGE pair=[-1,2]}\n";
        assert_eq!(text.matches(fields).count(), 3, "{text}");
    }
}

fn kernel_probes_read_arguments() {
    let entry = "vfs_write count:u64 %x2:u64 file->f_path.dentry->d_name.name:string";
    let others = "-e 'vfs_write%return $retval' -e 'sys_write fd:s32 size=count:u64'";
    let text = record(&format!("-e '{entry}' {others} writes 50 7"));
    for (fields, count) in [
        (" count=8192 x2=8192 name=\"null\"\n", 7),
        (" count=64 x2=64 name=\"null\"\n", 43),
        (" retval=8192\n", 7),
        (" fd=3 size=8192\n", 7),
    ] {
        assert_eq!(text.matches(fields).count(), count, "{fields} in:\n{text}");
    }
}

fn user_probes_read_arguments() {
    let entry = "place_order quantity order->id order->customer:string note:string orders_placed";
    let text = record(&format!(
        "-e 'exec=orders;{entry}' -e 'exec=orders;place_order%return $retval' orders"
    ));
    assert_eq!(text.lines().count(), 20);
    assert_has(&text, " quantity=-7 id=107 customer=\"ada\" note=\"by air\" orders_placed=1007\n");
    assert_eq!(values(&text, "retval").join(" "), "0 2 4 6 8 10 12 14 16 18");
}

fn usdt_probes_read_operands() {
    sh("ln -s /usr/bin/operands subject").ok();
    let text = record("-e usdt_operands.bpf.c/printk/ ./subject");
    for printed in [
        "symbols -5 -2",
        "indexed 30 -50",
        "local -9 33",
        "constants -3 1099511627776",
        "twice 203, 1 of size 1",
        "twice -3, 2 of size 4",
    ] {
        assert_has(&text, &format!("bpf_trace_printk: {printed}\n"));
    }
    assert_eq!(samples_of("perf_bpf_probe:guarded", &text), 3, "{text}");
}

fn a_filter_keeps_its_samples() {
    let filter = "--filter 'addr >= 256m, addr < 0x10100000'";
    assert_eq!(record(&format!("-d -c 1 -e page-faults {filter} faults")).lines().count(), 320);
    let text = record(&format!("-e {WRITE} --filter 'count > 4096' writes 50 7"));
    assert_eq!(samples_of(WRITE, &text), 7);
}

fn trace_decodes_calls() {
    let text = sh("probeline trace record calls && probeline trace -i perf.data").ok().stdout;
    assert_lines(
        &text,
        &[
            "mkdirat(dfd: CWD, pathname: \"scratch\", mode: 0750) = 0",
            // O_DIRECTORY has another value than on x86-64, and `struct stat` another layout.
            "openat(dfd: CWD, filename: \"scratch\", flags: RDONLY|DIRECTORY, mode: 0) = 3</…/scratch>",
            "write(fd: 4<…>, buf: \"hello\", count: 5) = 5",
            "vec: [\"two \", \"parts\"], vlen: 2) = 9",
            "buf: \"hellotwo parts\", count: 14) = 14",
            "fstat(fd: 4<…st_mode: 0100640, st_nlink: 1, st_size: 54, ",
            "filename: \"/no/such/file\", …= -1 ENOENT (No such file or directory)",
            "close(fd: 99) = -1 EBADF",
            "umyaddr: { family: INET, port: 4321, addr: 0.0.0.0 }, addrlen: 16) = 0",
            "execve(filename: \"/usr/bin/true\", argv: [\"true\", \"an argument\"]",
        ],
    );
    let live = sh("probeline trace -e write writes 50 7").ok().stderr;
    assert_eq!(live.matches("write(fd: 3</dev/null>, ").count(), 50, "{live}");
}

fn slow_calls_of_a_user_function() {
    let text = record("-e slow-calls/func=/usr/bin/requests:handle_request,min=150ms/ requests");
    assert_eq!(values(&text, "result"), ["3", "7", "11", "15", "19"]);
    assert_five_sleeps(&text, "latency_ns");
    assert!(chains(&text).iter().all(|chain| chain.starts_with(&["serve", "main"])), "{text}");
}

fn slow_calls_of_a_kernel_function() {
    let text = record("-e slow-calls/func=hrtimer_nanosleep,min=150ms/ requests");
    assert_eq!(values(&text, "result"), ["0"; 5]);
    assert_five_sleeps(&text, "latency_ns");
    let callers = ["common_nsleep_timens", "__arm64_sys_clock_nanosleep"];
    assert!(chains(&text).iter().all(|chain| chain.starts_with(&callers)), "{text}");
    assert_eq!(histogram_total(&record("-e latency/func=vfs_write/ writes 50"), "latency"), 50);
}

fn waits_have_stacks() {
    let text = record("-e off-cpu/min=150ms/ requests");
    assert_eq!(values(&text, "state"), ["sleeping"; 5]);
    assert_five_sleeps(&text, "off_cpu_ns");
    assert_stacks(&text, 5, &["do_nanosleep", "hrtimer_nanosleep"]);
    assert_stacks(&text, 5, &["handle_request", "serve", "main"]);
}

fn system_calls_are_named() {
    let text = record("-e slow-syscalls/min=150ms/ -e syscall-counts requests");
    assert_eq!(values(&text, "syscall"), ["clock_nanosleep"; 5]);
    assert_has(&text, "  [getppid] = 20\n");
    assert_has(&record("-e execs /usr/bin/true one two"), "arguments=\"/usr/bin/true one two\"");
}

fn opens_have_paths_and_flags() {
    if kernel() <= (6, 1) {
        skip("opens requires fexit, which this kernel lacks on arm64");
    }
    // The kernel adds O_LARGEFILE, which has another value than on x86-64.
    let text = record("-e opens sh -c 'true <absent; true'");
    assert_has(&text, "path=\"absent\" flags=131072 result=-2");
}

fn stacks_are_whole() {
    for method in ["fp", "dwarf"] {
        let text =
            record(&format!("--call-graph {method} -e syscalls:sys_enter_sched_yield stacks 3 0"));
        assert_stacks(&text, 10, &["descend", "descend", "descend", "wide", "main"]);
    }
    let text = record("--call-graph dwarf -e 'exec=spin-nofp;spin_inner' spin-nofp 1");
    assert_stacks(&text, 1, &["spin_inner", "spin_middle", "spin_outer", "main"]);
}

/// QEMU's counter runs at 1 GHz of its own clock, and `spin` uses 500 ms.
fn cycles_are_counted_and_sampled() {
    let counts = sh("probeline stat -x , -e cycles,armv8_pmuv3/cpu_cycles/ spin 500").ok().stderr;
    let cycles = counts.lines().map(|line| line.split(',').next()?.parse::<u64>().ok());
    assert_eq!(cycles.filter(|&count| count > Some(250_000_000)).count(), 2, "{counts}");

    // With no event named, it is cycles that are sampled.
    let text = record("-g -c 10000000 spin 500");
    assert_eq!(samples_of("cycles", &text), chains(&text).len(), "{text}");
    let inside = ["spin_inner", "spin_middle", "spin_outer", "main"];
    assert!(chains(&text).iter().filter(|it| it.starts_with(&inside)).count() >= 10, "{text}");
}
