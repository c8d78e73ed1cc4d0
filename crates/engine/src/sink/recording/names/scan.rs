//! The addresses that records refer to.

use std::ops::Range;

use probeline_perf_data::kind::misc;
use probeline_perf_data::{Record, Sample, SideBand, context, kind};
use rustc_hash::FxHashSet;

use super::kernel::KernelAddresses;
use crate::source::EventIndex;

/// How many words of copied stacks wait at most for the mappings that are stored after them.
const MOST_HELD_WORDS: usize = 1 << 20;

/// An address in a process, and whether a reader may also ask for the one before it.
pub type UserAddress = (i32, u64, bool);

#[derive(Default)]
pub(super) struct RecordScan {
    /// Each event's number of samples, up to the last event that has any.
    pub samples: Vec<u64>,
    pub kernel: KernelAddresses,
    user: FxHashSet<UserAddress>,
    /// Copied stacks are not unwound here, so any word in one may be a return address.
    copied_words: Vec<(i32, u64)>,
    code: CodeFilter,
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
    #[inline]
    pub fn take(&mut self, record: Record<'_>, events: &EventIndex) {
        if record.kind == kind::SAMPLE {
            let (event, attr) = events.of(record);
            self.samples.resize(self.samples.len().max(event + 1), 0);
            self.samples[event] += 1;
            return Sample::parse(record, attr).iter().for_each(|sample| self.take_sample(sample));
        }
        match SideBand::parse(record) {
            Ok(SideBand::Mmap(mmap)) if mmap.kernel => self.kernel.is_mapped = true,
            Ok(SideBand::Mmap(mmap)) if mmap.executable => {
                self.code.add(&(mmap.start..mmap.start.saturating_add(mmap.len)));
            }
            Ok(SideBand::Ksymbol { address, len, .. }) => {
                self.kernel.generated.insert((address, address.saturating_add(len.into())));
            }
            _ if record.kind == kind::FINISHED_ROUND
                && self.copied_words.len() > MOST_HELD_WORDS =>
            {
                self.sift_copied_words()
            }
            _ => {}
        }
    }

    /// The addresses in user space since the last call.
    pub fn take_user_addresses(&mut self) -> FxHashSet<UserAddress> {
        self.sift_copied_words();
        std::mem::take(&mut self.user)
    }

    #[inline]
    fn take_sample(&mut self, sample: &Sample<'_>) {
        let pid = sample.origin.pid;
        let mut take_code = |address: u64, may_return: bool| {
            if address.cast_signed() < 0 {
                self.kernel.code.insert(address);
            } else {
                self.user.insert((pid, address, may_return));
            }
        };
        if matches!(sample.cpumode, misc::KERNEL | misc::USER) {
            take_code(sample.ip, false);
        }
        let chain = sample.callchain.iter().map(|word| word.get()).filter(|&it| it < context::MAX);
        chain.for_each(|address| take_code(address, true));
        sample
            .branches
            .iter()
            .flat_map(|branch| &branch[..2])
            .for_each(|end| take_code(end.get(), false));

        // A print format can ask for the name of any pointer in the payload.
        let words = sample.raw.as_chunks().0.iter().map(|&word| u64::from_ne_bytes(word));
        words.clone().chain([sample.addr]).for_each(|word| self.kernel.take_pointer(word));
        // A user probe has the address of its function after the common fields.
        let function = words
            .clone()
            .nth(1)
            .filter(|&it| sample.cpumode == misc::USER && it != 0 && self.code.passes(it));
        self.user.extend(function.map(|address| (pid, address, false)));

        let stack = sample.user_stack.as_chunks().0.iter().map(|&word| u64::from_ne_bytes(word));
        let copied = sample.user_regs.values.iter().map(|word| word.get()).chain(stack);
        self.copied_words.extend(
            copied.filter(|word| (1 << 16..1 << 56).contains(word)).map(|word| (pid, word)),
        );
    }

    fn sift_copied_words(&mut self) {
        let code = self.copied_words.drain(..).filter(|&(_, word)| self.code.passes(word));
        self.user.extend(code.map(|(pid, word)| (pid, word, true)));
    }
}
