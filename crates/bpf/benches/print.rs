//! How fast typed payloads print: `cargo bench -p probeline-bpf`.

use std::hint::black_box;
use std::io::Write;
use std::process::{Command, Stdio};
use std::time::Instant;

use probeline_bpf::catalog::Catalog;
use probeline_bpf::survey::Survey;
use probeline_ctypes::payload::PayloadPrinter;

const SOURCE: &[u8] =
    b"struct event { long bytes, latency; int descriptor, result; char comm[16]; } event;";
const SAMPLES: u64 = 10_000_000;

fn main() {
    let mut clang = Command::new("clang");
    clang.args("-target bpf -g -c -x c - -o -".split(' '));
    let mut clang = clang.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().expect("clang");
    clang.stdin.take().unwrap().write_all(SOURCE).unwrap();
    let object = clang.wait_with_output().unwrap().stdout;
    let payload = Catalog::read(&object).unwrap().payload_named(&Survey::default(), "", "event");
    let printer = PayloadPrinter::new(payload.unwrap());

    let (mut raw, mut text) = ([7; 44], Vec::new());
    raw[24..32].copy_from_slice(b"postgres");
    raw[32..].fill(0);
    let start = Instant::now();
    for sample in 0..SAMPLES {
        raw[..8].copy_from_slice(&sample.to_le_bytes());
        text.clear();
        printer.print(&mut text, black_box(&raw));
    }
    let rate = SAMPLES as f64 / start.elapsed().as_secs_f64() / 1e6;
    println!("{rate:.1} million samples a second of: {}", String::from_utf8_lossy(&text));
}
