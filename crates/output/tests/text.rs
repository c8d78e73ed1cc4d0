//! The text of `script` and `evlist`, on a made-up machine.

mod support;

use probeline_analysis::Warning;
use probeline_analysis::walk::{Error, SampleFilter};
use probeline_output::evlist;
use probeline_output::script::{FieldChoice, FieldError, Options, ShownRecords};
use probeline_perf_data::attr::{Attr, ReadFormat, SampleType, pmu};
use probeline_perf_data::{Reader, feature, kind};
use support::builder::{At, Recording, at, attr, mutate, padded, record, string};
use support::{MODULE, TEXT, clock, kernel_at, mixed, selected_script};
use zerocopy::IntoBytes;

fn try_script(bytes: &[u8], options: Options) -> (String, Result<Vec<Warning>, Error>) {
    selected_script(bytes, options, SampleFilter::default())
}

fn with_fields(fields: &str) -> Options {
    let fields = fields.split_whitespace().map(|list| list.parse().unwrap()).collect();
    Options { fields, shown: ShownRecords::LOST, ..Options::default() }
}

/// The lines, trimmed, and the warnings. Both forms of the recording must give the same.
fn script(recording: &Recording, fields: &str) -> (Vec<String>, Vec<Warning>) {
    let (text, warnings) = try_script(&recording.file(), with_fields(fields));
    assert_eq!(text, try_script(&recording.pipe(), with_fields(fields)).0);
    (text.lines().map(|line| line.trim().into()).collect(), warnings.unwrap())
}

#[test]
fn default_layouts() {
    let expected = [
        "sh      42 [000]     1.000001:          1 cpu-clock: ",
        "\tffffffff81000104 vfs_read+0x4 ([kernel.kallsyms])",
        "\t            1010 [unknown] (/bin/sh)",
        "",
        "              sh      42 [000]     2.000000:    a:tick: n=9",
        "              sh      42 [000]     3.000000:          1       evt:              9000 \
            [unknown] ([unknown])",
        "      BPF output: 0000: 68 69 00 00              hi..    ",
        "      BPF string: \"hi\"",
        "\n",
    ];
    assert_eq!(try_script(&mixed().file(), Options::default()).0, expected.join("\n"));
}

#[test]
fn fields_are_chosen_by_type_and_in_order() {
    let (lines, _) = script(&mixed(), "event sw:+pid,+tid trace:trace");
    assert_eq!(lines, ["42/42      cpu-clock:", "n=9", "42/42            evt:"]);
    assert_eq!(script(&mixed(), "sw: trace:time").0, ["2.000000:"]);
    let options =
        Options { nanoseconds: true, hide_call_graph: true, ..with_fields("time,ip,sym") };
    let (text, _) = try_script(&mixed().file(), options);
    assert_eq!(text.lines().next(), Some("    1.000001999:  ffffffff81000104 vfs_read"));
}

#[test]
fn fields_that_cannot_be_printed_are_refused() {
    let refusal = |text: &str| text.parse::<FieldChoice>().unwrap_err();
    assert_eq!(refusal("comm,+pid"), FieldError::Mixed);
    assert_eq!(refusal("insn"), FieldError::Unsupported("insn".into()));
    assert_eq!(refusal("+name"), FieldError::Unknown("name".into()));
    assert_eq!(refusal("bpf:comm"), FieldError::UnknownType("bpf".into()));
    for (fields, expected) in [
        (
            "+addr",
            "Samples for 'cpu-clock' event do not have ADDR attribute set. Cannot print 'addr' field.",
        ),
        ("comm,sym", "cannot print sym without ip or addr; add that to -F"),
        ("ip,symoff", "cannot print symoff without sym; add that to -F"),
        (
            "+tod",
            "cannot print tod: the recording does not tie its clock to the date; record with -k",
        ),
    ] {
        let (text, outcome) = try_script(&mixed().file(), with_fields(fields));
        assert_eq!(outcome.unwrap_err().to_string(), expected);
        assert_eq!(text, "");
    }
}

#[test]
fn a_child_inherits_name_and_mappings_until_it_changes_them() {
    let thread = |time| At { task: [2, 3], ..at(2, time) };
    let recording = clock(vec![
        at(1, 1).comm(b"parent"),
        at(1, 2).mmap([0x1000, 0x3000, 0], "/old"),
        at(2, 3).task_event(kind::FORK, 1),
        at(2, 4).sample(0x2000, &[]),
        at(2, 5).comm(b"child"),
        at(2, 6).mmap([0x2000, 0x1000, 0], "/new"),
        at(2, 7).sample(0x2000, &[]),
        at(1, 8).sample(0x2000, &[]),
        thread(9).task_event(kind::FORK, 2),
        at(2, 10).task_event(kind::EXIT, 1),
        thread(11).sample(0x3000, &[]),
        thread(12).task_event(kind::EXIT, 1),
        thread(13).sample(0x3000, &[]),
    ]);
    let lines = script(&recording, "comm,ip,dso").0;
    let words: Vec<_> =
        lines.iter().map(|it| Vec::from_iter(it.split_whitespace()).join(" ")).collect();
    let expected = [
        "parent 2000 (/old)",
        "child 2000 (/new)",
        "parent 2000 (/old)",
        "child 3000 (/old)",
        ":3 3000 ([unknown])",
    ];
    assert_eq!(words, expected);
}

#[test]
fn kernel_symbols_follow_the_kernel_and_never_come_from_another() {
    let moved = TEXT + 0x20_0000;
    let mut recording = clock(vec![kernel_at(moved), at(0, 1).sample(moved + 0x108, &[])]);
    let named = (vec!["ffffffff81200108 vfs_read".to_owned()], vec![]);
    let unnamed = (vec!["ffffffff81200108 [unknown]".to_owned()], vec![Warning::OtherKernel]);
    let build_id = |byte| {
        let parts = [&[0xff; 4][..], &[byte; 20], &[0; 4], &padded(b"[kernel.kallsyms]")];
        record(kind::HEADER_BUILD_ID, kind::misc::KERNEL, &parts)
    };
    assert_eq!(script(&recording, "ip,sym"), named);
    recording.records.insert(0, build_id(2));
    assert_eq!(script(&recording, "ip,sym"), unnamed);
    recording.features.clear();
    recording.records[0] = build_id(1);
    assert_eq!(script(&recording, "ip,sym"), named);
    recording.records.remove(0);
    assert_eq!(script(&recording, "ip,sym"), unnamed);
}

#[test]
fn modules_resolve_in_the_same_boot_and_bpf_programs_while_loaded() {
    let program = |time, flags: u16| {
        let (address, name) = (MODULE + 0x8000, padded(b"bpf_prog_x"));
        let kind_and_flags = [1, flags];
        let parts = [address.as_bytes(), 64_u32.as_bytes(), kind_and_flags.as_bytes(), &name];
        at(0, time).side_band(kind::KSYMBOL, 0, &parts)
    };
    let mut recording = clock(vec![
        kernel_at(TEXT),
        at(-1, 0).mmap([MODULE, 0x1000, 0], "/lib/modules/nf-core.ko.xz"),
        at(0, 1).sample(MODULE + 2, &[]),
        program(2, 0),
        at(0, 3).sample(MODULE + 0x8003, &[]),
        program(4, 1),
        at(0, 5).sample(MODULE + 0x8003, &[]),
    ]);
    let expected = [
        "ffffffffc0000002 nf_hook+0x2 ([nf_core])",
        "ffffffffc0008003 bpf_prog_x+0x3 (bpf_prog_x)",
        "ffffffffc0008003 [unknown] ([unknown])",
    ];
    assert_eq!(script(&recording, "ip,sym,symoff,dso").0, expected);
    recording.records[0] = kernel_at(TEXT + 0x20_0000);
    assert_eq!(script(&recording, "ip,sym").0[0], "ffffffffc0000002 [unknown]");
}

#[test]
fn a_group_sample_stands_for_each_counter_that_grew() {
    let read_format = ReadFormat::GROUP | ReadFormat::ID;
    let event = |config| Attr { read_format, ..attr(pmu::SOFTWARE, config, SampleType::READ) };
    let sample = |time, a: u64, b| at(1, time).sample(0, [2, a, 1, b, 2].as_bytes());
    let mut recording = clock(vec![sample(1, 100, 7), sample(2, 250, 7), sample(3, 300, 9)]);
    recording.events = vec![(event(0), "a"), (event(2), "b")];
    assert_eq!(script(&recording, "period,event").0, ["100 a:", "7 b:", "150 a:", "50 a:", "2 b:"]);
}

#[test]
fn losses_are_counted_once() {
    let lost = |time, count: u64| at(0, time).side_band(kind::LOST, 0, &[[1, count].as_bytes()]);
    let mut recording = clock(vec![lost(1, 30), lost(2, 12)]);
    let (lines, warnings) = script(&recording, "comm");
    assert_eq!(lines, ["swapper PERF_RECORD_LOST lost 30", "swapper PERF_RECORD_LOST lost 12"]);
    assert_eq!(warnings, [Warning::LostRecords(42)]);
    recording.records.push(at(0, 0).side_band(kind::LOST_SAMPLES, 0, &[50_u64.as_bytes()]));
    let of_event = Warning::LostOfEvent { event: "cpu-clock".into(), count: 50 };
    assert_eq!(script(&recording, "comm").1, [of_event]);
}

#[test]
fn control_characters_in_names_stay_text() {
    let mut recording = clock(vec![
        at(1, 1).comm(b"a\x1b[2J\xff"),
        at(1, 2).mmap([0, 16, 0], "/b\nc"),
        at(1, 3).sample(1, &[]),
    ]);
    recording.events[0].1 = "d\r";
    let expected = r"a\x1b[2J\xff d\x0d:                 1 (/b\x0ac)";
    assert_eq!(script(&recording, "comm,event,ip,dso").0, [expected]);
}

fn evlist(bytes: &[u8], options: evlist::Options) -> Option<String> {
    let mut text = Vec::new();
    evlist::write(Reader::from_slice(bytes).ok()?.metadata(), options, &mut text).unwrap();
    Some(String::from_utf8(text).expect("the output is valid text"))
}

#[test]
fn evlist_shows_attrs_fields_and_groups() {
    let mut recording = mixed();
    let group = [1_u32.as_bytes(), &string("pair"), [1_u32, 2].as_bytes()].concat();
    recording.features.push((feature::GROUP_DESC, group));
    let line = |options, index| {
        evlist(&recording.file(), options).unwrap().lines().nth(index).map(String::from).unwrap()
    };
    let plain = evlist::Options::default();
    assert_eq!(line(evlist::Options { groups: true, ..plain }, 1), "pair{a:tick,evt}");
    let fields = evlist::Options { frequency: true, trace_fields: true, ..plain };
    assert_eq!(line(fields, 1), "a:tick: sample_period=1, trace_fields: n");
    assert_eq!(
        line(evlist::Options { verbose: true, ..plain }, 1),
        "a:tick: type: 2 (tracepoint), size: 128, config: 0x7 (a:tick), \
         { sample_period, sample_freq }: 1, sample_type: IP|TID|TIME|CPU|RAW|IDENTIFIER, \
         sample_id_all: 1"
    );
}

#[test]
fn mutated_recordings_print_only_text() {
    let mut rng = fastrand::Rng::with_seed(6);
    let everything = evlist::Options { verbose: true, trace_fields: true, ..Default::default() };
    for original in [mixed().file(), mixed().pipe()] {
        for _ in 0..3000 {
            let bytes = mutate(&original, &mut rng);
            let text = try_script(&bytes, with_fields("")).0;
            let text = text + &evlist(&bytes, everything).unwrap_or_default();
            assert!(!text.contains(|it: char| it.is_control() && !"\n\t".contains(it)), "{text:?}");
        }
    }
}
