//! The tables of `report`, on a made-up machine.

mod support;

use std::collections::{BTreeMap, BTreeSet};

use probeline_analysis::Warning;
use probeline_analysis::profile::{Profile, Profiler};
use probeline_analysis::walk::{SampleFilter, Walk};
use probeline_output::report::{self, Options, Stats};
use probeline_perf_data::attachment::{EventAccount, Gap};
use probeline_perf_data::attr::{Flags, ReadFormat, SampleType, pmu, software};
use probeline_perf_data::tracepoint::tracing_data;
use probeline_perf_data::write::SyntheticRecords;
use probeline_perf_data::{Metadata, Reader, context, feature, kind};
use support::builder::{At, Recording, at, attr, mutate, string};
use support::{Machine, TEXT, clock, kernel_at, mixed};
use zerocopy::IntoBytes;

const FUNCTIONS: [&str; 4] = ["vfs_read", "vfs_write", "ksys_io", "entry"];
const READ: usize = 0;
const WRITE: usize = 1;
const IO: usize = 2;
const ENTRY: usize = 3;

/// The text, without its blank lines and the spaces that end lines, then the warnings.
fn try_report(bytes: &[u8], options: Options, selection: SampleFilter) -> Result<String, String> {
    let has_histogram = options.histogram.is_some();
    let mut walk = Walk::new(Profiler::new(options.profile()), selection, &Machine);
    let mut reader = Reader::from_slice(bytes).map_err(|error| error.to_string())?;
    let outcome = walk.read(&mut reader, &mut |()| Ok(()));
    let (profile, mut text) = (Profiler::snapshot(&walk), Vec::new());
    let tables = report::tables(&profile, reader.metadata(), &options);
    match has_histogram {
        true => report::write_histograms(&mut text, &tables).unwrap(),
        false => report::write_tables(&mut text, &tables, Some(0)).unwrap(),
    }
    let text = String::from_utf8(text).expect("the output is valid text");
    assert!(!text.contains(|it: char| it.is_control() && it != '\n'), "{text:?}");
    let lines = text.lines().map(|line| line.trim_end().to_owned()).filter(|line| !line.is_empty());
    let lines: Vec<_> = lines.chain(profile.warnings.iter().map(ToString::to_string)).collect();
    outcome.map(|()| lines.join("\n")).map_err(|error| error.to_string())
}

fn report(recording: &Recording, options: Options) -> String {
    try_report(&recording.file(), options, SampleFilter::default()).unwrap()
}

fn by(keys: &str) -> Options {
    Options { sort: keys.parse().unwrap(), quiet: true, ..Options::default() }
}

/// Samples with these periods and stacks, leaf first.
fn stacks<'a>(samples: impl IntoIterator<Item = (u64, &'a [usize])>) -> Recording {
    let sample = |(time, (period, stack)): (u64, (u64, &[usize]))| {
        let addresses =
            stack.iter().map(|&function| TEXT + 0x100 + 0x40 * function as u64 + time % 8);
        let rest: Vec<_> = [period, stack.len() as u64 + 1, context::KERNEL]
            .into_iter()
            .chain(addresses)
            .collect();
        at(0, time).sample(rest[3], rest.as_bytes())
    };
    let mut recording =
        clock([kernel_at(TEXT)].into_iter().chain((1..).zip(samples).map(sample)).collect());
    recording.events[0].0.sample_type |= SampleType::PERIOD | SampleType::CALLCHAIN;
    recording
}

fn profile() -> Recording {
    stacks([(60, &[READ, IO, ENTRY][..]), (30, &[WRITE, IO, ENTRY]), (10, &[IO, ENTRY])])
}

#[test]
fn callers_get_their_children_and_a_graph() {
    let expected = "\
#
# Total Lost Samples: 0
#
# Samples: 3  of event 'cpu-clock'
# Event count (approx.): 100
#
# Children      Self       Samples  Command  Shared Object      Symbol
# ........  ........  ............  .......  .................  .............
#
   100.00%     0.00%             0  swapper  [kernel.kallsyms]  [k] entry
            |
            ---entry
               ksys_io
               |
               |--60.00%--vfs_read
               |
                --30.00%--vfs_write
   100.00%    10.00%             1  swapper  [kernel.kallsyms]  [k] ksys_io
            |
             --90.00%--ksys_io
                       |
                       |--60.00%--vfs_read
                       |
                        --30.00%--vfs_write
    60.00%    60.00%             1  swapper  [kernel.kallsyms]  [k] vfs_read
            |
            ---entry
               ksys_io
               vfs_read";
    let graph = "15".parse().unwrap();
    let options = Options { show_samples: true, percent_limit: 50.0, graph, ..Options::default() };
    assert_eq!(report(&profile(), options), expected);
}

#[test]
fn graphs_take_each_shape_order_and_value() {
    let graph = |style: &str| {
        let options =
            Options { children: Some(false), graph: style.parse().unwrap(), ..by("comm") };
        report(&profile(), options).split_whitespace().skip(2).collect::<Vec<_>>().join(" ")
    };
    assert_eq!(graph("none"), "");
    assert_eq!(graph("folded,20"), "60.00% vfs_read;ksys_io;entry 30.00% vfs_write;ksys_io;entry");
    assert_eq!(graph("flat,0,1,caller,count"), "1 entry ksys_io vfs_read");
    assert_eq!(graph("graph,50,period"), "| --60--vfs_read ksys_io entry");
    assert_eq!(graph("fractal,50"), "| |--60.00%--vfs_read | ksys_io | entry --40.00%--[...]");
    assert_eq!(graph("folded,50,address"), "60.00% vfs_read +1;ksys_io +1;entry +1");
    assert!("graph,101".parse::<report::GraphStyle>().is_err());
}

#[test]
fn totals_are_those_of_a_plain_count_even_with_recursion() {
    let mut rng = fastrand::Rng::with_seed(12);
    let mut sample = || (rng.u64(1..50), (0..rng.usize(1..7)).map(|_| rng.usize(..4)).collect());
    let samples: Vec<(u64, Vec<usize>)> = (0..20_000).map(|_| sample()).collect();
    let (mut with_children, mut own, mut folded) = ([0; 4], [0; 4], BTreeMap::<String, u64>::new());
    for (period, stack) in &samples {
        own[stack[0]] += period;
        BTreeSet::from_iter(stack)
            .into_iter()
            .for_each(|&function| with_children[function] += period);
        *folded
            .entry(Vec::from_iter(stack.iter().map(|&it| FUNCTIONS[it])).join(";"))
            .or_default() += period;
    }
    let recording = stacks(samples.iter().map(|(period, stack)| (*period, &stack[..])));
    let rows = report(&recording, Options { graph: "none".parse().unwrap(), ..by("period,sym") });
    let percent = |part: u64| 100.0 * part as f64 / own.iter().sum::<u64>() as f64;
    for (index, name) in FUNCTIONS.iter().enumerate() {
        let (children, own) = (percent(with_children[index]), own[index]);
        let row = format!("{children:9.2}%{:9.2}%{own:14}  [k] {name}", percent(own));
        assert!(rows.lines().any(|line| line == row), "{row}\n{rows}");
    }
    let graph = "folded,0,period".parse().unwrap();
    let paths = report(&recording, Options { graph, children: Some(false), ..by("dso") });
    let paths = paths.lines().skip(1).filter_map(|line| line.split_once(' '));
    assert_eq!(
        BTreeMap::from_iter(paths.map(|(n, path)| (path.into(), n.parse().unwrap()))),
        folded
    );
}

#[test]
fn a_profile_can_be_read_while_it_grows() {
    const STACKS: [&[usize]; 3] = [&[READ, IO, ENTRY], &[IO, ENTRY], &[WRITE, IO, ENTRY]];
    // There are enough samples for every core, and the last stack occurs only in the second half.
    let samples: Vec<_> = (0..20_000).map(|n| (n as u64, STACKS[n % (2 + n / 10_000)])).collect();
    let (file, options) = (stacks(samples.iter().copied()).file(), by("pid,sym,sample,period"));
    let text = |profile: &Profile, metadata: &Metadata| {
        let mut text = Vec::new();
        report::write_tables(&mut text, &report::tables(profile, metadata, &options), Some(0))
            .unwrap();
        String::from_utf8(text).unwrap()
    };
    let start = || Walk::new(Profiler::new(options.profile()), SampleFilter::default(), &Machine);
    let read_at_once = |count: usize| {
        let (file, mut walk) = (stacks(samples[..count].iter().copied()).file(), start());
        let mut reader = Reader::from_slice(&file).unwrap();
        walk.read(&mut reader, &mut |()| Ok(())).unwrap();
        text(&Profiler::snapshot(&walk), reader.metadata())
    };

    let (mut reader, mut walk) = (Reader::from_slice(&file).unwrap(), start());
    let mut snapshots = Vec::new();
    while let Some(batch) = reader.next_batch().unwrap() {
        for entries in Vec::from_iter(batch.entries()).chunks(7000) {
            walk.feed(batch.metadata, entries.iter().copied(), &mut |()| Ok(())).unwrap();
            snapshots.push(Profiler::snapshot(&walk));
        }
    }
    assert!(snapshots.len() >= 3 && snapshots.last().unwrap().samples() == 20_000);
    assert_eq!((snapshots[0].stacks.len(), snapshots.last().unwrap().stacks.len()), (2, 3));
    for snapshot in &snapshots {
        assert_eq!(text(snapshot, reader.metadata()), read_at_once(snapshot.samples() as usize));
    }
}

/// Requests of threads `a` and `b`, and one sample of a clock.
fn requests() -> Recording {
    let format = "name: request\nID: 7\nformat:\n\
        \tfield:s32 size;\toffset:0;\tsize:4;\tsigned:1;\n\
        \tfield:char kind[4];\toffset:4;\tsize:4;\tsigned:0;\n\
        \tfield:u16 ports[2];\toffset:8;\tsize:4;\tsigned:0;\n\n\
        print fmt: \"%s of %d\", REC->kind, REC->size\n";
    let requests =
        [(1, 5_i32, b"get\0"), (1, 7, b"get\0"), (2, 28, b"p\x1bt\0"), (1, -1, b"get\0")];
    let mut records =
        vec![at(1, 0).comm(b"a"), at(2, 0).comm(b"b"), At { id: 2, ..at(1, 9) }.sample(1, &[])];
    records.extend((1..).zip(requests).map(|(time, (pid, size, kind))| {
        let raw = [12_u32.as_bytes(), size.as_bytes(), kind, [80_u16, 443].as_bytes()].concat();
        at(pid, time).sample(1, &raw)
    }));
    let mut recording = clock(records);
    recording.events.insert(0, (attr(pmu::TRACEPOINT, 7, SampleType::RAW), "web:request"));
    recording
        .features
        .push((feature::TRACING_DATA, tracing_data::encode(4096, &[("web", format)], b"")));
    recording
}

#[test]
fn rows_are_told_apart_and_weighed_by_fields() {
    let rows =
        |options| report(&requests(), options).split_whitespace().collect::<Vec<_>>().join(" ");
    assert_eq!(rows(by("request.kind,ports[1]")), r"75.00% get 443 25.00% p\x1bt 443 100.00%");
    let expected = "70.00% b 30.00% a \
        left out 1 samples of 'web:request': their 'size' is missing or negative \
        left out 1 samples of 'cpu-clock': the event has no integer field 'size'";
    assert_eq!(rows(Options { weight: Some("size".into()), ..by("comm") }), expected);
    let of_b =
        SampleFilter { events: vec!["request".into()], pids: vec![2], ..SampleFilter::default() };
    let row = |options| try_report(&requests().file(), options, of_b.clone()).unwrap();
    assert_eq!(row(Options { quiet: true, ..Options::default() }), r"    25.00%  p\x1bt of 28");
    assert_eq!(
        row(Options { relative: true, ..by("trace_fields") }),
        r"   100.00%    28  p\x1bt  [80,443]"
    );
}

#[test]
fn a_sample_without_its_default_weight_is_told_of_by_the_field() {
    let format = "name: wait\nID: 7\nformat:\n\tfield:int off_cpu_ns;\toffset:0;\tsize:4;\tsigned:1;\n\n\
        print fmt: \"%d\", REC->off_cpu_ns\n";
    let mut recording = clock(vec![at(1, 1).sample(1, [4, -1_i32].as_bytes())]);
    recording.events = vec![(attr(pmu::TRACEPOINT, 7, SampleType::RAW), "a:wait")];
    let formats = tracing_data::encode(4096, &[("a", format)], b"");
    recording.features.push((feature::TRACING_DATA, formats));
    let text = report(&recording, by("comm"));
    assert!(text.ends_with("their 'off_cpu_ns' is missing or negative"), "{text}");
}

#[test]
fn only_the_tracking_event_has_no_gaps_to_warn_of() {
    let mut recording = clock(Vec::new());
    recording.events = vec![
        (attr(pmu::SOFTWARE, software::CPU_CLOCK, SampleType::empty()), "dummy_load"),
        (attr(pmu::SOFTWARE, software::DUMMY, SampleType::empty()), "tracking"),
    ];
    let mut accounts = SyntheticRecords::new(&recording.events[0].0);
    for id in [1, 2] {
        let account = EventAccount { gap: Gap::LateCpu, ..EventAccount::default() };
        accounts.event_account(id, account).unwrap();
    }
    recording.records.push(accounts.as_bytes().to_vec());
    let file = recording.file();
    let reader = Reader::from_slice(&file).unwrap();
    let names = ["dummy_load", "tracking"].map(String::from);
    let warnings = Warning::of_attachments(reader.metadata(), &names);
    assert_eq!(warnings, [Warning::LateCpu("dummy_load".into())]);
}

#[test]
fn a_histogram_accounts_for_every_sample() {
    let bar = "#".repeat(40);
    let expected = [
        "Command = a:",
        "  size    count",
        &format!("  [4, 8)      2  {bar}"),
        "  and 1 with a negative value",
        "Command = b:",
        "  size      count",
        &format!("  [16, 32)      1  {bar}"),
        "left out 1 samples of 'cpu-clock': the event has no integer field 'size'",
    ];
    assert_eq!(
        report(&requests(), Options { histogram: Some("size".into()), ..by("comm") }),
        expected.join("\n")
    );
}

#[test]
fn options_that_do_not_suit_the_recording_are_refused() {
    for (options, expected) in [
        (by("sise"), "; the fields are size, kind, ports"),
        (by("symbol_to"), "requires a report of branch stacks"),
        (
            Options { weight: Some("kind".into()), ..by("comm") },
            "no selected event has an integer field 'kind'",
        ),
        (Options { branches: Some(true), ..by("comm") }, "no branch stacks"),
    ] {
        let error = try_report(&requests().file(), options, SampleFilter::default()).unwrap_err();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn a_thread_keeps_its_name_while_it_ends_and_its_number_can_be_used_again() {
    let mut records =
        vec![at(1, 1).comm(b"parent"), at(2, 2).comm(b"old"), at(2, 3).task_event(kind::EXIT, 1)];
    records.extend([at(2, 4).sample(1, &[]), at(2, 5).task_event(kind::FORK, 1)]);
    records.extend((10..3000).map(|pid| at(pid, pid as u64).task_event(kind::EXIT, 1)));
    records.push(at(2, 9000).sample(1, &[]));
    assert_eq!(report(&clock(records), by("comm")), "    50.00%  old\n    50.00%  parent");
}

#[test]
fn a_renamed_thread_has_one_row_under_its_last_name() {
    let named = |time, name| [at(7, time).comm(name), at(7, time + 1).sample(1, &[])];
    let recording = clock([named(1, b"shell"), named(3, b"child")].concat());
    assert_eq!(report(&recording, by("pid")), "   100.00%        7:child");
}

#[test]
fn an_event_without_branches_is_not_left_out_silently() {
    let one_branch = [1, TEXT + 0x100, TEXT + 0x140, 0];
    let mut recording = clock(vec![
        at(1, 1).sample(1, one_branch.as_bytes()),
        At { id: 2, ..at(1, 2) }.sample(1, &[]),
    ]);
    recording.events.push((recording.events[0].0, "plain"));
    recording.events[0].0.sample_type |= SampleType::BRANCH_STACK;
    let options = Options { branches: Some(true), ..by("comm") };
    assert!(report(&recording, options).contains("event 'plain' is left out: it has no branches"));
}

#[test]
fn what_a_program_sent_weighs_one() {
    let mut recording = clock(vec![at(1, 1).sample(1, 0_u64.as_bytes()); 3]);
    recording.events[0].0 = attr(pmu::SOFTWARE, software::BPF_OUTPUT, SampleType::PERIOD);
    assert_eq!(
        report(&recording, by("period,tgid")).split_whitespace().collect::<Vec<_>>(),
        ["100.00%", "3", "1"]
    );
}

#[test]
fn a_snapshot_has_only_its_own_losses_and_their_cause() {
    let of_the_file_before = at(0, 1).side_band(kind::LOST, 0, &[[1_u64, 16].as_bytes()]);
    let own = at(0, 2).side_band(kind::LOST_SAMPLES, 0, &[12_u64.as_bytes()]);
    let mut recording = clock(vec![of_the_file_before, own]);
    recording.events[0].0.flags |= Flags::WRITE_BACKWARD;
    recording.events[0].0.read_format |= ReadFormat::LOST;
    recording.features.push((feature::VERSION, string("probeline 0.1.0")));
    let (bytes, mut walk) = (recording.file(), Walk::new(Stats, SampleFilter::default(), &Machine));
    walk.read(&mut Reader::from_slice(&bytes).unwrap(), &mut |()| Ok(())).unwrap();
    let paused = Warning::LostWhilePaused { event: "cpu-clock".into(), count: 12 };
    assert_eq!((walk.warnings(), walk.lost_samples()), (vec![paused], 12));
}

#[test]
fn stats_keep_loss_and_filtering_apart() {
    let missing =
        |misc, count: u64| at(0, 0).side_band(kind::LOST_SAMPLES, misc, &[count.as_bytes()]);
    let gap = at(0, 2).side_band(kind::LOST, 0, &[[1_u64, 5].as_bytes()]);
    let records = vec![
        at(0, 1).sample(1, &[]),
        gap,
        missing(0, 7),
        missing(kind::misc::LOST_SAMPLES_BPF, 90),
    ];
    let (bytes, mut text) = (clock(records).file(), Vec::new());
    let (mut reader, mut walk) =
        (Reader::from_slice(&bytes).unwrap(), Walk::new(Stats, SampleFilter::default(), &Machine));
    walk.read(&mut reader, &mut |()| Ok(())).unwrap();
    Stats::write(&mut text, &mut walk, &reader).unwrap();
    let expected = "Aggregated stats: TOTAL events: 4 LOST events: 1 (25.0%) SAMPLE events: 1 (25.0%) \
        LOST_SAMPLES events: 2 (50.0%) cpu-clock stats: SAMPLE events: 1 LOST_SAMPLES events: 7 \
        LOST_SAMPLES (BPF) events: 90 Ring buffer stats: LOST events: 5 Accounts: cpu-clock: 1 recorded \
        + 7 lost + 90 filtered out + an unknown number whose loss was not stored \
        To lose less, record with larger rings (see -m), or fewer samples.";
    assert_eq!(
        Vec::from_iter(String::from_utf8(text).unwrap().split_whitespace()).join(" "),
        expected
    );
    assert_eq!(walk.lost_samples(), 7);
}

#[test]
fn mutated_recordings_give_only_text() {
    let mut rng = fastrand::Rng::with_seed(13);
    let originals = [mixed().pipe(), profile().file(), requests().file(), requests().pipe()];
    let choices = [
        Options::default(),
        Options {
            graph: "fractal,0".parse().unwrap(),
            group: Some(true),
            ..by("+trace,trace_fields,time")
        },
        Options { histogram: Some("size".into()), ..by("pid,cpu") },
    ];
    let mut read = 0;
    for round in 0..6000 {
        let bytes = mutate(&originals[round % 4], &mut rng);
        read += u32::from(
            try_report(&bytes, choices[round % 3].clone(), SampleFilter::default()).is_ok(),
        );
    }
    assert!((1000..6000).contains(&read), "{read}");
}
