//! A pattern over functions is one event, which one link attaches where the kernel can.

use probeline_kernel_tests::*;
use serde_json::json;

use crate::reading::*;
use crate::totals::{counts_by, totals};

cases![
    a_wildcard_is_totalled_by_function,
    a_wildcard_records_what_single_probes_do,
    a_user_wildcard_serves_every_target,
];

/// The kinds of link that a run has while its command runs.
fn links_of(arguments: &str) -> String {
    sh(format!("probeline {arguments} -- sh -c 'grep -h link_type /proc/$PPID/fdinfo/*; :'"))
        .ok()
        .stdout
}

fn a_wildcard_is_totalled_by_function() {
    let both = json!({"vfs_write": 50, "ksys_write": 50});
    for event in ["'[kv]*s_write'", "'[kv]*s_write%return'"] {
        assert_eq!(counts_by("func", &totals(&format!("-e {event} --by func writes 50"))), both);
    }
    let sleepers = "sh -c 'for i in $(seq 40); do sleep 3 & done; wait'";
    let returns = totals(&format!("-e 'hrtimer_nanos*leep%return' --by comm -- {sleepers}"));
    assert_eq!(returns, [json!({"key": {"comm": "sleep"}, "count": 40})]);
    let many = totals("-e 'vfs_*' --by func writes 50");
    assert_eq!(many[0], json!({"key": {"func": "vfs_write"}, "count": 50}));

    // The scheduler's own core cannot be traced.
    let text = sh("probeline stat -e '*schedule' --by func sleep 0.01").ok().stderr;
    assert_eq!(text.matches("the kernel allows no probe on ").count(), 1, "{text}");
    assert_has(&text, "  schedule\n");
}

fn a_wildcard_records_what_single_probes_do() {
    let stacks = |events: &str| {
        sh(format!("probeline record -g {events} writes 20")).ok();
        let mut lines = Vec::from_iter(
            sh("probeline flamegraph --folded -o -").ok().stdout.lines().map(str::to_owned),
        );
        lines.sort();
        (lines, values(&script(), "count").len())
    };
    let together = stacks("-e 'both=[kv]*s_write count'");
    assert_eq!(together.1, 40);
    let apart = [stacks("-e 'ksys_write count'").0, stacks("-e 'vfs_write count'").0].concat();
    assert_eq!(together.0, apart);

    let has_one_link = links_of("record -e 'vfs_*'").contains("kprobe_multi");
    assert_eq!(has_one_link, kernel() >= (6, 12));
    let traced = sh("probeline trace -e '[kv]*s_write' writes 3").ok().stderr;
    for function in ["ksys_write", "vfs_write"] {
        assert_eq!(
            traced.matches(&format!("probe:[kv]*s_write(func: {function})")).count(),
            3,
            "{traced}"
        );
    }
}

fn a_user_wildcard_serves_every_target() {
    let event = "-e 'exec=/usr/bin/workers;handle*'";
    for target in ["", "-a"] {
        let rows = totals(&format!("{target} {event} --by func workers 2 50"));
        assert_eq!(counts_by("func", &rows), json!({"handle": 100, "handle_odd": 50}));
        assert_eq!(
            recorded("probe_workers:handle*", &format!("{target} {event} workers 2 50")),
            150
        );
    }
    assert_eq!(
        links_of(&format!("record -a {event}")).contains("uprobe_multi"),
        kernel() >= (6, 12)
    );
}
