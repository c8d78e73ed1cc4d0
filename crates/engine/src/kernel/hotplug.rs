//! Tells of CPUs that come online. The kernel ends a CPU's own events when it goes offline.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use probeline_host::cpus;
use probeline_host::diagnostics::note;
use rustix::io::Errno;
use rustix::net::netlink::{KOBJECT_UEVENT, SocketAddrNetlink};
use rustix::net::{AddressFamily, RecvFlags, SocketFlags, SocketType, bind, recvfrom, socket_with};

pub struct Hotplug {
    /// `None` where the kernel's news cannot be heard.
    socket: Option<OwnedFd>,
    /// The CPUs that were online at the last look. Only kept up without a socket.
    online: Vec<u32>,
}

impl Hotplug {
    pub fn listen() -> Self {
        let socket = uevent_socket().inspect_err(|error| {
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
        let (mut arrived, mut message) = (Vec::new(), [0; 64]);
        loop {
            match recvfrom(socket, &mut message, RecvFlags::empty()) {
                Ok((length, _, sender)) => {
                    let sender =
                        sender.and_then(|address| SocketAddrNetlink::try_from(address).ok());
                    let is_kernels = sender.is_some_and(|sender| sender.pid() == 0);
                    arrived.extend(arrival(&message[..length]).filter(|_| is_kernels));
                }
                // Some news was dropped, so any CPU may have been away.
                Err(Errno::NOBUFS) => arrived = cpus::online().unwrap_or(arrived),
                Err(_) => return arrived,
            }
        }
    }
}

fn uevent_socket() -> io::Result<OwnedFd> {
    const KERNELS_GROUP: u32 = 1;
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let socket =
        socket_with(AddressFamily::NETLINK, SocketType::DGRAM, flags, Some(KOBJECT_UEVENT))?;
    bind(&socket, &SocketAddrNetlink::new(0, KERNELS_GROUP))?;
    Ok(socket)
}

fn arrival(message: &[u8]) -> Option<u32> {
    let summary = message.split(|&byte| byte == 0).next()?;
    str::from_utf8(summary.strip_prefix(b"online@/devices/system/cpu/cpu")?).ok()?.parse().ok()
}
