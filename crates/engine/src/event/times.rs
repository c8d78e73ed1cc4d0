//! The events that `stat` measures itself, in nanoseconds.

/// Their attrs' type, which the kernel gives to no PMU.
pub const PMU: u32 = u32::MAX - 1;

/// Each one's position is its config.
pub const NAMES: [&str; 3] = ["duration_time", "user_time", "system_time"];

/// The config of the event with this name, if it is one of them.
pub fn config(name: &str) -> Option<u64> {
    (0..).zip(NAMES).find(|(_, known)| *known == name).map(|(config, _)| config)
}
