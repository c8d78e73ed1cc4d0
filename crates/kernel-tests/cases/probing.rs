//! Named probes in tracefs, and the same text as an event by itself.

use probeline_kernel_tests::*;

use crate::counting::counts;
use crate::reading::*;

cases![
    probe_text_is_an_event,
    named_probes_read_what_direct_ones_do,
    named_probes_leave_others_alone,
    static_probes_and_odd_paths_can_be_named,
    user_memory_is_read_without_being_told,
    big_endian_arguments_are_converted,
    a_place_without_an_argument_is_still_probed,
    versions_and_copied_globals_of_libc_are_found,
    a_system_call_has_only_its_own_parameters,
    kernel_globals_are_read_unless_they_are_per_cpu,
];

const ORDER: &str = "place_order order->id order->customer:string order->peer.port:u16 order->lane:u8 quantity orders_placed $comm";

fn defined() -> String {
    sh("cat /sys/kernel/tracing/dynamic_events").ok().stdout
}

fn probe_text_is_an_event() {
    let events =
        "-e 'vfs_write count:u64,done=vfs_write%return $retval' -e ksys_write/call-graph=fp/";
    let summary = sh(format!("probeline record {events} -- writes 20 5")).ok().stderr;
    assert_has(&summary, "[ program probe@done__return: 20 runs");
    let text = agreed_script();
    for event in ["probe:vfs_write", "probe:done__return", "probe:ksys_write"] {
        assert_eq!(samples_of(event, &text), 20, "{event}");
    }
    for field in ["count", "retval"] {
        assert_eq!(values(&text, field).iter().filter(|&&value| value == "8192").count(), 5);
    }
    assert_eq!(counts("-e 'exec=orders;place_order:6' -e 'sys_write fd' orders"), ["10", "0"]);
    assert_has(
        &sh("probeline record -e 'vfs_write cuont' true").fails().stderr,
        "Did you mean count?",
    );
    assert_has(&sh("probeline record -e 'vfs_write/printk/' true").fails().stderr, "unknown term");
}

fn named_probes_read_what_direct_ones_do() {
    let write = "sys_write fd count:u32";
    let added = sh(format!("probeline probe {write}")).ok().stderr;
    assert_has(&added, "probe:sys_write      (on __x64_sys_write with fd count)");
    sh(format!("probeline probe -x orders -a '{ORDER}' -a 'place_order%return $retval'")).ok();
    sh("probeline probe 'vfs_write file->f_path.dentry->d_name.name:string'").ok();

    let fields = |events: &str| {
        sh(format!("probeline record {events} -- sh -c 'orders; writes 3 1'")).ok();
        let text = script();
        let names = "id customer port lane quantity orders_placed comm retval fd count name";
        names.split(' ').map(|name| values(&text, name).join(" ")).collect::<Vec<_>>()
    };
    let named = fields("-e 'probe:*,probe_orders:*'");
    let direct = format!(
        "-e '{write}' -e 'exec=orders;{ORDER}' -e 'exec=orders;place_order%return $retval' -e 'vfs_write file->f_path.dentry->d_name.name:string'"
    );
    assert_eq!(named, fields(&direct));
    assert_eq!(named[0], "100 101 102 103 104 105 106 107 108 109");
    assert_eq!(named[7], "0 2 4 6 8 10 12 14 16 18");
    assert_eq!(named[10], r#""null" "null" "null""#);

    let theirs = sh("perf-6.12 stat -x, -e probe:vfs_write writes 7").ok().stderr;
    assert!(theirs.starts_with("7,,probe:vfs_write,"));
    let listed = sh("probeline probe -l").ok().stdout;
    assert_has(&listed, "(on place_order+");
    assert_has(&listed, "%return in /");
    assert_eq!(sh("probeline probe -d '*'").ok().stderr.matches("Removed event").count(), 4);
    assert_eq!(defined(), "");
}

fn named_probes_leave_others_alone() {
    sh("echo 'p:other/vfs_read vfs_read' >> /sys/kernel/tracing/kprobe_events").ok();
    sh("perf-6.12 probe vfs_write").ok();
    let before = defined();
    assert_has(&sh("probeline probe -l").ok().stdout, "probe:vfs_write      (on vfs_write)");
    for (arguments, expected) in [
        ("-a vfs_open -a vfs_write", "probe:vfs_write already exists"),
        ("other:vfs_read=vfs_open", "already exists"),
        ("-a vfs_open -a do_int3", "cannot add probe:do_int3"),
        ("-d vfs_write -a no_such_function", "not found"),
        ("-d vfs_read", "name the group: other:vfs_read"),
        ("-d vfs_write,absent", "no probe matches 'absent'"),
        ("'vfs_read file->f_path'", "Name one of its members"),
    ] {
        assert_has(&sh(format!("probeline probe {arguments}")).fails().stderr, expected);
        assert_eq!(defined(), before, "{arguments}");
    }
    assert_eq!(
        sh("probeline probe -n vfs_read count").ok().stdout,
        "p:probe/vfs_read vfs_read+0 count=%dx:x64\n"
    );
    sh("probeline probe -n -d vfs_write").ok();
    assert_has(&sh_as_nobody("probeline probe vfs_open").fails().stderr, "root");
    assert_eq!(defined(), before);

    assert_has(&sh("probeline probe -f vfs_write").ok().stderr, "probe:vfs_write_1 ");
    let recorder = start_recorder("-a -e probe:vfs_write");
    assert_has(&sh("probeline probe -d '*'").fails().stderr, "probe:vfs_write: it is in use");
    assert_eq!(defined(), before);
    stop_recorder(recorder);
    // The kernel may hold the event for a moment after its recorder has gone.
    sh("until probeline probe -d '*'; do :; done").ok();
    assert_eq!(defined(), "p:other/vfs_read vfs_read\n");
    sh("probeline probe -d 'other:*'").ok();
}

fn static_probes_and_odd_paths_can_be_named() {
    sh("mkdir 'my é#'; cp \"$(type -P orders)\" 'my é#/shop'").ok();
    sh("probeline probe -x 'my é#/shop' -a %sdt_shop:placed -a '*_work'").ok();
    sh("probeline record -e sdt_shop:placed,probe_shop:idle_work 'my é#/shop'").ok();
    let text = agreed_script();
    assert_eq!(values(&text, "arg1").join(" "), "100 101 102 103 104 105 106 107 108 109");
    assert_eq!(samples_of("probe_shop:idle_work", &text), 10);
    sh("probeline probe -d 'sdt_shop:*,idle_work'").ok();
    assert_has(&sh("probeline probe -x orders %sdt_shop:lost").fails().stderr, "has no USDT probe");
}

fn user_memory_is_read_without_being_told() {
    let probe = "vfs_write buf:string second=buf[1]:u8 raw=+2(%si):u8 file->f_path.dentry->d_name.name:string";
    sh(format!("probeline probe '{probe}'")).ok();
    for event in [probe, "probe:vfs_write"] {
        sh(format!("probeline record -e '{event}' sh -c 'printf hello >/dev/null'")).ok();
        let text = script();
        assert_has(&text, ") buf=\"hello");
        assert_has(&text, " second=101 raw=108 name=\"null\"\n");
    }
    sh("until probeline probe -d vfs_write; do :; done").ok();

    write(
        "greeting.c",
        "__attribute__((section(\"hello=vfs_write buf:string\"), used))\n\
         int keep(void *ctx, int err, const char *text) { return !err && text[0] == 'h'; }\n\
         char _license[] __attribute__((section(\"license\"), used)) = \"GPL\";",
    );
    let writes = "-e greeting.c sh -c 'printf hello >/dev/null; printf other >/dev/null'";
    assert_eq!(recorded("perf_bpf_probe:hello", writes), 1);
}

fn big_endian_arguments_are_converted() {
    // The loopback device is down, but the kernel is asked for a route.
    let connect = "bash -c 'for port in 80 443; do (: </dev/udp/127.0.0.9/$port); done; true'";
    let probe = "ip_route_output_key_hash fl4->daddr port=fl4->uli.ports.dport";
    sh(format!("probeline record -e '{probe}' {connect}")).ok();
    let text = agreed_script();
    assert_eq!(values(&text, "daddr"), ["2130706441"; 2]);
    assert_eq!(values(&text, "port"), ["80", "443"]);

    sh(format!("probeline record -e '{probe}' --filter 'port > 80' {connect}")).ok();
    assert_eq!(values(&script(), "port"), ["443"]);
    let exported = sh("probeline data convert --to-jsonl out.jsonl; cat out.jsonl").ok().stdout;
    assert_has(&exported, "\"port\":443");

    // A program gets the value as C has it.
    write(
        "port.c",
        format!(
            "__attribute__((section(\"route={probe}\"), used))\n\
             int keep(void *ctx, int err, unsigned to, unsigned short port)\n\
             {{ return port == __builtin_bswap16(80); }}\n\
             char _license[] __attribute__((section(\"license\"), used)) = \"GPL\";"
        ),
    );
    sh(format!("probeline record -e port.c {connect}")).ok();
    assert_eq!(values(&script(), "port"), ["80"]);

    sh(format!("probeline probe '{probe}'")).ok();
    let recording = sh(format!("probeline record -e 'probe:ip_route*' {connect}"));
    sh("until probeline probe -d 'ip_route*'; do :; done").ok();
    recording.ok();
    assert_eq!(values(&agreed_script(), "daddr"), ["{127,0,0,9}"; 2]);
}

fn versions_and_copied_globals_of_libc_are_found() {
    assert_eq!(counts("-e 'exec=libc.so.6;write@@GLIBC_2.2.5' writes 20"), ["20"]);
    write(
        "version.c",
        "__attribute__((section(\"uprobe/libc.so.6:write@GLIBC_2.2.5\"), used))\n\
         int keep(void *ctx) { return 1; }",
    );
    assert_eq!(recorded("perf_bpf_probe:keep", "-e version.c writes 20"), 20);

    // `head` has its own copy of `optind`, and libc's stays at 1.
    let probe = "exec=libc.so.6;getopt_long optind:s32";
    sh(format!("probeline record -e '{probe}' head -q -v /dev/null")).ok();
    assert_eq!(values(&script(), "optind"), ["1", "2", "3"]);
    sh(format!("probeline probe '{probe}'")).ok();
    let recording = sh("probeline record -e probe_libc:getopt_long head -q -v /dev/null");
    sh("until probeline probe -d getopt_long; do :; done").ok();
    recording.ok();
    assert_eq!(values(&script(), "optind"), ["1", "2", "3"]);
}

fn a_place_without_an_argument_is_still_probed() {
    let probe = "-e 'exec=copies;weigh weight'";
    let notes = sh(format!("probeline record {probe} copies")).ok().stderr;
    assert_has(&notes, "'weight' has no value at 1 of 2 places");
    assert_eq!(values(&agreed_script(), "weight"), ["0", "0(fault)"]);

    sh(format!("probeline record {probe} --filter 'weight == 0' copies")).ok();
    assert_eq!(values(&script(), "weight"), ["0"]);
}

/// From Linux 6.19 its tracepoint, which names them, has a field for the path's text too.
fn a_system_call_has_only_its_own_parameters() {
    sh("probeline record -e 'sys_openat $params' writes 1").ok();
    let text = script();
    let last = text.lines().last().unwrap().split(' ');
    let names: Vec<_> = last.filter_map(|word| Some(word.split_once('=')?.0)).collect();
    assert_eq!(names, ["dfd", "filename", "flags", "mode"]);
}

fn kernel_globals_are_read_unless_they_are_per_cpu() {
    if !std::fs::read_to_string("/proc/kallsyms").unwrap().contains(" runqueues\n") {
        skip("this kernel lists no variables");
    }
    for command in ["record -e 'vfs_write runqueues:u32' true", "probe -n vfs_write runqueues:u32"]
    {
        assert_has(&sh(format!("probeline {command}")).fails().stderr, "per-CPU variable");
    }
    sh("probeline record -e 'vfs_write nr_cpu_ids:u32' writes 1").ok();
    assert_eq!(values(&script(), "nr_cpu_ids"), ["2"]);
}
