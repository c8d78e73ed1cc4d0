//! perf's section names: every kind of point, and arguments.

use probeline_kernel_tests::*;

use crate::reading::*;

cases![
    kernel_arguments_come_from_btf,
    returns_offsets_and_wildcards,
    a_renamed_system_call_keeps_its_arguments,
    modules_are_probed_by_name,
    user_arguments_come_from_dwarf,
    lines_and_libraries,
    unknown_names_list_the_known,
    terms_apply_to_each_event_of_several_objects,
    two_recordings_of_one_function_get_their_own,
    fentry_stands_in_for_kprobes,
];

/// Writes `file`, with one program for each section: its parameters after the context, and its result.
fn programs(file: &str, list: &[(&str, &str, &str)]) {
    let program = |(number, (section, parameters, result))| {
        format!(
            "__attribute__((section(\"{section}\"), used))\n\
             int program{number}(long *ctx{parameters}) {{ return {result}; }}\n"
        )
    };
    let programs: String = list.iter().copied().enumerate().map(program).collect();
    let license = "char _license[] __attribute__((section(\"license\"), used)) = \"GPL\";";
    write(file, format!("#include <probeline.h>\n{programs}{license}\n"));
}

fn counts<const N: usize>(text: &str, names: [&str; N]) -> [usize; N] {
    names.map(|name| samples_of(&format!("perf_bpf_probe:{name}"), text))
}

fn kernel_arguments_come_from_btf() {
    programs(
        "p.c",
        &[
            (
                "large=vfs_write file->f_inode->i_rdev count name=file->f_path.dentry->d_name.name:string",
                ", int err, unsigned device, unsigned long count, const char *name",
                "!err && device == (1 << 20 | 3) && count == 8192 && name[0] == 'n'",
            ),
            (
                "fault=vfs_write bad=+0(+0(%dx)):u64 count",
                ", int err, long bad, long count",
                "err && !count",
            ),
            ("fifth=vfs_write %di %si %cx $comm count", "", "probe_argument(4) == 64"),
        ],
    );
    sh("probeline record -e p.c writes 50 7").ok();
    let text = agreed_script();
    assert_eq!(counts(&text, ["large", "fault", "fifth"]), [7, 50, 43]);
    assert_eq!(text.matches(") i_rdev=0x100003 count=0x2000 name=\"null\"\n").count(), 7, "{text}");
    assert_eq!(text.matches(" comm=\"writes\" count=0x40\n").count(), 43, "{text}");
}

fn returns_offsets_and_wildcards() {
    // Just behind ftrace's call, which on the newer kernel follows an `endbr64`.
    let inside = format!("inside=ksys_write+{}", if kernel() < (6, 12) { 5 } else { 9 });
    programs(
        "p.c",
        &[
            ("wrote=vfs_write%return $retval", ", int err, long result", "result == 8192"),
            (&inside, "", "1"),
            ("both=[kv]*s_write", "", "1"),
            ("syscalls:sys_e*_write", "", "1"),
        ],
    );
    sh("probeline record -e p.c writes 50 7").ok();
    let text = agreed_script();
    assert_eq!(counts(&text, ["wrote__return", "inside", "both"]), [7, 50, 100]);
    assert_eq!([WRITE, "syscalls:sys_exit_write"].map(|event| samples_of(event, &text)), [50, 50]);
    assert_eq!(values(&text, "retval"), ["8192"; 7]);
}

fn a_renamed_system_call_keeps_its_arguments() {
    programs(
        "p.c",
        &[
            (
                "named=sys_write fd count",
                ", int err, int fd, long count",
                "fd == 3 && count == 8192",
            ),
            // `dx` is the thirteenth word of the registers.
            ("registers=sys_write", "", "ctx[12] == 8192"),
            ("path=sys_openat filename:string", ", int err, char *path", "!err && path[0] == '.'"),
        ],
    );
    sh("probeline record -e p.c sh -c 'writes 50 7; cat ./p.c'").ok();
    let text = agreed_script();
    assert_eq!(counts(&text, ["named", "registers"]), [7, 7]);
    assert_eq!(values(&text, "filename"), ["\"./p.c\""], "{text}");
}

fn modules_are_probed_by_name() {
    if kernel() < (5, 11) {
        skip("modules have had BTF since Linux 5.11");
    }
    load_module();
    let section = "module=binfmt_misc;status=bm_status_write count";
    programs("p.c", &[(section, ", int err, long count", "count == 2")]);
    sh("mkdir m; mount -t binfmt_misc none m").ok();
    let recording = sh(
        "probeline record -g -e p.c sh -c 'echo 1 >m/status; echo -1 >m/status; echo 1 >m/status'",
    );
    sh("umount m").ok();
    recording.ok();
    let text = script();
    assert_eq!(values(&text, "count"), ["0x2"; 2]);
    assert_eq!(text.matches(" bm_status_write+").count(), 2, "{text}");
}

fn user_arguments_come_from_dwarf() {
    let entry = "exec=/usr/bin/orders;order=place_order quantity order->urgent order->customer:string \
                 order->id order->peer.port:u16 order->lane note:string orders_placed";
    programs(
        "p.c",
        &[
            (
                entry,
                ", int err, long quantity, int urgent, char *name",
                "quantity < -4 && urgent && *name == 'a'",
            ),
            (
                "exec=orders;done=place_order%return $retval",
                ", int err, long result",
                "result >= 16",
            ),
        ],
    );
    sh("probeline record -g -e p.c sh -c 'orders; true'").ok();
    let text = agreed_script();
    assert_eq!(values(&text, "quantity"), ["-5", "-7", "-9"]);
    assert_has(
        &text,
        "quantity=-7 urgent=0x1 customer=\"ada\" id=107 port=8080 lane=0x5 note=\"by air\" orders_placed=1007\n",
    );
    assert_eq!(values(&text, "retval"), ["16", "18"]);
    assert_eq!(chains(&text).iter().filter(|chain| chain[0] == "place_order").count(), 3);
}

fn lines_and_libraries() {
    let source = include_str!("../workloads/orders.c");
    let line = source.lines().position(|line| line.contains("orders_placed++")).unwrap() + 1;
    let in_file = format!("exec=orders;in_file=orders.c:{line} result");
    programs(
        "p.c",
        &[
            ("exec=orders;relative=place_order:6 result", ", int err, long result", "result < 4"),
            (&in_file, ", int err, long result", "result == 18"),
            ("exec=libc.so.6;libc=write $arg3", ", int err, long count", "count == 8192"),
        ],
    );
    sh("probeline record -e p.c sh -c 'orders; writes 50 7'").ok();
    let text = agreed_script();
    assert_eq!(counts(&text, ["relative", "in_file", "libc"]), [2, 1, 7]);
    assert_eq!(values(&text, "result"), ["0", "2", "18"]);
}

fn unknown_names_list_the_known() {
    for (section, expected) in [
        ("vfs_write cuont", "file, buf, count, pos"),
        ("vfs_write file->f_mdoe", "f_mode"),
        ("exec=orders;place_order amount", "quantity"),
        ("vfs_write:3", "requires the kernel's DWARF"),
    ] {
        programs("p.c", &[(section, "", "1")]);
        assert_has(&sh("probeline record -e p.c true").fails().stderr, expected);
    }
}

fn terms_apply_to_each_event_of_several_objects() {
    let events = "-e old_names.o/call-graph=fp,no-inherit/ -e large_writes.o";
    sh(format!("probeline record {events} forks 4 2")).ok();
    let text = agreed_script();
    assert_eq!(counts(&text, ["oldest", "fork", "write"]), [4, 4, 0]);
    assert_eq!(samples_of(WRITE, &text), 8);
    assert_eq!(text.matches(" kernel_clone+").count(), 8);
}

fn two_recordings_of_one_function_get_their_own() {
    for (name, size) in [("small", 64), ("large", 8192)] {
        let result = format!("count == {size}");
        let parameters = ", int err, long count";
        programs(
            &format!("{name}.c"),
            &[
                ("kernel=vfs_write count", parameters, &result),
                ("exec=libc.so.6;user=write $arg3", parameters, &result),
            ],
        );
    }
    sh("probeline record -o small.data -e small.c probeline record -q -e large.c writes 50 7").ok();
    assert_eq!(counts(&script(), ["kernel", "user"]), [7, 7]);
    let small = sh("probeline script -i small.data | grep '^ *writes '").ok().stdout;
    assert_eq!(counts(&small, ["kernel", "user"]), [43, 43]);
}

fn fentry_stands_in_for_kprobes() {
    let without_kprobes = |arguments: &str| {
        let hide = "mount -t tmpfs none /sys/devices/kprobe";
        sh(format!("unshare -m sh -c '{hide} && probeline record {arguments}'"))
    };
    programs(
        "p.c",
        &[
            (
                "entry=vfs_write file->f_inode->i_rdev count",
                ", int err, int device, long count",
                "count == 64",
            ),
            ("registers=vfs_write", "", "ctx[12] == 8192"),
            ("exit=vfs_write%return $retval", ", int err, long result", "result == 8192"),
            ("old=sys_write count", ", int err, long count", "count == 8192"),
        ],
    );
    let notes = without_kprobes("-e p.c writes 50 7").ok().stderr;
    assert_has(&notes, "no kprobes; probing vfs_write with fexit");
    let text = agreed_script();
    assert_eq!(counts(&text, ["entry", "registers", "exit__return", "old"]), [43, 7, 7, 7]);
    assert_eq!(values(&text, "i_rdev"), ["0x100003"; 43]);

    programs("p.c", &[("both=[kv]*s_write", "", "1")]);
    assert_has(&without_kprobes("-e p.c true").fails().stderr, "serves only one whole function");
}
