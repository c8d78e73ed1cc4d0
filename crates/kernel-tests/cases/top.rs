//! `top`, in a real terminal and as text.

#[path = "../../probeline/tests/terminal/mod.rs"]
mod terminal;

use std::os::unix::process::ExitStatusExt;

use probeline_kernel_tests::*;
use rustix::process::{Pid, Signal, kill_process};

use self::terminal::Session;
use crate::reading::*;

cases![
    top_is_browsed_in_a_terminal,
    top_always_restores_the_terminal,
    top_shows_who_waits_and_what_it_lost,
    top_forgets_the_processes_that_have_gone => 400,
];

fn start(arguments: &str) -> Session {
    sh("mkdir -p /dev/pts; test -e /dev/pts/ptmx || mount -t devpts none /dev/pts").ok();
    Session::start("probeline", &format!("top -d 0.3 {arguments}"), ".".as_ref())
}

fn top_is_browsed_in_a_terminal() {
    let spin = spawn("exec spin 1000000 --ready");
    spin.await_stdout("ready");
    let _maze = spawn("exec maze 1000000");
    let mut top = start("-F 99 -g --no-children -p spin,maze");
    top.press("", &["Samples: ", "Lost: 0", "spin [.] spin_inner", "maze [.] room_"], &[]);

    top.press("p", &["Paused"], &[]);
    top.press("/spin_inner\re", &["- ", "spin_middle", "spin_outer"], &[]);
    top.press("a", &["# spin_inner in /usr/bin/spin", "Tab: next line"], &["Paused"]);
    top.press("q", &["Paused", "spin_middle"], &["Tab: next line"]);
    top.press("s", &["Saved as perf.hist.0"], &[]);
    top.press("s", &["Saved as perf.hist.1"], &[]);
    let saved = sh("cat perf.hist.0").ok().stdout;
    assert!(saved.contains("spin_middle") && saved.contains("room_"), "{saved}");
    assert_eq!(saved, sh("cat perf.hist.1").ok().stdout, "a paused display stands still");

    let thread = format!("Thread: {}:spin", spin.pid());
    top.press("t", &[&thread, "spin_inner"], &["room_"]);
    top.press("t", &["room_"], &["Thread:"]);
    top.press("/room_\rd", &["Object: maze", "room_"], &["spin_inner"]);

    // The zoom outlasts the updates, which no longer have the process that has gone.
    spin.signal(Signal::KILL);
    top.press("p", &["Object: maze"], &["Paused"]);
    top.press("dgfspin\r", &["Filter: spin"], &["Object:", "spin_inner"]);
    assert!(top.end("q").success());
}

fn top_always_restores_the_terminal() {
    for signal in [Signal::TERM, Signal::HUP, Signal::INT, Signal::QUIT, Signal::USR1] {
        let mut top = start("-F 99");
        top.press("", &["Samples: "], &[]);
        kill_process(Pid::from_child(&top.child), signal).unwrap();
        assert_eq!(top.end("").signal(), Some(signal.as_raw()));
    }
    let target = spawn("exec spin 1000000 --ready");
    target.await_stdout("ready");
    let mut top = start(&format!("-F 99 -p {}", target.pid()));
    top.press("", &["spin_inner"], &[]);
    target.signal(Signal::KILL);
    assert!(top.end("").success());

    let mut top = start("-e cpu-clock --sort absent");
    top.press("", &["no selected event has 'absent'"], &[]);
    assert!(!top.screen.screen().alternate_screen());
    assert_eq!(top.end("").code(), Some(129));
}

fn top_shows_who_waits_and_what_it_lost() {
    // It began to wait before the run, and never stops.
    let server = spawn("server 1");
    server.await_stdout("ready");
    let top =
        spawn(format!("probeline top -d 0.3 -z -e off-cpu --sort comm -g -p {}", server.pid()));
    for _ in 0..3 {
        top.await_stdout("server");
        top.await_stdout("# top: ");
    }
    top.ctrl_c();
    assert_eq!(top.wait().signal, Some(Signal::INT));

    let weighed =
        format!("-d 1000 -e {WRITE} --sort comm,count --weight count --show-total-period");
    let text = sh(format!("probeline top {weighed} writes")).ok().stdout;
    let words = text.split_whitespace().collect::<Vec<_>>().join(" ");
    assert_has(&words, "93.43% 819200 writes 8192 6.57% 57600 writes 64");

    let flood = "taskset -c 1 sh -c 'kill -STOP $PPID; writes 3000; kill -CONT $PPID'";
    let text =
        sh(format!("probeline top -d 1000 -m 4 -n -e {WRITE} --sort comm {flood}")).ok().stdout;
    let after =
        |mark| text.split(mark).nth(1).and_then(|it| it.split_whitespace().next()?.parse().ok());
    let [lost, shown]: [u64; 2] = ["Lost: ", "100.00%"].map(|mark| after(mark).expect(&text));
    assert!(lost > 0 && lost + shown == 3000, "{text}");
}

/// A program's file is mapped for its symbols.
fn top_forgets_the_processes_that_have_gone() {
    let event = format!("-e {WRITE} --filter 'comm == copy || comm == last'");
    let top = spawn(format!("exec probeline top -d 0.2 -z {event} --sort dso --call-graph dwarf"));
    top.await_stdout("# top: ");
    let maps = || sh(format!("cat /proc/{}/maps", top.pid())).ok().stdout;
    let server = spawn("cp /usr/bin/server copy; exec ./copy 3");
    server.await_stdout("ready");
    server.send("main");
    top.await_stdout(" copy");
    assert_has(&maps(), "/copy");

    server.signal(Signal::KILL);
    // One thread's exit is held back for each of so many later ones.
    sh("threads 400 0; threads 400 0; threads 400 0; cp /usr/bin/writes last; ./last 3").ok();
    top.await_stdout(" last");
    top.await_stdout("# top: ");
    assert!(!maps().contains("/copy"));
}
