//! The clocks that an event's timestamps can come from.

use std::io;

/// Each clock's id and names.
pub const CLOCKS: [(i32, &[&str]); 5] = [
    (MONOTONIC, &["monotonic", "mono"]),
    (libc::CLOCK_MONOTONIC_RAW, &["monotonic_raw", "raw"]),
    (REALTIME, &["realtime", "real"]),
    (libc::CLOCK_BOOTTIME, &["boottime", "boot"]),
    (libc::CLOCK_TAI, &["tai"]),
];

/// The clock that BPF programs read.
pub const MONOTONIC: i32 = libc::CLOCK_MONOTONIC;
/// The clocks that any event can use, even from an NMI.
pub const NMI_SAFE: [i32; 2] = [MONOTONIC, libc::CLOCK_MONOTONIC_RAW];
/// The wall clock.
pub const REALTIME: i32 = libc::CLOCK_REALTIME;

/// A clock's time, in nanoseconds.
pub fn now(clock: i32) -> io::Result<u64> {
    nanoseconds(libc::clock_gettime, clock)
}

/// A clock's resolution, in nanoseconds.
pub fn resolution(clock: i32) -> io::Result<u64> {
    nanoseconds(libc::clock_getres, clock)
}

fn nanoseconds(
    read: unsafe extern "C" fn(i32, *mut libc::timespec) -> i32,
    clock: i32,
) -> io::Result<u64> {
    let mut time = libc::timespec::default();
    // SAFETY: both callers' functions only fill `time`.
    if unsafe { read(clock, &raw mut time) } < 0 {
        return Err(io::Error::last_os_error());
    }
    Ok(time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64)
}
