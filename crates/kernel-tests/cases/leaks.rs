//! `leaks` gives the exact bytes of each leak, with every allocator.

use probeline_kernel_tests::*;

use crate::reading::*;

cases![glibcs_leaks_are_exact, other_allocators_too => 400, a_running_process_and_an_age];

/// Each function of the workload runs ten times.
const BYTES: [(&str, u64); 11] = [
    ("by_malloc", 1000),
    ("by_calloc", 300),
    ("by_new", 70),
    ("by_aligned_new", 512),
    ("by_aligned_alloc", 128),
    ("by_realloc", 5000),
    ("by_posix_memalign", 900),
    ("by_failed_realloc", 33),
    ("through_wrapper", 11),
    ("also_through_wrapper", 13),
    ("tidy", 0),
];

/// The graph is weighed by bytes, with no option.
#[track_caller]
fn assert_exact() {
    let folded = sh("probeline flamegraph --folded").ok().stdout;
    let leaked = |function: &str| -> u64 {
        let rows = folded.lines().filter_map(|line| line.rsplit_once(' '));
        // The C++ library keeps a little for its first exception.
        let own = rows.filter(|(stack, _)| {
            stack.split(';').any(|it| it == function) && !stack.contains("__cxa_")
        });
        own.map(|(_, bytes)| bytes.parse::<u64>().unwrap()).sum()
    };
    assert_eq!(
        BYTES.map(|(name, _)| (name, leaked(name))),
        BYTES.map(|(name, bytes)| (name, 10 * bytes))
    );
}

fn glibcs_leaks_are_exact() {
    let messages = sh("probeline record -e leaks leaky").ok().stderr;
    assert_has(&messages, "leaks watches the malloc of ");
    assert!(!messages.contains("leaks misses"), "{messages}");
    assert_exact();
    agreed_script();
    let bytes: u64 =
        values(&script(), "leaked_bytes").iter().map(|it| it.parse::<u64>().unwrap()).sum();
    assert_has(&sh("probeline report --stdio").ok().stdout, &format!("(approx.): {bytes}\n"));
    assert_has(&sh("probeline stat -e leaks true").fails().stderr, "Give it to record");
}

fn other_allocators_too() {
    for library in ["libjemalloc.so.2", "libtcmalloc_minimal.so.4"] {
        assert_has(
            &sh(format!("probeline record -e leaks env LD_PRELOAD={library} leaky")).ok().stderr,
            library,
        );
        assert_exact();
    }
}

fn a_running_process_and_an_age() {
    for age in ["0", "1h"] {
        let leaky = spawn("leaky waits");
        leaky.await_stdout("ready");
        let recorder = start_recorder(&format!("-e leaks/age={age}/ -p {}", leaky.pid()));
        leaky.send("");
        leaky.await_stdout("done");
        stop_recorder(recorder);
        if age == "0" { assert_exact() } else { assert_eq!(script(), "") }
    }
}
