//! `.c` events, where the kernel matters. `crates/probeline/tests/compiling.rs` has the rest.

use probeline_kernel_tests::*;

use crate::reading::*;

cases![
    the_cache_notices_every_change,
    clang_options_work_on_either_side,
    the_common_headers_need_no_kernel_tree,
    objects_need_no_clang
];

fn clang_options_work_on_either_side() {
    write(
        "example.c",
        "#if LINUX_VERSION_CODE != 0x50000\n#error not overridden\n#endif\n#include \"large_writes.c\"\n",
    );
    let option = "--clang-opt \"-DLINUX_VERSION_CODE=0x50000\"";
    for arguments in [format!("{option} -e ./example.c"), format!("-e ./example.c {option}")] {
        let run = sh(format!("probeline record {arguments} -- writes")).ok();
        assert!(run.stderr.starts_with("[ perf record: "), "{}", run.stderr);
        assert_eq!(samples_of(WRITE, &script()), 100);
    }
}

fn the_common_headers_need_no_kernel_tree() {
    write(
        "sizes.c",
        r#"
        #include <uapi/linux/bpf.h>
        #include <linux/ptrace.h>
        #include <linux/version.h>
        #include <stdbool.h>
        #include <stdint.h>
        #include <bpf/bpf_helpers.h>
        #include <bpf/bpf_tracing.h>
        _Static_assert(BPF_FUNC_perf_event_output == 25 && BPF_F_CURRENT_CPU == 0xffffffff && BPF_ANY == 0, "");
        _Static_assert(LINUX_VERSION_CODE >= KERNEL_VERSION(5, 10, 0) && __NR_CPUS__ == 2, "");
        struct file { u8 of_our_own; };
        SEC("large=vfs_write") int large(struct pt_regs *ctx) { return PT_REGS_PARM3(ctx) > 4096; }
        "#,
    );
    assert_eq!(recorded("perf_bpf_probe:large", "-e sizes.c writes"), 100);

    write("types.h", "#include <vmlinux.h>\n#include <linux/types.h>\n");
    write(
        "indirect.c",
        "#include \"types.h\"\nint size = sizeof(struct mm_struct);\n#include \"return_two.c\"\n",
    );
    assert_eq!(recorded(WRITE, "-e indirect.c writes 3"), 3);
}

fn objects_need_no_clang() {
    let without_clang = "PATH=/nowhere /usr/bin/env \"$(command -v probeline)\" record";
    sh(format!("{without_clang} -e large_writes.o \"$(command -v writes)\"")).ok();
    assert_eq!(samples_of(WRITE, &script()), 100);
    let message = sh(format!("{without_clang} -e large_writes.c true")).fails().stderr;
    assert_has(&message, "\\___ clang not found on PATH\n\nInstall clang");
}

fn the_cache_notices_every_change() {
    let source = std::fs::read_to_string("large_writes.c").unwrap().replace("> 4096", "> LIMIT");
    write("é dir/p.c", format!("#include \"limit.h\"\n{source}"));
    write("my headers/limit.h", "#ifndef LIMIT\n#define LIMIT 4096\n#endif\n");
    let check = |options: &str, expected: (usize, bool)| {
        let options = format!("--clang-opt '-I \"my headers\" {options}'");
        let messages =
            sh(format!("probeline record -v {options} -e 'é dir/p.c' writes 50 7")).ok().stderr;
        let kept = sh("probeline script").ok().stdout.lines().count();
        assert_eq!((kept, messages.contains("comes from the cache")), expected);
    };
    check("", (7, false));
    check("", (7, true));
    check("-DLIMIT=1", (50, false));
    write("my headers/limit.h", "#define LIMIT 9000\n");
    check("", (0, false));
    // A header that is found sooner takes the other's place.
    write("é dir/limit.h", "#define LIMIT 1\n");
    check("", (50, false));
    check("", (50, true));
    sh("sed -i 's/> LIMIT/< LIMIT/' 'é dir/p.c'").ok();
    check("", (0, false));
    sh("chown nobody ~/.cache/probeline/objects/*").ok();
    check("", (0, false));
}
