//! The running kernel's modules, and news of those that come and go.

use std::os::fd::OwnedFd;
use std::{fs, io};

use probeline_analysis::LoadedModule;
use probeline_syntax::number;
use rustix::io::Errno;
use rustix::net::netlink::{KOBJECT_UEVENT, SocketAddrNetlink};
use rustix::net::{AddressFamily, RecvFlags, SocketFlags, SocketType, bind, recvfrom, socket_with};

use super::kernel;

/// The modules whose addresses we may see, less any that is being unloaded.
pub fn loaded() -> Vec<LoadedModule> {
    let module = |line: &str| {
        let [name, size, _, _, "Live" | "Loading", start, ..] =
            line.split(' ').collect::<Vec<_>>()[..]
        else {
            return None;
        };
        Some(LoadedModule {
            name: name.to_owned(),
            start: number::unsigned(start).filter(|&start| start != 0)?,
            size: number::unsigned(size)?,
            build_id: kernel::module_build_id(name).unwrap_or_default(),
        })
    };
    fs::read_to_string("/proc/modules").unwrap_or_default().lines().filter_map(module).collect()
}

/// The kernel's announcements of modules.
pub struct ModuleNews(OwnedFd);

/// What the kernel says of a change of modules.
#[derive(Debug, PartialEq, Eq)]
pub enum Announcement {
    /// One has been loaded.
    Loaded,
    /// The one with this name has gone.
    Unloaded(String),
    /// Some were dropped.
    Missed,
}

impl ModuleNews {
    /// Starts to receive announcements.
    pub fn listen() -> io::Result<Self> {
        const KERNELS_GROUP: u32 = 1;
        let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
        let socket =
            socket_with(AddressFamily::NETLINK, SocketType::DGRAM, flags, Some(KOBJECT_UEVENT))?;
        bind(&socket, &SocketAddrNetlink::new(0, KERNELS_GROUP))?;
        Ok(Self(socket))
    }

    /// Those that have come since the last call.
    pub fn take(&self) -> Vec<Announcement> {
        let (mut news, mut message) = (Vec::new(), [0; 128]);
        loop {
            match recvfrom(&self.0, &mut message, RecvFlags::empty()) {
                Ok((length, _, sender)) => {
                    let sender = sender.and_then(|it| SocketAddrNetlink::try_from(it).ok());
                    if sender.is_some_and(|sender| sender.pid() == 0) {
                        news.extend(announcement(&message[..length]));
                    }
                }
                Err(Errno::NOBUFS) => news.push(Announcement::Missed),
                Err(_) => return news,
            }
        }
    }
}

fn announcement(message: &[u8]) -> Option<Announcement> {
    let summary = str::from_utf8(message.split(|&byte| byte == 0).next()?).ok()?;
    match summary.split_once("@/module/").filter(|(_, name)| !name.contains('/'))? {
        ("add", _) => Some(Announcement::Loaded),
        ("remove", name) => Some(Announcement::Unloaded(name.to_owned())),
        _ => None,
    }
}
