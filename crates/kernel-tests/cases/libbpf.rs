//! Programs that were written for libbpf.

use probeline_kernel_tests::*;

use crate::reading::*;

cases![every_kind_of_section_attaches => 400, a_perf_event_program_profiles_one_function];

fn every_kind_of_section_attaches() {
    compile("every_hook.bpf.c");
    let count = |text: &str, name: &str| samples_of(&format!("perf_bpf_probe:{name}"), text);
    let _bystander = spawn("while :; do writes 10 5; sleep 0.1; done");
    sh("probeline record -g -e every_hook.bpf.o sh -c 'writes 50 7; orders'").ok();
    let text = script();
    assert_eq!(sh("perf script -G | wc -l").ok().stdout.trim(), chains(&text).len().to_string());
    for hook in "kprobe kretprobe ksyscall kretsyscall raw_tp tp_btf fentry fexit".split(' ') {
        assert_eq!(count(&text, &format!("on_{hook}")), 7, "{hook}");
    }
    assert_eq!(samples_of(WRITE, &text), 7);
    for hook in ["on_uprobe", "on_uretprobe", "on_usdt"] {
        assert_eq!(count(&text, hook), 5, "{hook}");
    }
    assert!(chains(&text).iter().all(|chain| chain.len() > 1), "{text}");

    let chosen = "every_hook.bpf.o/only=on_f*,skip=on_fexit,only=anywhere,attach=ksys_write/";
    sh(format!("probeline record -e '{chosen}' writes 50 7")).ok();
    let text = script();
    assert_eq!((count(&text, "on_fentry"), count(&text, "anywhere")), (7, 7));
    assert_eq!(text.lines().count(), 14);

    for (terms, expected) in [
        ("only=anywhere", "Add the term attach:anywhere="),
        ("only=absent", "It has on_kprobe, "),
        ("only=on_fentry,attach:on_fentry=absent", "'absent' of program 'on_fentry' is not in"),
        ("only=on_usdt,attach:on_usdt=orders:shop:absent", "has no USDT probe shop:absent"),
    ] {
        let refusal = sh(format!("probeline record -e every_hook.bpf.o/{terms}/ true")).fails();
        assert_has(&refusal.stderr, expected);
    }
}

fn a_perf_event_program_profiles_one_function() {
    compile("during_orders.bpf.c -e cpu-clock");
    let profile = |events: &str| {
        let messages = sh(format!("probeline record -F 500 {events} orders busy")).ok().stderr;
        let text = agreed_script();
        (text.matches(" place_order+").count(), text.matches(" idle_work+").count(), text, messages)
    };
    let (inside, outside, ..) = profile("-e cpu-clock");
    assert!(inside > 10 && outside > 10);
    let (inside, outside, text, messages) = profile("-e during_orders.bpf.o -e cpu-clock");
    assert!(inside > 10 && outside == 0, "{text}");
    assert_has(&messages, &format!(" runs, {} emitted, 0 lost", text.lines().count()));

    let refusal = sh("probeline record -e during_orders.bpf.o true").fails().stderr;
    assert_has(&refusal, "Add one, such as -e cpu-clock.");
}
