//! `report` on a terminal.

#[path = "../../perf-data/tests/builder/mod.rs"]
mod builder;

use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, ExitStatus};

use builder::{At, Recording, at, attr};
use probeline_perf_data::attr::{SampleType, pmu};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, Signal, kill_process};
use rustix::pty::{self, OpenptFlags};
use rustix::termios::{self, LocalModes, Winsize};
use tempfile::TempDir;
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

struct Session {
    child: Child,
    keyboard: File,
    terminal: File,
    screen: vt100::Parser,
    _folder: TempDir,
}

impl Session {
    fn start(args: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("perf.data"), recording()).unwrap();
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let keyboard = File::from(pty::openpt(flags).unwrap());
        pty::unlockpt(&keyboard).unwrap();
        let terminal = File::from(pty::ioctl_tiocgptpeer(&keyboard, flags).unwrap());
        termios::tcsetwinsize(
            &terminal,
            Winsize { ws_row: 16, ws_col: 90, ws_xpixel: 0, ws_ypixel: 0 },
        )
        .unwrap();
        let mut command = Command::new("setsid");
        command.args(["--ctty", env!("CARGO_BIN_EXE_probeline")]).args(args.split(' '));
        let copy = || terminal.try_clone().unwrap();
        command
            .env("TERM", "xterm")
            .current_dir(&folder)
            .stdin(copy())
            .stdout(copy())
            .stderr(copy());
        let [rows, columns] = [16, 90].map(|size: u16| size.try_into().unwrap());
        let (child, screen) = (command.spawn().unwrap(), vt100::Parser::new(rows, columns, 0));
        Self { child, keyboard, terminal, screen, _folder: folder }
    }

    /// Types, and waits for a screen that has all of `shown` and none of `gone`.
    #[track_caller]
    fn press(&mut self, keys: &str, shown: &[&str], gone: &[&str]) {
        self.keyboard.write_all(keys.as_bytes()).unwrap();
        loop {
            let text = self.screen.screen().contents();
            let words = text.split_whitespace().collect::<Vec<_>>().join(" ");
            if shown.iter().all(|it| words.contains(it))
                && !gone.iter().any(|it| words.contains(it))
            {
                return;
            }
            let mut ready = [PollFd::new(&self.keyboard, PollFlags::IN)];
            let waited = poll(&mut ready, Some(&Timespec { tv_sec: 60, tv_nsec: 0 })).unwrap();
            assert!(waited > 0, "after {keys:?}, expected {shown:?} and not {gone:?} in:\n{text}");
            let mut bytes = [0; 4096];
            let len = self.keyboard.read(&mut bytes).unwrap();
            self.screen.process(&bytes[..len]);
        }
    }

    /// Waits for the browser to go, and checks that the terminal is as it was.
    fn end(mut self, keys: &str) -> ExitStatus {
        self.press(keys, &[], &["Samples"]);
        let status = self.child.wait().unwrap();
        assert!(!self.screen.screen().alternate_screen() && !self.screen.screen().hide_cursor());
        let modes = termios::tcgetattr(&self.terminal).unwrap().local_modes;
        assert!(modes.contains(LocalModes::ECHO | LocalModes::ICANON));
        status
    }
}

#[test]
fn rows_expand_and_are_searched_and_filtered() {
    let mut session = Session::start("report -s comm");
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
    let mut session = Session::start("report");
    session.press("", &["q: quit"], &[]);
    kill_process(Pid::from_child(&session.child), Signal::TERM).unwrap();
    assert_eq!(session.end("").signal(), Some(Signal::TERM.as_raw()));
}

#[test]
fn stdio_prints_even_on_a_terminal() {
    let mut session = Session::start("report --stdio -e faults -s tgid");
    session.press("", &["# Samples: 1 of event 'faults'", "100.00% 1"], &[]);
    assert!(session.child.wait().unwrap().success() && !session.screen.screen().alternate_screen());
}
