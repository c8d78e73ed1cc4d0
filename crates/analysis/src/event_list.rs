//! A recording's events with their names, tracepoint formats and payload types.

use std::sync::Arc;

use probeline_ctypes::payload::Payload;
use probeline_perf_data::attr::{Attr, pmu, software};
use probeline_perf_data::tracepoint::{Printer, Tracepoint, TracingData};
use probeline_perf_data::{Event, Metadata};

use crate::field_names::{LATENCY, OFF_CPU, RELEASER, UNFINISHED, WAITER};
use crate::text::escaped;
use crate::{EventFields, ResolvedField, Warning, event_name};

/// A few forged bytes can describe a large type, so the types of all events share one limit.
const MAX_PAYLOAD_PARTS: usize = 1 << 20;
/// Types that cannot be read count as this many parts, since failing can be as slow as reading the
/// largest valid types.
const FAILURE_PARTS: usize = MAX_PAYLOAD_PARTS / 16;
/// Any number of events can share a format, and it is compiled for each, so the sum is limited.
const MAX_FORMATS_SIZE: usize = 16 << 20;

/// How the name of an event that has the releases of locks begins.
pub(crate) const LOCK_RELEASES: &str = "lock-releases";

/// What an event of the built-in programs times. It is known by its fields, since users can rename it.
pub(crate) enum Timed {
    Nothing,
    /// A wait off the CPU, with the field that has its length.
    Wait(ResolvedField),
    LockWait(ResolvedField),
    /// The moment at which a thread ends another's wait on a futex.
    LockRelease {
        waiter: ResolvedField,
    },
}

impl Timed {
    fn of(name: &str, fields: &Arc<EventFields>) -> Self {
        match (fields.resolve(OFF_CPU), fields.resolve(WAITER)) {
            (Some(length), _) if fields.resolve(RELEASER).is_some() => Self::LockWait(length),
            (Some(length), _) => Self::Wait(length),
            // Only its name tells it from `wakeups`, and no term changes that.
            (_, Some(waiter)) if name.starts_with(LOCK_RELEASES) => Self::LockRelease { waiter },
            _ => Self::Nothing,
        }
    }

    /// How long the wait was that a sample ends.
    pub fn wait_ns(&self, raw: &[u8]) -> Option<u64> {
        let (Self::Wait(length) | Self::LockWait(length)) = self else { return None };
        length.integer(raw)?.try_into().ok()
    }
}

/// What is known of each event, in the order of [`Metadata::events`].
#[derive(Default)]
pub struct EventList {
    /// The events' names, escaped.
    pub names: Vec<String>,
    /// The fields of its tracepoint or typed payload.
    pub fields: Vec<Arc<EventFields>>,
    pub(crate) timed: Vec<Timed>,
    pub(crate) formats: Option<TracingData>,
    /// Why there are no formats, if the recording has some.
    pub(crate) warning: Option<Warning>,
    /// The names of the events whose payload types cannot be read.
    pub bad_payloads: Vec<String>,
}

impl EventList {
    /// Decodes the formats and types in a recording's description.
    pub fn new(metadata: &Metadata) -> Self {
        let mut list = Self::default();
        match metadata.tracing_data.as_deref().map(TracingData::parse).transpose() {
            Ok(formats) => list.formats = formats,
            Err(error) => list.warning = Some(Warning::BadTracingData(escaped(error.to_string()))),
        }
        let formats = metadata.events.iter().filter_map(|event| list.tracepoint(&event.attr));
        if formats.map(size_of_format).sum::<usize>() > MAX_FORMATS_SIZE {
            let reason =
                format!("the formats of the events are larger than {} MiB", MAX_FORMATS_SIZE >> 20);
            (list.formats, list.warning) = (None, Some(Warning::BadTracingData(reason)));
        }
        let names = metadata.events.iter().map(|event| match &event.name {
            Some(name) => escaped(name),
            None => list
                .tracepoint_name(&event.attr)
                .unwrap_or_else(|| event_name::from_attr(&event.attr)),
        });
        list.names = names.collect();
        list.read_fields(metadata);
        list.timed =
            list.names.iter().zip(&list.fields).map(|(name, it)| Timed::of(name, it)).collect();
        list
    }

    /// The names of the arguments that `args=` gave an event of `slow-calls`.
    pub(crate) fn arguments(
        &self,
        event: usize,
        metadata: &Metadata,
    ) -> impl Iterator<Item = &str> {
        let call = metadata.attachments.timed_calls.get(&event).filter(|it| !it.name.is_empty());
        let fields = call.map(|_| self.fields[event].types());
        let names = fields.into_iter().flatten().map(|(name, _)| name);
        names.filter(|name| !matches!(*name, LATENCY | "result" | UNFINISHED))
    }

    fn read_fields(&mut self, metadata: &Metadata) {
        let mut parts = 0;
        for (index, event) in metadata.events.iter().enumerate() {
            let mut payload = None;
            if event.attr.is_software(software::BPF_OUTPUT)
                && let Some(bytes) = metadata.attachments.payload_types.get(&index)
            {
                if parts < MAX_PAYLOAD_PARTS {
                    payload = Payload::decode(bytes).ok();
                }
                parts += payload.as_ref().map_or(FAILURE_PARTS, Payload::parts);
                if payload.is_none() {
                    self.bad_payloads.push(self.names[index].clone());
                }
            }
            let format = self.tracepoint(&event.attr).map(|tracepoint| &tracepoint.format);
            let fields = match format.zip(self.formats.as_ref()) {
                Some((format, formats)) if parts < MAX_PAYLOAD_PARTS => {
                    parts += format.fields.len();
                    EventFields::of_tracepoint(format, formats.machine)
                }
                _ => payload.map(EventFields::of_payload).unwrap_or_default(),
            };
            self.fields.push(fields.into());
        }
    }

    /// The format of the tracepoint that `attr` opens.
    pub fn tracepoint(&self, attr: &Attr) -> Option<&Tracepoint> {
        self.formats.as_ref().filter(|_| attr.pmu == pmu::TRACEPOINT)?.get(attr.config)
    }

    /// The printer for the raw data of the tracepoint that `attr` opens.
    pub fn printer(&self, attr: &Attr) -> Option<Printer> {
        self.formats.as_ref().filter(|_| attr.pmu == pmu::TRACEPOINT)?.printer(attr.config)
    }

    /// The escaped `SYSTEM:NAME` of the tracepoint that `attr` opens.
    pub fn tracepoint_name(&self, attr: &Attr) -> Option<String> {
        let Tracepoint { system, format } = self.tracepoint(attr)?;
        let name = format!("{system}:{}", format.name);
        Some(escaped(&name[..name.floor_char_boundary(Event::LONGEST_NAME)]))
    }
}

fn size_of_format(Tracepoint { system, format }: &Tracepoint) -> usize {
    let fields =
        format.fields.iter().map(|it| size_of_val(it) + it.name.len() + it.type_name.len());
    system.len() + format.name.len() + format.print_fmt.len() + fields.sum::<usize>()
}
