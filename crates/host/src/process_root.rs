//! Files as a running process sees them, which in a container is not as we do.

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::Path;

use probeline_analysis::Process;
use probeline_sys::mapped_file::open_regular;
use rustix::fs::{Mode, OFlags, ResolveFlags};

/// The root folder of a process.
pub struct ProcessRoot(OwnedFd);

impl ProcessRoot {
    /// Fails unless the process is running, and is ours or we are root.
    pub fn of(pid: u32) -> io::Result<Self> {
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        Ok(Self(rustix::fs::open(format!("/proc/{pid}/root"), flags, Mode::empty())?))
    }

    /// The root of a recorded process, if its id is still its own.
    pub fn if_running(Process { pid, address }: Process) -> Option<Self> {
        let root = Self::of(pid.try_into().ok()?).ok()?;
        super::tasks::has_mapped(pid.cast_unsigned(), address).then_some(root)
    }

    /// Opens a regular file. No link inside the root leads out of it.
    pub fn open(&self, path: &Path) -> io::Result<File> {
        let found = self.locate(path, OFlags::empty())?;
        open_regular(format!("/proc/self/fd/{}", found.as_raw_fd()).as_ref())
    }

    /// The file itself even if it is a link, good only for asking about it.
    pub fn entry(&self, path: &Path) -> io::Result<File> {
        Ok(self.locate(path, OFlags::NOFOLLOW)?.into())
    }

    fn locate(&self, path: &Path, flags: OFlags) -> io::Result<OwnedFd> {
        let flags = flags | OFlags::PATH | OFlags::CLOEXEC;
        let rules = ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS;
        Ok(rustix::fs::openat2(&self.0, path, flags, Mode::empty(), rules)?)
    }
}
