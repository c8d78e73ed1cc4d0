//! The type and `misc` fields of a record's header. Only the types that are used have constants.
#![expect(missing_docs, reason = "the PERF_RECORD_* names of the kernel and of perf")]

pub const MMAP: u32 = 1;
pub const LOST: u32 = 2;
pub const COMM: u32 = 3;
pub const EXIT: u32 = 4;
pub const THROTTLE: u32 = 5;
pub const FORK: u32 = 7;
pub const READ: u32 = 8;
pub const SAMPLE: u32 = 9;
pub const MMAP2: u32 = 10;
pub const AUX: u32 = 11;
pub const LOST_SAMPLES: u32 = 13;
pub const SWITCH: u32 = 14;
pub const SWITCH_CPU_WIDE: u32 = 15;
pub const NAMESPACES: u32 = 16;
pub const KSYMBOL: u32 = 17;
pub const BPF_EVENT: u32 = 18;
pub const CGROUP: u32 = 19;
pub const TEXT_POKE: u32 = 20;
pub const CALLCHAIN_DEFERRED: u32 = 22;

// From here on the types are the recorder's own, and have no trailer.
pub const HEADER_ATTR: u32 = 64;
pub const HEADER_EVENT_TYPE: u32 = 65;
pub const HEADER_TRACING_DATA: u32 = 66;
pub const HEADER_BUILD_ID: u32 = 67;
pub const FINISHED_ROUND: u32 = 68;
pub const AUXTRACE: u32 = 71;
pub const EVENT_UPDATE: u32 = 78;
pub const HEADER_FEATURE: u32 = 80;
pub const COMPRESSED: u32 = 81;
pub const FINISHED_INIT: u32 = 82;
pub const COMPRESSED2: u32 = 83;
pub const BPF_METADATA: u32 = 84;

/// perf's name for a type, without its `PERF_RECORD_`.
pub fn name(kind: u32) -> Option<&'static str> {
    const KERNEL: &str = "MMAP LOST COMM EXIT THROTTLE UNTHROTTLE FORK READ SAMPLE MMAP2 AUX \
        ITRACE_START LOST_SAMPLES SWITCH SWITCH_CPU_WIDE NAMESPACES KSYMBOL BPF_EVENT CGROUP \
        TEXT_POKE AUX_OUTPUT_HW_ID CALLCHAIN_DEFERRED";
    const RECORDER: &str = "ATTR EVENT_TYPE TRACING_DATA BUILD_ID FINISHED_ROUND ID_INDEX \
        AUXTRACE_INFO AUXTRACE AUXTRACE_ERROR THREAD_MAP CPU_MAP STAT_CONFIG STAT STAT_ROUND \
        EVENT_UPDATE TIME_CONV FEATURE COMPRESSED FINISHED_INIT COMPRESSED2 BPF_METADATA";
    let (names, first) = if kind < HEADER_ATTR { (KERNEL, MMAP) } else { (RECORDER, HEADER_ATTR) };
    names.split(' ').nth(kind.checked_sub(first)? as usize)
}

/// Bits of `misc`. The high ones mean different things in different record types.
pub mod misc {
    pub const CPUMODE_MASK: u16 = 7;
    pub const KERNEL: u16 = 1;
    pub const USER: u16 = 2;
    pub const HYPERVISOR: u16 = 3;
    pub const GUEST_KERNEL: u16 = 4;
    pub const GUEST_USER: u16 = 5;

    pub const MMAP_DATA: u16 = 1 << 13;
    pub const COMM_EXEC: u16 = 1 << 13;
    /// On a synthesized FORK: the child does not share its parent's mappings.
    pub const FORK_EXEC: u16 = 1 << 13;
    pub const SWITCH_OUT: u16 = 1 << 13;
    pub const SWITCH_OUT_PREEMPT: u16 = 1 << 14;
    pub const MMAP_BUILD_ID: u16 = 1 << 14;
    /// On a build-id entry: its length byte is valid.
    pub const BUILD_ID_SIZE: u16 = 1 << 15;
    /// On LOST_SAMPLES: a BPF filter dropped them on purpose.
    pub const LOST_SAMPLES_BPF: u16 = 1 << 15;
}

/// Why the recorder could not finish a chain.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum CutMark {
    /// It has as many frames as were asked for, or as a sample can hold.
    FrameLimit = 1,
    /// It goes on past the copy of the stack, in code that keeps no frame pointer.
    EndOfCopy = 2,
    /// The kernel could not copy the stack.
    Unreadable = 3,
    /// It leads into code whose file or unwind table is missing.
    NoWayOn = 4,
    /// It stands for several paths, and ends where they part.
    Merged = 5,
    /// No copy of its stack has reached the recorder.
    NoCopy = 6,
}

impl CutMark {
    /// A mark is in three bits of a sample's `misc`, which the kernel leaves zero and perf ignores.
    const SHIFT: u16 = 8;

    pub(crate) fn bits(self) -> u16 {
        (self as u16) << Self::SHIFT
    }

    /// The mark in a sample's `misc`.
    #[inline]
    pub fn of(misc: u16) -> Option<Self> {
        match misc >> Self::SHIFT & 7 {
            0 => None,
            1 => Some(Self::FrameLimit),
            2 => Some(Self::EndOfCopy),
            3 => Some(Self::Unreadable),
            5 => Some(Self::Merged),
            6 => Some(Self::NoCopy),
            _ => Some(Self::NoWayOn),
        }
    }
}
