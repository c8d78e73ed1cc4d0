//! `probeline config`, and `list` on a program. Neither opens an event, so these run here.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::process::Command;

/// Its stdout, or if it fails its stderr.
fn probeline(home: &Path, arguments: &[&str]) -> Result<String, String> {
    let mut command = Command::new(env!("CARGO_BIN_EXE_probeline"));
    command.env("HOME", home).env("PERF_CONFIG_NOSYSTEM", "1").env_remove("PERF_CONFIG");
    let output = command.args(arguments).output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
}

#[test]
fn keys_are_set_in_place_and_read_back() {
    let home = tempfile::tempdir().unwrap();
    let config = |arguments: &[&str]| probeline(home.path(), &[&["config"], arguments].concat());
    let file = home.path().join("my settings é");
    fs::write(&file, b"\xef\xbb\xbf# caf\xe9\r\n[LLVM]\r\nDump-Obj\r\n").unwrap();
    fs::set_permissions(&file, Permissions::from_mode(0o600)).unwrap();
    symlink(&file, home.path().join(".perfconfig")).unwrap();

    config(&["llvm.clang-opt=-DA=\"1\" #", "Report.Children=no"]).unwrap();
    let all = "llvm.clang-opt=-DA=\"1\" #\nllvm.dump-obj=true\nreport.children=no\n";
    assert_eq!(config(&[]).unwrap(), all);
    assert_eq!(config(&["--user", "llvm.dump-obj"]).unwrap(), "llvm.dump-obj=true\n");
    let written = fs::read(&file).unwrap();
    assert!(written.starts_with(b"\xef\xbb\xbf# caf\xe9\r\n[LLVM]\r\nDump-Obj\r\n\tclang-opt"));
    assert_eq!(fs::metadata(&file).unwrap().permissions().mode() & 0o777, 0o600);

    for (argument, expected) in [
        ("llvm.clang-opts=1", "is unknown"),
        ("llvm.dump-obj=maybe", "true or false"),
        ("llvm=1", "a section and a key"),
        ("a.b", "a.b is not set"),
    ] {
        assert!(config(&[argument]).unwrap_err().contains(expected), "{argument}");
    }
    fs::set_permissions(&file, Permissions::from_mode(0o666)).unwrap();
    assert!(config(&["a.b=1"]).unwrap_err().contains("another user can write it"));
    assert_eq!(fs::read(&file).unwrap(), written);
}

#[test]
fn a_program_is_listed_with_its_types() {
    let home = tempfile::tempdir().unwrap();
    let source = home.path().join("sizes.c");
    let program = r#"
        #include <linux/bpf.h>
        #include <bpf/bpf_helpers.h>
        struct event { __u64 size; char name[4]; };
        struct { __uint(type, BPF_MAP_TYPE_PERF_EVENT_ARRAY); } out SEC(".maps");
        struct {
            __uint(type, BPF_MAP_TYPE_HASH); __uint(max_entries, 8); __type(key, int); __type(value, __u64);
        } seen SEC(".maps");
        const volatile int least = 7;
        SEC("done=vfs_read%return") int on_read(void *ctx) {
            struct event event = { .size = least };
            return bpf_perf_event_output(ctx, &out, BPF_F_CURRENT_CPU, &event, sizeof(event));
        }"#;
    fs::write(&source, program).unwrap();
    let text = probeline(home.path(), &["list", source.to_str().unwrap()]).unwrap();
    let text = text.split_whitespace().collect::<Vec<_>>().join(" ");
    for expected in [
        "perf_bpf_probe:done__return [Selected event]",
        "out [Output event] [struct event] u64 size char name[4]",
        "on_read [Program] [section done=vfs_read%return]",
        "seen [Map] [hash of size 8] s32 key u64 value",
        "least [Constant] [s32 = 7]",
    ] {
        assert!(text.contains(expected), "expected {expected:?} in: {text}");
    }
    assert!(probeline(home.path(), &["list", "absent.o"]).unwrap_err().contains("not found"));
}
