//! Types from clang's objects, and values of them.

mod assigning;
mod byte_order;
mod inferring;
mod printing;
mod saved_maps;

use std::io::Write;
use std::process::{Command, Stdio};

use probeline_bpf::catalog::Catalog;
use probeline_ctypes::payload::Type;

const PRELUDE: &str = r#"
#define SEC(name) __attribute__((section(name), used))
#define PROGRAM(name) SEC("kprobe/" #name) int name(void *ctx)
#define MAP(name, ...) struct { int (*type)[1]; __VA_ARGS__ } name SEC(".maps");
typedef unsigned char u8; typedef unsigned short u16; typedef unsigned u32;
typedef unsigned long long u64;
static void *(*lookup)(void *, void *) = (void *)1;
static long (*now)(void) = (void *)5;
static long (*output)(void *, void *, long, void *, long) = (void *)25;
static void *(*reserve)(void *, long, long) = (void *)131;
static void (*submit)(void *, long) = (void *)132;
#define SEND(map, value) output(ctx, &map, 0, &value, sizeof value)
"#;

fn compile(source: &str, options: &[&str]) -> Vec<u8> {
    let mut clang = Command::new("clang");
    clang.args(["-target", "bpf", "-O2", "-c", "-x", "c", "-", "-o", "-"]).args(options);
    let mut clang = clang.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().expect("clang");
    clang.stdin.take().unwrap().write_all([PRELUDE, source].concat().as_bytes()).unwrap();
    let output = clang.wait_with_output().unwrap();
    assert!(output.status.success());
    output.stdout
}

/// The same object with its DWARF out of sight, as if it were stripped.
fn without_dwarf(mut object: Vec<u8>) -> Vec<u8> {
    let at = object.windows(12).position(|name| name == b".debug_info\0").unwrap();
    object[at + 7] = b'x';
    object
}

/// Every shape, with values that clang lays out.
const EVERYTHING: &str = r#"
enum mode { BACK = -1, READ = 1, WRITE };
typedef struct { u16 port; u8 address[4]; } peer_t;
struct everything {
    long delta; u64 large; _Bool done; enum mode mode, other; void *where;
    int low : 3; u32 : 2; u32 high : 20;
    char comm[8]; u8 name[8]; peer_t peers[2]; short grid[2][2];
    union { u32 whole; u16 half; }; float ratio; double precise; unsigned __int128 wide;
    struct __attribute__((packed)) { u8 a : 7; u64 b : 60; } tight;
};
struct everything sample = {
    -5, -1, 1, WRITE, 7, (void *)0xff00, -2, 70000, "a\"\\\033", "eth0",
    {{80, {65, 66, 67, 0}}, {443}}, {{1, 2}, {3, -4}}, {0x10002}, 0.5, 1e100, 255, {3, 1ULL << 59},
};
"#;

const EVERYTHING_TEXT: &str = "delta=-5 large=18446744073709551615 done=true mode=WRITE other=7 \
    where=0xff00 low=-2 high=70000 comm=\"a\\\"\\\\\\x1b\" name=\"eth0\" \
    peers=[{port=80 address=[65,66,67,0]},{port=443 address=[0,0,0,0]}] grid=[[1,2],[3,-4]] \
    whole=65538 half=2 ratio=0.5 precise=1e100 wide=0xff tight={a=3 b=576460752303423488}";

fn type_in(source: &str, name: &str) -> Type {
    Catalog::read(&compile(source, &["-g"])).unwrap().type_named(name).unwrap()
}

fn text(write: impl FnOnce(&mut Vec<u8>)) -> String {
    let mut out = Vec::new();
    write(&mut out);
    String::from_utf8(out).unwrap()
}

fn damage(random: &mut fastrand::Rng, bytes: &[u8]) -> Vec<u8> {
    let mut bytes = bytes.to_vec();
    for _ in 0..random.usize(1..5) {
        let (at, any) = (random.usize(..bytes.len()), random.u8(..));
        bytes[at] = random.choice([0, 1, 2, 3, 8, 0xff, any]).unwrap();
    }
    bytes
}
