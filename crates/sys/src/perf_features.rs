//! The parts of an attr that only some kernels know.

use probeline_perf_data::attr::{Attr, Flags, ReadFormat, SampleType, pmu, software};
use rustix::io::Errno;

use crate::perf_event::{ANY_CPU, PerfEvent};

/// The kernel's `PERF_SAMPLE_BRANCH_PRIV_SAVE`.
const BRANCH_PRIVILEGE: u64 = 1 << 18;

/// Something that an attr can ask for, and that a kernel may lack.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "`name` gives the kernel's name for each")]
pub enum PerfFeature {
    LostCounts,
    BuildIds,
    WeightStruct,
    DataPageSize,
    CodePageSize,
    BranchPrivilege,
    Config3,
    Config4,
}

impl PerfFeature {
    /// Every one of them.
    pub const ALL: [Self; 8] = [
        Self::LostCounts,
        Self::BuildIds,
        Self::WeightStruct,
        Self::DataPageSize,
        Self::CodePageSize,
        Self::BranchPrivilege,
        Self::Config3,
        Self::Config4,
    ];

    /// What the kernel calls it.
    pub fn name(self) -> &'static str {
        match self {
            Self::LostCounts => "PERF_FORMAT_LOST",
            Self::BuildIds => "perf_event_attr.build_id",
            Self::WeightStruct => "PERF_SAMPLE_WEIGHT_STRUCT",
            Self::DataPageSize => "PERF_SAMPLE_DATA_PAGE_SIZE",
            Self::CodePageSize => "PERF_SAMPLE_CODE_PAGE_SIZE",
            Self::BranchPrivilege => "PERF_SAMPLE_BRANCH_PRIV_SAVE",
            Self::Config3 => "perf_event_attr.config3",
            Self::Config4 => "perf_event_attr.config4",
        }
    }

    /// Whether `attr` asks for it.
    pub fn is_used_by(self, attr: &Attr) -> bool {
        self.added_to(*attr) == *attr
    }

    /// Asks the kernel, by opening events that never run.
    pub fn is_missing(self) -> bool {
        let is_refused = |attr| {
            let error = PerfEvent::open(&attr, Some(0), ANY_CPU, None).err();
            matches!(
                error.and_then(|it| Errno::from_io_error(&it)),
                Some(Errno::INVAL | Errno::TOOBIG)
            )
        };
        let flags = Flags::DISABLED | Flags::EXCLUDE_KERNEL | Flags::EXCLUDE_HV;
        let plain = Attr { flags, ..Attr::new(pmu::SOFTWARE, software::DUMMY) };
        is_refused(self.added_to(plain)) && !is_refused(plain)
    }

    fn added_to(self, mut attr: Attr) -> Attr {
        match self {
            Self::LostCounts => attr.read_format |= ReadFormat::LOST,
            Self::BuildIds => attr.flags |= Flags::BUILD_ID,
            Self::WeightStruct => attr.sample_type |= SampleType::WEIGHT_STRUCT,
            Self::DataPageSize => attr.sample_type |= SampleType::DATA_PAGE_SIZE,
            Self::CodePageSize => attr.sample_type |= SampleType::CODE_PAGE_SIZE,
            Self::BranchPrivilege => {
                attr.sample_type |= SampleType::BRANCH_STACK;
                attr.branch_sample_type |= BRANCH_PRIVILEGE;
            }
            Self::Config3 => attr.config3 = attr.config3.max(1),
            Self::Config4 => attr.config4 = attr.config4.max(1),
        }
        attr
    }
}
