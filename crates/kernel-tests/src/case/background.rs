//! A command that runs while the case goes on.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::Child;
use std::sync::mpsc::{self, Receiver};
use std::thread::{self, JoinHandle};

use rustix::process::{Pid, Signal, kill_process, kill_process_group};

use super::command::{Entry, Run, bash};

/// A running command. If the case does not wait for it, it is killed when the case ends.
pub struct Background {
    entry: Entry,
    child: Child,
    stdin: UnixStream,
    stdout: Stream,
    stderr: Stream,
}

/// Starts a line of bash, as [`sh`](crate::sh) does, in a process group of its own.
///
/// [`Background::pid`] is the command's own if the line is one command. Put `exec` before a
/// command that has a redirection.
#[track_caller]
pub fn spawn(line: impl AsRef<str>) -> Background {
    let line = line.as_ref();
    let entry = Entry::new("background$", line);
    // Sockets, because perf and probeline take a pipe to be the recording.
    let [(stdin, its_stdin), (stdout, its_stdout), (stderr, its_stderr)] = [(); 3].map(|()| {
        let (ours, its) = UnixStream::pair().expect("socketpair");
        (ours, OwnedFd::from(its))
    });
    let child = bash(line).stdin(its_stdin).stdout(its_stdout).stderr(its_stderr).spawn();
    Background {
        child: child.expect("running bash"),
        stdin,
        stdout: Stream::new(stdout, entry.create("stdout")),
        stderr: Stream::new(stderr, entry.create("stderr")),
        entry,
    }
}

impl Background {
    /// The process's id.
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// The ids of its threads, oldest first.
    pub fn tids(&self) -> Vec<u32> {
        let tasks = fs::read_dir(format!("/proc/{}/task", self.pid())).expect("listing threads");
        tasks.flatten().filter_map(|task| task.file_name().to_str()?.parse().ok()).collect()
    }

    /// Waits for the next line of stdout that contains `text`, and returns it.
    #[track_caller]
    pub fn await_stdout(&self, text: &str) -> String {
        self.await_line(&self.stdout, text)
    }

    /// Waits for the next line of stderr that contains `text`, and returns it.
    #[track_caller]
    pub fn await_stderr(&self, text: &str) -> String {
        self.await_line(&self.stderr, text)
    }

    #[track_caller]
    fn await_line(&self, stream: &Stream, text: &str) -> String {
        let Some(line) = stream.lines.iter().find(|line| line.contains(text)) else {
            panic!("`{}` ended without printing {text:?}", self.entry.line);
        };
        line
    }

    /// Writes a line to its stdin.
    #[track_caller]
    pub fn send(&self, line: &str) {
        (&self.stdin).write_all(format!("{line}\n").as_bytes()).expect("writing to stdin");
    }

    /// Signals this process alone, as `kill` does.
    #[track_caller]
    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).expect("kill");
    }

    /// Sends SIGINT to its whole process group, as a terminal does.
    #[track_caller]
    pub fn ctrl_c(&self) {
        kill_process_group(Pid::from_child(&self.child), Signal::INT).expect("killpg");
    }

    /// Closes its stdin and waits for it to end. The result has all of its output.
    pub fn wait(mut self) -> Run {
        drop(self.stdin);
        let ended = self.child.wait().expect("wait");
        self.stdout.finish();
        self.stderr.finish();
        self.entry.finish(ended)
    }
}

/// An output that a thread keeps reading, so that the command never blocks on it.
struct Stream {
    socket: UnixStream,
    lines: Receiver<String>,
    reader: JoinHandle<()>,
}

impl Stream {
    fn new(socket: UnixStream, mut copy: File) -> Self {
        let (sender, lines) = mpsc::channel();
        let mut input = BufReader::new(socket.try_clone().expect("dup"));
        let reader = thread::spawn(move || {
            let mut line = Vec::new();
            while input.read_until(b'\n', &mut line).expect("reading output") > 0 {
                copy.write_all(&line).expect("saving output");
                // Nobody listens once the case has dropped its `Background`.
                let _ = sender.send(String::from_utf8_lossy(&line).trim_end().to_owned());
                line.clear();
            }
        });
        Self { socket, lines, reader }
    }

    /// Takes what was written so far: a surviving child of the command may hold the socket open.
    fn finish(self) {
        self.socket.shutdown(Shutdown::Read).expect("shutdown");
        self.reader.join().expect("reading output");
    }
}
