//! Programs that were written for libbpf.

use probeline_kernel_tests::*;

use crate::reading::*;

cases![every_kind_of_section_attaches => 400, a_perf_event_program_profiles_one_function, a_failed_core_access_is_named, a_section_may_name_a_module];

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

fn a_failed_core_access_is_named() {
    compile("core_failures.bpf.c");
    let record =
        |only| sh(format!("probeline record -e core_failures.bpf.o/only={only}/ writes 5"));
    for (program, expected) in [
        (
            "misspelt",
            "uses field 'se.vruntmie' of struct task_struct___mistaken, \
             but this kernel's struct sched_entity has no 'vruntmie'. Did you mean vruntime?",
        ),
        (
            "mistyped",
            "uses field 'tgid' of struct task_struct___mistaken, but in this kernel its type is pid_t",
        ),
        ("unknown", "uses field 'member' of struct no_such_type, but this kernel has no such type"),
        ("enumerator", "but this kernel's enum pid_type has no 'PIDTYPE_TGDI'. Did you mean"),
    ] {
        let message = record(program).fails().stderr;
        assert_has(&message, expected);
        assert_has(&message, "core_failures.bpf.c:");
    }
    record("guarded").ok();
    assert_eq!(samples_of("perf_bpf_probe:guarded", &script()), 5);
}

fn a_section_may_name_a_module() {
    load_module();
    if kernel() < (5, 11) {
        skip("modules have had BTF since Linux 5.11");
    }
    let kinds = ["kprobe", "kretprobe", "fentry"];
    let program = |kind| {
        format!(
            "__attribute__((section(\"{kind}/binfmt_misc:bm_status_write\"), used))\n\
             int on_{kind}(void *ctx) {{ return 1; }}\n"
        )
    };
    let license = "char _license[] __attribute__((section(\"license\"), used)) = \"GPL\";";
    write("module.c", kinds.map(program).concat() + license);
    sh("mkdir m; mount -t binfmt_misc none m").ok();
    let recording = sh("probeline record -e module.c sh -c 'echo 1 >m/status; echo 1 >m/status'");
    sh("umount m").ok();
    recording.ok();
    let text = script();
    assert_eq!(kinds.map(|kind| samples_of(&format!("perf_bpf_probe:on_{kind}"), &text)), [2; 3]);

    let absent = "module.c/only=on_kprobe,attach:on_kprobe=absent:bm_status_write/";
    let refusal = sh(format!("probeline record -e {absent} true")).fails().stderr;
    assert_has(&refusal, "The module absent is not loaded");
}
