//! A program on a pseudo-terminal, and what its screen shows.

use std::fs::File;
use std::io::{Read, Write};
use std::path::Path;
use std::process::{Child, Command, ExitStatus};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::pty::{self, OpenptFlags};
use rustix::termios::{self, LocalModes, Winsize};

pub struct Session {
    pub child: Child,
    keyboard: File,
    terminal: File,
    pub screen: vt100::Parser,
}

impl Session {
    /// Runs a program in a folder, on a terminal of 16 lines. `args` has spaces between them.
    pub fn start(program: &str, args: &str, folder: &Path) -> Self {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let keyboard = File::from(pty::openpt(flags).unwrap());
        pty::unlockpt(&keyboard).unwrap();
        let terminal = File::from(pty::ioctl_tiocgptpeer(&keyboard, flags).unwrap());
        termios::tcsetwinsize(
            &terminal,
            Winsize { ws_row: 16, ws_col: 120, ws_xpixel: 0, ws_ypixel: 0 },
        )
        .unwrap();
        let mut command = Command::new("setsid");
        command.args(["--ctty", program]).args(args.split(' '));
        let copy = || terminal.try_clone().unwrap();
        command
            .env("TERM", "xterm")
            .current_dir(folder)
            .stdin(copy())
            .stdout(copy())
            .stderr(copy());
        let [rows, columns] = [16, 120].map(|size: u16| size.try_into().unwrap());
        let (child, screen) = (command.spawn().unwrap(), vt100::Parser::new(rows, columns, 0));
        Self { child, keyboard, terminal, screen }
    }

    /// Types, and waits for a screen that has all of `shown` and none of `gone`.
    #[track_caller]
    pub fn press(&mut self, keys: &str, shown: &[&str], gone: &[&str]) {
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

    /// Closes the terminal, as a lost connection does, and waits for the program to end.
    #[allow(dead_code, reason = "not every test binary uses it")]
    pub fn hang_up(mut self) -> ExitStatus {
        drop(self.keyboard);
        self.child.wait().unwrap()
    }

    /// Waits for the browser to go, and checks that the terminal is as it was.
    pub fn end(mut self, keys: &str) -> ExitStatus {
        self.press(keys, &[], &["Samples"]);
        let status = self.child.wait().unwrap();
        assert!(!self.screen.screen().alternate_screen() && !self.screen.screen().hide_cursor());
        let modes = termios::tcgetattr(&self.terminal).unwrap().local_modes;
        assert!(modes.contains(LocalModes::ECHO | LocalModes::ICANON));
        status
    }
}
