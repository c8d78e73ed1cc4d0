//! USDT probes: their operands and their semaphores.

use probeline_kernel_tests::*;

use crate::reading::*;
use crate::totals::{counts_by, totals};

cases![
    a_usdt_probe_is_an_ordinary_event,
    usdt_operands_of_every_form_are_read,
    named_usdt_probes_read_symbols,
    usdt_semaphores_are_raised_and_lowered_after_any_linker
];

const GUARDED: &str = "perf_bpf_probe:guarded";

fn use_as_subject(workload: &str) {
    sh(format!("ln -sf \"$(type -P {workload})\" subject")).ok();
}

fn usdt_operands_of_every_form_are_read() {
    use_as_subject("operands");
    compile("usdt_operands.bpf.c");
    for workload in
        ["operands", "operands-fixed", "operands-intel", "operands-lld", "operands-mold"]
    {
        use_as_subject(workload);
        sh("probeline record -e usdt_operands.bpf.o/printk/ ./subject").ok();
        let text = script();
        let printed = text.lines().filter_map(|line| line.split_once("bpf_trace_printk: "));
        assert_eq!(
            printed.map(|(_, text)| text).collect::<Vec<_>>(),
            [
                "symbols -5 -2",
                "indexed 30 -50",
                "local -9 33",
                "constants -3 1099511627776",
                "twice 203, 1 of size 1",
                "twice -3, 2 of size 4",
                "label 3 -2",
            ],
            "{workload}"
        );
        assert_eq!(samples_of(GUARDED, &text), 3, "{workload}");
    }

    let refusal = sh("probeline record -e usdt_operands.bpf.o/only=of_label/ ./subject").fails();
    assert_has(&refusal.stderr, "program 'of_label' reads argument 0 of demo:label, which is 8f@");
    assert_has(&refusal.stderr, "is a compiler's label");
}

fn named_usdt_probes_read_symbols() {
    let messages = sh("probeline probe -x operands '%sdt_demo:*'").ok().stderr;
    let recording = sh("probeline record -e 'sdt_demo:*' operands");
    sh("until probeline probe -d 'sdt_demo:*'; do :; done").ok();
    recording.ok();
    assert_has(&messages, "leaving out arg1 of demo:twice: its type differs from place to place");
    assert_has(&messages, "leaving out arg1 of demo:indexed: a named probe cannot read");
    let text = script();
    assert_has(&text, ") arg1=-5 arg2=-2\n");
    assert_has(&text, ") arg2=3\n");
    assert_eq!(["sdt_demo:twice", "sdt_demo:guarded"].map(|it| samples_of(it, &text)), [2, 3]);
}

fn usdt_semaphores_are_raised_and_lowered_after_any_linker() {
    use_as_subject("operands");
    compile("usdt_operands.bpf.c");
    for workload in ["operands", "operands-lld", "operands-mold"] {
        use_as_subject(workload);
        let recorder = start_recorder("-a -e usdt_operands.bpf.o/only=guarded/");
        let subject = spawn("./subject --wait");
        subject.await_stdout("ready");
        assert!(!stop_recorder(recorder).contains("semaphore"));
        assert_eq!(samples_of(GUARDED, &script()), 3, "{workload}");
        subject.wait().ok();
    }
    assert!(!sh("dmesg").ok().stdout.contains("ref_ctr"));

    let messages = sh("probeline probe -n -x operands-lld %sdt_demo:guarded").ok().stderr;
    assert_has(&messages, "the kernel misplaces its semaphore");
}

fn a_usdt_probe_is_an_ordinary_event() {
    let typed = "sdt_jobs:done kind=arg1:string first=+0($arg1):u8 weight=$arg2";
    for event in [format!("exec=/usr/bin/workers;{typed}"), format!("%{typed}")] {
        let rows = totals(&format!("-e '{event}' --by kind,first --sum weight workers 2 10"));
        let row = |kind, first, sum| serde_json::json!({"key": {"kind": kind, "first": first}, "count": 10, "sum": sum});
        assert_eq!(rows, [row("odd", b'o', 50), row("even", b'e', 40)]);
    }
    sh(format!("probeline record -e '{typed}' --filter 'weight > 7' workers 1 10")).ok();
    let text = agreed_script();
    assert_eq!(
        (samples_of("sdt_jobs:done", &text), values(&text, "kind")),
        (2, vec!["\"even\"", "\"odd\""])
    );
    assert_has(&sh("probeline trace -e 'sdt_jobs:*' workers 1 3").ok().stderr, "arg2");

    // The probe is found among the files that a running process has mapped.
    let running = spawn("exec workers 1 1000000000");
    let counted = format!(
        "-e sdt_jobs:done --filter 'arg2 == 4' --by arg2 -p {} --timeout 1000",
        running.pid()
    );
    sh(format!("until grep -q worker-0 /proc/{}/task/*/comm; do :; done", running.pid())).ok();
    assert!(counts_by("arg2", &totals(&counted))["4"].as_u64() > Some(0));

    for (event, expected) in [
        ("sdt_jobs:absent", "no file of the target has the USDT probe sdt_jobs:absent"),
        ("exec=/usr/bin/workers;sdt_jobs:absent", "has no USDT probe"),
        ("sdt_jobs:done arg3", "arg1, arg2"),
        ("latency/func=/usr/bin/workers:sdt_jobs:done/", "function"),
    ] {
        assert_has(
            &sh(format!("probeline record -e '{event}' workers 1 1")).fails().stderr,
            expected,
        );
    }
}
