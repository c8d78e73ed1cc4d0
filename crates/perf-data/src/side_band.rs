//! The kernel's records about tasks, mappings and loss.

use probeline_ctypes::payload::text::until_nul;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::cursor::{Cursor, Word};
use crate::error::Corruption;
use crate::kind::{self, misc};
use crate::record::Record;

pub(crate) const PROT_EXEC: u32 = 4;

/// A decoded record that is not a sample. [`crate::Origin`] decodes its trailer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "perf_event_open(2) describes each record")]
pub enum SideBand<'a> {
    /// `MMAP` or `MMAP2`.
    Mmap(Mmap<'a>),
    Comm {
        pid: i32,
        tid: i32,
        name: &'a [u8],
        exec: bool,
    },
    Fork(Task),
    Exit(Task),
    /// A full ring dropped records, of any event. The id is only that of the next event to write to
    /// the ring.
    Lost {
        id: u64,
        count: u64,
    },
    /// Samples of the record's own event that were dropped; `filtered` if on purpose.
    LostSamples {
        count: u64,
        filtered: bool,
    },
    Ksymbol {
        address: u64,
        len: u32,
        kind: u16,
        name: &'a [u8],
        removed: bool,
    },
    /// `SWITCH`, or `SWITCH_CPU_WIDE` with the pid and tid of the next or previous task.
    Switch {
        leaving: bool,
        preempted: bool,
        other: Option<[i32; 2]>,
    },
    /// The device and inode of each namespace: net, uts, ipc, pid, user, mnt and cgroup.
    Namespaces {
        pid: i32,
        tid: i32,
        links: &'a [[Word; 2]],
    },
    Cgroup {
        id: u64,
        path: &'a [u8],
    },
    BpfEvent {
        kind: u16,
        flags: u16,
        id: u32,
    },
    TextPoke {
        address: u64,
        old: &'a [u8],
        new: &'a [u8],
    },
    /// The user's frames, leaf first, of the thread's earlier samples that have this cookie.
    DeferredChain {
        cookie: u64,
        frames: &'a [Word],
    },
    /// The `bpf_metadata_` variables of a BPF program, as perf found them.
    BpfMetadata {
        program: &'a [u8],
        variables: &'a [BpfVariable],
    },
    /// A type that is not decoded.
    Other,
}

/// A variable's name and its value as text, each padded with NULs.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, Immutable)]
#[expect(missing_docs, reason = "the type's line says it")]
pub struct BpfVariable {
    pub name: [u8; 64],
    pub value: [u8; 256],
}

/// A new mapping.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[expect(missing_docs, reason = "perf_event_open(2) describes each field")]
pub struct Mmap<'a> {
    pub pid: i32,
    pub tid: i32,
    pub start: u64,
    pub len: u64,
    /// The offset in the file. For the kernel, the address of the symbol that ends `path`.
    pub pgoff: u64,
    pub path: &'a [u8],
    /// Present when it was recorded in place of the device and inode.
    pub build_id: Option<&'a [u8]>,
    /// Present in an `MMAP2` that has no build id.
    pub inode: Option<Inode>,
    /// The `PROT_` and `MAP_` bits of an `MMAP2`.
    pub protection: Option<[u32; 2]>,
    pub executable: bool,
    /// Whether this maps the kernel or a module.
    pub kernel: bool,
}

/// Which file was mapped.
#[repr(C)]
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, FromBytes, IntoBytes, Immutable,
)]
#[expect(missing_docs, reason = "perf_event_open(2) describes each field")]
pub struct Inode {
    pub major: u32,
    pub minor: u32,
    pub number: u64,
    pub generation: u64,
}

/// A task that starts or ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "perf_event_open(2) describes each field")]
pub struct Task {
    pub pid: i32,
    pub ppid: i32,
    pub tid: i32,
    pub ptid: i32,
    /// The task was found running, so its mappings are listed and are not its parent's.
    pub already_running: bool,
}

impl<'a> SideBand<'a> {
    /// Decodes `record`.
    pub fn parse(record: Record<'a>) -> Result<Self, Corruption> {
        Self::fields(record).ok_or(Corruption::ShortRecord(record.kind))
    }

    fn fields(record: Record<'a>) -> Option<Self> {
        const KSYMBOL_UNREGISTER: u16 = 1;
        let mut body = Cursor(record.body);
        let flagged = |bit: u16| record.misc & bit != 0;
        Some(match record.kind {
            kind::MMAP | kind::MMAP2 => Self::Mmap(Mmap::fields(record)?),
            kind::COMM => {
                let [pid, tid] = body.read()?;
                Self::Comm { pid, tid, name: until_nul(body.0), exec: flagged(misc::COMM_EXEC) }
            }
            kind::FORK | kind::EXIT => {
                let [pid, ppid, tid, ptid] = body.read()?;
                let task = Task { pid, ppid, tid, ptid, already_running: flagged(misc::FORK_EXEC) };
                if record.kind == kind::FORK { Self::Fork(task) } else { Self::Exit(task) }
            }
            kind::LOST => Self::Lost { id: body.read()?, count: body.read()? },
            kind::LOST_SAMPLES => {
                Self::LostSamples { count: body.read()?, filtered: flagged(misc::LOST_SAMPLES_BPF) }
            }
            kind::KSYMBOL => {
                let (address, len) = (body.read()?, body.read()?);
                let [kind, flags]: [u16; 2] = body.read()?;
                let removed = flags & KSYMBOL_UNREGISTER != 0;
                Self::Ksymbol { address, len, kind, name: until_nul(body.0), removed }
            }
            kind::SWITCH | kind::SWITCH_CPU_WIDE => Self::Switch {
                leaving: flagged(misc::SWITCH_OUT),
                preempted: flagged(misc::SWITCH_OUT_PREEMPT),
                other: if record.kind == kind::SWITCH { None } else { Some(body.read()?) },
            },
            kind::NAMESPACES => {
                let ([pid, tid], count): (_, u64) = (body.read()?, body.read()?);
                let links = body.words(count.checked_mul(2)?)?.as_chunks().0;
                Self::Namespaces { pid, tid, links }
            }
            kind::CGROUP => Self::Cgroup { id: body.read()?, path: until_nul(body.0) },
            kind::BPF_EVENT => {
                Self::BpfEvent { kind: body.read()?, flags: body.read()?, id: body.read()? }
            }
            kind::TEXT_POKE => {
                let (address, [old, new]): (_, [u16; 2]) = (body.read()?, body.read()?);
                Self::TextPoke { address, old: body.bytes(old)?, new: body.bytes(new)? }
            }
            kind::CALLCHAIN_DEFERRED => {
                let [cookie, depth] = body.read()?;
                Self::DeferredChain { cookie, frames: body.words(depth)? }
            }
            kind::BPF_METADATA => {
                const NAME_SIZE: usize = 512;
                let program = until_nul(body.bytes(NAME_SIZE)?);
                let count = body.read::<u64>()?.try_into().ok()?;
                let (variables, _) = FromBytes::ref_from_prefix_with_elems(body.0, count).ok()?;
                Self::BpfMetadata { program, variables }
            }
            _ => Self::Other,
        })
    }
}

impl<'a> Mmap<'a> {
    fn fields(record: Record<'a>) -> Option<Self> {
        let mut body = Cursor(record.body);
        let [pid, tid] = body.read()?;
        let [start, len, pgoff] = body.read()?;
        let mut mmap = Self {
            pid,
            tid,
            start,
            len,
            pgoff,
            executable: record.misc & misc::MMAP_DATA == 0,
            kernel: matches!(record.cpumode(), misc::KERNEL | misc::GUEST_KERNEL),
            ..Self::default()
        };
        if record.kind == kind::MMAP2 {
            let identity = body.bytes(24)?;
            if record.misc & misc::MMAP_BUILD_ID != 0 {
                mmap.build_id = Some(identity[4..].get(..identity[0].into())?);
            } else {
                mmap.inode = Cursor(identity).read();
            }
            let [prot, flags] = body.read()?;
            mmap.protection = Some([prot, flags]);
            mmap.executable = prot & PROT_EXEC != 0;
        }
        Some(Self { path: until_nul(body.0), ..mmap })
    }
}
