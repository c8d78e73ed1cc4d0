//! Our own headers: perf's API, and stand-ins for the kernel's.

use std::collections::BTreeMap;

pub const TARGET_ARCH: &str = probeline_ctypes::arch::Architecture::NATIVE.kernel_name;

macro_rules! files {
    ($($name:literal),* $(,)?) => {
        &[$(($name, include_str!(concat!("../../include/", $name)))),*]
    };
}

const FILES: &[(&str, &str)] = files![
    "bpf.h",
    "linux/version.h",
    "pid_filter.h",
    "probeline.h",
    "probeline/files.h",
    "probeline/macros.h",
    "probeline/map_def.h",
    "probeline/memory.h",
    "probeline/registers.h",
    "probeline/socket.h",
    "probeline/time.h",
    "probeline/types.h",
    "stdio.h",
    "unistd.h",
];

/// What each header of the kernel's brings along. It leads to every type, which takes longer.
const EVERYTHING: &str = "vmlinux probeline/types probeline/macros probeline/memory \
    probeline/files linux/limits linux/errno linux/version probeline/constants/memory \
    probeline/constants/tasks probeline/constants/time";

/// Headers, and the ones that each includes. `linux/` and `asm/` are under `uapi/` too.
const STAND_INS: &[(&str, &str)] = &[
    ("linux/types asm/types linux/bpf sys/types", "probeline/types"),
    ("linux/ptrace asm/ptrace linux/bpf_perf_event", "probeline/registers"),
    ("linux/errno asm/errno asm-generic/errno asm-generic/errno-base", "probeline/constants/errno"),
    ("errno", "probeline/constants/errno"),
    // clang's own <limits.h> comes first, and includes ours.
    ("limits", "probeline/constants/limits"),
    ("linux/limits", "limits probeline/constants/limits"),
    ("linux/unistd asm/unistd sys/syscall", "probeline/constants/syscalls"),
    ("linux/string string", "probeline/types probeline/memory"),
    ("linux/stddef linux/compiler", "probeline/types probeline/macros"),
    ("linux/kernel", "linux/compiler linux/limits"),
    ("linux/kconfig", ""),
    ("linux/fcntl linux/stat linux/kdev_t fcntl", "probeline/types probeline/files"),
    ("linux/socket sys/socket", "probeline/socket"),
    ("linux/time linux/time64", "probeline/everything probeline/time"),
    ("probeline/everything", EVERYTHING),
    (
        "linux/sched linux/fs linux/dcache linux/blkdev linux/blk_types linux/blk-mq linux/mm \
         linux/mm_types linux/perf_event linux/uio linux/cred linux/binfmts linux/nsproxy",
        "probeline/everything",
    ),
    (
        "linux/in linux/in6 linux/ip linux/ipv6 linux/tcp linux/udp linux/if_ether linux/net \
         linux/skbuff linux/netdevice net/sock net/inet_sock",
        "probeline/everything probeline/socket",
    ),
    // perf installed its headers in a folder named bpf. libbpf's header of this name is for loaders.
    ("bpf/bpf", "bpf"),
    // The names that the kernel's samples used.
    ("bpf_helpers", "linux/bpf bpf/bpf_helpers bpf_tracing probeline/map_def"),
    ("bpf_tracing", "linux/ptrace bpf/bpf_tracing"),
    ("bpf_endian", "bpf/bpf_endian"),
    ("bpf_core_read", "bpf/bpf_core_read"),
];

/// The text of each header, by the name that a program includes.
pub fn headers() -> BTreeMap<String, String> {
    let files = FILES.iter().chain(probeline_bpf::builtins::HEADERS);
    let mut headers: BTreeMap<_, _> =
        files.map(|(name, text)| (name.to_string(), text.to_string())).collect();
    for (names, included) in STAND_INS {
        let text: String =
            included.split_whitespace().map(|name| format!("#include <{name}.h>\n")).collect();
        headers.extend(names.split_whitespace().map(|name| (format!("{name}.h"), text.clone())));
    }
    for (name, text) in headers.clone() {
        if name.starts_with("linux/") || name.starts_with("asm") {
            headers.insert(format!("uapi/{name}"), text);
        }
    }

    let syscalls = definitions("__NR_", &headers[&format!("probeline/syscalls-{TARGET_ARCH}.inc")]);
    for (group, text) in constants().chain([("syscalls", syscalls)]) {
        headers.entry(format!("probeline/constants/{group}.h")).or_default().push_str(&text);
    }
    headers
}

/// Defines a macro, unless the program has defined it already.
pub fn define(name: &str, value: impl std::fmt::Display) -> String {
    format!("#ifndef {name}\n#define {name} {value}\n#endif\n")
}

/// The groups in `constants.txt` that apply to this architecture.
fn constants() -> impl Iterator<Item = (&'static str, String)> {
    include_str!("../../include/constants.txt").split("\n[").skip(1).filter_map(|section| {
        let (heading, list) = section.split_once(']')?;
        let (group, arch) = heading.split_once(' ').unwrap_or((heading, TARGET_ARCH));
        (arch == TARGET_ARCH).then(|| (group, definitions("", list)))
    })
}

/// The macros for a list of `NAME=VALUE`.
fn definitions(prefix: &str, list: &str) -> String {
    let pairs = list.split([' ', ',', '\n']).filter_map(|word| word.split_once('='));
    pairs.map(|(name, value)| define(&format!("{prefix}{name}"), value)).collect()
}
