//! Small recordings, which together hold each kind of event, record and attachment.

use std::collections::BTreeSet;

use probeline_ctypes::btf::Btf;
use probeline_ctypes::payload::KernelTypes;
use probeline_fuzz::recordings::builder::{At, Recording, at, attr, padded, round, string};
use probeline_fuzz::recordings::{MODULE, TEXT, clock, kernel_at, mixed};
use probeline_fuzz::{FORMAT, PAYLOAD};
use probeline_output::trace::{CALL_EVENTS, Calls, Choice};
use probeline_perf_data::attachment::ProgramSummary;
use probeline_perf_data::attr::{SampleType as S, pmu, software};
use probeline_perf_data::tracepoint::tracing_data;
use probeline_perf_data::write::{BuildId, Compressor, SyntheticRecords};
use probeline_perf_data::{context, feature, kind};
use zerocopy::IntoBytes;

use crate::objects::Types;

/// Each in file form and in pipe form.
pub fn all(types: &Types) -> Vec<Vec<u8>> {
    let mut packed = mixed();
    let records = packed.records.concat();
    packed.records = vec![Compressor::new(1).unwrap().pack(&records).unwrap().to_vec()];
    let mut all = vec![mixed(), packed, side_band(), every_field(), tracepoint()];
    all.extend(types.payloads.iter().zip(&types.maps).step_by(3).map(|(it, map)| typed(it, map)));
    all.extend([0, 42, 59, 230, 257].map(|number| call(number, types)));
    all.iter().flat_map(|recording| [recording.file(), recording.pipe()]).collect()
}

fn raw(data: &[u8]) -> Vec<u8> {
    let mut data = data.to_vec();
    data.resize((data.len() + 4).next_multiple_of(8) - 4, 0);
    [(data.len() as u32).as_bytes(), &data].concat()
}

fn written(write: impl FnOnce(&mut SyntheticRecords)) -> Vec<u8> {
    let mut records = SyntheticRecords::new(&attr(pmu::SOFTWARE, 0, S::empty()));
    write(&mut records);
    records.as_bytes().to_vec()
}

fn side_band() -> Recording {
    let mut recording = clock(vec![kernel_at(TEXT), at(43, 1).task_event(kind::FORK, 42)]);
    recording.records.push(written(|records| {
        records.kernel_mapping(b"/lib/nf_core.ko", MODULE, 0x100, 0);
        records.bpf_function(MODULE + 0x100, 0x40, "bpf_prog_main");
        records.build_id(&BuildId { path: b"/bin/sh".into(), id: vec![1; 20], is_kernel: false });
        records.lost_samples(&recording.events[0].0, 1, 5);
        records.finished_init();
    }));
    let body = [[1_u64; 8].as_bytes(), &padded(b"name")].concat();
    let kinds = (kind::MMAP..=kind::CALLCHAIN_DEFERRED).filter(|&kind| kind != kind::SAMPLE);
    recording.records.extend(kinds.map(|kind| at(43, 2).side_band(kind, 2, &[&body])));
    recording.records.extend([MODULE, MODULE + 0x100, 1].map(|ip| at(43, 3).sample(ip, &[])));
    recording.records.push(round());
    recording.features.extend([
        (feature::ARCH, string("x86_64")),
        (feature::CMDLINE, [1_u32.as_bytes(), &string("record")].concat()),
        (feature::NRCPUS, [2_u32; 2].as_bytes().to_vec()),
        (feature::SAMPLE_TIME, [1_u64, 3].as_bytes().to_vec()),
        (feature::PMU_MAPPINGS, [[1_u32, 1].as_bytes(), &string("software")].concat()),
        (feature::GROUP_DESC, [1_u32.as_bytes(), &string("g"), [0_u32, 1].as_bytes()].concat()),
    ]);
    recording
}

fn every_field() -> Recording {
    let fields: [(S, &[u64]); _] = [
        (S::ADDR, &[0x1000]),
        (S::PERIOD, &[9]),
        (S::READ, &[100]),
        (S::CALLCHAIN, &[3, context::KERNEL, TEXT + 0x104, TEXT + 0x144]),
        (S::BRANCH_STACK, &[1, TEXT + 0x104, 0x1010, 0x12]),
        (S::REGS_USER, &[2, 0x7000, 0x7000, 0x1010]),
        (S::STACK_USER, &[16, 0x7008, 0x1020, 16]),
        (S::WEIGHT | S::DATA_SRC, &[7, 0x6810_0142]),
        (S::REGS_INTR, &[2, 1]),
        (S::PHYS_ADDR | S::CGROUP | S::DATA_PAGE_SIZE, &[0x2000, 1, 4096]),
    ];
    let words: Vec<u64> = fields.iter().flat_map(|(_, words)| words.to_vec()).collect();
    let mapping = at(42, 0).mmap([0x1000, 0x1000, 0], "/bin/sh");
    let sample = at(42, 1).sample(TEXT + 0x104, words.as_bytes());
    let mut recording = clock(vec![kernel_at(TEXT), mapping, sample]);
    let attr = &mut recording.events[0].0;
    attr.sample_type |= fields.iter().map(|&(field, _)| field).collect();
    (attr.sample_regs_user, attr.sample_regs_intr, attr.sample_stack_user) = (0x1c0, 1, 16);
    recording.features.push((feature::CLOCK_DATA, [1_u64, 1 << 60, 1].as_bytes().to_vec()));
    recording.features.push((feature::BRANCH_STACK, Vec::new()));
    recording
}

fn tracepoint() -> Recording {
    let format = format!("{FORMAT}\"%ps %s %#x\", REC->ip, __get_str(path), REC->flags");
    let stored = tracing_data::encode(4096, &[("a", &format)], b"");
    Recording {
        events: vec![(attr(pmu::TRACEPOINT, 7, S::RAW), "a:demo")],
        features: vec![(feature::TRACING_DATA, stored)],
        records: vec![at(42, 1).sample(1, &raw(PAYLOAD))],
    }
}

fn output(name: &'static str, records: Vec<Vec<u8>>) -> Recording {
    let events = vec![(attr(pmu::SOFTWARE, software::BPF_OUTPUT, S::RAW), name)];
    Recording { events, features: Vec::new(), records }
}

fn typed(payload: &[u8], map: &[u8]) -> Recording {
    let (name, count) = ("program".into(), Some(1));
    let summary = ProgramSummary { name, runs: count, emitted: count, lost: count, missed: None };
    let mut records = vec![written(|records| records.payload_types(1, payload).unwrap())];
    records.extend([4, 12, 20, 28].map(|size| at(42, 1).sample(1, &raw(&PAYLOAD[..size]))));
    records.push(written(|records| {
        records.saved_map(1, map).unwrap();
        records.program_summary(1, &summary).unwrap();
    }));
    output("events", records)
}

/// The entry and the return of a system call, with bytes copied for its first arguments.
fn call(number: i32, types: &Types) -> Recording {
    let half = |is_return: u16| {
        let pieces = [0, 1, 2].map(|slot| [&[slot, 0, 16, 0], &PAYLOAD[48..64]].concat()).concat();
        let start = [64 + pieces.len() as u16, is_return];
        let head = [start.as_bytes(), number.as_bytes(), [1_u64, 3, 8, 16, 1, 0, 0].as_bytes()];
        At { time: 1 + u64::from(is_return), ..at(42, 0) }
            .sample(1, &raw(&[head.concat(), pieces].concat()))
    };
    let names: BTreeSet<_> = Calls::native().type_names(&Choice::default());
    let found = types.btf.iter().map(|btf| KernelTypes::find(&Btf::parse(btf).unwrap(), &names));
    let found = found.map(|types| types.encode()).max_by_key(Vec::len).unwrap_or_default();
    let attached = written(|records| records.kernel_types(1, &found).unwrap());
    output(CALL_EVENTS[0], vec![attached, half(0), half(1)])
}
