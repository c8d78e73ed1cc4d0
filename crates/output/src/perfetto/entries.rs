//! Reads from each record what the timeline needs, on any core.

use std::sync::Arc;

use probeline_analysis::walk::{Consumer, Error, ResolvedSample, SideBandRecord};
use probeline_analysis::{EventList, escaped};
use probeline_perf_data::attr::{SampleType, software};
use probeline_perf_data::{Metadata, Origin, SideBand, Task, kind};

use super::annotations;
use super::messages::Annotation;
use super::roles::{self, MarkFields, Role};
use super::scheduling::Scheduling;
use super::stacks::Stack;
use crate::stack_cache::StackCache;

/// The [`Consumer`] whose chunks go into a [`Timeline`](super::Timeline).
#[derive(Default)]
pub struct EntryReader {
    events: Vec<(Arc<str>, Role)>,
}

/// Consecutive records.
#[derive(Default)]
pub struct Entries(pub(super) Vec<(Origin, Entry)>);

pub(super) enum Entry {
    Sample { event: usize, event_name: Arc<str>, content: Content },
    Name { pid: i32, tid: i32, name: String, is_exec: bool },
    Fork(Task, String),
    Exit(Task),
    Lost(u64),
}

pub(super) enum Content {
    Profile { stack: Arc<Stack>, cpumode: u16, period: u64 },
    Mark(SampleMark),
    Scheduling(Scheduling),
}

/// A sample that is shown by itself: a slice if it has a length, and otherwise an instant.
pub(super) struct SampleMark {
    pub name: String,
    pub annotations: Vec<Annotation>,
    pub stack: Option<Arc<Stack>>,
    pub length: Option<u64>,
    pub waiter: Option<i32>,
    pub waker: Option<i32>,
}

impl SampleMark {
    fn new(fields: &MarkFields, stacks: &mut StackCache<Stack>, sample: &ResolvedSample) -> Self {
        Self {
            name: sample.function_of_pattern().map_or_else(|| sample.event_name().into(), escaped),
            annotations: annotations::of_sample(sample),
            stack: sample.has_chain().then(|| stacks.get(sample, |_, frames| Stack::new(frames))),
            length: fields.length(sample.raw),
            waiter: fields.waiter(sample.raw),
            waker: fields.waker(sample.raw),
        }
    }
}

impl Consumer for EntryReader {
    type Worker = StackCache<Stack>;
    type Chunk = Entries;

    fn prepare(
        &mut self,
        metadata: &Metadata,
        list: &EventList,
        selected: &[bool],
    ) -> Result<(), Error> {
        for ((event, name), &is_selected) in metadata.events.iter().zip(&list.names).zip(selected) {
            let has_times = event.attr.sample_type.contains(SampleType::TIME);
            if is_selected && !has_times && !event.attr.is_software(software::DUMMY) {
                return Err(Error::unsuitable(format!(
                    "the samples of {name} have no times, which a timeline needs; record with -T"
                )));
            }
        }
        let names = list.names.iter().map(|name| name.as_str().into());
        self.events = names.zip(roles::assign(metadata, list, selected)).collect();
        Ok(())
    }

    fn sample(&self, stacks: &mut Self::Worker, entries: &mut Entries, sample: &ResolvedSample) {
        let (name, role) = &self.events[sample.event];
        let content = match role {
            Role::Profile => Content::Profile {
                stack: stacks.get(sample, |_, frames| Stack::new(frames)),
                cpumode: sample.cpumode,
                period: sample.period,
            },
            Role::Marks(fields) => Content::Mark(SampleMark::new(fields, stacks, sample)),
            Role::Scheduler(fields) => match fields.read(sample.raw) {
                Some(scheduling) => Content::Scheduling(scheduling),
                None => Content::Mark(SampleMark::new(&MarkFields::default(), stacks, sample)),
            },
        };
        let entry = Entry::Sample { event: sample.event, event_name: Arc::clone(name), content };
        entries.0.push((sample.origin, entry));
    }

    fn wants(&self, record: u32) -> bool {
        matches!(record, kind::COMM | kind::FORK | kind::EXIT | kind::LOST)
    }

    fn side_band(&self, entries: &mut Entries, record: &SideBandRecord<'_>) {
        let entry = match record.decoded {
            SideBand::Comm { pid, tid, name, exec } => {
                Entry::Name { pid, tid, name: escaped(name), is_exec: exec }
            }
            SideBand::Fork(task) => Entry::Fork(task, record.thread_name.into()),
            SideBand::Exit(task) => Entry::Exit(task),
            SideBand::Lost { count, .. } => Entry::Lost(count),
            _ => return,
        };
        entries.0.push((record.origin, entry));
    }
}
