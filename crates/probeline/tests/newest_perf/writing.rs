//! Every perf reads what the writer writes.

use std::fs;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use probeline_perf_data::attr::{Attr, Flags, ReadFormat, SampleType, pmu, software};
use probeline_perf_data::write::{EventEntry, Features, FileLayout, PipeIds, pipe_start};
use probeline_perf_data::{Records, feature};
use zerocopy::IntoBytes;

use crate::builder::{self, At, at, round};
use crate::support::{newest_perf, perf_6_12};
use crate::{PROBELINE, assert_has, quiet, rows, run};

fn perfs() -> [PathBuf; 3] {
    ["perf".into(), perf_6_12(), newest_perf()]
}

/// perf warns if an event could have sampled the kernel, and the recording does not place that.
fn attr(pmu: u32, config: u64, more: SampleType) -> Attr {
    let attr = builder::attr(pmu, config, more);
    Attr { flags: attr.flags | Flags::EXCLUDE_KERNEL, ..attr }
}

fn features(events: &[EventEntry]) -> Features {
    let mut features = Features::default();
    features.describe_events(events);
    features.add(feature::NRCPUS, &[2_u32, 2]);
    features
}

/// Checks that every perf prints these rows without a warning, and returns probeline's warnings.
#[track_caller]
fn assert_all_print(recording: &Path, fields: &str, expected: &[String]) -> String {
    assert_print(&perfs(), recording, fields, expected)
}

#[track_caller]
fn assert_print(perfs: &[PathBuf], recording: &Path, fields: &str, expected: &[String]) -> String {
    let script = format!("script -F {fields}");
    for perf in perfs {
        assert_eq!(rows(&quiet(perf, &script, recording)), expected, "{perf:?}");
        assert_has(&quiet(perf, "report --stdio --header -s pid", recording), "# Samples: ");
    }
    let ours = run(PROBELINE, &script, recording);
    assert!(ours.is_success, "{}", ours.messages);
    assert_eq!(rows(&ours.text), expected);
    ours.messages
}

#[test]
fn a_file_is_whole_wherever_its_recorder_is_killed() {
    let attr = attr(pmu::SOFTWARE, software::CPU_CLOCK, SampleType::empty());
    let events = [EventEntry { attr: &attr, name: "ticks", ids: &[1] }];
    let (layout, start) = FileLayout::start_with(&events, &features(&events));
    let folder = tempfile::tempdir().unwrap();
    let stored = tempfile::NamedTempFile::new_in(&folder).unwrap();
    let write = |bytes: &[u8], offset| stored.as_file().write_all_at(bytes, offset).unwrap();
    let size = || stored.as_file().metadata().unwrap().len();
    let sample_of = |tid: i32| [at(tid, tid as u64).sample(0x1000, &[]), round()].concat();
    let check = |perfs: &[PathBuf], samples: i32| {
        let expected = Vec::from_iter((1..=samples).map(|tid| format!("{tid} ticks:")));
        assert_print(perfs, stored.path(), "tid,event", &expected)
    };
    let check_killed = |perfs, samples| assert_has(&check(perfs, samples), "recorder was killed");
    let all = &perfs()[..];

    write(&[start, sample_of(1)].concat(), 0);
    let first = layout.checkpoint(size() - layout.data_offset);
    write(&first.table, size());
    write(&first.header, 0);
    check_killed(all, 1);

    write(&sample_of(2), size());
    let second = layout.checkpoint(size() - layout.data_offset);
    write(&second.table, size());
    check_killed(all, 1);
    // Only the newest perf minds a kill between the two writes, or between two pages of the first.
    for length in [1, 7, 8] {
        write(&first.cover.bytes[..length], first.cover.offset);
        check_killed(&all[..2], 1);
    }
    let copy = stored.path().with_extension("copy");
    quiet(PROBELINE, &format!("inject --jit -o {}", copy.display()), stored.path());
    assert_all_print(&copy, "tid,event", &["1 ticks:".into()]);
    write(&second.header, 0);
    check_killed(all, 2);

    write(&sample_of(3), size());
    let data_size = size() - layout.data_offset;
    write(&layout.end(data_size, &features(&events)), size());
    write(&second.cover.bytes, second.cover.offset);
    write(&layout.header(data_size, &features(&events)), 0);
    assert_eq!(check(all, 3), "");
}

#[test]
fn no_perf_takes_our_off_cpu_samples_for_its_own() {
    let attr = attr(pmu::SOFTWARE, software::BPF_OUTPUT, SampleType::RAW);
    let events = [EventEntry { attr: &attr, name: "offcpu-time", ids: &[1] }];
    let sample = at(7, 1).sample(0x1000, &[20_u32.as_bytes(), &[0xff; 20]].concat());
    let (features, size) = (features(&events), sample.len() as u64);
    let (layout, start) = FileLayout::start_with(&events, &features);
    let header = layout.header(size, &features);
    let file = [&header, &start[header.len()..], &sample, &layout.end(size, &features)].concat();
    let stored = tempfile::NamedTempFile::new().unwrap();
    for recording in [file, [pipe_start(&events, &features), sample].concat()] {
        fs::write(&stored, recording).unwrap();
        assert_eq!(assert_all_print(stored.path(), "tid,event", &["7 offcpu-time:".into()]), "");
        assert_eq!(quiet(PROBELINE, "evlist", stored.path()), "offcpu-time\n");
    }
}

/// As many ids as 4,100 threads have on two CPUs, for the event at this index.
fn many_ids(event: u64) -> Vec<u64> {
    (0..8200).map(|descriptor| 1 + 10_000 * event + descriptor).collect()
}

fn pipe_of(events: &[EventEntry], records: &[Vec<u8>]) -> tempfile::NamedTempFile {
    let (mut pipe, mut ids) =
        (pipe_start(events, &features(events)), PipeIds::new(events).unwrap());
    Records::new(&records.concat()).for_each(|record| ids.put(&mut pipe, record.unwrap()));
    let stored = tempfile::NamedTempFile::new().unwrap();
    fs::write(&stored, pipe).unwrap();
    stored
}

#[test]
fn a_pipe_carries_the_records_of_any_number_of_descriptors() {
    let attr = attr(pmu::SOFTWARE, software::CPU_CLOCK, SampleType::empty());
    let (names, ids) = (["first", "second"], [many_ids(0), many_ids(1)]);
    let events =
        [0, 1].map(|event| EventEntry { attr: &attr, name: names[event], ids: &ids[event] });
    let (mut records, mut expected) = (Vec::new(), Vec::new());
    for (time, descriptor) in (1..).zip([0, 8173, 8174, 8199]) {
        for EventEntry { name, ids, .. } in events {
            let origin = At { id: ids[descriptor], ..at(7, time) };
            records.push(origin.comm(format!("t{descriptor}").as_bytes()));
            records.push(origin.sample(0x1000, &[]));
            expected.push(format!("t{descriptor} {name}:"));
        }
    }
    assert_eq!(assert_all_print(pipe_of(&events, &records).path(), "comm,event", &expected), "");

    let listed = [EventEntry { ids: &ids[0][..8174], ..events[0] }];
    assert!(PipeIds::new(&listed).is_none(), "a pipe that lists every id is left as it is");
}

#[test]
fn such_a_pipe_keeps_the_growth_of_each_counter() {
    let sampled = attr(pmu::SOFTWARE, software::CPU_CLOCK, SampleType::READ | SampleType::PERIOD);
    let attr = Attr { read_format: ReadFormat::GROUP | ReadFormat::ID, ..sampled };
    let (names, ids) = (["leader", "member"], [many_ids(0), many_ids(1)]);
    let events =
        [0, 1].map(|event| EventEntry { attr: &attr, name: names[event], ids: &ids[event] });
    let mut random = fastrand::Rng::with_seed(3);
    let (mut counts, mut rings) = (vec![[0; 2]; 8200], [Vec::new(), Vec::new()]);
    let mut expected = Vec::new();
    for time in 1..200 {
        let descriptor = [0, 1, 8172, 8173, 8174, 8175, 8198, 8199][random.usize(..8)];
        let mut fields = vec![1, 2];
        for (event, count) in counts[descriptor].iter_mut().enumerate() {
            let growth = random.u64(1..1000);
            *count += growth;
            fields.extend([*count, ids[event][descriptor]]);
            expected.push(format!("{growth} {}:", names[event]));
        }
        let origin = At { id: ids[0][descriptor], ..at(7, time) };
        rings[descriptor % 2].push(origin.sample(0x1000, fields.as_bytes()));
    }
    let pipe = pipe_of(&events, &rings.concat());
    assert_eq!(assert_all_print(pipe.path(), "period,event", &expected), "");
}
