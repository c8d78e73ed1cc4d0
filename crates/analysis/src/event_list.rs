//! A recording's events with their names and tracepoint formats.

use probeline_format::Metadata;
use probeline_format::attr::{Attr, pmu};
use probeline_tracepoint::{Tracepoint, TracingData};

use crate::text::escaped;
use crate::{Warning, event_name};

#[derive(Default)]
pub(crate) struct EventList {
    /// Escaped, in the order of [`Metadata::events`].
    pub names: Vec<String>,
    pub formats: Option<TracingData>,
    /// Why there are no formats, if the recording has some.
    pub warning: Option<Warning>,
}

impl EventList {
    pub fn new(metadata: &Metadata) -> Self {
        let mut list = Self::default();
        match metadata.tracing_data.as_deref().map(TracingData::parse).transpose() {
            Ok(formats) => list.formats = formats,
            Err(error) => list.warning = Some(Warning::BadTracingData(escaped(error.to_string()))),
        }
        let names = metadata.events.iter().map(|event| match &event.name {
            Some(name) => escaped(name),
            None => list
                .tracepoint_name(&event.attr)
                .unwrap_or_else(|| event_name::from_attr(&event.attr)),
        });
        list.names = names.collect();
        list
    }

    pub fn tracepoint(&self, attr: &Attr) -> Option<&Tracepoint> {
        self.formats.as_ref().filter(|_| attr.pmu == pmu::TRACEPOINT)?.get(attr.config)
    }

    pub fn tracepoint_name(&self, attr: &Attr) -> Option<String> {
        let Tracepoint { system, format } = self.tracepoint(attr)?;
        Some(escaped(format!("{system}:{}", format.name)))
    }
}
