//! `perf_event_attr`: what an event is, and what its samples hold.

use bitflags::bitflags;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

/// The kernel's `perf_event_attr`, in native byte order. A union goes by its first member's name.
#[repr(C)]
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout,
)]
#[expect(missing_docs, reason = "perf_event_open(2) describes each field")]
pub struct Attr {
    /// The PMU: one of [`pmu`], or a number from sysfs.
    pub pmu: u32,
    pub size: u32,
    pub config: u64,
    /// A frequency when [`Flags::FREQ`] is set.
    pub sample_period: u64,
    pub sample_type: SampleType,
    pub read_format: ReadFormat,
    pub flags: Flags,
    pub wakeup_events: u32,
    pub bp_type: u32,
    /// Also a breakpoint's address.
    pub config1: u64,
    /// Also a breakpoint's length.
    pub config2: u64,
    pub branch_sample_type: u64,
    pub sample_regs_user: u64,
    pub sample_stack_user: u32,
    pub clockid: i32,
    pub sample_regs_intr: u64,
    pub aux_watermark: u32,
    pub sample_max_stack: u16,
    pub reserved_2: u16,
    pub aux_sample_size: u32,
    pub reserved_3: u32,
    pub sig_data: u64,
    pub config3: u64,
    pub config4: u64,
}

impl Attr {
    /// The largest attr that perf 6.1 accepts in a file: every field before `config3`.
    pub const PORTABLE_SIZE: usize = 128;

    /// The kernel's `PERF_SAMPLE_BRANCH_CALL_STACK`.
    pub const CALL_BRANCHES: u64 = 1 << 11;

    /// An event of `pmu` with nothing else set.
    pub fn new(pmu: u32, config: u64) -> Self {
        Self { pmu, config, size: Self::PORTABLE_SIZE as u32, ..Self::default() }
    }

    /// Whether this is the given one of the [`software`] events.
    pub fn is_software(&self, config: u64) -> bool {
        self.pmu == pmu::SOFTWARE && self.config == config
    }

    /// Whether it is `cpu-clock` or `task-clock`, whose periods are nanoseconds.
    pub fn is_clock(&self) -> bool {
        self.is_software(software::CPU_CLOCK) || self.is_software(software::TASK_CLOCK)
    }

    /// Whether this is a software event that counts occurrences. Newer kernels prepare one sample
    /// for all such events that fire together, so it has the id of the first, whoever opened that.
    pub fn shares_samples(&self) -> bool {
        self.pmu == pmu::SOFTWARE
            && (software::TASK_CLOCK + 1..software::DUMMY).contains(&self.config)
    }

    /// Whether its samples' branches are the calls that have not returned: `--call-graph lbr`.
    pub fn has_call_branches(&self) -> bool {
        self.sample_type.contains(SampleType::BRANCH_STACK)
            && self.branch_sample_type & Self::CALL_BRANCHES != 0
    }

    /// The `precise_ip` level, from 0 to 3. A higher one asks for less skid.
    pub fn precise_ip(&self) -> u8 {
        ((self.flags & Flags::PRECISE_IP).bits() >> PRECISE_IP_SHIFT) as u8
    }

    /// Sets [`Self::precise_ip`].
    pub fn set_precise_ip(&mut self, level: u8) {
        let bits = Flags::from_bits_retain(u64::from(level) << PRECISE_IP_SHIFT);
        self.flags = (self.flags - Flags::PRECISE_IP) | (bits & Flags::PRECISE_IP);
    }
}

const PRECISE_IP_SHIFT: u32 = 15;

/// The fixed values of [`Attr::pmu`].
#[expect(missing_docs, reason = "the kernel's PERF_TYPE_* names")]
pub mod pmu {
    pub const HARDWARE: u32 = 0;
    pub const SOFTWARE: u32 = 1;
    pub const TRACEPOINT: u32 = 2;
    pub const HW_CACHE: u32 = 3;
    pub const RAW: u32 = 4;
    pub const BREAKPOINT: u32 = 5;
}

/// The software events that get special treatment, by [`Attr::config`].
#[expect(missing_docs, reason = "the kernel's PERF_COUNT_SW_* names")]
pub mod software {
    pub const CPU_CLOCK: u64 = 0;
    pub const TASK_CLOCK: u64 = 1;
    /// All page faults, the minor ones and the major ones.
    pub const FAULTS: [u64; 3] = [2, 5, 6];
    pub const DUMMY: u64 = 9;
    pub const BPF_OUTPUT: u64 = 10;
}

/// Defines a set of flags that can be a field of [`Attr`], with each flag documented by its name.
macro_rules! bits {
    ($(#[$doc:meta])* $set:ident: $($name:ident = $mask:expr),+ $(,)?) => {
        $(#[$doc])*
        #[repr(transparent)]
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
        pub struct $set(u64);

        bitflags! {
            impl $set: u64 {
                $(#[doc = concat!("The kernel's `", stringify!($name), "`.")] const $name = $mask;)+
            }
        }
    };
}

bits! {
    /// The fields of a sample.
    SampleType:
    IP = 1 << 0,
    TID = 1 << 1,
    TIME = 1 << 2,
    ADDR = 1 << 3,
    READ = 1 << 4,
    CALLCHAIN = 1 << 5,
    ID = 1 << 6,
    CPU = 1 << 7,
    PERIOD = 1 << 8,
    STREAM_ID = 1 << 9,
    RAW = 1 << 10,
    BRANCH_STACK = 1 << 11,
    REGS_USER = 1 << 12,
    STACK_USER = 1 << 13,
    WEIGHT = 1 << 14,
    DATA_SRC = 1 << 15,
    IDENTIFIER = 1 << 16,
    TRANSACTION = 1 << 17,
    REGS_INTR = 1 << 18,
    PHYS_ADDR = 1 << 19,
    AUX = 1 << 20,
    CGROUP = 1 << 21,
    DATA_PAGE_SIZE = 1 << 22,
    CODE_PAGE_SIZE = 1 << 23,
    WEIGHT_STRUCT = 1 << 24,
}

bits! {
    /// What reading an event returns beside its count.
    ReadFormat:
    TOTAL_TIME_ENABLED = 1 << 0,
    TOTAL_TIME_RUNNING = 1 << 1,
    ID = 1 << 2,
    GROUP = 1 << 3,
    LOST = 1 << 4,
}

bits! {
    /// The attr's bit-fields.
    Flags:
    DISABLED = 1 << 0,
    INHERIT = 1 << 1,
    PINNED = 1 << 2,
    EXCLUSIVE = 1 << 3,
    EXCLUDE_USER = 1 << 4,
    EXCLUDE_KERNEL = 1 << 5,
    EXCLUDE_HV = 1 << 6,
    EXCLUDE_IDLE = 1 << 7,
    MMAP = 1 << 8,
    COMM = 1 << 9,
    FREQ = 1 << 10,
    INHERIT_STAT = 1 << 11,
    ENABLE_ON_EXEC = 1 << 12,
    TASK = 1 << 13,
    WATERMARK = 1 << 14,
    PRECISE_IP = 3 << PRECISE_IP_SHIFT,
    MMAP_DATA = 1 << 17,
    SAMPLE_ID_ALL = 1 << 18,
    EXCLUDE_HOST = 1 << 19,
    EXCLUDE_GUEST = 1 << 20,
    EXCLUDE_CALLCHAIN_KERNEL = 1 << 21,
    EXCLUDE_CALLCHAIN_USER = 1 << 22,
    MMAP2 = 1 << 23,
    COMM_EXEC = 1 << 24,
    USE_CLOCKID = 1 << 25,
    CONTEXT_SWITCH = 1 << 26,
    WRITE_BACKWARD = 1 << 27,
    NAMESPACES = 1 << 28,
    KSYMBOL = 1 << 29,
    BPF_EVENT = 1 << 30,
    AUX_OUTPUT = 1 << 31,
    CGROUP = 1 << 32,
    TEXT_POKE = 1 << 33,
    BUILD_ID = 1 << 34,
    INHERIT_THREAD = 1 << 35,
    REMOVE_ON_EXEC = 1 << 36,
    SIGTRAP = 1 << 37,
    DEFER_CALLCHAIN = 1 << 38,
    DEFER_OUTPUT = 1 << 39,
}
