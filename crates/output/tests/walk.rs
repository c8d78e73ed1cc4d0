//! What a walk hands out, and in which order.

mod support;

use std::collections::HashMap;
use std::fmt::Write;
use std::io::ErrorKind;

use probeline_analysis::walk::{Error, SampleFilter, Walk};
use probeline_output::script::{Options, Script, ShownRecords};
use probeline_perf_data::{Reader, feature, kind};
use support::builder::{At, Recording, at, padded, round};
use support::{MODULE, Machine, TEXT, clock, kernel_at, mixed, selected_script};
use zerocopy::IntoBytes;

fn options(fields: &str) -> Options {
    Options { fields: vec![fields.parse().unwrap()], ..Options::default() }
}

fn words(
    recording: &Recording,
    options: Options,
    selection: SampleFilter,
) -> Result<String, String> {
    let (text, outcome) = selected_script(&recording.file(), options, selection);
    outcome.map_err(|error| error.to_string())?;
    Ok(text.split_whitespace().collect::<Vec<_>>().join(" "))
}

/// A recording in which all that a sample depends on keeps changing, and the text that it must give.
fn restless(rng: &mut fastrand::Rng, records: u64) -> (Recording, String) {
    const PAGES: u64 = 600;
    let mut processes: HashMap<i32, (String, HashMap<u64, String>)> = HashMap::new();
    let (mut stored, mut expected, mut program) = (vec![kernel_at(TEXT)], String::new(), None);
    for time in 1..records {
        let (pid, page) = (rng.i32(1..6), rng.u64(1..PAGES) % [4, PAGES][rng.usize(..2)] + 1);
        let (from, label) = (at(pid, time * 1000), format!("n{time}"));
        stored.push(match (rng.u32(..20_000), processes.get_mut(&pid)) {
            (_, None) | (0..10, _) => {
                processes.entry(pid).or_default().0 = label.clone();
                from.comm(label.as_bytes())
            }
            (10..13, _) => {
                processes.remove(&pid);
                from.task_event(kind::EXIT, 1)
            }
            (13..16, Some(parent)) => {
                let (parent, child) = (parent.clone(), pid % 5 + 1);
                processes.insert(child, parent);
                at(child, from.time).task_event(kind::FORK, pid)
            }
            (16..19, _) => {
                let name = padded(program.insert(label).as_bytes());
                from.side_band(kind::KSYMBOL, 0, &[[MODULE, 64].as_bytes(), &name])
            }
            (19..1000, Some((_, pages))) => {
                pages.insert(page, format!("/{label}"));
                from.mmap([page << 12, 4096, 0], &pages[&page])
            }
            (choice, Some((name, pages))) => {
                let (ip, object) = match choice % 8 {
                    0 => (MODULE, program.as_ref()),
                    _ => (page << 12, pages.get(&page)),
                };
                let object = object.map_or("[unknown]", |it| it);
                writeln!(expected, "{name:>16} {pid:7}     0.{time:06}:  {ip:16x} ({object})")
                    .unwrap();
                from.sample(ip, &[])
            }
        });
        stored.extend((rng.u32(..9000) == 0).then(round));
    }
    (clock(stored), expected)
}

#[test]
fn each_sample_sees_the_machine_as_it_then_was() {
    let mut rng = fastrand::Rng::with_seed(11);
    let (recording, expected) = restless(&mut rng, 200_000);
    for bytes in [recording.file(), recording.pipe()] {
        let text =
            selected_script(&bytes, options("comm,tid,time,ip,dso"), SampleFilter::default()).0;
        let difference = text.lines().zip(expected.lines()).find(|(ours, theirs)| ours != theirs);
        assert_eq!((difference, text.len()), (None, expected.len()));
    }
}

#[test]
fn a_failure_to_write_ends_the_walk() {
    let bytes = clock((1..100_000).map(|time| at(1, time).sample(1, &[])).collect()).file();
    let mut walk = Walk::new(Script::new(Options::default()), SampleFilter::default(), &Machine);
    let mut pieces = 0;
    let mut merge = |piece: &mut Vec<u8>| {
        piece.clear();
        pieces += 1;
        if pieces == 3 { Err(ErrorKind::StorageFull.into()) } else { Ok(()) }
    };
    let outcome = walk.read(&mut Reader::from_slice(&bytes).unwrap(), &mut merge);
    assert!(matches!(outcome, Err(Error::Output(error)) if error.kind() == ErrorKind::StorageFull));
    assert_eq!(pieces, 3);
}

#[test]
fn events_are_picked_by_name_part_or_pattern() {
    let picked = |list: &str| {
        words(
            &mixed(),
            options("event"),
            SampleFilter { events: vec![list.into()], ..SampleFilter::default() },
        )
    };
    assert_eq!(picked("evt,cpu-clock").unwrap(), "cpu-clock: evt:");
    for list in ["a:tick", "tick", "a", "a:*", "*ick"] {
        assert_eq!(picked(list).unwrap(), "a:tick:", "{list}");
    }
    let refusal = "no event matches \"tock\"; the recording has cpu-clock, a:tick, evt";
    assert_eq!(picked("tick,tock").unwrap_err(), refusal);
}

#[test]
fn samples_are_picked_by_time_and_thread() {
    const SECOND: u64 = 1_000_000_000;
    let of = |task, seconds| At { task, ..at(0, seconds * SECOND) };
    let mut recording = clock(vec![
        of([1, 1], 0).comm(b"a b"),
        of([1, 1], 1).sample(1, &[]),
        of([1, 2], 2).sample(2, &[]),
        of([3, 3], 3).sample(3, &[]),
    ]);
    let all = SampleFilter::default;
    let times = |text: &str| SampleFilter { times: Some(text.parse().unwrap()), ..all() };
    let unknown = words(&recording, options("ip"), times("50%/1")).unwrap_err();
    assert!(unknown.ends_with("give --time in seconds"), "{unknown}");
    recording.features.push((feature::SAMPLE_TIME, [SECOND, 3 * SECOND].as_bytes().to_vec()));
    for (selection, expected) in [
        (times("2,3"), "2 3"),
        (times(",1.999999999 3,"), "1 3"),
        (times("50%/1"), "1"),
        (times("50%/2"), "2 3"),
        (SampleFilter { pids: vec![1], ..all() }, "1 2"),
        (SampleFilter { tids: vec![2, 3], ..times(",2") }, "2"),
        (SampleFilter { comms: vec!["a b".into(), ":3".into()], ..all() }, "1 3"),
        (SampleFilter { cpus: vec![0..=0], ..all() }, "1 2 3"),
        (SampleFilter { cpus: vec![1..=7], ..all() }, ""),
    ] {
        assert_eq!(
            words(&recording, options("ip"), selection.clone()).unwrap(),
            expected,
            "{selection:?}"
        );
    }
}

#[test]
fn chains_are_cut_at_the_limit() {
    let selection = SampleFilter {
        events: vec!["cpu-clock".into()],
        max_stack: Some(1),
        ..SampleFilter::default()
    };
    assert_eq!(words(&mixed(), options("ip,sym"), selection).unwrap(), "ffffffff81000104 vfs_read");
}

#[test]
fn changes_to_kernel_code_are_shown_with_their_bytes() {
    let address = TEXT + 0x102;
    let poke = [address.as_bytes(), [2_u16, 2].as_bytes(), &[0x66, 0x90, 0xeb, 0x05]];
    let recording = clock(vec![kernel_at(TEXT), at(0, 1).side_band(kind::TEXT_POKE, 0, &poke)]);
    let shown = Options { shown: ShownRecords::TEXT_POKE, ..options("comm") };
    let expected = "swapper PERF_RECORD_TEXT_POKE ffffffff81000102 vfs_read+0x2 old len 2 new len 2 \
        Old bytes: 66 90 New bytes: eb 05";
    assert_eq!(words(&recording, shown, SampleFilter::default()).unwrap(), expected);
}
