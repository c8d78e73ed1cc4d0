//! What the tests of several commands need.
#![allow(dead_code, reason = "each test program uses a part")]

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use probeline_bpf::catalog::{Catalog, Inference};
use probeline_bpf::survey::Survey;

/// A recording that stock perf made.
pub struct StockRecording {
    pub path: PathBuf,
    /// As perf counts them.
    pub samples: usize,
    /// Whether it is from outside the repository. perf itself cannot read all of those.
    pub is_extra: bool,
}

/// Those of `scripts/record-with-perf`, and any in the folder that `PROBELINE_EXTRA_RECORDINGS` names.
pub fn stock_recordings() -> Vec<StockRecording> {
    let crate_folder = Path::new(env!("CARGO_MANIFEST_DIR"));
    let mut recordings = listed_in(&crate_folder.join("tests/recordings/perf"), false);
    if let Some(folder) = env::var_os("PROBELINE_EXTRA_RECORDINGS") {
        recordings.extend(listed_in(&crate_folder.join("../..").join(folder), true));
    }
    recordings
}

fn listed_in(folder: &Path, is_extra: bool) -> Vec<StockRecording> {
    let list = fs::read_to_string(folder.join("samples.tsv")).expect("a list of recordings");
    let row = |line: &str| {
        let mut cells = line.split('\t');
        let (path, samples) = (folder.join(cells.next()?), cells.next()?.parse().ok()?);
        Some(StockRecording { path, samples, is_extra })
    };
    let rows = list.lines().skip(1).map(|line| row(line).expect("a name and a count"));
    let recordings: Vec<_> = rows.collect();
    assert!(!recordings.is_empty(), "{folder:?} lists no recording");
    recordings
}

/// The folder of the flame graph page's sources and its npm packages.
pub fn page_folder() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../output/page")
}

/// A program that `scripts/test` installs.
#[track_caller]
pub fn tool(name: &str) -> PathBuf {
    let paths = env::var_os("PATH").unwrap_or_default();
    let cache = env::var_os("XDG_CACHE_HOME").map(PathBuf::from);
    let cache = cache.or(env::home_dir().map(|home| home.join(".cache"))).unwrap_or_default();
    let own = [page_folder().join("node_modules/.bin"), cache.join("probeline")];
    let folders = own.into_iter().chain(env::split_paths(&paths));
    let found = folders.map(|folder| folder.join(name)).find(|path| path.is_file());
    found.unwrap_or_else(|| panic!("{name} is not installed; scripts/test installs it"))
}

/// The perf whose output ours must match byte for byte.
pub fn perf_6_12() -> PathBuf {
    env::var_os("PROBELINE_PERF_6_12").map_or_else(|| tool("perf-6.12"), PathBuf::from)
}

/// The perf that `scripts/fetch-newest` prints.
pub fn newest_perf() -> PathBuf {
    env::var_os("PROBELINE_NEWEST_PERF").map_or_else(|| tool("newest-perf/perf"), PathBuf::from)
}

/// Says that a test cannot run here, past the test runner's capture. In CI that is a failure.
#[track_caller]
pub fn skip(reason: &str) {
    assert!(env::var_os("PROBELINE_TEST_NO_SKIPS").is_none(), "no test may be skipped: {reason}");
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
