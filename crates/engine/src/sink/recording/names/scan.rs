//! What the records of a finished file refer to.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use probeline_analysis::Process;
use probeline_analysis::state::{VDSO_PATH, is_code_in_file, is_generated_code};
use probeline_host::diagnostics::warn;
use probeline_host::mapped::Mappers;
use probeline_perf_data::kind::misc;
use probeline_perf_data::{
    Corruption, Inode, Metadata, Mmap, RawRecording, Record, Sample, SideBand, Task, context, kind,
};
use probeline_sys::mapped_file::MappedFile;
use rustc_hash::FxHashSet;

use crate::sink::recording::kernel_addresses::KernelAddresses;

/// How much of the file is in our memory at a time.
const WINDOW: usize = 1 << 20;
/// User addresses are noted by blocks of 256 bytes, which is about the size of a function.
const BLOCK_BITS: u32 = 8;

#[derive(Default)]
pub(super) struct RecordScan {
    /// Each event's number of samples, up to the last event that has any.
    pub samples: Vec<u64>,
    pub kernel: KernelAddresses,
    /// The blocks that samples lie in, in any process. Address randomisation keeps processes apart well
    /// enough, and a mistake only keeps more than is needed.
    blocks: FxHashSet<u64>,
    sorted_blocks: Vec<u64>,
    has_copied_stacks: bool,
    code: CodeFilter,
    files: BTreeMap<MappedFileName, Uses>,
    vdso: AddressRanges,
    /// By process, the memory that it can generate code in.
    generated: BTreeMap<i32, AddressRanges>,
    forks: Vec<Task>,
}

/// How mappings refer to a file.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct MappedFileName {
    pub path: Vec<u8>,
    pub inode: Option<Inode>,
    /// With `--buildid-mmap` this stands in for the inode.
    pub build_id: Option<Vec<u8>>,
}

#[derive(Default)]
struct Uses {
    mappers: Mappers,
    ranges: AddressRanges,
}

/// The ends of mappings, by their starts.
#[derive(Default)]
struct AddressRanges(BTreeMap<u64, u64>);

impl AddressRanges {
    fn add(&mut self, addresses: &Range<u64>) {
        let end = self.0.entry(addresses.start).or_default();
        *end = addresses.end.max(*end);
    }
}

/// A quick test that every address of code passes, and few others.
struct CodeFilter(Vec<bool>);

impl Default for CodeFilter {
    fn default() -> Self {
        Self(vec![false; 1 << 16])
    }
}

impl CodeFilter {
    const REGION_BITS: u32 = 20;

    fn add(&mut self, addresses: &Range<u64>) {
        let regions = addresses.start >> Self::REGION_BITS..=addresses.end >> Self::REGION_BITS;
        for region in regions.take(1 << 16) {
            self.0[usize::from(region as u16)] = true;
        }
    }

    #[inline]
    fn passes(&self, word: u64) -> bool {
        word >> 56 == 0 && self.0[usize::from((word >> Self::REGION_BITS) as u16)]
    }
}

impl RecordScan {
    /// `file` is what `recording` reads.
    pub fn of(recording: &mut RawRecording, file: &MappedFile) -> Self {
        let mut scan = Self::default();
        // The rest of the file is still worth finishing.
        if let Some(error) = walk(recording, file, |metadata, record| scan.take(metadata, record)) {
            warn(format_args!("some names may be missing: {error}"));
        }
        // This needs all the mappings, and one CPU's can be stored after another's samples.
        if scan.has_copied_stacks {
            walk(recording, file, |metadata, record| scan.take_copied_stack(metadata, record));
        }
        scan.sorted_blocks = scan.blocks.drain().collect();
        scan.sorted_blocks.sort_unstable();
        scan
    }

    /// Whether a sample, of any process, may lie in these addresses.
    pub fn is_sampled(&self, addresses: &Range<u64>) -> bool {
        let first = self.sorted_blocks.partition_point(|&it| it < addresses.start >> BLOCK_BITS);
        self.sorted_blocks.get(first).is_some_and(|&block| block << BLOCK_BITS < addresses.end)
    }

    /// The start of one of the places that holds a sample.
    fn sampled_range(&self, ranges: &AddressRanges) -> Option<u64> {
        ranges.0.iter().find(|&(&start, &end)| self.is_sampled(&(start..end))).map(|it| *it.0)
    }

    pub fn is_vdso_sampled(&self) -> bool {
        self.sampled_range(&self.vdso).is_some()
    }

    pub fn sampled_files(&self) -> impl Iterator<Item = (&MappedFileName, &Mappers)> {
        let sampled =
            self.files.iter().filter(|(_, uses)| self.sampled_range(&uses.ranges).is_some());
        sampled.map(|(file, uses)| (file, &uses.mappers))
    }

    /// The processes that generated sampled code, and their children, which have that code too.
    pub fn sampled_compilers(&self) -> impl Iterator<Item = Process> {
        let sampled =
            self.generated.iter().filter_map(|(&pid, it)| Some((pid, self.sampled_range(it)?)));
        let mut addresses: BTreeMap<i32, u64> = sampled.collect();
        let parents: BTreeSet<i32> = addresses.keys().copied().collect();
        for fork in self.forks.iter().filter(|fork| parents.contains(&fork.ppid)) {
            let address = addresses[&fork.ppid];
            addresses.entry(fork.pid).or_insert(address);
        }
        addresses.into_iter().map(|(pid, address)| Process { pid, address })
    }

    #[inline]
    fn take(&mut self, metadata: &Metadata, record: Record<'_>) -> Result<(), Corruption> {
        if record.kind == kind::SAMPLE {
            let event = metadata.events.index_of(record)?;
            self.samples.resize(self.samples.len().max(event + 1), 0);
            self.samples[event] += 1;
            self.take_sample(&Sample::parse(record, &metadata.events[event].attr)?);
            return Ok(());
        }
        match SideBand::parse(record)? {
            SideBand::Mmap(mmap) if mmap.kernel => self.kernel.is_mapped = true,
            SideBand::Mmap(mmap) if mmap.executable => self.take_mapping(&mmap),
            SideBand::Fork(task) if task.pid != task.ppid && !task.already_running => {
                self.forks.push(task);
            }
            SideBand::Ksymbol { address, len, .. } => {
                self.kernel.generated.insert((address, address.saturating_add(len.into())));
            }
            _ => {}
        }
        Ok(())
    }

    #[inline]
    fn take_sample(&mut self, sample: &Sample<'_>) {
        self.has_copied_stacks |= !sample.user_stack.is_empty();
        let chain = sample.callchain.iter().map(|word| word.get()).filter(|&it| it < context::MAX);
        let branches = sample.branches.iter().flat_map(|[from, to, _]| [from.get(), to.get()]);
        let is_own = matches!(sample.cpumode, misc::KERNEL | misc::USER);
        for address in is_own.then_some(sample.ip).into_iter().chain(chain).chain(branches) {
            if address.cast_signed() < 0 {
                self.kernel.code.insert(address);
            } else {
                self.blocks.insert(address >> BLOCK_BITS);
            }
        }
        // A print format can ask for the name of any pointer in the payload.
        let words = sample.raw.as_chunks().0.iter().map(|&word| u64::from_ne_bytes(word));
        words.chain([sample.addr]).for_each(|word| self.kernel.take_pointer(word));
    }

    /// Copied stacks are not unwound here, so any word in one may be a return address.
    fn take_copied_stack(
        &mut self,
        metadata: &Metadata,
        record: Record<'_>,
    ) -> Result<(), Corruption> {
        if record.kind != kind::SAMPLE {
            return Ok(());
        }
        let sample =
            Sample::parse(record, &metadata.events[metadata.events.index_of(record)?].attr)?;
        let stack = sample.user_stack.as_chunks().0.iter().map(|&word| u64::from_ne_bytes(word));
        for word in sample.user_regs.values.iter().map(|word| word.get()).chain(stack) {
            if word != 0 && self.code.passes(word) {
                self.blocks.extend([word >> BLOCK_BITS, (word - 1) >> BLOCK_BITS]);
            }
        }
        Ok(())
    }

    fn take_mapping(&mut self, mmap: &Mmap<'_>) {
        let addresses = mmap.start..mmap.start.saturating_add(mmap.len);
        self.code.add(&addresses);
        if mmap.path == VDSO_PATH {
            self.vdso.add(&addresses);
        } else if is_generated_code(mmap) {
            self.generated.entry(mmap.pid).or_default().add(&addresses);
        } else if is_code_in_file(mmap) {
            let (path, build_id) = (mmap.path.to_vec(), mmap.build_id.map(<[u8]>::to_vec));
            let uses =
                self.files.entry(MappedFileName { path, inode: mmap.inode, build_id }).or_default();
            uses.ranges.add(&addresses);
            uses.mappers.add(mmap);
        }
    }
}

/// Passes on each of the kernel's records, and returns the first error.
fn walk(
    recording: &mut RawRecording,
    file: &MappedFile,
    mut take: impl FnMut(&Metadata, Record<'_>) -> Result<(), Corruption>,
) -> Option<probeline_perf_data::Error> {
    let (mut error, mut released) = (None, 0);
    let walked = recording.for_each(|metadata, record, offset| {
        if offset as usize >= released + WINDOW {
            file.release(released..released + WINDOW);
            released += WINDOW;
        }
        if record.is_from_kernel()
            && let Err(corruption) = take(metadata, record)
        {
            error.get_or_insert(corruption.at(offset));
        }
        Ok(())
    });
    error.or(walked.err())
}
