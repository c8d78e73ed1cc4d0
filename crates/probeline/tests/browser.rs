//! `report` on a terminal.

#[path = "../../perf-data/tests/builder/mod.rs"]
mod builder;
mod terminal;

use std::fs;
use std::os::unix::process::ExitStatusExt;

use builder::{At, Recording, at, attr};
use probeline_perf_data::attr::{SampleType, pmu};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;
use terminal::Session;
use zerocopy::IntoBytes;

/// Thread `busy` has half of the first event's samples, and 50 others have one each.
fn recording() -> Vec<u8> {
    let sample = |pid, chain: [u64; 3]| {
        at(pid, 5).sample(chain[0], &[3_u64.as_bytes(), chain.as_bytes()].concat())
    };
    let mut records =
        vec![at(1, 1).comm(b"busy\x1b[2J"), At { id: 2, ..at(1, 6) }.sample(0xe, &[])];
    records
        .extend((0..50).map(|index| sample(1, [if index < 40 { 0xaa } else { 0xbb }, 0xcc, 0xdd])));
    for pid in 10..60 {
        records
            .extend([at(pid, 1).comm(format!("worker{pid}").as_bytes()), sample(pid, [1, 2, 3])]);
    }
    let event = |config, more| attr(pmu::SOFTWARE, config, more);
    let events = vec![
        (event(0, SampleType::CALLCHAIN), "cpu-clock"),
        (event(2, SampleType::empty()), "faults"),
    ];
    Recording { events, features: Vec::new(), records }.file()
}

/// The session, and the folder that has its recording.
fn start(args: &str) -> (Session, TempDir) {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("perf.data"), recording()).unwrap();
    (Session::start(env!("CARGO_BIN_EXE_probeline"), args, folder.path()), folder)
}

#[test]
fn rows_expand_and_are_searched_and_filtered() {
    let (mut session, _folder) = start("report -s comm");
    let first =
        ["[1/2] Samples: 100 of event 'cpu-clock'", r"+ 50.00% 50.00% busy\x1b[2J", "worker10"];
    session.press("", &first, &["0xdd", "worker59"]);
    session.press("\r", &[r"- 50.00% 50.00% busy\x1b[2J + 50.00% 0xdd + 1.00%"], &[]);
    session.press("j\x1b[C", &["- 50.00% 0xdd 0xcc 40.00% 0xaa 10.00% 0xbb + 1.00%"], &[]);
    session.press("jjhh", &["+ 50.00% 0xdd + 1.00%"], &[]);
    session.press("/WORKER\r", &["No line contains 'WORKER'"], &[]);
    session.press("/r58\re", &["worker58 - 1.00% 0x3"], &["busy"]);
    session.press(
        "fer2x\x7f\r",
        &["Filter: er2", "worker20", "worker29"],
        &["worker30", "worker19"],
    );
    session.press("\t", &["[2/2] Samples: 1 of event 'faults'", "100.00% busy"], &["worker"]);
    session.press("\tf\x7f\x7f\x7fnone\rje\rn", &["Filter: none"], &["worker"]);
    session.press("\x1b", &first, &["Filter"]);
    session.press("G", &["worker59"], &["busy"]);
    session.press("?", &["Scroll sideways"], &["worker"]);
    assert!(session.end("xq").success());
}

#[test]
fn a_signal_leaves_the_terminal_as_it_was() {
    let (mut session, _folder) = start("report");
    session.press("", &["q: quit"], &[]);
    kill_process(Pid::from_child(&session.child), Signal::TERM).unwrap();
    assert_eq!(session.end("").signal(), Some(Signal::TERM.as_raw()));
}

#[test]
fn stdio_prints_even_on_a_terminal() {
    let (mut session, _folder) = start("report --stdio -e faults -s tgid");
    session.press("", &["# Samples: 1 of event 'faults'", "100.00% 1"], &[]);
    assert!(session.child.wait().unwrap().success() && !session.screen.screen().alternate_screen());
}
