//! The terms of a sample filter, and where their values are.

use probeline_perf_data::Sample;
use probeline_perf_data::attr::SampleType;

/// A 64-bit value that a sample, or the thread that it interrupts, has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "perf_event_open(2) describes a sample's fields")]
pub enum Word {
    Ip,
    Period,
    Address,
    Cpu,
    Pid,
    Tid,
    Time,
    Id,
    Weight,
    DataSource,
    Transaction,
    PhysicalAddress,
    Cgroup,
    DataPageSize,
    CodePageSize,
    Uid,
    Gid,
    /// The first 8 bytes of the thread's name.
    NameStart,
    /// The last 8 bytes of the thread's name.
    NameEnd,
}

impl Word {
    /// How many there are. As numbers, they are all below this.
    pub const COUNT: usize = Self::NameEnd as usize + 1;

    /// The word with this number.
    pub fn numbered(number: usize) -> Option<Self> {
        let mut all = TERMS.iter().map(|term| term.word).chain([Self::NameEnd]);
        all.find(|&word| word as usize == number)
    }

    /// The sample field that an event must record for this word to be in its samples.
    pub fn field(self) -> SampleType {
        match self {
            Self::Ip => SampleType::IP,
            Self::Address => SampleType::ADDR,
            Self::Cpu => SampleType::CPU,
            Self::Pid | Self::Tid => SampleType::TID,
            Self::Time => SampleType::TIME,
            Self::Id => SampleType::IDENTIFIER,
            Self::Weight => SampleType::WEIGHT_STRUCT,
            Self::DataSource => SampleType::DATA_SRC,
            Self::Transaction => SampleType::TRANSACTION,
            Self::PhysicalAddress => SampleType::PHYS_ADDR,
            Self::Cgroup => SampleType::CGROUP,
            Self::DataPageSize => SampleType::DATA_PAGE_SIZE,
            Self::CodePageSize => SampleType::CODE_PAGE_SIZE,
            Self::NameStart | Self::NameEnd => SampleType::TID | SampleType::TIME,
            // A period that is not sampled is fixed, and sampling it would change the rate.
            Self::Period | Self::Uid | Self::Gid => SampleType::empty(),
        }
    }

    /// Its value, if samples hold it.
    pub fn of(self, sample: &Sample) -> Option<u64> {
        let unsigned = |number: i32| u64::from(number as u32);
        Some(match self {
            Self::Ip => sample.ip,
            Self::Period => sample.period,
            Self::Address => sample.addr,
            Self::Cpu => unsigned(sample.origin.cpu),
            Self::Pid => unsigned(sample.origin.pid),
            Self::Tid => unsigned(sample.origin.tid),
            Self::Time => sample.origin.time,
            Self::Id => sample.origin.id,
            Self::Weight => sample.weight,
            Self::DataSource => sample.data_src,
            Self::Transaction => sample.transaction,
            Self::PhysicalAddress => sample.phys_addr,
            Self::Cgroup => sample.cgroup,
            Self::DataPageSize => sample.data_page_size,
            Self::CodePageSize => sample.code_page_size,
            Self::Uid | Self::Gid | Self::NameStart | Self::NameEnd => return None,
        })
    }
}

/// A name for some bits of a word.
#[derive(Debug, PartialEq, Eq)]
pub struct Term {
    /// What the user types.
    pub name: &'static str,
    /// Where its value is.
    pub word: Word,
    /// The bits, which need not be neighbours.
    pub mask: u64,
    pub(super) constants: &'static [(&'static str, u64)],
}

impl Term {
    const fn whole(name: &'static str, word: Word) -> Self {
        Self { name, word, mask: u64::MAX, constants: &[] }
    }

    const fn weight(name: &'static str, mask: u64) -> Self {
        Self { name, word: Word::Weight, mask, constants: &[] }
    }

    const fn memory(name: &'static str, mask: u64, values: &'static [(&'static str, u64)]) -> Self {
        Self { name, word: Word::DataSource, mask, constants: values }
    }

    fn positions(&self) -> impl Iterator<Item = (u32, u32)> {
        (0..).zip((0..u64::BITS).filter(|position| self.mask >> position & 1 != 0))
    }

    /// The term's value in `word`.
    pub fn extract(&self, word: u64) -> u64 {
        if self.mask == u64::MAX {
            return word;
        }
        self.positions().map(|(bit, position)| (word >> position & 1) << bit).sum()
    }

    /// The word in which the term has as many of the bits of `value` as it has room for.
    pub(crate) fn deposit(&self, value: u64) -> u64 {
        self.positions().map(|(bit, position)| (value >> bit & 1) << position).sum()
    }
}

const OPERATIONS: &[(&str, u64)] =
    &[("na", 1), ("load", 2), ("store", 4), ("pfetch", 8), ("exec", 16)];
const LEVELS: &[(&str, u64)] = &[
    ("l1", 1),
    ("l2", 2),
    ("l3", 3),
    ("l4", 4),
    ("cxl", 9),
    ("io", 10),
    ("any_cache", 11),
    ("lfb", 12),
    ("ram", 13),
    ("pmem", 14),
    ("na", 15),
];
const SNOOPS: &[(&str, u64)] =
    &[("na", 1), ("none", 2), ("hit", 4), ("miss", 8), ("hitm", 16), ("fwd", 32), ("peer", 64)];
const TLBS: &[(&str, u64)] = &[
    ("na", 1),
    ("any_hit", 2),
    ("any_miss", 4),
    ("l1_hit", 10),
    ("l1_miss", 12),
    ("l2_hit", 18),
    ("l2_miss", 20),
    ("walk", 32),
    ("os", 64),
    ("fault", 64),
];
const HOPS: &[(&str, u64)] = &[("hops0", 1), ("hops1", 2), ("hops2", 3), ("hops3", 4)];

/// Every term.
pub static TERMS: [Term; 32] = [
    Term::whole("ip", Word::Ip),
    Term::whole("period", Word::Period),
    Term::whole("addr", Word::Address),
    Term::whole("cpu", Word::Cpu),
    Term::whole("pid", Word::Pid),
    Term::whole("tid", Word::Tid),
    Term::whole("comm", Word::NameStart),
    Term::whole("uid", Word::Uid),
    Term::whole("gid", Word::Gid),
    Term::whole("cgroup", Word::Cgroup),
    Term::whole("time", Word::Time),
    Term::whole("id", Word::Id),
    Term::whole("txn", Word::Transaction),
    Term::whole("phys_addr", Word::PhysicalAddress),
    Term::whole("data_pgsz", Word::DataPageSize),
    Term::whole("code_pgsz", Word::CodePageSize),
    Term::weight("weight", 0xffff_ffff),
    Term::weight("weight1", 0xffff_ffff),
    Term::weight("weight2", 0xffff << 32),
    Term::weight("ins_lat", 0xffff << 32),
    Term::weight("weight3", 0xffff << 48),
    Term::weight("p_stage_cyc", 0xffff << 48),
    Term::weight("retire_lat", 0xffff << 48),
    Term::memory("mem_op", 0x1f, OPERATIONS),
    Term::memory("mem_lvl", 0xf << 33, LEVELS),
    Term::memory("mem_lvlnum", 0xf << 33, LEVELS),
    Term::memory("mem_snoop", 0x1f << 19 | 3 << 38, SNOOPS),
    Term::memory("mem_remote", 1 << 37, &[("remote", 1)]),
    Term::memory("mem_lock", 3 << 24, &[("na", 1), ("locked", 2)]),
    Term::memory("mem_dtlb", 0x7f << 26, TLBS),
    Term::memory("mem_blk", 7 << 40, &[("na", 1), ("by_data", 2), ("by_addr", 4)]),
    Term::memory("mem_hops", 7 << 43, HOPS),
];
