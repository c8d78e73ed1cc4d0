//! The layout of the memory that the recorder shares with the code it generates.
//!
//! It is the only value of a mappable array, one for each object. Offsets are in bytes.

/// A `u32`: the object's programs run only while it is not zero.
pub const ENABLED: u32 = 0;
/// A `u32`: the process that joins the target when it calls exec, by its id in our pid namespace.
pub const AWAITED_PID: u32 = 4;

/// The kernel's highest `pid_max`, so that no setting can outgrow the table.
pub const TID_LIMIT: u32 = 1 << 22;
/// Each thread has two bits in a table, and is in the target if either is set. Programs set the
/// low one and the recorder the high one. So a program can change them by adding, which is the only
/// atomic operation of old kernels, and no carry reaches another thread's.
pub(crate) const THREAD_BITS: u32 = 2;
/// The low bit of each thread in a word.
pub(crate) const PROGRAMS_BITS: u32 = 0x5555_5555;
/// The high bit of each.
pub const RECORDERS_BITS: u32 = !PROGRAMS_BITS;
const TABLE_SIZE: u32 = TID_LIMIT * THREAD_BITS / 8;
/// The most CPUs that a kernel can be built for.
pub(crate) const CPU_LIMIT: u32 = 8192;

/// How many copies each [`Statistic`] has, so that busy CPUs seldom share a cache line.
pub(crate) const SHARDS: u32 = 64;
pub(crate) const CACHE_LINE: u32 = 64;
const EVENT_SIZE: u32 = 24;

/// The statistics that are kept for each program, as `u64`s.
#[derive(Clone, Copy, Debug)]
pub enum Statistic {
    /// How often it got past the gate.
    Runs,
    /// The samples and records that it put into a ring.
    Emitted,
    /// The samples and records that it could not put into a ring.
    Lost,
    /// Its calls of `bpf_printk`.
    Prints,
    /// The returns that it will not see, since the kernel had no room for a return probe.
    Missed,
    /// Not a count: the negated errno of a loss that was not for lack of room.
    Error,
}

/// A pid namespace, by what `stat` says of its file in `/proc/PID/ns`.
#[derive(Clone, Copy, Debug)]
pub struct PidNamespace {
    /// The device.
    pub device: u64,
    /// The inode.
    pub inode: u64,
}

/// The offsets of the parts whose size depends on the object and the target.
#[derive(Clone, Copy, Debug)]
pub struct Layout {
    /// How many programs the object has.
    pub programs: u32,
    /// One more than the highest index of an event that they write to.
    pub events: u32,
    /// Whether any of them runs only for some tasks.
    pub has_target: bool,
    /// Whether only some CPUs are recorded.
    pub has_cpus: bool,
    /// The pid namespace in which the user named the target, unless that is the initial namespace.
    pub namespace: Option<PidNamespace>,
}

impl Layout {
    /// The first copy of one of a program's statistics.
    pub(crate) fn statistic(self, program: u32, statistic: Statistic) -> u32 {
        CACHE_LINE + program * SHARDS * CACHE_LINE + statistic as u32 * 8
    }

    /// Every copy of one of a program's statistics.
    pub fn statistic_copies(self, program: u32, statistic: Statistic) -> impl Iterator<Item = u32> {
        (0..SHARDS).map(move |shard| self.statistic(program, statistic) + shard * CACHE_LINE)
    }

    /// A `u64`: how many hits were selected for an event. It is kept only for periods above 1.
    pub(crate) fn selected(self, event: u32) -> u32 {
        self.statistic(self.programs, Statistic::Runs) + event * EVENT_SIZE
    }

    /// A `u64`: how many of an event's samples were lost without the kernel counting them.
    pub fn unsent(self, event: u32) -> u32 {
        self.selected(event) + 8
    }

    /// A `u64`: how many of its payloads were too long for a sample.
    pub fn oversized(self, event: u32) -> u32 {
        self.selected(event) + 16
    }

    /// `u32`s with one bit for each CPU, which is set if the CPU is recorded.
    pub(crate) fn cpus(self) -> u32 {
        self.selected(self.events)
    }

    /// The offset of the word that holds a CPU's bit, and that bit.
    pub fn cpu_bit(self, cpu: u32) -> (u32, u32) {
        (self.cpus() + cpu % CPU_LIMIT / 32 * 4, 1 << (cpu % 32))
    }

    /// `u32`s with [`THREAD_BITS`] for each thread id.
    pub(crate) fn target(self) -> u32 {
        self.cpus() + if self.has_cpus { CPU_LIMIT / 8 } else { 0 }
    }

    /// A second table, for the threads that the user named, by their ids in [`Self::namespace`].
    pub(crate) fn named(self) -> u32 {
        self.target() + if self.namespace.is_some() { TABLE_SIZE } else { 0 }
    }

    /// The offset of the word that holds a named thread's bits, and those bits.
    pub fn target_bits(self, tid: u32) -> (u32, u32) {
        bits_in(self.named(), tid)
    }

    /// The same by the thread's id in the initial namespace.
    pub fn followed_bits(self, tid: u32) -> (u32, u32) {
        bits_in(self.target(), tid)
    }

    /// The total size in bytes.
    pub fn size(self) -> u32 {
        self.named() + if self.has_target { TABLE_SIZE } else { 0 }
    }
}

fn bits_in(table: u32, tid: u32) -> (u32, u32) {
    let first = tid % TID_LIMIT * THREAD_BITS;
    (table + first / 32 * 4, 0b11 << (first % 32))
}

/// The shared memory, as generated code refers to it.
#[derive(Clone, Copy, Debug)]
pub struct Control {
    /// The map's descriptor.
    pub map: std::os::fd::RawFd,
    /// Its layout.
    pub layout: Layout,
}
