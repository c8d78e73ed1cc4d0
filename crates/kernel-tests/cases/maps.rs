//! The terms that set, connect and save maps and variables.

use probeline_kernel_tests::*;

use crate::reading::*;

cases![terms_set_maps_and_variables, maps_are_saved, programs_read_counters];

fn with_terms(terms: &str, rest: &str) -> Run {
    sh(format!("probeline record -e 'settings.bpf.o/{terms}/' {rest}"))
}

fn terms_set_maps_and_variables() {
    compile("settings.bpf.c");
    let terms = "map:numbers.value[all]=1,map:numbers.value[0,2,5...8]=-7,map:sparse.value[-3,4]=-9,\
                 map:ranges.value[1].high=-2,var:small=255,var:mode=LOUD,var:label=hi,var:offset=-1";
    with_terms(terms, "true").ok();
    assert_has(
        &script(),
        " out: numbers=[-7,1,-7,1,1,-7,-7,-7,-7,1] sparse=-9 range={low=0 high=-2} small=255 \
         mode=LOUD label=\"hi\" offset=-1\n",
    );
    for (term, expected) in [
        ("var:small=256", "cannot set 'small'"),
        ("var:small=-1", "cannot set 'small'"),
        ("var:mode=SILENT", "QUIET, LOUD"),
        ("var:label=overlong", "cannot set 'label'"),
        ("var:absent=1", "the object has no variable 'absent'"),
        ("map:sparse.value=1", "map 'sparse' is a hash"),
        ("map:sparse.value[1...9]=1", "has room for 8 keys, not 9"),
        ("map:ranges.value[0].middle=1", "low, high"),
    ] {
        assert_has(&with_terms(term, "true").fails().stderr, expected);
    }
}

fn maps_are_saved() {
    compile("settings.bpf.c");
    let workload = "sh -c 'taskset -c 0 writes 50 7; taskset -c 1 writes 10 0'";
    with_terms("only=tally,map:sizes.save=log2:bytes,save-maps", workload).ok();
    let text = script();
    assert_has(&text, "by_size:\n  [64] = 53\n  [8192] = 7\n");
    assert_has(&text, "calls:\n  [0] = 60\n");
    assert_has(&text, &format!("total = {}\n", 53 * 64 + 7 * 8192));
    let row = |from: &str| text.lines().find(|line| line.trim().starts_with(from)).expect(&text);
    assert_has(row("[64,"), " 53  #");
    assert_has(row("[8192,"), " 7  #");
    assert_eq!(agreed_script(), "");
}

fn programs_read_counters() {
    compile("settings.bpf.c");
    let terms = "only=read_counter,map:counter.event=calls";
    let counter = format!("-e {WRITE}/name=calls,period=1000000,no-inherit/");
    with_terms(terms, &format!("{counter} taskset -c 1 writes 321")).ok();
    assert_has(&script(), " out: counted=321\n");

    // A counter that children inherit cannot be read, so the program gets one for the whole CPU.
    let counter = "-e syscalls:sys_enter_getppid/name=calls,period=1000000/";
    let notes = with_terms(terms, &format!("{counter} taskset -c 1 requests")).ok().stderr;
    assert_has(&notes, "counts every task of each CPU");
    assert_has(&script(), " out: counted=20\n");
}
