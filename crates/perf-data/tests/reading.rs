//! Reading whole recordings, sound and damaged.

mod builder;

use std::io::{self, Read, Write};

use builder::{At, Recording, at, attr, mutate, record, round};
use probeline_perf_data::attr::{Attr, Flags, ReadFormat, SampleType, pmu};
use probeline_perf_data::write::Compressor;
use probeline_perf_data::{
    Corruption, Count, Error, Origin, Reader, Record, Sample, SideBand, Warning, context, feature,
    kind,
};
use zerocopy::IntoBytes;

/// Each sample's event and time, then how the reading ended.
#[derive(Debug, Default)]
struct Outcome {
    samples: Vec<(usize, u64)>,
    warnings: Vec<Warning>,
    error: Option<Error>,
}

fn drain(reader: Result<Reader<'_>, Error>) -> Outcome {
    let mut outcome = Outcome::default();
    let read = reader.and_then(|mut reader| {
        while let Some(batch) = reader.next_batch()? {
            for entry in batch.entries() {
                let attr = &batch.metadata.events[entry.event].attr;
                let decoded = if entry.record.kind == kind::SAMPLE {
                    Sample::parse(entry.record, attr)
                        .map(|sample| outcome.samples.push((entry.event, sample.origin.time)))
                } else {
                    SideBand::parse(entry.record)
                        .and(Origin::from_trailer(entry.record, attr).map(drop))
                };
                decoded.map_err(|damage| damage.at(entry.offset))?;
            }
        }
        outcome.warnings = reader.warnings().collect();
        Ok(())
    });
    Outcome { error: read.err(), ..outcome }
}

/// Gives one byte at a time, as a slow pipe might.
struct Trickle<'a>(&'a [u8]);

impl Read for Trickle<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(&mut buffer[..1])
    }
}

/// Reads a pipe from a slice and from a stream, which must agree.
fn read_pipe(bytes: &[u8]) -> Outcome {
    let outcome = drain(Reader::from_slice(bytes));
    let streamed = drain(Reader::from_stream(Trickle(bytes)));
    assert_eq!(format!("{outcome:?}"), format!("{streamed:?}"));
    outcome
}

const IN_ORDER: [(usize, u64); 6] = [(1, 10), (0, 20), (1, 25), (0, 30), (1, 30), (0, 40)];

fn two_events() -> Recording {
    let sample = |id, time| At { id, ..at(7, time) }.sample(0x1000, &[]);
    let event = |config, name| (attr(pmu::SOFTWARE, config, SampleType::empty()), name);
    Recording {
        events: vec![event(0, "first"), event(1, "second")],
        features: Vec::new(),
        records: vec![
            at(7, 0).comm(b"sh"),
            at(7, 5).mmap([0x1000, 0x1000, 0], "/bin/sh"),
            sample(1, 20),
            sample(2, 10),
            round(),
            sample(1, 30),
            sample(1, 40),
            round(),
            sample(2, 25),
            sample(2, 30),
        ],
    }
}

/// The same records as one zstd stream, cut into pieces with no regard for their boundaries.
fn compressed(recording: &Recording, kind: u32, piece_len: usize) -> Recording {
    let mut encoder = zstd::Encoder::new(Vec::new(), 1).unwrap();
    let pack = |piece: &[u8]| {
        encoder.write_all(piece).and_then(|()| encoder.flush()).unwrap();
        let packed = std::mem::take(encoder.get_mut());
        match kind {
            kind::COMPRESSED => record(kind, 0, &[&packed]),
            _ => record(kind, 0, &[(packed.len() as u64).as_bytes(), &builder::padded(&packed)]),
        }
    };
    let records = recording.records.concat().chunks(piece_len).map(pack).collect();
    Recording { records, ..recording.clone() }
}

#[test]
fn every_form_gives_the_samples_in_time_order() {
    let plain = two_events();
    let packed = [kind::COMPRESSED, kind::COMPRESSED2].map(|kind| compressed(&plain, kind, 37));
    for recording in packed.into_iter().chain([plain]) {
        for outcome in [drain(Reader::from_slice(&recording.file())), read_pipe(&recording.pipe())]
        {
            assert_eq!(outcome.samples, IN_ORDER);
            assert!(outcome.error.is_none() && outcome.warnings.is_empty(), "{outcome:?}");
        }
    }
}

#[test]
fn payloads_outside_their_records_are_passed_over() {
    let mut recording = two_events();
    recording.features.push((probeline_perf_data::feature::TRACING_DATA, b"formats!".to_vec()));
    let aux = [record(kind::AUXTRACE, 0, &[[5_u64, 0, 0, 0, 0].as_bytes()]), vec![0xff; 5]];
    recording.records.insert(3, aux.concat());
    let pipe = recording.pipe();
    let outcome = read_pipe(&pipe);
    assert_eq!((outcome.samples, outcome.warnings), (IN_ORDER.into(), vec![Warning::AuxTrace]));
    let reader = Reader::from_stream(&pipe[..]).unwrap();
    assert_eq!(reader.metadata().tracing_data.as_deref(), Some(&b"formats!"[..]));
    assert_eq!(reader.metadata().events[1].name.as_deref(), Some(&b"second"[..]));
}

#[test]
fn a_file_cut_anywhere_is_an_error_after_its_whole_samples() {
    let recording = two_events();
    let file = recording.file();
    let samples =
        recording.records.iter().filter(|bytes| bytes.starts_with(kind::SAMPLE.as_bytes()));
    let end_of = |bytes: &Vec<u8>| {
        file.windows(bytes.len()).position(|it| it == bytes).unwrap() + bytes.len()
    };
    let ends: Vec<usize> = samples.map(end_of).collect();
    for len in 0..file.len() {
        let outcome = drain(Reader::from_slice(&file[..len]));
        assert!(outcome.error.is_some(), "cut at {len}");
        assert_eq!(outcome.samples.len(), ends.iter().filter(|&&end| end <= len).count());
    }
}

#[test]
fn a_pipe_cut_inside_a_record_names_its_offset() {
    let recording = two_events();
    let pipe = recording.pipe();
    let last = pipe.len() - recording.records.last().unwrap().len();
    for len in last + 1..pipe.len() {
        let Outcome { samples, error, .. } = read_pipe(&pipe[..len]);
        assert_eq!(samples.len(), 5);
        assert!(matches!(error, Some(Error::Truncated { offset, .. }) if offset == last as u64));
    }
}

#[test]
fn text_after_a_pipe_is_a_warning_and_other_bytes_are_damage() {
    let pipe = two_events().pipe();
    let outcome = read_pipe(&[&pipe, &b"[ perf record: Woken up 1 times ]\n"[..]].concat());
    assert_eq!(outcome.warnings, [Warning::StrayText(pipe.len() as u64)]);
    let outcome = read_pipe(&[&pipe, &b"some text\x01"[..]].concat());
    assert_eq!(outcome.samples, IN_ORDER);
    assert!(matches!(outcome.error, Some(Error::Damaged { .. })));
}

#[test]
fn a_file_that_was_never_finished_is_read_to_its_end() {
    let mut file = two_events().file();
    file[48..56].fill(0);
    let outcome = drain(Reader::from_slice(&file));
    assert_eq!(outcome.samples, IN_ORDER);
    assert!(matches!(outcome.error, Some(Error::Unfinished { .. })));
}

#[test]
fn an_unlisted_id_costs_only_its_own_record() {
    let mut recording = two_events();
    recording.records.insert(2, At { id: 99, ..at(7, 15) }.sample(0, &[]));
    let Outcome { samples, error, .. } = read_pipe(&recording.pipe());
    assert_eq!(samples, IN_ORDER);
    assert!(matches!(error, Some(Error::Damaged { damage: Corruption::UnknownId(99), .. })));
}

#[test]
fn other_kinds_of_input_are_named() {
    let error = |bytes: &[u8]| Reader::from_slice(bytes).err();
    assert!(matches!(error(b"2ELIFREP\0\0\0\0\0\0\0\x68"), Some(Error::OppositeByteOrder)));
    assert!(matches!(error(b"\x7fELF and so on"), Some(Error::NotARecording)));
    assert!(matches!(Reader::from_stream(&two_events().file()[..]), Err(Error::NotAStream)));
}

#[test]
fn mutated_recordings_end_without_a_panic() {
    let mut rng = fastrand::Rng::with_seed(5);
    let mut refused = 0;
    for recording in [two_events(), compressed(&two_events(), kind::COMPRESSED2, 100)] {
        let (file, pipe) = (recording.file(), recording.pipe());
        for _ in 0..1500 {
            refused += drain(Reader::from_slice(&mutate(&file, &mut rng))).error.iter().count();
            let pipe = mutate(&pipe, &mut rng);
            let streamed = drain(Reader::from_stream(&pipe[..]));
            assert_eq!(drain(Reader::from_slice(&pipe)).samples, streamed.samples);
        }
    }
    assert!(refused > 500, "only {refused} mutations were noticed");
}

#[test]
fn every_sample_field_is_found() {
    let attr = Attr {
        sample_type: SampleType::all() - SampleType::WEIGHT_STRUCT,
        read_format: ReadFormat::all(),
        branch_sample_type: 1 << 17 | 1 << 19,
        sample_regs_user: 0b1010,
        sample_regs_intr: 1,
        ..Attr::default()
    };
    let words: &[&[u64]] = &[
        &[1, 2, 4 << 32 | 3, 5, 6, 1, 8, 9, 10], // up to the period
        &[2, 0, 0, 11, 12, 0, 13, 14, 0],        // a group of two counters
        &[2, 15, 16],                            // call chain
        &[17 << 32 | 4],                         // raw
        &[1, 0, 18, 19, 20, 0],                  // a branch, with index and counters
        &[2, 21, 22],                            // user registers
        &[16, 23, 0, 8],                         // a stack, half filled
        &[24, 25, 26, 2, 27, 28, 29, 30, 31, 8, 32],
    ];
    let words = words.concat();
    let record = |body| Record { kind: kind::SAMPLE, misc: 0, body };
    let it = Sample::parse(record(words.as_bytes()), &attr).unwrap();

    assert_eq!(it.origin, Origin { id: 1, pid: 3, tid: 4, time: 5, stream_id: 8, cpu: 9 });
    assert_eq!([it.ip, it.addr, it.period], [2, 6, 10]);
    let counts = [Count { value: 11, id: Some(12) }, Count { value: 13, id: Some(14) }];
    assert!(it.counts.iter().eq(counts));
    assert_eq!(it.callchain.as_bytes(), [15_u64, 16].as_bytes());
    assert_eq!(it.raw, 17_u32.as_bytes());
    assert_eq!(it.branches.as_bytes(), [18_u64, 19, 20].as_bytes());
    assert_eq!(it.user_regs.values.as_bytes(), [21_u64, 22].as_bytes());
    assert_eq!(it.user_stack, 23_u64.as_bytes());
    assert_eq!([it.weight, it.data_src, it.transaction], [24, 25, 26]);
    assert_eq!(it.intr_regs.values.as_bytes(), 27_u64.as_bytes());
    assert_eq!([it.phys_addr, it.cgroup, it.data_page_size, it.code_page_size], [28, 29, 30, 31]);
    assert_eq!(it.aux, 32_u64.as_bytes());
    for len in 0..words.as_bytes().len() {
        assert!(Sample::parse(record(&words.as_bytes()[..len]), &attr).is_err(), "{len} bytes");
    }
}

/// The file that heads a folder, and the samples of three rings that fill at different rates.
fn folder_of(attr: Attr, samples: u64) -> (Vec<u8>, [Vec<Vec<u8>>; 3]) {
    let features = vec![(feature::DIR_FORMAT, 1_u64.as_bytes().to_vec())];
    let head = Recording { events: vec![(attr, "ticks")], features, records: vec![round()] };
    let (mut rings, mut random) = ([const { Vec::new() }; 3], fastrand::Rng::with_seed(2));
    for time in 1..=samples {
        let ring = &mut rings[[0, 0, 0, 0, 0, 1, 1, 2][random.usize(..8)]];
        // Now and then a record interrupts the one before it.
        ring.insert(ring.len().saturating_sub(random.usize(..2)), at(7, time).sample(0, &[]));
    }
    (head.file(), rings)
}

#[test]
fn the_parts_of_a_folder_are_merged_as_they_are_read() {
    const SAMPLES: u64 = 200_000;
    let (head, rings) = folder_of(attr(pmu::SOFTWARE, 0, SampleType::empty()), SAMPLES);
    let plain = rings.map(|ring| ring.concat());
    let packed =
        plain.each_ref().map(|ring| Compressor::new(1).unwrap().pack(ring).unwrap().to_vec());
    for parts in [plain, packed] {
        let parts = parts.each_ref().map(Vec::as_slice);
        let outcome = drain(Reader::from_folder(&head, &parts));
        assert!(outcome.error.is_none() && outcome.warnings.is_empty(), "{:?}", outcome.error);
        assert!(outcome.samples.iter().map(|&(_, time)| time).eq(1..=SAMPLES));

        let mut reader = Reader::from_folder(&head, &parts).unwrap();
        while let Some(batch) = reader.next_batch().unwrap() {
            assert!(batch.entries().len() < SAMPLES as usize / 3);
        }
        assert!(reader.offset() > parts.concat().len() as u64 && !reader.is_pipe());
    }
    assert!(matches!(Reader::from_slice(&head), Err(Error::NoParts)));
}

#[test]
fn a_folder_of_overwritten_rings_is_sorted_whole() {
    const SAMPLES: u64 = 50_000;
    let mut backward = attr(pmu::SOFTWARE, 0, SampleType::empty());
    backward.flags |= Flags::WRITE_BACKWARD;
    let (head, rings) = folder_of(backward, SAMPLES);
    let parts = rings.map(|ring| Vec::from_iter(ring.into_iter().rev().flatten()));
    let outcome = drain(Reader::from_folder(&head, &parts.each_ref().map(Vec::as_slice)));
    assert!(outcome.samples.iter().map(|&(_, time)| time).eq(1..=SAMPLES));
}

#[test]
fn only_so_many_samples_wait_for_their_deferred_frames() {
    let mut deferring = attr(pmu::SOFTWARE, 0, SampleType::CALLCHAIN);
    deferring.flags |= Flags::DEFER_CALLCHAIN;
    let chain = [&[8002][..], &[0; 8000], &[context::USER_DEFERRED, 5]].concat();
    // Together these have 141 MB.
    let mut records = vec![at(7, 1).sample(0, chain.as_bytes()); 2200];
    records.push(at(7, 2).side_band(kind::CALLCHAIN_DEFERRED, 0, &[[5_u64, 1, 9].as_bytes()]));
    let file =
        Recording { events: vec![(deferring, "ticks")], features: Vec::new(), records }.file();
    let (mut reader, mut have_frames) = (Reader::from_slice(&file).unwrap(), Vec::new());
    while let Some(batch) = reader.next_batch().unwrap() {
        let samples = batch.entries().filter(|entry| entry.record.kind == kind::SAMPLE);
        have_frames.extend(samples.map(|entry| entry.deferred_frames.is_some()));
    }
    assert_eq!((have_frames.len(), have_frames[0], have_frames[2199]), (2200, false, true));
}
