//! `PERF_SAMPLE_READ`: one sample stands for every counter that it read.

use probeline_perf_data::attr::{Flags, ReadFormat, SampleType};
use probeline_perf_data::{Corruption, Events, Sample};
use rustc_hash::FxHashMap;

/// The last value seen of each counter.
#[derive(Default)]
pub(crate) struct Counters {
    /// By id, and by thread if the counter is inherited: each child then counts from zero.
    totals: FxHashMap<(u64, Option<i32>), u64>,
}

impl Counters {
    /// Calls `each` with every event and period that a sample of `event` accounts for.
    #[inline]
    pub fn split(
        &mut self,
        events: &Events,
        event: usize,
        sample: &Sample<'_>,
        mut each: impl FnMut(usize, u64),
    ) -> Result<(), Corruption> {
        let attr = &events[event].attr;
        if !attr.sample_type.contains(SampleType::READ)
            || !attr.read_format.contains(ReadFormat::ID)
        {
            each(event, sample.period);
            return Ok(());
        }
        let thread = attr.flags.contains(Flags::INHERIT).then_some(sample.origin.tid);
        for count in sample.counts.iter() {
            let id = count.id.unwrap_or_default();
            let event = events.index_of_id(id)?;
            let before = self.totals.insert((id, thread), count.value).unwrap_or(0);
            // If the total has fallen, a new thread has reused the tid and counts from zero.
            let growth = count.value.checked_sub(before).unwrap_or(count.value);
            if growth != 0 {
                each(event, growth);
            }
        }
        Ok(())
    }
}
