//! Tells of CPUs that come online. The kernel ends a CPU's own events when it goes offline.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::io::Errno;
use rustix::net::netlink::{KOBJECT_UEVENT, SocketAddrNetlink};
use rustix::net::{AddressFamily, RecvFlags, SocketFlags, SocketType, bind, recvfrom, socket_with};

pub struct Hotplug(OwnedFd);

impl Hotplug {
    pub fn listen() -> io::Result<Self> {
        const KERNELS_GROUP: u32 = 1;
        let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
        let socket =
            socket_with(AddressFamily::NETLINK, SocketType::DGRAM, flags, Some(KOBJECT_UEVENT))?;
        bind(&socket, &SocketAddrNetlink::new(0, KERNELS_GROUP))?;
        Ok(Self(socket))
    }

    /// The CPUs that have come online since the last call.
    pub fn arrivals(&self) -> Vec<u32> {
        let (mut cpus, mut message) = (Vec::new(), [0; 64]);
        loop {
            match recvfrom(&self.0, &mut message, RecvFlags::empty()) {
                Ok((length, _, sender)) => {
                    let sender =
                        sender.and_then(|address| SocketAddrNetlink::try_from(address).ok());
                    let is_kernels = sender.is_some_and(|sender| sender.pid() == 0);
                    cpus.extend(arrival(&message[..length]).filter(|_| is_kernels));
                }
                // Some news was dropped, so any CPU may have been away.
                Err(Errno::NOBUFS) => cpus = crate::host::cpus::online().unwrap_or(cpus),
                Err(_) => return cpus,
            }
        }
    }
}

fn arrival(message: &[u8]) -> Option<u32> {
    let summary = message.split(|&byte| byte == 0).next()?;
    str::from_utf8(summary.strip_prefix(b"online@/devices/system/cpu/cpu")?).ok()?.parse().ok()
}

impl AsFd for Hotplug {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
