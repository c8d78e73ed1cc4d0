//! Copies from our own address space. A program with file capabilities cannot open `/proc/self/mem`
//! for that.

use std::io;

/// The `length` bytes at `address`, which need not be mapped.
pub fn read(address: usize, length: usize) -> io::Result<Vec<u8>> {
    let mut copy = vec![0_u8; length];
    let to = libc::iovec { iov_base: copy.as_mut_ptr().cast(), iov_len: length };
    let from = libc::iovec { iov_base: std::ptr::without_provenance_mut(address), iov_len: length };
    // SAFETY: the kernel writes only to `copy`, within its length, and checks `from` itself.
    let copied = unsafe { libc::process_vm_readv(libc::getpid(), &to, 1, &from, 1, 0) };
    copy.truncate(usize::try_from(copied).map_err(|_| io::Error::last_os_error())?);
    Ok(copy)
}
