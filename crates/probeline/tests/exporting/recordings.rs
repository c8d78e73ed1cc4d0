//! Made-up recordings, whose every figure is known.

use std::sync::LazyLock;

use probeline_ctypes::payload::{MapKind, SavedMap, Style};
use probeline_perf_data::attr::{SampleType as S, pmu, software};
use probeline_perf_data::tracepoint::tracing_data;
use probeline_perf_data::write::{BuildId, SyntheticRecords};
use probeline_perf_data::{context, feature, kind};
use zerocopy::IntoBytes;

use crate::builder::{At, Recording, at, attr, padded, string};
use crate::support::payload_types;
use crate::workplace::Workplace;

/// Markup, quotes, a newline, terminal escapes and a byte that is not UTF-8.
pub const HOSTILE: &[u8] = b"</script><b>\"';\\\n\x1b[2J\xc2\x9b\xff\xc3\xa9";
/// The same, as every output shows a name.
pub const SHOWN: &str = r#"</script><b>"';\\x0a\x1b[2J\xc2\x9b\xffé"#;

pub const MS: u64 = 1_000_000;
pub const START: u64 = 1000 * MS;
/// The time of day at [`START`]: 2001-09-09 01:46:40 UTC.
const WALL_TIME: u64 = 1_000_000_000 * 1000 * MS;

pub const MAIN: u64 = 0xffff_ffff_c000_0000;
pub const PARSE: u64 = MAIN + 0x100;
pub const INDEX: u64 = MAIN + 0x200;
pub const ODD: u64 = MAIN + 0x300;

const FORMAT: &str = "name: write\nID: 7\nformat:\n\
    \tfield:unsigned short common_type;\toffset:0;\tsize:2;\tsigned:0;\n\n\
    \tfield:short pid;\toffset:2;\tsize:2;\tsigned:1;\n\
    \tfield:__data_loc char[] string;\toffset:4;\tsize:4;\tsigned:1;\n\
    \tfield:s64 bytes;\toffset:8;\tsize:8;\tsigned:1;\n\
    \tfield:unsigned long args[2];\toffset:16;\tsize:16;\tsigned:0;\n\n\
    print fmt: \"0x%04x %lld\", REC->pid, REC->bytes\n";

const EVENT: &str = "enum state { runnable, sleeping };
struct event {
    unsigned long off_cpu_ns; enum state state; int low : 4; unsigned high : 4; _Bool Bool;
    short grid[2][2]; struct { unsigned short port; char name[2]; } peers[2];
    float ratio; void *owner; char path[32];
};";

/// The output of a program that sends a `struct event`.
static TYPES: LazyLock<Vec<u8>> = LazyLock::new(|| payload_types(EVENT, "sizeof e"));

fn chain(root_first: &[u64]) -> Vec<u8> {
    let marker = if root_first[0] >> 63 == 1 { context::KERNEL } else { context::USER };
    let words = [1 + root_first.len() as u64, marker].into_iter();
    words.chain(root_first.iter().rev().copied()).flat_map(u64::to_ne_bytes).collect()
}

/// With its length, and the kernel's padding.
pub fn raw(parts: &[&[u8]]) -> Vec<u8> {
    let mut data = parts.concat();
    data.resize((data.len() + 4).next_multiple_of(8) - 4, 0);
    [(data.len() as u32).as_bytes(), &data].concat()
}

/// A sample of an event that has a period and a call chain.
pub fn sample(at: At, period: u64, root_first: &[u64], raw: &[u8]) -> Vec<u8> {
    let leaf = root_first[root_first.len() - 1];
    at.sample(leaf, &[period.as_bytes(), &chain(root_first), raw].concat())
}

pub fn on_cpu(cpu: u32, mut sample: Vec<u8>) -> Vec<u8> {
    sample[40..44].copy_from_slice(cpu.as_bytes());
    sample
}

/// The event at this index, in the thread `server`, so many milliseconds after the start.
pub fn server(event: u64, ms: u64) -> At {
    At { id: event + 1, ..at(42, START + ms * MS) }
}

pub fn write(ms: u64, bytes: i64, stack: &[u64]) -> Vec<u8> {
    let text = [HOSTILE, b"\0"].concat();
    let start = [7_u16, 9, 32, text.len() as u16];
    let data = raw(&[start.as_bytes(), [bytes, 1, 255].as_bytes(), &text]);
    sample(server(1, ms), 1, stack, &data)
}

fn wait(ms: u64, length: u64, state: u32, stack: &[u64]) -> Vec<u8> {
    let mut path = HOSTILE.to_vec();
    path.resize(32, 0);
    let data = raw(&[
        (length * MS).as_bytes(),
        state.as_bytes(),
        &[0x9f, 1],
        [1_i16, 2, 3, -4].as_bytes(),
        b"\x50\0a\0\xbb\x01bc\0\0",
        [1.5_f32, 0.0].as_bytes(),
        0xffff_0000_0000_0001_u64.as_bytes(),
        &path,
    ]);
    sample(server(2, ms), 1, stack, &data)
}

/// Three events, two threads and four functions, but no sample.
pub fn described() -> Recording {
    let stacks = S::PERIOD | S::CALLCHAIN;
    let events = vec![
        (attr(pmu::SOFTWARE, software::CPU_CLOCK, stacks), "cpu-clock"),
        (attr(pmu::TRACEPOINT, 7, stacks | S::RAW), "app:write"),
        (attr(pmu::SOFTWARE, software::BPF_OUTPUT, stacks | S::RAW), "offcpu-time"),
    ];
    let hostile = [(padded(HOSTILE).len() as u32).as_bytes(), &padded(HOSTILE)].concat();
    let features = vec![
        (feature::TRACING_DATA, tracing_data::encode(4096, &[("app", FORMAT)], b"")),
        (feature::CMDLINE, [2_u32.as_bytes(), &string("record"), &hostile].concat()),
        (feature::HOSTNAME, hostile),
        (feature::SAMPLE_TIME, [START, START + 80 * MS].as_bytes().to_vec()),
        (feature::CLOCK_DATA, [[1_u32, 1].as_bytes(), [WALL_TIME, START].as_bytes()].concat()),
    ];
    let mut records = vec![attached(|records| records.payload_types(3, &TYPES).unwrap())];
    records.extend([at(42, 1).comm(b"server"), at(43, 1).comm(HOSTILE)]);
    let functions =
        [(MAIN, &b"main"[..]), (PARSE, b"parse"), (INDEX, b"operator[]"), (ODD, HOSTILE)];
    records.extend(functions.map(|(address, name)| {
        let parts = [address.as_bytes(), [0x100_u32, 1].as_bytes(), &padded(name)];
        at(42, 2).side_band(kind::KSYMBOL, 0, &parts)
    }));
    Recording { events, features, records }
}

pub fn attached(add: impl FnOnce(&mut SyntheticRecords)) -> Vec<u8> {
    let mut records = SyntheticRecords::new(&attr(pmu::SOFTWARE, 0, S::empty()));
    add(&mut records);
    records.as_bytes().to_vec()
}

pub fn saved_map() -> Vec<u8> {
    let map = SavedMap {
        name: "counts".into(),
        kind: MapKind::Array,
        key_type: None,
        value_type: None,
        key_size: 1,
        value_size: 1,
        copies: 2,
        style: Style::Plain,
        entries: vec![0, 0, 0, 1, 5, 6],
    };
    attached(|records| records.saved_map(1, &map.encode()).unwrap())
}

/// 10 ms on the CPU, three writes, two waits that take 40 ms, and a loss.
pub fn mixed() -> Recording {
    let mut recording = described();
    recording.records.extend([
        sample(server(0, 0), 2 * MS, &[MAIN, INDEX], &[]),
        sample(server(0, 1), 3 * MS, &[MAIN, PARSE + 4], &[]),
        on_cpu(1, sample(server(0, 2), 3 * MS, &[MAIN, PARSE + 8, PARSE], &[])),
        sample(server(0, 3), MS, &[MAIN + 1, PARSE, PARSE], &[]),
        sample(at(43, START + 4 * MS), MS, &[ODD], &[]),
        write(5, 100, &[MAIN, PARSE]),
        write(6, 4000, &[MAIN]),
        write(7, -11, &[MAIN]),
        server(0, 8).side_band(kind::LOST, 0, &[[1_u64, 7].as_bytes()]),
        wait(40, 30, 1, &[MAIN, PARSE]),
        wait(80, 10, 0, &[MAIN, INDEX]),
    ]);
    recording
}

/// One sample in `inner`, which is inlined into `outer` of a real program. Read it with [`INLINED`].
pub fn inlined() -> Workplace {
    const SOURCE: &str = "volatile int sink;
        static inline __attribute__((always_inline)) void inner(void) { sink = 1; }
        void outer(void) { inner(); sink = 2; }";
    const BASE: u64 = 0x10_0000;
    let place = Workplace::with(&[]);
    std::fs::write(place.path("program.c"), SOURCE).unwrap();
    let options = "-O2 -g -fcf-protection=none -shared -fPIC -nostdlib program.c -o program";
    place.run("clang", &format!("{options} -Wl,--build-id=0x{}", "ab".repeat(20)));
    let (symbols, _) = place.run("nm", "program");
    let outer = symbols.lines().find_map(|line| line.strip_suffix(" T outer")).unwrap();
    let outer = BASE + u64::from_str_radix(outer, 16).unwrap();
    let mut recording = described();
    recording.records.push(at(42, 3).mmap([BASE, 0x10000, 0], "/program"));
    let build_id = BuildId { path: b"/program".to_vec(), id: vec![0xab; 20], is_kernel: false };
    recording.records.push(attached(|records| records.build_id(&build_id)));
    recording.records.push(sample(server(0, 0), MS, &[outer + 1], &[]));
    std::fs::write(place.path("perf.data"), recording.file()).unwrap();
    place
}

pub const INLINED: &str = "--inline --symfs .";
