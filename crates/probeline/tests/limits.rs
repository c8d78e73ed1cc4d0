//! Input past each limit in docs/limits.md, under a cap of 1 GB on memory. Nothing is traced.

#[path = "../../perf-data/tests/builder/mod.rs"]
mod builder;

use std::fs;
use std::io::Write;
use std::process::Command;

use builder::{Recording, at, attr, padded, record, string};
use probeline_perf_data::attr::{Attr, SampleType, pmu, software};
use probeline_perf_data::tracepoint::tracing_data;
use probeline_perf_data::{feature, kind};
use tempfile::TempDir;
use zerocopy::IntoBytes;

const MIB: usize = 1 << 20;
const READERS: [&str; 4] = [
    "probeline script",
    "probeline script -i - < <(cat perf.data)",
    "probeline report --stdio",
    "probeline data convert --to-jsonl -",
];

/// A working folder that is also `HOME`.
struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn with(name: &str, contents: impl AsRef<[u8]>) -> Self {
        let folder = Self::new();
        fs::write(folder.0.path().join(name), contents).unwrap();
        folder
    }

    /// The status, and stdout followed by stderr. Only probeline and its children are capped.
    fn run(&self, script: &str) -> (Option<i32>, String) {
        // Each core reserves address space that it never uses.
        let capped =
            r#"probeline() (ulimit -d 1000000; RAYON_NUM_THREADS=2 exec "$PROBELINE" "$@")"#;
        let mut shell = Command::new("bash");
        shell.env_clear().env("PATH", env!("PATH")).env("HOME", self.0.path());
        shell.env("PROBELINE", env!("CARGO_BIN_EXE_probeline")).current_dir(&self.0);
        shell.args(["-o", "pipefail", "-ec", &format!("umask 22; {capped}\n{script}")]);
        let output = shell.output().unwrap();
        (output.status.code(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
    }

    /// The script fails, neither by a panic nor by a signal, and says why.
    #[track_caller]
    fn refuses(&self, script: &str, reason: &str) {
        let (status, text) = self.run(script);
        let is_refusal = status.is_some_and(|it| it != 0 && it != 101 && !(130..255).contains(&it));
        assert!(is_refusal && text.contains(reason), "{script}: {status:?}: {text:.2000}");
    }

    #[track_caller]
    fn shows(&self, script: &str, expected: &str) {
        let (status, text) = self.run(script);
        assert!(status == Some(0) && text.contains(expected), "{script}: {status:?}: {text:.2000}");
    }
}

fn clock() -> Attr {
    attr(pmu::SOFTWARE, software::CPU_CLOCK, SampleType::empty())
}

fn recording(records: Vec<Vec<u8>>) -> Recording {
    Recording { events: vec![(clock(), "clock")], features: Vec::new(), records }
}

fn piped(records: Vec<Vec<u8>>) -> Folder {
    Folder::with("perf.data", recording(records).pipe())
}

/// A compressed record for each piece.
fn compressed(pieces: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Vec<Vec<u8>> {
    let mut encoder = zstd::Encoder::new(Vec::new(), 1).unwrap();
    let mut records = Vec::new();
    for piece in pieces {
        encoder.write_all(piece.as_ref()).and_then(|()| encoder.flush()).unwrap();
        records.push(record(kind::COMPRESSED, 0, &[&std::mem::take(encoder.get_mut())]));
    }
    records
}

/// Compressed records that hold so many MiB each of one record, over and over.
fn repeated(inner: &[u8], mib: usize, count: usize) -> Vec<Vec<u8>> {
    let frame = zstd::encode_all(&inner.repeat(MIB / inner.len())[..], 1).unwrap();
    vec![record(kind::COMPRESSED, 0, &[&frame.repeat(mib)]); count]
}

#[test]
fn a_zstd_bomb_is_refused_by_every_reader() {
    let folder = piped(repeated(&[0], 1100, 20));
    for reader in READERS {
        folder.refuses(reader, "one compressed record unpacks to more than 256 MiB");
    }
}

#[test]
fn a_bomb_of_sound_records_is_refused() {
    let name = at(1, 1).comm(&[b'x'; 4000]);
    piped(repeated(&name, 100, 50)).refuses(READERS[0], "unpack to over 100 times the stored size");
}

#[test]
fn a_bomb_of_damaged_samples_is_given_up() {
    let empty = record(kind::SAMPLE, 0, &[]);
    piped(repeated(&empty, 200, 500)).refuses(READERS[0], "more than 1048576 records are damaged");
}

#[test]
fn earlier_damage_does_not_hide_a_limit() {
    let records = [vec![record(kind::SAMPLE, 0, &[])], repeated(&[0], 1100, 1)].concat();
    piped(records).refuses(READERS[0], "unpacks to more than 256 MiB");
}

#[test]
fn samples_that_unpack_to_more_than_the_cap_are_all_read() {
    let sample = at(1, 1).sample(1, &[0; (32 << 10) - 48]);
    let folder = piped(repeated(&sample, 200, 6));
    for reader in &READERS[..2] {
        folder.shows(&format!("{reader} | wc -l"), "38400\n");
    }
}

#[test]
fn a_pipe_that_marks_no_rounds_is_read_in_the_memory_that_there_is() {
    let folder = piped(Vec::new());
    let samples = at(1, 1).sample(1, &[0; (32 << 10) - 48]).repeat(320);
    fs::write(folder.0.path().join("more"), samples).unwrap();
    folder.shows("cat perf.data $(yes more | head -120) | probeline script | wc -l", "38400\n");
}

#[test]
fn no_forged_length_in_a_header_is_believed() {
    let mut sound = recording(vec![at(1, 1).sample(1, &[])]);
    sound.features.push((feature::HOSTNAME, string("host")));
    let file = sound.file();
    let table = u64::from_ne_bytes(file[40..48].try_into().unwrap()) as usize + 48;
    for (place, reason) in [
        (8, "the header has an impossible size"),
        (16, "the header has an impossible size of event"),
        (32, "cut short in the list of events"),
        (48, "cut short in the records"),
        (table - 56, "the header has an impossible event"),
        (table + 8, "cut short in the feature sections"),
    ] {
        for length in [1_u64 << 40, u64::MAX] {
            let forged = [&file[..place], length.as_bytes(), &file[place + 8..]].concat();
            Folder::with("perf.data", forged).refuses(READERS[0], reason);
        }
    }
}

#[test]
fn no_forged_length_in_a_record_is_believed() {
    let of_feature = |number: u8| {
        record(kind::HEADER_FEATURE, 0, &[u64::from(number).as_bytes(), [u32::MAX; 2].as_bytes()])
    };
    let part = [&b"probelin"[..], 1_u64.as_bytes(), [1_u16, 2].as_bytes(), &[0xff; 4], &[0; 8]];
    for (forged, reason) in [
        (record(kind::HEADER_TRACING_DATA, 0, &[&[0xff; 4]]), "formats take more than 64 MiB"),
        (record(kind::AUXTRACE, 0, &[&[0x7f; 40]]), "cut short in a record"),
        (record(kind::COMPRESSED2, 0, &[&[0xff; 16]]), "too short for its fields"),
        (record(kind::EVENT_UPDATE, 0, &part), "more than 256 MiB for one, or 384 MiB in all"),
        (of_feature(feature::EVENT_DESC), "more than 16384 events, groups or PMUs"),
        (of_feature(feature::GROUP_DESC), "more than 16384 events, groups or PMUs"),
    ] {
        let folder = piped(vec![forged]);
        READERS.iter().for_each(|reader| folder.refuses(reader, reason));
    }
}

#[test]
fn a_recording_describes_only_so_much() {
    let event = |ids: usize| {
        record(
            kind::HEADER_ATTR,
            0,
            &[&clock().as_bytes()[..Attr::PORTABLE_SIZE], &vec![1; 8 * ids]],
        )
    };
    piped(vec![event(1); 16384]).refuses(READERS[0], "more than 16384 events");
    piped(vec![event(8000); 525]).refuses(READERS[1], "more than 4194304 descriptors");

    let build_id = |number: usize| {
        let path = padded(format!("{number:060000}").as_bytes());
        record(kind::HEADER_BUILD_ID, kind::misc::USER, &[&[1; 28], &path])
    };
    piped((0..2300).map(build_id).collect()).refuses(READERS[0], "ids take more than 128 MiB");
}

#[test]
fn saved_maps_take_only_so_much() {
    let map = |size: usize| {
        let mut records = probeline_perf_data::write::SyntheticRecords::new(&clock());
        records.saved_map(1, &vec![0; size]).unwrap();
        records.as_bytes().to_vec()
    };
    let folder = piped(compressed([&map(100 * MIB); 4]));
    folder.refuses(READERS[2], "384 MiB in all");
}

#[test]
fn events_cannot_multiply_a_format() {
    let format = format!("name: a\nID: 7\nprint fmt: {}", "\"x\" ".repeat(200_000));
    let stored = tracing_data::encode(4096, &[("a", &format)], b"");
    let events = vec![(attr(pmu::TRACEPOINT, 7, SampleType::RAW), "a:a"); 10_000];
    let features = vec![(feature::TRACING_DATA, stored)];
    let file = Recording { events, features, records: vec![builder::round()] }.file();
    Folder::with("perf.data", file)
        .shows(READERS[0], "the formats of the events are larger than 16 MiB");
}

#[test]
fn descriptions_of_generated_code_are_left_out() {
    let mappings = [(0x1000, "//anon"), (0x9000, "/jit-7.dump")];
    let mut records =
        mappings.map(|(start, path)| at(7, 1).mmap([start, 0x1000, 0], path)).to_vec();
    records.push(at(7, 2).sample(0x1001, &[]));
    let folder = piped(records);
    for (make, reason) in [
        ("truncate -s 3G tmp/perf-7.map", "perf-7.map: it is larger than 2 GiB"),
        ("truncate -s 2G tmp/perf-7.map", "not enough memory for its 2048 MiB"),
        ("head -c 17M < <(yes '') > tmp/perf-7.map", "it has more than 16777216 lines"),
        ("truncate -s 3G jit-7.dump", "jit-7.dump: it is larger than 2 GiB"),
        (
            r"printf 'DTiJ\1\0\0\0\50\0\0\0%028d\0\0\0\0\377\377\377\377%08d' > jit-7.dump",
            "damaged at offset 0x28",
        ),
    ] {
        folder.shows(&format!("mkdir -p tmp; {make}; probeline script --symfs ."), reason);
    }
}

#[test]
fn a_list_of_kernel_symbols_is_refused() {
    let folder = piped(Vec::new());
    folder.refuses("probeline script --kallsyms /dev/zero", "larger than 256 MiB");
    let script = "head -5000000 < <(yes '1 T a') > list; probeline script --kallsyms list";
    folder.refuses(script, "longer than 4194304 lines");
}

#[test]
fn a_programs_compressed_sections_are_left_out() {
    let records = vec![at(7, 1).mmap([0x1000, 0x1000, 0x1000], "/a"), at(7, 2).sample(0x1000, &[])];
    let folder = piped(records);
    let show = "probeline script --symfs . -F ip,sym,srcline";
    let build =
        "echo 'void work(void) {}' > a.c; clang -g -nostdlib -static -Wl,-e,work a.c -o full
        objcopy --only-keep-debug full debug; objcopy --dump-section .debug_line=lines full";
    // Padding changes nothing that is read, so only the limit can hide a name.
    for (padding, name, line) in [("1M", "work", "a.c:1"), ("33M", "[unknown]", "work\n  a[")] {
        let embed = format!(
            "{build}; truncate -s +{padding} debug; xz -0f debug
            objcopy -S --add-section .gnu_debugdata=debug.xz full a; {show}"
        );
        folder.shows(&embed, name);
        let compress = format!(
            "truncate -s +{padding} lines; objcopy --update-section .debug_line=lines full a
            objcopy --compress-debug-sections=zlib a; {show}"
        );
        folder.shows(&compress, line);
    }
}

#[test]
fn a_source_and_what_it_compiles_to_are_refused() {
    let folder = Folder::new();
    let script = "truncate -s 17M a.c; probeline list a.c";
    folder.refuses(script, "'a.c' is larger than the limit of 16 MiB");
    let script = r"echo > a.c; printf '#!/bin/sh\nexec yes' > endless; chmod +x endless
        probeline record --dry-run --clang-path ./endless -e a.c";
    folder.refuses(script, "makes an object larger than the limit of 256 MiB");
}

#[test]
fn an_object_is_refused() {
    Folder::new().refuses("truncate -s 2G a.o; probeline list a.o", "the limit of 256 MiB");
    let numbered = |count: usize, line: &str| -> String {
        (0..count).map(|number| line.replace('#', &number.to_string()) + "\n").collect()
    };
    let long_section = format!(".section {},\"a\"\n", "s".repeat(16_000));
    for (assembly, reason) in [
        (numbered(17_000, ".section s#"), "16384 sections"),
        (numbered(1_050_000, "s#:"), "1048576 symbols"),
        (".zero 34000000".into(), "4194304 instructions"),
        (".bss\n.zero 0xf0000000".into(), "256 MiB of variables"),
        (".section .BTF\n.zero 17000000".into(), "16 MiB of BTF"),
        ("s".repeat(17_000) + ":", "16384 bytes in a name"),
        (long_section + &numbered(5000, "s#:"), "64 MiB of names"),
    ] {
        // clang takes minutes for a million symbols, so a native object is relabelled as BPF.
        let script = r"as a.s -o a.o; printf '\367' | dd of=a.o bs=1 seek=18 conv=notrunc
            probeline list a.o";
        Folder::with("a.s", assembly).refuses(script, &format!("is past the limit of {reason}"));
    }
}

#[test]
fn a_config_file_is_refused() {
    let show = "probeline config --list";
    Folder::new().refuses(&format!("truncate -s 2G .perfconfig; {show}"), "larger than 1 MiB");
    let file = format!("[{}]\n{}", "s".repeat(500_000), "k\n".repeat(250_000));
    Folder::with(".perfconfig", file).refuses(show, "name may be at most 256 bytes long");
}

#[test]
fn events_and_filters_are_refused() {
    let filter = |text: String| format!("-e cpu-clock --filter '{text}'");
    for (options, reason) in [
        (format!("-e {}cs", "cs,".repeat(22_000)), "events may be at most 65536 bytes long"),
        (format!("-e 'f {}'", "a".repeat(17_000)), "a probe may be at most 16384 bytes long"),
        (filter(format!("comm ~ {}", "a".repeat(66_000))), "may be at most 65536 bytes long"),
        (filter("(".repeat(60_000)), "parentheses nest at most 32 deep"),
        (filter("cpu == 1, ".repeat(257) + "cpu == 1"), "at most 256 comparisons"),
    ] {
        let (folder, script) = (Folder::new(), format!("probeline record --dry-run {options}"));
        folder.refuses(&script, reason);
    }
}
