//! A made-up machine, and recordings of it.
#![allow(dead_code, reason = "each test program uses a part")]

#[path = "../../../perf-data/tests/builder/mod.rs"]
pub mod builder;

use std::io::{self, ErrorKind};
use std::path::Path;

use builder::{At, Recording, at, attr, string};
use probeline_analysis::walk::{Error, SampleFilter, Walk};
use probeline_analysis::{Host, KernelIdentity, Warning};
use probeline_output::script::{Options, Script};
use probeline_perf_data::attr::{SampleType, pmu, software};
use probeline_perf_data::tracepoint::tracing_data;
use probeline_perf_data::{Reader, context, feature};
use probeline_symbols::{Bytes, Files};
use zerocopy::IntoBytes;

pub const TEXT: u64 = 0xffff_ffff_8100_0000;
pub const MODULE: u64 = 0xffff_ffff_c000_0000;
const KALLSYMS: &str = "ffffffff81000000 T _text\nffffffff81000100 T vfs_read\n\
    ffffffff81000140 T vfs_write\nffffffff81000180 T ksys_io\n\
    ffffffff810001c0 T entry\nffffffff81000200 T _etext\nffffffffc0000000 t nf_hook\t[nf_core]\n";

pub struct Machine;

impl Files for Machine {
    fn read(&self, _: &Path) -> io::Result<Bytes> {
        Err(ErrorKind::NotFound.into())
    }
}

impl Host for Machine {
    fn kernel(&self) -> KernelIdentity {
        KernelIdentity { build_id: Some(vec![1; 20]), release: Some(b"6.12.0".to_vec()) }
    }

    fn chosen_kallsyms(&self) -> Option<&str> {
        None
    }

    fn running_kallsyms(&self) -> io::Result<String> {
        Ok(KALLSYMS.into())
    }

    fn vdso(&self) -> io::Result<Bytes> {
        Err(ErrorKind::NotFound.into())
    }
}

pub fn clock(records: Vec<Vec<u8>>) -> Recording {
    let events = vec![(attr(pmu::SOFTWARE, 0, SampleType::empty()), "cpu-clock")];
    Recording { events, features: vec![(feature::OSRELEASE, string("6.12.0"))], records }
}

pub fn kernel_at(text: u64) -> Vec<u8> {
    at(-1, 0).mmap([text, 0x200, text], "[kernel.kallsyms]_text")
}

pub fn mixed() -> Recording {
    let format = "name: tick\nID: 7\nformat:\n\tfield:u32 n;\toffset:0;\tsize:4;\tsigned:0;\n\n\
        print fmt: \"n=%u\", REC->n\n";
    let of = |id, time| At { id, ..at(42, time) };
    let chain = [4, context::KERNEL, TEXT + 0x104, context::USER, 0x1010];
    let mut recording = clock(vec![
        kernel_at(TEXT),
        at(42, 0).comm(b"sh"),
        at(42, 0).mmap([0x1000, 0x1000, 0], "/bin/sh"),
        of(1, 1_000_001_999).sample(TEXT + 0x104, chain.as_bytes()),
        of(2, 2_000_000_000).sample(0x1010, [4_u32, 9].as_bytes()),
        of(3, 3_000_000_000).sample(0x9000, &[4_u32.as_bytes(), b"hi\0\0"].concat()),
    ]);
    recording
        .features
        .push((feature::TRACING_DATA, tracing_data::encode(4096, &[("a", format)], b"")));
    recording.events = vec![
        (attr(pmu::SOFTWARE, 0, SampleType::CALLCHAIN), "cpu-clock"),
        (attr(pmu::TRACEPOINT, 7, SampleType::RAW), "a:tick"),
        (attr(pmu::SOFTWARE, software::BPF_OUTPUT, SampleType::RAW), "evt"),
    ];
    recording
}

pub fn selected_script(
    bytes: &[u8],
    options: Options,
    selection: SampleFilter,
) -> (String, Result<Vec<Warning>, Error>) {
    let mut walk = Walk::new(Script::new(options), selection, &Machine);
    let mut text = Vec::new();
    let mut merge = |piece: &mut Vec<u8>| {
        text.append(piece);
        Ok(())
    };
    let run = Reader::from_slice(bytes).map_err(Error::from);
    let run = run.and_then(|mut reader| walk.read(&mut reader, &mut merge));
    let warnings = walk.warnings();
    (String::from_utf8(text).expect("the output is valid text"), run.map(|()| warnings))
}
