//! Tells whose a record is, by the id that each of ours has.

use probeline_perf_data::attr::Attr;
use probeline_perf_data::{Record, kind};
use rustc_hash::FxHashMap;

/// The attrs of a run's events, by their descriptors' ids.
#[derive(Clone, Default)]
pub struct EventIndex {
    attrs: Vec<Attr>,
    by_id: FxHashMap<u64, usize>,
}

impl EventIndex {
    /// From each event's attr and ids. There must be one at least.
    pub fn new(events: impl Iterator<Item = (Attr, Vec<u64>)>) -> Self {
        let mut index = Self::default();
        for (attr, ids) in events {
            index.by_id.extend(ids.into_iter().map(|id| (id, index.attrs.len())));
            index.attrs.push(attr);
        }
        index
    }

    /// The attr of the first event, which has the run's clock.
    pub fn first(&self) -> &Attr {
        &self.attrs[0]
    }

    /// The position and the attr of a record's event. The recorder's own records are the first's.
    #[inline]
    pub fn of(&self, record: Record<'_>) -> (usize, &Attr) {
        let id = if record.kind == kind::SAMPLE {
            record.body.first_chunk()
        } else {
            record.body.last_chunk()
        };
        let event = id.and_then(|&id| self.by_id.get(&u64::from_ne_bytes(id))).map_or(0, |&it| it);
        (event, &self.attrs[event])
    }

    /// A record's time, or 0 if it has none.
    #[inline]
    pub fn time_of(&self, record: Record<'_>) -> u64 {
        record.time(self.of(record).1).unwrap_or(0)
    }
}
