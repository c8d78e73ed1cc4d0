//! The signals that end a recording or switch its file, as a descriptor to wait on.

mod watchdog;

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;

use probeline_engine::{CaughtSignals, Interrupts};
use rustix::event::{PollFd, PollFlags, poll};
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGTERM, SIGUSR2};
use signal_hook::iterator::backend::SignalDelivery;
use signal_hook::iterator::exfiltrator::SignalOnly;

pub use self::watchdog::{wait_patiently, write_patiently};

pub struct Signals(SignalDelivery<UnixStream, SignalOnly>);

impl Signals {
    pub fn catch() -> io::Result<Self> {
        let (read, write) = UnixStream::pair()?;
        let hangup = (!probeline_sys::signal::is_ignored(SIGHUP)).then_some(SIGHUP);
        let stops: Vec<_> = [SIGINT, SIGTERM].into_iter().chain(hangup).collect();
        let caught = stops.iter().chain(&[SIGCHLD, SIGUSR2]);
        let delivery = SignalDelivery::with_pipe(read, write, SignalOnly, caught)?;
        watchdog::start(&stops)?;
        Ok(Self(delivery))
    }

    /// Sleeps until any signal has come.
    pub fn wait(&self) -> io::Result<()> {
        Ok(rustix::io::retry_on_intr(|| poll(&mut [PollFd::new(self, PollFlags::IN)], None))
            .map(drop)?)
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.get_read().as_fd()
    }
}

impl Interrupts for Signals {
    fn set_command(&self, pid: u32) {
        watchdog::set_command(pid);
    }

    fn take(&mut self) -> CaughtSignals {
        let mut caught = CaughtSignals::default();
        for signal in self.0.pending() {
            match signal {
                SIGCHLD => {}
                SIGUSR2 => caught.switch = true,
                _ => caught.stop = Some(signal),
            }
        }
        caught
    }
}
