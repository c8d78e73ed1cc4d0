//! `script`'s options and `report`, beside perf 6.12 on the same recording.

use probeline_kernel_tests::*;

use crate::reading::*;

cases![
    call_graphs_are_perfs,
    inlined_frames_are_perfs,
    fields_group_and_weigh_rows,
    other_records_are_perfs
];

fn both(arguments: &str) -> [String; 2] {
    // Only a tracepoint's text can require a newer perf, whose other output has changed a little.
    let perf = if arguments.contains("-s trace") { oracle() } else { "perf-6.12" };
    ["probeline", perf].map(|reader| sh(format!("{reader} {arguments}")).ok().stdout)
}

/// A line without its padding, and with `?` for each frame that has no name. For such a frame perf
/// gives its address, and we give its file and the start of its function.
fn without_addresses(line: &str) -> String {
    // A dash draws a graph's lines, and can also be in the name of a file.
    let words = line.split([' ', '|', ';']).flat_map(|word| match word.split_once('[') {
        Some((graph, file)) if file.contains("+0x") => graph.split('-').chain(Some("0x")),
        _ => word.split('-').chain(None),
    });
    words.map(|it| if it.starts_with("0x") || it.contains("+0x") { "?" } else { it }).collect()
}

/// Checks the rows that `keep` likes and their graphs, but for padding and the order of equals.
#[track_caller]
fn agreed_report(arguments: &str, keep: fn(&str) -> bool) -> String {
    let texts = both(&format!("report --stdio -q {arguments}"));
    let [ours, theirs] = texts.each_ref().map(|text| {
        let bare = text.lines().filter(|line| keep(line)).map(without_addresses);
        let mut lines: Vec<_> = bare.filter(|line| !line.is_empty()).collect();
        lines.sort();
        lines.join("\n")
    });
    assert_same_lines(&ours, &theirs);
    assert!(!ours.is_empty());
    texts[0].clone()
}

fn call_graphs_are_perfs() {
    // perf 6.12 gives an unnamed caller another row than a sample at the same address, and marks it
    // as the kernel's if the sample was.
    sh("probeline record -e cpu-clock:u -F 500 --call-graph fp maze 600").ok();
    let is_named = |line: &str| !line.contains("] 0");
    assert_has(&agreed_report("-s dso,sym -g graph,3", is_named), "room_0");
    agreed_report("-s dso,sym --no-children -n -g folded,0,count", |_| true);
    let [ours, theirs] = both("script --max-stack 2 --comms maze -F tid,time,ip,sym,dso");
    assert_same_lines(&ours, &theirs);
}

fn inlined_frames_are_perfs() {
    sh("probeline record -e cpu-clock -F 200 --call-graph dwarf maze 300").ok();
    let of_maze = |text: String| {
        let is_ours = |line: &&str| {
            [" pace+", " rest+", " room_", "maze.c:"].iter().any(|it| line.contains(it))
        };
        text.lines().filter(is_ours).collect::<Vec<_>>().join("\n")
    };
    let [ours, theirs] = both("script --inline -F +srcline").map(of_maze);
    assert_same_lines(&ours, &theirs);
    assert_has(&ours, " (inlined)");

    sh("probeline record -e cpu-clock:u -F 200 -g maze 300").ok();
    assert!(!script().contains("(inlined)"));
    let text = sh("probeline script --inline").ok().stdout;
    assert!(chains(&text).iter().any(|chain| chain.starts_with(&["pace", "rest"])), "{text}");
}

fn fields_group_and_weigh_rows() {
    sh(format!("probeline record -e {WRITE} writes 1000 100")).ok();
    assert_has(&agreed_report("-n -s trace", |_| true), "count: 0x00002000");
    assert_has(&sh("probeline report").ok().stdout, "count: 0x00002000");
    let words = |arguments| {
        let text = sh(format!("probeline report -q {arguments}")).ok().stdout;
        text.split_whitespace().filter(|word| !word.starts_with('#')).collect::<Vec<_>>().join(" ")
    };
    assert_eq!(words("-n -s count"), "90.00% 900 64 10.00% 100 8192");
    assert_eq!(words("-s period,count --weight count"), "93.43% 819200 8192 6.57% 57600 64");
    let histogram = words("--histogram count");
    assert!(histogram.starts_with("count count [64, 128) 900 [128, 256) 0"), "{histogram}");
    assert!(histogram.ends_with("[8192, 16384) 100"), "{histogram}");

    sh("probeline record -e large_writes.c writes 1000 100").ok();
    let stats = words("--stats");
    assert_has(&stats, "BPF program large_writes stats: runs: 1000 emitted: 100 lost: 0");
    assert_has(&stats, "SAMPLE events: 100");
}

fn other_records_are_perfs() {
    sh("perf record -N -o perf.data -k mono --switch-events --namespaces --all-cgroups --sample-cpu \
        -I --user-regs=ip,sp -e cpu-clock -F 500 -- bash -c 'forks 3; maze 50'")
    .ok();
    let kinds = "task mmap switch namespace cgroup bpf".split(' ');
    let shown: String = kinds.map(|kind| format!(" --show-{kind}-events")).collect();
    let [ours, theirs] = both(&format!("script -F +pid,+misc,+tod,+cgroup,+iregs,+uregs{shown}"));
    assert_same_lines(&ours, &theirs);
    for expected in ["FORK", "MMAP2", "SWITCH OUT", "NAMESPACES", "CGROUP", "ABI:2"] {
        assert_has(&ours, expected);
    }
    let [ours, theirs] = both("script --show-round-events --cpu 0 -F cpu,time");
    assert_same_lines(&ours, &theirs);
}
