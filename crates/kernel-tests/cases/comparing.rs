//! `diff` and `annotate`, on recordings of real runs.

use probeline_kernel_tests::*;

use crate::reading::*;

cases![
    a_longer_run_fails_at_another_rate,
    stripped_functions_match_only_in_one_build,
    waits_are_compared_and_annotated_at_their_calls
];

fn a_longer_run_fails_at_another_rate() {
    sh("cp /usr/bin/spin app && probeline record -F 499 -e cpu-clock -o base.data ./app 500").ok();
    sh("probeline record -F 199 -e cpu-clock -o new.data ./app 5000").ok();
    let slower = sh("probeline diff --fail-above 20% base.data new.data");
    assert_eq!(slower.status, Some(1));
    assert_has(&slower.stderr, "Over the limit of 20%: spin_inner grew");
    sh("probeline diff --fail-above 20% -S spin_inner new.data base.data").ok();

    let annotation = sh("probeline annotate --stdio -i new.data spin_inner").ok().stdout;
    assert_has(&annotation, "Percent  Instructions");
    // The recording carries its lines, so they outlast every copy of the program.
    let alone = sh("rm -rf app ~/.debug; probeline annotate -i new.data spin_inner").ok();
    assert_has(&alone.stderr, "instructions and source text are not shown");
    let hottest = |text: &str| text.lines().find(|it| it.contains("hottest")).map(String::from);
    assert_eq!(hottest(&alone.stdout).expect("a line"), hottest(&annotation).expect("a line"));
}

fn stripped_functions_match_only_in_one_build() {
    let record =
        |file| sh(format!("probeline record -F 499 -e cpu-clock -o {file} ./app 300")).ok();
    sh("cp /usr/bin/spin-stripped app").ok();
    record("base.data");
    record("same.data");
    assert_has(&sh("probeline diff base.data same.data").ok().stdout, "[app+0x");
    sh("rm app && cp /usr/bin/spin app").ok();
    record("other.data");
    let text = sh("probeline diff base.data other.data").ok().stdout;
    assert!(text.contains("[app]") && !text.contains("[app+0x"), "{text}");
}

fn waits_are_compared_and_annotated_at_their_calls() {
    sh("probeline record -e off-cpu -o base.data requests 1").ok();
    sh("probeline record -e off-cpu -o new.data requests 8").ok();
    let slower = sh("probeline diff --children --fail-above 20% base.data new.data");
    assert_eq!(slower.status, Some(1));
    assert_has(&slower.stdout, "weighted by off_cpu_ns");
    assert_has(&slower.stderr, "Over the limit of 20%: handle_request grew");

    let annotation = sh("probeline annotate -i new.data handle_request").ok().stdout;
    assert_has(&annotation, "weighted by off_cpu_ns");
    let is_the_sleep = |line: &str| line.contains("% ") && line.contains("<wait_for_backend>");
    assert!(annotation.lines().any(is_the_sleep), "{annotation}");
}
