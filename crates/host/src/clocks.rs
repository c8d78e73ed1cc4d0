//! The time as the kernel puts it in records.

use std::sync::LazyLock;
use std::{fs, io};

use probeline_sys::clock;

/// A clock's time in nanoseconds. A time namespace shifts our clocks, but not those of events.
pub fn event_time(id: i32) -> io::Result<u64> {
    static OFFSETS: LazyLock<String> =
        LazyLock::new(|| fs::read_to_string("/proc/self/timens_offsets").unwrap_or_default());
    let name =
        clock::CLOCKS.iter().find(|(known, _)| *known == id).map_or("", |(_, names)| names[0]);
    let offset = OFFSETS.lines().find_map(|line| {
        let mut words = line.split_whitespace();
        // The offset for `monotonic` holds for `monotonic_raw` too.
        words.next().filter(|&shifted| name.starts_with(shifted))?;
        let (seconds, nanoseconds): (i64, i64) =
            (words.next()?.parse().ok()?, words.next()?.parse().ok()?);
        Some(seconds * 1_000_000_000 + nanoseconds)
    });
    Ok(clock::now(id)?.wrapping_sub_signed(offset.unwrap_or(0)))
}

/// What to add to a time that a BPF program has read, to get the same moment on another clock.
pub fn ahead_of_monotonic(id: i32) -> io::Result<u64> {
    if id == clock::MONOTONIC {
        return Ok(0);
    }
    Ok(event_time(id)?.wrapping_sub(event_time(clock::MONOTONIC)?))
}

/// What [`event_time`] was at a moment that is given in nanoseconds since 1970.
///
/// A moment in the future is from another machine, or from before the clock was set back, and gives 0.
pub fn event_time_at(id: i32, wall_time: u64) -> io::Result<u64> {
    let (now, time) = (clock::now(clock::REALTIME)?, event_time(id)?);
    Ok(now.checked_sub(wall_time).map_or(0, |age| time.saturating_sub(age)))
}
