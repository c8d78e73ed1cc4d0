//! Ends the process if it waits for someone else after it has been told, firmly, to stop.
//!
//! The first Ctrl-C finishes the run, however long that takes. After a second one, or SIGTERM or
//! SIGHUP, our own work is still finished. But a reader that has stopped reading, or a command that
//! will not exit, gets only a moment. A slow reader is waited for only until a second signal.

use std::io::Write;
use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;
use std::{io, thread};

use probeline_engine::PIPE_CHUNK;
use probeline_host::tasks;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};
use signal_hook::consts::SIGINT;
use signal_hook::iterator::Signals;

use crate::messages::always;

/// How long we may sleep, in all.
const PATIENCE: Duration = Duration::from_secs(2);
/// Waiting for a disk or for the kernel is usually our own work, so it may take this much longer.
const UNINTERRUPTIBLE_FACTOR: u32 = 15;
const TICK: Duration = Duration::from_millis(20);

/// The recorded command. Unlike its id, this cannot come to mean another process.
static COMMAND: Mutex<Option<OwnedFd>> = Mutex::new(None);

static TEXT_WRITTEN: AtomicU64 = AtomicU64::new(0);

static IS_WAIT_EXPECTED: AtomicBool = AtomicBool::new(false);

/// Waits for work that was asked for. As with a slow reader, only a second signal cuts that short.
pub fn wait_patiently<T>(wait: impl FnOnce() -> T) -> T {
    IS_WAIT_EXPECTED.store(true, Ordering::Relaxed);
    let outcome = wait();
    IS_WAIT_EXPECTED.store(false, Ordering::Relaxed);
    outcome
}

/// Writes text in such a way that a slow reader is not taken for a stalled one.
pub fn write_patiently(out: &mut impl Write, text: &[u8]) -> io::Result<()> {
    for chunk in text.chunks(PIPE_CHUNK) {
        out.write_all(chunk)?;
        TEXT_WRITTEN.fetch_add(chunk.len() as u64, Ordering::Relaxed);
    }
    Ok(())
}

fn bytes_written() -> u64 {
    probeline_engine::bytes_written() + TEXT_WRITTEN.load(Ordering::Relaxed)
}

/// Starts watching for these signals, until the process ends.
pub fn start(stops: &[i32]) -> io::Result<()> {
    let mut signals = Signals::new(stops)?;
    let watch = move || {
        let Some(first) = signals.forever().next() else { return };
        if first == SIGINT {
            let second = signals.forever().next().unwrap_or(first);
            wait_until_stalled(|| false);
            give_up(second);
        } else {
            let (mut written, mut is_patient) = (bytes_written(), true);
            wait_until_stalled(|| {
                is_patient &= signals.pending().next().is_none();
                let has_written = std::mem::replace(&mut written, bytes_written()) != written;
                is_patient && (has_written || IS_WAIT_EXPECTED.load(Ordering::Relaxed))
            });
            give_up(first);
        }
    };
    thread::Builder::new().spawn(watch).map(drop)
}

/// Names the command that gets SIGTERM if we give up.
pub fn set_command(pid: u32) {
    let pidfd = Pid::from_raw(pid as i32).and_then(|pid| pidfd_open(pid, PidfdFlags::empty()).ok());
    *COMMAND.lock().unwrap_or_else(PoisonError::into_inner) = pidfd;
}

fn wait_until_stalled(mut has_made_progress: impl FnMut() -> bool) {
    let own = rustix::thread::gettid().as_raw_pid() as u32;
    let mut stalled = Duration::ZERO;
    while stalled < PATIENCE {
        thread::sleep(TICK);
        let others = tasks::threads(std::process::id()).into_iter().filter(|it| it.tid != own);
        let states: Vec<_> = others.filter_map(tasks::Thread::state).collect();
        if has_made_progress() {
            stalled = Duration::ZERO;
        } else if !states.contains(&'R') {
            stalled += if states.contains(&'D') { TICK / UNINTERRUPTIBLE_FACTOR } else { TICK };
        }
    }
}

fn give_up(signal: i32) {
    if let Some(command) = &*COMMAND.lock().unwrap_or_else(PoisonError::into_inner) {
        let _ = pidfd_send_signal(command, Signal::TERM);
    }
    // The stalled reader may be that of our messages, so this is said on the side.
    let stderr = io::stderr();
    let mut writable = [PollFd::new(&stderr, PollFlags::OUT)];
    if poll(&mut writable, Some(&Timespec::default())) == Ok(1) {
        let message = "warning: gave up waiting for the output's reader or for the command";
        let _ = thread::Builder::new().spawn(move || always(message));
        thread::sleep(5 * TICK);
    }
    let _ = signal_hook::low_level::emulate_default_handler(signal);
}
