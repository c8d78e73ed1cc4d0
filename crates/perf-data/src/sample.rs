//! The fields of a sample, and the trailer that other records carry.

use crate::attr::{Attr, Flags, ReadFormat, SampleType};
use crate::cursor::{Cursor, Word};
use crate::error::Corruption;
use crate::kind::{self, CutMark};
use crate::record::Record;

const BRANCH_HW_INDEX: u64 = 1 << 17;
const BRANCH_COUNTERS: u64 = 1 << 19;

/// The markers in a call chain that say whose addresses follow.
#[expect(missing_docs, reason = "the kernel's PERF_CONTEXT_* names")]
pub mod context {
    pub const HV: u64 = -32_i64 as u64;
    pub const KERNEL: u64 = -128_i64 as u64;
    pub const USER: u64 = -512_i64 as u64;
    /// Not addresses but a cookie follows, and a later record with that cookie has the user's frames.
    pub const USER_DEFERRED: u64 = -640_i64 as u64;
    /// Every value from here up is a marker.
    pub const MAX: u64 = -4095_i64 as u64;

    /// The mode of the addresses that follow a marker.
    #[inline]
    pub fn cpumode(marker: u64) -> u16 {
        use crate::kind::misc;
        match marker {
            KERNEL => misc::KERNEL,
            USER => misc::USER,
            _ => misc::HYPERVISOR,
        }
    }
}

/// A decoded sample. A field that was not sampled is zero or empty, unless it says otherwise.
#[derive(Clone, Copy, Debug, Default)]
#[expect(missing_docs, reason = "perf_event_open(2) describes each field")]
pub struct Sample<'a> {
    pub cpumode: u16,
    /// Present if the recorder could not finish its call chain.
    pub cut: Option<CutMark>,
    pub origin: Origin,
    pub ip: u64,
    pub addr: u64,
    /// The attr's period when none was sampled.
    pub period: u64,
    pub counts: ReadValues<'a>,
    /// Leaf first, with [`context`] markers.
    pub callchain: &'a [Word],
    /// The payload, with the kernel's padding.
    pub raw: &'a [u8],
    /// The source, target and flags of each branch, which [`crate::Branch`] decodes.
    pub branches: &'a [[Word; 3]],
    pub user_regs: Registers<'a>,
    /// The part of the copy that the kernel filled, from the stack pointer up.
    pub user_stack: &'a [u8],
    pub weight: u64,
    pub data_src: u64,
    pub transaction: u64,
    pub intr_regs: Registers<'a>,
    pub phys_addr: u64,
    pub cgroup: u64,
    pub data_page_size: u64,
    pub code_page_size: u64,
    pub aux: &'a [u8],
}

/// The task, time, event and CPU of a record: the kernel's `sample_id`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Origin {
    /// −1 if not sampled.
    pub pid: i32,
    /// −1 if not sampled.
    pub tid: i32,
    /// In nanoseconds.
    pub time: u64,
    /// The id of the event's descriptor.
    pub id: u64,
    /// The id of the inherited copy of that descriptor.
    pub stream_id: u64,
    /// −1 if not sampled.
    pub cpu: i32,
}

impl Default for Origin {
    fn default() -> Self {
        Self { pid: -1, tid: -1, time: 0, id: 0, stream_id: 0, cpu: -1 }
    }
}

/// Sampled registers.
#[derive(Clone, Copy, Debug, Default)]
pub struct Registers<'a> {
    /// 1 for a 32-bit task, 2 for a 64-bit one, 0 if there are no registers.
    pub abi: u64,
    /// A bit for each of `values`, by the architecture's perf register numbers.
    pub mask: u64,
    /// Lowest number first.
    pub values: &'a [Word],
}

/// The counter values of `PERF_SAMPLE_READ`: the event's own, or its whole group's.
#[derive(Clone, Copy, Debug, Default)]
pub struct ReadValues<'a> {
    words: &'a [Word],
    stride: usize,
    id_at: Option<usize>,
}

/// One counter's running total.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Count {
    /// The total so far.
    pub value: u64,
    /// The counter's descriptor, if the read format has ids.
    pub id: Option<u64>,
}

impl<'a> Sample<'a> {
    /// Decodes a [`kind::SAMPLE`] record of the event that `attr` describes.
    #[inline]
    pub fn parse(record: Record<'a>, attr: &Attr) -> Result<Self, Corruption> {
        Self::fields(record, attr).ok_or(Corruption::ShortRecord(kind::SAMPLE))
    }

    /// The cookie of the record that has the user's part of the call chain, if that is deferred.
    #[inline]
    pub fn deferred_cookie(&self) -> Option<u64> {
        let [marker, cookie] = self.callchain.last_chunk()?;
        (marker.get() == context::USER_DEFERRED).then_some(cookie.get())
    }

    /// The pid and tid of such a record, without decoding the rest.
    #[inline]
    pub fn task_of(record: Record<'_>, attr: &Attr) -> Result<[i32; 2], Corruption> {
        if !attr.sample_type.contains(SampleType::TID) {
            return Ok([-1, -1]);
        }
        let start = size_of_fields(attr, SampleType::IDENTIFIER | SampleType::IP);
        let task = record.body.get(start..).and_then(|rest| Cursor(rest).read());
        task.ok_or(Corruption::ShortRecord(kind::SAMPLE))
    }

    #[inline]
    fn fields(record: Record<'a>, attr: &Attr) -> Option<Self> {
        let has = |field| attr.sample_type.intersects(field);
        let mut body = Cursor(record.body);
        let mut sample =
            Self { cpumode: record.cpumode(), cut: CutMark::of(record.misc), ..Self::default() };

        sample.origin.id = body.read_if(has(SampleType::IDENTIFIER))?;
        sample.ip = body.read_if(has(SampleType::IP))?;
        sample.origin.read_task_and_time(&mut body, attr)?;
        sample.addr = body.read_if(has(SampleType::ADDR))?;
        sample.origin.read_ids_and_cpu(&mut body, attr)?;
        sample.period = if has(SampleType::PERIOD) { body.read()? } else { attr.sample_period };
        if has(SampleType::READ) {
            sample.counts = ReadValues::read(&mut body, attr.read_format)?;
        }
        let depth = body.read_if(has(SampleType::CALLCHAIN))?;
        sample.callchain = body.words(depth)?;
        let raw_len: u32 = body.read_if(has(SampleType::RAW))?;
        sample.raw = body.bytes(raw_len)?;
        if has(SampleType::BRANCH_STACK) {
            let count: u64 = body.read()?;
            body.read_if::<u64>(attr.branch_sample_type & BRANCH_HW_INDEX != 0)?;
            sample.branches = body.words(count.checked_mul(3)?)?.as_chunks().0;
            if attr.branch_sample_type & BRANCH_COUNTERS != 0 {
                body.words(count)?;
            }
        }
        if has(SampleType::REGS_USER) {
            sample.user_regs = Registers::read(&mut body, attr.sample_regs_user)?;
        }
        let stack_len: u64 = body.read_if(has(SampleType::STACK_USER))?;
        let mut stack = Cursor(body.bytes(stack_len)?);
        sample.user_stack = stack.bytes(body.read_if::<u64>(stack_len != 0)?)?;
        sample.weight = body.read_if(has(SampleType::WEIGHT | SampleType::WEIGHT_STRUCT))?;
        sample.data_src = body.read_if(has(SampleType::DATA_SRC))?;
        sample.transaction = body.read_if(has(SampleType::TRANSACTION))?;
        if has(SampleType::REGS_INTR) {
            sample.intr_regs = Registers::read(&mut body, attr.sample_regs_intr)?;
        }
        sample.phys_addr = body.read_if(has(SampleType::PHYS_ADDR))?;
        sample.cgroup = body.read_if(has(SampleType::CGROUP))?;
        sample.data_page_size = body.read_if(has(SampleType::DATA_PAGE_SIZE))?;
        sample.code_page_size = body.read_if(has(SampleType::CODE_PAGE_SIZE))?;
        let aux_len: u64 = body.read_if(has(SampleType::AUX))?;
        sample.aux = body.bytes(aux_len)?;
        Some(sample)
    }
}

impl Origin {
    /// Decodes the trailer of a record that is not a sample. The recorder's own have none.
    pub fn from_trailer(record: Record<'_>, attr: &Attr) -> Result<Self, Corruption> {
        if !record.is_from_kernel() {
            return Ok(Self::default());
        }
        Self::trailer(record.body, attr).ok_or(Corruption::ShortRecord(record.kind))
    }

    fn trailer(body: &[u8], attr: &Attr) -> Option<Self> {
        let mut origin = Self::default();
        if attr.flags.contains(Flags::SAMPLE_ID_ALL) {
            let mut trailer = Cursor(&body[body.len().checked_sub(trailer_size(attr))?..]);
            origin.read_task_and_time(&mut trailer, attr)?;
            origin.read_ids_and_cpu(&mut trailer, attr)?;
            if attr.sample_type.contains(SampleType::IDENTIFIER) {
                origin.id = trailer.read()?;
            }
        }
        Some(origin)
    }

    #[inline]
    fn read_task_and_time(&mut self, fields: &mut Cursor<'_>, attr: &Attr) -> Option<()> {
        if attr.sample_type.contains(SampleType::TID) {
            [self.pid, self.tid] = fields.read()?;
        }
        self.time = fields.read_if(attr.sample_type.contains(SampleType::TIME))?;
        Some(())
    }

    #[inline]
    fn read_ids_and_cpu(&mut self, fields: &mut Cursor<'_>, attr: &Attr) -> Option<()> {
        if attr.sample_type.contains(SampleType::ID) {
            self.id = fields.read()?;
        }
        self.stream_id = fields.read_if(attr.sample_type.contains(SampleType::STREAM_ID))?;
        if attr.sample_type.contains(SampleType::CPU) {
            [self.cpu, _] = fields.read()?;
        }
        Some(())
    }
}

/// The size of the trailer on the event's records, if its attr asks for one.
fn trailer_size(attr: &Attr) -> usize {
    use SampleType as S;
    size_of_fields(attr, S::TID | S::TIME | S::ID | S::STREAM_ID | S::CPU | S::IDENTIFIER)
}

/// The bytes taken by those of the one-word `fields` that `attr` samples.
pub(crate) fn size_of_fields(attr: &Attr, fields: SampleType) -> usize {
    8 * (attr.sample_type & fields).bits().count_ones() as usize
}

impl Record<'_> {
    /// The time of a kernel record of the event with this attr, read without decoding the rest. It
    /// is 0 if the record has no time, and `None` if the record is too short.
    #[inline]
    pub fn time(self, attr: &Attr) -> Option<u64> {
        use SampleType as S;
        // Without trailers, the other records have no times to be sorted by, so samples must stay
        // in stored order too.
        if !attr.sample_type.contains(S::TIME) || !attr.flags.contains(Flags::SAMPLE_ID_ALL) {
            return Some(0);
        }
        let start = if self.kind == kind::SAMPLE {
            size_of_fields(attr, S::IDENTIFIER | S::IP | S::TID)
        } else {
            self.body.len().checked_sub(trailer_size(attr))? + size_of_fields(attr, S::TID)
        };
        Cursor(self.body.get(start..)?).read()
    }
}

impl<'a> Registers<'a> {
    fn read(body: &mut Cursor<'a>, mask: u64) -> Option<Self> {
        let abi = body.read()?;
        let mask = if abi == 0 { 0 } else { mask };
        Some(Self { abi, mask, values: body.words(mask.count_ones().into())? })
    }
}

impl<'a> ReadValues<'a> {
    fn read(body: &mut Cursor<'a>, format: ReadFormat) -> Option<Self> {
        let words = |fields: ReadFormat| (format & fields).bits().count_ones() as usize;
        let times = words(ReadFormat::TOTAL_TIME_ENABLED | ReadFormat::TOTAL_TIME_RUNNING);
        // A group has its times once, in front; a lone counter has them after its value.
        let (count, own_times) = if format.contains(ReadFormat::GROUP) {
            let count: u64 = body.read()?;
            body.words(times as u64)?;
            (count, 0)
        } else {
            (1, times)
        };
        let stride = 1 + own_times + words(ReadFormat::ID | ReadFormat::LOST);
        Some(Self {
            words: body.words(count.checked_mul(stride as u64)?)?,
            stride,
            id_at: format.contains(ReadFormat::ID).then_some(1 + own_times),
        })
    }

    /// Where each counter's value and id are in `body`, the sample's that these were decoded from.
    pub(crate) fn offsets_in(self, body: &[u8]) -> impl Iterator<Item = [usize; 2]> + use<'a> {
        let start = body.as_ptr().addr();
        self.words.chunks_exact(self.stride.max(1)).filter_map(move |words| {
            Some([0, self.id_at?].map(|index| words[index..].as_ptr().addr() - start))
        })
    }

    /// Each counter, leader first.
    pub fn iter(self) -> impl Iterator<Item = Count> + 'a {
        self.words.chunks_exact(self.stride.max(1)).map(move |words| Count {
            value: words[0].get(),
            id: self.id_at.map(|index| words[index].get()),
        })
    }
}
