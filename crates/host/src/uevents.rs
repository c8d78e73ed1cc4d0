//! The kernel's announcements of CPUs, modules and devices that come and go.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::io::Errno;
use rustix::net::netlink::{KOBJECT_UEVENT, SocketAddrNetlink};
use rustix::net::{AddressFamily, RecvFlags, SocketFlags, SocketType, bind, recvfrom, socket_with};

/// A socket that receives uevents.
pub struct Uevents(OwnedFd);

/// What has happened.
#[derive(Debug, PartialEq, Eq)]
pub enum Uevent {
    /// The CPU with this number has come online.
    CpuOnline(u32),
    /// A module has been loaded.
    ModuleLoaded,
    /// The module with this name has been unloaded.
    ModuleUnloaded(String),
    /// The kernel has dropped some uevents, so anything may have happened.
    Overflow,
}

impl Uevents {
    /// Starts to receive them.
    pub fn listen() -> io::Result<Self> {
        const KERNEL_GROUP: u32 = 1;
        let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
        let socket =
            socket_with(AddressFamily::NETLINK, SocketType::DGRAM, flags, Some(KOBJECT_UEVENT))?;
        bind(&socket, &SocketAddrNetlink::new(0, KERNEL_GROUP))?;
        Ok(Self(socket))
    }

    /// Returns those that have come since the last call.
    pub fn take(&self) -> Vec<Uevent> {
        let (mut uevents, mut message) = (Vec::new(), [0; 128]);
        loop {
            match recvfrom(&self.0, &mut message, RecvFlags::empty()) {
                Ok((length, _, sender)) => {
                    let sender = sender.and_then(|it| SocketAddrNetlink::try_from(it).ok());
                    if sender.is_some_and(|sender| sender.pid() == 0) {
                        uevents.extend(parse(&message[..length]));
                    }
                }
                Err(Errno::NOBUFS) => uevents.push(Uevent::Overflow),
                Err(_) => return uevents,
            }
        }
    }
}

impl AsFd for Uevents {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// A message starts with `ACTION@PATH` and a NUL.
fn parse(message: &[u8]) -> Option<Uevent> {
    let summary = str::from_utf8(message.split(|&byte| byte == 0).next()?).ok()?;
    match summary.rsplit_once('/')? {
        ("online@/devices/system/cpu", cpu) => {
            cpu.strip_prefix("cpu")?.parse().ok().map(Uevent::CpuOnline)
        }
        ("add@/module", _) => Some(Uevent::ModuleLoaded),
        ("remove@/module", name) => Some(Uevent::ModuleUnloaded(name.to_owned())),
        _ => None,
    }
}
