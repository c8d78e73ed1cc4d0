//! What a recording says about itself: its events and feature sections.

use std::ops::{Range, RangeInclusive};

use probeline_ctypes::payload::text::until_nul;
use rustc_hash::FxHashMap;
use zerocopy::IntoBytes;

use super::{Attachments, Header};
use crate::attr::Attr;
use crate::cursor::{Cursor, Word};
use crate::error::Corruption;
use crate::events::{Event, Events, STORED_OFF_CPU_NAME};
use crate::limit::{self, Limit};
use crate::record::Record;
use crate::{attachment, feature, kind};

/// The name under which a recording lists the kernel.
pub const KERNEL_PATH: &[u8] = b"[kernel.kallsyms]";

/// The size of the first version of the attr, which left its `size` field zero.
const FIRST_ATTR_SIZE: u32 = 64;

/// A recording's description. Records can add to it while it is read.
#[derive(Debug, Default)]
pub struct Metadata {
    /// The recorded events.
    pub events: Events,
    /// The groups among them.
    pub groups: Vec<Group>,
    /// The formats of the recorded tracepoints, still encoded.
    pub tracing_data: Option<Vec<u8>>,
    /// Build ids by path. Old recorders pad short ones to 20 bytes with zeros.
    pub build_ids: FxHashMap<Vec<u8>, Vec<u8>>,
    /// The names of the recording machine's PMUs, by [`Attr::pmu`].
    pub pmu_names: FxHashMap<u32, Vec<u8>>,
    /// As from `uname -r`.
    pub os_release: Option<Vec<u8>>,
    /// As from `uname -m`.
    pub arch: Option<Vec<u8>>,
    /// The rest of what it says about its machine and recorder.
    pub header: Header,
    /// The times of the first and last samples.
    pub sample_times: Option<RangeInclusive<u64>>,
    /// Payload types, saved maps and program summaries.
    pub attachments: Attachments,
    /// Whether its recorder was killed, or still runs, so that it ends at a checkpoint.
    pub is_checkpoint: bool,
    /// Grows when events, their names, their formats or their payload types change.
    pub revision: u64,
    /// Names by position, kept because some pipes send them before the events.
    names: Vec<Vec<u8>>,
    descriptors: usize,
    /// The memory that `build_ids` takes.
    build_ids_size: usize,
}

/// Events that were scheduled together.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Group {
    /// The name written before the braces, if any.
    pub name: Option<Vec<u8>>,
    /// Indexes of events, leader first, as the recording states them.
    pub members: Range<usize>,
}

impl Metadata {
    /// Adds the event whose attr starts `bytes`. `ids` is given the bytes that follow the attr.
    /// Returns `None` if the attr or the ids are malformed.
    pub(super) fn add_event<'a>(
        &mut self,
        bytes: &'a [u8],
        ids: impl FnOnce(Cursor<'a>) -> Option<&'a [Word]>,
    ) -> Option<Result<(), Corruption>> {
        let mut bytes = Cursor(bytes);
        let [_pmu, size]: [u32; 2] = { bytes }.read()?;
        let size = if size == 0 { FIRST_ATTR_SIZE } else { size };
        if size < FIRST_ATTR_SIZE {
            return None;
        }
        let stored = bytes.bytes(size)?;
        let mut attr = Attr::default();
        let known = stored.len().min(size_of::<Attr>());
        attr.as_mut_bytes()[..known].copy_from_slice(&stored[..known]);

        let name = self.names.get(self.events.len()).cloned();
        let ids = ids(bytes)?;
        self.descriptors += ids.len();
        if self.events.len() == limit::EVENTS {
            return Some(Err(Limit::Events.into()));
        } else if self.descriptors > limit::DESCRIPTORS {
            return Some(Err(Limit::Descriptors.into()));
        }
        self.events.push(Event { attr, name, ids: ids.iter().map(|id| id.get()).collect() });
        self.revision += 1;
        Some(Ok(()))
    }

    /// Adds a feature section. Features that nothing uses are skipped.
    pub(super) fn add_feature(&mut self, number: u8, body: &[u8]) -> Result<(), Corruption> {
        self.revision += 1;
        self.header.features.insert(number);
        let count = Cursor(body).read::<u32>().unwrap_or(0) as usize;
        match number {
            feature::TRACING_DATA if body.len() > limit::TRACING_DATA => {
                return Err(Limit::TracingData.into());
            }
            feature::EVENT_DESC | feature::GROUP_DESC | feature::PMU_MAPPINGS
                if count > limit::EVENTS =>
            {
                return Err(Limit::Events.into());
            }
            _ => {}
        }
        let read = self.feature(number, Cursor(body));
        self.check_build_ids()?;
        read.ok_or(Corruption::Feature(number))
    }

    fn check_build_ids(&self) -> Result<(), Limit> {
        if self.build_ids_size > limit::BUILD_IDS { Err(Limit::BuildIds) } else { Ok(()) }
    }

    fn feature(&mut self, number: u8, mut body: Cursor<'_>) -> Option<()> {
        match number {
            feature::TRACING_DATA => self.tracing_data = Some(body.0.to_vec()),
            feature::OSRELEASE => self.os_release = Some(body.string()?.to_vec()),
            feature::ARCH => self.arch = Some(body.string()?.to_vec()),
            feature::SAMPLE_TIME => {
                let [first, last] = body.read()?;
                self.sample_times = (first <= last && last != 0).then_some(first..=last);
            }
            feature::BUILD_ID => {
                while !body.0.is_empty() && self.check_build_ids().is_ok() {
                    let (_kind, [misc, size]): (u32, [u16; 2]) = (body.read()?, body.read()?);
                    self.add_build_id(misc, Cursor(body.bytes(size.checked_sub(8)?)?))?;
                }
            }
            feature::EVENT_DESC => {
                let [count, attr_size]: [u32; 2] = body.read()?;
                self.names.clear();
                for index in 0..count as usize {
                    body.bytes(attr_size)?;
                    let ids: u32 = body.read()?;
                    let name = event_name(body.string()?);
                    body.words(ids.into())?;
                    self.events.rename(index, name);
                    self.names.push(name.to_vec());
                }
            }
            feature::PMU_MAPPINGS => {
                self.pmu_names.clear();
                for _ in 0..body.read::<u32>()? {
                    self.pmu_names.insert(body.read()?, body.string()?.to_vec());
                }
            }
            feature::GROUP_DESC => {
                self.groups.clear();
                for _ in 0..body.read::<u32>()? {
                    let name = body.string()?;
                    let [leader, count]: [u32; 2] = body.read()?;
                    self.groups.push(Group {
                        name: (name != b"{anon_group}").then(|| name.to_vec()),
                        members: leader as usize..leader.checked_add(count)? as usize,
                    });
                }
            }
            // No sample depends on these, so one that is malformed is only left out.
            _ if body.0.len() > limit::DESCRIPTION => {}
            _ => _ = self.header.add(number, body),
        }
        Some(())
    }

    fn add_build_id(&mut self, misc: u16, mut entry: Cursor<'_>) -> Option<()> {
        let _machine: i32 = entry.read()?;
        let id = entry.bytes(20)?;
        let [len, ..]: [u8; 4] = entry.read()?;
        let id = if misc & kind::misc::BUILD_ID_SIZE == 0 { id } else { id.get(..len.into())? };
        if matches!(misc & kind::misc::CPUMODE_MASK, kind::misc::KERNEL | kind::misc::USER) {
            let path = until_nul(entry.0);
            if self.build_ids.insert(path.to_vec(), id.to_vec()).is_none() {
                self.build_ids_size += path.len() + limit::OVERHEAD;
            }
        }
        Some(())
    }

    /// Adds one of the recorder's own records, if it describes the recording.
    pub(super) fn add_record(&mut self, record: Record<'_>) -> Result<(), Corruption> {
        let short = Corruption::ShortRecord(record.kind);
        let mut body = Cursor(record.body);
        match record.kind {
            kind::HEADER_ATTR => {
                self.add_event(body.0, |mut ids| ids.words(ids.0.len() as u64 / 8))
                    .ok_or(short)??;
            }
            kind::HEADER_BUILD_ID => {
                self.add_build_id(record.misc, body).ok_or(short)?;
                self.check_build_ids()?;
            }
            kind::HEADER_FEATURE => {
                if let Ok(number) = body.read::<u64>().ok_or(short)?.try_into() {
                    self.add_feature(number, body.0)?;
                }
            }
            kind::EVENT_UPDATE => {
                let [what, id]: [u64; 2] = body.read().ok_or(short)?;
                if what == attachment::UPDATE_NAME {
                    self.events.rename(self.events.index_of_id(id)?, event_name(until_nul(body.0)));
                    self.revision += 1;
                } else if what == attachment::UPDATE_KIND
                    && self.attachments.add(self.events.index_of_id(id)?, body)?
                {
                    self.revision += 1;
                }
            }
            _ => {}
        }
        Ok(())
    }
}

fn event_name(stored: &[u8]) -> &[u8] {
    match stored {
        STORED_OFF_CPU_NAME => stored.trim_ascii(),
        _ => stored.get(..Event::LONGEST_NAME).unwrap_or(stored),
    }
}
