//! perf.data, after one byte that chooses the command which reads it.
#![no_main]

use std::io;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use probeline_analysis::profile::Profiler;
use probeline_analysis::walk::{Consumer, Merge, SampleFilter, Walk};
use probeline_fuzz::recordings::Machine;
use probeline_fuzz::{COMMANDS, assert_harmless};
use probeline_output::flame::Flames;
use probeline_output::report::{self, Stats};
use probeline_output::script::{self, Script, ShownRecords};
use probeline_output::trace::Trace;
use probeline_output::{ctf, evlist, firefox, header, json, parquet, perfetto, pprof};
use probeline_perf_data::{RawRecording, Reader};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((&choice, file)) = input.split_first() else { return };
    let reader = if choice < 0x80 { Reader::from_slice(file) } else { Reader::from_stream(file) };
    let Ok(mut reader) = reader else { return };
    let reader = &mut reader;
    match choice % COMMANDS {
        0 => script(reader, "+pid"),
        1 => script(reader, "+misc,+ip,+sym,+symoff,+dso,+dsoff,+srcline"),
        2 => script(reader, "+addr,+data_src,+weight,+phys_addr,+data_page_size,+cgroup"),
        3 => script(reader, "+brstack,+brstacksym,+brstackoff,+iregs,+uregs,+tod"),
        4 => report(reader, report::Options::default()),
        5 => report(reader, sorted_by("pid,cpu,time,trace,symoff,srcline")),
        6 => report(reader, report::Options { group: Some(true), ..sorted_by("trace_fields") }),
        7 => report(reader, report::Options { histogram: Some("ip".into()), ..Default::default() }),
        8 => trace(reader, false),
        9 => trace(reader, true),
        10 => json_lines(reader),
        11 => json_document(reader),
        12 => common_trace(reader),
        13 => profiles(reader),
        14 => describe(reader),
        15 => timeline(reader),
        16 => table(reader),
        _ => copy(file),
    }
});

fn walk<C: Consumer>(
    reader: &mut Reader,
    consumer: C,
    merge: &mut Merge<'_, C::Chunk>,
) -> Option<Walk<'static, C>> {
    let mut walk = Walk::new(consumer, SampleFilter::default(), &Machine);
    walk.prepare(reader.metadata()).ok()?;
    match walk.read(reader, merge) {
        Ok(()) | Err(probeline_analysis::walk::Error::Recording(_)) => {}
        Err(_) => return None,
    }
    walk.warnings().iter().for_each(|warning| assert_harmless(warning.to_string().as_bytes()));
    Some(walk)
}

fn check(text: &mut Vec<u8>) -> io::Result<()> {
    assert_harmless(text);
    text.clear();
    Ok(())
}

fn check_json(text: &mut json::Text) -> io::Result<()> {
    for line in text.bytes.split_inclusive(|&byte| byte == b'\n') {
        assert_json(line);
    }
    text.take_samples();
    Ok(())
}

fn assert_json(text: &[u8]) {
    if let Err(error) = serde_json::from_slice::<serde_json::Value>(text) {
        panic!("{error}: {}", text.escape_ascii());
    }
}

fn script(reader: &mut Reader, fields: &str) {
    let fields = vec![fields.parse().unwrap()];
    let options = script::Options { fields, shown: ShownRecords::all(), ..Default::default() };
    let Some(walk) = walk(reader, Script::new(options), &mut check) else { return };
    let mut maps = Vec::new();
    _ = walk.consumer().write_maps(reader.metadata(), &mut maps);
    assert_harmless(&maps);
}

fn sorted_by(keys: &str) -> report::Options {
    report::Options { sort: keys.parse().unwrap(), show_period: true, ..Default::default() }
}

fn report(reader: &mut Reader, options: report::Options) {
    let has_histogram = options.histogram.is_some();
    let Some(walk) = walk(reader, Profiler::new(options.profile()), &mut |()| Ok(())) else {
        return;
    };
    let tables = report::tables(&Profiler::snapshot(&walk), reader.metadata(), &options);
    let mut text = Vec::new();
    match has_histogram {
        true => report::write_histograms(&mut text, &tables).unwrap(),
        false => report::write_tables(&mut text, &tables, Some(walk.lost_samples())).unwrap(),
    }
    assert_harmless(&text);
}

fn trace(reader: &mut Reader, json: bool) {
    let trace =
        Trace::new(probeline_output::trace::Options { json, summary: true, ..Default::default() });
    let mut merge =
        |text: &mut json::Text| if json { check_json(text) } else { check(&mut text.bytes) };
    let Some(mut walk) = walk(reader, trace, &mut merge) else { return };
    let timeline = walk.take_workers().swap_remove(0);
    assert_harmless(&walk.consumer().finish(timeline));
}

fn json_lines(reader: &mut Reader) {
    walk(reader, json::Lines::new(true), &mut check_json);
    let mut maps = json::Text::default();
    json::Lines::write_maps(reader.metadata(), &mut maps.bytes).unwrap();
    check_json(&mut maps).unwrap();
}

fn json_document(reader: &mut Reader) {
    let start = json::Document::start(reader.metadata(), Timestamp::UNIX_EPOCH);
    let mut samples = Vec::new();
    walk(reader, json::Document::default(), &mut |text| {
        samples.extend(&text.bytes);
        text.take_samples();
        Ok(())
    });
    // Each sample starts with a comma.
    assert_json(&[&start, samples.get(1..).unwrap_or_default(), json::Document::END].concat());
}

fn common_trace(reader: &mut Reader) {
    let trace = ctf::Trace::new(ctf::Options { all: true, time_of_day: false });
    let (mut streams, mut sink) = (ctf::Streams::default(), |_: &str, _: &[u8]| Ok(()));
    let Some(walk) = walk(reader, trace, &mut |it| streams.add(it, &mut sink)) else { return };
    _ = streams.finish(&mut sink);
    assert_harmless(walk.consumer().metadata(reader.metadata()).as_bytes());
}

fn timeline(reader: &mut Reader) {
    let (mut timeline, mut out) = (perfetto::Timeline::default(), io::sink());
    walk(reader, perfetto::EntryReader::default(), &mut |it| timeline.add(it, &mut out));
    timeline.finish(reader.metadata(), std::iter::empty(), &mut out).unwrap();
}

fn table(reader: &mut Reader) {
    let (mut table, rows) =
        (parquet::Table::new(io::sink()).unwrap(), parquet::RowReader::default());
    let Some(walk) = walk(reader, rows, &mut |it| table.add(it)) else { return };
    let remarks = table.finish(walk.consumer(), reader.metadata(), 0, std::iter::empty());
    assert_harmless(remarks.unwrap().concat().as_bytes());
}

fn profiles(reader: &mut Reader) {
    let profiler = Profiler::new(firefox::profile_options(None));
    let Some(walk) = walk(reader, profiler, &mut |()| Ok(())) else { return };
    let (profile, metadata) = (Profiler::snapshot(&walk), reader.metadata());
    if profile.samples() == 0 {
        return;
    }
    _ = pprof::write(&profile, metadata, &[], &mut io::sink()); // It refuses sums past 2^63.
    let mut text = Vec::new();
    firefox::write(&profile, metadata, &[], &mut text).unwrap();
    assert_json(&text);
    if let Ok(flames) = Flames::new(&profile, Default::default()) {
        text.clear();
        flames.write_folded(&mut text).unwrap();
        assert_harmless(&text);
        flames.write_page(metadata, "title", &[], &mut io::sink()).unwrap();
    }
}

fn describe(reader: &mut Reader) {
    let mut text = header::text(reader.metadata(), None, &TimeZone::UTC).into_bytes();
    for [verbose, trace_fields] in [[true, false], [false, true], [false, false]] {
        let options = evlist::Options { verbose, trace_fields, frequency: true, groups: true };
        evlist::write(reader.metadata(), options, &mut text).unwrap();
    }
    if let Some(mut walk) = walk(reader, Stats, &mut |()| Ok(())) {
        Stats::write(&mut text, &mut walk, reader).unwrap();
    }
    assert_harmless(&text);
}

fn copy(file: &[u8]) {
    let Ok(mut recording) = RawRecording::open(file) else { return };
    recording.frame();
    let mut copy = Vec::new();
    _ = recording.for_each(|_, record, _| {
        probeline_perf_data::write::put_stored(&mut copy, record);
        Ok::<_, probeline_perf_data::Error>(())
    });
}
