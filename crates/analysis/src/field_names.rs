//! The fields of the built-in programs that more than one reader knows by name.

/// How long a wait off the CPU took.
pub const OFF_CPU: &str = "off_cpu_ns";
/// How long a call took.
pub const LATENCY: &str = "latency_ns";
/// Each field that says how long something took that ended with the sample.
pub const DURATIONS: [&str; 2] = [OFF_CPU, LATENCY];
/// Whether a call or a wait had not ended when it was last seen.
pub const UNFINISHED: &str = "unfinished";
/// The thread whose wait the sample's thread ended.
pub const WAITER: &str = "waiter_tid";
/// The thread that ended the sample's wait.
pub const WAKER: &str = "waker_tid";
/// The same for a wait on a futex.
pub const RELEASER: &str = "releaser_tid";
