//! The numbers of a recording's feature sections.
#![expect(missing_docs, reason = "perf's HEADER_* names")]

pub const CHECKPOINT: u8 = 0;
pub const TRACING_DATA: u8 = 1;
pub const BUILD_ID: u8 = 2;
pub const HOSTNAME: u8 = 3;
pub const OSRELEASE: u8 = 4;
pub const VERSION: u8 = 5;
pub const ARCH: u8 = 6;
pub const NRCPUS: u8 = 7;
pub const CPUDESC: u8 = 8;
pub const CPUID: u8 = 9;
pub const TOTAL_MEM: u8 = 10;
pub const CMDLINE: u8 = 11;
pub const EVENT_DESC: u8 = 12;
pub const BRANCH_STACK: u8 = 15;
pub const PMU_MAPPINGS: u8 = 16;
pub const GROUP_DESC: u8 = 17;
pub const AUXTRACE: u8 = 18;
pub const SAMPLE_TIME: u8 = 21;
pub const CLOCKID: u8 = 23;
pub const DIR_FORMAT: u8 = 24;
pub const COMPRESSED: u8 = 27;
pub const CPU_PMU_CAPS: u8 = 28;
pub const CLOCK_DATA: u8 = 29;
pub const PMU_CAPS: u8 = 31;
/// For perf 6, a feature of this number ends the list in a pipe.
pub const LAST: u8 = 32;
