//! Descriptors that our parent process left open, which the user names by number.

use std::io;
use std::os::fd::{BorrowedFd, OwnedFd, RawFd};

/// A copy of the descriptor with this number.
pub fn descriptor(number: RawFd) -> io::Result<OwnedFd> {
    // SAFETY: this request only reads flags, of any number.
    let flags = unsafe { libc::fcntl(number, libc::F_GETFD) };
    // Every descriptor that we open has `FD_CLOEXEC`, so one with that flag was not inherited.
    if flags < 0 || flags & libc::FD_CLOEXEC != 0 {
        return Err(io::Error::from_raw_os_error(libc::EBADF));
    }
    // SAFETY: it is open, and since nothing here owns it, nothing closes it.
    unsafe { BorrowedFd::borrow_raw(number) }.try_clone_to_owned()
}
