//! The paths in the guest on which the three parts agree.

/// This test binary.
pub const TEST_BINARY: &str = "/opt/kernel-tests";
/// The examples and `programs/`, with their objects. Each case starts with a copy.
pub const PROGRAMS: &str = "/opt/programs";
/// The same for the folder that [`EXTRA_PROGRAMS_VARIABLE`] names on the host, if it is set.
pub const EXTRA_PROGRAMS: &str = "/opt/extra-programs";
pub const EXTRA_PROGRAMS_VARIABLE: &str = "PROBELINE_EXTRA_PROGRAMS";
/// On the host, names the programs for an arm64 guest. `scripts/test-arm64` sets it.
pub const ARM64_VARIABLE: &str = "PROBELINE_TEST_ARM64";

/// Holds the directories below, and is made anew for each case.
pub const CASE: &str = "/case";
/// The case's working directory.
pub const WORK: &str = "/case/work";
/// Root's `HOME`.
pub const HOME: &str = "/case/home";
/// The working directory and `HOME` of `nobody`.
pub const NOBODY: &str = "/case/nobody";

/// What a case leaves for the runner. These are files so that they outlast a hang or a crash.
pub mod state {
    /// One directory for each command, numbered from 0.
    pub const COMMANDS: &str = "/case/state/commands";
    /// The case's own stdout and stderr.
    pub const LOG: &str = "/case/state/log";
    /// Why the case skipped itself.
    pub const SKIP_REASON: &str = "/case/state/skip-reason";
    /// The first value of each sysctl that the case set, in a file of that name.
    pub const SYSCTLS: &str = "/case/state/sysctls";
}

/// Holds every process of a case, however it detaches itself.
pub const CGROUP: &str = "/sys/fs/cgroup/case";

/// The file behind a sysctl's dotted name.
pub fn sysctl(name: &str) -> String {
    format!("/proc/sys/{}", name.replace('.', "/"))
}
