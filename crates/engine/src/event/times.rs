//! The events that `stat` measures itself, in nanoseconds.

/// The type in their attrs. The kernel gives this number to no PMU.
pub const PMU: u32 = u32::MAX - 1;

/// Their names. The position of each is its config.
pub const NAMES: [&str; 3] = ["duration_time", "user_time", "system_time"];

/// The config of the event with this name, if it is one of them.
pub fn config(name: &str) -> Option<u64> {
    (0..).zip(NAMES).find(|(_, known)| *known == name).map(|(config, _)| config)
}
