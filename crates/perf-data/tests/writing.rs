//! What the writer writes, read back by the reader and by perf.

use std::process::Command;

use probeline_perf_data::attachment::ProgramSummary;
use probeline_perf_data::attr::{Attr, Flags, SampleType, pmu, software};
use probeline_perf_data::write::{
    EventEntry, FINISHED_ROUND, Features, FileLayout, OutputSample, SyntheticRecords, TooLong,
    pipe_start,
};
use probeline_perf_data::{
    Corruption, Error, Identity, Inode, Metadata, Names, Reader, Sample, SideBand, Warning,
    feature, kind,
};

fn attr(config: u64, more: SampleType) -> Attr {
    use SampleType as S;
    let sample_type = S::IDENTIFIER | S::IP | S::TID | S::TIME | more;
    let flags = Flags::SAMPLE_ID_ALL;
    Attr { sample_type, flags, sample_period: 1, ..Attr::new(pmu::SOFTWARE, config) }
}

fn attrs() -> [Attr; 3] {
    [
        attr(software::BPF_OUTPUT, SampleType::CPU | SampleType::PERIOD | SampleType::RAW),
        attr(software::BPF_OUTPUT, SampleType::RAW),
        attr(software::DUMMY, SampleType::empty()),
    ]
}

/// The file and the pipe.
fn both_forms(records: &[u8]) -> [Vec<u8>; 2] {
    let attrs = attrs();
    let events = [("full", &[10, 11][..]), ("lean", &[20]), ("dummy", &[30])].into_iter();
    let events: Vec<_> =
        events.zip(&attrs).map(|((name, ids), attr)| EventEntry { attr, name, ids }).collect();
    let mut features = Features::default();
    features.describe_events(&events);
    features.add(feature::NRCPUS, &[2_u32, 2]);
    let (layout, mut file) = FileLayout::start_with(&events, &Features::default());
    let header = layout.header(records.len() as u64, &features);
    file[..header.len()].copy_from_slice(&header);
    file.extend([records, &layout.end(records.len() as u64, &features)].concat());
    [file, [&pipe_start(&events, &features), records].concat()]
}

fn noise(length: usize) -> Vec<u8> {
    let mut random = fastrand::Rng::with_seed(length as u64);
    (0..length).map(|_| random.u8(..)).collect()
}

fn summary() -> ProgramSummary {
    let name = "on_write".into();
    ProgramSummary { name, runs: Some(9), emitted: Some(7), lost: Some(0), missed: None }
}

const MAP_SIZES: [usize; 4] = [0, 65_488, 65_489, 200_001];
const LONGEST: usize = 65_484;

fn everything() -> Vec<u8> {
    let [full, lean, _] = attrs();
    let mut records = SyntheticRecords::new(&full);
    records.payload_types(11, b"types").unwrap();
    records.payload_types(20, &noise(70_000)).unwrap();
    records.kernel_mapping(b"[kernel.kallsyms]_text", 0xffff << 48, 4096, 0xffff << 48);
    records.name(5, 6, b"dd");
    records.finished_init();
    let sample = OutputSample { id: 11, pid: 5, tid: 6, time: 2_000, cpu: 1, payload: b"hello" };
    records.output_sample(&full, &sample).unwrap();
    let long = OutputSample { id: 20, time: 1_000, payload: &noise(LONGEST), ..sample };
    records.output_sample(&lean, &long).unwrap();
    assert_eq!(
        records.output_sample(&lean, &OutputSample { payload: &noise(LONGEST + 1), ..long }),
        Err(TooLong { size: LONGEST + 1, limit: LONGEST })
    );
    let start = [records.as_bytes(), &FINISHED_ROUND].concat();
    records.clear();
    for size in MAP_SIZES {
        records.saved_map(30, &noise(size)).unwrap();
    }
    records.program_summary(30, &summary()).unwrap();
    [&start, records.as_bytes()].concat()
}

#[test]
fn all_that_is_written_is_read_back() {
    let [file, pipe] = both_forms(&everything());
    for reader in
        [Reader::from_slice(&file), Reader::from_slice(&pipe), Reader::from_stream(&*pipe)]
    {
        let mut reader = reader.unwrap();
        let Metadata { events, attachments, .. } = reader.metadata();
        assert!(events.iter().map(|event| event.attr).eq(attrs()));
        assert_eq!(events[1].name.as_deref(), Some(&b"lean"[..]));
        assert_eq!(attachments.payload_types[&0], b"types");
        assert_eq!(attachments.payload_types[&1], noise(70_000));

        let (mut samples, mut names) = (Vec::new(), 0);
        while let Some(batch) = reader.next_batch().unwrap() {
            for entry in batch.entries() {
                if entry.record.kind != kind::SAMPLE {
                    SideBand::parse(entry.record).unwrap();
                    names += usize::from(entry.record.kind == kind::COMM);
                    continue;
                }
                let Sample { origin, period, raw, .. } =
                    Sample::parse(entry.record, &attrs()[entry.event]).unwrap();
                assert_eq!((origin.pid, origin.tid, period), (5, 6, 1));
                samples.push((entry.event, origin.time, origin.cpu, raw.to_vec()));
            }
        }
        let padded = b"hello\0\0\0\0\0\0\0".to_vec();
        assert_eq!(samples, [(1, 1_000, -1, noise(LONGEST)), (0, 2_000, 1, padded)]);
        assert_eq!(names, 1);
        assert_eq!(reader.metadata().attachments.saved_maps, MAP_SIZES.map(noise));
        assert_eq!(reader.metadata().attachments.programs, [summary()]);
        assert_eq!(reader.warnings().count(), 0);
    }
}

#[test]
fn missing_oversized_and_newer_parts_are_reported() {
    let mut records = SyntheticRecords::new(&attrs()[0]);
    records.saved_map(30, &noise(70_000)).unwrap();
    let (first, second) = records.as_bytes().split_at(65_528);
    let read = |records: &[u8]| {
        let [file, _] = both_forms(records);
        let mut reader = Reader::from_slice(&file).unwrap();
        assert!(reader.metadata().attachments.saved_maps.is_empty());
        (reader.take_fault(), reader.warnings().collect::<Vec<_>>())
    };
    let changed = |at: usize, byte| [&first[..at], &[byte], &first[at + 1..]].concat();
    assert!(matches!(read(first).0, Some(Error::Truncated { .. })));
    assert!(matches!(read(second).0, Some(Error::Damaged { damage: Corruption::Attachment, .. })));
    assert!(matches!(
        read(&changed(31, 0x7f)).0,
        Some(Error::Damaged {
            damage: Corruption::PastLimit(probeline_perf_data::Limit::Attachments),
            ..
        })
    ));
    assert!(matches!(read(&changed(24, 2)), (None, all) if all == [Warning::NewerAttachments(1)]));
}

/// Runs the perf on the path, and those that `PROBELINE_PERF_6_12` and `PROBELINE_NEWEST_PERF` name.
#[test]
fn perf_reads_past_our_additions() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("perf.data");
    let named = ["PROBELINE_PERF_6_12", "PROBELINE_NEWEST_PERF"].map(std::env::var);
    for perf in ["perf".into()].into_iter().chain(named.into_iter().flatten()) {
        for (bytes, input) in both_forms(&everything()).iter().zip(["perf.data", "-"]) {
            std::fs::write(&path, bytes).unwrap();
            for (command, expected) in [
                ("script", "BPF string: \"hello\""),
                ("report --stdio", "of event 'lean'"),
                ("evlist -v", "IDENTIFIER"),
            ] {
                let mut perf = Command::new(&perf);
                perf.args(command.split(' ')).args(["-i", input]).current_dir(&folder);
                let output = perf.stdin(std::fs::File::open(&path).unwrap()).output();
                let output = output.expect("scripts/test installs perf");
                let complaints = String::from_utf8_lossy(&output.stderr);
                assert!(output.status.success() && complaints.is_empty(), "{perf:?}: {complaints}");
                assert!(String::from_utf8_lossy(&output.stdout).contains(expected), "{perf:?}");
            }
        }
    }
}

#[test]
fn names_are_known_before_the_samples_that_they_follow() {
    let inode = |number| Inode { major: 8, minor: 1, number, generation: 5 };
    let identities = [Identity::BuildId(vec![7; 20]), Identity::Plain, Identity::Gone];
    let sizes = vec![probeline_perf_data::MapSize { time: 1, size: 2, checksum: 3 }];
    let excerpt = probeline_perf_data::MapExcerpt { text: noise(99), modified: 4, sizes };
    let names = Names {
        kernel_symbols: vec![noise(70_000).into()],
        vdso: None,
        files: (1..).map(|number| (b"/app".to_vec(), inode(number))).zip(identities).collect(),
        observations: Some(probeline_perf_data::Observations::default()),
        perf_maps: [(7, excerpt)].into(),
        ..Names::default()
    };
    let mut ending = SyntheticRecords::new(&attrs()[0]);
    ending.names(&names).unwrap();
    let records = [&everything(), ending.as_bytes()].concat();
    for recording in both_forms(&records) {
        let mut reader = Reader::from_slice(&recording).unwrap();
        assert_eq!(reader.metadata().attachments.names, names);
        while reader.next_batch().unwrap().is_some() {}
        assert_eq!(reader.warnings().count(), 0);
    }

    for distance in [0, 8, records.len() as u64, u64::MAX] {
        let misled = [&records[..records.len() - 8], &distance.to_le_bytes()].concat();
        let [file, _] = both_forms(&misled);
        assert_eq!(
            Reader::from_slice(&file).unwrap().metadata().attachments.names,
            Names::default()
        );
    }
}
