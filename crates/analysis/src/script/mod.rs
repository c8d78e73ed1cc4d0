//! `script`: every sample as text, in the layouts of perf 6.12.

mod bpf_output;
mod fields;
mod line;
mod memory;

use std::io::Write;

use probeline_format::attr::{Attr, SampleType, pmu, software};
use probeline_format::{Damage, Metadata, SideBand, kind};
use probeline_payload::{PayloadPrinter, SavedMap};

use self::fields::Fields;
pub use self::fields::{FieldChoice, FieldError};
use self::line::{Layout, Scratch};
use crate::text::Text;
use crate::walk::{Consumer, Error, Hit, Notice};
use crate::{EventList, Warning};

/// What to print.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// The `-F` options, in order.
    pub fields: Vec<FieldChoice>,
    /// Nine decimals of time, not six.
    pub nanoseconds: bool,
    /// The sampled address alone, even if there is a chain.
    pub hide_call_graph: bool,
    /// A line for each `LOST` record.
    pub show_lost_events: bool,
    /// Only what perf prints: payloads as bytes, and no saved maps.
    pub untyped: bool,
}

/// Turns samples into text.
pub struct Script {
    options: Options,
    layouts: Vec<Layout>,
    warnings: Vec<Warning>,
}

impl Consumer for Script {
    type Worker = Scratch;
    type Piece = Vec<u8>;

    fn prepare(
        &mut self,
        metadata: &Metadata,
        events: &EventList,
        _selected: &[bool],
    ) -> Result<(), Error> {
        self.lay_out(metadata, events).map_err(Error::unsuitable)
    }

    #[inline]
    fn sample(&self, scratch: &mut Scratch, out: &mut Vec<u8>, hit: &Hit<'_>) {
        let layout = self.layouts[hit.event].suiting(hit.sample.raw);
        if !layout.fields.is_empty() {
            layout.write_sample(out, hit, scratch);
        }
    }

    fn wants(&self, kind: u32) -> bool {
        kind == kind::LOST && self.options.show_lost_events
    }

    fn notice(&self, out: &mut Vec<u8>, notice: &Notice<'_>) -> Result<(), Damage> {
        if let SideBand::Lost { count, .. } = notice.decoded {
            self.layouts[notice.event].write_origin(out, &notice.origin, notice.thread_name);
            out.put("PERF_RECORD_LOST lost ");
            out.decimal(count, 0, b' ');
            out.push(b'\n');
        }
        Ok(())
    }
}

impl Script {
    /// Prepares to print.
    pub fn new(options: Options) -> Self {
        Self { options, layouts: Vec::new(), warnings: Vec::new() }
    }

    /// Prints the saved maps, which follow the samples. One that is unreadable is an error at the end.
    pub fn write_maps(&self, metadata: &Metadata, out: &mut dyn Write) -> Result<(), Error> {
        if self.options.untyped || self.options.fields.iter().any(FieldChoice::replaces_defaults) {
            return Ok(());
        }
        let mut outcome = Ok(());
        for bytes in &metadata.attachments.saved_maps {
            match SavedMap::decode(bytes) {
                Ok(map) => {
                    let mut text = vec![b'\n'];
                    map.write(&mut text);
                    out.write_all(&text)?;
                }
                Err(error) => {
                    outcome = Err(Error::unsuitable(format!("cannot read a saved map: {error}")));
                }
            }
        }
        outcome
    }

    /// What could not be shown.
    pub fn warnings(&self) -> impl Iterator<Item = Warning> {
        self.warnings.iter().cloned()
    }

    fn lay_out(&mut self, metadata: &Metadata, events: &EventList) -> Result<(), FieldError> {
        let attrs: Vec<&Attr> = metadata.events.iter().map(|event| &event.attr).collect();
        let show_chains = !self.options.hide_call_graph;
        let payload =
            |index: usize| events.fields[index].payload().filter(|_| !self.options.untyped);
        let choices = &self.options.fields;
        let plain = fields::choose(choices, &attrs, |_| false, show_chains)?;
        let is_typed = |index: usize| payload(index).is_some();
        let typed = fields::choose(choices, &attrs, is_typed, show_chains)?;
        let width = events.names.iter().map(String::len).max().unwrap_or(0);
        let layout = |attr: &Attr, name: &String, fields: Fields| Layout {
            fields,
            label: " ".repeat(width - name.len()) + name + ": ",
            printer: (events.formats.as_ref())
                .filter(|_| fields.contains(Fields::TRACE) && attr.pmu == pmu::TRACEPOINT)
                .and_then(|formats| formats.printer(attr.config)),
            payload: None,
            typed: None,
            chain: show_chains
                && fields.contains(Fields::IP)
                && attr.sample_type.contains(SampleType::CALLCHAIN),
            names_addr: software::FAULTS.iter().any(|&config| attr.is_software(config)),
            split_weight: attr.sample_type.contains(SampleType::WEIGHT_STRUCT),
            nanoseconds: self.options.nanoseconds,
        };
        let both = |(index, attr): (usize, &Attr)| {
            let name = &events.names[index];
            let typed = payload(index).cloned().map(|payload| {
                let payload = Some(PayloadPrinter::new(payload));
                Box::new(Layout { payload, ..layout(attr, name, typed[index]) })
            });
            Layout { typed, ..layout(attr, name, plain[index]) }
        };
        self.layouts = attrs.into_iter().enumerate().map(both).collect();
        self.warnings = (self.layouts.iter().zip(&events.names))
            .filter(|(layout, _)| layout.fields.contains(Fields::TRACE) && layout.printer.is_none())
            .map(|(_, name)| Warning::NoFormat(name.clone()))
            .collect();
        Ok(())
    }
}
