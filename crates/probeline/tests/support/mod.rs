//! What the tests of several commands need.
#![allow(dead_code, reason = "each test program uses a part")]

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::Command;

use probeline_bpf::survey::Survey;
use probeline_payload::{Catalog, Inference};

/// Each recording with its number of samples. Empty, with a note, where they are absent.
pub fn public_recordings() -> Vec<(PathBuf, usize)> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared/perf-data");
    let Ok(list) = fs::read_to_string(folder.join("samples.tsv")) else {
        skip("there is no ../shared/perf-data beside the checkout");
        return Vec::new();
    };
    let row = |line: &str| {
        let mut cells = line.split('\t');
        Some((folder.join(cells.next()?), cells.next()?.parse().ok()?))
    };
    list.lines().skip(1).map(|line| row(line).expect("a name and a count")).collect()
}

/// Writes past the test runner's capture, so that a skip is seen.
pub fn skip(reason: &str) {
    io::stderr().write_all(format!("skipped: {reason}\n").as_bytes()).unwrap();
}

/// The encoded types of a program that sends `size` bytes of `e`, which is a `struct event`.
pub fn payload_types(declarations: &str, size: &str) -> Vec<u8> {
    let source = format!(
        r#"{declarations}
static long (*output)(void *, void *, long, void *, long) = (void *)25;
struct {{ int type, key, value, entries; }} events __attribute__((section("maps")));
__attribute__((section("kprobe/f"))) int f(long *ctx) {{
    struct event e = {{*ctx}};
    return output(ctx, &events, 0, &e, {size});
}}
"#
    );
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("f.c"), source).unwrap();
    let mut clang = Command::new("clang");
    clang.args("-target bpf -O2 -g -c f.c -o -".split(' ')).current_dir(&folder);
    let object = clang.output().expect("clang").stdout;
    match Catalog::read(&object).unwrap().infer(&Survey::of(&object).unwrap(), "events") {
        Inference::Typed(payload) => payload.encode(),
        other => panic!("{other:?}"),
    }
}
