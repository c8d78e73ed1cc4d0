//! Lets a pipe carry an event that has more descriptors than it can list.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;
use zerocopy::IntoBytes;

use super::{EventEntry, MOST_PIPE_IDS, put_stored};
use crate::attr::{Attr, SampleType};
use crate::{Record, Sample, kind, rings};

/// Gives each record an id that the pipe lists for its event.
pub struct PipeIds {
    events: Vec<ListedEvent>,
    descriptors: FxHashMap<u64, Descriptor>,
}

struct ListedEvent {
    attr: Attr,
    /// The listed ids, each with the last count that a sample gave under it.
    counters: Vec<(u64, u64)>,
    /// The time of the last sample under each of those, with its position.
    last_used: BTreeSet<(u64, usize)>,
}

struct Descriptor {
    event: usize,
    /// Its count in its last sample.
    count: u64,
}

impl PipeIds {
    /// Returns `None` if a pipe lists every id of these events.
    pub fn new(entries: &[EventEntry]) -> Option<Self> {
        if entries.iter().all(|entry| entry.ids.len() <= MOST_PIPE_IDS) {
            return None;
        }
        let (mut events, mut descriptors) = (Vec::new(), FxHashMap::default());
        for (event, entry) in entries.iter().enumerate() {
            let listed = entry.ids.iter().take(MOST_PIPE_IDS);
            let counters: Vec<_> = listed.map(|&id| (id, 0)).collect();
            let last_used = (0..counters.len()).map(|position| (0, position)).collect();
            events.push(ListedEvent { attr: *entry.attr, counters, last_used });
            descriptors.extend(entry.ids.iter().map(|&id| (id, Descriptor { event, count: 0 })));
        }
        Some(Self { events, descriptors })
    }

    /// Appends a record of the kernel's, with listed ids.
    pub fn put(&mut self, out: &mut Vec<u8>, record: Record<'_>) {
        let start = out.len();
        put_stored(out, record);
        let copy = &mut out[start..];
        self.move_counts(record, &mut copy[record.size() - record.body.len()..]);
        let first_id = |it: &Descriptor| self.events[it.event].counters[0].0;
        rings::replace_ids(copy, |id| self.descriptors.get(&id).map_or(id, first_id));
    }

    /// Rewrites the counts in `body`, the copy of a sample that reads counters.
    ///
    /// A reader takes a count's growth since the previous sample, in time, that had the same id. So
    /// each growth is added to a listed counter that no later sample has used.
    fn move_counts(&mut self, record: Record<'_>, body: &mut [u8]) -> Option<()> {
        let id = record.body.first_chunk().filter(|_| record.kind == kind::SAMPLE)?;
        let event = &mut self.events[self.descriptors.get(&u64::from_ne_bytes(*id))?.event];
        if !event.attr.sample_type.contains(SampleType::READ) {
            return None;
        }
        let sample = Sample::parse(record, &event.attr).ok()?;
        let position = event.take_counter(sample.origin.time)?;
        for [count_at, id_at] in sample.counts.offsets_in(record.body) {
            let word = |at: usize| record.body[at..].first_chunk().copied().map(u64::from_ne_bytes);
            let (count, descriptor) = (word(count_at)?, self.descriptors.get_mut(&word(id_at)?)?);
            let (listed_id, total) = self.events[descriptor.event].counters.get_mut(position)?;
            *total = total.wrapping_add(count.wrapping_sub(descriptor.count));
            descriptor.count = count;
            body[count_at..][..8].copy_from_slice(total.as_bytes());
            body[id_at..][..8].copy_from_slice(listed_id.as_bytes());
        }
        Some(())
    }
}

impl ListedEvent {
    /// The position of the counter that was used most recently before `time`. Each ring's samples
    /// are in time order, so this never needs more counters than there are rings.
    fn take_counter(&mut self, time: u64) -> Option<usize> {
        let earlier = self.last_used.range(..=(time, usize::MAX)).next_back();
        let &(used, position) = earlier.or(self.last_used.first())?;
        self.last_used.remove(&(used, position));
        self.last_used.insert((time, position));
        Some(position)
    }
}
