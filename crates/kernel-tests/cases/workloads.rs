//! Stock perf counts exactly the events that each workload promises.

use probeline_kernel_tests::*;

cases![
    writes_are_exact,
    the_example_keeps_the_large_writes,
    forks_are_exact,
    threads_write_exactly,
    the_server_writes_on_request,
    spin_has_its_call_chain,
    stores_are_exact,
];

const WRITE: &str = "syscalls:sys_enter_write";

/// The first count that `perf stat -x,` printed.
fn first_count(report: &str) -> u64 {
    let mut counts = report.lines().filter_map(|line| line.split(',').next()?.parse().ok());
    counts.next().expect("a count")
}

fn count(event: &str, workload: &str) -> u64 {
    first_count(&sh(format!("perf stat -x, -e {event} -- {workload}")).ok().stderr)
}

fn writes_are_exact() {
    let large = format!("{WRITE} --filter 'count > 4096'");
    assert_eq!(count(WRITE, "writes"), 1000);
    assert_eq!(count(&large, "writes"), 100);
    assert_eq!(count(&large, "writes 50 7"), 7);
}

fn the_example_keeps_the_large_writes() {
    sh("perf record --no-bpf-event -e ./large_writes.o -- writes 1000 100").ok();
    for perf in ["perf", "perf-6.12"] {
        let samples = sh(format!("{perf} script")).ok().stdout;
        assert_eq!(samples.lines().count(), 100);
        assert_eq!(crate::numbered::numbers_in(&samples), [8192; 100]);
    }
}

fn forks_are_exact() {
    assert_eq!(count("./keep_forks.o", "forks 25"), 25);
    assert_eq!(count(WRITE, "forks 3 10"), 30);
}

fn threads_write_exactly() {
    assert_eq!(count(WRITE, "threads 4 250"), 1000);
}

fn the_server_writes_on_request() {
    let server = spawn("server 10");
    server.await_stdout("ready");
    let [_, second_thread] = server.tids()[..] else { panic!("the server has two threads") };

    for (target, expected) in
        [(format!("-p {}", server.pid()), 40), (format!("-t {second_thread}"), 10)]
    {
        // perf starts `cat` once it counts, and stops when `cat` ends.
        let perf = spawn(format!("perf stat -x, -e {WRITE} {target} -- cat"));
        perf.send("counting");
        perf.await_stdout("counting");
        for request in ["main", "thread", "new-thread", "child"] {
            server.send(request);
            server.await_stdout("done");
        }
        assert_eq!(first_count(&perf.wait().ok().stderr), expected);
    }
    server.wait().ok();
}

fn spin_has_its_call_chain() {
    let has_chain = |unwinder: &str, workload: &str| {
        sh(format!(
            "perf record --no-bpf-event -e cpu-clock:u -F 99 --call-graph {unwinder} {workload} 300"
        ))
        .ok();
        let frames = sh("perf-6.12 script -F ip,sym --no-inline").ok().stdout;
        let names: Vec<_> =
            frames.lines().filter_map(|line| line.split_whitespace().nth(1)).collect();
        names.windows(4).any(|chain| chain == ["spin_inner", "spin_middle", "spin_outer", "main"])
    };
    assert!(has_chain("fp", "spin"));
    assert!(!has_chain("fp", "spin-nofp"));
    assert!(has_chain("dwarf", "spin-nofp"));
}

fn stores_are_exact() {
    let address = sh("stores --address").ok().stdout;
    assert_eq!(count(&format!("mem:{}/8:w", address.trim()), "stores 123"), 123);
}
