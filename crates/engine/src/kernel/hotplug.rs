//! Tells of CPUs that come online. The kernel ends a CPU's own events when it goes offline.

use std::os::fd::{AsFd, BorrowedFd};

use probeline_host::cpus;
use probeline_host::diagnostics::note;
use probeline_host::uevents::{Uevent, Uevents};

pub struct Hotplug {
    /// `None` where uevents cannot be received.
    socket: Option<Uevents>,
    /// The CPUs that were online at the last look. Only kept up without a socket.
    online: Vec<u32>,
}

impl Hotplug {
    pub fn listen() -> Self {
        let socket = Uevents::listen().inspect_err(|error| {
            note(format_args!("a CPU that goes offline for a moment will not be noticed: {error}"))
        });
        Self { socket: socket.ok(), online: cpus::online().unwrap_or_default() }
    }

    /// What to wait on.
    pub fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        self.socket.as_ref().map(AsFd::as_fd)
    }

    /// The CPUs that have come online since the last call.
    pub fn arrivals(&mut self) -> Vec<u32> {
        let Some(socket) = &self.socket else {
            let Ok(now) = cpus::online() else { return Vec::new() };
            let before = std::mem::replace(&mut self.online, now);
            return self.online.iter().copied().filter(|cpu| !before.contains(cpu)).collect();
        };
        let mut arrived = Vec::new();
        for uevent in socket.take() {
            match uevent {
                Uevent::CpuOnline(cpu) => arrived.push(cpu),
                // Any CPU may have been away.
                Uevent::Overflow => arrived = cpus::online().unwrap_or(arrived),
                _ => {}
            }
        }
        arrived
    }
}
