//! Programs compile, and read the right values, with no header installed.

use probeline_kernel_tests::*;

cases![
    perfs_pid_filter_works_by_process,
    perfs_two_kinds_of_map_work_together,
    registers_go_by_both_names => 400,
    kernel_headers_give_real_layouts => 400,
    old_map_definitions_compile_with_either_header,
    libbpfs_headers_follow_vmlinux_h => 400,
    puts_sends_the_whole_text,
    perfs_probe_macro_passes_arguments,
    perfs_own_examples_load_unedited => 400,
];

const LICENSE: &str = "char _license[] __attribute__((section(\"license\"), used)) = \"GPL\";";

/// Records, and counts the samples. clang must have nothing to say.
fn samples(event: &str, workload: &str) -> usize {
    let messages = sh(format!("probeline record -e {event} -- {workload}")).ok().stderr;
    assert!(!messages.contains("warning"), "{messages}");
    sh("probeline script").ok().stdout.lines().count()
}

/// How many of 50 writes, 7 of them large, a probe on `vfs_write` with this body keeps.
fn kept_writes(headers: &str, declarations: &str, body: &str) -> usize {
    let includes: String =
        headers.split_whitespace().map(|name| format!("#include <{name}.h>\n")).collect();
    write(
        "program.c",
        format!(
            "{includes}{declarations}\n{LICENSE}\n\
             __attribute__((section(\"write=vfs_write\"), used))\n\
             int keep(struct pt_regs *ctx) {{ {body} }}\n"
        ),
    );
    samples("program.c", "writes 50 7")
}

fn puts_sends_the_whole_text() {
    sh("probeline record -e perf_hello.c -- writes 5").ok();
    for reader in ["probeline script --untyped", "perf-6.12 script"] {
        let text = sh(reader).ok().stdout;
        for sent in ["seven!!", "Hello, world!", "abc"] {
            assert_eq!(text.matches(&format!("BPF string: \"{sent}\"")).count(), 5, "{text}");
        }
    }
}

fn perfs_probe_macro_passes_arguments() {
    assert_eq!(samples("perf_sleeps.c", "sh -c 'sleep 0.3; sleep 0.1; sleep 0.3'"), 2);
}

fn perfs_pid_filter_works_by_process() {
    assert_eq!(samples("perf_pid_filter.c", "sh -c 'threads 4 10; forks 3 10'"), 4);
}

fn perfs_two_kinds_of_map_work_together() {
    assert_eq!(samples("perf_tail_calls.c/map:by_hand.value=8192/", "writes 50 7"), 7);
}

fn registers_go_by_both_names() {
    let body = "return ctx->dx == 8192 && ctx->rdx == 8192 && PT_REGS_PARM3(ctx) == 8192 \
                && ctx->rip == PT_REGS_IP(ctx) && ctx->cs == 0x10;";
    for headers in ["uapi/linux/ptrace", "linux/sched asm/ptrace"] {
        assert_eq!(kept_writes(&format!("{headers} bpf/bpf_tracing"), "", body), 7);
    }
}

fn kernel_headers_give_real_layouts() {
    let linux = "ptrace types bpf version limits sched fs errno kernel string stddef compiler \
                 kconfig perf_event bpf_perf_event socket in in6 ip tcp udp if_ether skbuff \
                 netdevice blkdev blk_types mm mm_types dcache fcntl unistd time uio";
    let linux: String = linux.split(' ').map(|n| format!("linux/{n} uapi/linux/{n} ")).collect();
    let headers = format!(
        "stdint {linux} stddef net/sock asm/ptrace asm/types asm/errno asm/unistd errno string limits \
         sys/types bpf_helpers bpf unistd pid_filter probeline"
    );
    let declarations = "_Static_assert(ENOENT == 2 && EWOULDBLOCK == 11 && PATH_MAX == 4096 \
        && INT_MAX == 0x7fffffff && O_CREAT == 64 && AF_INET6 == 10 && IPPROTO_TCP == 6 \
        && __NR_openat == 257 && sizeof(struct iphdr) == 20 && BPF_F_CURRENT_CPU == 0xffffffff \
        && sizeof(struct sockaddr_storage) == 128 && sizeof(struct bpf_map) == 28, \"\");";
    let body = "struct file *file = (void *)PT_REGS_PARM1(ctx);
        struct task_struct *task = (void *)bpf_get_current_task();
        struct inode *inode;
        char name[TASK_COMM_LEN];
        fmode_t mode;
        dev_t device;

        memset(name, 0, ARRAY_SIZE(name));
        bpf_probe_read(name, 6, task->comm);
        bpf_probe_read(&mode, sizeof(mode), &file->f_mode);
        bpf_probe_read(&inode, sizeof(inode), &file->f_inode);
        bpf_probe_read(&device, sizeof(device), &inode->i_rdev);
        return likely(name[0] == 'w') && (mode & (FMODE_READ | FMODE_WRITE)) == FMODE_WRITE &&
               device == MKDEV(1, 3) && min(ctx->dx, 100UL) == 64;";
    assert_eq!(kept_writes(&headers, declarations, body), 43);
}

fn old_map_definitions_compile_with_either_header() {
    let map = "struct bpf_map_def SEC(\"maps\") calls = \
               { .type = BPF_MAP_TYPE_ARRAY, .key_size = 4, .value_size = 8, .max_entries = 1 };";
    let body = "int zero = 0; u64 *n = bpf_map_lookup_elem(&calls, &zero); return n && ++*n > 45;";
    for headers in ["bpf_helpers", "linux/bpf linux/ptrace bpf/bpf_helpers"] {
        assert_eq!(kept_writes(headers, map, body), 5);
    }
}

fn libbpfs_headers_follow_vmlinux_h() {
    let headers = "bpf_helpers bpf_core_read bpf_tracing bpf_endian usdt.bpf".split(' ');
    let includes: String = headers.map(|name| format!("#include <bpf/{name}.h>\n")).collect();
    let body = "struct file *file = (void *)PT_REGS_PARM1(ctx);
        return BPF_CORE_READ(file, f_inode, i_rdev) == (1 << 20 | 3) && bpf_htons(1) == 256 &&
               PT_REGS_PARM3(ctx) == 8192;";
    for vmlinux in ["\"vmlinux.h\"", "<vmlinux.h>"] {
        assert_eq!(kept_writes("", &format!("#include {vmlinux}\n{includes}"), body), 7);
    }
}

/// The examples are those of the installed `linux-perf` package.
fn perfs_own_examples_load_unedited() {
    let run = |command: &str, example: &str, workload: &str| {
        sh(format!("probeline {command} -e /opt/perf-examples/{example}.c -- {workload}"))
    };
    let recorded = |example: &str, workload: &str| {
        run("record", example, workload).ok();
        sh("probeline script").ok().stdout
    };
    write("marker", "");
    let cat = "cat ./marker";
    let opens = recorded("sys_enter_openat", cat).matches("syscalls:sys_enter_openat:").count();
    assert!(opens > 0);
    assert_eq!(recorded("hello", cat).matches("Hello, w").count(), opens);
    assert_eq!(recorded("5sec", "sh -c 'sleep 0.1; timeout 1 sleep 5; true'").lines().count(), 1);
    assert_eq!(
        recorded("augmented_syscalls", cat).matches("syscalls:sys_exit_openat:").count(),
        opens
    );
    assert_eq!(recorded("empty", cat), "");

    let trace = run("trace", "augmented_raw_syscalls", cat).ok().stderr;
    assert!(trace.contains("\"./marker\""), "{trace}");
    let refusal = run("record", "etcsnoop", cat).fails().stderr;
    assert!(refusal.contains("the verifier rejected"), "{refusal}");
}
