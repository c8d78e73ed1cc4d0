//! The last close of a tracepoint or a probe waits for the kernel's readers, for tens of
//! milliseconds each. A child can do that waiting.

use std::io::{self, PipeWriter};
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};

/// Once this is dropped, or we die, the child closes its copies and ends.
pub struct LastCloser(#[expect(dead_code, reason = "its closing is the signal")] PipeWriter);

impl LastCloser {
    /// Forks a child that holds these descriptors and no others.
    pub fn holding<'a>(descriptors: impl Iterator<Item = BorrowedFd<'a>>) -> io::Result<Self> {
        let (released, release) = io::pipe()?;
        let mut kept: Vec<RawFd> = descriptors.map(|fd| fd.as_raw_fd()).collect();
        kept.push(released.as_raw_fd());
        kept.sort_unstable();
        // SAFETY: the child only makes system calls, on memory prepared above, and never returns.
        unsafe {
            match libc::fork() {
                ..0 => Err(io::Error::last_os_error()),
                1.. => Ok(Self(release)),
                0 => {
                    // Nobody must wait for it: not for a pipe's end, and not to unmount a folder.
                    libc::chdir(c"/".as_ptr());
                    let mut first = 0;
                    for next in kept.iter().copied().chain([RawFd::MAX]) {
                        if next > first
                            && libc::syscall(libc::SYS_close_range, first, next - 1, 0) < 0
                        {
                            libc::_exit(1);
                        }
                        first = next.saturating_add(1);
                    }
                    let mut byte = 0_u8;
                    libc::read(released.as_raw_fd(), (&raw mut byte).cast(), 1);
                    libc::_exit(0)
                }
            }
        }
    }
}
