//! A recording's events, and which of them a record belongs to.

use std::ops::Deref;

use rustc_hash::FxHashMap;

use crate::attr::{Attr, Flags, SampleType};
use crate::cursor::Cursor;
use crate::error::Corruption;
use crate::kind;
use crate::record::Record;
use crate::sample::size_of_fields;

/// perf 7.2 takes the payloads of a `bpf-output` event named `offcpu-time` for those of its own
/// program, and stops at the first of ours. The space keeps it from that, and shows only as padding.
pub(crate) const STORED_OFF_CPU_NAME: &[u8] = b" offcpu-time";

/// One event of a recording.
#[derive(Clone, Debug)]
pub struct Event {
    /// Fields past the recorded `size` are zero.
    pub attr: Attr,
    /// Its name, if one was recorded.
    pub name: Option<Vec<u8>>,
    /// The ids of its descriptors.
    pub ids: Vec<u64>,
}

impl Event {
    /// A longer name is cut, since every event's label is padded to the longest.
    pub const LONGEST_NAME: usize = 1024;
}

/// The events in recorded order. Everything else refers to them by index.
#[derive(Debug, Default)]
pub struct Events {
    list: Vec<Event>,
    by_id: FxHashMap<u64, usize>,
    /// Where every event keeps its id, if they agree.
    id_position: Option<IdPosition>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct IdPosition {
    /// Bytes from the start of a sample's body.
    in_sample: usize,
    /// Bytes from the end of any other record, if it has a trailer.
    in_trailer: Option<usize>,
}

impl IdPosition {
    fn of(attr: &Attr) -> Option<Self> {
        use SampleType as S;
        let (before, after) = if attr.sample_type.contains(S::IDENTIFIER) {
            (S::empty(), S::empty())
        } else if attr.sample_type.contains(S::ID) {
            (S::IP | S::TID | S::TIME | S::ADDR, S::STREAM_ID | S::CPU)
        } else {
            return None;
        };
        let has_trailer = attr.flags.contains(Flags::SAMPLE_ID_ALL);
        Some(Self {
            in_sample: size_of_fields(attr, before),
            in_trailer: has_trailer.then(|| 8 + size_of_fields(attr, after)),
        })
    }
}

impl Events {
    /// Adds an event.
    pub fn push(&mut self, event: Event) {
        let position = IdPosition::of(&event.attr);
        let all_agree = self.list.is_empty() || position == self.id_position;
        self.id_position = if all_agree { position } else { None };
        self.by_id.extend(event.ids.iter().map(|&id| (id, self.list.len())));
        self.list.push(event);
    }

    /// The index of the event that has a descriptor with this id. Id 0 means the first event.
    #[inline]
    pub fn index_of_id(&self, id: u64) -> Result<usize, Corruption> {
        match self.list.len() {
            0 => Err(Corruption::NoEvents),
            1 => Ok(0),
            _ if id == 0 => Ok(0),
            _ => self.by_id.get(&id).copied().ok_or(Corruption::UnknownId(id)),
        }
    }

    /// The index of the event that wrote a kernel record.
    #[inline]
    pub fn index_of(&self, record: Record<'_>) -> Result<usize, Corruption> {
        if self.list.len() < 2 {
            return self.index_of_id(0);
        }
        let position = self.id_position.ok_or(Corruption::AmbiguousEvents)?;
        let start = match (record.kind, position.in_trailer) {
            (kind::SAMPLE, _) => Some(position.in_sample),
            (_, Some(from_end)) => record.body.len().checked_sub(from_end),
            (_, None) => return Ok(0),
        };
        let id = start.and_then(|start| Cursor(record.body.get(start..)?).read());
        let index = self.index_of_id(id.ok_or(Corruption::ShortRecord(record.kind))?);
        index.or_else(|unknown| self.sharing_event(record).ok_or(unknown))
    }

    /// The event of a sample that has another tracer's id, if only one event
    /// [can have such samples](Attr::shares_samples).
    #[cold]
    fn sharing_event(&self, record: Record<'_>) -> Option<usize> {
        let mut sharing = (0..self.list.len()).filter(|&at| self.list[at].attr.shares_samples());
        match (record.kind, sharing.next(), sharing.next()) {
            (kind::SAMPLE, only, None) => only,
            _ => None,
        }
    }

    /// Whether any event has this flag.
    pub(crate) fn any_has(&self, flag: Flags) -> bool {
        self.list.iter().any(|event| event.attr.flags.contains(flag))
    }

    /// The ids of each event's descriptors.
    pub(crate) fn ids(&self) -> Vec<Vec<u64>> {
        let mut ids = vec![Vec::new(); self.list.len()];
        for (&id, &event) in &self.by_id {
            ids[event].push(id);
        }
        ids.iter_mut().for_each(|ids| ids.sort_unstable());
        ids
    }

    pub(crate) fn rename(&mut self, index: usize, name: &[u8]) {
        if let Some(event) = self.list.get_mut(index) {
            event.name = Some(name.to_vec());
        }
    }
}

impl Deref for Events {
    type Target = [Event];

    fn deref(&self) -> &[Event] {
        &self.list
    }
}
